"""Readings that report a failure instead of a distance: negative ones, and some zeros."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.measurements import DistanceMeasurements, compute_pair_keys

_MAX_RELATIVE_DIFFERENCE = 0.05


def drop_failed_readings(readings: DistanceMeasurements) -> DistanceMeasurements:
    """Without those that are negative, or zero where the same pair has a positive reading."""
    is_failed, is_zero = readings.distance < 0, readings.distance == 0
    if is_zero.any():
        keys = compute_pair_keys(readings.i, readings.j, len(readings.nodes))
        is_failed |= is_zero & np.isin(keys, keys[readings.distance > 0])
    if is_failed.size and is_failed.all():
        raise ValueError(
            f"All {is_failed.size} distances are negative, which marks a reading as failed. "
            "Pass lengths, not signal strengths or their logarithms."
        )
    return readings.select(~is_failed) if is_failed.any() else readings


def find_suspect_zeros(graph: DistanceGraph, is_anchor: Array, dimension: int) -> Array:
    """A mask of the uncorroborated zero-length edges whose ends the other edges can locate."""
    is_zero = graph.distance == 0
    if not is_zero.any():
        return is_zero
    positive, i, j = graph.with_edges(~is_zero), graph.i[is_zero], graph.j[is_zero]
    is_located, part = (
        is_anchor | (positive.degree > dimension),
        positive.compute_component_labels(),
    )
    frame = np.where(np.isin(part, part[is_anchor]), -1, part)
    is_testable = is_located[i] & is_located[j] & (frame[i] == frame[j])
    is_suspect = is_zero.copy()
    is_suspect[is_zero] = is_testable & ~_have_equal_readings(positive, i, j, dimension)
    return is_suspect


def _have_equal_readings(graph: DistanceGraph, i: Array, j: Array, dimension: int) -> Array:
    """For each pair, whether common neighbors measure both alike, as for coincident nodes."""
    adjacency = graph.adjacency(graph.distance)
    is_common = (adjacency[i] > 0).multiply(adjacency[j] > 0)
    first, second = adjacency[i].multiply(is_common), adjacency[j].multiply(is_common)
    is_equal = abs(first - second).sum(axis=1) <= _MAX_RELATIVE_DIFFERENCE * first.sum(axis=1)
    return is_equal & (is_common.sum(axis=1) > dimension)
