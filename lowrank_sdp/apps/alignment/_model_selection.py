"""Model selection for ``method="auto"``: the simplest row model that no test rejects."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import (
    STEPS_PER_SAMPLE,
    ShiftGrid,
    apply_softmax,
    compute_energies,
    compute_frequency_weights,
    compute_phase_factors,
)
from lowrank_sdp.apps.alignment._likelihood import (
    NO_AUXILIARY_NOISE,
    NOISE_FLOOR,
    Estimate,
    Likelihood,
    maximize_likelihood,
    refit_with_row_means,
)
from lowrank_sdp.apps.alignment._noise_estimation import NoiseEstimator, estimate_noise_model
from lowrank_sdp.apps.alignment._noise_model import NoiseModel
from lowrank_sdp.apps.alignment._refinement import LeaveOneOutRefinement, apply_spectral_prior
from lowrank_sdp.apps.alignment._row_models import HeterogeneousRowModel, HomogeneousRowModel
from lowrank_sdp.apps.alignment._whiteness import is_colored
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

# Beyond either limit, one row's noise has a negligible effect on the template.
_MAX_LEAVE_ONE_OUT_ROWS = 5000
_MAX_ROWS_PER_DIMENSION = 10
_RESIDUAL_SAMPLE_SIZE = 1000  # rows whose residuals are tested for homogeneity
_FALSE_ALARM_RATE = 1e-4  # significance level of the homogeneity tests
_MIN_RELATIVE_NORM = 0.25  # relative to the median norm; smaller rows start excluded
_MIN_EVIDENCE = 10.0  # log-likelihood ratio that includes such a row
_MIN_INLIER_FRACTION = 0.75
_NOISE_SAMPLE_SIZE, _MIN_NOISE_SAMPLE_SIZE = 500, 4  # rows used for the noise spectrum
_MAX_RESIDUAL_RATIO = 2.5
_MIN_NOISE_FRACTION = 1e-9  # of a row's energy; smaller residuals are rounding error
_SHORT_ROW_LENGTH, _HIGH_NOISE_FRACTION = 24, 0.65  # limits for estimating noise from row means


class TemplateFit(NamedTuple):
    """Row i is ``amplitudes[i]`` times the shifted template, with ``inlier_probabilities[i]``.

    Its log-posterior over shifts is ``inverse_temperatures[i]`` times its correlation with
    ``matched_filter``. ``noise`` holds standard deviations of shape (row, channel).
    """

    template: Array
    matched_filter: Array
    inverse_temperatures: Array
    amplitudes: Array
    inlier_probabilities: Array
    noise: Array
    n_iter: int
    noise_model: NoiseModel | None = None

    @property
    def is_inlier(self) -> Array:
        """Whether each row's inlier probability is at least half of the largest."""
        return self.inlier_probabilities >= self.inlier_probabilities.max() / 2

    @classmethod
    def from_homogeneous_rows(
        cls, row_count: int, template: Array, variance: float, n_iter: int
    ) -> "TemplateFit":
        noise = np.full((row_count, 1), np.sqrt(variance))
        ones = np.ones(row_count)
        return cls(template, template, np.full(row_count, 1 / variance), ones, ones, noise, n_iter)


def select_and_fit_model(
    spectra: Array, means: Array, grid: ShiftGrid, context: FitContext
) -> TemplateFit:
    """Fit nonzero ``spectra``, whose coefficients at frequency zero are ``means``."""
    # A fractional shift does not preserve the Nyquist frequency, so the caller has removed it.
    dimension = grid.length - 1 - (grid.fractional and grid.length % 2 == 0)
    fit = _fit_white(spectra, means, grid, dimension, context)
    sample = context.sample_indices(len(spectra), _NOISE_SAMPLE_SIZE)
    inverse_phases, residual_powers = _compute_residuals(spectra, sample, fit, grid)
    if len(residual_powers) < _MIN_NOISE_SAMPLE_SIZE or context.expired:
        return fit
    if not is_colored(residual_powers, grid.length):
        return fit
    dimension *= int(spectra.any(axis=(0, 2)).sum())
    estimator = estimate_noise_model(spectra[sample], inverse_phases, grid, dimension, context)
    return _fit_colored(spectra, estimator, grid, context) if estimator.is_reliable else fit


