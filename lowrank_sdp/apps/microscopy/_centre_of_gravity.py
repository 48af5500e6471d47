"""The baseline: one centroid for each peak of the smoothed frame."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from lowrank_sdp.apps.microscopy._movie import open_movie
from lowrank_sdp.arrays import Array
from lowrank_sdp.parameters import positive

_WINDOW_RADIUS = 2  # pixels; wider windows are biased by neighbours


def centre_of_gravity(
    frames: Any, pixel_size: float, threshold: float = 3.0, **selection: Any
) -> pd.DataFrame:
    """Localize by centroids, which cannot separate overlapping spots.

    Parameters
    ----------
    frames : array-like or path
        Camera counts, as in `EmitterLocalization.fit`.
    pixel_size : float
        The side of a camera pixel in the specimen, in nm.
    threshold : float, default=3.0
        The minimum height of a peak above the frame's median, in standard deviations of the noise.
    **selection
        A TIFF file's ``series``, ``channel`` and ``plane``, as in `EmitterLocalization.fit`.

    Returns
    -------
    DataFrame
        One row per peak, with columns frame, and x and y in nm.
    """
    pixel_size, threshold = positive("pixel_size", pixel_size), positive("threshold", threshold)
    with open_movie(frames, **selection) as movie:
        parts = list(movie.map(partial(_compute_centroids, threshold)))
    frame, row, column = np.concatenate(parts).T
    return pd.DataFrame(
        {"frame": frame.astype(int), "x": column * pixel_size, "y": row * pixel_size}
    )


def _compute_centroids(threshold: float, start: int, counts: Array) -> Array:
    level = np.median(counts[:, ::3, ::3], axis=(1, 2), keepdims=True)
    excess = (counts - level).astype(np.float32)
    differences = np.abs(np.diff(excess[:, ::8], axis=2))
    noise = 1.05 * np.median(differences, axis=(1, 2), keepdims=True)  # of Gaussian differences
    smooth = ndimage.gaussian_filter(excess, 1.0, radius=_WINDOW_RADIUS, axes=(1, 2))
    local_maxima = ndimage.maximum_filter(smooth, 3, axes=(1, 2))
    frame, row, column = np.nonzero((smooth == local_maxima) & (smooth > threshold * noise))
    padded = np.pad(excess, ((0, 0), (_WINDOW_RADIUS,) * 2, (_WINDOW_RADIUS,) * 2))
    windows = np.lib.stride_tricks.sliding_window_view(
        padded, (2 * _WINDOW_RADIUS + 1,) * 2, (1, 2)
    )
    light = np.maximum(windows[frame, row, column], 0)
    shifts, total = np.arange(-_WINDOW_RADIUS, _WINDOW_RADIUS + 1) + 0.5, light.sum(axis=(1, 2))
    dy, dx = light.sum(axis=2) @ shifts / total, light.sum(axis=1) @ shifts / total
    return np.column_stack([start + frame, row + dy, column + dx])
