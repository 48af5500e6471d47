"""Nodes whose position is not unique, by the graph structure or at the estimated noise level."""

import numpy as np

from lowrank_sdp.apps.localization._graph_cuts import find_narrow_cuts, reflect_side
from lowrank_sdp.apps.localization._network import Fit, Network
from lowrank_sdp.apps.localization._rigidity import find_rigid_nodes
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.geometry import align, centered
from lowrank_sdp.graphs.stress import Stress, minimize_stress

#: A smaller increase in χ² (three standard deviations) does not exclude a layout.
_MAX_PLAUSIBLE_INCREASE = 9.0
#: A node whose plain mirror image raises χ² by more is not examined further.
_MAX_INITIAL_INCREASE = 200.0


def find_non_rigid_nodes(network: Network, fit: Fit) -> Array:
    """A mask of the nodes that the inlier edges do not determine, even without noise."""
    if network.is_anchor.any():
        extent = np.linalg.svd(centered(network.anchors), compute_uv=False)
        if (extent > 1e-6 * extent[0]).sum() < network.dimension:
            return ~network.is_anchor  # the layout can be reflected in the anchors' hyperplane
    inliers = network.graph.with_edges(fit.inlier_weight > 0.5)
    return ~find_rigid_nodes(inliers, network.dimension, network.is_anchor)


def find_mirrorable_nodes(network: Network, fit: Fit) -> Array:
    """A mask of the nodes that fit about as well reflected, alone or with one side of a cut."""
    graph, weight = network.graph, fit.precision * fit.inlier_weight
    if graph.n_nodes <= network.dimension + 1 and not network.is_anchor.any():
        return network.is_anchor.copy()  # mirroring one node mirrors the whole
    is_mirrorable = _find_single_node_flips(graph, fit.points, weight) & ~network.is_anchor
    stress = Stress(graph, weight)
    precondition = network.build_preconditioner(weight + 1e-3 * fit.precision)
    for side in find_narrow_cuts(network, np.random.default_rng(0)):
        start = reflect_side(graph, fit.points, side)
        candidate = minimize_stress(stress, start, precondition, max_iter=100, negligible=0.1)
        if candidate.value < stress(fit.points)[0] + _MAX_PLAUSIBLE_INCREASE:
            final_positions = align(candidate.x, fit.points[~side], ~side)[side]
            distance_to_start = np.linalg.norm(final_positions - start[side])
            distance_to_fit = np.linalg.norm(final_positions - fit.points[side])
            is_mirrorable |= side & (distance_to_start < distance_to_fit)
    return is_mirrorable


def _find_single_node_flips(graph: DistanceGraph, points: Array, weight: Array) -> Array:
    """Reflect each node in the hyperplane of its fixed neighbors, and minimize its χ²."""
    adjacency, (node_count, dimension) = graph.adjacency(weight), points.shape
    total_weight = adjacency.sum(axis=1)[:, None]
    center = adjacency @ points / total_weight
    outer_products = (points[:, :, None] * points[:, None]).reshape(node_count, -1)
    moments = (adjacency @ outer_products / total_weight).reshape(node_count, dimension, dimension)
    scatter = moments - center[:, :, None] * center[:, None]
    normal = np.linalg.eigh(scatter)[1][:, :, 0]
    image = points - 2 * ((points - center) * normal).sum(axis=1, keepdims=True) * normal
    # Each image is a new node, numbered from node_count, with the neighbors of the original.
    _, node, edge = graph.neighbors
    owner = np.repeat(np.arange(node_count), graph.degree)
    images = DistanceGraph(
        2 * node_count, node, node_count + owner, graph.distance[edge], weight[edge]
    )

    def compute_chi_squared(images: DistanceGraph, image_positions: Array) -> Array:
        residual = images.lengths(np.r_[points, image_positions]) - images.distance
        return images.sum_at_nodes(images.weight * residual**2)[node_count:]

    current_chi_squared = compute_chi_squared(images, points)
    is_candidate = compute_chi_squared(images, image) < current_chi_squared + _MAX_INITIAL_INCREASE
    images = images.with_edges(is_candidate[owner])
    stress = Stress(images, images.weight)
    for _ in range(30):
        image -= stress(np.r_[points, image])[1][node_count:] / (1.2 * total_weight)
    image_chi_squared = compute_chi_squared(images, image)
    is_plausible = image_chi_squared < current_chi_squared + _MAX_PLAUSIBLE_INCREASE
    # Require a separate minimum: the covariance already describes a flat direction.
    has_barrier = compute_chi_squared(images, (image + points) / 2) > image_chi_squared + 1
    squared_shift = total_weight[:, 0] * ((image - points) ** 2).sum(axis=1)
    return is_candidate & is_plausible & has_barrier & (squared_shift > _MAX_PLAUSIBLE_INCREASE)
