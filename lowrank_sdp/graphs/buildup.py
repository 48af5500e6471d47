"""Geometric build-up: add one node at a time, with a beam search over its two mirror positions.

The branching is that of the branch-and-prune algorithm for molecular distance geometry. To
tolerate noise, partial layouts are refitted as they grow, and ranked by their stress.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.ordering import select_build_up_order
from lowrank_sdp.graphs.partial_stress import RESTART_COUNT, OrderedEdges, refit_nodes

#: Several narrow searches in different orders find more than one wide search. Below the variance
#: of exact data, refits are rare and the beam is four times as wide.
_BEAM_WIDTH, _EXACT_VARIANCE = 16, 1e-8
#: The number of latest nodes that move in a local refit, and in a global one.
_LOCAL_WINDOW_SIZE, _WINDOW_SIZE = 20, 500
#: Unless its latest node closes a loop, a layout with more excess χ² gets no global refit.
_MAX_REFIT_EXCESS = 20.0
#: In units of χ²: the stress that triggers a refit, the gain per iteration that ends one, and the
#: excess over the best layout at which another is pruned.
_REFIT_THRESHOLD, _MIN_GAIN, _MAX_EXCESS = 10.0, 0.02, 400.0
#: Layouts are duplicates if their frontiers agree within this many standard deviations.
_DUPLICATE_TOLERANCE = 3.0
#: With fewer redundant edges than this, the stress gives no estimate of the noise variance.
_MIN_REDUNDANCY = 10
#: The variance of rounding errors, in units of a typical edge.
_MIN_VARIANCE = 1e-12


class _Beam(NamedTuple):
    """Partial layouts, the stress at each of their nodes, and the stress added since a refit."""

    points: Array
    costs: Array
    pending: Array

    def select(self, indices: Array | list[int]) -> "_Beam":
        return _Beam(self.points[indices], self.costs[indices], self.pending[indices])


def build_up_layout(
    graph: DistanceGraph,
    dimension: int,
    rng: np.random.Generator,
    lower_bound: float = 0.0,
    partial_layout: Array | None = None,
    max_noise: float = np.inf,
) -> Array:
    """A layout of a connected, normalized graph. It suits precise distances without outliers.

    Pairs without an edge are kept at least ``lower_bound`` apart. The search completes
    ``partial_layout``, whose rows are NaN except on a connected set of nodes. Once the
    residuals exceed ``max_noise``, the rest is added greedily.
    """
    node_count = graph.n_nodes
    if partial_layout is None:
        partial_layout = np.full((node_count, dimension), np.nan)
    is_given = ~np.isnan(partial_layout[:, 0])
    rank = np.argsort(select_build_up_order(graph, dimension, is_given, rng))
    edges = OrderedEdges.from_graph(graph, rank, lower_bound)
    last_neighbor = np.arange(node_count)
    np.maximum.at(last_neighbor, edges.earlier, edges.later)
    beam = _Beam(np.zeros((1, node_count, 3)), np.zeros((1, node_count)), np.zeros(1))
    beam.points[0, rank[is_given], :dimension] = partial_layout[is_given]
    given_count = max(int(is_given.sum()), 1)
    _converge_best(beam, edges, given_count - 1)
    for node in range(given_count, node_count):
        redundancy = edges.start[node] - dimension * node
        variance = _MIN_VARIANCE + beam.costs[0].sum() / max(redundancy, 1)
        max_excess = _MAX_EXCESS * variance if redundancy >= _MIN_REDUNDANCY else np.inf
        beam = _branch(beam, edges, node, dimension, variance)
        _refit_beam(beam, edges, node, dimension, variance, max_excess)
        frontier = np.flatnonzero(last_neighbor[:node] > node)
        tolerance = _DUPLICATE_TOLERANCE * np.sqrt(variance) if max_excess < np.inf else 1e-6
        distinct = _select_distinct(beam, node, frontier, tolerance, max_excess)
        width = _BEAM_WIDTH * (4 if variance < _EXACT_VARIANCE else 1)
        beam = beam.select(distinct[: width if variance <= max_noise**2 else 1])
    _converge_best(beam, edges, node_count - 1)
    return beam.points[0, rank, :dimension]


def _converge_best(beam: _Beam, edges: OrderedEdges, last: int) -> None:
    """Refit all nodes up to ``last`` of the first layout. Each restart renews its non-edges."""
    for _ in range(RESTART_COUNT if last else 0):
        min_gain = 1e-6 * beam.costs[0].sum() + 1e-3 * _MIN_VARIANCE
        refit_nodes(beam.points[0], beam.costs[0], edges, 0, last, min_gain, np.inf)


def _branch(beam: _Beam, edges: OrderedEdges, node: int, dimension: int, variance: float) -> _Beam:
    """Every layout with ``node`` added on either side of its neighbors."""
    own = slice(edges.start[node], edges.start[node + 1])
    positions = _trilaterate(beam.points[:, edges.earlier[own], :dimension], edges.distance[own])
    side_count = 2 if node >= dimension + 1 else 1  # else the other side mirrors the whole layout
    children = beam.select(np.tile(np.arange(len(beam.points)), side_count))
    children.points[:, node, :dimension] = np.concatenate(positions[:side_count])
    for points, costs in zip(children.points, children.costs, strict=True):
        refit_nodes(points, costs, edges, node, node, 0.01 * variance, np.inf)
    children = children._replace(pending=children.pending + children.costs[:, node])
    if side_count == 1:
        return children
    above, below = np.split(children.points[:, node], 2)
    is_distinct = ((above - below) ** 2).sum(axis=1) > variance
    return children.select(np.r_[np.ones(len(above), bool), is_distinct])


def _trilaterate(neighbors: Array, distance: Array) -> tuple[Array, Array]:
    """For each layout's ``neighbors``, the positions above and below their best-fitting plane."""
    center = neighbors.mean(axis=1)
    offsets = neighbors - center[:, None]
    variances, axes = np.linalg.eigh(offsets.mT @ offsets)
    targets = ((offsets**2).sum(axis=2) - distance**2) / 2
    in_plane = np.vecmat(np.vecmat(targets, offsets), axes)
    in_plane /= np.where(variances > 1e-10, variances, np.inf)
    in_plane[:, 0] = 0
    height = np.sqrt(np.maximum(-2 * targets.mean(axis=1) - (in_plane**2).sum(axis=1), 1e-16))
    foot, normal = center + np.matvec(axes, in_plane), height[:, None] * axes[:, :, 0]
    return foot + normal, foot - normal


