"""One layout from many patches: rotate each so that overlaps agree, then translate and average.

After Cucuringu, Lipman and Singer, *Sensor network localization by eigenvector synchronization
over the Euclidean group* (2012), with the semidefinite relaxation over O(d).
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.graphs.distance_graph import HUB_DEGREE, DistanceGraph
from lowrank_sdp.graphs.geometry import nearest_orthogonal
from lowrank_sdp.graphs.landmarks import compute_landmark_layout
from lowrank_sdp.graphs.multilevel import factorize_laplacian
from lowrank_sdp.graphs.patches import Patches, lay_out_patches
from lowrank_sdp.linalg.dense import principal_columns
from lowrank_sdp.linalg.eigen import dominant_subspace
from lowrank_sdp.linalg.factorization import factorization_seconds
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.solvers.driver import solve

#: An overlap whose frames disagree by this much, about 18 degrees, keeps half of its weight.
_CONFLICT_SCALE = 0.2
#: The frames only start a local fit, so a low accuracy suffices.
_TOL = 1e-3
#: The solver's iterations times the SDP's order. A large one only refines the spectral start.
_SDP_WORK_LIMIT = 30_000
#: What factorizing the overlaps may cost: enough for a solid of some 100,000 nodes.
_SECONDS_PER_EDGE = 5e-5


def compute_patch_layout(
    graph: DistanceGraph,
    dimension: int,
    rng: np.random.Generator,
    size: int = 64,
    effort: float = 1.0,
) -> Array:
    """A layout of a connected graph that does not rely on the region being convex.

    Falls back to `compute_landmark_layout` if the graph has hubs, or if factorizing the overlaps
    would exceed a time budget proportional to ``effort``.
    """
    if graph.degree.max() > HUB_DEGREE:
        return compute_landmark_layout(graph, dimension, rng)
    patches = lay_out_patches(graph, dimension, size, rng)
    if len(patches.nodes) == 1:
        return patches.points[0][np.argsort(patches.nodes[0])]
    overlaps = _compute_overlaps(patches, graph.n_nodes)
    connection = overlaps.connection()
    budget = effort * (1 + _SECONDS_PER_EDGE * graph.n_edges)
    if factorization_seconds(connection) > budget:
        return compute_landmark_layout(graph, dimension, rng)
    frames = _synchronize_frames(
        overlaps, _compute_spectral_frames(connection, dimension, rng), rng
    )
    return _merge_patches(Patches(patches.nodes, patches.points @ frames), graph.n_nodes)


def _build_membership_matrix(patches: Patches, values: Array, n_nodes: int) -> Sparse:
    """The patches × nodes matrix of one value per member."""
    count, size = patches.nodes.shape
    values = np.broadcast_to(values, (count, size)).ravel()
    start = np.arange(count + 1, dtype=np.int32) * size
    return sp.csr_array((values, patches.nodes.ravel(), start), (count, n_nodes))


class _Overlaps(NamedTuple):
    """For patches p < q: the orthogonal R with Yₚ·R ≈ Y_q where they overlap."""

    n_patches: int
    p: Array
    q: Array
    relative: Array
    reliability: Array

    def connection(self) -> Sparse:
        """L with tr(FᵀLF) = Σ reliability·‖Fₚ − R·F_q‖² + constant, for stacked frames F."""
        count, p, q, relative, reliability = self
        dimension, patch_indices = relative.shape[1], np.arange(count)
        degree = np.bincount(p, reliability, count) + np.bincount(q, reliability, count) + 1e-4
        upper = -reliability[:, None, None] * relative
        blocks = np.concatenate([upper, upper.mT, degree[:, None, None] * np.eye(dimension)])
        rows, columns = np.r_[p, q, patch_indices], np.r_[q, p, patch_indices]
        order = np.lexsort((columns, rows))
        start = np.searchsorted(rows[order], np.arange(count + 1))
        return sp.bsr_array((blocks[order], columns[order], start)).tocsr()


def _compute_overlaps(patches: Patches, n_nodes: int) -> _Overlaps:
    count, size, dimension = patches.points.shape
    squares = (patches.points**2).sum(axis=2, keepdims=True)
    features = np.concatenate([np.ones_like(squares), patches.points, squares], axis=2)
    start = np.arange(count + 1, dtype=np.int32) * size
    blocks = features.reshape(count * size, -1, 1)
    width = dimension + 2
    stacked = sp.bsr_array((blocks, patches.nodes.ravel(), start), (count * width, n_nodes))
    products = stacked @ stacked.T  # every sum over every overlap
    p, q = np.repeat(np.arange(count), np.diff(products.indptr)), products.indices
    is_kept = (p < q) & (products.data[:, 0, 0] > 1)
    p, q, sums = p[is_kept], q[is_kept], products.data[is_kept]
    shared, sum_p, sum_q = sums[:, 0, 0], sums[:, 1:-1, :1], sums[:, :1, 1:-1]
    left, singular_values, right = np.linalg.svd(
        sums[:, 1:-1, 1:-1] - sum_p @ sum_q / shared[:, None, None]
    )
    scatter = sums[:, -1, 0] + sums[:, 0, -1] - (sum_p**2 + sum_q.mT**2).sum(axis=(1, 2)) / shared
    residual = (
        np.maximum(scatter - 2 * singular_values.sum(axis=1), 0) + 0.01 * np.abs(scatter) + 1e-12
    )
    # A reflection raises the residual by four times the smallest singular value.
    reliability = (
        np.maximum(shared - dimension, 0)
        * singular_values[:, -1]
        / (singular_values[:, -1] + 2 * residual)
    )
    return _Overlaps(count, p, q, left @ right, reliability / size + 1e-4)


def _synchronize_frames(overlaps: _Overlaps, frames: Array, rng: np.random.Generator) -> Array:
    """Orthogonal Fₚ that minimize Σ reliability·‖Fₚ − R·F_q‖², through the relaxation X = F·Fᵀ.

    The spectral relaxation's ``frames`` expose the overlaps that are wrong, and start the SDP.
    """
    count, p, q, relative, reliability = overlaps
    dimension = relative.shape[1]
    conflict = ((frames[p] - relative @ frames[q]) ** 2).sum(axis=(1, 2))
    connection = overlaps._replace(
        reliability=reliability / (1 + conflict / _CONFLICT_SCALE)
    ).connection()
    solution = solve(
        Problem(connection, identity_blocks=dimension),
        tol=_TOL,
        random_state=rng,
        max_iter=int(np.clip(_SDP_WORK_LIMIT / connection.shape[0], 2, 50)),
        warm_start=frames.reshape(-1, dimension),
        verbose=False,
    )
    leading = principal_columns(solution.factor)[0][:, :dimension]
    return nearest_orthogonal(leading.reshape(count, dimension, dimension))


def _compute_spectral_frames(connection: Sparse, dimension: int, rng: np.random.Generator) -> Array:
    """The lowest eigenvectors by inverse iteration, in the last steps rounded block by block."""
    inverse, degree = factorize_laplacian(connection), connection.diagonal()[:, None]
    start = rng.standard_normal((len(degree), dimension))
    stacked = dominant_subspace(lambda block: inverse(degree * block), start, 16)
    for _ in range(3):
        blocks = inverse(degree * stacked.reshape(-1, dimension))
        stacked = nearest_orthogonal(blocks.reshape(-1, dimension, dimension))
    return stacked


def _merge_patches(patches: Patches, n_nodes: int) -> Array:
    """Minimize Σ w·‖y + shift of its patch − x of its node‖², with w highest at patch centers."""
    _, size, dimension = patches.points.shape
    weight = np.linspace(1, 0.2, size) ** 2
    members = _build_membership_matrix(patches, weight, n_nodes)
    total = np.bincount(members.indices, members.data, n_nodes)
    mean_over_patches = _build_membership_matrix(patches, weight / total[patches.nodes], n_nodes).T
    weighted = patches.points * weight[:, None]
    columns = weighted.reshape(-1, dimension).T
    unshifted = np.transpose([np.bincount(members.indices, x, n_nodes) / total for x in columns])
    coupling = members @ mean_over_patches
    coupling = weight.sum() * (1 + 1e-9) * sp.eye_array(len(weighted), format="csr") - coupling
    shifts = factorize_laplacian(coupling)(members @ unshifted - weighted.sum(axis=1))
    return unshifted + mean_over_patches @ shifts
