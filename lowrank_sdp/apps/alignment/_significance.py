"""The p-value of the null hypothesis that the rows are stationary noise.

Stationary Gaussian noise with any spectrum and any level per row has independent uniform Fourier
phases and exponential powers. Non-Gaussian noise does not, so there a test must also reject on the
rows' ranks (or the occupancy test must reject), and short-range structure must pass the
recombination test. No test evaluates rows with a template fitted to them, which would overfit.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.special import digamma, gammainc, gammaincc, i0e, polygamma

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import (
    ShiftGrid,
    apply_softmax,
    compute_frequency_weights,
    iterate_chunks,
    normalize_rows,
    to_spectra,
)
from lowrank_sdp.apps.alignment._inputs import RowSpectra
from lowrank_sdp.apps.alignment._likelihood import NO_AUXILIARY_NOISE, maximize_likelihood
from lowrank_sdp.apps.alignment._normality import (
    compute_normal_scores,
    compute_occupancy_p_value,
    has_gaussian_noise,
    is_impulsive,
)
from lowrank_sdp.apps.alignment._recombination import RowRecombiner
from lowrank_sdp.apps.alignment._refinement import LeaveOneOutRefinement
from lowrank_sdp.apps.alignment._row_models import HomogeneousRowModel
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

_MIN_P_VALUE = 1e-6  # below this p-value, no further tests are run
_HELD_OUT_P_VALUE, _MIN_HELD_OUT_FREQUENCIES = 1e-3, 24  # conditions for the held-out test
_MAX_SEQUENTIAL_ROWS, _SAMPLE_SIZES = 1024, (256, 4096)
_MAX_REFINEMENT_ITER = 20  # enough to remove the bias of aligned noise in long rows
_TRIPLE_FREQUENCIES = 128  # the strongest; the cost is quadratic in this number
_MAX_OCCUPANCY_ROWS = 512
_MIN_RECOMBINED_ROWS, _MAX_RECOMBINED_ROWS, _MIN_RECOMBINED_LENGTH = 8, 4096, 16
_RECOMBINED_FREQUENCIES = 24
_STRUCTURE_LEVEL = 0.01  # significance level for the bispectrum of recombined rows
_MIN_RETAINED_EVIDENCE = 0.5  # fraction of log p; a signal that fills the row retains about 0.1
_SPLIT_PENALTY = 2.0  # the rank and occupancy tests share the error rate

Test = Callable[[Array, ShiftGrid], float]


def compute_p_value(
    rows: Array, spectra: RowSpectra, grid: ShiftGrid, context: FitContext
) -> float:
    """Bonferroni combination of the tests, on increasing samples of the rows."""
    row_indices, rng = np.flatnonzero(spectra.is_nonconstant), context.rng
    if len(row_indices) < 2:
        return 1.0

    schedule = _schedule_tests(len(row_indices), grid)
    is_long = spectra.values[0].size >= _MIN_HELD_OUT_FREQUENCIES and len(row_indices) >= 8
    tests = _CombinedTest(rows, spectra, grid, context, test_count=len(schedule) + is_long)
    for test, size in schedule:
        if tests.p_value < _MIN_P_VALUE:
            break
        tests.run_test(test, row_indices[context.sample_indices(len(row_indices), size)])
    if is_long and tests.p_value > _HELD_OUT_P_VALUE and not (tests.is_at_floor or context.expired):
        sample = rng.permutation(row_indices)[:_MAX_SEQUENTIAL_ROWS]
        held_out, training = np.split(sample, [len(sample) // 4])
        tests.run_test(_build_held_out_test(spectra.values[training], grid, context), held_out)
    return tests.p_value


class _CombinedTest:
    """The Bonferroni-adjusted minimum of ``test_count`` tests, corrected for non-Gaussian noise."""

    def __init__(
        self,
        rows: Array,
        spectra: RowSpectra,
        grid: ShiftGrid,
        context: FitContext,
        test_count: int,
    ) -> None:
        self._rows, self._spectra, self._grid = rows, spectra, grid
        self._context, self._test_count = context, test_count
        self._has_constant_rows = not spectra.is_nonconstant.all()
        self._floor = 0.0  # the recombination p-value, once the rows are known to require it
        self.p_value = 1.0

    @property
    def is_at_floor(self) -> bool:
        """Whether tests that are subject to the recombination test cannot lower ``p_value``."""
        return self.p_value <= self._floor

    def run_test(self, test: Test, sample: Array) -> None:
        """Lower ``p_value`` by the result of ``test`` on the rows with indices ``sample``."""
        if self.is_at_floor and test not in (_test_power_dispersion, _test_mean_phases):
            return
        p_value = self._test_count * float(test(self._spectra.values[sample], self._grid))
        if p_value >= self.p_value:
            return
        rows = self._rows[sample]
        # Only rare events make the powers as constant as a signal does.
        if test is not _test_power_dispersion or self._has_constant_rows or is_impulsive(rows):
            p_value = self._correct_by_ranks(p_value, test, rows)
            # Stationary noise of any distribution has uniform phases.
            if test is not _test_mean_phases and p_value < self.p_value:
                if not self._floor and self._has_short_range_structure(rows):
                    self._floor = self._compute_recombination_p_value()
                p_value = max(p_value, self._floor)
        self.p_value = min(self.p_value, p_value)

    def _correct_by_ranks(self, p_value: float, test: Test, rows: Array) -> float:
        """Unless ``rows`` are Gaussian, require ``test`` on their ranks or the occupancy test."""
        rng = self._context.rng
        scores = RowSpectra(compute_normal_scores(rows, rng), self._grid.fractional).values
        rank_p_value = _SPLIT_PENALTY * self._test_count * float(test(scores, self._grid))
        if rank_p_value <= max(p_value, _MIN_P_VALUE / 2):
            return max(p_value, rank_p_value)
        if not self._has_constant_rows and has_gaussian_noise(rows, rng):
            return p_value
        return max(p_value, min(rank_p_value, _SPLIT_PENALTY * self._occupancy_p_value))

    @cached_property
    def _occupancy_p_value(self) -> float:
        return compute_occupancy_p_value(self._sample_rows(_MAX_OCCUPANCY_ROWS), self._context.rng)

    def _sample_rows(self, size: int) -> Array:
        """Constant rows are included, since rare events leave many."""
        return self._rows[self._context.sample_indices(len(self._rows), size)]

    def _has_short_range_structure(self, rows: Array) -> bool:
        """Whether recombined ``rows`` keep a significant part of their bispectrum."""
        if len(rows) < _MIN_RECOMBINED_ROWS or self._grid.length < _MIN_RECOMBINED_LENGTH:
            return False
        recombiner = RowRecombiner(rows[:_MAX_RECOMBINED_ROWS], self._context.rng)
        recombined = _test_bispectrum(to_spectra(recombiner.draw_recombined_rows()), self._grid)
        if recombined > _STRUCTURE_LEVEL:
            return False
        original = _test_bispectrum(to_spectra(recombiner.get_original_rows()), self._grid)
        return recombined < max(original, 1e-100) ** _MIN_RETAINED_EVIDENCE

    def _compute_recombination_p_value(self) -> float:
        """Bonferroni combination of three tests that each row holds exactly one copy."""
        recombiner = RowRecombiner(self._sample_rows(_MAX_RECOMBINED_ROWS), self._context.rng)
        original = to_spectra(recombiner.get_original_rows())
        _, weights = _normalize_and_weight(original.reshape(len(original), -1))
        weights = weights.reshape(original.shape[1:])

        def compute_mean_magnitude(rows: Array) -> float:
            """Largest if all rows have the same power spectrum."""
            return inner(np.abs(normalize_rows(to_spectra(rows))).mean(axis=0), weights)

        def compute_bicoherence(rows: Array) -> float:
            total = 0.0
            for channel in _select_complex_frequencies(to_spectra(rows), self._grid).swapaxes(0, 1):
                sums, squares, triple_weights = _sum_triples(channel, _RECOMBINED_FREQUENCIES)
                coherences = np.abs(sums) ** 2 / (squares + 1e-300)
                total += triple_weights @ coherences / (triple_weights.sum() + 1e-300)
            return total

        p_value = self._occupancy_p_value
        for compute_statistic in compute_mean_magnitude, compute_bicoherence:
            if 3 * p_value >= _MIN_P_VALUE:
                p_value = min(p_value, recombiner.compute_p_value(compute_statistic))
        return max(3 * p_value, 1e-300)


def _schedule_tests(row_count: int, grid: ShiftGrid) -> list[tuple[Test, int]]:
    """Pairs of a test and its sample size, in increasing order of cost."""
    tests: list[Test] = [_test_power_dispersion, _test_sequentially, _test_bispectrum]
    if not grid.is_unrestricted:
        tests.append(_test_mean_phases)
    sizes = [
        *(size for size in _SAMPLE_SIZES if 4 * size < row_count),
        min(row_count, _MAX_SEQUENTIAL_ROWS),
        row_count,
    ]
    pairs = ((test, size) for size in sorted(set(sizes)) for test in tests)
    return [
        (test, size)
        for test, size in pairs
        if test is not _test_sequentially or size <= _MAX_SEQUENTIAL_ROWS
    ]


def _test_sequentially(spectra: Array, grid: ShiftGrid) -> float:
    """Test each batch of rows against the template of the preceding rows.

    Each likelihood ratio has mean 1 under uniform phases, so by Ville's inequality their product
    reaches 1/p with probability at most p. This detects strong signals of any shape.
    """
    normalized, dimension = normalize_rows(spectra), spectra.shape[1] * (grid.length - 1)
    total, seen_count, cosine, log_martingale, max_log_martingale = normalized[0], 1, 0.7, 0.0, 0.0
    while seen_count < len(normalized) and max_log_martingale < -np.log(_MIN_P_VALUE / 100):
        batch = normalized[seen_count : seen_count + 1 + seen_count // 2]
        # Use the concentration that was optimal for the previous batch.
        concentration = dimension * cosine / max(1 - cosine**2, 0.01)
        matched_filter = concentration * total / np.sqrt(inner(total, total) + 1e-300)
        weights = grid.correlate(batch, matched_filter)
        cosine = max(np.median(weights.max(axis=1)) / concentration, 0.01)
        evidence = apply_softmax(weights)
        log_martingale += _compute_log_e_value(batch, matched_filter, evidence, grid.length)
        max_log_martingale = max(max_log_martingale, log_martingale)
        total, seen_count = total + grid.sum_aligned(batch, weights), seen_count + len(batch)
    return np.exp(-max_log_martingale)


def _build_held_out_test(training_spectra: Array, grid: ShiftGrid, context: FitContext) -> Test:
    """A test of held-out rows against the template of ``training_spectra``, for long signals."""
    dimension = training_spectra.shape[1] * (grid.length - 1)
    training_spectra = normalize_rows(training_spectra)
    estimate = maximize_likelihood(training_spectra, grid, dimension, context)
    model = HomogeneousRowModel(
        np.ones(len(training_spectra)), dimension, estimate.variance, NO_AUXILIARY_NOISE
    )
    refinement = LeaveOneOutRefinement(training_spectra, grid, model, estimate.template)
    refinement.run(context._replace(max_iter=_MAX_REFINEMENT_ITER))
    matched_filter = refinement.template / model.variances[0]

    def test_held_out_rows(spectra: Array, grid: ShiftGrid) -> float:
        rows = normalize_rows(spectra)
        evidence = apply_softmax(grid.correlate(rows, matched_filter))
        return np.exp(-max(_compute_log_e_value(rows, matched_filter, evidence, grid.length), 0))

    return test_held_out_rows


def _compute_log_e_value(rows: Array, matched_filter: Array, evidence: Array, length: int) -> float:
    """The log e-value: exp(evidence) over its mean under uniform phases common to all channels."""
    magnitudes = np.abs(np.einsum("ick,ck->ik", rows, matched_filter.conj()))
    is_real = compute_frequency_weights(length) == 1
    real_terms = np.logaddexp(0, -2 * magnitudes) - np.log(2)
    log_normalizers = np.where(is_real, real_terms, np.log(i0e(magnitudes))) + magnitudes
    # Mixing with the constant 1 bounds the loss from an outlying row.
    return np.logaddexp(evidence - log_normalizers.sum(axis=1) + np.log(0.9), np.log(0.1)).sum()


def _select_complex_frequencies(spectra: Array, grid: ShiftGrid) -> Array:
    """The spectra without the Nyquist frequency, with rounding errors set to zero."""
    values = spectra[:, :, : (grid.length - 1) // 2]
    return np.where(np.abs(values) > 1e-12 * np.abs(values).max(initial=0), values, 0)


def _combine_channels(p_values: list[float]) -> float:
    return min(p_values) * len(p_values)


def _test_power_dispersion(spectra: Array, grid: ShiftGrid) -> float:
    """Bartlett's test: the power of a frequency is shift-invariant, but random in noise."""
    power = np.abs(_select_complex_frequencies(spectra, grid)) ** 2
    row_count, is_usable = len(power), power.all(axis=0)
    if not is_usable.any():
        return 1.0
    power = power[:, is_usable]
    dispersions = np.maximum(np.log(power.mean(axis=0)) - np.log(power).mean(axis=0), 0)
    mean = digamma(row_count) - np.log(row_count) - digamma(1)
    mean *= 1 - 1 / grid.length  # allows for rows of constant energy, such as ±1 noise
    variance = polygamma(1, 1) / row_count - polygamma(1, row_count)
    shape, scaled = mean**2 / variance, dispersions * mean / variance
    single_p_value = gammainc(shape, scaled.min()) * len(scaled)
    # Channels may have correlated noise, so they do not count as independent.
    channel_count = spectra.shape[1]
    pooled_p_value = gammainc(shape * len(scaled) / channel_count, scaled.sum() / channel_count)
    return 2 * min(single_p_value, pooled_p_value)


