"""Users' distance readings, checked and merged into one edge per pair."""

import sys
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.model.inputs import LARGEST_ENTRY

#: Readings farther than this many median deviations (3.4 standard ones) from the rest are dropped.
_MAX_MEDIAN_DEVIATIONS = 5.0
#: Pairs with fewer readings use the spread of all pairs.
_MIN_REPEAT_COUNT = 5
#: A node's distance from itself is rounding up to this fraction of the longest.
_SELF_DISTANCE_TOLERANCE = 1e-6


class DistanceMeasurements(NamedTuple):
    """Measurement k is the ``distance[k]`` between the nodes of index ``i[k]`` and ``j[k]``."""

    nodes: pd.Index
    i: Array
    j: Array
    distance: Array
    weight: Array
    has_labels: bool

    def select(self, mask: Array) -> "DistanceMeasurements":
        columns = ("i", "j", "distance", "weight")
        return self._replace(**{name: getattr(self, name)[mask] for name in columns})


def compute_pair_keys(i: Array, j: Array, node_count: int) -> Array:
    """One integer per unordered pair. ``divmod(key, node_count)`` recovers its nodes."""
    return np.minimum(i, j) * node_count + np.maximum(i, j)


def read_distances(
    distances: Any, weights: Any = None, allow_negative: bool = False
) -> DistanceMeasurements:
    """From a matrix, a networkx graph, or a table of (i, j, distance) and perhaps a weight."""
    networkx = sys.modules.get("networkx")  # a caller with such a graph has imported it
    if networkx and isinstance(distances, networkx.Graph):
        return _read_networkx(distances, weights, allow_negative)
    if sp.issparse(distances):
        return _read_sparse(distances, weights, allow_negative)
    table = _convert_to_table(distances)
    return (_read_dense if _is_matrix(table) else _read_table)(table, weights, allow_negative)


def _convert_to_table(distances: Any) -> pd.DataFrame:
    try:
        return pd.DataFrame(distances)
    except (TypeError, ValueError):
        raise ValueError(
            "distances must be a sparse matrix, a networkx graph or a table of (i, j, distance); "
            f"got {type(distances).__name__}."
        ) from None


def _is_matrix(table: pd.DataFrame) -> bool:
    """With more than four columns a square is no table of readings; a smaller one may be."""
    if table.empty or len(table) != table.shape[1] or "distance" in _get_column_names(table):
        return False
    if len(table) > 4:
        return True
    values = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if (
        np.allclose(values, values.T, 1e-6, 0)
        and values.trace() <= _SELF_DISTANCE_TOLERANCE * values.max()
    ):
        return True
    if not table.index.equals(table.columns) or values.diagonal().any():
        return False
    if len(values) > 2 and not (values[:, :2] % 1).any():
        raise ValueError(
            "distances could be a matrix or a table of (i, j, distance). Pass a sparse matrix, "
            "or a DataFrame with named columns."
        )
    return True


def _get_column_names(table: pd.DataFrame) -> list[str]:
    return [str(name).strip().lower() for name in table.columns]


