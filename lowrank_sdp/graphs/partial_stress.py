"""Stress minimization on a range of nodes, compiled whole for searches that need many small fits.

Pairs without an edge may have a lower bound on their distance, which adds a one-sided term.
Points have three columns, padded with zeros.
"""

from typing import NamedTuple, Self

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.linalg.jit import kernel

#: Calls of `refit_nodes` for a converged fit. Each call renews the list of non-edges.
RESTART_COUNT = 4
_MAX_ITERATIONS = 200
_CHECK_INTERVAL = 4
#: A fit is abandoned when this many more intervals at its current rate would miss the target.
_MAX_REMAINING_INTERVALS = 10
#: Non-edges within this multiple of the lower bound may become active during one fit.
_NEIGHBOR_LIST_MARGIN = 1.1
_MAX_NON_EDGES_PER_NODE = 12
#: Curvature across an edge relative to that along it. It limits steps along hinges.
_DAMPING = 3e-3


class OrderedEdges(NamedTuple):
    """Entries ``start[v]:start[v + 1]`` join node v, their ``later`` end, to an ``earlier`` one.

    A non-edge shorter than ``lower_bound`` costs ``bound_weight`` times its squared deficit.
    """

    start: Array
    earlier: Array
    later: Array
    distance: Array
    weight: Array
    lower_bound: float
    bound_weight: float

    @classmethod
    def from_graph(cls, graph: DistanceGraph, rank: Array, lower_bound: float) -> Self:
        """Node v of ``graph`` is renumbered to ``rank[v]``."""
        earlier, later = np.sort([rank[graph.i], rank[graph.j]], axis=0).astype(np.uint32)
        order = np.argsort(later, kind="stable")
        start = np.searchsorted(later[order], np.arange(graph.n_nodes + 1))
        bound_weight = np.median(graph.weight[graph.distance >= min(lower_bound, graph.unit)])
        distance, weight = graph.distance[order], graph.weight[order]
        bound = float(lower_bound), float(bound_weight)
        return cls(start, earlier[order], later[order], distance, weight, *bound)


def refit_layout(
    graph: DistanceGraph, points: Array, lower_bound: float, min_gain: float, target: float = np.inf
) -> Array:
    """A local minimum of the stress near ``points``. See `refit_nodes` for the stopping rule."""
    node_count, dimension = points.shape
    edges = OrderedEdges.from_graph(graph, np.arange(node_count), lower_bound)
    padded, costs = np.zeros((node_count, 3)), np.zeros(node_count)
    padded[:, :dimension] = points
    for _ in range(RESTART_COUNT):
        refit_nodes(padded, costs, edges, 0, node_count - 1, min_gain, target)
        if costs.sum() > 1.2 * target:
            break
    return padded[:, :dimension]


@kernel
def refit_nodes(
    points: Array,
    costs: Array,
    edges: OrderedEdges,
    first: int,
    last: int,
    min_gain: float,
    target: float,
) -> None:
    """Move nodes ``first`` to ``last`` in place by conjugate gradients, ignoring later nodes.

    Sets their ``costs``: the stress of the terms of which each is the later end. Stops when an
    iteration gains less than ``min_gain``, or when their total is unlikely to reach ``target``.
    """
    offset, edge_count = edges.start[first], edges.start[last + 1] - edges.start[first]
    pairs = list_pairs(points, edges, first, last)
    force, step, mass = np.zeros((last + 1, 3)), np.zeros((last + 1, 3)), np.zeros(last + 1)
    directions, weights = np.zeros((len(pairs), 3)), np.zeros(len(pairs))
    for k in range(edge_count):
        mass[pairs[k, 0]] += edges.weight[offset + k]
        mass[pairs[k, 1]] += edges.weight[offset + k]
    checkpoint, previous_norm = np.inf, 1.0
    for iteration in range(_MAX_ITERATIONS + 1):
        stress = _evaluate_stress(
            points, edges, first, last, pairs, costs, force, directions, weights
        )
        if iteration % _CHECK_INTERVAL == 0:
            gain, checkpoint = abs(checkpoint - stress), stress
            misses_target = _MAX_REMAINING_INTERVALS * gain < stress - target
            if gain < _CHECK_INTERVAL * min_gain or misses_target or iteration == _MAX_ITERATIONS:
                break
        norm, slope = 1e-300, 0.0
        for v in range(first, last + 1):
            norm += (force[v, 0] ** 2 + force[v, 1] ** 2 + force[v, 2] ** 2) / mass[v]
        momentum, previous_norm = min(norm / previous_norm, 1.2), norm  # Fletcher-Reeves, capped
        for v in range(first, last + 1):
            for axis in range(3):
                step[v, axis] = force[v, axis] / mass[v] + momentum * step[v, axis]
                slope += step[v, axis] * force[v, axis]
        step_size = slope / _compute_curvature(step, pairs, directions, weights)
        for v in range(first, last + 1):
            for axis in range(3):
                points[v, axis] += step_size * step[v, axis]


