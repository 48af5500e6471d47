"""Chunked estimation of inner products and squared distances between two sets of vectors."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from lowrank_sdp.apps.sketch._vectors import Shrinkage, map_chunks, split_into_chunks
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.sampled import sampled_product
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.memory import require_memory
from lowrank_sdp.parameters import require_choice, require_integer

METRICS = ("inner_product", "squared_distance")
#: The left operand is decoded in chunks of this size. The right one is decoded once per chunk.
_MAX_RESIDENT_ENTRIES = 2**25

Consumer: TypeAlias = Callable[[slice, slice, Array], None]


class Points(NamedTuple):
    """Decoded vectors. Equal ``hashes`` indicate equal codes."""

    directions: Array
    norms: Array
    hashes: Array

    def compute_cosines(self, directions: Array) -> Array:
        return directions @ self.directions.T


class Operand(NamedTuple):
    """Codes or queries. ``read`` maps a slice or an index array to `Points`.

    ``width`` is the working memory per row, in array entries.
    """

    row_count: int
    width: int
    read: Callable[[slice | Array], Any]


@kernel
def _estimate_entry(
    cosine: float, norm_a: float, norm_b: float, is_same: bool, settings: tuple
) -> float:
    """The inner product or squared distance, after any shrinkage of ``cosine``."""
    strength, inverse_width, max_cosine, is_distance = settings
    window = max(1 - (cosine * inverse_width) ** 4, 0.0)
    shrunk = cosine * (1 - strength * window**2)
    cosine = 1.0 if is_same else min(max(shrunk, -max_cosine), max_cosine)
    if is_distance:
        return max((norm_a - norm_b) ** 2 + 2 * norm_a * norm_b * (1 - cosine), 0.0)
    return norm_a * norm_b * cosine


@kernel
def _fill_block(cosines: Array, left: tuple, right: tuple, settings: tuple, out: Array) -> None:
    (norms_a, hashes_a), (norms_b, hashes_b) = left, right
    for i in range(len(norms_a)):
        norm_a, hash_a = norms_a[i], hashes_a[i]
        for j in range(len(norms_b)):
            cosine, is_same = np.float64(cosines[i, j]), hash_a == hashes_b[j]
            out[i, j] = _estimate_entry(cosine, norm_a, norms_b[j], is_same, settings)


@kernel
def _fill_pairs(
    cosines: Array, norms_a: Array, norms_b: Array, is_same: Array, settings: tuple
) -> None:
    for k in range(len(cosines)):
        cosines[k] = _estimate_entry(cosines[k], norms_a[k], norms_b[k], is_same[k], settings)


@kernel
def _update_heaps(
    block: Array, first_index: int, sign: float, heaps: Array, indices: Array
) -> None:
    """Each row of ``heaps`` is a min-heap of the largest sign·value. Ties go to the lower index."""
    k = heaps.shape[1]
    for i in range(len(block)):
        for j in range(block.shape[1]):
            value, node = sign * block[i, j], 0
            if value < heaps[i, 0] or (value == heaps[i, 0] and first_index + j > indices[i, 0]):
                continue
            while 2 * node + 1 < k:
                child, right_child = 2 * node + 1, min(2 * node + 2, k - 1)
                right_key = heaps[i, right_child], -indices[i, right_child]
                if right_key < (heaps[i, child], -indices[i, child]):
                    child = right_child
                if (heaps[i, child], -indices[i, child]) >= (value, -first_index - j):
                    break
                heaps[i, node], indices[i, node] = heaps[i, child], indices[i, child]
                node = child
            heaps[i, node], indices[i, node] = value, first_index + j


def get_metric_sign(metric: str) -> float:
    """Return 1 if larger values of ``metric`` are better, and -1 if smaller ones are."""
    require_choice("metric", metric, METRICS)
    return -1.0 if metric == "squared_distance" else 1.0


def sort_best_first(indices: Array, values: Array, sign: float) -> tuple[Array, Array]:
    order = np.lexsort((indices, -sign * values))
    return np.take_along_axis(indices, order, 1), np.take_along_axis(values, order, 1)


@dataclass(frozen=True)
class PairwiseEstimator:
    """Estimates of ``metric`` between the rows of two operands.

    Inner products are unbiased if ``shrinkage`` is None. Otherwise cosines are clipped to ±1.
    """

    left: Operand
    right: Operand
    metric: str
    shrinkage: Shrinkage | None
    n_jobs: int | None

    def __post_init__(self) -> None:
        get_metric_sign(self.metric)

    @property
    def sign(self) -> float:
        return get_metric_sign(self.metric)

    def select_left_rows(self, rows: Array) -> Self:
        left = self.left
        subset = Operand(len(rows), left.width, lambda index: left.read(rows[index]))
        return replace(self, left=subset)

    @property
    def _kernel_settings(self) -> tuple[float, float, float, bool]:
        is_distance = self.metric == "squared_distance"
        if self.shrinkage is None:
            return 0.0, 0.0, np.inf, is_distance
        return self.shrinkage.strength, 1 / self.shrinkage.width, 1.0, is_distance

    @one_blas_thread()
    def estimate(self, pairs: Any) -> Array:
        if pairs is None:
            return self._estimate_matrix()
        return self._estimate_pairs(self._validate_pairs(pairs))

    def _estimate_matrix(self) -> Array:
        shape = self.left.row_count, self.right.row_count
        subject = f"A {shape[0]} × {shape[1]} matrix of estimates"
        require_memory(8 * shape[0] * shape[1], subject, "Use pairs=, fewer codes, or top_k.")
        out = np.empty(shape)
        self._scan_blocks(lambda rows, columns, block: np.copyto(out[rows, columns], block))
        return out

    def _scan_blocks(self, consume: Consumer) -> None:
        """Pass each block of estimates to ``consume``, from several threads and in any order."""
        left_width = max(self.left.width, 1024)
        for rows in split_into_chunks(self.left.row_count, left_width, _MAX_RESIDENT_ENTRIES):
            left = self._decode_rows(self.left, np.arange(rows.start, rows.stop))
            width = max(len(left.norms) // 2, self.right.width)
            estimate = partial(self._estimate_block, consume, left, rows)
            map_chunks(estimate, self.right.row_count, width, self.n_jobs)

    def _decode_rows(self, operand: Operand, rows: Array) -> Points:
        parts = map_chunks(
            lambda index: operand.read(rows[index]), len(rows), operand.width, self.n_jobs
        )
        return Points(*map(np.concatenate, zip(*parts, strict=True)))

    def _estimate_block(self, consume: Consumer, left: Points, rows: slice, columns: slice) -> None:
        right = self.right.read(columns)
        cosines = right.compute_cosines(left.directions)
        block = np.empty(cosines.shape)
        _fill_block(cosines, left[1:], (right.norms, right.hashes), self._kernel_settings, block)
        consume(rows, columns, block)

    def _validate_pairs(self, pairs: Any) -> Array:
        pairs = np.asarray(pairs) if np.size(pairs) else np.zeros((0, 2), int)
        if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
            raise ValueError(
                "pairs must be an array of integers with shape (m, 2); got dtype "
                f"{pairs.dtype} and shape {pairs.shape}."
            )
        sizes = self.left.row_count, self.right.row_count
        if (is_out_of_range := ((pairs < 0) | (pairs >= sizes)).any(axis=1)).any():
            pair = tuple(pairs[is_out_of_range][0].tolist())
            raise ValueError(f"pairs contains {pair}, which is outside the shape {sizes}.")
        return pairs

    def _estimate_pairs(self, pairs: Array) -> Array:
        out = np.empty(len(pairs))
        # If both operands fit in memory, no vector is decoded twice.
        width = self.left.width
        total_entries = (self.left.row_count + self.right.row_count) * width
        entries_per_pair = 8 if total_entries <= _MAX_RESIDENT_ENTRIES else 2 * width
        for batch in split_into_chunks(len(pairs), entries_per_pair, _MAX_RESIDENT_ENTRIES):
            rows, i = np.unique(pairs[batch, 0], return_inverse=True)
            columns, j = np.unique(pairs[batch, 1], return_inverse=True)
            left, right = self._decode_rows(self.left, rows), self._decode_rows(self.right, columns)
            out[batch] = sampled_product(i, j, left.directions, right.directions)
            is_same = left.hashes[i] == right.hashes[j]
            _fill_pairs(out[batch], left.norms[i], right.norms[j], is_same, self._kernel_settings)
        return out

    def validate_top_k_shape(self, k: int) -> tuple[int, int]:
        require_integer("k", k, 1, self.right.row_count)
        require_memory(
            48 * self.left.row_count * int(k), f"The top {k} of {self.left.row_count} rows"
        )
        return self.left.row_count, k

    @one_blas_thread()
    def find_top_k(self, k: int) -> tuple[Array, Array]:
        sign, heaps = self.sign, np.full(self.validate_top_k_shape(k), -np.inf)
        indices = np.zeros(heaps.shape, np.int64)
        lock = threading.Lock()

        def update_top_k(rows: slice, columns: slice, block: Array) -> None:
            with lock:
                _update_heaps(block, columns.start, sign, heaps[rows], indices[rows])

        self._scan_blocks(update_top_k)
        return sort_best_first(indices, sign * heaps, sign)
