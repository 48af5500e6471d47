"""From the relaxation's optimum, whose eigenvalues may be fractional, to a projection."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.fair_pca._objectives import Objective
from lowrank_sdp.arrays import Array
from lowrank_sdp.rounding.iterative import Face, eigenpairs
from lowrank_sdp.solvers.fantope.newton import Iterate, State
from lowrank_sdp.solvers.fantope.spectrum import Trace

_SAMPLES = 300
_CLOSE = 5e-3  # with a relative gap below this, one polished start is enough
_STARTS_PER_DIMENSION = 3
_MAX_STARTS = 12
_MAX_PULLS = 40
_STEPS_PER_PULL = 4
_WORTHWHILE = 0.01  # polishing ends when a step closes less than this share of the gap,
_NEGLIGIBLE = 1e-4  # or gains less than this share of the objective


class Projection(NamedTuple):
    value: float
    basis: Array
    weights: Array  # of the groups, in the matrix whose leading eigenvectors the basis is


def variances(matrices: Array, basis: Array) -> Array:
    return np.einsum("kij,ij->k", matrices @ basis, basis)


class Rounder:
    """Finds a projection of the objective's rank, as near to the relaxation's value as it can."""

    def __init__(self, objective: Objective, relaxed: Iterate, matrices: Array) -> None:
        self.objective, self.relaxed, self.matrices = objective, relaxed, matrices
        self.ceiling = objective.bound(relaxed, relaxed.support)

    def at(self, basis: Array, weights: Array | None = None) -> Projection:
        value = float(self.objective.value(variances(self.matrices, basis)))
        return Projection(value, basis, self.relaxed.weights if weights is None else weights)

    def is_optimal(self, projection: Projection) -> bool:
        allowed = 2 * self.objective.allowed_error(self.relaxed)
        return projection.value >= self.objective.bound(
            self.relaxed, self.relaxed.support - allowed
        )

    def is_close(self, projection: Projection) -> bool:
        """Close enough, given the time."""
        is_close = self.ceiling - projection.value <= _CLOSE * abs(self.ceiling)
        return is_close or self.is_optimal(projection) or self.objective.deadline.expired

    def extreme_eigenpairs(self) -> tuple[Array, Array]:
        """Of an optimum with f(f + 1)/2 ≤ k fractional eigenvalues, and so none for two groups.

        The walk holds the differences between the groups' variances and does not let them fall.
        If that harms the objective, which then does not rise with them, it holds them all.
        """
        relaxed = self.relaxed
        axes, shares = relaxed.vectors[:, : relaxed.rank], relaxed.shares[: relaxed.rank]
        full = int(np.count_nonzero(shares == 1))
        settled, loose, factor = axes[:, :full], axes[:, full:], np.diag(np.sqrt(shares[full:]))
        if len(factor) * (len(factor) + 1) <= 2 * len(self.matrices):
            return axes, shares
        small, missing = loose.T @ self.matrices @ loose, self.objective.rank - full
        for held in (small[1:] - small[0], small):
            rows, equalities = np.concatenate([held, -small[:1]]), np.zeros(len(held), bool)
            face = Face(rows, variances(held, factor), equalities, Trace(missing, missing))
            reduced = face.extreme_factor(factor)
            if self.is_optimal(self.at(np.hstack([settled, loose @ reduced]))):
                break
        coordinates, remaining = eigenpairs(reduced)
        return np.hstack([settled, loose @ coordinates]), np.append(shares[:full], remaining)

    def best(self, rng: np.random.Generator) -> Projection:
        """The first of truncation, rank reduction and polished roundings that is good enough."""
        rank = self.objective.rank
        best = self.at(self.relaxed.vectors[:, :rank])
        if self.is_optimal(best) or self.relaxed.rank == rank:
            return best
        axes, shares = self.extreme_eigenpairs()
        best = _best_of(best, self.at(axes[:, :rank]))
        if self.is_optimal(best) or len(shares) == rank:
            return best
        full = min(np.count_nonzero(shares > 1 - 1e-9), rank - 1)
        settled, loose, shares = axes[:, :full], axes[:, full:], shares[full:]
        sampled = self._sampled(settled, loose, shares, rng)
        best = self.polished(_best_of(best, sampled[0]))
        if self.is_close(best):
            return best
        for start in [self._iteratively_rounded(settled, loose, shares), *sampled[1:]]:
            best = _best_of(best, self.polished(start))
            if self.is_close(best):
                break
        return best

    def _sampled(
        self, settled: Array, loose: Array, shares: Array, rng: np.random.Generator
    ) -> list[Projection]:
        """The best few, unlike each other, of many random subspaces whose mean is near X."""
        missing = self.objective.rank - settled.shape[1]
        odds = (
            np.sqrt(shares / np.maximum(1 - shares, 1e-9))[:, None]
            if missing > 1
            else np.sqrt(shares)[:, None]
        )
        frames = np.linalg.qr(odds * rng.standard_normal((_SAMPLES, len(shares), missing)))[0]
        projectors = (frames @ frames.swapaxes(1, 2)).reshape(_SAMPLES, -1)
        small = (loose.T @ self.matrices @ loose).reshape(len(self.matrices), -1)
        values = self.objective.value(variances(self.matrices, settled) + projectors @ small.T)
        chosen: list[int] = []
        remaining = np.argsort(-values)
        while remaining.size and len(chosen) < min(
            _STARTS_PER_DIMENSION * (len(shares) - 1), _MAX_STARTS
        ):
            chosen.append(remaining[0])
            remaining = remaining[projectors[remaining] @ projectors[remaining[0]] < missing - 0.15]
        weights = self.relaxed.weights
        return [
            Projection(values[k], np.hstack([settled, loose @ frames[k]]), weights) for k in chosen
        ]

    def _iteratively_rounded(self, settled: Array, loose: Array, shares: Array) -> Projection:
        """The core's rounding, with each group asked to keep the variance that it has."""
        small, factor = loose.T @ self.matrices @ loose, np.diag(np.sqrt(shares))
        rows = -np.concatenate([small, np.tensordot(self.relaxed.weights, small, 1)[None]])
        missing = self.objective.rank - settled.shape[1]
        face = Face(
            rows, -variances(small, factor), np.ones(len(small), bool), Trace(missing, missing)
        )
        return self.at(np.hstack([settled, loose @ face.round(factor)[0]]))

    def polished(self, best: Projection) -> Projection:
        """A local optimum among projections, by the convex-concave procedure.

        Adding strength·⟨P,X⟩ to the objective opens a gap in the spectrum, so that the relaxation
        is solved by a projection, and by one that is no worse than P. A weak pull goes furthest.
        """
        objective, count, rank = self.objective, len(self.matrices), self.objective.rank
        top = self.relaxed.support + self.relaxed.cost
        state, strength, idle = State(*self.relaxed.state[:2]), 0.0, 0
        for _ in range(_MAX_PULLS):
            gap = min(
                top - objective.model(variances(self.matrices, best.basis)), self.relaxed.size
            )
            if gap <= 0 or idle >= 2 or self.is_optimal(best):
                break
            strength = strength or 4 * gap
            pull = strength * best.basis @ best.basis.T
            slack = 0.3 * max(_WORTHWHILE * gap, min(_NEGLIGIBLE * abs(top), 0.3 * gap))
            found = objective.solve(self.matrices, state, slack, pull, _STEPS_PER_PULL)
            trial = self.at(found.vectors[:, :rank], found.weights[:count])
            gain = trial.value - best.value
            if found.is_integral and gain >= -_WORTHWHILE * (self.ceiling - best.value):
                least = max(
                    _WORTHWHILE * (self.ceiling - trial.value), _NEGLIGIBLE * abs(self.ceiling)
                )
                idle = idle + 1 if gain <= least else 0
                state, strength = State(*found.state[:2]), 0.6 * strength
            else:
                strength *= 2.5
            best = _best_of(best, trial)
        return best


def _best_of(*projections: Projection) -> Projection:
    return max(projections, key=lambda projection: projection.value)
