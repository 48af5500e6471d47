"""The per-group variance, error and loss of a projection."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array

_CANCELLATION_ERROR = 1e-14  # of a difference of variances, relative to the largest best variance
_MIN_LOSS_FRACTION = 1e-3  # a loss below this fraction of the error needs no relative accuracy


class GroupMetrics(NamedTuple):
    """Per sample. ``rounding_error`` estimates the absolute error of ``errors`` and ``losses``."""

    variances: Array
    errors: Array
    losses: Array
    rounding_error: float

    @classmethod
    def from_variances(
        cls, variances: Array, best_variances: Array, traces: Array
    ) -> "GroupMetrics":
        rounding_error = _CANCELLATION_ERROR * float(best_variances.max())
        return cls(variances, traces - variances, best_variances - variances, rounding_error)

    @property
    def scale(self) -> float:
        """The magnitude that ``tol`` is relative to."""
        return float(max(np.abs(self.losses).max(), _MIN_LOSS_FRACTION * self.errors.max()))

    def get_costs(self, objective: object) -> Array | None:
        """The values whose maximum ``objective`` minimizes, or None for other objectives."""
        if objective in ("loss", "error"):
            return self.losses if objective == "loss" else self.errors
        return None
