"""A graph whose edges carry lengths."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from lowrank_sdp.arrays import Array, Sparse

#: A node with more neighbors connects distant regions, so local searches do not expand it.
HUB_DEGREE = 300
_MIN_DENSE_DEGREE = 50
#: Local scale estimates clip distances at this multiple of the median at either endpoint.
_MAX_DISTANCE_RATIO = 8.0


class Neighbors(NamedTuple):
    """Node v meets ``node[start[v]:start[v + 1]]`` along the same slice of ``edge``."""

    start: Array
    node: Array
    edge: Array


class ConnectedComponent(NamedTuple):
    """A connected component, with the indices of its nodes and edges in the whole graph."""

    graph: "DistanceGraph"
    nodes: Array
    edges: Array


@dataclass(frozen=True)
class DistanceGraph:
    """Edge e joins ``i[e]`` and ``j[e]``, each pair at most once. A distance may be zero."""

    n_nodes: int
    i: Array
    j: Array
    distance: Array
    weight: Array

    @property
    def n_edges(self) -> int:
        return len(self.distance)

    @property
    def is_dense(self) -> bool:
        """Whether each node has many neighbors, and most of the others among them."""
        return 2 * self.n_edges >= self.n_nodes * max(_MIN_DENSE_DEGREE, 0.75 * self.n_nodes)

    @cached_property
    def neighbors(self) -> Neighbors:
        edges = np.arange(1, self.n_edges + 1, dtype=np.int32)
        ends = (self.i.astype(np.int32), self.j.astype(np.int32))
        upper = sp.csr_array((edges, ends), (self.n_nodes,) * 2)
        both = upper + upper.T
        return Neighbors(both.indptr.astype(np.int32), both.indices.astype(np.int32), both.data - 1)

    @cached_property
    def degree(self) -> Array:
        return np.diff(self.neighbors.start)

    @cached_property
    def unit(self) -> float:
        """A typical positive distance."""
        positive = self.distance[self.distance > 0]
        return float(np.median(positive)) if len(positive) else 1.0

    @cached_property
    def local_unit(self) -> Array:
        """For each edge, the mean distance measured at its two ends. Never zero."""
        distance = self.distance
        if (
            distance.max(initial=0) > _MAX_DISTANCE_RATIO * self.unit
        ):  # as a failed reading stored as 65535 is
            median = np.maximum(self.select_ranked_distances((self.degree + 1) // 2), self.unit)
            distance = np.minimum(
                distance, _MAX_DISTANCE_RATIO * np.minimum(median[self.i], median[self.j])
            )
        mean = self.sum_at_nodes(distance) / np.maximum(self.degree, 1)
        return (mean[self.i] + mean[self.j]) / 2 + 1e-3 * self.unit

    def adjacency(self, values: Array) -> Sparse:
        """The symmetric matrix with one value per edge. Zeros stay stored."""
        start, node, edge = self.neighbors
        return sp.csr_array((values[edge], node, start), (self.n_nodes,) * 2)

    def laplacian(self, weights: Array) -> Sparse:
        """For one number per edge; or for one symmetric block, which gives a matrix of blocks."""
        start, node, edge = self.neighbors
        node_count, flat = (
            self.n_nodes,
            weights.reshape(self.n_edges, np.prod(weights.shape[1:], dtype=int)),
        )
        sums = np.transpose([self.sum_at_nodes(column) for column in flat.T])
        # Written out, since scipy's arithmetic takes ten times as long on a small graph.
        diagonal = start[:-1] + np.bincount(np.maximum(self.i, self.j), minlength=node_count)
        values = np.insert(
            -weights[edge], diagonal, sums.reshape(node_count, *weights.shape[1:]), axis=0
        )
        pattern = (
            np.insert(node, diagonal, np.arange(node_count)),
            start + np.arange(node_count + 1, dtype=np.int32),
        )
        if weights.ndim == 1:
            return sp.csr_array((values, *pattern), (node_count, node_count))
        return sp.bsr_array((values, *pattern)).tocsr()

    def sum_at_nodes(self, values: Array) -> Array:
        return np.bincount(self.i, values, self.n_nodes) + np.bincount(self.j, values, self.n_nodes)

    def select_ranked_distances(self, rank: int | Array) -> Array:
        """Each node's ``rank``-th shortest distance, or its longest; zero if it has none."""
        start, _, edge = self.neighbors
        # One sort of integers orders the readings by node, then by length.
        order, edge_rank = np.argsort(self.distance), np.empty(self.n_edges, np.int64)
        edge_rank[order] = np.arange(self.n_edges)
        keys = np.sort(
            np.repeat(np.arange(self.n_nodes) * self.n_edges, self.degree) + edge_rank[edge]
        )
        has_edges, result = self.degree > 0, np.zeros(self.n_nodes)
        selected = (start[:-1] + np.minimum(self.degree, rank) - 1)[has_edges]
        result[has_edges] = self.distance[order[keys[selected] % max(self.n_edges, 1)]]
        return result

    def count_cut_edges(self, rank: Array) -> Array:
        """Entry k is the number of edges that leave the set of nodes with ``rank <= k``."""
        ends = rank[self.i], rank[self.j]
        lower, upper = np.minimum(*ends), np.maximum(*ends)
        opened, closed = (np.bincount(end, minlength=self.n_nodes) for end in (lower, upper))
        return np.cumsum(opened - closed)

    def differences(self, points: Array) -> Array:
        return points.take(self.i, axis=0) - points.take(self.j, axis=0)

    def lengths(self, points: Array) -> Array:
        differences = self.differences(points)
        return np.sqrt(np.einsum("ed,ed->e", differences, differences))

    def with_edges(self, kept: Array | slice) -> "DistanceGraph":
        columns = (self.i, self.j, self.distance, self.weight)
        return DistanceGraph(self.n_nodes, *(column[kept] for column in columns))

    def among(self, kept: Array) -> "DistanceGraph":
        """The graph of the nodes in this mask, renumbered in order."""
        inner, number = self.with_edges(kept[self.i] & kept[self.j]), np.cumsum(kept) - 1
        return replace(inner, n_nodes=int(kept.sum()), i=number[inner.i], j=number[inner.j])

    def with_distance(self, distance: Array) -> Self:
        return replace(self, distance=distance)

    def normalized(self) -> Self:
        """The same graph in multiples of `unit`."""
        return self.with_distance(self.distance / self.unit)

    def with_relative_weights(self) -> Self:
        """A median weight of one, and none so far from it that rounding would hide the others."""
        typical = np.median(self.weight) if self.n_edges else 1.0
        return replace(self, weight=np.clip(self.weight / typical, 1e-8, 1e8))

    def compute_component_labels(self) -> Array:
        """The index of the connected component of each node."""
        return connected_components(self.adjacency(self.weight), connection="strong")[1]

    def parts(self) -> Iterator[ConnectedComponent]:
        """The components, largest first, renumbered so that neighbors are close in memory."""
        pattern = self.adjacency(np.ones(self.n_edges))
        label = self.compute_component_labels()
        sizes, first_node = np.bincount(label), np.unique(label, return_index=True)[1]
        label = np.argsort(np.lexsort((first_node, -sizes)))[label]
        nodes = reverse_cuthill_mckee(pattern, symmetric_mode=True)
        nodes = nodes[np.argsort(label[nodes], kind="stable")]
        position = np.argsort(nodes)
        i, j = position[self.i], position[self.j]
        i, j = np.minimum(i, j), np.maximum(i, j)
        edges = np.argsort(i * self.n_nodes + j)
        node_ends = np.searchsorted(label[nodes], np.arange(len(sizes) + 1))
        edge_ends = np.searchsorted(i[edges], node_ends)
        for (first, last), span in zip(pairwise(node_ends), pairwise(edge_ends), strict=True):
            component_edges = edges[slice(*span)]
            ends = i[component_edges] - first, j[component_edges] - first
            graph = DistanceGraph(
                int(last - first),
                *ends,
                self.distance[component_edges],
                self.weight[component_edges],
            )
            yield ConnectedComponent(graph, nodes[first:last], component_edges)


class DisconnectedGraphWarning(UserWarning):
    """The distances do not determine the relative positions of the connected components."""


def label_components(parts: list[ConnectedComponent], consequence: str | None) -> Array:
    """The number of each node's part. Warns of the ``consequence`` if there are several."""
    labels = np.empty(sum(len(part.nodes) for part in parts), int)
    for label, part in enumerate(parts):
        labels[part.nodes] = label
    if len(parts) > 1 and consequence:
        sizes = ", ".join([str(len(part.nodes)) for part in parts[:5]] + ["…"] * (len(parts) > 5))
        message = f"The graph has {len(parts)} disconnected parts, of sizes {sizes}; "
        message += f"see component_labels_. {consequence}"
        warnings.warn(message, DisconnectedGraphWarning, stacklevel=3)
    return labels
