"""The fit itself: each group's best variance, the relaxation with its bound, and the rounding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.fair_pca._concave import ConcaveFunction, make_objective
from lowrank_sdp.apps.fair_pca._covariances import Covariances, Formed
from lowrank_sdp.apps.fair_pca._metrics import GroupMetrics
from lowrank_sdp.apps.fair_pca._objectives import Objective
from lowrank_sdp.apps.fair_pca._rounding import Projection, Rounder
from lowrank_sdp.apps.fair_pca._search import Search
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.eigenvalue_bounds import Bound
from lowrank_sdp.progress import Deadline, Progress
from lowrank_sdp.solvers.fantope.newton import Iterate
from lowrank_sdp.solvers.fantope.subspace import Subspace, block_width

_WHOLE_ORDER = 160  # up to here, or up to this many blocks, whole eigendecompositions are faster
_WHOLE_BLOCKS = 8
_STALLED_ERRORS = 40  # a relaxation that is this many allowed errors short has not converged
_POLISH_ROUNDS = 3


class Fit(NamedTuple):
    basis: Array
    projected: Array  # basisᵀ·Bₖ·basis
    metrics: GroupMetrics
    weights: Array
    objective: float
    bound: float
    failure_probability: float
    converged: bool


def assemble_fit(
    goal: str | ConcaveFunction,
    objective: Objective,
    relaxed: Iterate,
    support: Bound,
    basis: Array,
    projected: Array,
    metrics: GroupMetrics,
) -> Fit:
    """The objective comes from ``metrics`` alone, and the bound from the dual point alone."""
    costs = metrics.get_costs(goal)
    value = float(objective.value(metrics.variances) if costs is None else -costs.max())
    bound = objective.bound(relaxed, support.value + objective.estimate_rounding_error(relaxed))
    shortfall = _STALLED_ERRORS * objective.allowed_error(relaxed)
    if costs is not None:
        shortfall += 2 * metrics.rounding_error
    required = objective.bound(relaxed, support.value - shortfall)
    return Fit(
        basis=basis,
        projected=projected,
        metrics=metrics,
        weights=relaxed.weights,
        objective=objective.sign * value + 0.0,
        bound=objective.sign * bound + 0.0,
        failure_probability=support.failure_probability,
        converged=max(objective.value(relaxed.values), value) >= required,
    )


class _Relaxation(NamedTuple):
    objective: Objective
    best: Array
    iterate: Iterate
    support: Bound  # on the maximum of ⟨W,X⟩ in the whole space
    matrices: Array
    space: Subspace | None = None  # None for the whole space


class Fitter:
    """Works on ``stages``: the groups' matrices, perhaps first roughly and then exactly."""

    def __init__(
        self,
        stages: Sequence[Covariances],
        rank: int,
        tol: float,
        rng: np.random.Generator,
        deadline: Deadline,
        progress: Progress,
    ) -> None:
        self._rank, self._tol, self._rng, self._deadline = rank, tol, rng, deadline
        self._exact = exact = stages[-1]
        self._search = Search(stages[0], exact, rank, tol, rng, deadline, progress)
        is_small = exact.order <= max(_WHOLE_ORDER, _WHOLE_BLOCKS * block_width(rank))
        self._whole = exact.matrices if isinstance(exact, Formed) and is_small else None

    def best_variances(self) -> Array:
        if self._whole is None:
            return self._search.best_variances()
        return np.linalg.eigvalsh(self._whole)[:, -self._rank :].sum(axis=1)

    def fit(self, goal: str | ConcaveFunction, extra_dimensions: bool) -> Fit:
        objective, best, relaxed, support, matrices, space = self._relax(goal)
        rounder = Rounder(objective, relaxed, matrices)
        if extra_dimensions:
            chosen = rounder.at(rounder.extreme_eigenpairs()[0])
        else:
            chosen = self._rounded(rounder, space)
        basis = chosen.basis if space is None else space.basis @ chosen.basis
        projected = chosen.basis.T @ rounder.matrices @ chosen.basis
        variances = np.einsum("kii->k", projected)
        metrics = GroupMetrics.from_variances(variances, best, self._exact.traces)
        return assemble_fit(goal, objective, relaxed, support, basis, projected, metrics)

    def _relax(self, goal: str | ConcaveFunction) -> _Relaxation:
        def objective_for(best: Array) -> Objective:
            objective = make_objective(goal, best, self._exact.traces, self._rank, self._tol)
            objective.deadline = self._deadline
            return objective

        if self._whole is not None:
            objective = objective_for(best := self.best_variances())
            relaxed = objective.solve(self._whole, None, 0.0)
            return _Relaxation(objective, best, relaxed, Bound(relaxed.support), self._whole)
        objective, best, space, found = self._search.relax(objective_for, goal == "loss")
        found, support = self._search.certified(objective, space, found)
        return _Relaxation(objective, best, found.iterate, support, space.matrices, space)

    def _rounded(self, rounder: Rounder, space: Subspace | None) -> Projection:
        chosen = rounder.best(self._rng)
        if space is None or rounder.relaxed.is_integral:
            return chosen
        # The subspace was grown for the relaxation. Let it grow for the projection too.
        for _ in range(_POLISH_ROUNDS):
            if rounder.is_close(chosen):
                break
            added = space.add(space.images(chosen.weights, chosen.basis))
            rounder.matrices, before = space.matrices, chosen.value
            basis = np.pad(chosen.basis, [(0, added), (0, 0)])
            chosen = rounder.polished(chosen._replace(basis=basis))
            if chosen.value - before <= 0.05 * (rounder.ceiling - before):
                break
        return chosen
