"""Completion of one matrix: the convex solution, its refit, and the selection of α and rank."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.families.low_rank import LowRank
from lowrank_sdp.atoms.measurement import Entries, MeasurementOperator
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import Combination, Found
from lowrank_sdp.atoms.recovery import recover
from lowrank_sdp.atoms.result import Recovery
from lowrank_sdp.linalg.dense import inner
from lowrank_sdp.progress import Deadline

_ALPHA_PATH = 0.5 ** np.arange(1, 15)  # relative to the α at which the solution is zero
_PATH_TOL, _PATH_ROUNDS = 1e-2, 3
_MIN_IMPROVEMENT_RATIO = 0.98  # a smaller α must reduce the held-out error by this factor
_MAX_ERROR_RATIO = 1.1  # to the best refit; beyond it the convex solution will not overtake
_SMALL_ENTRY_COUNT = 30_000  # below it the held-out error is too noisy to stop at its first rise
_EXACT_ERROR = 1e-6  # a relative error at which the path stops
_MAX_REFITS = 6


class PenaltyChoice(NamedTuple):
    """An α, its solution on the training entries, and the rank to refit at, if any."""

    alpha: float
    start: Combination | None = None
    refit_rank: int | None = None
    #: The norm of the residual on the held-out entries.
    error: float = np.inf


@dataclass(frozen=True)
class Completion:
    """The nuclear-norm completion problem for the ``values`` at ``entries``."""

    entries: Entries
    values: Array
    rng: np.random.Generator
    deadline: Deadline

    @cached_property
    def family(self) -> LowRank:
        rows, columns = self.entries.signal_shape
        return LowRank((rows, columns))

    def solve(self, alpha: float, start: Combination | None, **options: Any) -> Recovery:
        options |= {"time_limit": self.deadline.remaining, "random_state": self.rng}
        return recover(self.entries, self.values, self.family, alpha, warm_start=start, **options)

    def refit(self, start: Combination, alpha: float) -> tuple[Combination, float]:
        """Refit at the same rank with a smaller α. Return the solution and that α.

        α is the ratio of the residual variance to the variance of Gaussian factors.
        """
        (rows, columns), rank = self.family.shape, len(start.weights)
        degrees_of_freedom = len(self.values) - rank * (rows + columns - rank)
        size = np.sqrt(rows * columns)
        no_atoms = Found(start.parameters[:0], np.zeros(0), 0.0)
        min_alpha = 1e-8 * alpha
        next_alpha = alpha / 4  # the first residual is mostly bias, not noise
        for _ in range(_MAX_REFITS if rank and degrees_of_freedom > 0 else 0):
            if self.deadline.expired or next_alpha > alpha / 1.5:
                break
            alpha = next_alpha
            start = self.family.run_corrective_step(
                replace(self._problem, alpha=alpha), start, no_atoms, _PATH_TOL
            )
            residual = self._problem.compute_residual(start)
            factor_variance = start.l1_norm / rank / size
            next_alpha = max(
                inner(residual, residual) / degrees_of_freedom / factor_variance, min_alpha
            )
        return start, alpha

    def select_penalty(self, held_out: "Completion", may_refit: bool) -> PenaltyChoice:
        """Halve α while that reduces the error on the ``held_out`` entries."""
        solution = Combination.empty()
        min_error = initial_error = previous_error = held_out._compute_error(solution)
        if not self.values.any():
            return PenaltyChoice(initial_error or 1.0, error=initial_error)
        best = PenaltyChoice(self._problem.compute_max_alpha())
        rank = 0
        remaining_stalls = 1 + (len(self.values) < _SMALL_ENTRY_COUNT)
        errors = {best.alpha: initial_error}
        for alpha in best.alpha * _ALPHA_PATH:
            result = self.solve(
                alpha, solution, tol=_PATH_TOL, max_iter=_PATH_ROUNDS, verbose=False
            )
            old_rank, previous_min_error = len(solution.weights), min_error
            solution = Combination(result.parameters, result.weights)
            has_grown = len(solution.weights) > old_rank
            error = errors[float(alpha)] = held_out._compute_error(solution)
            if error < min_error:
                best, min_error = PenaltyChoice(float(alpha), solution), error
            if may_refit and len(solution.weights) > rank:
                rank = _find_rank_gap(solution.weights, rank)
                refitted = self.refit(solution.take(np.arange(rank)), alpha)[0]
                if (refit_error := held_out._compute_error(refitted)) < min_error:
                    best = PenaltyChoice(float(alpha), solution, rank)
                    min_error = refit_error
            required_ratio = _MIN_IMPROVEMENT_RATIO if min_error < 0.9 * initial_error else 1.0
            # At constant rank the path is cheap, and a weak component may still appear.
            is_improving = error < required_ratio * previous_error and (
                not has_grown or error < _MAX_ERROR_RATIO * min_error
            )
            remaining_stalls -= not (
                min_error < required_ratio * previous_min_error or is_improving
            )
            if (
                not remaining_stalls
                or min_error <= _EXACT_ERROR * initial_error
                or self.deadline.expired
            ):
                break
            previous_error = error
        alpha = _interpolate_minimum(errors, best.alpha) if best.refit_rank is None else best.alpha
        return best._replace(alpha=alpha, error=min_error)

    @cached_property
    def _problem(self) -> PenalizedProblem:
        measurement = MeasurementOperator(self.entries, self.values, self.family.shape)
        return PenalizedProblem(self.family, measurement, self.values, 0.0, self.rng)

    def _compute_error(self, combination: Combination) -> float:
        return float(np.linalg.norm(self._problem.compute_residual(combination)))


def _interpolate_minimum(errors: dict[float, float], alpha: float) -> float:
    """The vertex of the parabola in log α through the minimum error and its two neighbors."""
    if not {alpha / 2, 2 * alpha} <= errors.keys():
        return alpha
    below = errors[alpha / 2] - errors[alpha]
    above = errors[2 * alpha] - errors[alpha]
    return alpha * 2 ** ((below - above) / (below + above) / 2) if below + above > 0 else alpha


def _find_rank_gap(values: Array, old_rank: int) -> int:
    """The rank at the largest gap among the new singular values, if over 2; else full rank."""
    ratios = values[old_rank:-1] / values[old_rank + 1 :]
    return old_rank + 1 + int(ratios.argmax()) if ratios.max(initial=0.0) > 2 else len(values)
