"""Classical scaling of shortest paths from a few landmarks (de Silva and Tenenbaum, 2004)."""

import numpy as np
from scipy.sparse.csgraph import dijkstra

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph


def compute_landmark_layout(
    graph: DistanceGraph, dimension: int, rng: np.random.Generator, count: int = 24
) -> Array:
    """A layout that is accurate in convex regions, where shortest paths are nearly straight."""
    adjacency, landmarks = graph.adjacency(graph.distance), [rng.integers(graph.n_nodes)]
    paths = np.empty((min(count, graph.n_nodes), graph.n_nodes))
    nearest = np.full(graph.n_nodes, np.inf)
    for row in paths:
        row[:] = dijkstra(adjacency, indices=landmarks[-1])
        landmarks.append(np.minimum(nearest, row, out=nearest).argmax())
    squares = paths**2
    squares -= squares[:, landmarks[:-1]].mean(axis=1, keepdims=True)
    squares -= squares.mean(axis=0)
    values, vectors = np.linalg.eigh(-squares[:, landmarks[:-1]] / 2)
    kept = np.flatnonzero(values > 1e-12 * values[-1])[::-1][:dimension]
    points = np.zeros((graph.n_nodes, dimension))
    points[:, : len(kept)] = -squares.T @ (vectors[:, kept] / np.sqrt(values[kept])) / 2
    return points
