"""Rigidity and stiffness matrices: the response of edge lengths to small displacements."""

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.multilevel import Multilevel, factorize_laplacian
from lowrank_sdp.linalg.factorization import Solver, factorization_seconds

#: What a factorization may cost for each edge: about a hundred gradients.
_SECONDS_PER_EDGE = 3e-6
#: The stiffness across an edge, relative to that along it, which regularizes flexible modes.
_DAMPING = 1e-4


def directions(graph: DistanceGraph, points: Array) -> Array:
    return graph.differences(points) / (graph.lengths(points)[:, None] + 1e-150)


def build_rigidity_matrix(graph: DistanceGraph, along: Array) -> Sparse:
    """Row e maps flattened displacements x to ⟨along[e], xᵢ − xⱼ⟩."""
    dimension = along.shape[1]
    columns = (np.c_[graph.i, graph.j][:, :, None] * dimension + np.arange(dimension)).ravel()
    start = np.arange(graph.n_edges + 1) * 2 * dimension
    shape = (graph.n_edges, graph.n_nodes * dimension)
    return sp.csr_array((np.c_[along, -along].ravel(), columns, start), shape)


def build_stiffness_matrix(
    graph: DistanceGraph, points: Array, along: Array, across: Array
) -> Sparse:
    """The Hessian of springs that resist stretching by ``along``, and any motion by ``across``."""
    unit = directions(graph, points)
    blocks = (along[:, None] * unit)[:, None] * unit[:, :, None]
    return graph.laplacian(blocks + across[:, None, None] * np.eye(points.shape[1]))


def select_preconditioner(
    graph: DistanceGraph, points: Array, weight: Array, pinned: Array, effort: float = 1.0
) -> Solver:
    """For the stress near ``points``: its Gauss-Newton matrix if that factors quickly.

    The Laplacian overrates the cost of bending. That matters in thin shapes, which are just
    those with little fill-in.
    """
    laplacian, dimension = graph.laplacian(weight), points.shape[1]
    budget = effort * _SECONDS_PER_EDGE * graph.n_edges
    if graph.is_dense or factorization_seconds(laplacian) * dimension**3 > budget + 1e-3:
        return Multilevel(laplacian, pinned)
    free = np.flatnonzero(np.repeat(~pinned, dimension))
    stiffness = build_stiffness_matrix(graph, points, weight, _DAMPING * weight)
    solver = factorize_laplacian(stiffness[free][:, free] if pinned.any() else stiffness)

    def precondition(gradient: Array) -> Array:
        flat = gradient.reshape(points.size, -1)
        step = np.zeros_like(flat)
        step[free] = solver(flat[free])
        return step.reshape(gradient.shape)

    return precondition