def _compute_residuals(
    spectra: Array, sample: Array | slice, fit: TemplateFit, grid: ShiftGrid
) -> tuple[Array, Array]:
    """The sampled rows' expected inverse phases, and the inliers' residual periodograms."""
    spectra = _move_onto_grid(spectra[sample], fit.matched_filter, grid)
    posterior = grid.correlate(spectra, fit.matched_filter) * fit.inverse_temperatures[sample, None]
    apply_softmax(posterior)
    inverse_phases = grid.compute_inverse_phases(posterior)
    signals = fit.amplitudes[sample, None, None] * fit.template
    cross = (spectra * inverse_phases[:, None] * signals.conj()).real
    powers = np.maximum(np.abs(spectra) ** 2 + np.abs(signals) ** 2 - 2 * cross, 0)
    fractions = powers.sum(axis=(1, 2)) / compute_energies(spectra)
    is_inlier = fit.inlier_probabilities[sample] > 0.5
    # Exclude rows with a different signal: their residual spectrum is not that of the noise.
    max_fraction = _MAX_RESIDUAL_RATIO * np.median(fractions)
    is_noise = is_inlier & (fractions > _MIN_NOISE_FRACTION) & (fractions < max_fraction)
    return inverse_phases, powers[is_noise]


def _move_onto_grid(spectra: Array, template: Array, grid: ShiftGrid) -> Array:
    """Shift each row by less than a step, so that its best fractional shift is a grid point."""
    if not grid.fractional:
        return spectra
    steps = STEPS_PER_SAMPLE * grid.find_best_shifts(spectra, template)
    corrections = (steps.round() - steps) / STEPS_PER_SAMPLE
    return spectra * compute_phase_factors(corrections, grid.length)[:, None]


def _fit_colored(
    spectra: Array, estimator: NoiseEstimator, grid: ShiftGrid, context: FitContext
) -> TemplateFit:
    """The white-noise fit of the whitened rows, in the original units."""
    model = estimator.model
    whitened = model.remove_interference(spectra, grid)[0]
    whitened /= model.deviations
    zero_means = np.zeros(spectra.shape[:2])  # row means do not measure colored noise
    fit = _fit_rows(whitened, zero_means, grid, model.dimension, context)
    typical_noise = np.median(fit.noise[fit.is_inlier])
    error = 1 / (fit.inlier_probabilities @ (fit.inverse_temperatures * fit.amplitudes) + 1e-100)
    error /= min(typical_noise, 1.0) ** 2  # the spectral floor only lowers the mean level
    return fit._replace(
        template=model.shrink_lines(fit.template * model.deviations, error, grid.length),
        matched_filter=fit.matched_filter / model.deviations,
        noise=fit.noise / typical_noise * estimator.compute_noise_levels(),
        noise_model=model,
    )


def _fit_white(
    spectra: Array, means: Array, grid: ShiftGrid, dimension: int, context: FitContext
) -> TemplateFit:
    """White noise, with a level for each channel. ``dimension`` is that of one channel."""
    if spectra.shape[1] == 1:
        return _fit_rows(spectra, means, grid, dimension, context)
    is_nonconstant = spectra.any(axis=(0, 2))
    sample = context.sample_indices(len(spectra), _MAX_LEAVE_ONE_OUT_ROWS)
    levels = _estimate_channel_noise(spectra[sample], grid, context)[:, None]
    scaled_means = (means / levels.T)[:, is_nonconstant]
    dimension *= int(is_nonconstant.sum())
    fit = _fit_rows(spectra / levels, scaled_means, grid, dimension, context)
    return fit._replace(
        template=fit.template * levels,
        matched_filter=fit.matched_filter / levels,
        noise=fit.noise * levels.T * is_nonconstant,
    )


def _estimate_channel_noise(spectra: Array, grid: ShiftGrid, context: FitContext) -> Array:
    """Relative noise levels of the channels, from the residuals of a common alignment."""
    levels = np.linalg.norm(spectra, axis=2).mean(axis=0)
    levels[levels == 0] = levels.max()
    estimate, dimension = None, spectra.shape[1] * (grid.length - 1)
    for _ in range(3):
        scaled = spectra / levels[:, None]
        scaled /= np.sqrt(compute_energies(scaled))[:, None, None]
        if estimate is None:
            estimate = maximize_likelihood(scaled, grid, dimension, context)
        estimate = Likelihood(scaled, grid, dimension).maximize(estimate, context)
        channel_energies = compute_energies(scaled.swapaxes(0, 1)) / len(scaled)
        residual_energies = channel_energies - compute_energies(estimate.template)
        residual_energies = np.maximum(residual_energies, 1e-6 * channel_energies)
        variance_ratios = residual_energies / residual_energies.max()
        level_ratios = np.sqrt(np.where(channel_energies > 0, variance_ratios, 1.0))
        levels *= level_ratios
        variance = residual_energies.max() / (grid.length - 1)
        estimate = Estimate(estimate.template / level_ratios[:, None], variance)
        total_energy = (channel_energies / level_ratios**2).sum()
        estimate = _rescale_estimate(estimate, 1 / np.sqrt(total_energy))
    return levels