def _test_bispectrum(spectra: Array, grid: ShiftGrid) -> float:
    """Test phase(a) + phase(b) − phase(a + b), which is shift-invariant but uniform in noise."""
    channels = _select_complex_frequencies(spectra, grid).swapaxes(0, 1)
    return _combine_channels(
        [_test_resultants(*_sum_triples(channel, _TRIPLE_FREQUENCIES)) for channel in channels]
    )


def _sum_triples(spectrum: Array, frequency_count: int) -> tuple[Array, Array, Array]:
    """Sums of bispectrum products, sums of their squared magnitudes, and their test weights."""
    values, weights = _normalize_and_weight(spectrum)
    strongest = np.sort(np.argsort(-weights)[:frequency_count])
    a, b = (strongest[index] for index in np.triu_indices(len(strongest)))
    a, b = (index[a + b + 1 < len(weights)] for index in (a, b))  # index k is frequency k + 1
    sums, squares = np.zeros(len(a), complex), np.zeros(len(a))
    for chunk in iterate_chunks(len(values), len(a) + 1):
        products = values[chunk, a] * values[chunk, b] * values[chunk, a + b + 1].conj()
        sums += products.sum(axis=0)
        squares += (np.abs(products) ** 2).sum(axis=0)
    return sums, squares, weights[a] * weights[b] * weights[a + b + 1]


