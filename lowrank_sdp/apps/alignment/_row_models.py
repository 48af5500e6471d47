"""Row models: one noise variance for all rows, or a variance and an amplitude per row."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from lowrank_sdp.apps.alignment._fourier import apply_softmax
from lowrank_sdp.apps.alignment._likelihood import NOISE_FLOOR, AuxiliaryNoise
from lowrank_sdp.arrays import Array

_INITIAL_DEVIATION = 0.3  # standard deviation of the amplitudes, relative to their mean
_MIN_DEVIATION = 0.05  # zero is a fixed point of the update


class RowStatistics(NamedTuple):
    """The contributions of some rows to the normal equations for the template."""

    shift_weights: Array
    precision: Array


class HomogeneousRowModel:
    """Every row is the template, shifted, plus noise of one variance."""

    def __init__(
        self, row_energies: Array, dimension: int, variance: float, auxiliary_noise: AuxiliaryNoise
    ) -> None:
        self.row_energies, self.dimension = row_energies, dimension
        self._auxiliary_noise = auxiliary_noise
        self.variances = np.full(len(row_energies), variance)
        self.residuals = np.empty(len(row_energies))

    def compute_statistics(
        self, chunk: slice, scores: Array, template_energy: Array
    ) -> RowStatistics:
        """The E-step for the rows in ``chunk``, given their correlations with the template."""
        precision = 1 / self.variances[chunk]
        posterior = scores * precision[:, None]
        apply_softmax(posterior)
        expected_scores = np.einsum("is,is->i", posterior, scores)
        self.residuals[chunk] = self.row_energies[chunk] - 2 * expected_scores + template_energy
        posterior *= precision[:, None]
        return RowStatistics(posterior, precision)

    def update(self) -> float:
        """The M-step for the row parameters. Returns a scale factor for the template."""
        residual = max(self.residuals.mean(), NOISE_FLOOR * self.row_energies.mean())
        total_dimension = self.dimension + self._auxiliary_noise.dimension
        self.variances[:] = (residual + self._auxiliary_noise.energy) / total_dimension
        return 1.0


class HeterogeneousRowModel:
    """Row i is aᵢ times the shifted template plus noise of its own variance, or an outlier.

    Rows are divided by their root mean squares, ``row_scales``, so that their influence does not
    depend on their norms. The aᵢ are normal with mean α + β/scale: α models rows that differ in
    gain, and β rows that differ in noise. Only rows with ``is_included`` contribute to the
    template.
    """

    def __init__(
        self, row_scales: Array, dimension: int, variance: float, is_included: Array
    ) -> None:
        self.dimension, self.is_included = dimension, is_included
        self.variances = np.full(len(row_scales), variance)
        self.amplitudes, self.inlier_probabilities = np.ones((2, len(row_scales)))
        self.residuals, self._prior_means = np.ones((2, len(row_scales)))
        #: The log-likelihood ratio of template plus noise against pure noise.
        self.evidence, self._posterior_variances = np.zeros((2, len(row_scales)))
        self._inverse_scales = np.minimum(np.median(row_scales) / row_scales, 1e6)
        self._slope, self._prior_variance, self._inlier_fraction = 0.0, _INITIAL_DEVIATION**2, 0.9

    def compute_statistics(
        self, chunk: slice, scores: Array, template_energy: Array
    ) -> RowStatistics:
        variance, prior_mean = self.variances[chunk], self._prior_means[chunk]
        dimension = self.dimension
        # The nonnegative amplitude is marginalized in closed form at each shift.
        curvature = template_energy / variance + 1 / self._prior_variance
        amplitude = scores / variance[:, None] + (prior_mean / self._prior_variance)[:, None]
        amplitude = np.maximum(amplitude, 0) / curvature[:, None]
        posterior = amplitude**2 * (curvature / 2)[:, None]
        log_determinant = np.log(curvature * self._prior_variance)
        prior_penalty = (prior_mean**2 / self._prior_variance + log_determinant) / 2
        log_marginal = apply_softmax(posterior) - prior_penalty
        self.evidence[chunk] = log_marginal + dimension * (1 - 1 / variance - np.log(variance)) / 2
        log_odds = self.evidence[chunk] + logit(self._inlier_fraction)
        self.inlier_probabilities[chunk] = expit(log_odds)

        posterior *= amplitude
        mean = self.amplitudes[chunk] = posterior.sum(axis=1)
        mean_square = np.einsum("is,is->i", posterior, amplitude) + 1 / curvature
        self._posterior_variances[chunk] = mean_square - mean**2
        expected_scores = np.einsum("is,is->i", posterior, scores)
        # At low SNR the residual is biased low, because the shift is fitted to the noise. The
        # energy that the amplitude does not explain is unbiased, but has more variance at high SNR.
        explained = mean_square * template_energy
        snr_weight = np.minimum(2 * explained / dimension, 1)
        correction = 2 * snr_weight * (explained - expected_scores)
        self.residuals[chunk] = dimension - explained + correction
        weight = self.is_included[chunk] * self.inlier_probabilities[chunk] / variance
        return RowStatistics(posterior * weight[:, None], weight * mean_square)

    def update(self) -> float:
        weights = self.is_included * self.inlier_probabilities + 1e-300
        self._inlier_fraction = (self.inlier_probabilities.sum() + 2) / (len(weights) + 3)
        residuals = np.maximum(self.residuals, NOISE_FLOOR * self.dimension)
        # One pseudo-sample of typical noise bounds the weight of a row that fits by chance.
        typical_variance = np.exp(np.average(np.log(residuals / self.dimension), weights=weights))
        self.variances = np.minimum((residuals + typical_variance) / (self.dimension + 1), 1.0)

        mean_amplitude = max(np.average(self.amplitudes, weights=weights), 1e-3)
        self._update_prior(self.amplitudes / mean_amplitude, weights)
        return mean_amplitude

    def _update_prior(self, amplitudes: Array, weights: Array) -> None:
        """Fit the prior mean, with α, β ≥ 0 and average 1, and the prior variance.

        MacKay's update divides by the effective number of parameters, and converges faster than EM.
        """
        variance_reductions = 1 - self._posterior_variances / self._prior_variance
        effective_counts = weights * np.clip(variance_reductions, 0.1, 1)
        regressor = self._inverse_scales / np.average(self._inverse_scales, weights=weights) - 1
        deviations = amplitudes - (1 + self._slope * regressor)
        step = (weights * regressor) @ deviations / (effective_counts @ regressor**2 + 1e-12)
        self._slope = np.clip(self._slope + step, 0, 1)
        self._prior_means = 1 + self._slope * regressor
        variance = weights @ (amplitudes - self._prior_means) ** 2 / effective_counts.sum()
        self._prior_variance = np.clip(variance, _MIN_DEVIATION**2, 1)