@kernel
def list_pairs(points: Array, edges: OrderedEdges, first: int, last: int) -> Array:
    """Rows (earlier, later): the edges of these nodes, then their non-edges near the bound."""
    offset, count = edges.start[first], edges.start[last + 1] - edges.start[first]
    pairs = np.empty((count + _MAX_NON_EDGES_PER_NODE * (last + 1 - first), 2), np.uint32)
    for k in range(count):
        pairs[k, 0], pairs[k, 1] = edges.earlier[offset + k], edges.later[offset + k]
    linked_to = np.zeros(last + 1)
    for v in range(first, last + 1 if edges.lower_bound > 0 else 0):
        for k in range(edges.start[v], edges.start[v + 1]):
            linked_to[edges.earlier[k]] = v
        x, y, z = points[v, 0], points[v, 1], points[v, 2]
        for u in range(v):
            square = (points[u, 0] - x) ** 2 + (points[u, 1] - y) ** 2 + (points[u, 2] - z) ** 2
            is_near = square < (_NEIGHBOR_LIST_MARGIN * edges.lower_bound) ** 2
            if is_near and linked_to[u] != v and count < len(pairs):
                pairs[count, 0], pairs[count, 1] = u, v
                count += 1
    return pairs[:count]


@kernel
def _evaluate_stress(
    points: Array,
    edges: OrderedEdges,
    first: int,
    last: int,
    pairs: Array,
    costs: Array,
    force: Array,
    directions: Array,
    weights: Array,
) -> float:
    """Also fills the last four arrays. ``force`` is minus half the gradient."""
    offset, edge_count = edges.start[first], edges.start[last + 1] - edges.start[first]
    for v in range(first, last + 1):
        costs[v] = force[v, 0] = force[v, 1] = force[v, 2] = 0.0
    stress = 0.0
    for k in range(len(pairs)):
        u, v = pairs[k, 0], pairs[k, 1]
        x, y = points[u, 0] - points[v, 0], points[u, 1] - points[v, 1]
        z = points[u, 2] - points[v, 2]
        length = np.sqrt(x * x + y * y + z * z + 1e-300)
        if k < edge_count:
            weight, deficit = edges.weight[offset + k], edges.distance[offset + k] - length
        else:
            deficit = edges.lower_bound - length
            weight = edges.bound_weight if deficit > 0 else 0.0
        weights[k], force_factor, inverse = weight, weight * deficit, 1 / length
        costs[v] += force_factor * deficit
        stress += force_factor * deficit
        directions[k, 0], directions[k, 1], directions[k, 2] = x * inverse, y * inverse, z * inverse
        for axis in range(3):
            force[u, axis] += force_factor * directions[k, axis]
            force[v, axis] -= force_factor * directions[k, axis]
    return stress


@kernel
def _compute_curvature(step: Array, pairs: Array, directions: Array, weights: Array) -> float:
    """Half the damped Gauss-Newton second derivative of the stress along ``step``."""
    curvature = 1e-300
    for k in range(len(pairs)):
        u, v = pairs[k, 0], pairs[k, 1]
        x, y, z = step[u, 0] - step[v, 0], step[u, 1] - step[v, 1], step[u, 2] - step[v, 2]
        along = x * directions[k, 0] + y * directions[k, 1] + z * directions[k, 2]
        curvature += weights[k] * (along**2 + _DAMPING * (x * x + y * y + z * z))
    return curvature