def _test_mean_phases(spectra: Array, grid: ShiftGrid) -> float:
    """Rayleigh's test: a restricted shift range leaves the phases nonuniform."""
    p_values = []
    for channel in _select_complex_frequencies(spectra, grid).swapaxes(0, 1):
        values, weights = _normalize_and_weight(channel)
        squares = (np.abs(values) ** 2).sum(axis=0)
        p_values.append(_test_resultants(values.sum(axis=0), squares, weights))
    return _combine_channels(p_values)


def _normalize_and_weight(spectrum: Array) -> tuple[Array, Array]:
    """Rows of unit norm, and a weight per frequency from its estimated signal fraction."""
    values = spectrum / (np.linalg.norm(spectrum, axis=1, keepdims=True) + 1e-300)
    power = (np.abs(values) ** 2).mean(axis=0)
    if not power.any():
        return values, power
    excess = np.maximum(1 - np.quantile(power, 0.25) / (power + 1e-300), 0)
    return values, (power > 0) * (excess + 1 / np.sqrt(len(values)))


def _test_resultants(sums: Array, squares: Array, weights: Array) -> float:
    """Test for uniform phases, under which each |sum|²/squares is about exponential.

    The weighted total is compared with the gamma distribution that has the same three moments.
    """
    is_usable = (squares > 0) & (weights > 0)
    if not is_usable.any():
        return 1.0
    weights, resultants = weights[is_usable], np.abs(sums[is_usable]) ** 2 / squares[is_usable]
    second_moment, third_moment = (weights**2).sum(), (weights**3).sum()
    shape = second_moment**3 / third_moment**2
    statistic = shape + weights @ (resultants - 1) * second_moment / third_moment
    return gammaincc(shape, max(statistic, 0))
