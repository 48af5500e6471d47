"""Parametric models of correlated noise at arbitrary times, as whitening filters.

Two stages are available, alone or in cascade: red noise in continuous time, which holds across
gaps and at uneven times, and an autoregression on runs of evenly spaced samples, which also
describes blue noise and resonances. Where gaps in a lattice leave only short runs, a damped
oscillation describes those two instead. A penalized likelihood selects among the models.
"""

import cmath
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from operator import add
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner
from lowrank_sdp.linalg.jit import kernel

_SAMPLES_PER_COEFFICIENT = 6
_TIMESCALE_RATIO = 6.0  # between the components of a power law; the ripple is then under 10%
_MAX_COMPONENTS = 8
_WHITE_EXPONENTS = (-28, 12)  # range of log2(white variance / red variance)
_MIN_RED_GAIN = 2.0  # in log-likelihood, of the first-order process, before others are tried
_SLOPE_STEP = 0.125
_SEARCH_STEPS = (4, 2, 1)
_MIN_RUN_FRACTION = 0.7  # of samples with two predecessors in their run, for Burg's method
_RESONANCE_STEPS = 128  # frequency grid points from 0 to the Nyquist frequency
_MIN_TIMESCALES_IN_SPAN = 16  # a resonance that stays coherent for longer would absorb a line

#: Whitens the columns of an array in place, and returns the log-determinant of the covariance.
Stage = Callable[[Array], float]


@dataclass(frozen=True, eq=False)
class NoiseModel:
    """A covariance up to scale. Without stages the noise is white."""

    time_order: Array
    stages: tuple[Stage, ...] = ()
    parameter_count: int = 0

    @property
    def is_white(self) -> bool:
        return not self.stages

    def whiten(self, columns: Array) -> tuple[Array, float]:
        """The standardized innovations of each column, and the covariance's log-determinant."""
        innovations = np.ascontiguousarray(columns[self.time_order], complex)
        log_determinant = sum(stage(innovations) for stage in self.stages)
        whitened = np.empty_like(innovations)
        whitened[self.time_order] = innovations
        return whitened, log_determinant


class _StageFit(NamedTuple):
    cost: float
    stage: Stage


