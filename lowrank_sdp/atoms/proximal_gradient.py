"""Accelerated proximal gradient."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.problem import PenalizedProblem, ResidualState, WorkLimit
from lowrank_sdp.atoms.protocol import Combination, Query, Shrinkage
from lowrank_sdp.linalg.dense import inner

_STEPS_PER_CHECK = 8
_MAX_STALLED_ITERATIONS = 100  # checks that improve neither the objective nor the gap
#: Near a structured solution the curvature is far below ‖Φ‖², so the step size may grow.
_STEP_GROWTH = 1.1


class _Iterate(NamedTuple):
    """A point with y − Φx and Φᴴ(y − Φx). All are extrapolated, which saves two products."""

    latent: Array
    residual: Array
    negative_gradient: Array


class ProximalGradient:
    """Minimize ½‖y − Φx‖² + α·‖x‖ by gradient steps and shrinkage.

    FISTA (Beck and Teboulle, 2009) with backtracking and adaptive restarts (O'Donoghue and
    Candès, 2015). Each call of `minimize` resumes from the previous iterate.
    """

    name = "proximal_gradient"
    max_iter = 100_000

    def __init__(self, shrinkage: Shrinkage, start: Array) -> None:
        self._shrinkage = shrinkage
        self._latent = shrinkage.to_latent(start)
        self._step, self._l1_norm = 0.0, 0.0

    def get_combination(self) -> Combination:
        return self._shrinkage.decompose(self._latent)

    def minimize(
        self, problem: PenalizedProblem, tol: float, work_limit: WorkLimit
    ) -> ResidualState:
        current = previous = self._create_iterate(
            problem, self._latent, self._compute_residual(problem, self._latent)
        )
        self._step = self._step or self._estimate_step_size(problem, current.negative_gradient)
        momentum, steps, stalled_count = 1.0, 1, 0
        min_gap, min_objective = np.inf, np.inf
        while True:
            for _ in range(steps):
                next_momentum = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
                extrapolated = _extrapolate_iterate(
                    current, previous, (momentum - 1) / next_momentum
                )
                previous = current
                current = self._take_proximal_step(problem, extrapolated)
                restart_indicator = inner(
                    extrapolated.latent - current.latent, current.latent - previous.latent
                )
                momentum = 1.0 if restart_indicator > 0 else next_momentum
            self._latent, state = current.latent, self._compute_state(problem, current.residual)
            gap = problem.compute_gap(state)
            objective = problem.compute_objective(state.residual, state.l1_norm)
            work_limit.record_steps(steps, gap)
            improved = gap < 0.9 * min_gap or objective < (1 - 1e-13) * min_objective
            stalled_count = 0 if improved else stalled_count + 1
            if gap <= tol or stalled_count >= _MAX_STALLED_ITERATIONS or work_limit.is_exhausted:
                return state
            min_gap = min(gap, min_gap)
            min_objective = min(objective, min_objective)
            steps = min(_STEPS_PER_CHECK, work_limit.max_iter - work_limit.n_iter)

    def _take_proximal_step(self, problem: PenalizedProblem, start: _Iterate) -> _Iterate:
        rounding = 1e-28 * inner(problem.y, problem.y)
        while True:
            step = self._step
            latent, l1_norm = self._shrinkage.shrink(
                start.latent + step * start.negative_gradient, step * problem.alpha
            )
            residual = self._compute_residual(problem, latent)
            move = latent - start.latent
            residual_change = residual - start.residual
            squared_length = inner(move, move)
            curvature = inner(residual_change, residual_change)
            if step * (curvature - rounding) <= squared_length * (1 + 1e-9) or not squared_length:
                self._step *= _STEP_GROWTH if 0 < 1.5 * step * curvature < squared_length else 1.0
                self._l1_norm = l1_norm
                return self._create_iterate(problem, latent, residual)
            self._step = min(0.7 * step, squared_length / curvature)

    def _estimate_step_size(self, problem: PenalizedProblem, direction: Array) -> float:
        residual_change = problem.measurement.apply(self._shrinkage.to_signal(direction))
        return (
            inner(direction, direction) / inner(residual_change, residual_change)
            if residual_change.any()
            else 1.0
        )

    def _compute_residual(self, problem: PenalizedProblem, latent: Array) -> Array:
        return problem.y - problem.measurement.apply(self._shrinkage.to_signal(latent))

    def _create_iterate(
        self, problem: PenalizedProblem, latent: Array, residual: Array
    ) -> _Iterate:
        v = problem.measurement.adjoint(residual)
        self._adjoint_residual = v.real if problem.atoms.real else v
        return _Iterate(latent, residual, self._shrinkage.to_latent(self._adjoint_residual))

    def _compute_state(self, problem: PenalizedProblem, residual: Array) -> ResidualState:
        v = self._adjoint_residual.reshape(problem.measurement.signal_shape)
        found = problem.atoms.search(v, Query(np.inf, Combination.empty(), problem.rng))
        return ResidualState(residual, self._l1_norm, found.bound, found.failure_probability)


def _extrapolate_iterate(current: _Iterate, previous: _Iterate, weight: float) -> _Iterate:
    pairs = zip(current, previous, strict=True)
    return _Iterate(*(value + weight * (value - previous_value) for value, previous_value in pairs))
