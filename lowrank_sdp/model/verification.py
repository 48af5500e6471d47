"""`verify`, and the verifier's findings in the user's units."""

from dataclasses import replace

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.model.form import Point, compute_face_dimension
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.ray_verification import Evidence
from lowrank_sdp.model.solution import Report, Solution, Status
from lowrank_sdp.model.verifier import Assessment, KKTVerifier
from lowrank_sdp.parameters import fraction


@one_blas_thread()
def verify(problem: Problem, solution: Solution, tol: float | None = None) -> Report:
    """Recompute the status, objective, bound and residuals of ``solution`` from the data.

    Only its factors, multipliers and ray are believed. ``tol`` defaults to the solution's own.
    """
    if not isinstance(solution, Solution):
        raise TypeError(f"verify takes a Solution, got {type(solution).__name__}.")
    verifier = KKTVerifier(problem.scaling, solution.tol if tol is None else fraction("tol", tol))
    point, dual = scaled_point(problem, solution.factors), scaled_dual(problem, solution.dual)
    report = None
    if solution.status == Status.INFEASIBLE:
        report = infeasible_report(problem, verifier, dual)
    elif solution.ray is not None:
        report = unbounded_report(problem, verifier, point, scaled_point(problem, solution.ray))
    return report or point_report(problem, verifier.assess_point(point, dual), verifier.tol)


def scaled_point(problem: Problem, factors: tuple[Array, ...]) -> Point:
    arrays = [numbers(factor, "A factor", allow_complex=True) for factor in factors]
    return problem.scaling.scale(problem.join(arrays))


def scaled_dual(problem: Problem, dual: Array) -> Array:
    if np.shape(dual) != (problem.form.n_rows,):
        raise ValueError(f"{np.size(dual)} multipliers do not fit the rows of {problem!r}.")
    return problem.scaling.scale_dual(problem.sign * numbers(dual, "dual"))


def to_solution(
    problem: Problem, report: Report, point: Point, dual: Array, method: str, tol: float
) -> Solution:
    """``point`` and ``dual`` are in equilibrated units."""
    return Solution(
        **vars(report),
        factors=problem.split(problem.scaling.unscale(point)),
        dual=problem.sign * problem.scaling.unscale_dual(dual),
        method=method,
        tol=tol,
        meets_rank_bound=compute_face_dimension(problem.form, point) <= problem.form.n_rows,
    )


def point_report(problem: Problem, assessment: Assessment, tol: float) -> Report:
    primal, dual, unit = assessment.primal, assessment.dual, problem.sign / problem.scaling.cost
    return Report(
        status=Status.OPTIMAL if assessment.error <= tol else Status.INACCURATE,
        objective=float(unit * primal.objective) + 0.0,
        bound=float(unit * dual.bound) + 0.0,
        bound_kind=dual.kind,
        failure_probability=dual.failure_probability,
        gap=float(assessment.gap),
        primal_residual=primal.residual,
        dual_residual=float(dual.residual),
        violation=_largest_violation(problem, primal.violations),
    )


def infeasible_report(problem: Problem, verifier: KKTVerifier, dual: Array) -> Report | None:
    evidence = verifier.verify_farkas_certificate(dual)
    return evidence and _infinite_report(Status.INFEASIBLE, problem.sign * np.inf, evidence)


def unbounded_report(
    problem: Problem, verifier: KKTVerifier, point: Point, ray: Point
) -> Report | None:
    primal = verifier.compute_primal_residuals(point)
    evidence = verifier.verify_recession_direction(ray)
    if not (evidence and verifier.is_feasible(point, primal)):
        return None
    report = _infinite_report(Status.UNBOUNDED, -problem.sign * np.inf, evidence)
    violation = _largest_violation(problem, primal.violations)
    return replace(report, primal_residual=primal.residual, violation=violation)


def _largest_violation(problem: Problem, violations: Array) -> float:
    return float(np.abs(violations / problem.scaling.rows).max(initial=0.0))


def _infinite_report(status: Status, value: float, evidence: Evidence) -> Report:
    return Report(
        status=status,
        objective=value,
        bound=value,
        bound_kind=evidence.kind,
        failure_probability=evidence.failure_probability,
        gap=0.0,
        primal_residual=np.inf,
        dual_residual=np.inf,
        violation=np.inf,
    )
