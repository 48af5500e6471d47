"""Rejection of inverted movies, whose fit would be slow and meaningless."""

import math

import numpy as np
from scipy import ndimage

from lowrank_sdp.arrays import Array

_FINE_SCALE, _COARSE_SCALE = 3, 11  # pixels: spots lie between these scales
_MIN_SKEWNESS = 0.3
_SKEWNESS_ERROR_FACTOR = 30.0  # divided by √(pixel count), five standard errors of the skewness
_MIN_PATTERN_FRAME_COUNT = 3  # to estimate a static pattern by the median over time


def require_bright_spots(counts: Array) -> None:
    """Raise ValueError if the spots are darker than the background.

    Dead pixels, dust and padding are dark too, but they are sharp or static.
    """
    if not _has_dark_spots(counts):
        return
    frames = ndimage.median_filter(counts.astype(float), _FINE_SCALE, axes=(1, 2))
    if not _has_dark_spots(frames):
        return
    if len(frames) >= _MIN_PATTERN_FRAME_COUNT:
        is_inverted = _has_dark_spots(frames - np.median(frames, axis=0))
    else:  # a physical shadow has less shot noise than its surroundings
        is_inverted = bool(np.mean((frames - frames.mean()) * np.abs(counts - frames)) < 0)
    if is_inverted:
        raise ValueError(
            "The movie looks inverted: its spots are darker than the background. Molecules must "
            "be bright, as they are in frames.max() - frames."
        )


def _has_dark_spots(frames: Array) -> bool:
    values = frames - frames.mean()
    fine, coarse = (
        ndimage.uniform_filter(values, size, axes=(1, 2)) for size in (_FINE_SCALE, _COARSE_SCALE)
    )
    band_pass = (fine - coarse).ravel().astype(float)
    squares = band_pass * band_pass
    limit = _MIN_SKEWNESS + _SKEWNESS_ERROR_FACTOR / math.sqrt(band_pass.size)
    return bool(np.mean(squares * band_pass) < -limit * squares.mean() ** 1.5)
