"""The line-spectrum estimator."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from lowrank_sdp.apps.atomic_norm._band import Band, find_band
from lowrank_sdp.apps.atomic_norm._colored_selection import select_under_colored_noise
from lowrank_sdp.apps.atomic_norm._periodogram import compute_detection_threshold
from lowrank_sdp.apps.atomic_norm._replicates import require_replicates
from lowrank_sdp.apps.atomic_norm._sampling import (
    SamplingGrid,
    find_sampling_grid,
    subtract_epoch,
    validate_samples,
    validate_times,
)
from lowrank_sdp.apps.atomic_norm._selection import MAX_LINES, LineSelector
from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.families.lines import Lines, synthesize_signal
from lowrank_sdp.atoms.measurement import MeasurementOperator
from lowrank_sdp.atoms.norms import warn_unless_converged
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import Combination
from lowrank_sdp.atoms.recovery import recover
from lowrank_sdp.atoms.result import Recovery
from lowrank_sdp.atoms.sliding import Point
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.progress import Deadline

_DYNAMIC_RANGE = 1e-9  # relative to std(y); a weaker line is rounding error
_ROUNDS_AFTER_PILOT = 10  # a sum of sinusoids requires two or three
_COLORED_MARGIN = 1.25  # on the noise's dual norm, which the shrinkage bias increases
_MIN_PENALTY = 1e-7  # relative to n·std(y); below it, rounding error dominates the duality gap


class LineSpectrum(RegressorMixin, BaseEstimator):
    """Gridless estimation of the frequencies and amplitudes of a sum of sinusoids.

    Minimizes ½‖y − x‖² + alpha·Σ|c| over x(t) = Σ c·exp(2πi·f·t). The samples may be real or
    complex, in any order, with gaps or at uneven times.

    Parameters
    ----------
    alpha : float, optional
        The weight of the atomic norm. The default is a high-probability bound on the dual norm of
        the noise, which is estimated from the residual of a greedy least-squares fit.
    refit : bool, default=True
        Keep only the lines that are significant against white or colored noise, and fit them by
        least squares.
    max_frequency : float, optional
        In cycles per unit of t. By default half the sampling rate for times on a lattice. For
        uneven times, up to 64 times the Nyquist frequency of their shorter spacings.
    tol : float, default=1e-6
        The relative duality gap to reach.
    time_limit : float, optional
        In seconds. When it expires, the current estimate is returned.
    max_iter : int, default=200
        The maximum number of conditional gradient iterations.
    verbose : bool, optional
        Whether to show progress. By default, only long solves in a terminal do.

    Attributes
    ----------
    frequencies_ : array
        Ascending, in cycles per unit of t. Real data gives pairs ±f, and a mean gives 0.
    amplitudes_ : complex array
        The c of each frequency. A real A·cos(2πft + φ) has A/2·exp(±iφ) at ±f.
    max_frequency_ : float
        The highest frequency that was searched.
    frequency_resolution_ : float
        The width of a Fourier bin: one over the span of the times.
    alpha_ : float
        The penalty weight that was used.
    noise_ : float
        The standard deviation of the residual.
    objective_, bound_, gap_ : float
        Of the penalized problem, before any refit. For uneven times with no line beyond the
        Nyquist frequency of their shorter spacings, its band ends there.
    status_ : Status
        The termination status of the penalized problem.

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps.atomic_norm import LineSpectrum
    >>> t = np.arange(64.0)
    >>> model = LineSpectrum().fit(t[:, None], 3 * np.cos(2 * np.pi * 0.123 * t))
    >>> model.frequencies_.round(6).tolist(), np.abs(model.amplitudes_).round(6).tolist()
    ([-0.123, 0.123], [1.5, 1.5])
    """

    def __init__(
        self,
        alpha: float | None = None,
        refit: bool = True,
        *,
        max_frequency: float | None = None,
        tol: float = 1e-6,
        time_limit: float | None = None,
        max_iter: int = 200,
        verbose: bool | None = None,
    ) -> None:
        self.alpha = alpha
        self.refit = refit
        self.max_frequency = max_frequency
        self.tol = tol
        self.time_limit = time_limit
        self.max_iter = max_iter
        self.verbose = verbose

    @one_blas_thread()
    def fit(self, t: Any, y: Any) -> Self:
        """Estimate the lines.

        Parameters
        ----------
        t : array of shape (n, 1) or (n,)
            The sample times, in any order.
        y : array of shape (n,)
            Real or complex samples. Masked samples are ignored.

        Returns
        -------
        self
        """
        deadline, original_y = Deadline(self.time_limit), y
        t, y = validate_samples(t, y)
        require_replicates(t, y)
        grid = find_sampling_grid(t)
        band = find_band(grid, self.max_frequency, np.isrealobj(y))
        self.max_frequency_ = band.limit / grid.step
        self.frequency_resolution_ = 1 / float(np.ptp(grid.positions) * grid.step)
        min_amplitude = _compute_min_amplitude(y, np.asarray(original_y).dtype)
        create_selector = partial(_create_selector, grid, y, min_amplitude, deadline)
        selector, pilot = _run_pilot(create_selector, band, self.alpha is None)
        colored_fit = pilot and select_under_colored_noise(selector, pilot)
        problem, lines = selector.problem, selector.lines
        pilot = colored_fit or pilot
        self.alpha_ = (
            self.alpha if pilot is None else _select_alpha(selector, pilot, bool(colored_fit))
        )
        is_final = pilot is None or not self.refit
        convex_result = recover(
            None,
            y,
            lines,
            self.alpha_,
            tol=self.tol,
            time_limit=deadline.remaining,
            max_iter=self.max_iter if is_final else min(self.max_iter, _ROUNDS_AFTER_PILOT),
            warm_start=pilot and pilot.combination,
            verbose=self.verbose,
        )
        self.objective_ = convex_result.objective
        self.bound_ = convex_result.bound
        self.gap_ = convex_result.gap
        self.status_, self.n_features_in_ = convex_result.status, 1
        warn_unless_converged(convex_result)
        if self.refit:
            point = colored_fit or _refit_solution(selector, convex_result, pilot)
        else:
            solution = Combination(convex_result.parameters.reshape(-1, 1), convex_result.weights)
            point = Point(solution, problem.compute_residual(solution), convex_result.objective)
        self.noise_ = float(np.sqrt(selector.estimate_level(point) * selector.size / len(y)))
        self._store_lines(point.combination, grid, np.isrealobj(y))
        return self

    def predict(self, t: Any) -> Array:
        """Evaluate Σ c·exp(2πi·f·t).

        Parameters
        ----------
        t : array of shape (n, 1) or (n,)

        Returns
        -------
        array of shape (n,)
            Real if the fitted samples were real.
        """
        check_is_fitted(self)
        times = subtract_epoch(validate_times(t), self._epoch).astype(float) - self._origin
        signal = synthesize_signal(self.frequencies_, self._amplitudes_at_origin, times)
        return signal.real.copy() if self._is_real else signal

    def score(self, t: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute R², pooled over the real and imaginary parts.

        Parameters
        ----------
        t : array of shape (n, 1) or (n,)
        y : array of shape (n,)
        sample_weight : array of shape (n,), optional

        Returns
        -------
        float
        """
        from sklearn.metrics import r2_score  # deferred: the import takes 0.1 s

        y, x = np.ravel(y), self.predict(t)
        parts = (np.column_stack([values.real, values.imag]) for values in (y, x))
        return r2_score(*parts, sample_weight=sample_weight, multioutput="variance_weighted")

    def _store_lines(self, lines: Combination, grid: SamplingGrid, is_real: bool) -> None:
        frequencies = lines.parameters[:, 0]
        amplitudes = lines.weights.astype(complex)
        if is_real:
            is_pair = frequencies > 0
            amplitudes = np.where(is_pair, amplitudes / 2, amplitudes.real)
            frequencies = np.append(frequencies, -frequencies[is_pair])
            amplitudes = np.append(amplitudes, amplitudes[is_pair].conj())
        order = np.argsort(frequencies)
        self.frequencies_ = frequencies[order] / grid.step
        self._origin = grid.origin
        self._amplitudes_at_origin = amplitudes[order]
        cycles = self.frequencies_ * (grid.epoch + grid.origin)
        self.amplitudes_ = amplitudes[order] * np.exp(-2j * np.pi * cycles)
        self._epoch, self._is_real = grid.epoch, is_real


