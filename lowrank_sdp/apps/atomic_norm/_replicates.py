"""Samples that share a time must be replicates: they may differ by noise only."""

import numpy as np

from lowrank_sdp.arrays import Array

_MIN_DEGREES_OF_FREEDOM = 8  # the test has no power with fewer repeated samples
_FALSE_ALARM_PROBABILITY = 1e-5
_MIN_VARIANCE_FRACTION = 0.01  # of y, for the unresolved signal to matter


def require_replicates(t: Array, y: Array) -> None:
    """Reject times that are coarser than the signal, such as dates of hourly samples.

    The deviations from the mean at each time are then a signal in the order of the samples, and
    their periodogram has a peak that noise would not reach. A fit would discard them as noise.
    """
    if (t[1:] > t[:-1]).all():
        return
    _, groups, counts = np.unique(t, return_inverse=True, return_counts=True)
    if (degrees_of_freedom := len(t) - len(counts)) < _MIN_DEGREES_OF_FREEDOM:
        return
    centered = y - y.mean()
    sums = np.zeros(len(counts), y.dtype)
    np.add.at(sums, groups, centered)
    deviations = centered - (sums / counts)[groups]
    sum_of_squares = np.linalg.norm(deviations) ** 2
    repeated_count = np.count_nonzero(counts[groups] > 1)
    peak = np.abs(np.fft.fft(deviations, 2 * len(y))).max() ** 2 / repeated_count
    is_significant = (
        peak > np.log(2 * len(y) / _FALSE_ALARM_PROBABILITY) * sum_of_squares / degrees_of_freedom
    )
    if is_significant and peak > _MIN_VARIANCE_FRACTION * np.linalg.norm(centered) ** 2:
        raise ValueError(
            f"The {len(t)} samples have only {len(counts)} distinct times, and samples at one time "
            "differ systematically. Give finer times, such as the date with the hour, or fit "
            "each series alone. If the samples are replicates, average them."
        )
