"""The neighbour graph, and barycentric weights for out-of-sample points."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.measurements import DistanceMeasurements, merge_readings, read_distances

#: Regularises the local Gram matrix, relative to its trace, as in locally linear embedding.
_RIDGE = 1e-3


def find_distinct_rows(X: Array) -> tuple[Array, Array]:
    """The index of each distinct row's first occurrence, and each row's index among those."""
    keys = np.array([row.tobytes() for row in X + 0.0], object)  # adding 0.0 normalises −0.0
    labels = pd.factorize(keys)[0]
    return np.unique(labels, return_index=True)[1], labels


def build_neighbor_graph(distances: Sparse) -> tuple[DistanceGraph, Array]:
    """The graph in which points at distance zero are one node, and the node of each point."""
    _, i, j, distance, weight, _ = read_distances(distances)
    is_zero = distance == 0
    duplicates = sp.coo_array((weight[is_zero], (i[is_zero], j[is_zero])), distances.shape)
    node_count, node_of_point = connected_components(duplicates, directed=False)
    node_of_point = node_of_point.astype(np.int64)
    i, j = node_of_point[i], node_of_point[j]
    is_edge = i != j
    i, j, distance, weight = (column[is_edge] for column in (i, j, distance, weight))
    measurements = DistanceMeasurements(pd.RangeIndex(node_count), i, j, distance, weight, False)
    return merge_readings(measurements), node_of_point


def compute_barycentric_weights(distance: Array, neighbors: Array) -> Array:
    """The affine weights that best reconstruct each point from its neighbours' coordinates.

    ``distance`` (points × k, ascending) is infinite for a neighbour that must not be used.
    """
    is_usable = np.isfinite(distance)
    squared_distances = np.where(is_usable, distance, 0) ** 2
    # The Gram matrix of the neighbours about the query point follows from its distances alone.
    offsets = neighbors - neighbors[:, :1]
    offset_gram = offsets @ offsets.mT
    excess = squared_distances - np.einsum("pkk->pk", offset_gram)
    gram = offset_gram + (excess[:, :, None] + excess[:, None]) / 2
    gram *= is_usable[:, :, None] & is_usable[:, None]
    traces = squared_distances.sum(axis=1)[:, None, None] + 1e-300
    eigenvalues, eigenvectors = np.linalg.eigh(gram / traces)
    coefficients = np.vecmat(1.0 * is_usable, eigenvectors) / (np.abs(eigenvalues) + _RIDGE)
    weights = np.matvec(eigenvectors, coefficients)
    # A training point maps to its own embedding.
    weights[distance[:, 0] == 0] = np.arange(distance.shape[1]) == 0
    return weights / weights.sum(axis=1, keepdims=True)
