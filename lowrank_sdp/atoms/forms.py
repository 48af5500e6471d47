"""The three forms of recovery, each as a sequence of penalized problems."""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse.linalg import lsmr

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.parametric import ParametricAtoms
from lowrank_sdp.atoms.problem import PenalizedProblem, ResidualState, WorkLimit
from lowrank_sdp.atoms.protocol import Combination
from lowrank_sdp.linalg.dense import adjoint, inner

_MAX_STAGES = 200
_INITIAL_PENALTY = 0.1  # relative to the α above which x = 0, as are the next two
_RANGE_CHECK_PENALTY = 1e-4  # a feasible problem rarely requires a smaller α
_MIN_PENALTY = 1e-13  # below it, rounding error dominates the residual
_FAST_PENALTY_REDUCTION = 10  # applied to α once the support is complete
_SMALL_SIGNAL_SIZE = 100_000  # of a dense signal
_RESIDUAL_MARGIN = 5  # the residual is this far below tol, so negligible atoms can be dropped
_ORTHOGONALITY_TOLERANCE = 1e-9  # on the dual norm of Φᴴq, relative to that of Φᴴy
_MIN_INFEASIBLE_BOUND = 1e6  # on the norm, relative to the bound from q = y
#: A constrained objective can be zero, so its gap is relative to at least this times ½‖y‖².
OBJECTIVE_FLOOR = 1e-6


class Solver(Protocol):
    name: str
    max_iter: int

    def minimize(
        self, problem: PenalizedProblem, tol: float, work_limit: WorkLimit
    ) -> ResidualState: ...

    def get_combination(self) -> Combination: ...


class SolverResult(NamedTuple):
    """A point, and a dual vector q with a bound on the dual norm of Φᴴq."""

    combination: Combination
    dual: Array
    dual_norm: float
    failure_probability: float = 0.0
    is_infeasible: bool = False


def solve_penalized(
    solver: Solver, problem: PenalizedProblem, tol: float, work_limit: WorkLimit
) -> SolverResult:
    """Minimize ½‖y − Φx‖² + α·‖x‖."""
    state = solver.minimize(problem, 0.9 * tol, work_limit)
    return _create_result(solver.get_combination(), state, problem.compute_dual_scale(state))


def solve_exact(
    solver: Solver, problem: PenalizedProblem, tol: float, work_limit: WorkLimit
) -> SolverResult:
    """Minimize ‖x‖ subject to Φx = y, by the method of multipliers.

    Any q bounds the norm by ⟨q,y⟩/‖Φᴴq‖*, and one with ‖Φᴴq‖* = 0 proves infeasibility.
    """
    transform = problem.measurement.compute_orthonormalizer(problem.y, 0.8 * _RESIDUAL_MARGIN)
    if transform is None:
        return _run_multiplier_method(solver, problem, tol, work_limit)
    transformed = replace(
        problem,
        measurement=problem.measurement.premultiply(transform),
        y=transform @ problem.y,
        column_cache={},
    )
    solver_result = _run_multiplier_method(solver, transformed, tol, work_limit)
    return solver_result._replace(dual=adjoint(transform) @ solver_result.dual)


def _run_multiplier_method(
    solver: Solver, problem: PenalizedProblem, tol: float, work_limit: WorkLimit
) -> SolverResult:
    y = problem.y
    y_norm = np.linalg.norm(problem.y)
    max_alpha = problem.compute_max_alpha()
    if max_alpha <= 0:
        return SolverResult(Combination.empty(), y, max_alpha, is_infeasible=bool(y_norm))
    alpha = _INITIAL_PENALTY * max_alpha
    multipliers = np.zeros_like(y)
    relative_residual = 1.0
    error = 1.0
    if isinstance(problem.atoms, ParametricAtoms):  # Newton's method tolerates a small α
        alpha /= 3
    is_range_checked = False
    for _ in range(_MAX_STAGES):
        stage = replace(problem, y=y + alpha * multipliers, alpha=alpha)
        n_iter = work_limit.n_iter
        stage_tol = max(0.03 * min(error, relative_residual), 0.1 * tol)
        state = solver.minimize(stage, stage_tol, work_limit)
        previous_residual = relative_residual
        relative_residual = float(np.linalg.norm(state.residual - alpha * multipliers) / y_norm)
        multipliers = state.residual / alpha
        y_alignment = inner(state.residual, y)
        if relative_residual > tol and _proves_infeasibility(
            y, state.residual, state.dual_norm, max_alpha
        ):
            result = _create_result(Combination.empty(), state, 1 / alpha)
            return result._replace(is_infeasible=True)
        bound = y_alignment / state.dual_norm if state.dual_norm > 0 else 0.0
        gap = abs(state.l1_norm - bound) / (max(state.l1_norm, bound) or 1.0)
        error = max(
            _RESIDUAL_MARGIN * relative_residual,
            gap if gap > 0.9 * problem.atoms.least_gap else 0.0,
        )
        if error <= 0.9 * tol or work_limit.is_exhausted or alpha < _MIN_PENALTY * max_alpha:
            break
        if relative_residual > max(0.3 * previous_residual, 0.5 * tol / _RESIDUAL_MARGIN):
            alpha /= 5
        elif work_limit.n_iter == n_iter and _RESIDUAL_MARGIN * relative_residual > tol:
            alpha /= _FAST_PENALTY_REDUCTION
        if alpha < _RANGE_CHECK_PENALTY * max_alpha and not is_range_checked:
            is_range_checked = True
            if certificate := _find_range_certificate(problem, tol, max_alpha):
                return certificate
    dual_scale = 1 / (state.dual_norm if bound else alpha)
    return _create_result(solver.get_combination(), state, dual_scale)


