"""Initial layouts, from methods that seldom fail on the same graph."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from lowrank_sdp.apps.localization._network import Network
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.geometry import principal_axes
from lowrank_sdp.graphs.landmarks import compute_landmark_layout
from lowrank_sdp.graphs.laplacian import compute_laplacian_basis, refine_unfolding, unfold_in_basis
from lowrank_sdp.graphs.stress import Stress, minimize_stress
from lowrank_sdp.graphs.synchronization import compute_patch_layout

#: The relative elongation of the edges caused by the variance term.
_STRAIN = 0.1
#: Up to this many nodes, patches overlap almost fully and random starts are more diverse.
_MAX_RANDOM_START_NODES = 40


def generate_starts(
    network: Network, n_eigenvectors: int, rng: np.random.Generator
) -> Iterator[Array]:
    graph, dimension = network.graph, network.dimension
    # Outliers distort shortest paths, so some starts use clipped distances.
    clipped = graph.with_distance(np.clip(graph.distance, *np.outer([0.7, 1.3], graph.local_unit)))
    yield compute_patch_layout(graph, dimension, rng, 64)
    if graph.n_nodes <= _MAX_RANDOM_START_NODES:
        for _ in range(2):
            yield rng.standard_normal((graph.n_nodes, dimension))
    else:
        yield compute_patch_layout(clipped, dimension, rng, 100 if graph.n_nodes > 200 else 24)
    yield _compute_laplacian_layout(network, n_eigenvectors, rng, width=dimension + 2)
    yield compute_landmark_layout(graph, dimension, rng)
    for source in cycle([graph, clipped]):
        if graph.n_nodes <= _MAX_RANDOM_START_NODES:
            yield rng.standard_normal((graph.n_nodes, dimension))
        else:
            size = min(100, graph.n_nodes // 2) * rng.uniform(0.3, 1)
            yield compute_patch_layout(source, dimension, rng, max(int(size), 16))


def run_laplacian_pipeline(
    network: Network, n_eigenvectors: int, rng: np.random.Generator
) -> Array:
    """Laplacian basis, small SDP, refinement in all its dimensions, projection, refinement."""
    points = network.align_to_anchors(_compute_laplacian_layout(network, n_eigenvectors, rng))
    loss = Stress(network.graph, network.graph.weight, squared=True)
    return minimize_stress(loss, points, network.anchored_preconditioner, max_iter=300, tol=1e-6).x


def _compute_laplacian_layout(
    network: Network, n_eigenvectors: int, rng: np.random.Generator, width: int | None = None
) -> Array:
    graph, precondition = network.graph, network.free_preconditioner
    basis = compute_laplacian_basis(graph, n_eigenvectors, precondition, rng)
    unfolding = unfold_in_basis(graph, basis, _STRAIN)
    unfolding = unfolding._replace(points=unfolding.points[:, :width])
    return principal_axes(refine_unfolding(graph, unfolding, precondition, rng), network.dimension)
