"""One pass over the solvers: verify each of their results, and return the first that holds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lowrank_sdp.model.form import Point
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import Solution, Status
from lowrank_sdp.model.verification import (
    infeasible_report,
    point_report,
    scaled_dual,
    scaled_point,
    to_solution,
    unbounded_report,
)
from lowrank_sdp.model.verifier import KKTVerifier
from lowrank_sdp.rank_reduction import extreme_point
from lowrank_sdp.solvers.choice import estimate_interior_point_seconds, plan
from lowrank_sdp.solvers.engine import Candidate, Claim, Engine, Infeasible, Settings, Unbounded
from lowrank_sdp.solvers.postsolve import (
    MAX_CHEAP_CONSTRAINT_COUNT,
    AssessedPoint,
    RankPolicy,
    generate_corrected_candidates,
    postsolve,
)
from lowrank_sdp.solvers.presolve import with_trace_as_cost
from lowrank_sdp.solvers.rays import generate_sparser_rays, sharpened

_MAX_CERTIFICATE_REFINEMENTS = 20
_MAX_ENTRY = 1e60  # beyond it, the verifier's squares could overflow
_DRIFT_RATIO = 1e4  # of the size of a point to that of the data
_MAX_STRICT_SECONDS = 0.25  # the estimated time of an interior-point solve
_MAX_STRICT_ORDER = 200


def solve_and_verify(
    problem: Problem, method: str, settings: Settings, policy: RankPolicy
) -> Solution:
    """An optimum that passes only by being accurate in the user's units, such as a value near
    zero, is solved again to full precision if the problem is small."""
    run = VerifiedRun(problem, settings, policy)
    solution = run.solve(method)
    if solution.status != Status.OPTIMAL or not _can_refine(problem, method, settings):
        return solution
    if not run.verifier.uses_user_units(run.result.assessment):
        return solution
    strict_run = VerifiedRun(problem, replace(settings, start=None), policy, is_strict=True)
    point, multipliers = run.result.point, run.result.assessment.dual.multipliers
    strict_error = strict_run.verifier.compute_residuals(point, multipliers).error
    if strict_error <= settings.tol:
        return solution
    if estimate_interior_point_seconds(problem.scaling.form) > _MAX_STRICT_SECONDS:
        return solution
    refined = strict_run.solve("interior_point")
    if refined.status in (Status.OPTIMAL, Status.INFEASIBLE, Status.UNBOUNDED):
        return refined
    if strict_run.result.assessment.error < strict_error:
        candidate = Candidate(strict_run.result.point, scaled_dual(problem, refined.dual))
        return run.verify_result(refined.method, candidate) or solution
    return solution


def _can_refine(problem: Problem, method: str, settings: Settings) -> bool:
    form = problem.form
    is_allowed = method in ("auto", "interior_point") and settings.max_iter is None
    return is_allowed and form.order <= _MAX_STRICT_ORDER and not settings.deadline.expired


class VerifiedRun:
    def __init__(
        self, problem: Problem, settings: Settings, policy: RankPolicy, is_strict: bool = False
    ) -> None:
        self.problem, self.settings, self.policy = problem, settings, policy
        self.verifier = KKTVerifier(problem.scaling, settings.tol, settings.deadline, is_strict)
        self.result: AssessedPoint  # behind the last solution that holds a point
        self._last_candidates: dict[str, Candidate] = {}
        self._best: tuple[float, str, Candidate] | None = None
        self._refinement_count = 0
        self._method = "auto"

    def solve(self, method: str) -> Solution:
        form, settings, self._method = self.verifier.form, self.settings, method
        if not self.problem.scaling.cost_norm:
            form = with_trace_as_cost(form)
        start = settings.start
        if start and start.dual.any() and (solution := self.verify_result("warm_start", start)):
            return solution
        for name, engine in plan(form, method, settings.deadline):
            for result in self._generate_results(engine, settings):
                if solution := self.verify_result(name, result) or self._repair(name, result):
                    return solution
            if solution := self._correct_feasibility(name):
                return solution
            if settings.deadline.expired:
                break
            settings = replace(settings, start=self._last_candidates.get(name, settings.start))
        return self._select_best_effort()

    def _generate_results(self, engine: Engine, settings: Settings) -> Iterator[Claim]:
        """A numerical breakdown ends one solver, and the next one takes over."""
        try:
            yield from engine(settings)
        except np.linalg.LinAlgError:
            return
        except MemoryError:
            if not self._last_candidates:
                raise

    def verify_result(self, name: str, result: Claim) -> Solution | None:
        """The solution, if the solver's result is true."""
        verifier, tol = self.verifier, self.settings.tol
        if isinstance(result, Infeasible):
            report = infeasible_report(self.problem, verifier, result.dual)
            if report is None:
                return None
            return to_solution(self.problem, report, verifier.form.origin(), result.dual, name, tol)
        if isinstance(result, Unbounded):
            return self._verify_unbounded(name, result.ray)
        sizes = (np.abs(array).max(initial=0.0) for array in (*result.point, result.dual))
        if not all(size < _MAX_ENTRY for size in sizes):
            return None
        form = verifier.form
        if not (form.rhs.any() or form.soft.any() or form.below_identity):
            # The optimum is the origin, and no iterate is near it relative to its own size.
            result = result._replace(point=form.origin())
        self._last_candidates[name] = result
        assessed = self._assess(result)
        if assessed.assessment.error <= tol:
            assessed = postsolve(verifier, assessed, self.policy)
        if (error := assessed.assessment.error) <= tol:
            return self._build_solution(name, assessed)
        if self._best is None or error < self._best[0]:
            self._best = error, name, result
        return None

    def _assess(self, candidate: Candidate) -> AssessedPoint:
        verifier, point = self.verifier, candidate.point
        assessment = verifier.compute_residuals(*candidate, require_finite_bound=False)
        size, form = assessment.primal.variable_sizes.max(initial=0.0), verifier.form
        has_drifted = size > _DRIFT_RATIO * form.rhs_size and assessment.error > verifier.tol
        if has_drifted and form.n_rows <= MAX_CHEAP_CONSTRAINT_COUNT:
            # Interior points drift along recession directions of zero cost; extreme points do not.
            with np.errstate(all="ignore"):
                point = extreme_point(form, point, self.settings.deadline)
            assessment = verifier.compute_residuals(point, candidate.dual, False)
        return AssessedPoint(point, assessment)

    def _repair(self, name: str, result: Claim) -> Solution | None:
        """A rejected result may be near a true one."""
        form = self.verifier.form
        if isinstance(result, Candidate):
            return None
        repairs = list(generate_sparser_rays(result))
        can_refine = self._refinement_count < _MAX_CERTIFICATE_REFINEMENTS
        if can_refine and (refined := sharpened(form, result)):
            self._refinement_count += 1
            repairs += [refined, *generate_sparser_rays(refined)]
        return next(filter(None, (self.verify_result(name, ray) for ray in repairs)), None)

    def _correct_feasibility(self, name: str) -> Solution | None:
        """A solver may stall with the right multipliers and a residual a little above ``tol``."""
        verifier, candidate = self.verifier, self._last_candidates.get(name)
        if candidate is None or self.settings.max_iter or self.settings.deadline.expired:
            return None
        # A Gauss-Newton step costs as much as an interior-point iteration, and more than others.
        if name != "interior_point" and not verifier.primal_distance.is_step_cheap:
            return None
        assessed = AssessedPoint(candidate.point, verifier.compute_residuals(*candidate))
        for corrected in generate_corrected_candidates(verifier, assessed):
            if solution := self.verify_result(name, corrected):
                return solution
        self._last_candidates[name] = candidate
        return None

    def _verify_unbounded(self, name: str, ray: Point) -> Solution | None:
        """A recession direction shows unboundedness only once a feasible point is known."""
        if not self.verifier.verify_recession_direction(ray):
            return None
        problem, tol = self.problem, self.settings.tol
        hard_rows = np.flatnonzero(~problem.form.soft)
        feasibility_form = problem.form.take_rows(hard_rows).with_cost_times(0)
        feasibility_problem = Problem.from_form(feasibility_form, problem.blocks)
        settings = replace(self.settings, start=None)
        feasible = VerifiedRun(feasibility_problem, settings, self.policy).solve(self._method)
        dual = np.zeros(problem.form.n_rows)
        if feasible.status == Status.INFEASIBLE:
            dual[hard_rows] = feasible.dual
            return self.verify_result(name, Infeasible(problem.scaling.scale_dual(dual)))
        point = scaled_point(problem, feasible.factors)
        if not (report := unbounded_report(problem, self.verifier, point, ray)):
            return None
        solution = to_solution(problem, report, point, dual, name, tol)
        return replace(solution, ray=problem.split(problem.scaling.unscale(ray)))

    def _build_solution(self, name: str, assessed: AssessedPoint) -> Solution:
        self.result, (point, assessment), tol = assessed, assessed, self.settings.tol
        report = point_report(self.problem, assessment, tol)
        if self.settings.deadline.expired and report.status != Status.OPTIMAL:
            report = replace(report, status=Status.TIME_LIMIT)
        return to_solution(self.problem, report, point, assessment.dual.multipliers, name, tol)

    def _select_best_effort(self) -> Solution:
        form = self.verifier.form
        candidates = list(self._last_candidates.items())
        if self._best and all(self._best[2] is not candidate for _, candidate in candidates):
            candidates.append(self._best[1:])
        candidates = candidates or [("none", Candidate(form.origin(), np.zeros(form.n_rows)))]
        assessments = [self.verifier.compute_residuals(*candidate) for _, candidate in candidates]
        best = min(range(len(candidates)), key=lambda index: assessments[index].error)
        name, candidate = candidates[best]
        assessed = AssessedPoint(candidate.point, assessments[best])
        return self._build_solution(name, postsolve(self.verifier, assessed, self.policy))
