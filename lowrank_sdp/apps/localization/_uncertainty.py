"""Each node's covariance, from the linearized least-squares problem at the fit."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from lowrank_sdp.apps.localization._network import Fit, Network
from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.graphs.stiffness import (
    build_rigidity_matrix,
    build_stiffness_matrix,
    directions,
    select_preconditioner,
)
from lowrank_sdp.linalg.factorization import inverse_roots

#: Up to this many coordinates the inverse is computed; beyond, it is sampled.
_MAX_EXACT_ORDER = 3000
#: 96 samples give a standard deviation to 7%.
_BATCH_COUNT, _BATCH_SIZE = 6, 16


def compute_covariances(network: Network, fit: Fit, is_non_rigid: Array) -> Array:
    """The diagonal blocks of (JᵀWJ)⁻¹, where J is the Jacobian of the edge lengths.

    Without anchors, they describe the error after rigid alignment. Nodes in ``is_non_rigid`` are
    excluded from the alignment, and get a prior deviation of about their edge lengths.
    """
    graph, points = network.graph, fit.points
    node_count, dimension = points.shape
    prior_precision = 1 / (graph.distance**2 + 1 / fit.precision)
    isotropic_weight = prior_precision * np.where(
        is_non_rigid[graph.i] | is_non_rigid[graph.j], 0.5, 0.1 / graph.n_edges
    )
    axial_weight = fit.precision * fit.inlier_weight
    stiffness = build_stiffness_matrix(graph, points, axial_weight, isotropic_weight)
    if points.size <= _MAX_EXACT_ORDER:
        errors: Iterator[Array] = iter([_compute_inverse_factor(stiffness, network)])
    else:
        errors = _sample_errors(stiffness, network, points, axial_weight, isotropic_weight)
    motions = _build_rigid_motions(points)
    reference = np.repeat(~is_non_rigid | ((~is_non_rigid).sum() <= dimension), dimension)
    alignment = np.linalg.pinv(motions * reference[:, None])
    total = np.zeros((node_count, dimension, dimension))
    for error in errors:
        if not network.is_anchor.any():
            error = error - motions @ (alignment @ error)
        by_node = error.reshape(node_count, dimension, -1)
        total += by_node @ by_node.mT
    return total


def _build_rigid_motions(points: Array) -> Array:
    node_count, dimension = points.shape
    motions = [np.tile(axis, node_count) for axis in np.eye(dimension)]
    for a, b in combinations(range(dimension), 2):
        rotation = np.zeros_like(points)
        rotation[:, a], rotation[:, b] = -points[:, b], points[:, a]
        motions.append(rotation.ravel())
    return np.transpose(motions)


def _compute_inverse_factor(stiffness: Sparse, network: Network) -> Array:
    """F with F·Fᵀ the inverse on the free coordinates, and zero on the others."""
    free = np.flatnonzero(np.repeat(~network.is_anchor, network.dimension))
    matrix = stiffness[free][:, free].toarray()
    matrix.flat[:: len(free) + 1] *= 1 + 1e-12  # rigid motions cost nothing
    factor = np.zeros((stiffness.shape[0], len(free)))
    factor[free] = inverse_roots(matrix[None])[0].T
    return factor


def _sample_errors(
    stiffness: Sparse, network: Network, points: Array, axial_weight: Array, isotropic_weight: Array
) -> Iterator[Array]:
    """Responses of the fit to simulated noise, whose outer products sum to the covariance."""
    graph, rng, (node_count, dimension) = network.graph, np.random.default_rng(0), points.shape
    axial_factor = build_rigidity_matrix(
        graph, directions(graph, points) * np.sqrt(axial_weight)[:, None]
    )
    isotropic_factor = build_rigidity_matrix(graph, np.sqrt(isotropic_weight)[:, None])
    free = np.repeat(~network.is_anchor, dimension)[:, None]
    precondition = select_preconditioner(
        graph, points, axial_weight + isotropic_weight, network.is_anchor, effort=10
    )
    shape = (points.size * _BATCH_SIZE,) * 2
    operator = LinearOperator(
        shape, lambda x: free * (stiffness @ x.reshape(-1, _BATCH_SIZE)), dtype=float
    )
    inverse = LinearOperator(shape, lambda x: precondition(x.reshape(node_count, -1)), dtype=float)
    for _ in range(_BATCH_COUNT):
        force = axial_factor.T @ rng.standard_normal((graph.n_edges, _BATCH_SIZE))
        for axis in range(dimension):
            force[axis::dimension] += isotropic_factor.T @ rng.standard_normal(
                (graph.n_edges, _BATCH_SIZE)
            )
        error = cg(operator, (free * force).ravel(), M=inverse, rtol=1e-4, maxiter=500)[0]
        yield error.reshape(-1, _BATCH_SIZE) / np.sqrt(_BATCH_COUNT * _BATCH_SIZE)