def _rescale_estimate(estimate: Estimate, factor: float) -> Estimate:
    return Estimate(estimate.template * factor, estimate.variance * factor**2)


def _fit_rows(
    spectra: Array, means: Array, grid: ShiftGrid, dimension: int, context: FitContext
) -> TemplateFit:
    row_energies = compute_energies(spectra)
    # For any signal, the variance of the energies is at most that of pure noise.
    if not _is_overdispersed(row_energies, 2 * row_energies.mean() ** 2 / dimension, dimension):
        fit = _fit_homogeneous(spectra, means, row_energies, grid, dimension, context)
        if fit is not None:
            return fit
    return _fit_heterogeneous(spectra, np.sqrt(row_energies / dimension), grid, dimension, context)


def _is_overdispersed(sums_of_squares: Array, variance: float, dimension: int) -> bool:
    """Whether sums of ``dimension`` squares have excess variance or an outlier."""
    row_count = len(sums_of_squares)
    degrees_of_freedom = (row_count - 1) / (1 + 6 / dimension)  # corrected for χ² kurtosis
    max_variance_ratio = chdtri(degrees_of_freedom, _FALSE_ALARM_RATE) / degrees_of_freedom
    if sums_of_squares.var(ddof=1) > variance * max(max_variance_ratio, 1.1):
        return True
    upper_quantile = chdtri(dimension, _FALSE_ALARM_RATE / row_count)
    max_z_score = (upper_quantile - dimension) / np.sqrt(2 * dimension)
    max_deviation = np.abs(sums_of_squares - sums_of_squares.mean()).max()
    return bool(max_deviation > max_z_score * np.sqrt(variance))


def _estimate_template(
    spectra: Array, grid: ShiftGrid, dimension: int, context: FitContext, row_indices: Array | slice
) -> tuple[Estimate, Array]:
    """The maximum-likelihood estimate from ``row_indices``, and all rows moved onto the grid."""
    estimate, on_grid = maximize_likelihood(spectra[row_indices], grid, dimension, context), spectra
    for _ in range(2 if grid.fractional else 0):
        on_grid = _move_onto_grid(spectra, estimate.template, grid)
        estimate = Likelihood(on_grid[row_indices], grid, dimension).maximize(estimate, context)
    return estimate, on_grid


def _fit_homogeneous(
    spectra: Array,
    means: Array,
    row_energies: Array,
    grid: ShiftGrid,
    dimension: int,
    context: FitContext,
) -> TemplateFit | None:
    """Fit one noise level and one amplitude for all rows. Returns None if a test rejects that."""
    estimate, spectra = _estimate_template(spectra, grid, dimension, context, slice(None))
    row_count, auxiliary_noise = len(spectra), NO_AUXILIARY_NOISE
    is_noisy = estimate.variance * dimension > _HIGH_NOISE_FRACTION * row_energies.mean()
    if grid.length < _SHORT_ROW_LENGTH and (is_noisy or row_count <= _MAX_LEAVE_ONE_OUT_ROWS):
        likelihood = Likelihood(spectra, grid, dimension)
        estimate, auxiliary_noise = refit_with_row_means(likelihood, estimate, means, context)
    max_row_count = max(_RESIDUAL_SAMPLE_SIZE, _MAX_ROWS_PER_DIMENSION * dimension)
    if row_count <= min(max_row_count, _MAX_LEAVE_ONE_OUT_ROWS):
        row_model = HomogeneousRowModel(row_energies, dimension, estimate.variance, auxiliary_noise)
        refinement = LeaveOneOutRefinement(spectra, grid, row_model, estimate.template)
        refinement.run(context)
        template, variance = refinement.template, row_model.variances[0]
        n_iter = estimate.n_iter + refinement.n_iter
    else:
        likelihood = Likelihood(spectra, grid, dimension, auxiliary_noise)
        estimate = apply_spectral_prior(likelihood, estimate, context)
        template, variance, n_iter = estimate.template, estimate.variance, estimate.n_iter
        sample = context.sample_indices(row_count, _RESIDUAL_SAMPLE_SIZE)
        row_model = HomogeneousRowModel(row_energies[sample], dimension, variance, auxiliary_noise)
        row_model.compute_statistics(
            slice(None), grid.correlate(spectra[sample], template), compute_energies(template[None])
        )
    floored_variance = max(variance, 1e3 * NOISE_FLOOR * row_energies.mean() / dimension)
    template_energy = inner(template, template)
    energy_variance = 2 * floored_variance * (2 * template_energy + dimension * floored_variance)
    if _is_overdispersed(row_energies, energy_variance, dimension):
        return None
    if _is_overdispersed(row_model.residuals, 2 * dimension * floored_variance**2, dimension):
        return None
    return TemplateFit.from_homogeneous_rows(row_count, template, variance, n_iter)


