"""Joint selection of the lines and of a model of correlated noise.

A selection that assumes white noise fits the high-power band of a colored spectrum with lines. This
module minimizes, over subsets of lines and over noise models, the negative log-likelihood plus
the detection threshold for each line. The noise is estimated anew for every subset, so a line
stays only if it explains the data better than a change of the noise model does.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.atomic_norm._noise_model import NoiseEstimator, NoiseModel
from lowrank_sdp.apps.atomic_norm._periodogram import FALSE_ALARM_PROBABILITY
from lowrank_sdp.apps.atomic_norm._selection import LineSelector
from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.families.lines import Lines
from lowrank_sdp.atoms.protocol import Combination, Products
from lowrank_sdp.atoms.sliding import Point
from lowrank_sdp.linalg.dense import inner

_STRONG_LINE_RATIO = 5.0  # to the threshold; noise of a known level does not reach it
#: The search is skipped if the residual is uncorrelated and all lines exceed both of these.
_DECISIVE_RATIO, _LOW_FREQUENCY_BINS = 3.0, 2.5
_MAX_DESIGN_ENTRIES = 2**24  # samples times lines under test, which are held as a dense matrix
_SEARCH_STEPS, _FINAL_STEPS = 2, 30  # of Newton's method on the frequencies
_MAX_ORDER = 16  # of the autoregression
_RIDGE = 1e-14
_MAX_FORWARD_SIZE = 500  # complex values, or pairs of real ones
_MAX_FAILED_ADDITIONS = 2  # consecutive additions without a gain; lines can mask each other


def select_under_colored_noise(selector: LineSelector, point: Point) -> Point | None:
    """The lines that remain once correlated noise is modeled; None if white noise fits best."""
    parameters = point.combination.parameters
    is_mean = parameters[:, 0] == 0
    strengths = selector.compute_strengths(point)
    is_fixed = (strengths > _STRONG_LINE_RATIO) & selector.has_measured_level(point) & ~is_mean
    is_tested = ~(is_fixed | is_mean)
    by_strength = np.flatnonzero(is_tested)[np.argsort(strengths[is_tested])]
    is_fixed[by_strength[max(_MAX_DESIGN_ENTRIES // len(point.residual), 1) :]] = True
    is_tested &= ~is_fixed
    if selector.is_exact(point) or (selector.is_long(point) and not is_tested.any()):
        return None
    search = _StepwiseSearch(selector, point.combination.take(is_fixed))
    # In a short record the likelihood ratio is far below the Wald statistic.
    ratios = np.log1p(strengths * selector.threshold / selector.size) * selector.size
    is_low_frequency = np.abs(parameters[:, 0]) < _LOW_FREQUENCY_BINS * selector.lines.width
    is_ambiguous = is_tested & (is_low_frequency | (ratios < _DECISIVE_RATIO * selector.threshold))
    if not is_ambiguous.any() and search.is_uncorrelated(point.residual):
        return None
    best = search.find_best(point.combination.take(is_tested), selector.is_long(point))
    return None if best.noise.is_white else search.fit_final_lines(best)


class _Candidate(NamedTuple):
    cost: float
    lines: Combination
    noise: NoiseModel


class _StepwiseSearch:
    """Stepwise search over the lines that are not ``fixed``. The mean is always free."""

    def __init__(self, selector: LineSelector, fixed: Combination) -> None:
        self._selector, self._fixed = selector, fixed
        self._estimator = NoiseEstimator(selector.lines.times, selector.is_real)
        y = selector.problem.compute_residual(fixed)
        self._mean = y.mean()
        self._problem = replace(selector.problem, y=y - self._mean)

    def is_uncorrelated(self, residual: Array) -> bool:
        cost, white = self._compute_parameter_cost(0), self._estimator.white
        return self._estimator.fit_autoregression(residual, cost, _MAX_ORDER, white).is_white

    def find_best(self, lines: Combination, is_long: bool) -> _Candidate:
        """The best of a backward search from ``lines`` and a forward search from no line.

        The backward search loses weak lines before the strong peaks of red noise. The forward
        search allows first-order noise only, because a high order would absorb real lines.
        """
        backward = self._search_backward(self._score_lines(lines, _MAX_ORDER))
        # In a long record, block medians have already shown the lines in the quiet bands.
        if is_long or self._selector.size > _MAX_FORWARD_SIZE:
            return backward
        forward = self._search_forward(self._score_lines(lines.take(np.arange(0)), 1), 1)
        forward = self._search_backward(self._score_lines(forward.lines, _MAX_ORDER), backward.cost)
        best = min(backward, forward, key=_get_cost)
        if best.noise.parameter_count <= 2:
            return best
        return self._search_backward(self._search_forward(best, _MAX_ORDER))

    def fit_final_lines(self, best: _Candidate) -> Point:
        """Fit all lines by generalized least squares, and keep the mean if it is significant."""
        selector, whitened = self._whiten_problem(best.noise)
        point = selector.refine(best.lines, _FINAL_STEPS)
        lines = point.combination.take(point.combination.parameters[:, 0] != 0)
        mean = self._mean + whitened.estimate_mean(self._problem.compute_residual(lines))
        lines = lines.concatenate(*self._fixed)
        power = abs(mean) ** 2 * inner(whitened.constant, whitened.constant)
        if power > -np.log(FALSE_ALARM_PROBABILITY) * selector.estimate_level(point):
            lines = lines.concatenate(np.zeros((1, 1)), np.array([mean], complex))
        return Point(lines, self._selector.problem.compute_residual(lines), 0.0)

    def _search_backward(self, current: _Candidate, cost_to_beat: float = np.inf) -> _Candidate:
        """The best candidate on the path that repeatedly removes the weakest lines."""
        best = current
        while (count := len(current.lines.weights)) and not self._selector.deadline.expired:
            # Removing lines cannot raise the likelihood: it saves the penalties at most.
            penalties = self._compute_penalty(current.lines)
            penalties += current.noise.parameter_count * self._compute_parameter_cost(count)
            if current.cost - penalties >= min(best.cost, cost_to_beat):
                break
            selector, _ = self._whiten_problem(current.noise)
            point = selector.refine(current.lines, 0)
            strengths = selector.compute_strengths(point)
            removed_count = max(
                min(count // 3, np.count_nonzero(strengths < _STRONG_LINE_RATIO)), 1
            )
            kept = point.combination.take(np.argsort(strengths)[removed_count:])
            current = self._refit_lines(kept, current.noise, _MAX_ORDER)
            best = min(best, current, key=_get_cost)
        return best

    def _search_forward(self, current: _Candidate, max_order: int) -> _Candidate:
        """The best candidate on the path that repeatedly adds the whitened residual's peaks."""
        best, failure_count = current, 0
        while failure_count < _MAX_FAILED_ADDITIONS and not self._selector.deadline.expired:
            selector, _ = self._whiten_problem(current.noise)
            point = selector.add_strongest_peaks(selector.refine(current.lines, 0))
            if point is None or len(point.combination.weights) <= len(current.lines.weights):
                break
            current = self._refit_lines(point.combination, current.noise, max_order)
            failure_count = 0 if current.cost < best.cost else failure_count + 1
            best = min(best, current, key=_get_cost)
        return best

    def _refit_lines(self, lines: Combination, noise: NoiseModel, max_order: int) -> _Candidate:
        """Alternate between the lines and the noise model."""
        lines = self._whiten_problem(noise)[0].refine(lines, _SEARCH_STEPS).combination
        candidate = self._score_lines(lines, max_order)
        if not len(lines.weights):
            return candidate
        lines = self._whiten_problem(candidate.noise)[0].refine(lines, _SEARCH_STEPS).combination
        return self._create_candidate(lines, candidate.noise)

    def _score_lines(self, lines: Combination, max_order: int) -> _Candidate:
        """The candidate with the noise model that best fits the residual of ``lines``."""
        parameter_cost = self._compute_parameter_cost(len(lines.weights))
        noise = self._estimator.fit_noise(
            self._problem.compute_residual(lines), parameter_cost, max_order
        )
        return self._create_candidate(lines, noise)

    def _create_candidate(self, lines: Combination, noise: NoiseModel) -> _Candidate:
        parameter_cost = self._compute_parameter_cost(len(lines.weights))
        cost = self._estimator.compute_cost(
            noise, self._problem.compute_residual(lines), parameter_cost
        )
        has_offset_line = (np.abs(lines.parameters) < self._selector.lines.width / 2).any()
        if noise.is_white and has_offset_line and not self._selector.is_real:
            # That line is the mean of complex data: only its frequency is an extra parameter.
            cost -= self._selector.threshold * 2 / 3
        return _Candidate(cost + self._compute_penalty(lines), lines, noise)

    def _compute_parameter_cost(self, line_count: int) -> float:
        """The BIC penalty of a noise parameter, plus its effect on every line's threshold.

        An estimated level has a relative variance of about 1/size for each parameter, which raises
        the threshold T for the same false-alarm rate by T²/2 times that. Without this term a
        high-order model would fit the notches that false lines leave in the residual's spectrum.
        """
        size, threshold = self._selector.size, self._selector.threshold
        degrees_of_freedom = max(size - 1.5 * line_count, 0.5)
        return float(np.log(2 * size) + line_count * threshold**2 / degrees_of_freedom) / 2

    def _compute_penalty(self, lines: Combination) -> float:
        """The thresholds, with a small-sample correction for the 1.5 values that a line uses."""
        size, parameter_count = self._selector.size, 1.5 * len(lines.weights)
        correction = -size * np.log(max(size - parameter_count, 0.5) / size) - parameter_count
        return float(self._selector.get_thresholds(lines.parameters[:, 0]).sum() + correction)

    def _whiten_problem(self, noise: NoiseModel) -> tuple[LineSelector, "_WhitenedLines"]:
        lines = _WhitenedLines(self._selector.lines, noise)
        problem = replace(self._problem, atoms=lines, y=lines.whiten_signal(self._problem.y))
        return self._selector.copy_with_problem(problem, lines), lines


