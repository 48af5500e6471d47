"""Detection of losses that rounding has corrupted, and the error where no method resolves them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lowrank_sdp.apps.fair_pca._data import Data
from lowrank_sdp.apps.fair_pca._graded import GradedProblem
from lowrank_sdp.apps.fair_pca._metrics import GroupMetrics
from lowrank_sdp.arrays import Array

#: The graded solver takes dense eigendecompositions of this order at most.
MAX_GRADED_ORDER = 2500
_MAX_GRADED_ENTRIES = 2**26  # of all the groups' matrices together
_CHEAP_ORDER = 160  # up to here the graded solver takes milliseconds
_MIN_TOL = 1e-10  # a smaller tol can be out of reach whatever the features' units
_REFERENCE_QUANTILE = 0.1
_CONSTANT_VARIATION = 1e-14  # a standard deviation below this fraction of the mean is rounding


@dataclass
class PrecisionCheck:
    """Compares the rounding error of group metrics on ``data`` with ``tol``."""

    data: Data
    tol: float
    feature_count: int
    feature_names: Sequence[Any] | None

    def needs_graded_solver(self, metrics: GroupMetrics) -> bool:
        if self._is_resolved(metrics, metrics.scale):
            return False
        is_cheap = self.data.stages[-1].order <= _CHEAP_ORDER
        return is_cheap or not self._is_resolved(metrics, self._reference_variance)

    def make_graded_problem(self, rank: int) -> GradedProblem:
        stage = self.data.stages[-1]
        entry_count = len(stage.traces) * stage.order**2
        if stage.order > MAX_GRADED_ORDER or entry_count > _MAX_GRADED_ENTRIES:
            raise self._make_error(
                f"with {stage.order} features and {len(stage.traces)} groups, the losses"
            )
        return GradedProblem(stage.form_matrices(), rank)

    def require_resolved(self, metrics: GroupMetrics) -> None:
        if not self._is_resolved(metrics, max(metrics.scale, self._reference_variance)):
            raise self._make_error("the losses")

    def _is_resolved(self, metrics: GroupMetrics, scale: float) -> bool:
        return metrics.rounding_error <= max(self.tol, _MIN_TOL) * scale

    @cached_property
    def _feature_variances(self) -> Array:
        return self.data.stages[-1].compute_feature_variances().max(axis=0)

    @cached_property
    def _reference_variance(self) -> float:
        """That of the smaller features. Data of low rank has losses of zero on this scale."""
        floors = (_CONSTANT_VARIATION * np.abs(self.data.means).max(axis=0)) ** 2
        varying = self._feature_variances[self._feature_variances > floors]
        if not varying.size:
            return np.inf
        return float(np.quantile(varying, _REFERENCE_QUANTILE, method="lower"))

    def _make_error(self, subject: str) -> ValueError:
        largest = self._feature_variances.argmax()
        index = np.arange(self.feature_count)[self.data.columns][largest]
        name = index if self.feature_names is None else repr(self.feature_names[index])
        return ValueError(
            f"X's feature {name} has a variance of {self._feature_variances[largest]:.3g} about "
            f"the center, and others have {self._reference_variance:.3g}: {subject} cannot be "
            f"resolved to tol={self.tol:g} in double precision. Rescale that feature, "
            "standardize all features, or raise tol."
        )