def _align_column_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Columns in the order of the rows. Read from a file, 7 labels a row and "7" its column."""
    rows, columns = ([str(label) for label in axis] for axis in table.axes)
    numbering = [str(k) for k in range(len(table))]
    if len(set(columns)) == len(columns) and set(rows) == set(columns):
        return table.iloc[:, pd.Index(columns).get_indexer(rows)]
    if numbering not in (rows, columns):
        raise ValueError("A matrix of distances needs the same distinct labels on both axes.")
    return table.set_axis(table.columns) if rows == numbering else table


def _read_dense(table: pd.DataFrame, weights: Any, allow_negative: bool) -> DistanceMeasurements:
    table = _align_column_labels(table)
    matrix, off_diagonal = table.to_numpy(), ~np.eye(len(table), dtype=bool)
    if (matrix[off_diagonal] == 0).any():
        raise ValueError(
            "In a dense matrix a zero may be a distance or a missing reading. Pass a sparse "
            "matrix, in which only stored entries count, or a table of (i, j, distance)."
        )
    i, j = np.nonzero(off_diagonal | ~pd.isna(matrix))
    readings = _read_entries(table.index, i, j, matrix[i, j], weights, allow_negative)
    return readings._replace(has_labels=not isinstance(table.index, pd.RangeIndex))


def _read_sparse(matrix: Any, weights: Any, allow_negative: bool) -> DistanceMeasurements:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A matrix of distances must be square, got shape {matrix.shape}.")
    if matrix.format == "bsr" and matrix.blocksize != (1, 1) and not matrix.data.all():
        raise ValueError(
            "A BSR matrix pads its blocks with zeros, which would count as distances. Pass "
            "another format; eliminate_zeros() drops the padding from a CSR copy."
        )
    entries = matrix.tocoo()
    i, j = entries.row.astype(np.int64), entries.col.astype(np.int64)
    nodes = pd.RangeIndex(matrix.shape[0])
    return _read_entries(nodes, i, j, entries.data, weights, allow_negative)._replace(
        has_labels=False
    )


def _read_entries(
    nodes: pd.Index, i: Array, j: Array, distance: Array, weights: Any, allow_negative: bool
) -> DistanceMeasurements:
    if weights is not None:
        if np.shape(weights) != (shape := (len(nodes), len(nodes))):
            raise ValueError(f"weights must be a matrix of shape {shape}, like the distances.")
        weights = sp.csr_array(weights)[i, j] if len(i) else None
    return _validate_readings(
        nodes,
        i,
        j,
        distance,
        weights,
        allow_negative,
        lambda k: f"Row {nodes[i[k]]}, column {nodes[j[k]]}",
    )


def _read_networkx(graph: Any, weights: Any, allow_negative: bool) -> DistanceMeasurements:
    """Distances are the edges' ``distance`` or, if none has one, their ``weight``."""
    edges, node_index = list(graph.edges(data=True)), {node: k for k, node in enumerate(graph)}
    i, j = (np.array([node_index[edge[end]] for edge in edges], np.int64) for end in (0, 1))
    key = "distance" if any("distance" in data for *_, data in edges) else "weight"
    if edges and not any(key in data for *_, data in edges):
        raise ValueError(
            "The graph's edges need an attribute named distance or weight; "
            f"the first has {list(edges[0][2])}."
        )
    if weights is None and key == "distance":
        weights = [data.get("weight", 1.0) for *_, data in edges]
    nodes = pd.Index(list(graph), tupleize_cols=False)
    distance = [data.get(key) for *_, data in edges]
    return _validate_readings(
        nodes, i, j, distance, weights, allow_negative, lambda k: f"Edge {edges[k][:2]}"
    )


def _read_table(table: pd.DataFrame, weights: Any, allow_negative: bool) -> DistanceMeasurements:
    """Columns named ``distance`` and ``weight`` are found by name, and others by position."""
    names = _get_column_names(table)
    named = {
        name: table.iloc[:, names.index(name)] for name in ("distance", "weight") if name in names
    }
    other_columns = [table.iloc[:, k] for k, name in enumerate(names) if name not in named]
    if {"i", "j"} <= set(names) and "distance" in named:
        other_columns = [table.iloc[:, names.index(name)] for name in "ij"]
    if "distance" not in named and len(other_columns) >= 2 and len(names) >= 3:
        named["distance"] = other_columns.pop(2) if len(other_columns) > 2 else named.pop("weight")
    if len(other_columns) == 3 and names[3] == "3":  # an unnamed fourth column
        named["weight"] = other_columns.pop()
    if len(other_columns) != 2 or "distance" not in named:
        raise ValueError(
            "A table of distances needs the columns i, j, distance and optionally weight; "
            f"got {len(table)} rows with the columns {list(table.columns)[:8]}."
        )
    if {column.dtype.kind for column in other_columns} == {
        "i",
        "u",
    }:  # concatenation would convert these to floats
        other_columns = [column.astype(object) for column in other_columns]
    labels = pd.concat(other_columns, ignore_index=True)
    if labels.isna().any():
        raise ValueError(
            f"Row {table.index[labels.isna().argmax() % len(table)]}: a node is missing."
        )
    numbers, nodes = _factorize_labels(labels)
    _require_consistent_label_types(nodes)
    if nodes.dtype.kind == "f" and "distance" not in names and (nodes.to_numpy() % 1).any():
        raise ValueError(
            "The first two columns must name nodes, but hold fractions. Pass rows of "
            "(i, j, distance), not coordinates; or name the column of distances 'distance'."
        )
    weights = named.get("weight") if weights is None else weights
    i, j = numbers.reshape(2, -1)
    return _validate_readings(
        nodes, i, j, named["distance"], weights, allow_negative, lambda k: f"Row {table.index[k]}"
    )


def _require_consistent_label_types(nodes: pd.Index) -> None:
    """A CSV column of numbers with one name among them is read as text, and the other is not."""
    if nodes.dtype != object:
        return
    texts = {label for label in nodes if isinstance(label, str)}
    for label in nodes:
        if isinstance(label, Integral) and str(label) in texts:
            raise ValueError(
                f"The nodes include both the number {label} and the text '{label}'. Give both "
                "columns of nodes one type, as with astype(str)."
            )


