"""Narrow cuts of a graph, across which one side of a layout may be reflected."""

from collections.abc import Iterator
from operator import itemgetter

import numpy as np
from scipy.ndimage import minimum_filter1d

from lowrank_sdp.apps.localization._network import Network
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.laplacian import compute_smooth_functions

#: Smaller sides are left to the local repair.
_MIN_SIDE_SIZE = 8
#: A cut with more edges than this many mean degrees is assumed to prevent a reflection.
_MAX_CUT_NODES = 3
_MAX_CUT_COUNT = 8


def find_narrow_cuts(network: Network, rng: np.random.Generator) -> list[Array]:
    """Masks of node sets with no anchor and a small cut, from level sets of smooth functions."""
    graph = network.graph
    if graph.n_nodes < 2 * _MIN_SIDE_SIZE:
        return []
    smooth_vectors = compute_smooth_functions(graph, 4, network.free_preconditioner, rng)
    cuts = [cut for column in smooth_vectors.T for cut in _generate_sweep_cuts(graph, column)]
    sides: list[Array] = []
    for _, values, level in sorted(cuts, key=itemgetter(0))[: 8 * _MAX_CUT_COUNT]:
        below = values <= level
        side = min(below, ~below, key=lambda mask: (network.is_anchor[mask].any(), mask.sum()))
        is_new = all((side ^ other).sum() > 0.15 * side.sum() for other in sides)
        if is_new and side.any() and not network.is_anchor[side].any():
            sides.append(side)
    return sides[:_MAX_CUT_COUNT]


def _generate_sweep_cuts(
    graph: DistanceGraph, values: Array
) -> Iterator[tuple[float, Array, float]]:
    node_count, order = graph.n_nodes, np.argsort(values)
    cut_size = graph.count_cut_edges(np.argsort(order))
    side = np.minimum(np.arange(1, node_count + 1), np.arange(node_count)[::-1])
    width = np.where(side >= _MIN_SIDE_SIZE, cut_size / np.maximum(side, 1) ** 0.25, np.inf)
    is_narrowest = width == minimum_filter1d(width, node_count // 25 + 3)
    is_narrow = (cut_size <= _MAX_CUT_NODES * graph.degree.mean()) & (side >= _MIN_SIDE_SIZE)
    for k in np.flatnonzero(is_narrowest & is_narrow):
        yield width[k], values, values[order[k]]


def reflect_side(graph: DistanceGraph, points: Array, side: Array) -> Array:
    """The layout with ``side`` reflected in the hyperplane that changes the cut edges least."""
    cut_edges = graph.with_edges(side[graph.i] != side[graph.j])
    inner, outer = np.where(
        side[cut_edges.i], [cut_edges.i, cut_edges.j], [cut_edges.j, cut_edges.i]
    )
    # A reflection in a hyperplane through the endpoints of the cut edges preserves their lengths.
    candidates = []
    for endpoints in (points[inner], points[outer], (points[inner] + points[outer]) / 2):
        center = endpoints.mean(axis=0)
        for normal in np.linalg.eigh((endpoints - center).T @ (endpoints - center))[1].T:
            moved = points[inner] - 2 * np.outer((points[inner] - center) @ normal, normal)
            lengths = np.linalg.norm(moved - points[outer], axis=1)
            residual = np.abs(lengths - cut_edges.distance).sum()
            candidates.append((residual, center, normal))
    _, center, normal = min(candidates, key=itemgetter(0))
    return points - 2 * np.outer(side * ((points - center) @ normal), normal)
