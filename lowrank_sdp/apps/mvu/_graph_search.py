"""Compiled local searches in the neighbour graph.

``neighbors`` is `DistanceGraph.neighbors`, and only edges marked in ``is_kept`` are followed.
"""

import heapq

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import Neighbors
from lowrank_sdp.linalg.jit import kernel

_MIN_BRANCH_SIZE = 4
#: A node with this many times more second neighbours than neighbours is in no thin region.
_MAX_GROWTH = 12
#: Random gaps in a uniform sample rarely have detours of more edges than this.
_MAX_DETOUR_HOPS = 8


@kernel
def count_branches(neighbors: Neighbors) -> Array:
    """For each node, the number of connected components among the nodes two and three hops away.

    That is 1 inside a sheet, 2 on a curve or on a link between sheets, and more at a junction.
    """
    start, node, _ = neighbors
    node_count = len(start) - 1
    counts, visited = np.ones(node_count, np.int64), np.full(node_count, -1)
    queue, index = np.empty(node_count, np.int64), np.empty(node_count, np.int64)
    parents, sizes = np.empty(node_count, np.int64), np.empty(node_count, np.int64)
    for center in range(node_count):
        queue[0], index[center], visited[center], head, tail = center, 0, center, 0, 1
        inner_count = 1 + start[center + 1] - start[center]
        for hop in range(3):
            level_end = tail
            if level_end > _MAX_GROWTH * inner_count:
                tail = 0
                break
            for source in range(head, level_end):
                for k in range(start[queue[source]], start[queue[source] + 1]):
                    v = node[k]
                    if visited[v] != center:
                        queue[tail], index[v], visited[v] = v, tail, center
                        parents[tail], sizes[tail] = source if hop == 2 else tail, 0
                        tail += 1
                    elif hop == 2 and index[v] >= inner_count:
                        root = _find_root(parents, source)
                        parents[_find_root(parents, index[v])] = root
            head = level_end
        branch_count = 0
        for member in range(inner_count, tail):
            root = _find_root(parents, member)
            sizes[root] += 1
            branch_count += sizes[root] == _MIN_BRANCH_SIZE
        counts[center] = max(branch_count, 1)
    return counts


@kernel
def _find_root(parents: Array, v: int) -> int:
    while parents[v] != v:
        parents[v] = parents[parents[v]]
        v = parents[v]
    return v


@kernel
def restore_edges(
    neighbors: Neighbors, is_kept: Array, edges: Array, ends: Array, is_long: Array, labels: Array
) -> None:
    """Keep each of ``edges``, in order, that joins two components or has a short detour.

    Neither case closes a long cycle. ``labels`` numbers the components of the kept edges. A long
    edge is no part of later detours: a fan of them could span a fold in small steps.
    """
    parents, is_usable = np.arange(len(labels)), is_kept.copy()
    visited, queue = np.zeros(len(labels), np.bool_), np.empty(len(labels), np.int64)
    has_changed = True
    while has_changed:
        has_changed = False
        for e in edges:
            if is_kept[e]:
                continue
            i, j = ends[e, 0], ends[e, 1]
            root_i, root_j = _find_root(parents, labels[i]), _find_root(parents, labels[j])
            if root_i != root_j or _has_short_detour(neighbors, is_usable, i, j, visited, queue):
                is_usable[e] = root_i != root_j or not is_long[e]
                parents[root_i], is_kept[e], has_changed = root_j, True, True


@kernel
def _has_short_detour(
    neighbors: Neighbors, is_kept: Array, source: int, target: int, visited: Array, queue: Array
) -> bool:
    """Breadth-first search. ``visited`` is all False before and after; ``queue`` is workspace."""
    start, node, edge = neighbors
    queue[0], visited[source], head, tail = source, True, 0, 1
    for _ in range(_MAX_DETOUR_HOPS):
        level_end = tail
        while head < level_end and not visited[target]:
            for k in range(start[queue[head]], start[queue[head] + 1]):
                if is_kept[edge[k]] and not visited[node[k]]:
                    queue[tail], visited[node[k]] = node[k], True
                    tail += 1
            head += 1
    is_found = visited[target]
    for k in range(tail):
        visited[queue[k]] = False
    return is_found


@kernel
def search_ball(
    neighbors: Neighbors, is_kept: Array, lengths: Array, source: int, target: int, radius: float
) -> tuple[Array, Array]:
    """Dijkstra's search: nodes and their distances, ascending, up to ``target`` or ``radius``."""
    start, node, edge = neighbors
    heap, best = [(0.0, source)], np.full(len(start), np.inf)
    best[source] = 0.0
    nodes, distances = [source], [0.0]
    while len(heap) and nodes[-1] != target:
        distance, v = heapq.heappop(heap)
        if distance > best[v]:
            continue
        if v != source:
            nodes.append(v)
            distances.append(distance)
        for k in range(start[v], start[v + 1]):
            other, total = int(np.int64(node[k])), distance + lengths[edge[k]]
            if is_kept[edge[k]] and total <= radius and total < best[other]:
                best[other] = total
                heapq.heappush(heap, (total, other))
    return np.array(nodes), np.array(distances)
