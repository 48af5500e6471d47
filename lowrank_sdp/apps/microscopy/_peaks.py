"""Candidate molecules: peaks of the matched filter on the residual."""

import math

import numpy as np

from lowrank_sdp.apps.microscopy._local_search import FRAME, VARIANCE
from lowrank_sdp.apps.microscopy._spot import Spot
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

_MIN_PEAK_SIGNIFICANCE = 3.3  # standard deviations; a weaker peak is not fitted


def find_residual_peaks(images: tuple[Array, Array, Array], frames: Array, spot: Spot) -> Array:
    """Maxima of the matched filter in ``frames``, strongest first, as rows for `run_sweep`."""
    radius = math.ceil(2.3 * spot.sigma)
    taps = spot.compute_profile(np.arange(-radius, radius + 1), np.array(0.5))
    norm = np.linalg.norm(taps)
    scores = correlate_separable(_standardize_residual(images, frames), taps / norm)
    candidates = np.flatnonzero(scores > _MIN_PEAK_SIGNIFICANCE)
    maxima = candidates[_is_local_maximum(scores, candidates)]
    index, row, column = np.unravel_index(maxima, scores.shape)
    score, frame = scores[index, row, column], frames[index]
    brightness = score * np.sqrt(np.abs(images[2][frame, row, column])) / norm**2
    shape = np.tile([0.0, spot.astigmatism.mean if spot.astigmatism else 0.0], (len(score), 1))
    peaks = np.column_stack([row + 0.5, column + 0.5, brightness, shape, score, frame])
    return peaks[np.lexsort((-peaks[:, VARIANCE], peaks[:, FRAME]))]


def correlate_separable(frames: Array, taps: Array) -> Array:
    """Filter float32 frames along rows and columns, padding with zeros. Faster than scipy."""
    result = np.empty_like(frames)
    _correlate_frames(frames, taps.astype(np.float32), result)
    return result


@kernel
def _correlate_frames(frames: Array, taps: Array, result: Array) -> None:
    n_frames, height, width = frames.shape
    span, margin = len(taps) - 1, len(taps) // 2
    stride = width + span  # padded and flattened, so that each pass is one long loop
    padded = np.zeros((height + span + 1) * stride, np.float32)
    for f in range(n_frames):
        for i in range(height):
            line = padded[(i + margin) * stride + margin :]
            for j in range(width):
                line[j] = frames[f, i, j]
        filtered = _correlate_strided(_correlate_strided(padded, taps, stride), taps, np.int64(1))
        for i in range(height):
            line = filtered[i * stride :]
            for j in range(width):
                result[f, i, j] = line[j]


@kernel
def _correlate_strided(values: Array, taps: Array, stride: int) -> Array:
    result = np.zeros(len(values) - (len(taps) - 1) * stride, np.float32)
    for t in range(len(taps)):
        shifted, tap = values[t * stride :], taps[t]
        for p in range(len(result)):
            result[p] += tap * shifted[p]
    return result


@kernel
def _standardize_residual(images: tuple[Array, Array, Array], frames: Array) -> Array:
    photons, valid, model = images
    residual = np.empty((len(frames), photons.shape[1], photons.shape[2]), np.float32)
    for index in range(len(frames)):
        f, out = frames[index], residual[index].ravel()
        observed, is_valid, fitted = photons[f].ravel(), valid[f].ravel(), model[f].ravel()
        for p in range(len(out)):
            mean = np.float32(fitted[p])
            out[p] = (observed[p] - mean) / np.sqrt(mean) * np.float32(is_valid[p])
    return residual


@kernel
def _is_local_maximum(scores: Array, candidates: Array) -> Array:
    _, height, width = scores.shape
    flat, is_maximum = scores.ravel(), np.zeros(len(candidates), np.bool_)
    for k, p in enumerate(candidates):
        line, column = divmod(p, width)
        left, right = p - (column > 0), p + (column < width - 1)
        if flat[p] >= max(flat[left], flat[right]):  # rejects most candidates
            is_maximum[k], row = True, line % height
            for shift in (-width * (row > 0), width * (row < height - 1)):
                is_maximum[k] &= flat[p] >= max(
                    flat[left + shift], flat[p + shift], flat[right + shift]
                )
    return is_maximum