def solve_constrained(
    solver: Solver, problem: PenalizedProblem, radius: float, tol: float, work_limit: WorkLimit
) -> SolverResult:
    """Minimize ½‖y − Φx‖² subject to ‖x‖ ≤ radius, by finding the α whose solution has that norm.

    The norm falls as α grows, piecewise linearly for a polytope, so secant steps find it.
    """
    y, max_alpha = problem.y, problem.compute_max_alpha()
    if max_alpha <= 0 or radius == 0:
        return SolverResult(Combination.empty(), y, max_alpha)
    floor = OBJECTIVE_FLOOR * inner(y, y) / 2
    path, alpha, stage_tol = [(max_alpha, 0.0)], 0.3 * max_alpha, 1e-3
    for _ in range(_MAX_STAGES):
        stage = replace(problem, alpha=alpha)
        state = solver.minimize(stage, stage_tol, work_limit)
        shrink_factor = radius / max(state.l1_norm, radius)
        residual = y - shrink_factor * (y - state.residual)
        objective = inner(residual, residual) / 2
        bound = compute_constrained_bound(y, state.residual, state.dual_norm, radius)
        gap = objective - bound
        target_gap = 0.9 * max(tol, problem.atoms.least_gap) * max(objective, floor)
        if gap <= target_gap or work_limit.is_exhausted or alpha < _MIN_PENALTY * max_alpha:
            break
        scale = stage.compute_objective(state.residual, state.l1_norm)
        complementarity = alpha * abs(radius - state.l1_norm)
        required_tol = max(0.3 * target_gap, 0.01 * min(gap, complementarity)) / scale
        if bound or state.l1_norm > radius:  # otherwise the objective may be 0, with bound 0
            stage_tol = max(min(stage_tol, required_tol), 1e-14)
        path.append((alpha, state.l1_norm))
        alpha = _compute_next_alpha(path, radius)
    parameters, weights = solver.get_combination()
    return _create_result(Combination(parameters, shrink_factor * weights), state, 1.0)


def compute_constrained_bound(y: Array, dual: Array, dual_norm: float, radius: float) -> float:
    """The maximum of ⟨q,y⟩ − ½‖q‖² − radius·‖Φᴴq‖* over non-negative multiples q of ``dual``."""
    slope = inner(dual, y) - radius * max(dual_norm, 0.0)
    return slope**2 / inner(dual, dual) / 2 if slope > 0 else 0.0


def _compute_next_alpha(path: list[tuple[float, float]], radius: float) -> float:
    """A safeguarded secant step on the ``path`` of pairs (α, norm)."""
    (previous_alpha, previous_norm), (last_alpha, last_norm) = path[-2:]
    alpha_change = last_alpha - previous_alpha
    slope = (last_norm - previous_norm) / alpha_change if alpha_change else 0.0
    if slope < 0:
        next_alpha = last_alpha + (radius - last_norm) / slope
    else:
        next_alpha = last_alpha * (0.5 if last_norm < radius else 2)
    # Older points were solved less accurately, so only the recent ones bracket the root.
    low = max((alpha for alpha, norm in path[-4:] if norm > radius), default=0.0)
    high = min((alpha for alpha, norm in path[-4:] if norm <= radius), default=path[0][0])
    if low < high and not low <= next_alpha <= high:
        next_alpha = (low + high) / 2 if low else 0.0
    return max(next_alpha, last_alpha / 10)


def _proves_infeasibility(y: Array, q: Array, dual_norm: float, max_alpha: float) -> bool:
    """Whether ⟨q,y⟩ > 0 and ‖Φᴴq‖* = 0 up to rounding. ``max_alpha`` is ‖Φᴴy‖*.

    A large bound alone is insufficient: an ill-conditioned Φ can require a large x.
    """
    y_alignment = inner(q, y)
    y_norm = np.linalg.norm(y)
    relative_alignment = max(dual_norm, 0.0) / max_alpha
    return bool(
        relative_alignment * y_norm <= _ORTHOGONALITY_TOLERANCE * np.linalg.norm(q)
        and y_alignment > _MIN_INFEASIBLE_BOUND * relative_alignment * y_norm**2
    )


def _find_range_certificate(
    problem: PenalizedProblem, tol: float, max_alpha: float
) -> SolverResult | None:
    """The least-squares residual, if it proves that y is outside the range of Φ."""
    operator = problem.measurement.operator
    max_size = max(10 * len(problem.y), _SMALL_SIGNAL_SIZE)
    if operator is None or problem.measurement.size > max_size:
        return None
    residual = problem.y
    for _ in range(2):  # the second pass removes the rounding of the first
        solution = lsmr(operator, residual, atol=1e-15, btol=1e-15, maxiter=1000)[0]
        residual = residual - problem.measurement.apply(solution)
    if np.linalg.norm(residual) <= tol * np.linalg.norm(problem.y):
        return None
    found = replace(problem, alpha=np.inf).search_atoms(residual, Combination.empty())
    if not _proves_infeasibility(problem.y, residual, found.bound, max_alpha):
        return None
    return SolverResult(Combination.empty(), residual, found.bound, found.failure_probability, True)


def _create_result(combination: Combination, state: ResidualState, scale: float) -> SolverResult:
    dual, dual_norm = scale * state.residual, scale * state.dual_norm
    return SolverResult(combination, dual, dual_norm, state.failure_probability)
