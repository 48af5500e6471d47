"""Generic global rigidity: the nodes that exact distances would determine."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg, minres

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.multilevel import factorize_laplacian
from lowrank_sdp.graphs.stiffness import build_rigidity_matrix
from lowrank_sdp.linalg.factorization import factorization_seconds, square_solver

_MAX_SEED_COUNT = 20
#: Graphs that fill in more than this, as random pairs do, are well conditioned: iterate there.
_MAX_FACTORIZATION_SECONDS, _MAX_DIRECT_NODES = 2.0, 1000
_SHIFT = 1e-10


def find_rigid_nodes(graph: DistanceGraph, dimension: int, is_anchor: Array) -> Array:
    """A mask of the nodes that are rigid relative to the anchors, or to the largest rigid set."""
    adjacency = graph.adjacency(np.ones(graph.n_edges))
    is_rigid = (
        _grow_by_trilateration(adjacency, is_anchor, dimension)
        if is_anchor.any()
        else _find_largest_rigid_set(adjacency, dimension)
    )
    if not is_rigid.all():
        is_rigid[~is_rigid] = _run_stress_test(graph, dimension, is_rigid)
    count = is_rigid.sum()
    if (
        not is_anchor.any()
        and count <= dimension + 1
        and adjacency[is_rigid][:, is_rigid].nnz < count * (count - 1)
    ):
        return np.zeros_like(is_rigid)  # only the seed, and that is no clique
    return is_rigid | (graph.adjacency(1.0 * (graph.distance == 0)) @ is_rigid > 0)


def _grow_by_trilateration(adjacency: Sparse, is_located: Array, dimension: int) -> Array:
    """Grow the set by every node that has dimension + 1 neighbors in it."""
    is_located, frontier, count = (
        is_located.copy(),
        np.flatnonzero(is_located),
        np.zeros(len(is_located), int),
    )
    while len(frontier):
        reached, multiplicity = np.unique(adjacency[frontier].indices, return_counts=True)
        count[reached] += multiplicity
        frontier = reached[(count[reached] > dimension) & ~is_located[reached]]
        is_located[frontier] = True
    return is_located


def _find_largest_rigid_set(adjacency: Sparse, dimension: int) -> Array:
    node_count = adjacency.shape[0]
    degree, largest = np.diff(adjacency.indptr), np.zeros(node_count, bool)
    untried = np.ones(node_count, bool)
    for _ in range(_MAX_SEED_COUNT):
        seed = np.arange(node_count) == np.argmax(degree * untried)
        for _ in range(min(dimension, node_count - 1)):  # greedy clique search
            seed_neighbor_count = adjacency @ seed
            shared = adjacency @ (seed_neighbor_count == seed.sum())
            seed[np.argmax(np.where(seed, -1, seed_neighbor_count + shared / node_count))] = True
        rigid_set = _grow_by_trilateration(adjacency, seed, dimension)
        largest, untried = max(largest, rigid_set, key=np.sum), untried & ~rigid_set
        if untried.sum() <= largest.sum():
            break
    return largest


def _run_stress_test(graph: DistanceGraph, dimension: int, is_rigid: Array) -> Array:
    """For each other node, whether the kernel of a random equilibrium stress vanishes on it.

    The test of Gortler, Healy and Thurston, *Characterizing generic global rigidity* (2010).
    """
    rng, graph = (
        np.random.default_rng(0),
        graph.with_edges(~(is_rigid[graph.i] & is_rigid[graph.j])),
    )
    generic = rng.standard_normal((graph.n_nodes, dimension))
    rigidity = build_rigidity_matrix(graph, graph.differences(generic))[
        :, np.repeat(~is_rigid, dimension)
    ]
    stress = _project_to_equilibrium(rigidity, rng.standard_normal(graph.n_edges))
    matrix = graph.laplacian(stress)[~is_rigid][:, ~is_rigid]
    in_kernel = _project_to_kernel(matrix, rng.standard_normal((matrix.shape[0], 2)))
    return np.abs(in_kernel).max(axis=1) < 1e-6


def _project_to_equilibrium(rigidity: Sparse, stress: Array) -> Array:
    """Project ``stress`` onto the equilibrium stresses; zero if the solver fails."""
    normal = (rigidity.T @ rigidity).tocsr()
    if factorization_seconds(normal) > _MAX_FACTORIZATION_SECONDS:
        motion, failed = cg(normal, rigidity.T @ stress, rtol=1e-13)
        stress = (stress - rigidity @ motion) * (not failed)
    else:
        solver = factorize_laplacian(normal)
        for _ in range(3):
            stress = stress - rigidity @ solver(rigidity.T @ stress)
    return np.where(np.abs(stress) < 1e-9, 0, stress)


def _project_to_kernel(matrix: Sparse, vectors: Array) -> Array:
    """Project ``vectors`` onto the kernel of the symmetric ``matrix``."""
    if (
        factorization_seconds(matrix, dense=False) > _MAX_FACTORIZATION_SECONDS
        and len(vectors) > _MAX_DIRECT_NODES
    ):
        in_range = [minres(matrix, matrix @ vector, rtol=1e-14)[0] for vector in vectors.T]
        return vectors - np.transpose(in_range)
    solver = square_solver(matrix / _SHIFT + sp.eye_array(len(vectors)))
    if solver is None:
        return vectors  # so no node is reported as rigid
    for _ in range(3):
        vectors = solver(vectors, "N")
    return vectors
