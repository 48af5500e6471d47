"""One coordinate-ascent sweep: each row takes the shift that best matches the others' sum."""

import numpy as np
import scipy.fft as fft

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

_MIN_RELATIVE_GAIN = 1e-13  # smaller relative gains may be rounding error
_MIN_FFT_LENGTH = 800  # from this length, FFTs beat the compiled O(L²) loop


def sweep_rows(
    rows: Array, shifts: Array, total: Array, order: Array, allowed_shifts: Array
) -> bool:
    """Update ``shifts`` and ``total`` in place, and return whether a shift changed.

    A shift of −1 marks a row that is not yet included in ``total``.
    """
    sweep = _sweep_short_rows if rows.shape[2] < _MIN_FFT_LENGTH else _sweep_long_rows
    return sweep(rows, shifts, total, order, allowed_shifts)


@kernel
def _sweep_short_rows(
    rows: Array, shifts: Array, total: Array, order: Array, allowed_shifts: Array
) -> bool:
    _, channel_count, length = rows.shape
    doubled, scores, has_changed = np.empty((channel_count, 2 * length)), np.zeros(length), False
    for i in order:
        old_shift = shifts[i]
        for channel in range(channel_count):
            for t in range(length):
                doubled[channel, t] = doubled[channel, t + length] = rows[i, channel, t]
        if old_shift >= 0:
            _add_window(total, doubled, old_shift, -1.0)
        best_shift = allowed_shifts[0]
        for shift in allowed_shifts:
            score = 0.0
            for channel in range(channel_count):
                window = doubled[channel, shift : shift + length]
                for t in range(length):
                    score += total[channel, t] * window[t]
            scores[shift] = score
            best_shift = shift if score > scores[best_shift] else best_shift
        min_score = scores[old_shift] + _MIN_RELATIVE_GAIN * abs(scores[old_shift])
        if old_shift < 0 or scores[best_shift] > min_score:
            shifts[i], has_changed = best_shift, True
        _add_window(total, doubled, shifts[i], 1.0)
    return has_changed


@kernel
def _add_window(total: Array, doubled: Array, shift: int, sign: float) -> None:
    for channel in range(total.shape[0]):
        for t in range(total.shape[1]):
            total[channel, t] += sign * doubled[channel, shift + t]


def _sweep_long_rows(
    rows: Array, shifts: Array, total: Array, order: Array, allowed_shifts: Array
) -> bool:
    """The FFT equivalent of `_sweep_short_rows`."""
    old_shifts = shifts.copy()
    for i in order:
        if (old_shift := shifts[i]) >= 0:
            total -= np.roll(rows[i], -old_shift, axis=1)
        cross_spectrum = (fft.rfft(rows[i]) * fft.rfft(total).conj()).sum(axis=0)
        scores = fft.irfft(cross_spectrum, rows.shape[2])
        best_shift = allowed_shifts[scores[allowed_shifts].argmax()]
        min_score = scores[old_shift] + _MIN_RELATIVE_GAIN * abs(scores[old_shift])
        if old_shift < 0 or scores[best_shift] > min_score:
            shifts[i] = best_shift
        total += np.roll(rows[i], -shifts[i], axis=1)
    return bool((shifts != old_shifts).any())
