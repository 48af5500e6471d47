"""A statistic of Dask data, added up over its blocks of rows with their labels and weights."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lowrank_sdp.apps.fair_pca._groups import (
    MissingLabelsError,
    checked_weights,
    groups_of,
    require_rows,
    require_weight,
)
from lowrank_sdp.chunked import (
    Chunked,
    Lazy,
    block_lengths,
    compute,
    is_chunked,
    knows_lengths,
    lazy,
    row_blocks,
    tree_sum,
)
from lowrank_sdp.linalg.threads import one_blas_thread

#: From the arguments of `FairPCA.fit` in memory, to a `GroupMoments`.
Statistic = Callable[[Any, Any, Any], Any]


def summed_over_blocks(statistic: Statistic, X: Chunked, labels: Any, weights: Any) -> Any:
    """Labels and weights go with the rows by position, wherever they are and however cut."""
    lengths, groups = None, None
    if not all(part is None or _may_be_cut_alike(part, X) for part in (labels, weights)):
        lengths = block_lengths(X)
        if labels is not None and not is_chunked(labels):
            groups = groups_of(labels, sum(lengths))
            labels = groups.codes.astype(np.min_scalar_type(len(groups.labels)))  # they travel
        if weights is not None and not is_chunked(weights):
            weights = checked_weights(weights, sum(lengths))
    total = _total(statistic, X, labels, weights, lengths)
    if not total.is_aligned:
        total = _total(statistic, X, labels, weights, block_lengths(X))
    if not total.is_aligned:
        raise ValueError("A block of the Dask data has another number of rows than Dask expects.")
    if not total.rows:
        raise ValueError("X has no rows.")
    if total.missing:
        raise MissingLabelsError(total.missing, total.first_missing)
    require_weight(total.value is not None)
    if groups is None:
        return total.value
    names = [groups.labels[code] for code in total.value.labels]
    return replace(total.value, labels=names, categories=groups.categories)


def _may_be_cut_alike(part: Any, X: Chunked) -> bool:
    """Columns of one data frame are, and taking that on trust spares a pass to count the rows."""
    return is_chunked(part) and not knows_lengths(X) and len(row_blocks(part)) == len(row_blocks(X))


class _Part(NamedTuple):
    """What some consecutive blocks come to."""

    rows: int
    value: Any = None  # None if no row has any weight
    is_aligned: bool = True
    missing: int = 0  # labels
    first_missing: int = 0

    def followed_by(self, other: "_Part") -> "_Part":
        values = [part.value for part in (self, other) if part.value is not None]
        return _Part(
            self.rows + other.rows,
            sum(values[1:], values[0]) if values else None,
            self.is_aligned and other.is_aligned,
            self.missing + other.missing,
            self.first_missing if self.missing else self.rows + other.first_missing,
        )


def _total(
    statistic: Statistic, X: Chunked, labels: Any, weights: Any, lengths: list[int] | None
) -> _Part:
    blocks = row_blocks(X)
    columns = [
        [None] * len(blocks) if part is None else _cut(part, lengths, name)
        for name, part in [("sensitive_features", labels), ("sample_weight", weights)]
    ]
    parts = [lazy(_part)(statistic, *row) for row in zip(blocks, *columns, strict=True)]
    with one_blas_thread():  # for Dask's own threads, where there is no cluster
        return compute(tree_sum(parts, _Part.followed_by))


def _part(statistic: Statistic, X: Any, labels: Any, weights: Any) -> _Part:
    rows = X.shape[0]
    if any(part is not None and len(part) != rows for part in (labels, weights)):
        return _Part(rows, is_aligned=False)
    if not rows or (weights is not None and not np.any(np.asarray(weights))):
        return _Part(rows)
    try:
        return _Part(rows, statistic(X, labels, weights))
    except MissingLabelsError as error:
        return _Part(rows, missing=error.count, first_missing=error.first)


def _cut(part: Any, lengths: list[int] | None, name: str) -> list[Any]:
    """Into blocks of these lengths; with none, as it is cut already."""
    if lengths is None:
        return row_blocks(part)
    spans = list(pairwise(np.cumsum([0, *lengths])))
    if not is_chunked(part):
        return [part[start:stop] for start, stop in spans]
    blocks, edges = row_blocks(part), np.cumsum([0, *block_lengths(part)])
    require_rows(name, edges[-1], sum(lengths))

    def rows_between(start: int, stop: int) -> Lazy:
        first, last = np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)
        return lazy(_joined)(start - edges[first], stop - edges[first], *blocks[first:last])

    return [rows_between(start, stop) if start < stop else None for start, stop in spans]


def _joined(start: int, stop: int, *blocks: Any) -> Any:
    if isinstance(blocks[0], np.ndarray):
        return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks))[start:stop]
    return pd.concat([block for block in blocks if len(block)]).iloc[start:stop]
