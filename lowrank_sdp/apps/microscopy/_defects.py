"""Detection of invalid pixels: saturated, hot, dead or struck by a cosmic ray."""

import math

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

_MIN_WIDTH_RATIO = 0.85  # of the calibrated width: real spots vary
_DEFECT_THRESHOLD = 4.0  # standard deviations
MIN_VALID_PHOTONS = -4.0  # the count includes the read noise's variance, so noise stays above


def find_unsaturated_pixels(frames: Array) -> Array:
    """False at a frame's maximum if three or more pixels have it, or it is 2ᵏ − 1 for k ≥ 8."""
    maxima = frames.max(axis=(1, 2), keepdims=True)
    is_unsaturated = frames < maxima
    tie_counts = np.bincount(np.flatnonzero(~is_unsaturated) // frames[0].size)
    is_full_scale = np.any(maxima[:, 0] == 2.0 ** np.arange(8, 33) - 1, axis=1)
    is_unsaturated[(tie_counts < 3) & ~is_full_scale] = True
    return is_unsaturated


def mask_defects(photons: Array, background: Array, valid: Array, sigma: float) -> None:
    """Clear ``valid`` where a pixel is sharper than any sum of spots, or darker than any noise.

    Along each axis a sum of Gaussians of variance s² obeys f(0) ≤ exp(1/2s²)·√(f(−1)·f(1)).
    """
    variance = (_MIN_WIDTH_RATIO * sigma) ** 2 + 1 / 12
    _mask_defects(photons, background, valid, math.exp(0.5 / variance))


@kernel
def _mask_defects(photons: Array, background: Array, valid: Array, max_peak_ratio: float) -> None:
    n_frames, height, width = photons.shape
    for f in range(n_frames):
        image = photons[f]
        for i in range(height):
            for j in range(width):
                value, level = image[i, j], background[f, i, j]
                if value < MIN_VALID_PHOTONS:
                    valid[f, i, j] = False
                if (value - level) ** 2 < _DEFECT_THRESHOLD**2 * level:
                    continue
                # A neighbour beyond the edge could be as bright as this pixel, or a little more.
                up, down = image[max(i - 1, 0), j], image[min(i + 1, height - 1), j]
                left, right = image[i, max(j - 1, 0)], image[i, min(j + 1, width - 1)]
                if value < level:
                    local_level = min(level, max(up + down, left + right) / 2)
                    deficit = 2 * (math.sqrt(max(local_level, 0)) - math.sqrt(max(value, 0) + 1))
                    valid[f, i, j] &= deficit < 1.5 * _DEFECT_THRESHOLD
                    continue
                edge_row, edge_column = i in (0, height - 1), j in (0, width - 1)
                vertical = _bound_signal_product(up, down, level) * (1 + 3 * edge_row)
                horizontal = _bound_signal_product(left, right, level) * (1 + 3 * edge_column)
                bound = level + max_peak_ratio * math.sqrt(min(vertical, horizontal))
                valid[f, i, j] &= value < bound + _DEFECT_THRESHOLD * math.sqrt(bound) + 3


@kernel
def _bound_signal_product(first: float, second: float, level: float) -> float:
    """An upper bound on the product of two pixels' signals above ``level``, given the noise."""
    dim, bright = min(first, second), max(first, second)
    noise = math.sqrt(max(dim, level) + 1)
    return max(dim - level + 3 * noise, noise) * max(bright - level, noise / 3)
