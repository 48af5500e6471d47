"""Small overlapping patches of a graph, each laid out in a frame of its own."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.stress import Stress, minimize_stress
from lowrank_sdp.linalg.eigen import dominant_subspace
from lowrank_sdp.linalg.jit import kernel

#: The fraction of a patch, nearest its seed, in which no further patch is seeded.
_CORE_FRACTION = 0.5
_PATH_BATCH_SIZE = 2**20  # of the patches' distance matrices
#: In typical edges. The fourth powers of longer paths would overflow single precision.
_MAX_EDGE_LENGTH = 1e6


class Patches(NamedTuple):
    """Row p of ``nodes`` lists a patch from its seed outward; ``points[p]`` is its layout."""

    nodes: Array
    points: Array


def lay_out_patches(
    graph: DistanceGraph, dimension: int, size: int, rng: np.random.Generator
) -> Patches:
    """Cover a connected graph. Within a patch, shortest paths are nearly straight."""
    size = min(size, graph.n_nodes)
    start, node, edge = graph.neighbors
    distance = np.minimum(graph.distance, _MAX_EDGE_LENGTH * graph.unit)[edge]
    # Nearly in order, which packs the seeds evenly and keeps consecutive patches in cache.
    seeds = np.argsort(np.arange(graph.n_nodes) + rng.uniform(0, 4 * size, graph.n_nodes))
    core = size if size == graph.n_nodes else int(_CORE_FRACTION * size)
    nodes = _build_cover(start, node, seeds, size, core)
    batch_size = max(_PATH_BATCH_SIZE // size**2, 1)
    layouts = []
    for first in range(0, len(nodes), batch_size):
        paths, ends, lengths = _extract_subgraphs(
            start, node, distance, nodes[first : first + batch_size]
        )
        layouts.append(_lay_out_batch(paths, ends, lengths, dimension, rng))
    return Patches(nodes, np.concatenate(layouts))


def _lay_out_batch(
    paths: Array, ends: Array, distance: Array, dimension: int, rng: np.random.Generator
) -> Array:
    """Classical scaling, then a few steps on the stress of all patches as one graph."""
    # One full matrix per patch, from lower triangles that have the patches on the last axis.
    paths = np.ascontiguousarray(np.minimum(paths, paths.swapaxes(0, 1)).T)
    count, size, _ = paths.shape
    points = _run_classical_scaling(paths, dimension, rng).reshape(count * size, dimension)
    union = DistanceGraph(count * size, ends[0], ends[1], distance, np.ones(len(distance)))
    jacobi = 1 / np.bincount(ends.ravel(), minlength=count * size)[:, None]
    residual = np.abs(union.with_edges(slice(None, None, 7)).lengths(points) - distance[::7])
    stress = Stress(union, union.weight, cutoff=5 * np.median(residual) + 1e-3)
    points = minimize_stress(stress, points, jacobi.__mul__, max_iter=8).x
    return points.reshape(count, size, dimension)


def _run_classical_scaling(paths: Array, dimension: int, rng: np.random.Generator) -> Array:
    """The top eigenvectors of each doubly centered matrix of squares, by subspace iteration."""
    squares = np.square(paths, out=paths)

    def apply_gram(block: Array) -> Array:
        image = squares @ (block - block.mean(axis=1, keepdims=True))
        return (image.mean(axis=1, keepdims=True) - image) / 2

    count, size, _ = paths.shape
    basis = rng.standard_normal((count, size, min(dimension + 3, size)), np.float32)
    basis = dominant_subspace(lambda block: apply_gram(apply_gram(block)), basis, 1)
    values, vectors = np.linalg.eigh(basis.mT @ apply_gram(basis))
    axes = (basis @ (vectors * np.sqrt(np.abs(values))[:, None]))[..., ::-1][..., :dimension]
    points = np.zeros((count, size, dimension))
    points[..., : axes.shape[2]] = axes
    return points


@kernel
def _build_cover(start: Array, node: Array, seeds: Array, size: int, core: int) -> Array:
    """Grow each patch in layers, taking first the nodes with the most edges into it."""
    node_count = len(seeds)
    patches, count = np.empty((node_count // 8 + 1, size), np.int32), 0
    covered, edge_counts, queue = (
        np.zeros(node_count, np.bool_),
        np.zeros(node_count, np.int64),
        np.empty(node_count, np.int32),
    )
    for seed in seeds:
        if covered[seed]:
            continue
        # queue[:taken] is the patch, and queue[taken:seen] the nodes next to it.
        queue[0], edge_counts[seed], queue_length, counted = seed, 1, 1, 0
        ring = start[seed + 1] - start[seed]
        for taken in range(1, size):
            if taken == queue_length or (taken > ring and taken - counted > counted // 2):
                queue_length, counted = (
                    _count_edges_to_patch(
                        start, node, queue, edge_counts, counted, taken, queue_length
                    ),
                    taken,
                )
            best, best_score = taken, -1
            for k in range(taken, queue_length):
                score = 2 * edge_counts[queue[k]] - covered[queue[k]]  # ties favor uncovered nodes
                if score > best_score:
                    best, best_score = k, score
            queue[taken], queue[best] = queue[best], queue[taken]
        if count == len(patches):
            patches = np.concatenate((patches, patches))
        for k in range(queue_length):
            edge_counts[queue[k]] = 0
            if k < size:
                patches[count, k] = queue[k]
                covered[queue[k]] |= k < core
        count += 1
    return patches[:count]


@kernel
def _count_edges_to_patch(
    start: Array,
    node: Array,
    queue: Array,
    edge_counts: Array,
    first: int,
    last: int,
    queue_length: int,
) -> int:
    for member in queue[first:last]:
        for other in node[start[member] : start[member + 1]]:
            if edge_counts[other] == 0:
                queue[queue_length] = other
                queue_length += 1
            edge_counts[other] += 1
    return queue_length


@kernel
def _extract_subgraphs(
    start: Array, node: Array, distance: Array, patches: Array
) -> tuple[Array, Array, Array]:
    """The shortest paths within each patch, and the edges of the patches' disjoint union."""
    count, size = patches.shape
    paths = np.full((size, size, count), 1e18, np.float32)
    ends, lengths = np.empty((2, paths.size // 2), np.int32), np.empty(paths.size // 2)
    local_index, edge_count = np.full(len(start), -1, np.int32), 0
    for p in range(count):
        for a in range(size):
            local_index[patches[p, a]], paths[a, a, p] = a, 0
        for a in range(size):
            for k in range(start[patches[p, a]], start[patches[p, a] + 1]):
                b = local_index[node[k]]
                if b > a:
                    lengths[edge_count], paths[b, a, p] = distance[k], distance[k]
                    ends[0, edge_count], ends[1, edge_count] = p * size + a, p * size + b
                    edge_count += 1
        for a in range(size):
            local_index[patches[p, a]] = -1
    _run_floyd_warshall(paths)
    return paths, ends[:, :edge_count].copy(), lengths[:edge_count].copy()


@kernel
def _run_floyd_warshall(paths: Array) -> None:
    """On a stack whose last axis runs over the patches, which gives long vectorized loops."""
    size, _, count = paths.shape
    for via in range(size):
        for a in range(size):
            for b in range(a):
                if a != via and b != via:
                    first, second = paths[max(a, via), min(a, via)], paths[max(b, via), min(b, via)]
                    direct = paths[a, b]
                    for p in range(count):
                        direct[p] = min(direct[p], first[p] + second[p])