def _factorize_labels(labels: pd.Series) -> tuple[Array, pd.Index]:
    """Labels in sorted order where they have one. An array of floats held its integers as such."""
    if labels.dtype.kind == "f" and (labels.abs() < 2**53).all() and (labels % 1 == 0).all():
        labels = labels.astype(np.int64)
    try:
        return pd.factorize(labels, sort=True)
    except TypeError:
        return pd.factorize(labels)


def _validate_readings(
    nodes: pd.Index,
    i: Array,
    j: Array,
    distance: Any,
    weights: Any,
    allow_negative: bool,
    where: Callable[[int], str],
) -> DistanceMeasurements:
    if not len(nodes):
        raise ValueError("distances holds no nodes.")
    if weights is not None and np.shape(weights) != i.shape:
        raise ValueError(f"weights must hold one number for each of the {len(i)} readings.")
    if getattr(distance, "dtype", None) == np.dtype(bool):
        raise ValueError("The distances are booleans: they give connectivity, but no lengths.")
    distance = _parse_numbers(distance, "distance", where, allow_negative)
    weight = np.ones(len(i)) if weights is None else _parse_numbers(weights, "weight", where)
    if (
        loops := np.flatnonzero(
            (i == j) & (distance > _SELF_DISTANCE_TOLERANCE * distance.max(initial=0))
        )
    ).size:
        raise ValueError(
            f"{where(loops[0])}: a node is at distance {distance[loops[0]]:g} from itself."
        )
    used = (i != j) & (weight > 0)
    return DistanceMeasurements(nodes, i[used], j[used], distance[used], weight[used], True)


def _parse_numbers(
    values: Any, name: str, where: Callable[[int], str], allow_negative: bool = False
) -> Array:
    given = pd.Series(values)
    parsed = pd.to_numeric(given, errors="coerce")
    if parsed.dtype.kind == "c" or given.dtype.kind in "mM":
        raise ValueError(f"Each {name} must be a real number, got {given.dtype}.")
    numbers = parsed.to_numpy(float, na_value=np.nan)
    is_valid = (np.abs(numbers) <= LARGEST_ENTRY) & (allow_negative | (numbers >= 0))
    if (invalid_indices := np.flatnonzero(~is_valid)).size:
        index, other_count = invalid_indices[0], len(invalid_indices) - 1
        others = f" ({other_count} more are like it)" if other_count else ""
        raise ValueError(
            f"{where(index)}: the {name} is {given.iloc[index]}, but must be a finite number"
            f"{'' if allow_negative else ' and not negative'}{others}. Omit such readings."
        )
    return numbers


def merge_readings(readings: DistanceMeasurements) -> DistanceGraph:
    """One edge per pair, in either direction: the mean of the readings near their median.

    Of two that disagree the shorter is kept, since non-line-of-sight errors are positive.
    Repeats share their systematic error, so the edge has their mean weight, not the sum.
    """
    node_count = len(readings.nodes)
    pair = compute_pair_keys(readings.i, readings.j, node_count)
    order = np.argsort(pair)
    pair, distance, weight = pair[order], readings.distance[order], readings.weight[order]
    first = np.flatnonzero(np.diff(pair, prepend=-1))
    count = np.diff(first, append=len(pair))
    edge = np.repeat(np.arange(len(first)), count)
    merged, kept = distance[first], np.ones(len(pair), bool)
    if (distance != merged[edge]).any():
        kept = _find_consistent_repeats(distance, edge, first, count)
        merged = np.bincount(edge, kept * weight * distance) / np.bincount(edge, kept * weight)
    weight = np.bincount(edge, kept * weight) / np.bincount(edge, kept)
    i, j = np.divmod(pair[first], node_count)
    return DistanceGraph(node_count, i, j, merged, weight)


def _find_consistent_repeats(distance: Array, edge: Array, first: Array, count: Array) -> Array:
    median = distance[np.lexsort((distance, edge))][first + (count - 1) // 2]
    deviation = np.abs(distance - median[edge])
    spread = deviation[np.lexsort((deviation, edge))][first + count // 2]
    # Few readings understate their own spread. Gaps between successive ones are like all others.
    follows = np.flatnonzero(np.diff(edge) == 0)
    gap, length = np.abs(distance[follows + 1] - distance[follows]), median[edge[follows]]
    varies = (gap > 0) & (length > 0)
    if varies.any():
        additive, relative = np.median(gap[varies]), np.median(gap[varies] / length[varies])
        spread = np.where(
            count >= _MIN_REPEAT_COUNT, spread, np.maximum(additive, relative * median)
        )
    return deviation <= _MAX_MEDIAN_DEVIATIONS * spread[edge]
