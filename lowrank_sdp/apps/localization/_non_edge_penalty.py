"""A penalty on pairs of nodes that are close in a layout but have no measurement.

A fold or a flipped node often fits the distances as well as the true layout, but superimposes
non-neighbors. The penalty selects among local minima, and is not part of the final fit.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph

#: In sensing ranges: a non-edge has weight 1 below the inner radius, and 0 above the outer one.
INNER_RADIUS, OUTER_RADIUS = 0.5, 0.85
_NEIGHBOR_COUNT = 5
_BLOCK_SIZE = 64  # consecutive nodes, which are neighbors
_MAX_PENALTY = 6.0


class NonEdgePenalty(NamedTuple):
    """The close non-neighbors of each node, and their fraction among all close nodes."""

    non_neighbor_counts: Array
    missing_fraction: float

    @property
    def penalty(self) -> float:
        """The cost of one close non-edge, as −2·log odds; zero if edges are often missing."""
        return float(np.clip(-2 * np.log(self.missing_fraction + 1e-9) - 3, 0, _MAX_PENALTY))


def estimate_sensing_range(graph: DistanceGraph) -> Array:
    """A lower estimate of each node's sensing range: its k-th shortest edge.

    Most nodes have at least k edges. Longer ones may be outliers, or measured by the other end.
    """
    return graph.select_ranked_distances(max(int(0.85 * np.quantile(graph.degree, 0.25)), 1)) + 1e-9


def compute_non_edge_penalty(
    graph: DistanceGraph, points: Array, sensing_ranges: Array
) -> NonEdgePenalty:
    node_count, neighbor_count = graph.n_nodes, min(_NEIGHBOR_COUNT, graph.n_nodes - 1)
    separation, near_node = KDTree(points, balanced_tree=False).query(points, neighbor_count + 1)
    query_node = np.broadcast_to(np.arange(node_count)[:, None], near_node.shape)
    pair_range = np.maximum(sensing_ranges[query_node], sensing_ranges[near_node])
    relative_separation = separation / pair_range
    closeness = np.clip((OUTER_RADIUS - relative_separation) / (OUTER_RADIUS - INNER_RADIUS), 0, 1)
    closeness[query_node == near_node] = 0
    adjacency = graph.adjacency(np.ones(graph.n_edges, bool))
    is_measured = adjacency[query_node.ravel(), near_node.ravel()]
    non_neighbor_counts = np.where(is_measured.reshape(near_node.shape), 0, closeness).sum(axis=1)
    # Missing edges affect all blocks and a fold only some, so use the lower quartile.
    block_starts = np.arange(0, max(node_count - _BLOCK_SIZE, 1), _BLOCK_SIZE)
    missing_sums = np.add.reduceat(non_neighbor_counts, block_starts)
    close_sums = np.add.reduceat(closeness.sum(axis=1), block_starts)
    missing_fractions = (missing_sums + 0.1) / (close_sums + 1)
    return NonEdgePenalty(non_neighbor_counts, float(np.quantile(missing_fractions, 0.25)))
