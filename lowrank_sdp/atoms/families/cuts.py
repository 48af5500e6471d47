"""Cut matrices. Finding the best one is NP-hard, so only narrow ones are certified."""

from functools import cache

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.families.outer import Matrices
from lowrank_sdp.atoms.protocol import Found, Query, compute_row_keys
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.rounding.randomized import round_to_signs
from lowrank_sdp.solvers.driver import solve

_MAX_EXHAUSTIVE_SIZE = 12
_MIN_VIOLATION = 1e-6
_START_COUNT = 100
_MAX_CANDIDATE_COUNT = 30
_FLIP_PROBABILITY = 0.15  # per sign, to perturb an active atom into a start
_RELAXATION_TOL = 5e-2  # sufficient for rounding


class CutMatrices(Matrices):
    """The matrices u·vᵀ whose factors have entries ±1.

    When local search finds no improving atom, the semidefinite relaxation is solved and
    rounded (Alon and Naor, *Approximating the cut-norm via Grothendieck's inequality*, 2006).
    With at most 12 rows or columns every choice of signs is tried, and results are certified.

    Parameters
    ----------
    shape : (int, int)
        The shape of the matrix.
    """

    real = True

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(shape)
        self.exact = min(self.shape) <= _MAX_EXHAUSTIVE_SIZE
        self.least_gap = 0.0 if self.exact else 1e-3

    def search(self, v: Array, query: Query) -> Found:
        if self.exact:
            return self._run_local_search(v, _search_exhaustively(v), query.threshold)
        found = self._run_local_search(v, self._generate_starts(query), query.threshold)
        if found.bound > query.threshold * (1 + _MIN_VIOLATION) or not v.any():
            return found
        rows, columns = self.shape
        cost = -np.block([[np.zeros((rows, rows)), v], [v.T, np.zeros((columns, columns))]])
        relaxed = solve(Problem(cost, diagonal=1.0), _RELAXATION_TOL, verbose=False)
        rounded = round_to_signs(cost, relaxed.factor, query.rng)
        return self._run_local_search(
            v, np.vstack([rounded, found.parameters])[:, rows:], query.threshold
        )

    def _generate_starts(self, query: Query) -> Array:
        rng, active = query.rng, query.current.parameters[:, self.shape[0] :]
        starts = _compute_signs(rng.standard_normal((_START_COUNT, self.shape[1])))
        if not len(active):
            return starts
        neighbors = active[rng.integers(len(active), size=_START_COUNT)]
        return np.vstack(
            [
                starts,
                active,
                neighbors * _compute_signs(rng.random(neighbors.shape) - _FLIP_PROBABILITY),
            ]
        )

    def _run_local_search(self, v: Array, right: Array, threshold: float) -> Found:
        """Alternating maximization over the two factors, for all starts at once."""
        alignments = np.full(len(right), -1.0)
        while True:
            left = _compute_signs(right @ v.T)
            products, previous = left @ v, alignments
            right = _compute_signs(products)
            alignments = np.abs(products).sum(axis=1)
            if (alignments <= previous * (1 + 1e-12)).all():
                break
        # Normalize the signs, so that an atom and its negative share one row.
        rows = np.hstack([left * left[:, :1], right * right[:, :1]])
        distinct = list({key: j for j, key in enumerate(compute_row_keys(rows > 0))}.values())
        alignments = alignments * left[:, 0] * right[:, 0]
        return self.select_best(
            rows[distinct], alignments[distinct], threshold, _MAX_CANDIDATE_COUNT
        )


def _search_exhaustively(v: Array) -> Array:
    """The right factors of the best-aligned atoms, from every choice of the shorter factor."""
    is_wide = v.shape[0] < v.shape[1]
    choices = _enumerate_sign_vectors(min(v.shape))
    products = choices @ (v if is_wide else v.T)
    best = np.argsort(-np.abs(products).sum(axis=1))[:_MAX_CANDIDATE_COUNT]
    return _compute_signs(products[best]) if is_wide else choices[best]


@cache
def _enumerate_sign_vectors(length: int) -> Array:
    """One of each pair ±s."""
    return 1.0 - 2 * (np.arange(2 ** (length - 1))[:, None] >> np.arange(length) & 1)


def _compute_signs(values: Array) -> Array:
    return np.copysign(1.0, values)
