"""The class that cvxpy calls."""

import time
from typing import Any, NamedTuple

import cvxpy as cp
import cvxpy.settings as keys
from cvxpy.constraints import PSD, SOC, NonNeg, Zero
from cvxpy.reductions.solution import Solution as CvxpySolution
from cvxpy.reductions.solution import failure_solution
from cvxpy.reductions.solvers.conic_solvers.conic_solver import ConicSolver
from cvxpy.reductions.solvers.utilities import extract_dual_value, get_dual_values

from lowrank_sdp.arrays import Array
from lowrank_sdp.solvers.cvxpy_plugin.conic import Conic, Dimensions
from lowrank_sdp.solvers.cvxpy_plugin.verdict import ModelSolution, solve_conic


class _Result(NamedTuple):
    status: str
    objective: float
    variables: Array
    multipliers: Array
    attributes: dict[str, Any]


class CvxpySolver(ConicSolver):
    """``problem.solve(solver=CvxpySolver(tol=..., time_limit=...))``.

    Keywords go to `solve`. So do those given to cvxpy's ``solve`` that are not its own, as
    ``method`` is.
    ``problem.solver_stats.extra_stats`` is the `Solution`.

    Examples
    --------
    >>> import cvxpy as cp
    >>> X = cp.Variable((3, 3), PSD=True)
    >>> problem = cp.Problem(cp.Minimize(cp.sum(X)), [cp.diag(X) == 1, X[0, 1] == 0])
    >>> round(float(problem.solve(solver=CvxpySolver())), 4)
    0.1716
    """

    SUPPORTED_CONSTRAINTS: Any = [Zero, NonNeg, SOC, PSD]  # noqa: RUF012  (cvxpy's interface)

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self.options = options

    def name(self) -> str:
        return "LOWRANK_SDP"

    def import_solver(self) -> None:
        """It is this package."""

    def cite(self, data: Any) -> str:
        return ""

    def supports_quad_obj(self) -> bool:
        return True

    def apply(self, problem: Any) -> tuple[Any, Any]:
        data, inverse_data = super().apply(problem)
        return data | {keys.OFFSET: float(inverse_data[keys.OFFSET])}, inverse_data

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> _Result:
        started, given = time.perf_counter(), data[self.DIMS]
        matrices = data[keys.PARAM_PROB].constr_map[PSD]
        batches = [(constraint.num_cones(), constraint.shape[-1]) for constraint in matrices]
        dims = Dimensions(given.zero, given.nonneg, given.soc, batches)
        options = {"verbose": verbose or None} | self.options | solver_opts
        options.pop("use_quad_obj", None)
        arrays = data[keys.C], data.get(keys.P), data[keys.A], data[keys.B]
        conic, to_own = Conic.of(*arrays, dims, data[keys.OFFSET])
        status, x, own_multipliers, solution = solve_conic(conic, options)
        multipliers = to_own.transposed().apply(own_multipliers, len(data[keys.B]))
        attributes = {keys.SOLVE_TIME: time.perf_counter() - started, keys.EXTRA_STATS: solution}
        return _Result(status, conic.objective(x), x, multipliers, attributes)

    def invert(self, solution: _Result, inverse_data: Any) -> CvxpySolution:
        status, objective, variables, multipliers, attributes = solution
        constraints = inverse_data[self.EQ_CONSTR] + inverse_data[self.NEQ_CONSTR]
        duals = get_dual_values(multipliers, _dual_value, constraints)
        if status not in keys.SOLUTION_PRESENT:
            return failure_solution(status, attributes, duals if status == keys.INFEASIBLE else {})
        return CvxpySolution(
            status, objective, {inverse_data[self.VAR_ID]: variables}, duals, attributes
        )


def _dual_value(multipliers: Array, offset: int, constraint: Any) -> tuple[Any, int]:
    value, offset = extract_dual_value(multipliers, offset, constraint)
    is_batch = isinstance(constraint, PSD) and len(constraint.shape) > 2
    return value.reshape(constraint.shape, order="F") if is_batch else value, offset


def get_cvxpy_bound(problem: cp.Problem) -> float:
    """Return the dual bound of a model that `CvxpySolver` has solved.

    Parameters
    ----------
    problem : cvxpy.Problem

    Returns
    -------
    float
        In the sign and units of ``problem.value``: a lower bound for ``Minimize`` and an upper one
        for ``Maximize``. ``problem.solver_stats.extra_stats.bound_kind`` says what it rests on.

    Examples
    --------
    >>> X = cp.Variable((2, 2), PSD=True)
    >>> problem = cp.Problem(cp.Maximize(5 + X[0, 1]), [cp.diag(X) == 1])
    >>> _ = problem.solve(solver=CvxpySolver())
    >>> round(get_cvxpy_bound(problem), 4)
    6.0
    """
    if not isinstance(problem, cp.Problem):
        raise TypeError(f"get_cvxpy_bound takes a cvxpy Problem, got {type(problem).__name__}.")
    solution = getattr(problem.solver_stats, "extra_stats", None)
    if not isinstance(solution, ModelSolution):
        raise ValueError("get_cvxpy_bound requires a problem last solved with CvxpySolver.")
    is_maximization = isinstance(problem.objective, cp.Maximize)
    return -solution.model_bound if is_maximization else solution.model_bound
