"""Sampling, encoding, searching and saving for Dask collections, block by block."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from sklearn.utils import check_array

from lowrank_sdp import chunked
from lowrank_sdp.apps.sketch._estimates import sort_best_first
from lowrank_sdp.apps.sketch._vectors import CHECK_ARRAY_OPTIONS, VectorChunk, require_finite
from lowrank_sdp.arrays import Array

_SPOOL_BATCH_SIZE = 8  # blocks in the client's memory at one time

#: Maps a block of codes and k to the indices and values of the top k.
Search: TypeAlias = Callable[[Array, int], tuple[Array, Array]]
#: Indices, values and the number of codes searched.
SearchResult: TypeAlias = tuple[Array, Array, int]


def sample_rows(X: chunked.Chunked, block_lengths: list[int], indices: Array) -> Array:
    """Return ``X[indices]``, from one pass that validates every row."""
    order, starts = np.argsort(indices), np.cumsum([0, *block_lengths])
    indices_by_block = np.split(indices[order], np.searchsorted(indices[order], starts[1:-1]))
    tasks = [
        chunked.lazy(_validate_and_select)(block, block_indices - start)
        for block, block_indices, start, length in zip(
            chunked.row_blocks(X), indices_by_block, starts[:-1], block_lengths, strict=True
        )
        if length
    ]
    return np.concatenate(chunked.compute(tasks))[np.argsort(order)]


def _validate_and_select(block: Any, indices: Array) -> Array:
    block = check_array(block, **CHECK_ARRAY_OPTIONS)
    require_finite(block)
    return VectorChunk.from_matrix(block[indices]).values


def encode_lazily(
    encode: Callable[[Any], Array], X: chunked.Chunked, code_size: int
) -> chunked.Chunked:
    return chunked.map_rows(partial(_encode_block, encode), X, code_size, np.uint8)


def _encode_block(encode: Callable[[Any], Array], block: Any) -> Array:
    return encode(check_array(block, **CHECK_ARRAY_OPTIONS))


def find_top_k(search: Search, codes: chunked.Chunked, k: int, sign: float) -> SearchResult:
    """Apply ``search`` to each block of ``codes``, and merge the results in a tree."""
    shared_search = chunked.lazy(search)
    results = [
        chunked.lazy(_search_block)(shared_search, block, k) for block in chunked.row_blocks(codes)
    ]
    return chunked.compute(chunked.tree_sum(results, partial(_merge_results, k, sign)))


def _search_block(search: Search, codes: Array, k: int) -> SearchResult:
    if not len(codes):
        return np.zeros(0), np.zeros(0), 0
    return *search(codes, min(k, len(codes))), len(codes)


def _merge_results(k: int, sign: float, first: SearchResult, second: SearchResult) -> SearchResult:
    first_indices, first_values, first_count = first
    second_indices, second_values, second_count = second
    if not (first_count and second_count):
        return first if first_count else second
    indices, values = sort_best_first(
        np.hstack([first_indices, second_indices + first_count]),
        np.hstack([first_values, second_values]),
        sign,
    )
    return indices[:, :k], values[:, :k], first_count + second_count


@contextmanager
def spool_codes(codes: chunked.Chunked, directory: Path) -> Iterator[Array]:
    """Write ``codes`` in batches to a temporary file in ``directory``, and yield its memory map."""
    blocks, row_count = chunked.row_blocks(codes), 0
    with tempfile.TemporaryFile(dir=directory) as file:
        for start in range(0, len(blocks), _SPOOL_BATCH_SIZE):
            for block in chunked.compute(blocks[start : start + _SPOOL_BATCH_SIZE]):
                file.write(block.tobytes())
                row_count += len(block)
        file.flush()
        shape = row_count, codes.shape[1]
        yield (
            np.memmap(file, np.uint8, "r", shape=shape) if row_count else np.zeros(shape, np.uint8)
        )