def _get_cost(candidate: _Candidate) -> float:
    return candidate.cost


class _WhitenedLines(Lines):
    """Sinusoids after the whitening filter, projected off the whitened constant.

    Ordinary least squares on these atoms is generalized least squares with a free mean.
    """

    def __init__(self, lines: Lines, noise: NoiseModel) -> None:
        vars(self).update(vars(lines), _takes_real_part=lines._takes_real_part)
        self._lines, self._noise = lines, noise
        self.constant = noise.whiten(np.ones((len(lines.times), 1)))[0][:, 0]
        self._mean_functional = self.constant.conj() / inner(self.constant, self.constant)

    def estimate_mean(self, signal: Array) -> Array:
        return self._mean_functional @ self._noise.whiten(signal[:, None])[0][:, 0]

    def whiten_signal(self, signal: Array) -> Array:
        whitened = self._whiten_columns(signal[:, None])[:, 0]
        return whitened.real.copy() if self._takes_real_part else whitened

    def vectors(self, parameters: Array) -> Array:
        return self._whiten_columns(self._lines.vectors(parameters))

    def combine(self, parameters: Array, weights: Array) -> Array:
        return self.whiten_signal(self._lines.combine(parameters, weights))

    def products(self, parameters: Array, residual: Array, derivatives: bool) -> Products:
        """Without second derivatives, which makes the sliding step a Gauss-Newton step."""
        columns = self._lines.vectors(parameters)
        if derivatives:
            columns = np.hstack([columns, 2j * np.pi * self.times[:, None] * columns])
        columns = self._whiten_columns(columns)
        adjoint = columns.conj().T
        pseudo_gram = columns.T @ columns if self._takes_real_part else None
        # An atom at frequency 0 is projected to zero; the ridge keeps the Gram matrix definite.
        gram = adjoint @ columns + _RIDGE * len(columns) * np.eye(len(adjoint))
        return Products(gram, adjoint @ residual, None, pseudo_gram)

    def _whiten_columns(self, columns: Array) -> Array:
        whitened = self._noise.whiten(columns)[0]
        whitened -= np.outer(self.constant, self._mean_functional @ whitened)
        return whitened
