"""Dask arrays and data frames, worked on a block of rows at a time.

Dask is an extra, so it is imported only once one of its collections has been seen. The work runs
on Dask's current scheduler: the user's ``Client`` if there is one, else threads of this process.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

#: A Dask array, data frame or series.
Chunked: TypeAlias = Any
#: A ``dask.delayed`` value.
Lazy: TypeAlias = Any

_BLOCK_BYTES = 2**27  # the size that Dask itself aims for


def is_chunked(data: Any) -> bool:
    return hasattr(type(data), "__dask_graph__") and hasattr(type(data), "npartitions")


def _is_table(data: Chunked) -> bool:
    return hasattr(data, "map_partitions")


def whole_rows(data: Chunked) -> Chunked:
    """``data`` cut along its first axis alone."""
    if _is_table(data) or data.npartitions == data.numblocks[0]:
        return data
    # Joining columns makes a block larger. If too large, Dask cuts the rows finer where it can.
    joined_bytes = data.chunksize[0] * np.prod(data.shape[1:]) * data.dtype.itemsize
    rows = "auto" if knows_lengths(data) and joined_bytes > _BLOCK_BYTES else data.chunks[0]
    return data.rechunk((rows, *[-1] * (data.ndim - 1)), method="tasks")


def row_blocks(data: Chunked) -> list[Lazy]:
    """The blocks of `whole_rows` in order, each an array or a pandas object. Some may be empty."""
    # Optimised one by one, columns of the same table would each read it, and be cut differently.
    blocks = whole_rows(data).to_delayed(optimize_graph=False)
    return blocks if _is_table(data) else list(blocks.flat)


def knows_lengths(data: Chunked) -> bool:
    return not (_is_table(data) or np.isnan(data.shape[0]))


def block_lengths(data: Chunked) -> list[int]:
    """The rows in each of `row_blocks`. Where Dask does not know them, this takes a pass."""
    if knows_lengths(data):
        return list(whole_rows(data).chunks[0])
    return [shape[0] for shape in compute([block.shape for block in row_blocks(data)])]


def stand_in(data: Chunked) -> Any:
    """A row of zeros with the column names and types of ``data``, for `validate_data`."""
    if data.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns, got {data.ndim}.")
    if _is_table(data):
        import pandas as pd

        numeric = {name: dtype for name, dtype in data.dtypes.items() if dtype.kind in "biuf"}
        return pd.DataFrame(np.zeros((1, len(data.columns))), columns=data.columns).astype(numeric)
    if np.isnan(data.shape[1]):
        raise ValueError("Dask does not know how many columns X has: call X.compute_chunk_sizes().")
    return np.zeros((1, data.shape[1]), data.dtype)


def lazy(value: Any) -> Lazy:
    """A function whose calls become tasks, or an argument that many tasks share as one copy."""
    import dask

    return dask.delayed(value, traverse=False)


def compute(tasks: Any) -> Any:
    """The value of a task, or of a list of them."""
    import dask

    # Optimising takes time quadratic in the number of tasks, and the schedulers prune anyway.
    return dask.compute(tasks, optimize_graph=False)[0]


def tree_sum(terms: Sequence[Lazy], add: Callable[[Any, Any], Any] = operator.add) -> Lazy:
    """Neighbours are added in pairs: few terms are held at once, and the order is fixed."""
    if len(terms) == 1:
        return terms[0]
    half = len(terms) // 2
    return lazy(add)(tree_sum(terms[:half], add), tree_sum(terms[half:], add))


def map_rows(function: Callable[[Any], Any], data: Chunked, width: int, dtype: Any) -> Chunked:
    """The lazy array of ``function(block)``, which has ``width`` columns for each row it is given.

    ``function`` never sees an empty block. It runs later, so it must not refer to anything that
    may change meanwhile, such as an estimator that is fitted again.
    """
    empty = np.empty((0, width), dtype)
    if _is_table(data):
        return data.map_partitions(_apply, lazy(function), empty, meta=empty)
    data = whole_rows(data)
    chunks = (data.chunks[0], (width,))
    return data.map_blocks(_apply, lazy(function), empty, chunks=chunks, meta=empty)


def _apply(block: Any, function: Callable[[Any], Any], empty: Any) -> Any:
    return function(block) if block.shape[0] else empty
