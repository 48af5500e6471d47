"""Node orders for a build-up, in which each node should have many earlier neighbors."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.linalg.jit import kernel

#: An order takes time quadratic in the nodes, so large graphs get fewer candidates.
_MAX_CANDIDATES, _MAX_TOTAL_WORK = 32, 2e7
#: The estimated bits of mirror ambiguity of a node with d, d + 1 and d + 2 earlier neighbors in
#: d dimensions, and the bits that an edge resolves when it closes a loop.
_AMBIGUITY_BITS, _BITS_PER_LOOP = (1.5, 0.5, 0.2), 3.0
#: The priority of a neighbor of the latest node, in earlier neighbors, and its decay per step.
_RECENCY_BONUS, _RECENCY_DECAY = 6.0, 0.7


def order_by_cardinality(
    graph: DistanceGraph, rng: np.random.Generator, is_first: Array | bool = False
) -> Array:
    """Maximum cardinality search: the next node is the one with the most ordered neighbors."""
    priority = 0.5 * graph.degree / graph.degree.max() + 0.4 * rng.random(graph.n_nodes)
    start, neighbor, _ = graph.neighbors
    return _order_greedily(start, neighbor, priority + is_first * graph.n_nodes, 0, 0.0)


def count_mirror_choices(graph: DistanceGraph, dimension: int) -> int:
    """The nodes that a build-up adds with at most one edge to decide between two positions."""
    rank = np.argsort(order_by_cardinality(graph, np.random.default_rng(0)))
    earlier_count = np.bincount(np.maximum(rank[graph.i], rank[graph.j]))
    return int((earlier_count[dimension + 2 :] <= dimension + 1).sum())


def select_build_up_order(
    graph: DistanceGraph, dimension: int, is_given: Array, rng: np.random.Generator
) -> Array:
    """Among random depth-first orders, the one that needs the narrowest beam.

    Mirror choices multiply until an edge closes a loop through them. So an order should extend
    one branch at a time, and close short loops first. The nodes in ``is_given`` come first.
    """
    start, neighbor, _ = graph.neighbors
    node_count, given_count = graph.n_nodes, int(is_given.sum())
    seed_weight = (graph.degree / graph.degree.max()) ** 4
    orders = []
    for _ in range(int(np.clip(_MAX_TOTAL_WORK / node_count**2, 1, _MAX_CANDIDATES))):
        priority = 0.4 * rng.random(node_count) + is_given * 2.0 * node_count
        if not given_count:
            priority[rng.choice(node_count, p=seed_weight / seed_weight.sum())] = 0.5
        orders.append(_order_greedily(start, neighbor, priority, dimension, _RECENCY_BONUS))
    return min(
        orders, key=lambda order: _count_branches(start, neighbor, order, given_count, dimension)
    )


@kernel
def _order_greedily(
    start: Array, neighbor: Array, priority: Array, dimension: int, recency_bonus: float
) -> Array:
    """Take the node of highest ``priority`` and increment that of its neighbors, repeatedly.

    Among nodes with a mirror choice, the neighbors of recent nodes get ``recency_bonus``.
    """
    node_count = len(priority)
    order, bonus = np.empty(node_count, np.int64), np.zeros(node_count)
    for index in range(node_count):
        best_node, best_score = 0, -1.0
        for node in range(node_count):
            score = priority[node]
            if score >= dimension + 2:
                score += recency_bonus
            elif score >= dimension:
                score += bonus[node]
                bonus[node] = _RECENCY_DECAY * bonus[node] + 1e-9  # avoids subnormal numbers
            if score > best_score:
                best_node, best_score = node, score
        order[index], priority[best_node] = best_node, -1e9
        for node in neighbor[start[best_node] : start[best_node + 1]]:
            priority[node] += 1
            bonus[node] = recency_bonus
    return order


@kernel
def _count_branches(
    start: Array, neighbor: Array, order: Array, given_count: int, dimension: int
) -> float:
    """The estimated number of unresolved mirror combinations, summed over the loop closures."""
    is_ordered, is_marked = np.zeros(len(order), np.bool_), np.zeros(len(order), np.bool_)
    earlier = np.empty(len(order), np.int64)
    bits = branch_count = 0.0
    for index, node in enumerate(order):
        is_ordered[node] = True
        if index < max(given_count, dimension + 1):
            continue
        earlier_count = 0
        for other in neighbor[start[node] : start[node + 1]]:
            earlier[earlier_count] = other
            earlier_count += is_ordered[other]
        if earlier_count <= dimension + 2:
            bits = min(bits + _AMBIGUITY_BITS[max(earlier_count - dimension, 0)], 500.0)
        if not _is_connected(start, neighbor, earlier[:earlier_count], is_marked):  # closes a loop
            branch_count += 2**bits
            bits = max(bits - _BITS_PER_LOOP, 0.0)
    return branch_count


@kernel
def _is_connected(start: Array, neighbor: Array, nodes: Array, is_marked: Array) -> bool:
    """Whether ``nodes`` induce a connected subgraph. ``is_marked`` is all-false scratch space."""
    for node in nodes[1:]:
        is_marked[node] = True
    queue, head, reached_count = nodes.copy(), 0, 1
    while head < reached_count < len(nodes):
        for other in neighbor[start[queue[head]] : start[queue[head] + 1]]:
            if is_marked[other]:
                is_marked[other], queue[reached_count] = False, other
                reached_count += 1
        head += 1
    for node in nodes:
        is_marked[node] = False
    return reached_count >= len(nodes)
