"""Permutation matrices: their convex hull is the doubly stochastic matrices."""

import numpy as np
import scipy.sparse as sp
from scipy.linalg.lapack import dposv
from scipy.optimize import linear_sum_assignment

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.atoms.measurement import MeasurementOperator
from lowrank_sdp.atoms.protocol import (
    AtomicSet,
    Combination,
    Found,
    Query,
    Shrinkage,
    validate_shape,
)
from lowrank_sdp.linalg.dense import inner

_MAX_CONDITIONAL_GRADIENT_ORDER = 9  # a few assignments then find the support
_MAX_NEWTON_STEPS = 200
_BALANCE_TOLERANCE = 1e-13  # of row and column sums, relative to the largest input


class Permutations(AtomicSet):
    """The permutation matrices of one order, with non-negative weights.

    A row of ``parameters`` lists the column of each row's 1.

    Parameters
    ----------
    order : int
        The number of rows and columns.
    """

    signed = False
    real = True

    def __init__(self, order: int) -> None:
        (self.order,) = validate_shape(order, "order")
        self.shape = (self.order, self.order)

    def search(self, v: Array, query: Query) -> Found:
        rows, columns = linear_sum_assignment(v, maximize=True)
        return self.select_best(columns[None], v[rows, columns].sum(keepdims=True), query.threshold)

    def vectors(self, parameters: Array) -> Sparse:
        n, count = self.order, len(parameters)
        positions = (n * np.arange(n) + parameters).ravel()
        return sp.csc_array(
            (np.ones(n * count), positions, n * np.arange(count + 1)), (n * n, count)
        )

    def shrinkage(self) -> Shrinkage:
        return _BirkhoffShrinkage(self.order)

    def prefers_shrinkage(self, measurement: MeasurementOperator) -> bool:
        return self.order > _MAX_CONDITIONAL_GRADIENT_ORDER


class _BirkhoffShrinkage(Shrinkage):
    """The proximal map (V − u·1ᵀ − 1·vᵀ)₊, where u, v minimize its norm at Σu + Σv = threshold.

    Semismooth Newton finds these multipliers, in one or two steps from those of the previous call.
    """

    def __init__(self, order: int) -> None:
        self._order = order
        self._multipliers, self._threshold = np.zeros(2 * order), 1.0

    def shrink(self, latent: Array, threshold: float) -> tuple[Array, float]:
        n = self._order
        matrix = latent.reshape(n, n)
        scale = max(np.abs(latent).max(), threshold)
        multipliers = self._multipliers * min(threshold / self._threshold, 2.0)
        multipliers += (threshold - multipliers.sum()) / (2 * n)
        excess = self._compute_excess(matrix, multipliers)
        for _ in range(_MAX_NEWTON_STEPS):
            sums = np.concatenate([excess.sum(axis=1), excess.sum(axis=0)])
            imbalance = sums - sums.mean()
            if (max_imbalance := np.abs(imbalance).max()) <= _BALANCE_TOLERANCE * scale:
                break
            step = self._compute_newton_step(
                excess > 0, imbalance, max(max_imbalance / scale, 1e-7)
            )
            multipliers, excess = self._run_line_search(
                matrix, multipliers, excess, step, step @ imbalance
            )
        self._multipliers, self._threshold = multipliers, threshold
        if excess.max() <= n * _BALANCE_TOLERANCE * scale:
            return np.zeros(n * n), 0.0
        return excess.ravel(), float(excess.sum() / n)

    def _compute_excess(self, matrix: Array, multipliers: Array) -> Array:
        return np.maximum(
            matrix - multipliers[: self._order, None] - multipliers[self._order :], 0.0
        )

    def _compute_newton_step(self, support: Array, imbalance: Array, damping: float) -> Array:
        n = self._order
        hessian = np.zeros((2 * n, 2 * n), order="F")
        hessian[:n, n:] = support
        np.fill_diagonal(hessian, np.append(support.sum(axis=1), support.sum(axis=0)) + damping)
        right_hand_sides = np.column_stack([imbalance, np.ones(2 * n)])
        step, drift = dposv(hessian, right_hand_sides, overwrite_a=True)[1].T
        return step - drift * (step.sum() / drift.sum())

    def _run_line_search(
        self, matrix: Array, multipliers: Array, excess: Array, step: Array, slope: float
    ) -> tuple[Array, Array]:
        value = inner(excess, excess)
        for length in 0.5 ** np.arange(40):
            trial = self._compute_excess(matrix, multipliers + length * step)
            if inner(trial, trial) <= value * (1 + 1e-14) - 1e-4 * length * slope:
                break
        return multipliers + length * step, trial

    def decompose(self, latent: Array) -> Combination:
        """Birkhoff decomposition: subtract permutations of large entries until zero remains."""
        remainder = latent.reshape(self._order, self._order).copy()
        tolerance = 1e-12 * remainder.max()
        permutations, weights = [], []
        while remainder.max() > tolerance:
            # Minimizing the sum of reciprocals favors a large minimum entry.
            costs = np.divide(
                tolerance,
                remainder,
                out=np.full(remainder.shape, len(remainder) + 1.0),
                where=remainder > tolerance,
            )
            rows, columns = linear_sum_assignment(costs)
            if (weight := remainder[rows, columns].min()) <= tolerance:
                break
            remainder[rows, columns] -= weight
            permutations.append(columns)
            weights.append(weight)
        return Combination(np.array(permutations, int).reshape(-1, self._order), np.array(weights))
