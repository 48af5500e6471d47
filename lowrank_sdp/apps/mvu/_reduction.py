"""Dimension reduction that preserves every edge length, by the core's rank reduction."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

from lowrank_sdp.apps.mvu._exact import MAX_POINT_COUNT
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.geometry import principal_axes
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.inputs import numbers, rank_one_rows
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.rank_reduction import reduce_rank


def reduce_dimension(points: Any, edges: Any) -> Array:
    """Embed the points in fewer dimensions, preserving the length of every edge.

    With m edges the result has r columns, where r(r+1)/2 ≤ m. It is an extreme point of the set
    of such layouts, not always the one of least dimension. Disconnected parts may overlap.

    Parameters
    ----------
    points : array of shape (n_points, n_dimensions)
        At most 3,000 points.
    edges : integer array of shape (m, 2)
        Pairs of indices into ``points``.

    Returns
    -------
    ndarray of shape (n_points, r)
        The new coordinates, on their principal axes.

    Examples
    --------
    >>> cycle = [(k, (k + 1) % 40) for k in range(40)]
    >>> reduce_dimension(np.eye(40), cycle).shape[1] <= 8
    True
    """
    points, edges = numbers(points, "points"), np.asarray(edges)
    if points.ndim != 2 or not 0 < len(points) <= MAX_POINT_COUNT:
        raise ValueError(
            f"points must be a matrix of 1 to {MAX_POINT_COUNT} rows, got {points.shape}."
        )
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
        raise ValueError(
            f"edges must be an integer array of shape (m, 2), got {edges.dtype} {edges.shape}."
        )
    invalid_rows = np.flatnonzero(((edges < 0) | (edges >= len(points))).any(axis=1))
    if invalid_rows.size:
        raise ValueError(
            f"Row {invalid_rows[0]} of edges has an index outside 0 to {len(points) - 1}."
        )
    subject = f"Preserving {len(edges):,} edge lengths among {len(points):,} points"
    require_memory(32 * len(edges) * len(points), subject)
    i, j = np.unique(np.sort(edges, axis=1), axis=0).T
    lengths = np.linalg.norm(points[i] - points[j], axis=1)
    if not (is_positive := lengths > 0).any():
        return np.zeros((len(points), 0))
    paths, directions = _build_tree_basis(points, i, j, lengths)
    edge_vectors = (paths[i[is_positive]] - paths[j[is_positive]]) / lengths[is_positive, None]
    cost = np.zeros((len(directions), len(directions)))
    problem = Problem(cost, rank_one_rows(edge_vectors), np.ones(len(edge_vectors)))
    factor = reduce_rank(problem, directions @ directions.T).factor
    return principal_axes(paths @ factor, factor.shape[1])


def _build_tree_basis(points: Array, i: Array, j: Array, lengths: Array) -> tuple[Array, Array]:
    """P and the unit directions U of a minimum spanning forest; P·U is the points, up to shifts.

    In the Gram matrix of the points themselves, short edges would be lost to rounding.
    """
    point_count = len(points)
    rank = 1.0 + np.argsort(np.argsort(lengths))  # csgraph ignores edges of weight zero
    ends = i.astype(np.int32), j.astype(np.int32)
    forest = minimum_spanning_tree(sp.csr_array((rank, ends), (point_count, point_count)))
    roots = np.unique(connected_components(forest)[1], return_index=True)[1]
    paths = np.zeros((point_count, point_count))
    directions: list[Array] = []
    for root in roots:
        order, parent = breadth_first_order(forest, root, directed=False)
        for node in order[1:]:
            paths[node], offset = paths[parent[node]], points[node] - points[parent[node]]
            if length := np.linalg.norm(offset):
                paths[node, len(directions)] = length
                directions.append(offset / length)
    return paths[:, : len(directions)], np.array(directions)
