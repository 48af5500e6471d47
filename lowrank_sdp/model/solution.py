"""What `solve` returns and what `verify` reports."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from lowrank_sdp.arrays import Array


class Status(StrEnum):
    OPTIMAL = "optimal"
    INFEASIBLE = "infeasible"
    UNBOUNDED = "unbounded"
    INACCURATE = "inaccurate"
    TIME_LIMIT = "time_limit"

    @property
    def advice(self) -> str:
        """What the status means, and what to try next."""
        return _ADVICE[self]


_ADVICE = {
    Status.OPTIMAL: "The residuals and the gap, recomputed from the data, are within tol.",
    Status.INFEASIBLE: "No point meets the constraints; dual holds the weights that show it.",
    Status.UNBOUNDED: "The objective improves without end from factors along ray.",
    Status.INACCURATE: (
        "No engine reached tol; this is the best point found. The optimum may not be attained, "
        "or no point be strictly feasible. Try a larger tol or a bound on the trace."
    ),
    Status.TIME_LIMIT: "Time ran out; pass this solution as warm_start to go on.",
}


class BoundKind(StrEnum):
    PROVED = "proved"
    PROBABILISTIC = "probabilistic"
    APPROXIMATE = "approximate"


@dataclass(frozen=True, kw_only=True)
class Report:
    """A verdict and its evidence, recomputed from a problem's data.

    Attributes
    ----------
    status : Status
    objective : float
    bound : float
        No feasible point does better: a lower bound when minimising, an upper one otherwise.
    bound_kind : BoundKind
        ``proved`` up to rounding; ``probabilistic``, wrong with ``failure_probability`` at most;
        or ``approximate``, where nothing bounds the trace and the solution's stands in for it.
    gap : float
        The distance between ``objective`` and ``bound``, relative to the larger of them.
    primal_residual, dual_residual : float
        Relative infeasibilities. Like ``gap``, they do not depend on the problem's units.
    violation : float
        The largest violation of a constraint, in its own units.
    """

    status: Status
    objective: float
    bound: float
    bound_kind: BoundKind
    failure_probability: float
    gap: float
    primal_residual: float
    dual_residual: float
    violation: float


@dataclass(frozen=True, kw_only=True)
class Solution(Report):
    """A point and its multipliers, with the `Report` on them.

    Attributes
    ----------
    factors : tuple of arrays
        One per block: F with X = F·Fᴴ for a matrix, the values themselves for a vector.
    dual : array
        The objective's derivative in each right-hand side: ``b_eq``, ``b_ub``, ``b_sq``, then
        the fixed entries. The slack C − Σ dualₖ·Aₖ is ≽ 0 when minimising, ≼ 0 when maximising.
    ray : tuple of arrays, or None
        If unbounded, a direction of endless improvement, laid out like ``factors``.
    method : str
        The engine that found the point.
    tol : float
        The tolerance that the status refers to.
    meets_rank_bound : bool
        Whether the ranks are within the bound that `reduce_rank` states.
    iteration_count : int
        The outer iterations of all solvers that ran.
    solve_time : float
        Wall-clock seconds; NaN if unknown.
    """

    factors: tuple[Array, ...] = field(repr=False)
    dual: Array = field(repr=False)
    ray: tuple[Array, ...] | None = field(default=None, repr=False)
    method: str
    tol: float
    meets_rank_bound: bool = False
    iteration_count: int = 0
    solve_time: float = field(default=np.nan, compare=False)

    @property
    def factor(self) -> Array:
        """The n × rank factor of the one matrix block."""
        matrices = [factor for factor in self.factors if factor.ndim == 2]
        if len(matrices) != 1:
            raise AttributeError(f"There are {len(matrices)} matrix blocks: use .factors.")
        return matrices[0]

    @property
    def rank(self) -> int:
        """The sum of the blocks' ranks. A vector counts as a diagonal matrix."""
        return sum(f.shape[1] if f.ndim == 2 else int(np.count_nonzero(f)) for f in self.factors)
