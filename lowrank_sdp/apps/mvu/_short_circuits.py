"""Short-circuit edges: thin links between regions that are far apart along the manifold.

Edges that are long, or lie where the graph is locally thin, are removed. They are restored, the
most plausible first, wherever that closes no long cycle. Each link that remains does close one: it
is either a short circuit, or a true neck beside a hole or on a closed curve. The regions at the
ends of a neck continue away from each other; those of a short circuit run side by side.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from lowrank_sdp.apps.mvu._graph_search import count_branches, restore_edges, search_ball
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph

#: The matrix of distances in the input space between two arrays of nodes.
DistanceFunction = Callable[[Array, Array], Array]

#: Multiples of the mean edge length at an edge's denser end.
_SUSPECT_LENGTH, _LONG_LENGTH = 1.3, 2.0
#: In the order of restoration, one more branch counts as this much relative length.
_BRANCH_WEIGHT = 0.5
#: The radius of the region examined at each end of a link, as a fraction of its detour.
_REGION_FRACTION = 0.3
#: The boundary of a region of radius r spans this many r, unless its centre is a tip.
_MIN_BOUNDARY_SPAN = 1.3
#: Where only the graph is known, a region must span this many edge lengths: gaps in a flat sample
#: pass the test for tips, but have shorter detours.
_MIN_PATH_RADIUS = 8.0
#: Of the distance between the regions' centroids to the mean distance through the link. It is 0.64
#: for two half-discs joined by a neck, and 1 for the halves of a line. The limits are for a link
#: with no, one and two tips. Two tips always make a neck: a curve of images is nowhere straight.
_MAX_CENTROID_RATIOS = 0.55, 0.45, 0.0
#: A region is followed until it curls by 160°, where the chord is this fraction of the arc.
_MIN_CHORD_RATIO = 0.7
#: In edge lengths, of both regions together. Smaller ones are clusters in many dimensions.
_MIN_EXTENT = 4.0
#: Above this extent the regions are smooth enough for a long link to count as evidence itself.
_SMOOTH_EXTENT = 16.0
_REGION_SAMPLE_COUNT = 48
#: In edge lengths. The cycle through a neck with a longer detour is searched again with the neck
#: kept, since it may hold a short circuit elsewhere. Once one is found, every cycle is.
_MIN_TRUSTED_DETOUR = 25.0
_MAX_ROUNDS = 6


class _Region(NamedTuple):
    """The nodes within ``radius`` of the first, and their path lengths from it, ascending."""

    nodes: Array
    paths: Array
    radius: float

    @property
    def inner(self) -> "_Region":
        is_inner = self.paths <= self.radius / 2
        return _Region(self.nodes[is_inner], self.paths[is_inner], self.radius / 2)


def detect_short_circuits(graph: DistanceGraph, get_distances: DistanceFunction | None) -> Array:
    """A mask of the short-circuit edges. Removing them disconnects nothing.

    Without ``get_distances`` only the graph is known, and the test is stricter.
    """
    is_cut = np.zeros(graph.n_edges, bool)
    neck_detours = np.zeros(graph.n_edges)  # positive for the edges known to be necks
    remaining, branch_counts = graph, count_branches(graph.neighbors)
    # A short circuit can be masked by another, or by a neck that was cut instead of it.
    for _ in range(_MAX_ROUNDS):
        active = np.flatnonzero(~is_cut)
        if len(active) < remaining.n_edges:
            remaining = graph.with_edges(active)
            branch_counts = count_branches(remaining.neighbors)
        min_detour = 0.0 if is_cut.any() else _MIN_TRUSTED_DETOUR * graph.unit
        links = _find_cycle_links(remaining, branch_counts, neck_detours[active] > min_detour)
        links = links[neck_detours[active[links]] == 0]
        if len(links) == 0:
            break
        is_cut[active], detours = _classify_links(remaining, links, get_distances)
        neck_detours[active] += detours
        if not is_cut.any() and detours.max() <= min_detour:
            break
    return is_cut


def _find_cycle_links(graph: DistanceGraph, node_branches: Array, is_trusted: Array) -> Array:
    """The suspect edges that would close a long cycle, the most plausible first."""
    ends = np.column_stack([graph.i, graph.j]).astype(np.int64)
    branch_count = np.maximum(node_branches[graph.i], node_branches[graph.j])
    mean_length = graph.sum_at_nodes(graph.distance) / np.maximum(graph.degree, 1)
    length = graph.distance / np.minimum(mean_length[graph.i], mean_length[graph.j])
    is_kept = is_trusted | (branch_count == 1) & (length < _SUSPECT_LENGTH)
    suspects = np.flatnonzero(~is_kept)
    suspects = suspects[np.argsort((length + _BRANCH_WEIGHT * branch_count)[suspects])]
    labels = graph.with_edges(is_kept).compute_component_labels().astype(np.int64)
    restore_edges(graph.neighbors, is_kept, suspects, ends, length > _LONG_LENGTH, labels)
    return suspects[~is_kept[suspects]]


def _classify_links(
    graph: DistanceGraph, links: Array, get_distances: DistanceFunction | None
) -> tuple[Array, Array]:
    """A mask of the edges to cut, and the detour of each neck. Parallel ``links`` share a test."""
    is_kept = np.ones(graph.n_edges, bool)
    is_kept[links] = False
    neck_detours = np.zeros(graph.n_edges)
    while len(links):
        i, j = graph.i[links], graph.j[links]
        detour = _search_region(graph, is_kept, i[0], np.inf, target=j[0]).paths[-1]
        regions = [
            _search_region(graph, is_kept, end[0], _REGION_FRACTION * detour) for end in (i, j)
        ]
        side = np.zeros(graph.n_nodes, np.int8)
        side[regions[0].inner.nodes], side[regions[1].inner.nodes] = 1, -1
        is_parallel = side[i] * side[j] < 0
        is_short_circuit = _is_short_circuit(graph, is_kept, regions, get_distances)
        is_kept[links[is_parallel]] = True
        if is_short_circuit:
            is_kept[_find_minimum_cut(graph, is_kept, regions, links[is_parallel])] = False
        else:
            neck_detours[links[is_parallel]] = detour
        links = links[~is_parallel]
    return ~is_kept, neck_detours


def _is_short_circuit(
    graph: DistanceGraph,
    is_kept: Array,
    regions: list[_Region],
    get_distances: DistanceFunction | None,
) -> bool:
    """Whether the link between the centres of two regions cuts across the manifold."""
    start, _, edge = graph.neighbors
    nodes = np.concatenate([region.nodes for region in regions])
    edge_length = np.median(graph.distance[edge[start[nodes]]])
    are_tips = (_is_tip(graph, is_kept, region) for region in regions)
    if get_distances is None:
        return regions[0].radius > _MIN_PATH_RADIUS * edge_length and not any(are_tips)
    samples = [_sample_region(region, get_distances) for region in regions]
    within = [get_distances(sample, sample) for sample in samples]
    between = get_distances(*samples)
    extent = sum(distances[0].mean() for distances in within)
    squared_gap = np.mean(between**2) - sum(np.mean(distances**2) for distances in within) / 2
    centroid_ratio = np.sqrt(max(squared_gap, 0)) / (extent + between[0, 0])
    if extent < _MIN_EXTENT * edge_length or centroid_ratio > _MAX_CENTROID_RATIOS[0]:
        return False
    tip_count = sum(are_tips)
    has_gap = between[0, 0] > _LONG_LENGTH * edge_length and extent > _SMOOTH_EXTENT * edge_length
    if tip_count == 1 and has_gap:
        tip_count = 0  # a strip that widens into a sheet has no such gap in it
    if centroid_ratio > _MAX_CENTROID_RATIOS[tip_count]:
        return False
    # A strip beside a hole has two tips only until the regions reach the sheet around it.
    return not all(_is_tip(graph, is_kept, region.inner) for region in regions)


def _find_minimum_cut(
    graph: DistanceGraph, is_kept: Array, regions: list[_Region], links: Array
) -> Array:
    """The fewest edges that separate the two regions' boundaries, which ``links`` may not be."""
    nodes = np.concatenate([region.nodes for region in regions])
    vertices = np.arange(2, len(nodes) + 2, dtype=np.int32)
    for terminal, region in enumerate(regions):  # vertices 0 and 1 are the contracted boundaries
        is_boundary = np.isin(nodes, region.nodes[len(region.inner.nodes) :])
        if not is_boundary.any():
            return links
        vertices[is_boundary] = terminal
    start, _, edge = graph.neighbors
    inner = nodes[vertices > 1]
    edges = np.unique(np.concatenate([edge[start[v] : start[v + 1]] for v in inner]))
    ends = np.array([graph.i[edges], graph.j[edges]])
    is_inside = is_kept[edges] & np.isin(ends, nodes).all(axis=0)
    order = np.argsort(nodes)
    i, j = vertices[order[np.searchsorted(nodes, ends[:, is_inside], sorter=order)]]
    shape = (len(nodes) + 2,) * 2
    capacity = sp.csr_array((np.ones(2 * len(i), np.int32), (np.r_[i, j], np.r_[j, i])), shape)
    residual = capacity - maximum_flow(capacity, 0, 1).flow
    source_side = breadth_first_order(residual > 0, 0, return_predecessors=False)
    return edges[is_inside][np.isin(i, source_side) != np.isin(j, source_side)]