class _RealLines(Lines):
    """Re c·exp(2πi·f·t) for f ≥ 0. It represents the pair ±f, with the same Σ|c|."""

    _takes_real_part = True

    def __init__(self, times: Array, max_frequency: float) -> None:
        super().__init__(times, max_frequency)
        self.bounds, self.periodic = np.array([[0.0, max_frequency]]), False


def _create_selector(
    grid: SamplingGrid, y: Array, resolution: float, deadline: Deadline, band: Band
) -> LineSelector:
    lines = (_RealLines if np.isrealobj(y) else Lines)(grid.positions, band.limit)
    problem = PenalizedProblem(
        lines, MeasurementOperator(None, y, None), y, 0.0, np.random.default_rng(0)
    )
    return LineSelector(problem, lines, band, resolution, deadline)


def _run_pilot(
    create_selector: Callable[[Band], LineSelector], band: Band, is_required: bool
) -> tuple[LineSelector, Point | None]:
    """The selector to continue with, and its greedy (pilot) fit if ``is_required``.

    The extended band costs many times the core band, so one periodogram first tests whether it
    contains a line. With strong aliases, the core's fit would absorb most of such a line.
    """
    full = create_selector(band)
    centered = full.problem.y - full.problem.y.mean()
    is_extended = band.limit > band.core
    if is_extended and not (band.has_strong_aliases and full.has_peak_beyond_core(centered)):
        core = create_selector(Band(band.core, band.core))
        pilot = core.select_greedily()
        if core.is_exact(pilot) or not full.has_peak_beyond_core(pilot.residual):
            return core, pilot if is_required else None
    return full, full.select_greedily() if is_required else None


