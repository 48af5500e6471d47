"""Top-k search that uses bounds to decode only a few candidate codes."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lowrank_sdp.apps.sketch._estimates import Operand, PairwiseEstimator, sort_best_first
from lowrank_sdp.apps.sketch._queries import SketchQueries
from lowrank_sdp.apps.sketch._vectors import map_chunks
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.memory import require_memory

_SAMPLE_ROWS = 512
_FLOAT32_TOLERANCE = np.float32(2e-6)  # rounding error of a cosine
_MAX_KERNEL_QUERIES = 16  # above this, converting to float32 for BLAS is faster
_EXTRA_CANDIDATES, _CANDIDATE_GROWTH = 44, 8


class SketchIndex:
    """An index for repeated top-k search, built by `InnerProductSketch.index`.

    It stores a copy of the codes, each decoded vector standardized and quantized to int8, and the
    norm of the quantization residual. By Cauchy-Schwarz these bound every estimate, so a search
    decodes only a few candidates and returns the same result as a full scan.
    """

    def __init__(self, sketch: SketchQueries, codes: Array) -> None:
        if not len(codes):
            raise ValueError("An index needs at least one code.")
        sample = sketch._codec.decode(codes[:: len(codes) // _SAMPLE_ROWS + 1]).directions
        code_count, dimension = len(codes), sample.shape[1]
        require_memory(
            codes.nbytes + code_count * (dimension + 16), f"An index of {code_count} codes"
        )
        self._sketch, self._codes = sketch, codes.copy()
        center, deviations = sample.mean(axis=0), sample.std(axis=0)
        scales = deviations + 0.01 * deviations.mean() + _FLOAT32_TOLERANCE
        self._quantized = _QuantizedVectors(
            np.empty((code_count, dimension), np.int8),
            np.empty(code_count, np.float32),
            np.empty(code_count, np.float32),
            np.empty(code_count),
            center.astype(np.float32),
            scales.astype(np.float32),
        )
        map_chunks(self._quantize_rows, code_count, sketch._codec.dimension, sketch.n_jobs)

    def _quantize_rows(self, rows: slice) -> None:
        chunk = self._quantized.select_rows(rows)
        directions, chunk.norms[:] = self._sketch._codec.decode(self._codes[rows])
        standardized = (directions - chunk.center) / chunk.scales
        chunk.steps[:] = np.abs(standardized).max(axis=1) / 127 + _FLOAT32_TOLERANCE
        standardized /= chunk.steps[:, None]
        levels = np.rint(standardized)
        chunk.levels[:] = levels.astype(np.int8)
        chunk.residual_norms[:] = chunk.steps * np.linalg.norm(standardized - levels, axis=1)

    @one_blas_thread()
    def query_top_k(
        self, queries: Any, *, k: int = 10, metric: str = "inner_product"
    ) -> tuple[Array, Array]:
        """Find the k best indexed codes for each exact query vector.

        Parameters
        ----------
        queries : array-like of shape (n_queries, n_features) or (n_features,)
        k : int, default=10
        metric : {"inner_product", "squared_distance"}, default="inner_product"

        Returns
        -------
        indices, values : arrays of shape (n_queries, k)
            The same as from `InnerProductSketch.query_top_k`.
        """
        estimator = self._sketch._compare_queries(queries, self._codes, metric)
        shape = estimator.validate_top_k_shape(k)
        indices, values = np.empty(shape, np.int64), np.empty(shape)
        pending, candidate_count = np.arange(shape[0]), 2 * k + _EXTRA_CANDIDATES
        while 0 < 2 * candidate_count * len(pending) < len(self._codes):
            subset = estimator.select_left_rows(pending)
            indices[pending], values[pending], is_certified = self._search_candidates(
                subset, k, candidate_count
            )
            pending, candidate_count = pending[~is_certified], _CANDIDATE_GROWTH * candidate_count
        if len(pending):
            indices[pending], values[pending] = estimator.select_left_rows(pending).find_top_k(k)
        return indices, values

    def _search_candidates(
        self, estimator: PairwiseEstimator, k: int, candidate_count: int
    ) -> tuple[Array, Array, Array]:
        """Return the top k among the ``candidate_count`` codes with the best bounds.

        The third result is True for each query whose top k exceed all other codes' bounds.
        """
        # The int8 kernel makes no float32 copy, so longer chunks fit in the cache.
        uses_kernel = estimator.left.row_count <= _MAX_KERNEL_QUERIES
        width = estimator.right.width // (16 if uses_kernel else 1)
        upper_bounds = Operand(len(self._codes), width, self._quantized.select_rows)
        candidates, bounds = replace(estimator, right=upper_bounds).find_top_k(candidate_count)
        query_indices = np.arange(len(candidates)).repeat(candidate_count)
        pairs = np.column_stack([query_indices, candidates.ravel()])
        estimates = estimator.estimate(pairs).reshape(-1, candidate_count)
        indices, values = sort_best_first(candidates, estimates, estimator.sign)
        is_certified = estimator.sign * values[:, k - 1] > estimator.sign * bounds[:, -1]
        return indices[:, :k], values[:, :k], is_certified


class _QuantizedVectors(NamedTuple):
    """Direction j is center + scales·(steps[j]·levels[j] + e), where ‖e‖ = residual_norms[j]."""

    levels: Array
    steps: Array
    residual_norms: Array
    norms: Array
    center: Array
    scales: Array

    @property
    def hashes(self) -> Array:
        return np.ones(len(self.norms), np.uint64)

    def select_rows(self, rows: slice | Array) -> "_QuantizedVectors":
        by_row = self.levels[rows], self.steps[rows], self.residual_norms[rows], self.norms[rows]
        return _QuantizedVectors(*by_row, self.center, self.scales)

    def compute_cosines(self, directions: Array) -> Array:
        """Upper bounds on the cosines between ``directions`` and the decoded vectors."""
        weights = np.ascontiguousarray(directions * self.scales, np.float32)
        if len(weights) <= _MAX_KERNEL_QUERIES:
            bounds = _multiply_int8(weights, self.levels)
        else:
            bounds = weights @ self.levels.astype(np.float32).T
        shifts = (directions @ self.center + _FLOAT32_TOLERANCE).astype(np.float32)
        _convert_to_bounds(
            bounds, self.steps, self.residual_norms, np.linalg.norm(weights, axis=1), shifts
        )
        return bounds


@kernel
def _multiply_int8(weights: Array, levels: Array) -> Array:
    """weights·levelsᵀ. Four rows at a time share the loads of the weights."""
    products, last = np.empty((len(weights), len(levels)), np.float32), len(levels) - 1
    for a in range(0, len(levels), 4):
        b, c, d = min(a + 1, last), min(a + 2, last), min(a + 3, last)
        for query in range(len(weights)):
            sum_a = sum_b = sum_c = sum_d = np.float32(0)
            for i in range(levels.shape[1]):
                sum_a += weights[query, i] * np.float32(levels[a, i])
                sum_b += weights[query, i] * np.float32(levels[b, i])
                sum_c += weights[query, i] * np.float32(levels[c, i])
                sum_d += weights[query, i] * np.float32(levels[d, i])
            products[query, a], products[query, b] = sum_a, sum_b
            products[query, c], products[query, d] = sum_c, sum_d
    return products


@kernel
def _convert_to_bounds(
    products: Array, steps: Array, residual_norms: Array, weight_norms: Array, shifts: Array
) -> None:
    for query in range(len(products)):
        weight_norm, shift = weight_norms[query], shifts[query]
        for j in range(len(steps)):
            products[query, j] = (
                products[query, j] * steps[j] + weight_norm * residual_norms[j] + shift
            )
