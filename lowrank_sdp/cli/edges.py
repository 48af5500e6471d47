"""A table as a graph: a list of edges, or a square matrix."""

import argparse
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from lowrank_sdp.arrays import Array
from lowrank_sdp.cli.labels import convert_labels, factorize_labels, find_similar_labels
from lowrank_sdp.cli.reading import is_id, is_index, select_columns
from lowrank_sdp.io.tables import Column, Table, format_column_names, is_npy

_ENDPOINT_ALIASES = [
    *(("i", "j"), ("source", "target"), ("from", "to"), ("src", "dst"), ("u", "v"), ("a", "b")),
    *((f"{stem}1", f"{stem}2") for stem in ("node", "node ", "node_", "id")),
]
_MAX_EDGE_LIST_COLUMNS = 4


class Edges(NamedTuple):
    """Edge k joins ``nodes[i[k]]`` and ``nodes[j[k]]``."""

    nodes: Array
    i: Array
    j: Array
    #: Each edge's numbers: a weight, or a distance and perhaps a weight.
    values: list[Array]
    #: The source columns; empty for a matrix.
    columns: Sequence[Column] = ()


def read_edges(
    table: Table, options: argparse.Namespace, roles: Sequence[Sequence[str]], required: int
) -> Edges:
    """``roles`` lists the aliases of each value column; the first ``required`` must be present."""
    if not options.columns and (edges := _read_matrix(table)):
        return edges
    columns = select_columns(table, options.columns) or _infer_columns(table, roles)
    if not 2 + required <= len(columns) <= 2 + len(roles):
        expected = ",".join(["NODE", "NODE", *(names[0].upper() for names in roles)])
        raise ValueError(
            f"{options.file} has the columns {format_column_names(table.columns)}. Say which "
            f"are the two nodes and the rest, in the order --columns {expected}."
        )
    nodes, (i, j) = factorize_labels(columns[:2])
    if nodes.dtype == object:
        _validate_text_labels(columns, nodes, table, options)
        if not options.columns and not table.find_first(*roles[0]):
            _require_no_fractions(columns[:2])
    return Edges(nodes, i, j, [column.to_numbers() for column in columns[2:]], columns)


def _validate_text_labels(
    columns: Sequence[Column], nodes: Array, table: Table, options: argparse.Namespace
) -> None:
    """Check for near-duplicate labels, .npy output, and a header that may be an edge."""
    if pair := find_similar_labels(nodes):
        warnings.warn(f"{pair} are taken for two nodes.", stacklevel=2)
    for path in (options.output, getattr(options, "edges", None)):
        if path and is_npy(path):
            raise ValueError(f"Cannot write {path}: .npy cannot hold the nodes' names. Use .csv.")
    if options.header != "auto" or columns[2:] or not table.has_header:
        return
    first, second = (column.name for column in columns)
    if first in nodes or second in nodes:
        raise ValueError(
            f"{options.file}: {first!r} and {second!r} could name the columns or be an edge. Give "
            "--header with their line, or --header none."
        )
    if not (options.columns or _find_endpoint_columns(table)):
        warnings.warn(f"{first!r} and {second!r} are taken for a header.", stacklevel=2)


def _find_endpoint_columns(table: Table) -> list[Column]:
    pairs = (
        (table.find_first(first), table.find_first(second)) for first, second in _ENDPOINT_ALIASES
    )
    return next(([a, b] for a, b in pairs if a and b), [])


def _infer_columns(table: Table, roles: Sequence[Sequence[str]]) -> list[Column]:
    """The endpoint and value columns by name or position; empty if one is ambiguous."""
    if not table.has_header:
        # networkx writes {} after an edge that has no weight.
        remaining = [
            c for c in table.columns[2:] if c.is_numeric or _list_distinct_labels(c) != ["{}"]
        ]
        return [*table.columns[:2], *remaining] if all(c.is_numeric for c in remaining) else []
    endpoints, (value, *others) = (
        _find_endpoint_columns(table),
        [table.find_first(*names) for names in roles],
    )
    remaining = [
        c for c in table.columns if c not in (*endpoints, value, *others) and not c.is_empty
    ]
    if len(endpoints + remaining) > 2 and remaining and _starts_with_edge_id(remaining, table):
        if remaining[0].name and not (endpoints or value):
            return []  # it could be a node
        remaining = remaining[1:]
    if not endpoints:
        endpoints, remaining = remaining[:2], remaining[2:]
    elif value:
        remaining = []
    values = [
        c for c in (value, *remaining) if c and (c is value or c.is_numeric)
    ]  # skip text columns
    if len(values) > 1 or (remaining and not values):
        return []
    return endpoints + values + [column for column in others if column and values]


def _list_distinct_labels(column: Column) -> list[str]:
    return column.to_labels().unique().to_pylist()


def _starts_with_edge_id(columns: Sequence[Column], table: Table) -> bool:
    """Whether the first column is an edge index, such as edge_id, but not from_id with to_id."""
    ids = [column for column in columns[:2] if is_id(column, table)]
    return is_index(columns[0], table) or ids == [columns[0]]


def _require_no_fractions(endpoints: Sequence[Column]) -> None:
    for column in endpoints:
        if (row := column.find_first_fraction()) is not None:
            column.reject_cell(row, "is an odd name for a node. Name the columns with --columns.")


def _read_matrix(table: Table) -> Edges | None:
    """Every cell off the diagonal that is not empty, if the table is square."""
    row_count, columns = len(table), list(table.columns)
    index = columns.pop(0) if len(columns) == row_count + 1 and table.has_header else None
    if (
        len(columns) != row_count
        or row_count < 2
        or not all(c.is_numeric or c.is_empty for c in columns)
    ):
        return None
    by_name, names = {column.name: column for column in columns}, [c.name for c in columns]
    rows = _list_distinct_labels(index) if index else []
    if len(rows) == row_count and set(rows) == set(names):
        columns, names = [by_name[row] for row in rows], rows
    elif (index or row_count <= _MAX_EDGE_LIST_COLUMNS) and not _is_symmetric(columns):
        return None
    elif (
        len(rows) == row_count and rows[0] != "0"
    ):  # R calls the columns V1 or X1; pandas counts rows
        names = rows
    matrix = np.column_stack([column.to_numbers(allow_missing=True) for column in columns])
    i, j = np.nonzero(~np.isnan(matrix) & ~np.eye(row_count, dtype=bool))
    nodes = convert_labels(pa.array(names)) if table.has_header else np.arange(row_count)
    return Edges(nodes, i, j, [matrix[i, j]])


def _is_symmetric(columns: Sequence[Column]) -> bool:
    """Whether the columns form a symmetric matrix with a zero diagonal."""
    try:
        matrix = np.nan_to_num([column.values for column in columns])
    except ValueError:  # labels among the numbers
        return False
    return np.array_equal(matrix, matrix.T) and not matrix.diagonal().any()
