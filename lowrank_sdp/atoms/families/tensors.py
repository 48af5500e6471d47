"""Low-rank tensors. Finding the best rank-one term is NP-hard, so nothing is certified."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.corrective import CustomCorrection
from lowrank_sdp.atoms.families.factored import slide_factors
from lowrank_sdp.atoms.families.outer import OuterProducts, contract_factors
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import Combination, Found, Query

_START_COUNT = 12
_MAX_SWEEPS = 40
_SLIDING_STEPS = 100
_DUPLICATE_CANDIDATE_COSINE = 0.99
_DUPLICATE_ATOM_COSINE = 1 - 1e-5


class LowRankTensors(OuterProducts, CustomCorrection):
    """Outer products of real unit vectors, found by alternating least squares.

    ``factors(parameters)`` gives one matrix for each axis, with a column for each atom.

    Parameters
    ----------
    shape : tuple of int
        The shape of the tensor, with at least two axes.
    """

    exact = False
    real = True
    least_gap = 1e-3

    def search(self, v: Array, query: Query) -> Found:
        random = query.rng.standard_normal((_START_COUNT, sum(self.shape)))
        starts = query.current.concatenate(random, np.ones(_START_COUNT)).parameters
        parameters, alignments = self._run_alternating_maximization(v, self.factors(starts))
        # Skip the local maxima at the active atoms, which sliding optimizes.
        rows = query.current.concatenate(parameters, alignments).parameters
        active_count = len(query.current.weights)
        cosines = np.abs(self._compute_cosines(rows))
        selected = list(range(active_count))
        for j in active_count + np.argsort(-alignments):
            if not (cosines[j, selected] > _DUPLICATE_CANDIDATE_COSINE).any():
                selected.append(j)
        new = np.array(selected[active_count:], int) - active_count
        return Found(parameters[new], alignments[new], float(alignments.max()))

    def run_corrective_step(
        self, problem: PenalizedProblem, current: Combination, found: Found, tol: float
    ) -> Combination:
        parameters, weights = slide_factors(self, problem, current, found, tol, _SLIDING_STEPS)
        if len(weights) < 2:
            return Combination(parameters, weights)
        first_duplicate = (self._compute_cosines(parameters) > _DUPLICATE_ATOM_COSINE).argmax(
            axis=1
        )
        weights = np.bincount(first_duplicate, weights, len(weights))
        return Combination(parameters, weights).take(weights > 0)

    def _run_alternating_maximization(self, v: Array, factors: list[Array]) -> tuple[Array, Array]:
        """Maximize over one factor at a time, for all starts at once."""
        alignments = np.zeros(factors[0].shape[1])
        for _ in range(_MAX_SWEEPS):
            previous = alignments
            for axis in range(len(factors)):
                direction = contract_factors(v, factors, axis)
                alignments = np.linalg.norm(direction, axis=0)
                factors[axis] = direction / np.where(alignments > 0, alignments, 1)
            if (alignments - previous).max() <= 1e-9 * alignments.max():
                break
        return np.vstack(factors).T, alignments

    def _compute_cosines(self, parameters: Array) -> Array:
        return np.prod([factor.T @ factor for factor in self.factors(parameters)], axis=0)