def _refit_beam(
    beam: _Beam, edges: OrderedEdges, node: int, dimension: int, variance: float, max_excess: float
) -> None:
    """Refit each layout in place: its latest nodes, then all nodes if excess stress remains.

    Layouts are processed in order of stress, so that those to be pruned are abandoned early.
    """
    neighbors = edges.earlier[edges.start[node] : edges.start[node + 1]]
    expected_increase = max(len(neighbors) - dimension, 0) * variance
    first_local, first_global = (max(node - size, 0) for size in (_LOCAL_WINDOW_SIZE, _WINDOW_SIZE))
    closes_loop = neighbors.min() < first_local
    min_gain, threshold = _MIN_GAIN * variance, _REFIT_THRESHOLD * variance
    stresses, best_stress = beam.costs.sum(axis=1), np.inf
    for index in np.argsort(stresses):
        points, costs, stress = beam.points[index], beam.costs[index], stresses[index]
        if costs[node] > expected_increase + variance:
            target = best_stress + max_excess - costs[:first_local].sum()
            refit_nodes(points, costs, edges, first_local, node, min_gain, target)
            stress = costs.sum()
        beam.pending[index] += stress - stresses[index] - expected_increase
        # Without a loop, a large excess is a wrong mirror choice that no refit removes.
        may_survive = closes_loop or stress < best_stress + _MAX_REFIT_EXCESS * variance
        if beam.pending[index] > threshold and may_survive:
            target = best_stress + max_excess - costs[:first_global].sum()
            refit_nodes(points, costs, edges, first_global, node, min_gain, target)
            beam.pending[index], stress = 0, costs.sum()
        best_stress = min(best_stress, stress)


def _select_distinct(
    beam: _Beam, node: int, frontier: Array, tolerance: float, max_excess: float
) -> list[int]:
    """Indices by increasing stress, without layouts whose ``frontier`` repeats a better one's.

    Later nodes attach to the frontier only, so such a layout would never overtake the better one.
    """
    stress = beam.costs.sum(axis=1)
    order = np.argsort(stress)[: np.count_nonzero(stress <= stress.min() + max_excess)]
    recent = beam.points[order, max(node - 2, 0) : node + 1]
    offsets = recent[:, :, None] - beam.points[order[:, None], np.r_[frontier, node]][:, None]
    signatures = np.log1p(np.linalg.norm(offsets, axis=3)).reshape(len(order), -1)
    is_close = cdist(signatures, signatures, "chebyshev") <= tolerance
    selected, is_duplicate = [], np.zeros(len(order), bool)
    for position, index in enumerate(order):
        if not is_duplicate[position]:
            selected.append(index)
            is_duplicate |= is_close[position]
    return selected
