"""The test for colored noise that ``method="auto"`` applies to its residuals."""

import numpy as np
from scipy.special import chdtri

from lowrank_sdp.apps.alignment._fourier import compute_frequency_weights
from lowrank_sdp.arrays import Array

_FALSE_ALARM_RATE = 1e-4
_BAND_COUNT = 6
_MIN_SPECTRAL_VARIATION = 0.07  # whitening a flatter spectrum gains under 1% in variance


def is_colored(periodograms: Array, length: int) -> bool:
    """Whether residual periodograms (row, channel, frequency) contradict a flat spectrum."""
    weights = periodograms.any(axis=0) * compute_frequency_weights(length)
    totals = periodograms.sum(axis=(1, 2))
    mean_periodogram = np.tensordot(1 / totals, periodograms, 1)
    for band_count in (weights.shape[1], _BAND_COUNT):
        statistic, degrees_of_freedom = _compute_flatness_statistic(
            mean_periodogram, weights, band_count
        )
        threshold = chdtri(degrees_of_freedom, _FALSE_ALARM_RATE) / (len(periodograms) - 1)
        if statistic > max(threshold, _MIN_SPECTRAL_VARIATION**2 * weights.sum() / 2):
            return True
    return False


def _compute_flatness_statistic(
    powers: Array, weights: Array, band_count: int
) -> tuple[Array, int]:
    """An approximately χ² statistic for white noise, and a bound on its degrees of freedom.

    ``weights`` holds the real dimension of each frequency. Each channel has its own noise level.
    """
    starts = np.unique(np.arange(band_count) * weights.shape[1] // band_count)
    powers, weights = (np.add.reduceat(values, starts, axis=-1) for values in (powers, weights))
    levels = powers.sum(axis=-1, keepdims=True) / np.maximum(weights.sum(axis=1, keepdims=True), 1)
    # The cube root of a χ² variable is nearly normal (Wilson and Hilferty, 1931).
    deviations = 3 * (np.cbrt(powers / (levels * weights + 1e-300)) - 1)
    return (weights * deviations**2).sum(axis=(-2, -1)) / 2, int(np.count_nonzero(weights))
