"""Selection of the significant lines, and their least-squares frequencies and amplitudes.

A line is significant if its likelihood ratio exceeds the maximum that noise is likely to reach in
the band. Lines are pruned before they are refitted, because an unpenalized fit would use a false
line to split a true one and lose most of the accuracy.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from lowrank_sdp.apps.atomic_norm._band import Band
from lowrank_sdp.apps.atomic_norm._periodogram import Periodogram, compute_detection_threshold
from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.corrective import build_real_system
from lowrank_sdp.atoms.families.lines import Lines
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import Combination
from lowrank_sdp.atoms.sliding import Point, slide_atoms
from lowrank_sdp.linalg.dense import inner
from lowrank_sdp.progress import Deadline

MAX_LINES = 256
_MAX_ROUNDS = 60
_NEWTON_STEPS, _COARSE_NEWTON_STEPS = 30, 4
#: Unconverged fits indicate lines that accumulate without end to approximate a trend or a decay.
_MAX_UNCONVERGED_FITS = 5
_PEAK_BATCH_SIZE = 64  # the peaks considered in one round
_MIN_RELATIVE_POWER = 0.03  # of the strongest peak; weaker ones are deferred to a later round
_CANDIDATE_HEIGHT = 3.5  # in noise levels; such a peak next to a line may be a second line
_CLOSE_BINS, _NEIGHBORHOOD_BINS = 1.0, 3.0
_MIN_CLUSTER_REDUCTION = 50.0  # of the local level; fitting noise peaks does not reach it
_MAX_ALIASES = 6  # on each side of a line
_MIN_ALIAS_HEIGHT = 0.97  # relative to the line, for the alias to be tried
#: A long record is searched for aliases only if std/mean of its spacings indicates bursts.
_LONG_RECORD_SAMPLES, _BURST_VARIATION = 10_000, 1.2
_MAX_LOOKAHEAD_SIZE = 1000  # up to this size, leakage from many lines can resemble noise
_NO_LINES = Combination(np.zeros((0, 1)), np.zeros(0, complex))


class LineSelector:
    """Forward and backward selection of lines. ``resolution`` is the minimum amplitude."""

    def __init__(
        self,
        problem: PenalizedProblem,
        lines: Lines,
        band: Band,
        resolution: float,
        deadline: Deadline,
    ) -> None:
        self.problem, self.lines, self.deadline = problem, lines, deadline
        self.band, self._resolution = band, resolution
        self.is_real = np.isrealobj(problem.y)
        #: The number of complex values in the data. A line has 1.5 complex parameters.
        self.size = len(problem.y) / (2 if self.is_real else 1)
        self.max_lines = int(min(max((self.size - 0.5) / 1.5, 1), MAX_LINES))
        bandwidth = band.core * (1 if self.is_real else 2)
        self.threshold = compute_detection_threshold(lines.times, bandwidth)
        self._min_level = len(problem.y) * resolution**2 / self.threshold
        self._signal_std = max(float(problem.y.std()), resolution)
        self._unconverged_count = 0
        self._cached_periodogram: tuple[Point, Periodogram] | None = None

    def copy_with_problem(self, problem: PenalizedProblem, lines: Lines) -> "LineSelector":
        """A selector with the same settings, for other data or atoms at the same times."""
        return LineSelector(problem, lines, self.band, self._resolution, self.deadline)

    def get_thresholds(self, frequencies: Array) -> Array:
        """The log-likelihood ratio that a line needs at each frequency."""
        return self.threshold + self.band.compute_prior_penalty(frequencies)

    def estimate_level(self, point: Point) -> float:
        """The noise variance of a complex sample, or of a pair of real samples."""
        degrees_of_freedom = max(self.size - 1.5 * len(point.combination.weights), 0.5)
        return max(inner(point.residual, point.residual) / degrees_of_freedom, self._min_level)

    def select_greedily(self) -> Point:
        """Add the peaks of the residual and refit, until no significant peak remains."""
        point = self.refit(_NO_LINES)
        for _ in range(_MAX_ROUNDS):
            is_full = len(point.combination.weights) >= self.max_lines
            if is_full or self._unconverged_count >= _MAX_UNCONVERGED_FITS or self.deadline.expired:
                break
            strategies = (
                self._add_peaks,
                self._split_line,
                self._add_cluster,
                self._add_with_lookahead,
            )
            trials = (
                self._prune_lines(trial) for strategy in strategies if (trial := strategy(point))
            )
            improved = next((trial for trial in trials if self._is_better(trial, point)), None)
            if improved is None:
                break
            point = self._resolve_aliases(improved)
        return self._simplify_lines(point)

    def refit(self, combination: Combination) -> Point:
        """Keep the significant lines of a penalized solution, and remove their shrinkage bias."""
        point = self._refit_amplitudes(self._evaluate_lines(combination))
        return self._simplify_lines(self._prune_lines(point, is_converged=False))

    def refine(self, combination: Combination, steps: int) -> Point:
        """Least-squares amplitudes, then at most ``steps`` Newton steps on all parameters."""
        point = self._refit_amplitudes(self._evaluate_lines(combination))
        return self._run_newton(
            self.problem.y, point.combination, self.estimate_level(point), steps
        )

    def add_strongest_peaks(self, point: Point) -> Point | None:
        """Add the significant peaks of the residual, or else its highest peak."""
        frequencies, _ = self._find_peaks(point, _CANDIDATE_HEIGHT)
        if not len(frequencies) or len(point.combination.weights) >= self.size / 3:
            return None
        return self._add_peaks(point) or self._add_lines(
            point, frequencies, 1, _COARSE_NEWTON_STEPS
        )

    def compute_strengths(self, point: Point) -> Array:
        """Each line's Wald statistic, given the other lines, over its threshold."""
        magnitudes = np.abs(point.combination.weights)
        if not len(magnitudes):
            return magnitudes
        gram, _ = self._build_normal_equations(point)
        variances = np.linalg.inv(gram).diagonal()[: len(magnitudes)]
        return magnitudes**2 / np.abs(variances) / self._compute_required_powers(point)

    def has_peak_beyond_core(self, residual: Array) -> bool:
        """Whether the best single line in ``residual`` is significant and outside the core band."""
        point = Point(_NO_LINES, residual, 0.0)
        frequencies, powers = self._find_peaks(point, _CANDIDATE_HEIGHT)
        if not len(powers) or abs(frequencies[0]) <= self.band.core:
            return False
        remainder = max(1 - powers[0] / inner(residual, residual), 1e-12)
        return bool(-(self.size - 1.5) * np.log(remainder) > self.threshold)

    def is_exact(self, point: Point) -> bool:
        """Whether the residual is at the level of the data's rounding error."""
        return self.estimate_level(point) <= self._min_level

    def is_long(self, point: Point) -> bool:
        """Whether block medians estimate the noise level, and no aliases displace the noise."""
        return self._get_periodogram(point).has_blocks and not len(self._alias_offsets)

    def has_measured_level(self, point: Point) -> Array:
        """Per line, whether its block median is reliable. In the lowest block it is not."""
        frequencies = np.abs(point.combination.parameters[:, 0])
        return (frequencies > self._get_periodogram(point).block_width) & self.is_long(point)

    def _compute_required_powers(self, point: Point) -> Array:
        frequencies = point.combination.parameters[:, 0]
        levels = self._get_periodogram(point).get_level(frequencies)
        return self.get_thresholds(frequencies) * levels

    def _find_peaks(self, point: Point, height: float) -> tuple[Array, Array]:
        """`Periodogram.find_peaks`, in the order of their posterior probability."""
        periodogram = self._get_periodogram(point)
        frequencies, powers = periodogram.find_peaks(height)
        if self.band.limit == self.band.core:
            return frequencies, powers
        # The highest peak is signal, so exclude it from the noise level.
        remainder = 1 - powers.max(initial=0.0) / (inner(point.residual, point.residual) or 1.0)
        levels = max(remainder, 0.0) * periodogram.get_level(frequencies)
        order = np.argsort(self.band.compute_prior_penalty(frequencies) * levels - powers)
        return frequencies[order], powers[order]

    def has_colored_noise(self, point: Point) -> bool:
        return self._get_periodogram(point).is_colored

    def _is_better(self, trial: Point, point: Point) -> bool:
        """The lines of ``trial`` are significant, so it only has to gain more than a refit."""
        gain = inner(point.residual, point.residual) - inner(trial.residual, trial.residual)
        levels = self._get_periodogram(trial).get_level(trial.combination.parameters)
        return gain > _CANDIDATE_HEIGHT * levels.min(initial=self.estimate_level(trial))

    def _add_peaks(self, point: Point) -> Point | None:
        frequencies, powers = self._find_peaks(point, self.threshold)
        if not len(powers):
            return None
        return self._add_lines(
            point, frequencies[powers >= _MIN_RELATIVE_POWER * powers[0]], _PEAK_BATCH_SIZE
        )

    def _split_line(self, point: Point) -> Point | None:
        """Try two lines in place of one. An unresolved pair leaves only a small residual peak."""
        periodogram = self._get_periodogram(point)
        frequencies, _ = periodogram.find_peaks(_CANDIDATE_HEIGHT)
        in_use = point.combination.parameters[:, 0]
        is_adjacent = self._compute_bin_distances(frequencies, in_use) < 1.5 * _CLOSE_BINS
        adjacent_peaks = frequencies[is_adjacent.any(axis=1)]
        for frequency in adjacent_peaks[:8]:
            nearby = self._compute_bin_distances(frequency[None], in_use)[0] < _NEIGHBORHOOD_BINS
            start = point.combination.take(nearby).concatenate(np.array([[frequency]]), np.zeros(1))
            trial, gain = self._replace_lines(point, nearby, start)
            if gain > self.threshold * periodogram.get_level(frequency):
                return self._fit_to_convergence(trial)
        return None

    def _add_cluster(self, point: Point) -> Point | None:
        """Add adjacent lines that resemble a noise band, if that lowers the local level."""
        periodogram = self._get_periodogram(point)
        if not periodogram.is_colored:
            return None
        frequencies, powers = periodogram.find_peaks(_MIN_CLUSTER_REDUCTION, is_local=False)
        if not len(powers):
            return None
        trial = self._add_lines(
            point,
            frequencies[powers >= _MIN_RELATIVE_POWER * powers[0]],
            _PEAK_BATCH_SIZE,
            _COARSE_NEWTON_STEPS,
        )
        trial_level = self._get_periodogram(trial).get_level(frequencies[0])
        reduction = periodogram.get_level(frequencies[0]) / trial_level
        return self._fit_to_convergence(trial) if reduction > _MIN_CLUSTER_REDUCTION else None

    def _add_with_lookahead(self, point: Point) -> Point | None:
        """Add insignificant peaks for as long as each gains more than noise would.

        In a short record, leakage among many lines can make them significant only jointly.
        """
        if self.size > _MAX_LOOKAHEAD_SIZE:
            return None
        trial, failure_count = point, 0
        max_count = min(self.max_lines, self.size / 2)
        while failure_count < 2 and len(trial.combination.weights) < max_count:
            frequencies, _ = self._find_peaks(trial, 1.0)
            if not len(frequencies):
                break
            previous, batch_size = trial, 1 + int(self.size) // 100
            trial = self._add_lines(previous, frequencies, batch_size, _COARSE_NEWTON_STEPS)
            if self._compute_evidence(point, trial) > self.threshold:
                return self._fit_to_convergence(trial)
            failure_count += self._compute_evidence(previous, trial) < self.threshold - 4.5
        return None

    def _resolve_aliases(self, point: Point) -> Point:
        """Move each line to an alias that fits better, if there is one.

        With samples in bursts, leakage from undetected lines can make an alias the highest peak.
        """
        if not len(self._alias_offsets):
            return point
        for _ in range(len(point.combination.weights) + 1):
            trials = (
                self._move_to_best_alias(point, j) for j in range(len(point.combination.weights))
            )
            improved = next(filter(None, trials), None)
            if improved is None or self.deadline.expired:
                break
            point = self._prune_lines(self._fit_to_convergence(improved))
        return point

    def _move_to_best_alias(self, point: Point, j: int) -> Point | None:
        """Replace line j, alone or with weaker lines at its aliases that compensate for it."""
        (low,), (high,) = self.lines.box
        frequencies = point.combination.parameters[:, 0]
        magnitudes = np.abs(point.combination.weights)
        aliases = frequencies[j] + self._alias_offsets
        aliases = np.abs(aliases) if self.is_real else aliases
        aliases = aliases[self.lines.periodic | ((low <= aliases) & (aliases <= high))]
        if not len(aliases):
            return None
        is_line = np.arange(len(magnitudes)) == j
        alias_distances = self._compute_bin_distances(frequencies, aliases).min(axis=1)
        is_compensating = (alias_distances < _CLOSE_BINS / 2) & (magnitudes < magnitudes[j])
        candidates = self.lines.clip_parameters(np.append(frequencies[j], aliases)[:, None])
        penalties = self.band.compute_prior_penalty(candidates[:, 0]) * self.estimate_level(point)
        penalties -= penalties[0]
        groups = [is_line, is_line | is_compensating] if is_compensating.any() else [is_line]
        for group in groups:
            y = point.residual + self.lines.combine(*point.combination.take(group))
            alignments = self.lines.compute_alignments(candidates, y)
            powers = np.abs(alignments) ** 2 / self.size - penalties
            if powers[1:].max() > _MIN_ALIAS_HEIGHT**2 * powers[0]:
                best = 1 + powers[1:].argmax()
                start = Combination(candidates[[best]], np.zeros(1))
                trial, gain = self._replace_lines(point, group, start)
                gain -= penalties[best]
                if gain > (0.1 - self.threshold * (group.sum() - 1)) * self.estimate_level(point):
                    return trial
        return None

    @cached_property
    def _alias_offsets(self) -> Array:
        """The frequency offsets at which the spectral window exceeds half its maximum."""
        spacings = np.diff(np.sort(self.lines.times))
        is_steady = (
            len(spacings) > _LONG_RECORD_SAMPLES
            and spacings.std() < _BURST_VARIATION * spacings.mean()
        )
        if self.lines.is_even or is_steady:
            return np.zeros(0)
        min_height = len(self.problem.y) / 2
        offsets, heights, _ = self.lines.spectrum.find_peaks(
            np.ones(len(self.problem.y)), min_height
        )
        is_alias = (offsets > self.lines.width / 2) & (np.abs(heights) > min_height)
        highest = offsets[is_alias][np.argsort(-np.abs(heights[is_alias]))[:_MAX_ALIASES]]
        return np.append(highest, -highest)

    def _compute_evidence(self, fewer: Point, more: Point) -> float:
        """The log-likelihood ratio per added line, with an unknown noise variance."""
        count = len(more.combination.weights)
        added_count = count - len(fewer.combination.weights)
        sums_of_squares = [
            max(inner(p.residual, p.residual), self._min_level) for p in (fewer, more)
        ]
        priors = [self.band.compute_prior_penalty(p.combination.parameters) for p in (fewer, more)]
        gain = (self.size - 1.5 * count) * np.log(sums_of_squares[0] / sums_of_squares[1])
        return (gain + priors[0].sum() - priors[1].sum()) / added_count if added_count > 0 else 0.0

    def _add_lines(
        self, point: Point, frequencies: Array, limit: int, steps: int = _NEWTON_STEPS
    ) -> Point:
        """Add up to ``limit`` lines, skipping peaks that are leakage from those already chosen."""
        parameters = frequencies[:_PEAK_BATCH_SIZE, None]
        products = self.lines.products(parameters, point.residual, derivatives=False)
        remaining, chosen = products.first.copy(), list[int]()
        limit = min(limit, self.max_lines - len(point.combination.weights))
        for j in range(len(parameters)):
            leakage = abs(remaining[j] - products.first[j])
            if len(chosen) < limit and leakage <= abs(remaining[j]) / 2:
                chosen.append(j)
                remaining -= products.gram[:, j] * remaining[j] / products.gram[j, j]
        joined = point.combination.concatenate(parameters[chosen], np.zeros(len(chosen), complex))
        return self._fit_to_convergence(
            self._refit_amplitudes(point._replace(combination=joined)), steps
        )

    def _prune_lines(self, point: Point, is_converged: bool = True) -> Point:
        """Remove the lines that are insignificant once the other amplitudes are refitted."""
        while len(point.combination.weights):
            weights = point.combination.weights
            required_powers = self._compute_required_powers(point)
            kept = _find_significant(
                self._build_normal_equations(point)[0], np.abs(weights), required_powers
            )
            if kept.all() and is_converged:
                break
            if not kept.all():
                point = self._refit_amplitudes(self._evaluate_lines(point.combination.take(kept)))
            point, is_converged = self._fit_to_convergence(point), True
        return point

    def _simplify_lines(self, point: Point) -> Point:
        """Remove the lines that are insignificant once their neighbors are refitted."""
        for _ in range(len(point.combination.weights) + 2):
            required_powers = self._compute_required_powers(point)
            for j, nearby, start, saved_fraction in self._list_simplifications(point.combination):
                trial, gain = self._replace_lines(point, nearby, start)
                if -gain < saved_fraction * required_powers[j]:
                    point = self._prune_lines(self._fit_to_convergence(trial))
                    break
            else:
                break
        return point

    @cached_property
    def _self_conjugate_frequencies(self) -> list[float]:
        """For real data: zero, and a lattice's Nyquist frequency. Their amplitudes are real."""
        if not self.is_real:
            return []
        return [0.0, 0.5] if self.lines.spectrum.is_periodic else [0.0]

    def _list_simplifications(
        self, lines: Combination
    ) -> list[tuple[int, Array, Combination, float]]:
        """Tuples of line index, neighborhood mask, replacement, and fraction of a line saved."""
        frequencies = lines.parameters[:, 0]
        magnitudes = np.abs(lines.weights)
        options = []
        distances = self._compute_bin_distances(frequencies, frequencies)
        for j in np.argsort(magnitudes):
            nearby = distances[j] < _NEIGHBORHOOD_BINS
            is_other = np.arange(len(magnitudes)) != j
            rest = lines.take(nearby & is_other)
            if (is_other & (distances[j] < _CLOSE_BINS) & (magnitudes >= magnitudes[j])).any():
                options.append((j, nearby, rest, 1.0))
            for edge in self._self_conjugate_frequencies:
                is_near = abs(frequencies[j] - edge) < _CLOSE_BINS * self.lines.width
                if is_near and edge not in frequencies:
                    replacement = rest.concatenate(np.array([[edge]]), np.zeros(1))
                    options.append((j, nearby, replacement, 0.7))
        return options

    def _replace_lines(
        self, point: Point, nearby: Array, start: Combination
    ) -> tuple[Point, float]:
        """Fit ``start`` in place of the lines ``nearby``. Also return the decrease in ‖r‖²."""
        others = point.combination.take(~nearby)
        y = point.residual + self.lines.combine(*point.combination.take(nearby))
        local = Point(start._replace(weights=np.zeros(len(start.weights), complex)), y, 0.0)
        fitted = self._run_newton(
            y, self._solve_amplitudes(local), self.estimate_level(point), _NEWTON_STEPS
        )
        gain = inner(point.residual, point.residual) - inner(fitted.residual, fitted.residual)
        return fitted._replace(combination=others.concatenate(*fitted.combination)), gain

    def _fit_to_convergence(self, point: Point, steps: int = _NEWTON_STEPS) -> Point:
        """Nonlinear least squares, repeated with a tighter tolerance while the level falls."""
        while True:
            level = self.estimate_level(point)
            point = self._run_newton(self.problem.y, point.combination, level, steps)
            self._unconverged_count += steps == _NEWTON_STEPS and not point.is_stationary
            if self.estimate_level(point) > level / 4:
                return point

    def _run_newton(self, y: Array, start: Combination, level: float, steps: int) -> Point:
        # A penalty with negligible bias stops close lines from diverging with opposite signs.
        alpha = 0.1 * level / max(self._signal_std, np.sqrt(level))
        problem = replace(self.problem, y=y, alpha=alpha)
        return slide_atoms(problem, start, precision=0.1 * np.sqrt(level), max_iter=steps)

    def _refit_amplitudes(self, point: Point) -> Point:
        if not len(point.combination.weights):
            return point
        return self._evaluate_lines(self._solve_amplitudes(point))

    def _solve_amplitudes(self, point: Point) -> Combination:
        parameters, weights = point.combination
        radial, tangential = np.linalg.solve(*self._build_normal_equations(point)).reshape(2, -1)
        weights = weights + _compute_phases(weights) * (radial + 1j * tangential)
        if self.is_real:
            is_edge = np.isin(parameters[:, 0], self._self_conjugate_frequencies)
            weights = np.where(is_edge, weights.real, weights)
        return Combination(parameters, weights).take(weights != 0)

    def _build_normal_equations(self, point: Point) -> tuple[Array, Array]:
        """The normal equations for the radial, then the tangential change in each amplitude."""
        parameters, weights = point.combination
        products = self.lines.products(parameters, point.residual, derivatives=False)
        phases = _compute_phases(weights)
        index = np.tile(np.arange(len(weights)), 2)
        gram, right_hand_side = build_real_system(products, index, np.append(phases, 1j * phases))
        return gram + 1e-11 * len(point.residual) * np.eye(len(gram)), right_hand_side

    def _evaluate_lines(self, combination: Combination) -> Point:
        return Point(combination, self.problem.compute_residual(combination), 0.0)

    def _get_periodogram(self, point: Point) -> Periodogram:
        if self._cached_periodogram is None or self._cached_periodogram[0] is not point:
            periodogram = Periodogram(
                self.lines, point.residual, self.estimate_level(point), self._min_level
            )
            self._cached_periodogram = point, periodogram
        return self._cached_periodogram[1]

    def _compute_bin_distances(self, frequencies: Array, others: Array) -> Array:
        offsets = frequencies[:, None] - others
        return np.abs(offsets - self.lines.periodic * np.rint(offsets)) / self.lines.width


def _compute_phases(weights: Array) -> Array:
    return np.where(weights != 0, np.sign(weights), 1.0 + 0j)


def _find_significant(gram: Array, magnitudes: Array, required_powers: Array) -> Array:
    """Backward elimination: remove the weakest line, update the others, and repeat."""
    count, covariance = len(magnitudes), np.linalg.inv(gram)
    amplitudes = np.append(magnitudes, np.zeros(count))
    kept = np.ones(count, bool)
    while kept.any():
        index = np.flatnonzero(kept)
        squares = amplitudes[index] ** 2 + amplitudes[count + index] ** 2
        scores = squares / np.abs(covariance.diagonal()[index]) / required_powers[index]
        if scores.min() >= 1:
            break
        weakest = index[scores.argmin()]
        kept[weakest] = False
        for variable in (weakest, count + weakest):
            coefficients = covariance[:, variable] / covariance[variable, variable]
            amplitudes -= coefficients * amplitudes[variable]
            covariance -= np.outer(coefficients, covariance[variable])
    return kept
