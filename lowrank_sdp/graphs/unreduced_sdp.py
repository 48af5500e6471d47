"""The semidefinite relaxation of distance geometry over the whole n × n Gram matrix.

Equations 3 and 4 of Weinberger, Sha, Zhu and Saul (NIPS 2006), before their reduction to a basis.
"""

import numpy as np
import scipy.linalg as la

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.geometry import principal_axes
from lowrank_sdp.model.inputs import sparse_rows
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.solvers.driver import solve

#: An interior-point iteration factorizes a dense matrix with one row per edge.
MAX_SDP_EDGES = 6000
#: The relative lengthening of edges by the variance term, where distances are inconsistent.
_STRAIN = 1e-3
#: The largest error in a squared length, in typical edges, that still counts as satisfying it.
_MAX_VIOLATION = 1e-3


def solve_unreduced_sdp(graph: DistanceGraph, dimension: int) -> Array:
    """Maximize ν·tr X − Σₑ wₑ·(Xᵢᵢ − 2Xᵢⱼ + Xⱼⱼ − dₑ²)² over centered X ≽ 0.

    First in the limit ν → 0, where the distances are equality constraints; with a small ν if they
    are inconsistent. Returns the ``dimension`` principal coordinates of X, as the start of a local
    fit, so the solver's status need not be optimal. ``graph`` is connected and normalized.
    """
    node_count, i, j, squares = graph.n_nodes, graph.i, graph.j, graph.distance**2
    shape = (graph.n_edges, node_count)
    entries = np.arange(graph.n_edges), np.stack([i, j, i]), np.stack([i, j, j])
    # The trace on centered matrices. Its eigenvalue for translations is −1, which centers X.
    variance = np.eye(node_count) - 2 / node_count
    signs = np.array([[1], [1], [-1]])
    problem = Problem(variance, sparse_rows(shape, *entries, signs), squares, maximize=True)
    points = _solve_for_factor(problem)
    if not np.abs(graph.lengths(points) ** 2 - squares).max() <= _MAX_VIOLATION:
        tension = graph.laplacian(graph.weight * (squares + 1e-6)).toarray()
        stretch = 4 * _STRAIN * la.eigvalsh(tension, subset_by_index=(1, 1))[0]
        root_weight = np.sqrt(graph.weight)
        problem = Problem(
            stretch / 2 * variance,
            A_sq=sparse_rows(shape, *entries, signs * root_weight),
            b_sq=root_weight * squares,
            maximize=True,
        )
        points = _solve_for_factor(problem)
    return principal_axes(points, dimension)


def _solve_for_factor(problem: Problem) -> Array:
    """With a column of zeros appended: an infeasible problem has an empty factor."""
    factor = solve(problem, tol=1e-6, method="interior_point", verbose=False).factor
    return np.pad(factor, ((0, 0), (0, 1)))
