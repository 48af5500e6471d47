"""Tests for non-Gaussian noise, its rank transformation, and the occupancy test."""

import numpy as np
from scipy.special import ndtri

from lowrank_sdp.apps.alignment._fourier import iterate_chunks
from lowrank_sdp.arrays import Array

_MAX_STANDARD_ERRORS = 1.3  # standard errors; a false positive only reduces power
_MIN_LENGTH = 16  # shorter rows do not determine their distribution
_BLOCK_COUNT = 8  # blocks per row; a narrow pulse rarely spans two
_IMPULSIVE_KURTOSIS = 5.0
_OCCUPANCY_MARGIN = 0.03  # fraction of rows; median subtraction slightly equalizes peaks
_REFERENCE_ENTRIES = 2**12


def compute_normal_scores(rows: Array, rng: np.random.Generator) -> Array:
    """Gaussian samples in the rank order of each row, with ties broken at random.

    Independent samples of any distribution become white Gaussian noise, and a signal keeps its
    ordering. With few rows, fixed quantiles replace the random samples, which adds less noise.
    """
    length, scores = rows.shape[-1], np.empty(rows.shape)
    quantiles = ndtri((np.arange(length) + 0.5) / length)
    for chunk in iterate_chunks(len(rows), rows[0].size):
        draws = rng.standard_normal(rows[chunk].shape)
        values = quantiles if len(rows) <= length else np.sort(draws)
        centered = rows[chunk] - rows[chunk, :, :1]
        jitter = 1e-9 * (np.abs(centered).max(axis=2, keepdims=True) + 1e-200) * draws
        np.put_along_axis(scores[chunk], np.argsort(centered + jitter), values, axis=-1)
    return scores


def compute_occupancy_p_value(rows: Array, rng: np.random.Generator) -> float:
    """Test whether the N highest peaks of N rows occupy too many distinct rows.

    The rank transformation removes a narrow pulse. Such a pulse occurs once in every row, whereas
    independent events leave a fraction 1/e of the rows empty, and more if the noise levels differ.
    """
    row_count, channel_count, length = rows.shape
    block_count = min(_BLOCK_COUNT, length)
    deviations = np.abs(rows - np.median(rows, axis=2, keepdims=True))
    starts = np.arange(block_count) * length // block_count
    block_peaks = np.maximum.reduceat(deviations, starts, axis=2)
    peaks = block_peaks.swapaxes(0, 1).reshape(channel_count, -1)
    ranking = np.lexsort((rng.random(peaks.shape), -peaks))
    occupied_count = max(len(np.unique(top // block_count)) for top in ranking[:, :row_count])
    occupied_count -= int(_OCCUPANCY_MARGIN * row_count)
    probabilities = _compute_occupancies(row_count, block_count)
    return channel_count * float(probabilities[occupied_count:].sum())


def _compute_occupancies(row_count: int, block_count: int) -> Array:
    """The distribution of the number of rows occupied by ``row_count`` distinct random blocks."""
    probabilities = np.eye(1, row_count + 1)[0]
    empty_blocks = block_count * np.arange(row_count, -1, -1)
    for drawn_count in range(row_count):
        transitions = probabilities * empty_blocks / (row_count * block_count - drawn_count)
        probabilities -= transitions
        probabilities[1:] += transitions[:-1]
    return np.maximum(probabilities, 0)


def is_impulsive(rows: Array) -> bool:
    """Whether the mean kurtosis of the rows is high in any channel."""
    kurtoses = np.nan_to_num(_compute_channel_moments(rows)[1])
    return bool((kurtoses.mean(axis=0) > _IMPULSIVE_KURTOSIS).any())


def has_gaussian_noise(rows: Array, rng: np.random.Generator) -> bool:
    """Whether the rows have the skewness and the kurtosis of Gaussian ones."""
    row_count, _, length = rows.shape
    if length < _MIN_LENGTH:
        return False
    reference_count = row_count + _REFERENCE_ENTRIES // length + 8
    reference = _compute_channel_moments(rng.standard_normal((reference_count, 1, length)))
    error = reference.std(axis=1) * np.sqrt(1 / row_count + 1 / reference.shape[1])
    excess = np.nan_to_num(_compute_channel_moments(rows) - reference.mean(axis=1, keepdims=True))
    return bool((np.abs(excess.mean(axis=1)) <= _MAX_STANDARD_ERRORS * error).all())


def _compute_channel_moments(rows: Array) -> Array:
    """Skewness and kurtosis, in an array of shape (2, row, channel)."""
    signals = rows.reshape(-1, rows.shape[-1])
    parts = [
        _compute_standardized_moments(signals[chunk])
        for chunk in iterate_chunks(len(signals), rows.shape[-1])
    ]
    return np.concatenate(parts, axis=1).reshape(2, *rows.shape[:2])


@np.errstate(invalid="ignore")
def _compute_standardized_moments(samples: Array) -> tuple[Array, Array]:
    """The skewness and kurtosis of each row, or NaN for a constant row."""
    scores = samples - samples[:, :1]
    scores -= scores.mean(axis=1, keepdims=True)
    scores /= np.sqrt(np.vecdot(scores, scores) / scores.shape[1])[:, None]
    squares = scores * scores
    length = scores.shape[1]
    return np.vecdot(squares, scores) / length, np.vecdot(squares, squares) / length
