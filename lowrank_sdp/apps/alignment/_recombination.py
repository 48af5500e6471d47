"""A permutation test of a common signal against stationary noise with short-range dependence.

Non-Gaussian noise of that kind, such as filtered counts, has a common shape: its impulse response.
It differs from a signal in that the two halves of a row are independent. Exchanging halves between
rows therefore preserves the distribution of the noise, but not that of one signal copy per row.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import stdtr

from lowrank_sdp.apps.alignment._fourier import make_taper
from lowrank_sdp.arrays import Array

_TAPER_FRACTION = 0.2  # of each half, at each end
_GROUP_SIZE = 12  # halves are exchanged within groups of rows of similar noise level
_PERMUTATION_COUNT = 24


class RowRecombiner:
    """Rows of shape (row, channel, sample), with their second halves permuted.

    Both halves are tapered, so that a recombined row has no discontinuity that an original lacks.
    """

    def __init__(self, rows: Array, rng: np.random.Generator) -> None:
        self._rng = rng
        centered = rows - np.median(rows, axis=2, keepdims=True)
        centered /= np.abs(centered).max(axis=(0, 2), keepdims=True) + 1e-300
        halves = np.array_split(centered, 2, axis=2)
        # A sort key that depended on both halves would correlate them.
        noise_levels = np.median(np.abs(np.diff(halves[0])), axis=2).sum(axis=1)
        order = np.lexsort((rng.random(len(rows)), noise_levels))
        self._first_halves, self._second_halves = (
            half[order] * make_taper(half.shape[2], _TAPER_FRACTION) for half in halves
        )

    def get_original_rows(self) -> Array:
        return np.concatenate([self._first_halves, self._second_halves], axis=2)

    def draw_recombined_rows(self) -> Array:
        row_count = len(self._first_halves)
        group_count = max(row_count // _GROUP_SIZE, 1)
        groups = np.arange(row_count) * group_count // row_count
        permutation = np.lexsort((self._rng.random(row_count), groups))
        return np.concatenate([self._first_halves, self._second_halves[permutation]], axis=2)

    def compute_p_value(self, compute_statistic: Callable[[Array], float]) -> float:
        """One-sided p-value of the original rows, from a normal fit to the permuted statistics."""
        observed = compute_statistic(self.get_original_rows())
        permuted = np.array(
            [compute_statistic(self.draw_recombined_rows()) for _ in range(_PERMUTATION_COUNT)]
        )
        deviation = permuted.std(ddof=1) * np.sqrt(1 + 1 / _PERMUTATION_COUNT)
        deviation += 1e-9 * abs(observed) + 1e-300  # identical rows differ only by rounding
        return float(stdtr(_PERMUTATION_COUNT - 1, (permuted.mean() - observed) / deviation))
