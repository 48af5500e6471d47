"""Tables with one sample per row, split into feature columns and label columns."""

import argparse
import re
import warnings
from collections.abc import Mapping, Sequence
from itertools import pairwise
from string import digits
from typing import Any, NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.cli.reading import (
    add_columns_option,
    add_format_options,
    is_id,
    load_input_table,
    select_columns,
)
from lowrank_sdp.io.tables import Column, Table, is_npy, read_npy, write_columns
from lowrank_sdp.memory import require_memory

_LABEL_NAMES = {"label", "labels", "class", "target", "group", "cluster", "category", "name"}
_LABEL_NAMES |= {"date", "datetime", "timestamp"}
#: 5kg, 20 °C, R$ 5 and <0.5 are text to the reader, since a header may hold them.
_QUANTITY = re.compile(r"-?[\d.,]+ ?(°[CF]?|[kcmµ]g|[kcmµn]?m|ms)|\w+\$ ?[\d.,]+|< ?\d*[.,]\d+")
#: Row counts from which consecutive, or increasing, integers are unlikely to occur by chance.
_MIN_CONSECUTIVE_ROWS, _MIN_INCREASING_ROWS = 4, 20


class Samples(NamedTuple):
    values: Array
    features: Sequence[Column] = ()
    labels: Sequence[Column] = ()

    def summary(self) -> dict[str, Any]:
        shape = {"rows": len(self.values), "features": self.values[0].size}
        return shape | {"label_columns": [str(column) for column in self.labels]}

    def take(self, rows: Array) -> "Samples":
        """Select ``rows`` of the labels and values."""
        labels = [column.take(rows) for column in self.labels]
        return Samples(self.values[rows], self.features, labels)

    def to_frame(self, names: Sequence[str] | None = None) -> Any:
        """The values as a DataFrame if the column names are unique, and otherwise as an array."""
        names = [column.name for column in self.features] if names is None else names
        if len(set(names) - {""}) < self.values.shape[1]:
            return self.values
        import pandas as pd

        return pd.DataFrame(self.values, columns=names, copy=False)

    def save(self, path: str, results: Mapping[str, Array]) -> None:
        """Write the label columns, then ``results``. A ``.npy`` file gets only the results."""
        names = {name.casefold() for name in results}
        labels = [
            (f"{column} (given)" if column.key in names else column.name, column.to_labels())
            for column in self.labels
            if not is_npy(path)
        ]
        write_columns([*labels, *results.items()], path)


def name_columns(stem: str, matrix: Array) -> dict[str, Array]:
    return {f"{stem}{k}": column for k, column in enumerate(matrix.T, start=1)}


def add_sample_options(parser: argparse.ArgumentParser) -> None:
    help_text = (
        "the measurements, by name or position from 1; A:B is a range (default: all numbers)"
    )
    add_columns_option(parser, "--columns", purpose=help_text)
    help_text = "columns that only label the rows, besides text and those named as ids or classes"
    add_columns_option(parser, "--labels", purpose=help_text)
    add_format_options(parser)


def load_samples(
    options: argparse.Namespace,
    allow_missing: bool = False,
    default_columns: Sequence[str] = (),
    in_chunks: bool = False,
) -> Samples:
    """Load FILE. A numeric ``.npy`` array is memory-mapped and may have any number of axes.

    It must fit in memory unless ``in_chunks`` is True. For a table with a header,
    ``default_columns`` is the default of ``--columns``.
    """
    if is_npy(options.file) and not (options.columns or options.labels):
        array = read_npy(options.file)
        require_memory(0 if in_chunks else 8 * array.size, f"{options.file}, {array.shape},")
        if array.dtype.kind in "biuf" and array.ndim > 1:
            return Samples(array)
    table = load_input_table(options)
    if table.has_header and not options.columns:
        options.columns = list(default_columns)
    return split_samples(table, options, allow_missing=allow_missing)


def split_samples(
    table: Table,
    options: argparse.Namespace,
    labels: Sequence[Column] = (),
    allow_missing: bool = False,
) -> Samples:
    """Split ``table`` into features and labels. ``labels`` adds to those of ``--labels``."""
    labels = [*labels, *select_columns(table, options.labels)]
    features = select_columns(table, options.columns)
    if conflicts := [column for column in features if column in labels]:
        raise ValueError(f"{conflicts[0]} labels the rows, so --columns must not hold it.")
    if not features:
        features = [c for c in table.columns if c not in labels and _is_feature(c, table)]
    if not features:
        raise ValueError(f"{options.file} has no column of measurements. Name them with --columns.")
    for left, right in pairwise(table.columns if not table.has_header else ()):
        if right.position > left.position + 1:
            warnings.warn(f"Column {left.position + 1} is empty, and is left out.", stacklevel=2)
    values = np.array([column.to_numbers(allow_missing) for column in features]).T
    feature_set = set(features)
    return Samples(
        values, features, [column for column in table.columns if column not in feature_set]
    )


def _is_feature(column: Column, table: Table) -> bool:
    if column.key in _LABEL_NAMES:
        return False
    if not column.is_numeric:
        if _QUANTITY.fullmatch(column.to_labels()[0].as_py()):
            column.reject_cell(
                0, f"is not a number. If it is a label, give --labels {column.position}."
            )
        return False
    if is_id(column, table):
        return bool(column.name) and column.find_first_fraction() is not None  # NO is also a gas
    is_first = column is table.columns[0]
    if not (table.has_header or (is_first and table.origin.sep)):
        return True
    if table.origin.sep and column.is_code and not _has_numbered_siblings(column, table):
        return False
    values = column.values
    if not _is_id_sequence(values) or _has_numbered_siblings(column, table):
        return True
    if table.has_header and values[0] in (0, 1) and (np.diff(values) == 1).all():
        return False
    if is_first:
        advice = f"Give --labels {column.position} if it is one, and otherwise --columns"
        column.reject_cell(
            0, f"begins rising whole numbers, like an id. {advice} {column.position}:"
        )
    return True


def _is_id_sequence(values: Array) -> bool:
    if len(values) < _MIN_CONSECUTIVE_ROWS or not (
        np.isfinite(values).all() and values[0].is_integer()
    ):
        return False
    steps = np.diff(values)
    return bool(
        (steps == 1).all()
        or (len(values) >= _MIN_INCREASING_ROWS and (steps >= 1).all() and not (steps % 1).any())
    )


def _has_numbered_siblings(column: Column, table: Table) -> bool:
    """Whether another column's name differs only in its trailing digits, as x1 and x2 do."""
    stems = (c.key.rstrip(digits) for c in table.columns if c.key[-1:].isdigit() and c != column)
    return column.key[-1:].isdigit() and column.key.rstrip(digits) in stems
