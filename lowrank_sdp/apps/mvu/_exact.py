"""Maximum variance unfolding as one semidefinite program, with one constraint per edge."""

import warnings

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from sklearn.exceptions import ConvergenceWarning

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.geometry import centered, principal_axes
from lowrank_sdp.model.inputs import sparse_rows
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import BoundKind, Status
from lowrank_sdp.solvers.driver import solve

#: The cost is a dense matrix of this order.
MAX_POINT_COUNT = 3000
#: Edges whose lengths differ by less than this factor belong to one level of the cluster hierarchy.
_LEVEL_RATIO = 100.0


def unfold_exactly(
    graph: DistanceGraph,
    tol: float,
    time_limit: float | None,
    rng: np.random.Generator,
    verbose: bool | None,
) -> tuple[Array, float]:
    """The points of a connected graph on their principal axes, and a bound on their variance."""
    basis = _build_offset_basis(graph)
    solution = solve(
        _build_problem(graph, basis), tol, time_limit, random_state=rng, verbose=verbose
    )
    bound = np.inf if solution.bound_kind == BoundKind.APPROXIMATE else solution.bound
    if solution.status != Status.OPTIMAL:
        message = (
            f"The SDP ended as '{solution.status}', with a gap of {solution.gap:.1g}. "
            "bound_ is valid; if objective_ is far from it, use method='laplacian'."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    if solution.status != Status.OPTIMAL or bound == np.inf:
        # Each pairwise distance is at most the shortest-path distance.
        paths = dijkstra(graph.adjacency(graph.distance))
        bound = min(bound, (paths**2).sum() / (2 * graph.n_nodes))
    return principal_axes(basis @ solution.factor, max(solution.rank, 1)), bound


def _build_offset_basis(graph: DistanceGraph) -> Sparse:
    """A matrix P such that the points are P·Z, where each row of Z has norm at most 1.

    In the Gram matrix of the points themselves, short edges far from the origin are lost to
    rounding. Clusters are therefore merged by increasing edge length. A row of Z is the offset
    from a cluster's root node to a subcluster's, divided by their shortest-path distance.
    """
    node_count = graph.n_nodes
    edge_levels = np.round(np.log(graph.distance) / np.log(_LEVEL_RATIO))
    root_of_node, blocks = np.arange(node_count), []
    for level in np.unique(edge_levels):
        subgraph = graph.with_edges(edge_levels <= level)
        labels = subgraph.compute_component_labels()
        roots = np.unique(labels, return_index=True)[1]
        path_lengths = dijkstra(subgraph.adjacency(subgraph.distance), indices=roots, min_only=True)
        merged_nodes = np.flatnonzero(root_of_node != roots[labels])
        subcluster_roots, columns = np.unique(root_of_node[merged_nodes], return_inverse=True)
        entries = path_lengths[root_of_node[merged_nodes]], (merged_nodes, columns)
        blocks.append(sp.csr_array(entries, (node_count, len(subcluster_roots))))
        root_of_node = roots[labels]
    return sp.hstack(blocks, format="csr")


def _build_problem(graph: DistanceGraph, basis: Sparse) -> Problem:
    """Maximise Σ‖xᵢ − x̄‖² subject to ‖xᵢ − xⱼ‖² ≤ dᵢⱼ² on the edges of a connected graph.

    The variable is Z·Zᵀ, for the ``basis`` of `_build_offset_basis`. The last constraint is a
    redundant upper bound on its trace, which lets the solver prove its dual bound.
    """
    edge_count, order = graph.n_edges, basis.shape[1]
    edge_vectors = sp.diags_array(1 / graph.distance) @ (basis[graph.i] - basis[graph.j])
    # Constraint e is the outer product of edge vector e: pair each entry with all of its row.
    entries = edge_vectors.tocoo()
    pairs = edge_vectors[entries.row].tocoo()
    constraints, rows, columns = entries.row[pairs.row], entries.col[pairs.row], pairs.col
    values = entries.data[pairs.row] * pairs.data
    is_upper, diagonal = rows <= columns, np.arange(order)
    A_ub = sparse_rows(
        (edge_count + 1, order),
        np.r_[constraints[is_upper], np.full(order, edge_count)],
        np.r_[rows[is_upper], diagonal],
        np.r_[columns[is_upper], diagonal],
        np.r_[values[is_upper], np.ones(order)],
    )
    centered_basis = centered(basis.toarray())
    return Problem(
        centered_basis.T @ centered_basis,
        A_ub=A_ub,
        b_ub=np.r_[np.ones(edge_count), 1.1 * order],
        maximize=True,
    )
