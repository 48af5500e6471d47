"""Parsing and validation of anchors, the nodes of known position."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import dijkstra

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.model.inputs import numbers

#: Anchors that span less of a typical edge than this should have a neighbor in common.
_MIN_ANCHOR_SPAN = 0.01
#: Noise and outliers rarely shorten a path by this factor, but a unit mismatch does.
_MAX_PATH_RATIO = 2.5


def parse_anchors(anchors: Any, nodes: pd.Index, dimension: int) -> Array:
    """One row per node: its given position, or NaN."""
    anchor_positions = np.full((len(nodes), dimension), np.nan)
    if anchors is None:
        return anchor_positions
    node_index = {label: k for k, label in enumerate(nodes)}
    for row, (label, coordinates) in enumerate(_iterate_anchor_rows(anchors, dimension)):
        name = f"Row {row} of anchors ({label!r})"
        if label not in node_index:
            examples = ", ".join(map(repr, nodes[:3].tolist()))
            raise ValueError(f"{name} is not among the nodes, which begin {examples}.")
        position = numbers(coordinates, name).ravel()
        if len(position) != dimension:
            raise ValueError(
                f"{name} has {len(position)} coordinates; n_components is {dimension}."
            )
        if (np.abs(anchor_positions[node_index[label]] - position) > 0).any():
            raise ValueError(f"{name} contradicts an earlier row for the same node.")
        anchor_positions[node_index[label]] = position
    return anchor_positions


def _iterate_anchor_rows(anchors: Any, dimension: int) -> Iterator[tuple[Any, Any]]:
    if isinstance(anchors, Mapping | pd.Series):
        return iter(anchors.items())
    table = pd.DataFrame(anchors)
    names = [str(name).strip().lower() for name in table.columns]
    axes = [names.index(axis) for axis in "xyz" if axis in names]
    other_columns = [k for k in range(len(names)) if k not in axes]
    if len(axes) >= dimension and len(other_columns) <= 1:
        labels = table.iloc[:, other_columns[0]] if other_columns else table.index
        return zip(labels.tolist(), table.iloc[:, axes].to_numpy(), strict=True)
    if table.shape[1] == dimension + 1:
        return zip(table.iloc[:, 0].tolist(), table.iloc[:, 1:].to_numpy(), strict=True)
    if isinstance(anchors, pd.DataFrame) or table.empty:
        return zip(table.index.tolist(), table.to_numpy(), strict=True)
    raise ValueError(
        "anchors must say which node each position belongs to: pass a dict from node to position, "
        f"a DataFrame indexed by node, or rows of a node and its {dimension} coordinates."
    )


def warn_on_unit_mismatch(graph: DistanceGraph, anchor_positions: Array) -> None:
    """Warn of a gross scale mismatch, which is more often an input error than a range bias."""
    if cause := _diagnose_units(graph, anchor_positions)[0]:
        advice = "Check that they are in the units of the distances, and have the right labels."
        warnings.warn(f"{cause}. {advice}", stacklevel=3)


def guess_range_scale(graph: DistanceGraph, anchor_positions: Array) -> float:
    """The initial range scale: 1, unless the anchors appear to be in other units."""
    return _diagnose_units(graph, anchor_positions)[1]


def _diagnose_units(graph: DistanceGraph, anchor_positions: Array) -> tuple[str | None, float]:
    """A description of any mismatch, and the ratio of path lengths to anchor separations."""
    anchors = np.flatnonzero(~np.isnan(anchor_positions[:, 0]))
    if len(anchors) < 2:
        return None, 1.0
    adjacency = graph.adjacency(graph.distance)
    paths = dijkstra(adjacency, indices=anchors[0])[anchors[1:]]
    if not (is_reachable := np.isfinite(paths)).any():
        return None, 1.0
    separations = np.linalg.norm(
        anchor_positions[anchors[1:]] - anchor_positions[anchors[0]], axis=1
    )[is_reachable]
    paths = paths[is_reachable]
    has_common_neighbor = np.bincount(np.r_[adjacency[anchors].indices, anchors]).max() == len(
        anchors
    )
    if (separations > _MAX_PATH_RATIO * paths).mean() > 0.5:
        cause = "The anchors are much farther apart than the readings between them add up to"
    elif separations.max() < _MIN_ANCHOR_SPAN * graph.unit and not has_common_neighbor:
        cause = "The anchors nearly coincide, but no node is adjacent to all of them"
    else:
        return None, 1.0
    return cause, float(
        paths.sum() / separations.sum()
    ) if paths.any() and separations.any() else 1.0
