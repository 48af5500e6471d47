"""The additive part of a matrix: an offset for each column, and one for each row.

Entry (i, j) is columns[j] + scales[j]·(rows[i] + residual). A mean of few entries is mostly noise,
so `fit_shrunk_offsets` treats both kinds of offset as Gaussian random effects and estimates their
variances from the data (empirical Bayes, with MacKay's fixed-point updates).
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array

_SWEEP_COUNT = 15
_MIN_RIDGE, _MAX_RIDGE = 1e-9, 1e9  # in entries: no shrinkage, and complete shrinkage


class Observations(NamedTuple):
    """The known entries of a matrix, and the divisor that gives each column the median spread."""

    rows: Array
    columns: Array
    values: Array
    shape: tuple[int, int]
    scales: Array

    def take(self, index: Array) -> "Observations":
        rows = self.rows[index]
        columns = self.columns[index]
        values = self.values[index]
        return self._replace(rows=rows, columns=columns, values=values)

    def average_columns(self, values: Array) -> Array:
        return _average_groups(self.columns, values, self.shape[1], _MIN_RIDGE**2)


class Offsets(NamedTuple):
    """A row's offset is the sum of its centered entries over their count plus ``row_ridge``."""

    columns: Array
    row_ridge: float = np.inf

    def compute_residuals(self, known: Observations, rows: Array | None = None) -> Array:
        """The scaled residuals, given row offsets ``rows`` or else those that fit ``known``."""
        rows = self.compute_row_offsets(known) if rows is None else rows
        return self._center_entries(known) - rows[known.rows]

    def compute_row_offsets(self, known: Observations) -> Array:
        return _average_groups(
            known.rows, self._center_entries(known), known.shape[0], self.row_ridge
        )

    def _center_entries(self, known: Observations) -> Array:
        return (known.values - self.columns[known.columns]) / known.scales[known.columns]


def fit_no_offsets(known: Observations) -> Offsets:
    return Offsets(np.zeros(known.shape[1]))


def fit_column_means(known: Observations) -> Offsets:
    return Offsets(known.average_columns(known.values))


def fit_shrunk_offsets(known: Observations) -> Offsets:
    """Column offsets shrunk toward their common mean, and row offsets shrunk toward zero."""
    row_counts = np.bincount(known.rows, minlength=known.shape[0])
    column_counts = np.bincount(known.columns, minlength=known.shape[1])
    means = known.average_columns(known.values)
    rows = np.zeros(known.shape[0])
    offsets = Offsets(means, 1.0)
    column_ridge = 1.0 / np.max(known.scales) ** 2
    for _ in range(_SWEEP_COUNT):
        unshrunk = means - known.scales * known.average_columns(rows[known.rows])
        column_weights = column_counts / (column_counts + column_ridge * known.scales**2)
        center = np.average(unshrunk, weights=column_weights)
        deviations = column_weights * (unshrunk - center)
        offsets = offsets._replace(columns=center + deviations)
        rows = offsets.compute_row_offsets(known)
        residuals = offsets.compute_residuals(known, rows)
        row_parameter_count = np.sum(row_counts / (row_counts + offsets.row_ridge))
        degrees_of_freedom = max(len(residuals) - row_parameter_count - column_weights.sum(), 1)
        variance = residuals @ residuals / degrees_of_freedom
        column_ridge = _update_ridge(variance, deviations, column_weights.sum(), known.scales.max())
        fitted = offsets
        offsets = fitted._replace(row_ridge=_update_ridge(variance, rows, row_parameter_count))
    return fitted


def _update_ridge(
    variance: float, effects: Array, degrees_of_freedom: float, scale: float = 1.0
) -> float:
    """The residual variance over the effects' variance."""
    with np.errstate(over="ignore"):
        ridge = variance * degrees_of_freedom / max(float(effects @ effects), 1e-300)
    return float(np.clip(ridge, _MIN_RIDGE / scale**2, _MAX_RIDGE))


def _average_groups(groups: Array, values: Array, group_count: int, ridge: float) -> Array:
    counts = np.bincount(groups, minlength=group_count)
    return np.bincount(groups, values, group_count) / (counts + ridge)
