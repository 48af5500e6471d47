"""Camera calibration from the noise: variance = gain × (mean − zero).

Spots are smooth and noise is not, so the variance is read from the mixed second difference of
the residual, which suppresses the spots and their fitting errors.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.microscopy._peaks import correlate_separable
from lowrank_sdp.apps.microscopy._poisson import Fit
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

_BLOCK_SIZE = 6  # pixels
_ASSUMED_BACKGROUND = 16.0  # photons, until the slope has been measured
_MIN_RELATIVE_NOISE = 1e-4  # of the range; a noise floor for noiseless frames, above float32's
_MAX_BACKGROUND = 1e5  # photons of background; limits the estimate if the variance is constant
_BIN_COUNT, _BINS_PER_ROOT = 400, 10.0  # bins are uniform in the fourth root of the photons
_OUTLIER_RATIO = 36.0  # times the expected square


def estimate_initial_camera(counts: Array) -> tuple[float, float, float]:
    """The mean and the variance of the darker blocks of the frames, and a guess of the gain."""
    n_frames, height, width = counts.shape
    rows, columns = min(_BLOCK_SIZE, height), min(_BLOCK_SIZE, width)
    cropped = counts[:, : height // rows * rows, : width // columns * columns]
    blocks = cropped.reshape(n_frames, -1, rows, width // columns, columns).swapaxes(2, 3)
    blocks = blocks.reshape(-1, rows, columns).astype(float)
    means = blocks.mean(axis=(1, 2))
    variances = np.mean(np.diff(np.diff(blocks, axis=1), axis=2) ** 2, axis=(1, 2)) / 4
    if not variances.any():
        variance = float(np.ptp(means) * _MIN_RELATIVE_NOISE) ** 2 or 1.0
        return float(means.min()), variance, math.sqrt(variance / _ASSUMED_BACKGROUND)
    is_usable, has_no_zero = variances > 0, blocks.all(axis=(1, 2))
    if np.mean(is_usable & has_no_zero) > 0.25:  # then zeros are padding, not darkness
        is_usable &= has_no_zero
    means, variances = means[is_usable], variances[is_usable]
    is_dark = means <= np.quantile(means, 0.25)
    min_variance = (_MIN_RELATIVE_NOISE * np.ptp(means)) ** 2
    level, variance = (
        float(np.median(means[is_dark])),
        max(float(np.median(variances[is_dark])), min_variance),
    )
    # The zero level must lie well below the darkest blocks too.
    depth = max(math.sqrt(_ASSUMED_BACKGROUND * variance), 2 * (level - np.quantile(means, 0.01)))
    return level, variance, float(variance / depth)


class NoiseSums(NamedTuple):
    """Statistics of a fit's residual, in photons. Those of several chunks add up."""

    #: By bin of the model's brightness: the number of independent differences, and the sums of
    #: their pixels' photons and of their squares.
    binned: Array
    #: Over empty pixels: their number, and the sums of the squared and the cubed residual.
    empty: Array