def _search_region(
    graph: DistanceGraph, is_kept: Array, source: int, radius: float, target: int = -1
) -> _Region:
    nodes, paths = search_ball(
        graph.neighbors, is_kept, graph.distance, int(source), int(target), radius
    )
    return _Region(nodes, paths, radius)


def _is_tip(graph: DistanceGraph, is_kept: Array, region: _Region) -> bool:
    """Whether the region extends from its centre in one direction only."""
    boundary = region.nodes[region.paths >= 0.75 * region.paths[-1]]
    farthest = boundary[-1]
    for _ in range(2):  # the double sweep estimates a diameter
        nodes, paths, _ = _search_region(graph, is_kept, farthest, 2.001 * region.radius)
        last = np.flatnonzero(np.isin(nodes, boundary))[-1]
        farthest = nodes[last]
    return bool(paths[last] < _MIN_BOUNDARY_SPAN * region.radius)


def _sample_region(region: _Region, get_distances: DistanceFunction) -> Array:
    """The centre and some other nodes of a region, short of where it curls back on itself."""
    stride = len(region.nodes) // _REGION_SAMPLE_COUNT + 1
    nodes, paths = region.nodes[::stride], region.paths[::stride]
    is_straight = get_distances(nodes[:1], nodes)[0] >= _MIN_CHORD_RATIO * paths
    return nodes[is_straight | (paths <= region.radius / 2)]
