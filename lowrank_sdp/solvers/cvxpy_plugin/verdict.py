"""Solve a conic program by one of its reductions, and verify the result against the program."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cvxpy.settings as keys
import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import BoundKind, Solution, Status
from lowrank_sdp.model.verification import verify
from lowrank_sdp.progress import Deadline
from lowrank_sdp.solvers.cvxpy_plugin.ceilings import CeilingRoute, paired_cones
from lowrank_sdp.solvers.cvxpy_plugin.conic import Conic
from lowrank_sdp.solvers.cvxpy_plugin.routes import DualRoute, PrimalRoute
from lowrank_sdp.solvers.driver import solve

Route = PrimalRoute | DualRoute

_INACCURATE_TOL = 1e-4  # a feasible point that passes at this tol is `optimal_inaccurate`
_RESIDUAL_MARGIN = 10  # the model's scales differ from those of its reduction
# Another reduction is tried if it is this small, or after an error if within this size ratio.
_SMALL_SIZE, _MAX_SIZE_RATIO = 200, 2


@dataclass(frozen=True, kw_only=True)
class ModelSolution(Solution):
    """The solution of a reduction. ``model_bound`` is that of the model, as a minimization."""

    model_bound: float


class Verdict(NamedTuple):
    status: str  # cvxpy's
    variables: Array
    multipliers: Array
    solution: ModelSolution


def solve_conic(conic: Conic, options: dict[str, Any]) -> Verdict:
    deadline = Deadline(options.get("time_limit"))
    verdicts: list[Verdict] = []
    for route in _generate_routes(conic):
        if route.size > _SMALL_SIZE and any(v.status != keys.SOLVER_ERROR for v in verdicts):
            break
        verdicts.append(_solve_route(conic, route, options, deadline))
        if verdicts[-1].status not in (keys.OPTIMAL_INACCURATE, keys.SOLVER_ERROR):
            break
    if verdicts[-1].status in (keys.USER_LIMIT, keys.SOLVER_ERROR):
        return next((v for v in verdicts if v.status == keys.OPTIMAL_INACCURATE), verdicts[-1])
    return verdicts[-1]


def _generate_routes(conic: Conic) -> Iterator[Route]:
    """The smallest first, by constraints plus free variables. Squares need a primal route."""
    pairs = paired_cones(conic)
    primal = CeilingRoute(conic, pairs) if pairs else PrimalRoute(conic)
    routes: list[Route] = [primal] if conic.n_squares else [primal, DualRoute(conic)]
    first, *others = sorted(routes, key=lambda route: route.size)
    yield first
    if primal.has_shifted_variables:
        others.append(PrimalRoute(conic, allow_shifts=False))
    for route in sorted(others, key=lambda route: route.size):
        if route.size <= max(_SMALL_SIZE, _MAX_SIZE_RATIO * first.size):
            yield route


def _solve_route(
    conic: Conic, route: Route, options: dict[str, Any], deadline: Deadline
) -> Verdict:
    def solve_in_time(problem: Problem) -> Solution:
        remaining: dict[str, Any] = {"time_limit": deadline.remaining}
        return solve(problem, **options | remaining)

    problem = route.problem()
    solution = solve_in_time(problem)
    if isinstance(route, DualRoute) and solution.status == Status.INFEASIBLE:
        # The model has a recession direction. It is unbounded if it is feasible without its cost.
        direction_kind, route = solution.bound_kind, DualRoute(replace(conic, c=0 * conic.c))
        solution = solve_in_time(route.problem())
        statuses = {Status.OPTIMAL: keys.UNBOUNDED, Status.UNBOUNDED: keys.INFEASIBLE}
        status = statuses.get(solution.status, keys.INFEASIBLE_OR_UNBOUNDED)
        if status != keys.INFEASIBLE:
            solution = replace(solution, bound_kind=direction_kind)
    else:
        status = _select_status(route, problem, solution)
    bound = np.inf if status == keys.INFEASIBLE else -np.inf
    if status not in keys.INF_OR_UNB:
        bound = route.compute_bound(problem, solution)
        if isinstance(route, DualRoute):  # the model's bound rests on a point feasible only to tol
            solution = replace(solution, bound_kind=BoundKind.APPROXIMATE)
    model_solution = ModelSolution(**vars(solution), model_bound=float(bound))
    return Verdict(status, route.variables(solution), route.multipliers(solution), model_solution)


def _is_gap_resolved(route: Route, problem: Problem, solution: Solution) -> bool:
    """Shifted variables inflate the rounding error, within which an objective counts as zero."""
    if isinstance(route, DualRoute) or not route.has_shifted_variables:
        return True
    value = route.conic.objective(route.variables(solution))
    gap = abs(value - route.compute_bound(problem, solution))
    return gap <= _RESIDUAL_MARGIN * solution.tol * max(abs(value), 1.0)


def _select_status(route: Route, problem: Problem, solution: Solution) -> str:
    if solution.status == Status.TIME_LIMIT:
        return keys.USER_LIMIT
    if solution.status == Status.INFEASIBLE:
        return keys.INFEASIBLE
    if solution.status == Status.UNBOUNDED and isinstance(route, DualRoute):
        return keys.INFEASIBLE
    if not route.compute_model_residual(solution) <= _RESIDUAL_MARGIN * solution.tol:
        return keys.SOLVER_ERROR
    if solution.status == Status.OPTIMAL and not _is_gap_resolved(route, problem, solution):
        return keys.SOLVER_ERROR
    if solution.status != Status.INACCURATE:
        return keys.OPTIMAL if solution.status == Status.OPTIMAL else keys.UNBOUNDED
    tol = max(_INACCURATE_TOL, solution.tol)
    report = verify(problem, solution, tol)
    is_exactly_feasible = isinstance(route, DualRoute) and report.dual_residual == 0
    is_near_bound = max(report.gap, report.primal_residual) <= tol
    is_usable = report.status == Status.OPTIMAL or (is_exactly_feasible and is_near_bound)
    return keys.OPTIMAL_INACCURATE if is_usable else keys.SOLVER_ERROR
