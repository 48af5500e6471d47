"""Simulated annealing of a layout with one additional coordinate, which is penalized to zero.

A reflection in d dimensions is a rotation in d + 1. While the penalty is weak, the stress can
therefore change many mirror choices at once, which no descent in d dimensions does.
"""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.partial_stress import OrderedEdges, list_pairs
from lowrank_sdp.linalg.jit import kernel

#: The schedule and the list of close non-edges are updated once per stage.
_STEPS_PER_STAGE = 20
#: The thermal standard deviation of an edge length in the first and last stage, in typical edges.
_INITIAL_DEVIATION, _FINAL_DEVIATION = 0.035, 0.015
#: The last penalty on the squared additional coordinate, relative to the weight of an edge.
_FINAL_PENALTY = 0.08
#: Non-edges are weak, so that parts of the layout can pass through each other.
_NON_EDGE_WEIGHT = 0.03
_FRICTION = 0.003
#: The last stages damp the motion, and remove the additional coordinate.
_QUENCH_STAGE_COUNT, _QUENCH_FRICTION = 8, 0.02


def anneal_layout(
    graph: DistanceGraph,
    points: Array,
    is_lifted: Array,
    lower_bound: float,
    initial_penalty: float,
    stage_count: int,
    rng: np.random.Generator,
) -> Array:
    """Anneal a layout of a normalized graph, ignoring its weights. The result needs a refit.

    Only the nodes in the mask ``is_lifted`` can use the additional coordinate, whose penalty
    increases from ``initial_penalty``. Non-edges shorter than ``lower_bound`` are penalized.
    """
    node_count, dimension = points.shape
    edges = OrderedEdges.from_graph(graph, np.arange(node_count), lower_bound)
    positions, velocities = np.zeros((2, node_count, 4))
    positions[:, :dimension] = points
    positions[:, 3] = 0.08 * rng.standard_normal(node_count) * is_lifted
    inverse_mass = 1 / (graph.degree + 3.0)  # keeps a unit time step stable
    random_forces = rng.standard_normal((4 * node_count, 4))
    random_forces[:, dimension:3] = 0
    penalties = np.geomspace(initial_penalty, _FINAL_PENALTY, stage_count)
    deviations = np.geomspace(_INITIAL_DEVIATION, _FINAL_DEVIATION, stage_count)
    schedule = [(p, d, _FRICTION) for p, d in zip(penalties, deviations, strict=True)]
    for penalty in np.geomspace(_FINAL_PENALTY, 1, _QUENCH_STAGE_COUNT):
        schedule.append((penalty, 0.0, _QUENCH_FRICTION))
    for penalty, deviation, friction in schedule:
        _integrate_langevin(
            positions,
            velocities,
            list_pairs(positions, edges, 0, node_count - 1),
            edges,
            inverse_mass,
            np.where(is_lifted, penalty, 1.0),
            friction,
            deviation * np.sqrt(2 * friction * inverse_mass),
            random_forces,
            rng.integers(3 * node_count, size=_STEPS_PER_STAGE),
        )
    return positions[:, :dimension]


@kernel
def _integrate_langevin(
    positions: Array,
    velocities: Array,
    pairs: Array,
    edges: OrderedEdges,
    inverse_mass: Array,
    penalty: Array,
    friction: float,
    noise_scale: Array,
    random_forces: Array,
    offsets: Array,
) -> None:
    """One leapfrog step in place for each of ``offsets``, a first row in ``random_forces``."""
    distance, lower_bound = edges.distance, edges.lower_bound
    force = np.zeros_like(positions)
    for offset in offsets:
        for k in range(len(pairs)):
            u, v = pairs[k, 0], pairs[k, 1]
            x, y = positions[u, 0] - positions[v, 0], positions[u, 1] - positions[v, 1]
            z, w = positions[u, 2] - positions[v, 2], positions[u, 3] - positions[v, 3]
            inverse_length = 1 / np.sqrt(x * x + y * y + z * z + w * w + 1e-300)
            if k < len(distance):
                factor = distance[k] * inverse_length - 1
            else:
                factor = _NON_EDGE_WEIGHT * max(lower_bound * inverse_length - 1, 0.0)
            x, y, z, w = factor * x, factor * y, factor * z, factor * w
            force[u, 0] += x
            force[u, 1] += y
            force[u, 2] += z
            force[u, 3] += w
            force[v, 0] -= x
            force[v, 1] -= y
            force[v, 2] -= z
            force[v, 3] -= w
        for node in range(len(positions)):
            force[node, 3] -= penalty[node] * positions[node, 3]
            for axis in range(4):
                velocities[node, axis] += (
                    inverse_mass[node] * force[node, axis]
                    + noise_scale[node] * random_forces[offset + node, axis]
                    - friction * velocities[node, axis]
                )
                positions[node, axis] += velocities[node, axis]
                force[node, axis] = 0.0
