"""Products with the centred rows of a data matrix, which is neither copied nor changed."""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.apps.fair_pca._moments import take_rows
from lowrank_sdp.arrays import Array, Sparse

_CHUNK_BYTES = 2**21  # a chunk is still in the cache when its second product comes
_LEAST_CHUNK_ROWS = 32


class Workers(NamedTuple):
    """Threads that share the chunks of one pass. Gathering rows is work that BLAS cannot share."""

    pool: ThreadPoolExecutor
    size: int

    def total(self, function: Callable[[Any], Any], items: list[Any]) -> Any:
        """The sum of ``function`` over ``items``."""

        def subtotal(first: int) -> Any:
            return reduce(operator.iadd, map(function, items[first :: self.size]))

        others = [self.pool.submit(subtotal, k) for k in range(1, min(self.size, len(items)))]
        return reduce(operator.iadd, (other.result() for other in others), subtotal(0))


def used_columns(X: Sparse) -> Array:
    return np.bincount(X.indices, minlength=X.shape[1]) > 0


def chunk_slices(n_rows: int, row_bytes: int) -> list[slice]:
    size = max(_CHUNK_BYTES // row_bytes, _LEAST_CHUNK_ROWS)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


@dataclass(frozen=True)
class Samples:
    """The matrix D whose r-th row is ``X[rows[r]] - centres[codes[r]]``.

    The centres are taken off the products, which keeps sparse data sparse and saves a pass over
    dense data. Where that would cancel too many digits, ``subtracts`` takes them off each chunk.
    """

    X: Any
    codes: Array
    shares: Array  # each row's part of its group's weight
    centres: Array
    workers: Workers
    rows: Array | None = None  # None for all, in order
    dtype: type = np.float64  # of the arithmetic
    subtracts: bool = False

    def group(self, members: Array) -> Self:
        """These rows alone, which share a centre."""
        centres, codes = self.centres[self.codes[members[:1]]], np.zeros(len(members), int)
        part = replace(self, codes=codes, shares=self.shares[members], centres=centres)
        if members[-1] - members[0] == len(members) - 1:
            return replace(part, X=self.X[members[0] : members[-1] + 1])
        return (
            replace(part, X=self.X[members]) if sp.issparse(self.X) else replace(part, rows=members)
        )

    def narrowed(self) -> Self:
        """Sparse rows with one centre and the same D·Dᵀ: their empty columns become one."""
        is_used = used_columns(self.X)
        X = self.X[:, is_used]
        X.resize(X.shape[0], X.shape[1] + 1)
        rest = np.linalg.norm(self.centres[:, ~is_used])
        return replace(self, X=X, centres=np.append(self.centres[:, is_used], rest)[None])

    def scores(self, vectors: Array) -> Array:
        """D·vectors."""
        result, project = np.empty((len(self.codes), vectors.shape[1])), self._projector(vectors)

        def fill(part: slice) -> int:
            result[part] = project(self._chunk(part), part)
            return 0

        self.workers.total(fill, self._parts)
        return result

    def combined(self, coefficients: Array) -> Array:
        """Dᵀ·coefficients."""
        sums = self.workers.total(lambda p: self._sum(self._chunk(p), coefficients[p]), self._parts)
        return self._centred(sums, coefficients)

    def gram_times(self, weights: Array, vectors: Array) -> Array:
        """Dᵀ·diag(weights)·D·vectors, in one pass."""
        coefficients = np.empty((len(self.codes), vectors.shape[1]))
        project = self._projector(vectors)

        def product(part: slice) -> Array:
            chunk = self._chunk(part)
            coefficients[part] = project(chunk, part) * weights[part, None]
            return self._sum(chunk, coefficients[part])

        return self._centred(self.workers.total(product, self._parts), coefficients)

    def sum_squares(self) -> Array:
        """The diagonal of Dᵀ·diag(shares)·D, for rows that have one center."""
        center = self.centres[0]
        if sp.issparse(self.X):
            means = self.shares @ self.X
            return self.shares @ self.X.multiply(self.X) - means**2 + (means - center) ** 2
        offset = 0.0 if self.subtracts else center
        return self.workers.total(
            lambda part: self.shares[part] @ (self._chunk(part) - offset) ** 2, self._parts
        )

    def some_rows(self, count: int, rng: np.random.Generator) -> Array:
        """Up to ``count`` rows of a dense D."""
        chosen = np.sort(rng.permutation(len(self.codes))[:count])
        rows = take_rows(self.X, chosen if self.rows is None else self.rows[chosen])
        return rows.astype(self.dtype, copy=False) - self.centres[0].astype(self.dtype)

    @cached_property
    def _parts(self) -> list[slice]:
        if sp.issparse(self.X):
            return [slice(None)]
        return chunk_slices(len(self.codes), np.dtype(self.dtype).itemsize * self.X.shape[1])

    def _chunk(self, part: slice) -> Any:
        if sp.issparse(self.X):
            return self.X
        chunk = self.X[part] if self.rows is None else take_rows(self.X, self.rows[part])
        if self.subtracts:
            chunk = chunk - self.centres[self.codes[part]]
        return chunk.astype(self.dtype, copy=False)

    def _projector(self, vectors: Array) -> Callable[[Any, slice], Array]:
        offsets = self.centres @ vectors * (not self.subtracts)
        if sp.issparse(self.X):
            return lambda chunk, part: chunk @ vectors - offsets[self.codes]
        # Here and in the sums, BLAS is up to 1.6 times faster with the thin matrix on the left.
        thin: Array = np.ascontiguousarray(vectors.T, self.dtype)
        return lambda chunk, part: (thin @ chunk.T).T - offsets[self.codes[part]]

    def _sum(self, chunk: Any, coefficients: Array) -> Array:
        return (coefficients.astype(self.dtype, copy=False).T @ chunk).T

    def _centred(self, sums: Array, coefficients: Array) -> Array:
        if self.subtracts:
            return sums
        by_group = [np.bincount(self.codes, column, len(self.centres)) for column in coefficients.T]
        centred = np.dot(self.centres.T, -np.transpose(by_group))
        centred += sums
        return centred
