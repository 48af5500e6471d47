"""The γ₂ norm, and the entrywise low-rank approximation that it controls."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_scalar

from lowrank_sdp.apps.sketch._bipartite import bipartite_reduction, validate_matrix
from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.linalg import lbfgs
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.blocks import Block
from lowrank_sdp.model.inputs import sparse_rows
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import BoundKind, Solution, Status
from lowrank_sdp.parameters import fraction
from lowrank_sdp.progress import Deadline
from lowrank_sdp.solvers.driver import solve

_MAX_STEPS = 400
_MIN_WEIGHT = 1e-14  # dividing by a smaller weight makes the factors inaccurate
_RANK_TOLERANCE = 1e-15
_OVER_RELAXATION = 1.8
_BYTES_PER_ENTRY = 600
#: Up to this size, building the SDP takes longer than computing a converged warm start.
_MAX_DIRECT_ENTRIES = 200


@dataclass(frozen=True)
class Gamma2:
    """A factorization G = left·rightᵀ, with a lower bound on γ₂(G).

    Attributes
    ----------
    norm : float
        The product of the largest row norms of ``left`` and ``right``; also ``float(result)``.
    bound : float
        A lower bound on γ₂(G): the nuclear norm of diag(u)·G·diag(v) for unit vectors u and v.
    left, right : arrays of shapes (m, rank) and (n, rank)
    residual : float
        The largest absolute entry of G − left·rightᵀ.
    status : Status
    """

    norm: float
    bound: float
    left: Array = field(repr=False)
    right: Array = field(repr=False)
    residual: float
    status: Status

    def __float__(self) -> float:
        return self.norm


@dataclass(frozen=True)
class EntrywiseApproximation:
    """A low-rank approximation G ≈ left·rightᵀ.

    Attributes
    ----------
    left, right : arrays of shapes (m, rank) and (n, rank)
    error : float
        The largest absolute entry of G − left·rightᵀ.
    gamma2 : float
        γ₂(G), to three significant digits.
    """

    left: Array = field(repr=False)
    right: Array = field(repr=False)
    error: float
    gamma2: float


def gamma2_norm(
    G: Any, tol: float = 1e-6, time_limit: float | None = None, *, verbose: bool | None = None
) -> Gamma2:
    """Minimize maxᵢ ‖X[i]‖ · maxⱼ ‖Y[j]‖ over all factorizations G = X·Yᵀ.

    The minimum γ₂(G) is the smallest s with [[P, G], [Gᵀ, Q]] ≽ 0 and no diagonal entry above s.
    `solve` solves this SDP from a warm start computed with a few SVDs.

    Parameters
    ----------
    G : real array-like or sparse matrix of shape (m, n)
    tol : float, default=1e-6
        Relative accuracy, as in `solve`.
    time_limit : float, optional
        Seconds, after which the best result so far is returned.
    verbose : bool, optional
        Whether to show progress.

    Returns
    -------
    Gamma2

    Examples
    --------
    >>> from scipy.linalg import hadamard
    >>> from lowrank_sdp.apps import sketch
    >>> round(sketch.gamma2_norm(hadamard(16)).norm, 4)
    4.0
    """
    G, tol, deadline = validate_matrix(G, "G"), fraction("tol", tol), Deadline(time_limit)
    m, n = G.shape
    require_memory(_BYTES_PER_ENTRY * G.size, f"The γ₂ norm of a {m} × {n} matrix")
    if not (scale := float(np.abs(G).max())):
        return Gamma2(0.0, 0.0, np.zeros((m, 0)), np.zeros((n, 0)), 0.0, Status.OPTIMAL)
    scaled = G / scale
    with one_blas_thread():
        warm_start = _WeightOptimizer(scaled, tol, deadline).compute_warm_start()
    solution = _solve_from(scaled, warm_start, deadline, verbose)
    left, right = np.split(solution.factor * np.sqrt(scale), [m])
    norm = np.linalg.norm(left, axis=1).max() * np.linalg.norm(right, axis=1).max()
    bound = scale * _compute_lower_bound(scaled, np.abs(solution.dual[G.size :]))
    residual = np.abs(left @ right.T - G).max()
    return Gamma2(float(norm), bound, left, right, float(residual), solution.status)


def _solve_from(
    G: Array, warm_start: Solution, deadline: Deadline, verbose: bool | None
) -> Solution:
    is_converged = _is_converged(G, warm_start, warm_start.tol)
    if is_converged and G.size <= _MAX_DIRECT_ENTRIES:
        return replace(warm_start, status=Status.OPTIMAL)
    # The solver scales each constraint's tolerance to its own norm, which converges slowly if rows
    # of G differ by many orders of magnitude. γ₂ does not need that accuracy, so a converged warm
    # start gets one iteration.
    options: dict[str, Any] = {"max_iter": 1 if is_converged else None, "verbose": verbose}
    solution = solve(
        _build_problem(G), warm_start.tol, deadline.remaining, warm_start=warm_start, **options
    )
    if solution.status == Status.OPTIMAL:
        return solution
    # Unlike an unconverged iterate, the warm start is a factorization of G.
    return replace(warm_start, status=Status.OPTIMAL if is_converged else solution.status)


def _is_converged(G: Array, warm_start: Solution, tol: float) -> bool:
    """Whether the residual and the relative gap are within ``tol``. G is scaled to max |G| = 1."""
    left, right = np.split(warm_start.factor, [len(G)])
    return (
        warm_start.objective <= (1 + tol) * warm_start.bound
        and np.abs(left @ right.T - G).max() <= tol
    )


def _build_problem(G: Array) -> Problem:
    m, n = G.shape
    i, j = np.divmod(np.arange(m * n), n)
    order, diagonal = m + n, np.arange(m + n)
    gram = Block(
        sp.csr_array((order, order)),
        A_eq=sparse_rows((m * n, order), np.arange(m * n), i, m + j, 0.5),
        A_ub=sparse_rows((order, order), diagonal, diagonal, diagonal, 1.0),
    )
    diagonal_bound = Block([1.0], A_ub=-np.ones((order, 1)), cone="nonnegative")
    return Problem.from_blocks([gram, diagonal_bound], G.ravel(), np.zeros(order))


def _compute_lower_bound(G: Array, weights: Array) -> float:
    u, v = (np.sqrt(side / side.sum()) for side in np.split(weights, [len(G)]))
    return float(np.linalg.norm(u[:, None] * G * v, "nuc"))


class _WeightOptimizer:
    """A primal-dual warm start, from weights w on the rows and columns.

    With √w·G·√w = U·S·Vᵀ, the factors U·√S/√w and V·√S/√w multiply to G, and tr S bounds γ₂ from
    below. The gap is zero at the weights that maximize tr S: m + n unknowns instead of m·n.
    """

    def __init__(self, G: Array, tol: float, deadline: Deadline) -> None:
        self.G, self.tol, self.deadline = G, tol, deadline
        self.uniform = np.repeat(1 / np.array(G.shape), G.shape)
        self.min_weights = np.maximum(self.uniform * tol / 8, _MIN_WEIGHT)
        self.upper, self.lower = np.inf, 0.0

    def compute_warm_start(self) -> Solution:
        roots = lbfgs.minimize(
            self._evaluate_objective,
            np.sqrt(self.uniform),
            tol=0,
            max_iter=_MAX_STEPS,
            memory=20,
            first_step=0.4,
            stop=lambda _: self._should_stop(),
        ).x
        # L-BFGS is insensitive to rows of tiny weight, so refine with multiplicative updates.
        weights = roots**2 + self.min_weights
        for _ in range(_MAX_STEPS):
            if self._should_stop():
                break
            nuclear_norm, squared_norms = self._update_bounds(weights)
            weights = np.maximum(
                weights * (squared_norms / nuclear_norm) ** _OVER_RELAXATION, self.min_weights
            )
        return self._build_solution()

    def _should_stop(self) -> bool:
        return self.upper <= (1 + self.tol / 2) * self.lower or self.deadline.expired

    def _evaluate_objective(self, roots: Array) -> tuple[float, Array]:
        """Value and gradient. The minimizer maximizes tr S over weights that sum to 1 per side."""
        weights = roots**2 + self.min_weights
        nuclear_norm, squared_norms = self._update_bounds(weights)
        return weights.sum() - 2 * np.log(nuclear_norm), 2 * roots * (
            1 - squared_norms / nuclear_norm
        )

    def _update_bounds(self, weights: Array) -> tuple[float, Array]:
        """Record any improved bound. Return tr S and the factors' squared row norms."""
        m, roots = len(self.G), np.sqrt(weights)
        U, values, Vt = np.linalg.svd(roots[:m, None] * self.G * roots[m:], full_matrices=False)
        values[values < _RANK_TOLERANCE * values[0]] = 0  # dividing by the weights would magnify it
        factor = np.vstack([U, Vt.T]) * np.sqrt(values) / roots[:, None]
        squared_norms = np.vecdot(factor, factor)
        max_squared_norms = np.array([squared_norms[:m].max(), squared_norms[m:].max()])
        if (upper := np.sqrt(max_squared_norms.prod())) < self.upper:
            balance = np.repeat(np.sqrt(upper / max_squared_norms), self.G.shape)
            self.upper, self.factor = upper, factor * balance[:, None]
        sums = np.array([weights[:m].sum(), weights[m:].sum()])
        if (lower := values.sum() / np.sqrt(sums.prod())) > self.lower:
            self.lower = lower
            self.dual_parts = weights / np.repeat(sums, self.G.shape), U, Vt
        return values.sum(), squared_norms

    def _build_solution(self) -> Solution:
        m, (weights, U, Vt) = len(self.G), self.dual_parts
        entries = np.sqrt(weights[:m, None]) * (U @ Vt) * np.sqrt(weights[m:])
        return Solution(
            status=Status.INACCURATE,
            objective=self.upper,
            bound=self.lower,
            bound_kind=BoundKind.PROVED,
            failure_probability=0.0,
            factors=(self.factor, np.array([self.upper])),
            dual=np.concatenate([entries.ravel(), -weights / 2]),
            ray=None,
            method="weights",
            tol=self.tol,
            gap=np.nan,
            primal_residual=np.nan,
            dual_residual=np.nan,
            violation=np.nan,
        )


