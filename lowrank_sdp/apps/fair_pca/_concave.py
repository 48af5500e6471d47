"""Any concave function of the groups' variances, known by its values and supergradients."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from lowrank_sdp.apps.fair_pca._objectives import Objective, named_objective
from lowrank_sdp.arrays import Array
from lowrank_sdp.solvers.fantope.newton import MAX_STEPS, Iterate, State
from lowrank_sdp.solvers.fantope.prices import Prices

ConcaveFunction: TypeAlias = Callable[[Array], tuple[float, Any]]

_MAX_CUTS = 1500


class Concave(Objective):
    """The user's f. The prices are those of the tangent planes met so far (Kelley, 1960).

    Every plane lies above f, so the bound holds whichever planes there are.
    """

    def __init__(self, function: ConcaveFunction, typical: Array, rank: int, tol: float) -> None:
        super().__init__(rank, tol)
        self._function, self._typical = function, typical
        self.prices = Prices.on_simplex(np.zeros((len(typical), 0)), np.zeros(0))
        self._add_plane(typical)

    def _evaluate(self, variances: Array) -> tuple[float, Array]:
        with np.errstate(divide="ignore", invalid="ignore"):
            result = self._function(np.maximum(variances, 0.0))
        if not (isinstance(result, tuple | list) and len(result) == 2 and np.size(result[0]) == 1):
            raise ValueError(f"objective must return (value, supergradient), got {result!r}.")
        value, slopes = float(np.ravel(result[0])[0]), np.asarray(result[1], float)
        if slopes.shape != variances.shape:
            raise ValueError(
                f"objective returned a supergradient of shape {slopes.shape} for "
                f"{len(variances)} groups."
            )
        return -np.inf if np.isnan(value) else value, slopes

    def value(self, variances: Array) -> Any:
        return np.apply_along_axis(lambda v: self._evaluate(v)[0], -1, variances)[()]

    def _priced(self, variances: Array) -> float:
        return float((variances @ self.prices.mixing + self.prices.linear).min())

    def _add_plane(self, variances: Array) -> None:
        """The tangent there, or a little inside if f is too steep there, as log is at zero."""
        steepest = 1e3 * np.abs(self.prices.mixing).max(initial=0.0) or np.inf
        for inward in (0.0, 1e-6, 1e-3, 0.03, 0.5):
            point = variances + inward * (self._typical - variances)
            value, slopes = self._evaluate(point)
            if np.isfinite(value) and np.abs(slopes).max() < steepest:
                break
        if not np.isfinite([value, *slopes]).all():
            raise ValueError(f"objective is not finite at the variances {point}.")

        mixing = np.column_stack([self.prices.mixing, slopes])
        self.prices = Prices.on_simplex(
            mixing, np.append(self.prices.linear, value - slopes @ point)
        )
        self._require_below_planes(self._typical, self.value(self._typical))

    def _require_below_planes(self, point: Array, value: float) -> None:
        planes, heights = self.prices.mixing, self.prices.linear
        sizes = (np.abs(point) + self._typical) @ np.abs(planes) + np.abs(heights)
        if (value - point @ planes - heights > 1e-6 * sizes).any():
            raise ValueError(
                "objective is not concave, or its supergradient is wrong: "
                "the function rises above one of its tangent planes."
            )

    def solve(
        self,
        matrices: Array,
        start: State | None,
        slack: float,
        pull: Array | None = None,
        max_steps: int = MAX_STEPS,
    ) -> Iterate:
        excess = np.inf
        for _ in range(_MAX_CUTS if pull is None else max_steps):
            if start is not None:
                start = start._replace(
                    u=np.pad(start.u, (0, len(self.prices.linear) - len(start.u)))
                )
            inner_slack = max(slack, 0.1 * excess)
            iterate = super().solve(matrices, start, inner_slack, pull, max_steps)
            variances = iterate.values[: len(matrices)]
            value = self.value(variances)
            self._require_below_planes(variances, value)
            excess = self._priced(variances) - value
            allowed = max(self.allowed_error(iterate), slack)
            if max(excess, inner_slack) <= allowed or self.deadline.expired:
                break
            if excess > allowed:
                self._add_plane(variances)
            start = iterate.state.loosened()
        return iterate


def make_objective(
    objective: str | ConcaveFunction, best: Array, traces: Array, rank: int, tol: float
) -> Objective:
    if callable(objective):
        return Concave(objective, best, rank, tol)
    return named_objective(objective, best, traces, rank, tol)
