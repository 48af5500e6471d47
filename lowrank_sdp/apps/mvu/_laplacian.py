"""Penalised unfolding of a large graph in a low-dimensional Laplacian basis."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.geometry import principal_axes
from lowrank_sdp.graphs.laplacian import compute_laplacian_basis, refine_unfolding, unfold_in_basis
from lowrank_sdp.graphs.multilevel import Multilevel
from lowrank_sdp.graphs.stiffness import select_preconditioner
from lowrank_sdp.graphs.stress import Stress, minimize_stress
from lowrank_sdp.graphs.synchronization import compute_patch_layout

#: The relative elongation of the edges. A smaller one is closer to exact MVU, but ill-conditioned.
_STRAIN = 0.04
#: An embedding whose components hold this fraction of the variance counts as flat.
_MIN_FLAT_VARIANCE_RATIO = 0.95
#: Limits the work of patch alignment, which is slow only if no flat layout exists.
_PATCH_EFFORT = 0.1


def unfold_laplacian(
    graph: DistanceGraph, n_components: int, n_eigenvectors: int, rng: np.random.Generator
) -> Array:
    """Points on their principal axes, in as many dimensions as the basis has.

    The basis also holds a layout from aligned flat patches: a long strip's lowest eigenvectors
    all vary along its length, and cannot represent its width.
    """
    preconditioner = Multilevel(graph.laplacian(graph.weight))
    eigenvector_count = max(n_eigenvectors, n_components)
    columns = [compute_laplacian_basis(graph, eigenvector_count, preconditioner, rng)]
    for dimension in (2, 3) if n_components >= 3 else (2,):
        layout = compute_patch_layout(graph, dimension, rng, size=48, effort=_PATCH_EFFORT)
        layout = minimize_stress(Stress(graph, graph.weight), layout, preconditioner, max_iter=15).x
        columns.append(layout / np.linalg.norm(layout))
    unfolding = unfold_in_basis(graph, np.hstack(columns), _STRAIN)
    points = refine_unfolding(graph, unfolding, preconditioner, rng, max_iter=50)
    leading = principal_axes(points, min(n_components, 3))
    if not _is_flat(points, leading):  # no stress refit follows, so converge here
        warm_start = unfolding._replace(points=points)
        points = refine_unfolding(graph, warm_start, preconditioner, rng, max_iter=150)
    return principal_axes(points, points.shape[1])


def _is_flat(points: Array, leading: Array) -> bool:
    return leading.var(axis=0).sum() >= _MIN_FLAT_VARIANCE_RATIO * points.var(axis=0).sum()


def compute_embedding(graph: DistanceGraph, points: Array, n_components: int) -> Array:
    """The leading coordinates, refitted to the distances if the unfolding is flat."""
    leading = principal_axes(points, n_components)
    if n_components > 3 or not _is_flat(points, leading):
        return leading
    is_fixed = np.zeros(len(points), bool)
    preconditioner = select_preconditioner(graph, leading, graph.weight, is_fixed)
    stress = Stress(graph, graph.weight)
    fitted = minimize_stress(stress, leading, preconditioner, max_iter=100, tol=1e-4).x
    return principal_axes(fitted, n_components)
