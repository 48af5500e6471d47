"""Conversion of label columns, such as nodes or groups, to indices."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.tables import Column

_INTEGER = r"^(0|-?[1-9][0-9]{0,17})$"
#: An integer-valued float, as pandas and numpy.savetxt write it.
_INTEGRAL_FLOAT = r"^-?[0-9]{1,15}\.0+$|^-?[0-9]\.[0-9]{6,}e\+(0[0-9]|1[0-4])$"


def factorize_labels(columns: Sequence[Column]) -> tuple[Array, list[Array]]:
    """Return the sorted unique labels of ``columns``, and each cell's index into them."""
    is_parsed = all(column.parsed is not None and column.is_integer for column in columns)
    if is_parsed and not columns[0].origin.has_prefixed_integers():
        indices, nodes = pd.factorize(np.concatenate([c.to_integers() for c in columns]), sort=True)
        return nodes, np.split(indices, len(columns))
    for column in columns:
        if (row := pc.index(column.to_labels(), "").as_py()) >= 0:
            column.reject_cell(row, "is no label.")
    encoded = pa.concat_arrays(
        [c.to_labels().combine_chunks() for c in columns]
    ).dictionary_encode()
    nodes, indices = np.unique(convert_labels(encoded.dictionary), return_inverse=True)
    return nodes, np.split(indices[encoded.indices.to_numpy()], len(columns))


def convert_labels(labels: Any) -> Array:
    """Convert Arrow strings to integers if all are integers, and otherwise to Python strings."""
    if pc.all(pc.match_substring_regex(labels, _INTEGER)).as_py():
        return labels.cast(pa.int64()).to_numpy()
    if pc.all(pc.match_substring_regex(labels, f"{_INTEGER}|{_INTEGRAL_FLOAT}")).as_py():
        values = labels.cast(pa.float64()).to_numpy()
        if not (values % 1).any() and np.abs(values).max() < 2**53:
            return values.astype(np.int64)
    return np.array(labels.to_pylist(), object)


def find_similar_labels(labels: Array) -> str | None:
    """Describe two labels that differ only in case, spacing, width or a trailing period."""
    seen: dict[str, str] = {}
    for label in labels if labels.dtype == object else ():
        key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")
        if seen.setdefault(key, label) != label:
            return f"{seen[key]!r} and {label!r}"
    return None
