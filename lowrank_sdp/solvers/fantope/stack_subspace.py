"""The growing subspace of a problem's own rows, however they are held."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import adjoint, gaussian
from lowrank_sdp.linalg.eigen import lowest_eigenpairs
from lowrank_sdp.model.stack import Stack
from lowrank_sdp.solvers.fantope.subspace import Round, Subspace, block_width

#: Steps on one W between two projections of all the rows, which cost far more.
EIGEN_STEPS = 8


class StackSubspace(Subspace):
    def __init__(self, stack: Stack, rng: np.random.Generator) -> None:
        super().__init__(len(stack), stack.order, stack.dtype)
        self._stack, self._rng = stack, rng

    def seed(self, weights: Array, rank: int) -> int:
        """Add the leading eigenvectors of W, found from a random start."""
        shape = (self._stack.order, min(block_width(rank), self._stack.order))
        start = gaussian(self._rng, shape, self.basis.dtype == complex)
        return self.add(self._leading(weights, start))

    def negated(self, weights: Array) -> MatrixLike:
        return self._stack.combine(-weights)

    def images(self, weights: Array, coordinates: Array) -> Array:
        return self._stack.combine(weights) @ (self.basis @ coordinates)

    def directions(self, found: Round, wanted: slice) -> Array:
        return self._leading(found.iterate.weights, found.vectors)

    def _leading(self, weights: Array, start: Array) -> Array:
        slack = self.negated(weights / (np.linalg.norm(weights) or 1.0))
        count, rng = start.shape[1], self._rng
        return lowest_eigenpairs(slack, count, rng, start=start, tol=1e-12, max_iter=EIGEN_STEPS)[1]

    @cached_property
    def _rows(self) -> list[tuple[Array | slice, MatrixLike]]:
        """Each matrix by itself; of a sparse one, only the lines that are not empty."""
        rows: list[Any] = []
        for k in range(len(self._stack)):
            matrix = self._stack.take(np.array([k])).combine(np.ones(1))
            lines = np.flatnonzero(np.diff(matrix.indptr)) if sp.issparse(matrix) else None
            is_thin = lines is not None and 2 * len(lines) < self._stack.order
            rows.append((lines, matrix[lines]) if is_thin else (slice(None), matrix))
        return rows

    def _extend(self, new: Array) -> Array:
        dual_basis = adjoint(self.basis)
        return np.array([dual_basis[:, lines] @ (matrix @ new) for lines, matrix in self._rows])