def entrywise_approximation(
    G: Any,
    rank: int,
    random_state: Seed = None,
    *,
    time_limit: float | None = None,
    verbose: bool | None = None,
) -> EntrywiseApproximation:
    """A matrix of rank at most ``rank`` that is close to G in every entry.

    The γ₂ factorization writes G as products of vectors of squared norm γ₂(G), so by Theorem
    1.2 an error of order γ₂(G)·√(log(2 + n/rank)/rank) is attainable for any rank of G.

    Parameters
    ----------
    G : real array-like or sparse matrix of shape (m, n)
    rank : int
    random_state : int, Generator or None
        Seed for `bipartite_reduction`.
    time_limit : float, optional
        Seconds, after which the best result so far is returned.
    verbose : bool, optional
        Whether to show progress.

    Returns
    -------
    EntrywiseApproximation

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps import sketch
    >>> result = sketch.entrywise_approximation(np.eye(100), 30, random_state=0)
    >>> round(result.gamma2, 2), result.error < 0.16
    (1.0, True)
    """
    G, deadline = validate_matrix(G, "G"), Deadline(time_limit)
    check_scalar(rank, "rank", Integral, min_val=1)
    gamma2 = gamma2_norm(G, 1e-3, deadline.remaining / 2, verbose=verbose)
    # The reduction depends on the products alone, and G has them without the solver's residual.
    A, B = (G, np.eye(G.shape[1])) if len(G) >= G.shape[1] else (np.eye(len(G)), G.T)
    left, right = bipartite_reduction(
        A, B, rank, random_state, time_limit=deadline.remaining, verbose=verbose
    )
    return EntrywiseApproximation(left, right, float(np.abs(left @ right.T - G).max()), gamma2.norm)
