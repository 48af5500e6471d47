"""All connected parts of a graph, located under one range scale."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.localization._anchors import guess_range_scale
from lowrank_sdp.apps.localization._component import (
    Component,
    Options,
    improve_component,
    locate_component,
)
from lowrank_sdp.apps.localization._failed_readings import find_suspect_zeros
from lowrank_sdp.apps.localization._range_scale import estimate_range_scale
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.progress import Progress

#: A search under a wrong scale may end in a poor layout, so the scale is estimated again after it.
_MAX_SCALE_UPDATES = 4
#: A zero is a failed reading if the other edges separate its ends by this many standard deviations.
_MAX_ZERO_SCORE = 4.0


class Solution(NamedTuple):
    """``graph`` has the edges that were used. ``components`` saw them divided by the scale."""

    graph: DistanceGraph
    components: list[Component]
    range_scale: float

    def gather_by_node(self, values: list[Array]) -> Array:
        return _scatter(values, [component.part.nodes for component in self.components])

    def gather_by_edge(self, values: list[Array]) -> Array:
        return _scatter(values, [component.part.edges for component in self.components])

    def get_positions(self) -> Array:
        return self.gather_by_node([component.get_positions() for component in self.components])

    def get_deviations(self) -> Array:
        """The standard deviation of each reading, in the readings' own scale."""
        return self.range_scale * self.gather_by_edge([c.get_deviations() for c in self.components])


def locate_graph(
    graph: DistanceGraph,
    anchor_positions: Array,
    options: Options,
    rng: np.random.Generator,
    progress: Progress,
) -> Solution:
    """Zero distances that the other edges can test are used only if those confirm them.

    Failures often read as zero, and a few of them collapse every start of the search.
    """
    is_withheld = find_suspect_zeros(
        graph, ~np.isnan(anchor_positions[:, 0]), anchor_positions.shape[1]
    )
    if not (options.robust and is_withheld.any()):
        return _locate_with_scale(graph, anchor_positions, options, rng, progress)
    solution = _locate_with_scale(
        graph.with_edges(~is_withheld), anchor_positions, options, rng, progress
    )
    used = solution.graph
    deviation = used.sum_at_nodes(solution.get_deviations()) / np.maximum(used.degree, 1)
    tolerance = _MAX_ZERO_SCORE * np.maximum(deviation[graph.i], deviation[graph.j])
    separation = solution.range_scale * graph.lengths(solution.get_positions())
    is_failed = is_withheld & (separation > np.maximum(tolerance, 1e-4 * graph.unit))
    if np.array_equal(is_failed, is_withheld):
        return solution
    return _locate_with_scale(
        graph.with_edges(~is_failed), anchor_positions, options, rng, progress
    )


def _locate_with_scale(
    graph: DistanceGraph,
    anchor_positions: Array,
    options: Options,
    rng: np.random.Generator,
    progress: Progress,
) -> Solution:
    def locate_parts(scale: float) -> list[Component]:
        parts = graph.with_distance(graph.distance / scale).with_relative_weights().parts()
        return [
            locate_component(part, anchor_positions[part.nodes], options, rng, progress)
            for part in parts
        ]

    scale = options.range_scale or guess_range_scale(graph, anchor_positions)
    components = locate_parts(scale)
    for _ in range(0 if options.range_scale else _MAX_SCALE_UPDATES):
        parts = [(c.network, c.fit) for c in components if not c.network.is_trivial]
        estimate = estimate_range_scale(parts)
        # Once a scale is established, any correction beyond its standard error is worth making.
        if not (estimate.chi_squared > 1 if scale != 1 else estimate.is_significant):
            break
        scale *= estimate.scale
        components = locate_parts(scale)
    # Only now: under a wrong scale, every search would seem to have failed.
    components = [improve_component(component, rng, progress) for component in components]
    return Solution(graph, [c.inherit_noise(components[0]) for c in components], scale)


def _scatter(values: list[Array], indices: list[Array]) -> Array:
    joined = np.concatenate(values)
    result = np.empty_like(joined)
    result[np.concatenate(indices)] = joined
    return result
