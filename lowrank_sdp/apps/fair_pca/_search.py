"""Many features: each group's best variance and the relaxation, found in growing subspaces.

The search runs in single precision where the data allow it, at twice the speed. Every value is
then recomputed in double precision, and the search goes on there if that shows it is not done.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from lowrank_sdp.apps.fair_pca._covariances import Covariances, filled
from lowrank_sdp.apps.fair_pca._objectives import Objective, Worst
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.eigenvalue_bounds import Bound
from lowrank_sdp.linalg.ky_fan import Approximation, negative_sum_bound
from lowrank_sdp.progress import Deadline, Progress
from lowrank_sdp.solvers.fantope.newton import Iterate, State
from lowrank_sdp.solvers.fantope.subspace import (
    Round,
    Subspace,
    block_width,
    solve_in_subspace,
    solve_with_probes,
)

_SINGLE_NOISE = 3e-7  # the relative error of a product in single precision
_SINGLE_MARGIN = 1e-5  # a generous limit on it, as a share of the trace
_SINGLE_ROUNDS = 100
_START_GROUPS = 32
_BOUND_ERRORS = 5  # allowed errors, of which the bound uses two


class _OneGroup(Worst):
    """A group's best variance, as accurately as a loss of the given ``size`` needs it."""

    def __init__(self, rank: int, tol: float, size: float | None = None) -> None:
        super().__init__(np.zeros(1), 1.0, rank, 3 * tol)  # it shares tol with nothing else
        self._given_size = size

    def _size(self, iterate: Iterate) -> float:
        usual = 0.3 * self._get_loss_scale(iterate)
        return usual if self._given_size is None else self._given_size


@dataclass
class Search:
    """``rough`` and ``exact`` are the same matrices, and may be the same object."""

    rough: Covariances
    exact: Covariances
    rank: int
    tol: float
    rng: np.random.Generator
    deadline: Deadline
    progress: Progress

    def best_variances(self, loss: float | None = None) -> Array:
        """Sums of Ritz values. They are never too high, so a bound on the loss stays valid."""
        goal, best = _OneGroup(self.rank, self.tol, loss), []
        for k, found in enumerate(self._rough_groups):
            if found.errors.sum() > goal.allowed_error(found.iterate):
                best.append(self._group(self.exact, k, goal, found.vectors).iterate.support)
            elif self.rough is self.exact:
                best.append(found.iterate.support)
            else:
                best.append(self.exact.variance(k, found.vectors[:, : self.rank]))
        return np.array(best)

    def relax(
        self, objective_for: Callable[[Array], Objective], is_loss: bool
    ) -> tuple[Objective, Array, Subspace, Round]:
        """The objective, the groups' best variances, and the relaxation's optimum in a subspace."""
        rough_best = np.array([found.iterate.support for found in self._rough_groups])
        objective = objective_for(rough_best)
        space = filled(self.rough.joint_space(), self._first_vectors(), self._width, self.rng)
        found = self._grow(self.rough, space, objective, None)
        iterate, state = found.iterate, found.iterate.state
        best = self.best_variances(abs(iterate.support + iterate.cost) if is_loss else None)
        objective = objective_for(best) if is_loss else objective
        if self.rough is not self.exact:
            old_basis, space = space.basis, self.exact.joint_space()
            space.add(found.vectors)
            if state.centre is not None:
                state = state._replace(centre=space.basis.T @ (old_basis @ state.centre))
        elif (best == rough_best).all():
            return objective, best, space, found
        return objective, best, space, self._grow(self.exact, space, objective, state)

    def certified(self, objective: Objective, space: Subspace, found: Round) -> tuple[Round, Bound]:
        """The optimum, completed if the bound shows that it misses something; and that bound."""
        allowed = _BOUND_ERRORS * objective.allowed_error(found.iterate)
        support = self._support_bound(found, allowed)
        if support.value <= found.iterate.support + allowed or self.deadline.expired:
            return found, support
        negated = partial(self.exact.shifted, 0.0)
        found = solve_with_probes(space, objective, found, negated, self.rng, self._must_stop)
        allowed = _BOUND_ERRORS * objective.allowed_error(found.iterate)
        return found, self._support_bound(found, allowed)

    def _support_bound(self, found: Round, allowed_error: float) -> Bound:
        """For any t, the top d eigenvalues of W sum to at most d·t + Σ max(λ − t, 0)."""
        weights, vectors = found.iterate.weights, found.vectors
        trace = float(np.maximum(weights, 0) @ self.exact.traces)
        if not found.converged and self.deadline.expired:
            return Bound(trace)
        shift = float(np.linalg.eigvalsh(vectors.T @ found.images)[-self.rank])
        cheaper = None
        if self.rough is not self.exact:
            margin = _SINGLE_MARGIN * float(np.abs(weights) @ self.exact.traces)
            cheaper = Approximation(self.rough.shifted(shift, weights), margin)
        matrix, images = self.exact.shifted(shift, weights), shift * vectors - found.images
        negative = negative_sum_bound(matrix, vectors, allowed_error, self.rng, images, cheaper)
        return negative._replace(value=min(self.rank * shift - negative.value, trace))

    @property
    def _width(self) -> int:
        return min(block_width(self.rank), self.exact.order)

    @cached_property
    def _rough_groups(self) -> list[Round]:
        goal = _OneGroup(self.rank, self.tol)
        return [self._group(self.rough, k, goal, None) for k in range(len(self.rough.traces))]

    def _group(self, stage: Covariances, k: int, goal: Objective, start: Array | None) -> Round:
        """Ignores the deadline: the loss of any projection depends on this value."""
        space = stage.group_space(k, start, self._width, self.rng)
        return self._grow(stage, space, goal, goal.first_state(), has_deadline=False)

    def _grow(
        self,
        stage: Covariances,
        space: Subspace,
        goal: Objective,
        start: State | None,
        has_deadline: bool = True,
    ) -> Round:
        def should_stop(found: Round) -> bool:
            return self._must_stop(found) and has_deadline

        if stage is self.exact:
            return solve_in_subspace(space, goal, start, should_stop)
        with goal.blurred(_SINGLE_NOISE):
            return solve_in_subspace(space, goal, start, should_stop, _SINGLE_ROUNDS)

    def _must_stop(self, found: Round) -> bool:
        self.progress.advance(error=f"{found.errors.sum() / found.iterate.size:.1e}")
        return self.deadline.expired

    def _first_vectors(self) -> Array:
        """The leading directions of the groups' leading parts together, each given equal say."""
        some, width = self._rough_groups[:_START_GROUPS], self._width
        factors = np.zeros((self.exact.order, len(some) * width))
        for k, found in enumerate(some):
            factor = self.rough.factor(k, found)[:, :width]
            factors[:, k * width :][:, : factor.shape[1]] = factor / np.sqrt(found.iterate.size)
        return factors @ np.linalg.eigh(factors.T @ factors)[1][:, ::-1][:, : 2 * width]