class NoiseEstimator:
    """Fits noise models with an unknown mean to residuals sampled at ``times``."""

    def __init__(self, times: Array, is_real: bool) -> None:
        time_order = np.argsort(times, kind="stable")
        self.white = NoiseModel(time_order)
        self._spacings = np.diff(times[time_order], prepend=times.min())
        self._step = float(np.median(self._spacings[self._spacings > 0]))
        self._span = float(np.ptp(times))
        index = np.arange(len(times))
        is_start = np.abs(self._spacings / self._step - 1) >= 0.4
        self._run_positions = index - np.maximum.accumulate(index * is_start)
        is_lattice = (times == np.rint(times)).all()
        self._has_short_runs = is_lattice and np.mean(self._run_positions > 1) < _MIN_RUN_FRACTION
        self._reals_per_sample = 1 if is_real else 2

    def fit_noise(self, residual: Array, parameter_cost: float, max_order: int) -> NoiseModel:
        """The model of least −log-likelihood plus ``parameter_cost`` for each parameter."""
        bases = [self.white, self._fit_red_noise(residual)]
        cascades = [
            self.fit_autoregression(residual, parameter_cost, max_order, base) for base in bases
        ]
        if self._has_short_runs and max_order > 1:
            bases.append(self._fit_resonance(residual))
        return min(
            dict.fromkeys(bases + cascades),
            key=lambda model: self.compute_cost(model, residual, parameter_cost),
        )

    def compute_cost(self, model: NoiseModel, residual: Array, parameter_cost: float) -> float:
        whitened, log_determinant = model.whiten(_append_constant(residual))
        penalty = model.parameter_count * parameter_cost
        return self._compute_restricted_cost(whitened, log_determinant) + penalty

    def fit_autoregression(
        self, residual: Array, parameter_cost: float, max_order: int, previous: NoiseModel
    ) -> NoiseModel:
        """``previous``, followed by Burg's autoregression on its innovations if that has a gain."""
        innovations, constant = previous.whiten(_append_constant(residual))[0][
            previous.time_order
        ].T
        innovations = innovations - constant * np.vdot(constant, innovations) / inner(
            constant, constant
        )
        max_order = min(max_order, len(residual) // _SAMPLES_PER_COEFFICIENT)
        reflections, counts = _run_burg(innovations, self._run_positions, max_order)
        gains = -counts / 2 * np.log1p(-(np.abs(reflections) ** 2)) - parameter_cost
        gains[1:2] -= parameter_cost  # a second order can resonate, and so imitate a line
        order = int(np.append(0.0, gains.cumsum()).argmax())
        if not order:
            return previous
        stage = partial(_whiten_runs, _build_predictors(reflections[:order]), self._run_positions)
        count = previous.parameter_count + order * self._reals_per_sample + (order > 1)
        return NoiseModel(previous.time_order, (*previous.stages, stage), count)

    def _fit_red_noise(self, residual: Array) -> NoiseModel:
        """White noise plus a process of first or second order or a power law, by likelihood."""
        compute_cost = self._create_stage_cost(residual)
        max_half_octaves = 2 * math.ceil(math.log2(self._span / self._step)) + 4

        def search(build_stage: Callable[..., Stage], start: int, low: int, high: int) -> _StageFit:
            # The second start is a slow, weak process under white noise: another local minimum.
            starts = [(start, -4), (max(high * 2 // 3, low), 2)]
            return _search_grid(build_stage, compute_cost, starts, [(low, high), _WHITE_EXPONENTS])

        first_order = search(self._build_first_order, 4, -8, max_half_octaves)
        fits = [first_order]
        if first_order.cost < compute_cost(lambda columns: 0.0) - _MIN_RED_GAIN:
            second_order = search(self._build_second_order, 4, -8, max_half_octaves)
            fits += [second_order, search(self._build_power_law, 0, -6, 8)]
            if second_order.cost < first_order.cost:
                fits.append(search(self._build_steep_power_law, 16, 8, 24))
        return NoiseModel(self.white.time_order, (min(fits, key=lambda fit: fit.cost).stage,), 2)

    def _fit_resonance(self, residual: Array) -> NoiseModel:
        """White noise plus a damped oscillation. At the Nyquist frequency that is blue noise."""
        max_half_octaves = max(int(2 * math.log2(self._span / _MIN_TIMESCALES_IN_SPAN)), 2)
        starts = [(index, 2, -2) for index in range(16, _RESONANCE_STEPS + 1, 16)]
        limits = [(0, _RESONANCE_STEPS), (-2, max_half_octaves), _WHITE_EXPONENTS]
        fit = _search_grid(self._build_resonance, self._create_stage_cost(residual), starts, limits)
        return NoiseModel(self.white.time_order, (fit.stage,), 3)

    def _create_stage_cost(self, residual: Array) -> Callable[[Stage], float]:
        """The function that gives the −log-likelihood of ``residual`` under one stage."""
        columns = _append_constant(residual)[self.white.time_order].astype(complex)

        def compute_stage_cost(stage: Stage) -> float:
            whitened = columns.copy()
            return self._compute_restricted_cost(whitened, stage(whitened))

        return compute_stage_cost

    def _build_resonance(self, index: int, half_octaves: int, white_exponent: int) -> Stage:
        exponent = complex(-(2 ** (-half_octaves / 2)), math.pi * index / _RESONANCE_STEPS)
        white = 1 / (1 + 2.0**-white_exponent)
        return lambda columns: _whiten_resonance(
            self._spacings, exponent, white, columns.view(float)
        )

    def _build_first_order(self, half_octaves: int, white_exponent: int) -> Stage:
        """An Ornstein-Uhlenbeck process, whose spectrum falls as f⁻²."""
        timescale = self._step * 2 ** (half_octaves / 2)
        return self._build_red_stage(np.array([timescale]), np.ones(1), white_exponent)

    def _build_second_order(self, half_octaves: int, white_exponent: int) -> Stage:
        """An overdamped oscillator, whose spectrum falls as f⁻⁴: a difference of exponentials."""
        timescales = self._step * 2 ** (half_octaves / 2) * np.array([1.0, 0.5])
        return self._build_red_stage(timescales, np.array([2.0, -1.0]), white_exponent)

    def _build_power_law(self, slope_index: int, white_exponent: int) -> Stage:
        """Variances τ^β on a geometric grid of timescales τ give a spectrum f^−(1+β)."""
        timescales = self._timescale_grid
        variances = (timescales / self._span) ** (slope_index * _SLOPE_STEP)
        return self._build_red_stage(timescales, variances / variances.sum(), white_exponent)

    def _build_steep_power_law(self, slope_index: int, white_exponent: int) -> Stage:
        """As `_build_power_law` for 1 ≤ β ≤ 3: each pair of adjacent τ is a second-order term."""
        timescales = np.append(self._timescale_grid, self._span * _TIMESCALE_RATIO / 2)
        powers = (timescales[1:] / self._span) ** (slope_index * _SLOPE_STEP)
        weights = powers / powers.sum() / np.diff(timescales)
        variances = timescales * (np.append(0.0, weights) - np.append(weights, 0.0))
        return self._build_red_stage(timescales, variances, white_exponent)

    @cached_property
    def _timescale_grid(self) -> Array:
        count = math.ceil(math.log(self._span / self._step, _TIMESCALE_RATIO)) + 1
        return np.geomspace(self._step / 2, self._span / 2, min(max(count, 2), _MAX_COMPONENTS))

    def _build_red_stage(self, timescales: Array, variances: Array, white_exponent: int) -> Stage:
        white = 2.0**white_exponent
        parameters = self._spacings, timescales, variances / (1 + white), white / (1 + white)
        return lambda columns: _whiten_kalman(*parameters, columns.view(float))

    def _compute_restricted_cost(self, whitened: Array, log_determinant: float) -> float:
        """−log-likelihood with the scale profiled out and the mean integrated out (REML)."""
        (total, _), (cross, constant) = whitened.conj().T @ whitened
        remainder = max(total.real - abs(cross) ** 2 / constant.real, 1e-14 * total.real, 1e-300)
        scale_term = (len(whitened) - 1) * math.log(remainder)
        return self._reals_per_sample / 2 * (scale_term + log_determinant + math.log(constant.real))


def _append_constant(residual: Array) -> Array:
    return np.column_stack([residual - residual.mean(), np.ones(len(residual))])


def _search_grid(
    build_stage: Callable[..., Stage],
    compute_cost: Callable[[Stage], float],
    starts: Sequence[tuple[int, ...]],
    limits: Sequence[tuple[int, int]],
) -> _StageFit:
    """Compass search over the integer arguments of ``build_stage``, from the best of ``starts``.

    The last two arguments, a shape and the white noise's exponent, are also moved together.
    """

    @cache
    def evaluate_point(point: tuple[int, ...]) -> float:
        for index, (low, high) in zip(point, limits, strict=True):
            if not low <= index <= high:
                return math.inf
        return compute_cost(build_stage(*point))

    best = min(starts, key=evaluate_point)
    for step in _SEARCH_STEPS:
        moves = _list_moves(len(limits), step)
        while True:
            target = evaluate_point(best) - 0.1  # a smaller gain changes no decision
            neighbors = (tuple(map(add, best, move)) for move in moves)
            better = next((point for point in neighbors if evaluate_point(point) < target), None)
            if better is None:
                break
            best = better
    return _StageFit(evaluate_point(best), build_stage(*best))


@cache
def _list_moves(dimension: int, step: int) -> list[list[int]]:
    axes = np.eye(dimension, dtype=int)
    directions = [*axes, axes[-2] - axes[-1]]
    return [(sign * step * direction).tolist() for direction in directions for sign in (1, -1)]


def _build_predictors(reflections: Array) -> Array:
    """Row m holds the prediction-error filter of order m, over its error's standard deviation."""
    filters = np.zeros((len(reflections) + 1,) * 2, complex)
    filters[:, 0] = 1
    for order, reflection in enumerate(reflections, start=1):
        previous = filters[order - 1, : order + 1]
        filters[order, : order + 1] = previous - reflection * previous[::-1].conj()
    variances = np.append(1.0, np.cumprod(1 - np.abs(reflections) ** 2))
    return filters / np.sqrt(variances)[:, None]


@kernel
def _run_burg(values: Array, run_positions: Array, max_order: int) -> tuple[Array, Array]:
    """Reflection coefficients pooled over runs, and the number of sample pairs behind each."""
    forward, backward = values.copy(), values.copy()
    reflections = np.zeros(max_order, np.complex128)
    counts = np.zeros(max_order)
    for order in range(max_order):
        cross, energy = 0j, 1e-300
        for i in range(len(values)):
            if run_positions[i] > order:
                a, b = forward[i], backward[i - 1]
                cross += a * b.conjugate()
                energy += a.real**2 + a.imag**2 + b.real**2 + b.imag**2
                counts[order] += 1
        if counts[order] < _SAMPLES_PER_COEFFICIENT:
            break
        reflection = reflections[order] = (2 - 1e-12) * cross / energy
        for i in range(len(values) - 1, 0, -1):
            if run_positions[i] > order:
                a, b = forward[i], backward[i - 1]
                forward[i] = a - reflection * b
                backward[i] = b - reflection.conjugate() * a
    return reflections, counts


@kernel
def _whiten_runs(filters: Array, run_positions: Array, columns: Array) -> float:
    log_variances, log_determinant = -2 * np.log(filters[:, 0].real), 0.0
    for i in range(len(columns) - 1, -1, -1):
        order = min(run_positions[i], len(filters) - 1)
        log_determinant += log_variances[order]
        for column in range(columns.shape[1]):
            total = 0j
            for lag in range(order + 1):
                total += filters[order, lag] * columns[i - lag, column]
            columns[i, column] = total
    return log_determinant


@kernel
def _whiten_kalman(
    spacings: Array, timescales: Array, variances: Array, white: float, columns: Array
) -> float:
    """The Kalman filter of the covariance white·δ + Σ variance·exp(−|lag|/timescale)."""
    count, width = len(timescales), columns.shape[1]
    # `explained` is the covariance of the state's estimate, as in the celerite recursion.
    explained, states = np.zeros((count, count)), np.zeros((width, count))
    decays, gains = np.zeros(count), np.zeros(count)
    log_determinant, product, spacing = 0.0, 1.0, -1.0
    for i in range(len(columns)):
        if spacings[i] != spacing:
            spacing = spacings[i]
            for j in range(count):
                decays[j] = math.exp(-spacing / timescales[j])
        variance = _update_covariance(explained, decays, variances, white, gains)
        scale = 1 / math.sqrt(variance)
        for column in range(width):
            innovation = columns[i, column]
            for j in range(count):
                states[column, j] *= decays[j]
                innovation -= states[column, j]
            innovation *= scale
            columns[i, column] = innovation
            for j in range(count):
                states[column, j] += gains[j] * innovation
        product *= variance
        if product < 1e-200:
            log_determinant = log_determinant + math.log(product)
            product = 1.0
    return log_determinant + math.log(product)


@kernel
def _update_covariance(
    explained: Array, decays: Array, variances: Array, white: float, gains: Array
) -> float:
    """Advance ``explained`` by one sample and fill in ``gains``. Return the innovation variance."""
    variance = white
    for j in range(len(gains)):
        gain = variances[j]
        for k in range(len(gains)):
            explained[j, k] *= decays[j] * decays[k]
            gain -= explained[j, k]
        gains[j] = gain
        variance += gain
    variance = max(variance, white)
    scale = 1 / math.sqrt(variance)
    for j in range(len(gains)):
        gains[j] *= scale
    for j in range(len(gains)):
        for k in range(len(gains)):
            explained[j, k] += gains[j] * gains[k]
    return variance


@kernel
def _whiten_resonance(spacings: Array, exponent: complex, white: float, columns: Array) -> float:
    """The Kalman filter of the covariance white·δ + (1 − white)·Re exp(exponent·|lag|).

    The state z is complex, and its real part is observed.
    """
    states = np.zeros(columns.shape[1], np.complex128)
    # E|z|² and E z² of the state's estimate, which together determine its 2 × 2 covariance.
    explained, pseudo_explained = 0.0, 0j
    log_determinant, spacing, transition = 0.0, 0.0, 1 + 0j
    for i in range(len(columns)):
        if spacings[i] != spacing:
            spacing = spacings[i]
            transition = cmath.exp(exponent * spacings[i])
        explained *= transition.real**2 + transition.imag**2
        pseudo_explained *= transition * transition
        gain = 1 - white - (explained + pseudo_explained) / 2
        variance = white + max(gain.real, 0.0)
        scale = 1 / math.sqrt(variance)
        gain *= scale
        explained += gain.real**2 + gain.imag**2
        pseudo_explained += gain * gain
        for column in range(columns.shape[1]):
            state = states[column] * transition
            columns[i, column] = (columns[i, column] - state.real) * scale
            states[column] = state + gain * columns[i, column]
        log_determinant += math.log(variance)
    return log_determinant
