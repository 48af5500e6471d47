"""An approximate inverse of a graph Laplacian in linear time, by smoothed aggregation.

Vaněk, Mandel and Brezina, *Algebraic multigrid by smoothed aggregation* (1996). The levels are
added rather than cycled through, so applying it never touches the fine graph's edges.
"""

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.graphs.geometry import centered
from lowrank_sdp.linalg.factorization import Solver, factorize
from lowrank_sdp.linalg.jit import kernel

#: Up to this order a factorization is cheaper than another level.
_DIRECT_ORDER = 1500
#: Up to this order, handling a sparse matrix costs more than factorizing a dense one.
_DENSE_ORDER = 150
#: Smoothing that gives a node more parents than this would fill the coarse graph.
_MAX_PARENTS = 12
_DAMPING = 0.7


def factorize_laplacian(laplacian: Sparse) -> Solver:
    """A solver of L·x = b up to a constant, for any L ≽ 0 and columns b that sum to zero."""
    diagonal = laplacian.diagonal()
    shift = 1e-10 * diagonal + 1e-14 * (diagonal.max() or 1.0)
    if len(shift) <= _DENSE_ORDER:
        solver = factorize(laplacian.toarray() + np.diag(shift))
    else:
        solver = factorize(laplacian + sp.diags_array(shift, format="csr"))
    if solver is None:
        raise FloatingPointError("The weights span too many orders of magnitude.")
    return solver


class Multilevel:
    """A preconditioner for a connected graph's Laplacian, applied to n × k arrays.

    The ``pinned`` nodes never move. With none, each column must sum to zero.
    """

    def __init__(self, laplacian: Sparse, pinned: Array | None = None) -> None:
        self._free = None if pinned is None or not pinned.any() else np.flatnonzero(~pinned)
        matrix = laplacian if self._free is None else laplacian[self._free][:, self._free]
        self._levels = []
        while matrix.shape[0] > _DIRECT_ORDER:
            diagonal = matrix.diagonal()
            prolongation = _build_prolongation(matrix, diagonal)
            restriction = prolongation.T.tocsr()
            self._levels.append((_DAMPING / diagonal[:, None], restriction, prolongation))
            matrix = restriction @ (matrix @ prolongation)
        self._coarsest = factorize_laplacian(matrix) if matrix.shape[0] else np.copy

    def __call__(self, rhs: Array) -> Array:
        if self._free is None:
            return self._apply_level(0, rhs)
        solution = np.zeros_like(rhs)
        solution[self._free] = self._apply_level(0, rhs[self._free])
        return solution

    def _apply_level(self, level: int, rhs: Array) -> Array:
        if level == len(self._levels):
            is_singular = self._free is None
            return centered(self._coarsest(centered(rhs))) if is_singular else self._coarsest(rhs)
        jacobi, restriction, prolongation = self._levels[level]
        return jacobi * rhs + prolongation @ self._apply_level(level + 1, restriction @ rhs)


def _build_prolongation(matrix: Sparse, diagonal: Array) -> Sparse:
    aggregate = _aggregate(
        matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
    )
    members = np.flatnonzero(aggregate >= 0).astype(np.int32)
    shape = (len(aggregate), aggregate.max() + 1)
    constant = sp.csr_array((np.ones(len(members)), (members, aggregate[members])), shape)
    smoothed = constant - sp.diags_array(0.9 / diagonal, format="csr") @ (matrix @ constant)
    return smoothed if smoothed.nnz <= _MAX_PARENTS * len(aggregate) else constant


@kernel
def _aggregate(start: Array, node: Array, value: Array) -> Array:
    """Each node's aggregate, or -1 if isolated. Remaining nodes join their strongest neighbor."""
    aggregate = np.full(len(start) - 1, -1, np.int32)
    count = 0
    for v in range(len(aggregate)):
        neighbor_count = assigned_count = 0
        for k in range(start[v], start[v + 1]):
            if value[k] < 0:
                neighbor_count += 1
                assigned_count += aggregate[node[k]] >= 0
        if aggregate[v] < 0 and assigned_count < 0.3 * neighbor_count:
            aggregate[v] = count
            for k in range(start[v], start[v + 1]):
                if value[k] < 0 and aggregate[node[k]] < 0:
                    aggregate[node[k]] = count
            count += 1
    joined = aggregate.copy()
    for v in range(len(aggregate)):
        strongest = 0.0
        for k in range(start[v], start[v + 1]):
            if aggregate[v] < 0 and aggregate[node[k]] >= 0 and value[k] < strongest:
                strongest, joined[v] = value[k], aggregate[node[k]]
    return joined
