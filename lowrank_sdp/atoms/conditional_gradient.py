"""Fully corrective conditional gradient with sliding."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.corrective import CustomCorrection, add_and_refit
from lowrank_sdp.atoms.parametric import ParametricAtoms
from lowrank_sdp.atoms.problem import PenalizedProblem, ResidualState, WorkLimit
from lowrank_sdp.atoms.protocol import Combination, Found
from lowrank_sdp.atoms.sliding import slide_atoms

#: Atoms whose violation of α is below this fraction of the largest are often side lobes.
_MIN_RELATIVE_VIOLATION = 0.3
_MAX_STALLED_ITERATIONS = 5  # rounds that improve neither the objective nor the gap
_COARSE_STEPS, _FINE_STEPS = 3, 30


class ConditionalGradient:
    """Minimize ½‖y − Φx‖² + α·‖x‖, using only a linear maximization oracle.

    Each round adds the atoms best aligned with the residual, refits every weight, and slides
    the atoms' parameters (Boyd, Schiebinger and Recht, *The alternating descent conditional
    gradient method*, 2017). Each call of `minimize` resumes from the previous iterate.
    """

    name = "conditional_gradient"
    max_iter = 5_000

    def __init__(self, start: Combination) -> None:
        self._current = start

    def get_combination(self) -> Combination:
        return self._current

    def minimize(
        self, problem: PenalizedProblem, tol: float, work_limit: WorkLimit
    ) -> ResidualState:
        if len(self._current.weights):  # a warm start may already have the full support
            no_atoms = Found(self._current.parameters[:0], np.zeros(0), problem.alpha)
            self._run_corrective_step(
                problem, no_atoms, problem.compute_residual(self._current), tol
            )
        min_gap, min_objective, stalled_count = np.inf, np.inf, 0
        while True:
            residual = problem.compute_residual(self._current)
            l1_norm = self._current.l1_norm
            found = problem.search_atoms(residual, self._current)
            state = ResidualState(residual, l1_norm, found.bound, found.failure_probability)
            gap = problem.compute_gap(state)
            objective = problem.compute_objective(residual, l1_norm)
            improved = gap < 0.9 * min_gap or objective < (1 - 1e-13) * min_objective
            stalled_count = 0 if improved else stalled_count + 1
            is_converging_slowly = min_gap / 2 < gap <= problem.atoms.least_gap / 5
            if (
                gap <= tol
                or is_converging_slowly
                or stalled_count >= _MAX_STALLED_ITERATIONS
                or work_limit.is_exhausted
            ):
                return state
            min_gap = min(gap, min_gap)
            min_objective = min(objective, min_objective)
            self._run_corrective_step(
                problem, _select_violating_atoms(problem, found), residual, tol
            )
            work_limit.record_steps(1, gap)

    def _run_corrective_step(
        self, problem: PenalizedProblem, found: Found, residual: Array, tol: float
    ) -> None:
        if isinstance(problem.atoms, CustomCorrection):
            corrected = problem.atoms.run_corrective_step(problem, self._current, found, tol)
            if corrected is not None:
                self._current = corrected
                return
        self._current = add_and_refit(problem, self._current, found, residual)
        if isinstance(problem.atoms, ParametricAtoms) or np.iscomplexobj(self._current.weights):
            # While the support is incomplete, accurate parameters are unnecessary.
            steps = _COARSE_STEPS if found.bound > 1.5 * problem.alpha else _FINE_STEPS
            self._current = slide_atoms(
                problem, self._current, tol=tol / 10, max_iter=steps
            ).combination


def _select_violating_atoms(problem: PenalizedProblem, found: Found) -> Found:
    violations = problem.atoms.compute_scores(found.alignments) - problem.alpha
    fraction = _MIN_RELATIVE_VIOLATION if isinstance(problem.atoms, ParametricAtoms) else 0.0
    keep = violations > fraction * violations.max(initial=0.0)
    return found._replace(parameters=found.parameters[keep], alignments=found.alignments[keep])