def _fit_heterogeneous(
    spectra: Array, row_scales: Array, grid: ShiftGrid, dimension: int, context: FitContext
) -> TemplateFit:
    """Fit per-row parameters, and select the template supported by the most rows.

    Interference in a minority of rows can dominate the likelihood. If the first template has few
    inliers, refit with the spectral peaks attenuated, and again without those inliers.
    """
    is_typical = row_scales > _MIN_RELATIVE_NORM * np.median(row_scales)
    normalized = spectra / row_scales[:, None, None]

    def fit_candidate(is_included: Array, gains: Array | float = 1.0) -> tuple[float, TemplateFit]:
        fit, evidence = _fit_included_rows(spectra * gains, is_included, grid, dimension, context)
        evidence = np.maximum(evidence[is_typical], 0)
        support = (evidence / (evidence + 2)).sum()  # each row contributes at most 1
        return support, fit._replace(
            template=fit.template / gains, matched_filter=fit.matched_filter * gains
        )

    candidates = [fit_candidate(is_typical)]
    is_inlier = candidates[0][1].inlier_probabilities > 0.5
    if is_inlier[is_typical].mean() < _MIN_INLIER_FRACTION and not context.expired:
        candidates.append(
            fit_candidate(
                is_typical, _compute_peak_attenuation(normalized[is_typical], grid.length)
            )
        )
        if (is_remaining := is_typical & ~is_inlier).sum() > is_typical.sum() / 2:
            candidates.append(fit_candidate(is_remaining))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _compute_peak_attenuation(spectra: Array, length: int) -> Array:
    """Gains that reduce every frequency of significant excess power to the median power."""
    power = (np.abs(spectra) ** 2).mean(axis=0) / compute_frequency_weights(length)
    floor = max(np.median(power), 1e-6 * power.max())
    is_peak = power > floor * (1 + 3 / np.sqrt(len(spectra)))
    return np.sqrt(floor / np.where(is_peak, power, floor))


def _fit_included_rows(
    spectra: Array, is_included: Array, grid: ShiftGrid, dimension: int, context: FitContext
) -> tuple[TemplateFit, Array]:
    """The fit, and each row's log-likelihood ratio of containing the template."""
    row_scales = np.sqrt(compute_energies(spectra) / dimension)
    estimate, normalized = _estimate_template(
        spectra / row_scales[:, None, None], grid, dimension, context, is_included
    )
    row_model = HeterogeneousRowModel(row_scales, dimension, estimate.variance, is_included)
    refinement = LeaveOneOutRefinement(normalized, grid, row_model, estimate.template)
    refinement.run(context)
    if (is_confirmed := ~is_included & (row_model.evidence > _MIN_EVIDENCE)).any():
        row_model.is_included = is_included | is_confirmed
        refinement.run(context)

    amplitudes = np.maximum(row_model.amplitudes, 1e-9)  # positive, to keep the posterior's mode
    inlier_probabilities = row_model.inlier_probabilities
    inlier_variances = np.maximum(row_model.residuals, 0) / dimension
    variances = inlier_probabilities * inlier_variances + (1 - inlier_probabilities)
    template_energy = compute_energies(refinement.template[None]) + 1e-100
    standard_errors = row_scales * np.sqrt(row_model.variances / template_energy)
    typical_amplitude = _compute_typical_amplitude(
        amplitudes * row_scales, standard_errors, row_model.inlier_probabilities + 1e-100
    )
    template = typical_amplitude * refinement.template
    fit = TemplateFit(
        template=template,
        matched_filter=template,
        inverse_temperatures=amplitudes / (row_model.variances * row_scales * typical_amplitude),
        amplitudes=amplitudes * row_scales / typical_amplitude,
        inlier_probabilities=row_model.inlier_probabilities,
        noise=(row_scales * np.sqrt(variances))[:, None],
        n_iter=estimate.n_iter + refinement.n_iter,
    )
    return fit, row_model.evidence


def _compute_typical_amplitude(
    amplitudes: Array, standard_errors: Array, inlier_probabilities: Array
) -> float:
    """The weighted median, with inverse-variance weights where errors dominate the spread."""

    def compute_median(values: Array, weights: Array) -> float:
        return np.quantile(values, 0.5, weights=weights, method="inverted_cdf")

    deviations = np.abs(amplitudes - compute_median(amplitudes, inlier_probabilities))
    median_deviation = compute_median(deviations, inlier_probabilities)
    variances = standard_errors**2 + (3 * median_deviation) ** 2
    return compute_median(amplitudes, inlier_probabilities / variances)