def compute_noise_sums(fit: Fit, order: int) -> NoiseSums:
    """Differences of a higher ``order`` are noisier, but less sensitive to the spot model."""
    taps = np.diff(np.eye(order + 1), order)[:, 0]
    taps /= np.linalg.norm(taps)
    overlap = np.sum(np.correlate(taps, taps, "full") ** 2) ** 2  # neighbours share their pixels
    binned, empty = np.zeros((3, _BIN_COUNT)), np.zeros(3)
    expected = fit.expected.astype(np.float32)
    residual = fit.photons - expected
    _accumulate_empty_pixels(residual, fit.valid, expected, fit.background, empty)
    residual[~fit.valid] = np.nan
    light, mean = (correlate_separable(image, taps**2) for image in (fit.photons, expected))
    _accumulate_bins(correlate_separable(residual, taps), light, mean, order // 2, binned)
    return NoiseSums(binned / overlap, empty)


@kernel
def _accumulate_empty_pixels(
    residual: Array, valid: Array, mean: Array, background: Array, sums: Array
) -> None:
    errors, is_usable = residual.ravel(), valid.ravel()
    fitted, level = mean.ravel(), background.ravel()
    count = squares = cubes = 0.0
    for p in range(len(errors)):
        is_empty = is_usable[p] & (fitted[p] < 1.02 * level[p])
        error = np.float64(errors[p]) * is_empty
        count, squares, cubes = count + is_empty, squares + error**2, cubes + error**3
    sums[0], sums[1], sums[2] = count, squares, cubes


@kernel
def _accumulate_bins(
    difference: Array, light: Array, mean: Array, margin: int, sums: Array
) -> None:
    n_frames, height, width = difference.shape
    for f in range(n_frames):
        for i in range(margin, height - margin):
            for j in range(margin, width - margin):
                square = difference[f, i, j] ** 2
                if square < _OUTLIER_RATIO * (mean[f, i, j] + 1):  # false for NaN
                    root = np.sqrt(np.sqrt(abs(mean[f, i, j])))
                    index = min(int(_BINS_PER_ROOT * root), _BIN_COUNT - 1)
                    sums[0, index] += 1
                    sums[1, index] += light[f, i, j]
                    sums[2, index] += square


@dataclass(frozen=True)
class NoiseLine:
    """variance = slope × (mean − root), in the photons of the fit that it came from."""

    slope: float
    root: float
    #: The slope's relative standard error; infinite if the frames do not determine it.
    error: float


def fit_noise_line(
    sums: NoiseSums, slope: float | None = None, root: float | None = None
) -> NoiseLine:
    """Fit ``slope`` and ``root``, where None, by reweighted least squares (gamma regression)."""
    count, mean, variance = sums.binned[:, sums.binned[0] > 0]
    if not variance.any():
        return NoiseLine(slope or 1.0, root or 0.0, math.inf if slope is None else 0.0)
    mean, variance = mean / count, variance / count
    variance = np.maximum(variance, (_MIN_RELATIVE_NOISE * np.ptp(mean)) ** 2)
    expected = np.maximum(mean, 0) + 1
    for _ in range(5):
        weight = count / (2 * expected**2)
        centre = float(weight @ mean / weight.sum()) if root is None else root
        centre_variance = float(weight @ variance / weight.sum()) if root is None else 0.0
        sum_of_squares = weight @ (mean - centre) ** 2 + 1e-30
        covariance = weight @ ((mean - centre) * (variance - centre_variance))
        measured_slope, error = covariance / sum_of_squares, sum_of_squares**-0.5
        is_determined = measured_slope > 2 * error
        fitted_slope = slope or max(
            measured_slope if is_determined else min(1.0, max(measured_slope, 0) + 2 * error),
            math.sqrt(centre_variance / _MAX_BACKGROUND),
        )
        line = centre_variance + fitted_slope * (mean - centre)
        expected = np.maximum(line, 0) + 0.1 * fitted_slope**2
    relative_error = 0.0 if slope else error / measured_slope if is_determined else math.inf
    return NoiseLine(
        float(fitted_slope), float(centre - centre_variance / fitted_slope), float(relative_error)
    )


def estimate_read_variance(sums: NoiseSums, line: NoiseLine) -> float:
    """The read noise's variance in photons², shrunk to zero if it is not significant.

    Only skewness separates read noise from light: a Poisson count's third cumulant is its mean.
    """
    count, squares, cubes = sums.empty
    if not squares > 0 or line.error == math.inf:
        return 0.0
    variance, third_cumulant = squares / count / line.slope**2, cubes / count / line.slope**3
    estimate_variance = 6 * variance**3 / count + (line.error * third_cumulant) ** 2
    excess = min(variance - third_cumulant, variance)
    return (
        float(excess - estimate_variance / excess)
        if excess > 2 * math.sqrt(estimate_variance)
        else 0.0
    )
