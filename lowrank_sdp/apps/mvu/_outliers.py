"""Points far off the manifold. Their long edges would dominate the variance or keep it folded."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.geometry import centered

#: Uniform samples stay below this ratio of neighbourhood radii, even in corners.
_MAX_RADIUS_RATIO = 3.0
#: A larger fraction of scattered nodes is not noise, but a sparse region of the manifold.
_MAX_SCATTERED_FRACTION = 0.15
#: Trilateration ignores directions whose relative singular value is below this.
_TRILATERATION_RCOND = 0.05
#: The end of a short circuit is off the manifold if its edges are this much longer than nearby.
_BRIDGE_RATIO = 1.2


def detect_outliers(graph: DistanceGraph, n_neighbors: int) -> Array:
    """A mask of the outlier nodes.

    A node is a candidate if its neighbourhood radius far exceeds the median and a neighbour's.
    The outliers are the small or sparse groups that remain when the candidates' edges are removed.
    """
    radii = graph.select_ranked_distances(n_neighbors)
    sources, targets = np.r_[graph.i, graph.j], np.r_[graph.j, graph.i]
    has_large_radius = radii > _MAX_RADIUS_RATIO * np.median(radii)
    is_radius_jump = radii[sources] > _MAX_RADIUS_RATIO * radii[targets]
    is_candidate = has_large_radius & (np.bincount(sources, is_radius_jump, graph.n_nodes) > 0)
    if not is_candidate.any():
        return is_candidate
    is_inlier_edge = ~is_candidate[graph.i] & ~is_candidate[graph.j]
    groups = graph.with_edges(is_inlier_edge).compute_component_labels()
    group_sizes = np.bincount(groups)
    is_sparse = np.bincount(groups, has_large_radius) > group_sizes / 2
    is_scattered = is_sparse & (group_sizes < _MAX_SCATTERED_FRACTION * graph.n_nodes)
    is_outlier = ((group_sizes <= n_neighbors) | is_scattered)[groups]
    # Where a sparse region borders on a dense one, its boundary nodes are inliers too.
    is_outlier[sources[is_sparse[groups[targets]] & ~is_outlier[targets] & ~is_radius_jump]] = False
    components = graph.compute_component_labels()
    return is_outlier & np.isin(components, components[~is_outlier])


def detect_bridge_nodes(graph: DistanceGraph, is_cut: Array, n_neighbors: int) -> Array:
    """The ends of short-circuit edges that lie off the manifold, and groups that they isolate."""
    degree = np.maximum(graph.degree, 1)
    mean_length = graph.sum_at_nodes(graph.distance) / degree
    neighbor_length = graph.adjacency(np.ones(graph.n_edges)) @ mean_length / degree
    is_bridge = (graph.sum_at_nodes(is_cut) > 0) & (mean_length > _BRIDGE_RATIO * neighbor_length)
    remaining = graph.with_edges(~is_cut & ~is_bridge[graph.i] & ~is_bridge[graph.j])
    groups, components = remaining.compute_component_labels(), graph.compute_component_labels()
    is_bridge |= (np.bincount(groups) <= n_neighbors)[groups]
    return is_bridge & np.isin(components, components[~is_bridge])


def place_outliers(graph: DistanceGraph, points: Array, labels: Array) -> None:
    """Set the position and label of each node labelled -1, in order of placed neighbour count."""
    start, node, edge = graph.neighbors
    adjacency = graph.adjacency(np.ones(graph.n_edges))
    while len(pending := np.flatnonzero(labels < 0)):
        placed_neighbor_counts = adjacency[pending] @ (labels >= 0)
        required_count = min(placed_neighbor_counts.max(), points.shape[1] + 1)
        for v in pending[placed_neighbor_counts >= required_count]:
            entries = slice(start[v], start[v + 1])
            neighbors, distance = node[entries], graph.distance[edge[entries]]
            neighbor_labels = labels[neighbors]
            labels[v] = neighbor_labels[np.where(neighbor_labels < 0, np.inf, distance).argmin()]
            is_used = neighbor_labels == labels[v]
            points[v] = _trilaterate(points[neighbors[is_used]], distance[is_used])


def _trilaterate(neighbors: Array, distance: Array) -> Array:
    """The projection onto the neighbours' affine hull of the point at ``distance`` from them."""
    nearest, min_distance = neighbors[distance.argmin()], distance.min()
    offsets = neighbors - nearest
    square_differences = (distance - min_distance) * (distance + min_distance)
    excess = ((offsets**2).sum(axis=1) - square_differences) / 2
    offset = np.linalg.lstsq(centered(offsets), centered(excess), rcond=_TRILATERATION_RCOND)[0]
    return nearest + offset * min_distance / max(np.linalg.norm(offset), min_distance)