def _compute_min_amplitude(y: Array, dtype: np.dtype) -> float:
    """The smallest amplitude above the data's rounding error, which can also be periodic."""
    precision = max(float(np.finfo(dtype if dtype.kind in "fc" else float).eps), 1e-15)
    return max(_DYNAMIC_RANGE * y.std(), precision * np.abs(y).max(), 1e-140)


def _select_alpha(selector: LineSelector, pilot: Point, is_colored: bool) -> float:
    y, lines = selector.problem.y, selector.lines
    threshold = compute_detection_threshold(lines.times, float(np.ptp(lines.bounds)))
    alpha = np.sqrt(threshold * selector.size * selector.estimate_level(pilot))
    if is_colored:  # its high-power band exceeds the bound for white noise
        centered = pilot.residual - pilot.residual.mean()
        max_alignment = replace(selector.problem, y=centered).compute_max_alpha()
        alpha = max(alpha, _COLORED_MARGIN * max_alignment)
    return float(max(alpha, _MIN_PENALTY * len(y) * y.std()))


def _refit_solution(selector: LineSelector, convex_result: Recovery, pilot: Point | None) -> Point:
    """The convex solution's lines, refitted, unless the pilot's are fewer or fit better."""
    solution = Combination(
        convex_result.parameters.reshape(-1, 1), convex_result.weights.astype(complex)
    )
    if pilot is None:
        is_kept = np.arange(len(solution.weights)) < selector.max_lines
        return selector.refit(solution.take(is_kept))
    pilot_count = len(pilot.combination.weights)
    if pilot_count >= MAX_LINES:
        message = f"Stopped at {MAX_LINES} lines: y has more, or is not a sum of sinusoids."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    if not pilot_count < len(solution.weights) <= selector.max_lines:  # no new line
        return pilot
    if selector.has_colored_noise(pilot):  # a single α admits the noise's high-power band
        return pilot
    point = selector.refit(solution)
    is_simpler = len(point.combination.weights) <= pilot_count
    return (
        point
        if is_simpler and selector.estimate_level(point) < selector.estimate_level(pilot)
        else pilot
    )
