"""Maximum variance unfolding in a basis of smooth functions on the graph.

Weinberger, Sha, Zhu and Saul, *Graph Laplacian regularization for large-scale semidefinite
programming* (NIPS 2006).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.geometry import centered, principal_axes
from lowrank_sdp.graphs.stress import Stress, minimize_stress
from lowrank_sdp.linalg.eigen import dominant_subspace, lowest_eigenpairs
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.solvers.driver import solve

Preconditioner = Callable[[Array], Array]

#: The SDP's memory grows as the fourth power of the basis and its time as the sixth.
MAX_EIGENVECTORS = 50
_DESIGN_BATCH_SIZE = 2**17  # of the edges' design matrix, so that a slice stays in cache


class Unfolding(NamedTuple):
    """Points on their principal axes, and the weight of their variance in the objective."""

    points: Array
    stretch: float


def compute_smooth_functions(
    graph: DistanceGraph, count: int, precondition: Preconditioner, rng: np.random.Generator
) -> Array:
    """A cheap approximation of `compute_laplacian_basis`, by inverse iteration."""
    block = rng.standard_normal((graph.n_nodes, min(count, graph.n_nodes - 1)))
    return dominant_subspace(lambda x: centered(precondition(centered(x))), block, 4)


def compute_laplacian_basis(
    graph: DistanceGraph, count: int, precondition: Preconditioner, rng: np.random.Generator
) -> Array:
    """The ``count`` lowest non-constant eigenvectors of a connected graph, to a few digits."""
    laplacian, node_count = graph.laplacian(graph.weight), graph.n_nodes
    start = compute_smooth_functions(graph, count, precondition, rng)
    count = start.shape[1]
    mean_rayleigh_quotient = np.vdot(start, laplacian @ start) / count
    vectors = lowest_eigenpairs(
        laplacian,
        count + 1,
        rng,
        start=np.c_[np.full(node_count, node_count**-0.5), start],
        precondition=lambda block: precondition(centered(block)),
        tol=0.1 * mean_rayleigh_quotient,
        max_iter=20,
    )[1]
    return vectors[:, 1:]


def unfold_in_basis(graph: DistanceGraph, basis: Array, strain: float) -> Unfolding:
    """Maximize ν·tr X − Σₑ wₑ·(Xᵢᵢ − 2Xᵢⱼ + Xⱼⱼ − dₑ²)² over X = Q·Y·Qᵀ with Y ≽ 0.

    Q is the centered ``basis``. ν is such that the variance lengthens edges by about the fraction
    ``strain``, whatever the graph's size and units.
    """
    basis = la.orth(centered(basis), rcond=1e-7)
    tension = graph.weight * (graph.distance**2 + 1e-6 * graph.unit**2)
    stiffness, modes = np.linalg.eigh(basis.T @ (graph.laplacian(tension) @ basis))
    stretch = 4 * strain * stiffness[0]
    # Modes of equal stiffness, sized so that Y is of order one.
    size = np.sqrt(tension @ graph.local_unit**2 / stiffness)
    basis = basis @ modes * size
    constraint_matrices, targets = _compress_least_squares(graph, basis)
    problem = Problem(
        np.diag(stretch / 2 * size**2), A_sq=constraint_matrices, b_sq=targets, maximize=True
    )
    factor = solve(problem, tol=1e-5, verbose=False).factor
    return Unfolding(principal_axes(basis @ factor, basis.shape[1]), stretch)


def _compress_least_squares(graph: DistanceGraph, basis: Array) -> tuple[Array, Array]:
    """At most m(m+1)/2 matrices Aₖ and numbers bₖ with Σₖ(⟨Aₖ,Y⟩ − bₖ)² equal, up to a constant,
    to the sum over all edges."""
    order = basis.shape[1]
    a, b = np.triu_indices(order)
    gram, moment = np.zeros((len(a), len(a))), np.zeros(len(a))
    batch_size = max(_DESIGN_BATCH_SIZE // len(a), 256)
    for first in range(0, graph.n_edges, batch_size):
        batch = graph.with_edges(slice(first, first + batch_size))
        differences = (batch.differences(basis) * batch.weight[:, None] ** 0.25).T.copy()
        design = differences[a] * differences[b]
        gram += design @ design.T
        moment += design @ (np.sqrt(batch.weight) * batch.distance**2)
    values, vectors = np.linalg.eigh(gram)
    is_kept = values > 1e-13 * values[-1]
    roots, vectors = np.sqrt(values[is_kept]), vectors[:, is_kept].T
    constraint_matrices = np.zeros((len(roots), order, order))
    constraint_matrices[:, a, b] = constraint_matrices[:, b, a] = roots[:, None] * vectors
    return constraint_matrices, vectors @ moment / roots


def refine_unfolding(
    graph: DistanceGraph,
    unfolding: Unfolding,
    precondition: Preconditioner,
    rng: np.random.Generator,
    max_iter: int = 100,
) -> Array:
    """The objective of `unfold_in_basis`, improved by moving each point freely."""
    objective = Stress(graph, graph.weight, squared=True, stretch=unfolding.stretch)
    # A dimension that the SDP left empty would have no gradient.
    start = unfolding.points + 1e-3 * graph.unit * rng.standard_normal(unfolding.points.shape)
    return minimize_stress(objective, start, precondition, max_iter=max_iter, tol=1e-5).x
