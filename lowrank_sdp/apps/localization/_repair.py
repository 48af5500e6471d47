"""Local search: perturb a region of nodes, minimize its stress, and keep any improvement."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import HUB_DEGREE
from lowrank_sdp.linalg.jit import kernel

_SWEEP_COUNT = 5
_MAX_STAGES = 10
_OVERRELAXATION = 1.6
#: The probabilities of contracting a region, and of reflecting it in a partly random hyperplane.
_SHRINK_PROBABILITY, _TILT_PROBABILITY = 0.3, 0.15


class RepairProblem(NamedTuple):
    """The objective in CSR form: entries ``start[v]:start[v + 1]`` are the edges of node v.

    It is the Cauchy stress with scale ``cutoff``, plus ``penalty`` for each non-edge shorter than
    ``inner_radius`` times ``sensing_range``, decreasing linearly to zero at ``outer_radius``.
    """

    start: Array
    node: Array
    distance: Array
    weight: Array
    is_anchor: Array
    sensing_range: Array
    cutoff: float
    penalty: float
    inner_radius: float
    outer_radius: float


@kernel
def repair_regions(
    points: Array, problem: RepairProblem, seeds: Array, sizes: Array, random_numbers: Array
) -> None:
    """Try one move of at most ``sizes[t]`` nodes around each of ``seeds``, in place.

    ``points`` has three columns, padded with zeros. Row t of ``random_numbers`` holds two uniform
    numbers, then a random direction padded likewise.
    """
    node_count = len(points)
    queue, edge_counts = np.empty(node_count, np.uint32), np.zeros(node_count)
    queue_index = np.full(node_count, node_count, np.int32)  # node_count means not queued
    saved = np.empty_like(points)
    for t in range(len(seeds)):
        moved_count, free_count, queue_length = _grow_region(
            problem, seeds[t], sizes[t], queue, queue_index, edge_counts
        )
        queue_length = _add_neighbors(
            problem, queue, queue_index, free_count, queue_length, queue_length
        )
        for k in range(free_count):
            for axis in range(3):
                saved[k, axis] = points[queue[k], axis]
        before = _compute_stress(points, problem, queue[:free_count], queue_index)
        before += _compute_non_edge_penalty(
            points, problem, queue[:queue_length], queue_index, free_count, edge_counts
        )
        _perturb_region(points, problem, queue[:moved_count], queue_index, random_numbers[t])
        _run_sweeps(points, problem, queue[:moved_count], 3 * problem.cutoff)
        after = _minimize_region(points, problem, queue[:free_count], queue_index, before)
        if after < before:
            after += _compute_non_edge_penalty(
                points, problem, queue[:queue_length], queue_index, free_count, edge_counts
            )
        if not after < before - 0.1:
            for k in range(free_count):
                for axis in range(3):
                    points[queue[k], axis] = saved[k, axis]
        for v in queue[:queue_length]:
            queue_index[v] = node_count


@kernel
def _minimize_region(
    points: Array, problem: RepairProblem, region: Array, queue_index: Array, target: float
) -> float:
    """Minimize while the stress decreases fast enough to reach ``target``, and return it."""
    stress = np.inf
    for _ in range(_MAX_STAGES):
        _run_sweeps(points, problem, region, problem.cutoff)
        previous, stress = stress, _compute_stress(points, problem, region, queue_index)
        if 3 * (previous - stress) < max(stress - target, 1.0):
            break
    return stress


@kernel
def _add_neighbors(
    problem: RepairProblem,
    queue: Array,
    queue_index: Array,
    first: int,
    last: int,
    queue_length: int,
) -> int:
    """Append the new neighbors of ``queue[first:last]``. ``queue_index`` inverts ``queue``."""
    for v in queue[first:last]:
        if queue_index[v] > 0 and _get_degree(problem.start, v) > HUB_DEGREE:
            continue
        for other in problem.node[problem.start[v] : problem.start[v + 1]]:
            if queue_index[other] == len(queue_index):
                queue[queue_length], queue_index[other] = other, queue_length
                queue_length += 1
    return queue_length


@kernel
def _grow_region(
    problem: RepairProblem,
    seed: int,
    size: int,
    queue: Array,
    queue_index: Array,
    edge_counts: Array,
) -> tuple[int, int, int]:
    """Queue nodes by the fraction of their edges that lead to earlier nodes.

    Returns the number to perturb (at the smallest cut), the number to refit, and the queue length.
    """
    queue[0], queue_index[seed] = seed, 0
    free_count, queue_length, moved_count = np.int64(0), np.int64(1), np.int64(1)
    cut, min_cut = 0, np.inf
    while free_count < 2 * size - 1:
        best, max_connectivity = -1, -1.0
        for k in range(free_count, queue_length):
            v = queue[k]
            connectivity = edge_counts[v] / (_get_degree(problem.start, v) + 2)
            is_movable = not problem.is_anchor[v] and (
                k == 0 or _get_degree(problem.start, v) <= HUB_DEGREE
            )
            if connectivity > max_connectivity and is_movable:
                best, max_connectivity = k, connectivity
        if best < 0:
            break
        v, displaced = queue[best], queue[free_count]
        queue[free_count], queue_index[v] = v, free_count
        queue[best], queue_index[displaced] = displaced, best
        queue_length = _add_neighbors(
            problem, queue, queue_index, free_count, free_count + 1, queue_length
        )
        free_count += 1
        for other in problem.node[problem.start[v] : problem.start[v + 1]]:
            edge_counts[other] += 1
            cut += 1 if queue_index[other] >= free_count else -1
        if size // 2 < free_count <= size and 0 < cut < min_cut:
            moved_count, min_cut = free_count, cut
    for v in queue[:queue_length]:
        edge_counts[v] = 0
    return int(moved_count), int(free_count), int(queue_length)


@kernel
def _perturb_region(
    points: Array, problem: RepairProblem, region: Array, queue_index: Array, random_row: Array
) -> None:
    """Reflect the region in the hyperplane of its boundary, or contract it to a point."""
    outward = 1.0 if len(region) == 1 else min(max(3 * random_row[1] - 1, 0.0), 1.0)
    center, scatter = _compute_boundary_moments(points, problem, region, queue_index, outward)
    normal = random_row[2:]
    if random_row[0] < _SHRINK_PROBABILITY:
        for v in region:
            for a in range(3):
                points[v, a] = center[a] + 0.03 * normal[a] * problem.sensing_range[v]
        return
    _find_minor_axis(scatter, normal, np.int64(1 if random_row[0] > 1 - _TILT_PROBABILITY else 12))
    for v in region:
        height = 0.0
        for a in range(3):
            height += (points[v, a] - center[a]) * normal[a]
        for a in range(3):
            points[v, a] -= 2 * height * normal[a]


@kernel
def _compute_boundary_moments(
    points: Array, problem: RepairProblem, region: Array, queue_index: Array, outward: float
) -> tuple[Array, Array]:
    """The mean and scatter of the points at the fraction ``outward`` along the cut edges."""
    center, scatter, offset, total = np.zeros(3), np.zeros((3, 3)), np.zeros(3), 1e-300
    for v in region:
        for k in range(problem.start[v], problem.start[v + 1]):
            other = problem.node[k]
            if queue_index[other] >= len(region):
                total += problem.weight[k]
                fraction = problem.weight[k] / total
                for a in range(3):
                    offset[a] = (
                        (1 - outward) * points[v, a] + outward * points[other, a] - center[a]
                    )
                    center[a] += fraction * offset[a]
                for a in range(3):
                    for b in range(3):
                        scatter[a, b] += problem.weight[k] * (1 - fraction) * offset[a] * offset[b]
    return center, scatter


@kernel
def _find_minor_axis(scatter: Array, normal: Array, steps: int) -> None:
    """Power iteration toward the lowest eigenvector, in place; partly random for few ``steps``."""
    trace, previous = 1e-100, np.empty_like(normal)
    for a in range(len(normal)):
        trace += scatter[a, a]
    for _ in range(steps):
        square = 1e-300
        for a in range(len(normal)):
            previous[a] = normal[a]
        for a in range(len(normal)):
            for b in range(len(normal)):
                normal[a] -= scatter[a, b] * previous[b] / (1.01 * trace)
            square += normal[a] ** 2
        for a in range(len(normal)):
            normal[a] /= np.sqrt(square)


@kernel
def _run_sweeps(points: Array, problem: RepairProblem, region: Array, cutoff: float) -> None:
    """Gauss-Seidel sweeps of over-relaxed stress majorization."""
    start, node, distance, weights = problem[:4]
    inverse_squared_cutoff = cutoff**-2.0
    for _ in range(_SWEEP_COUNT):
        for v in region:
            total = x = y = z = 0.0
            for k in range(start[v], start[v + 1]):
                dx, dy = points[node[k], 0] - points[v, 0], points[node[k], 1] - points[v, 1]
                dz = points[node[k], 2] - points[v, 2]
                length = np.sqrt(dx * dx + dy * dy + dz * dz + 1e-300)
                residual = length - distance[k]
                weight = weights[k] / (1 + inverse_squared_cutoff * weights[k] * residual**2)
                force_factor = weight * residual / length
                total, x, y, z = (
                    total + weight,
                    x + force_factor * dx,
                    y + force_factor * dy,
                    z + force_factor * dz,
                )
            points[v, 0] += _OVERRELAXATION * x / total
            points[v, 1] += _OVERRELAXATION * y / total
            points[v, 2] += _OVERRELAXATION * z / total


@kernel
def _compute_stress(
    points: Array, problem: RepairProblem, region: Array, queue_index: Array
) -> float:
    total = 0.0
    for v in region:
        for k in range(problem.start[v], problem.start[v + 1]):
            if queue_index[problem.node[k]] > queue_index[v]:
                residual = _compute_distance(points, v, problem.node[k]) - problem.distance[k]
                total += np.log1p(problem.weight[k] * (residual / problem.cutoff) ** 2)
    return total * problem.cutoff**2


@kernel
def _compute_non_edge_penalty(
    points: Array,
    problem: RepairProblem,
    nearby: Array,
    queue_index: Array,
    free_count: int,
    edge_counts: Array,
) -> float:
    """The penalty between the first ``free_count`` nodes of ``nearby`` and all of them."""
    total = 0.0
    for v in nearby[: free_count if problem.penalty > 0 else 0]:
        neighbors = problem.node[problem.start[v] : problem.start[v + 1]]
        for other in neighbors:
            edge_counts[other] = 1
        for other in nearby[queue_index[v] + 1 :]:
            if edge_counts[other] == 0:
                fraction = _compute_distance(points, v, other) / max(
                    problem.sensing_range[v], problem.sensing_range[other]
                )
                total += min(
                    max(
                        (problem.outer_radius - fraction)
                        / (problem.outer_radius - problem.inner_radius),
                        0.0,
                    ),
                    1.0,
                )
        for other in neighbors:
            edge_counts[other] = 0
    return problem.penalty * total


@kernel
def _get_degree(start: Array, v: int) -> float:
    return float(start[v + 1] - start[v])


@kernel
def _compute_distance(points: Array, v: int, other: int) -> float:
    square = 1e-300
    for axis in range(3):
        square += (points[v, axis] - points[other, axis]) ** 2
    return np.sqrt(square)
