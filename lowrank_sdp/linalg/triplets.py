"""A sparse matrix as three arrays.

Each operation of scipy.sparse spends some 50 µs on checks, which a tiny problem cannot afford
dozens of times. These cost a tenth of that, and keep the labels of rows and columns.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse


class Triplets(NamedTuple):
    row: Array
    col: Array
    value: Array

    @classmethod
    def of(cls, matrix: Sparse) -> "Triplets":
        """From the CSR or CSC format."""
        major = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
        listed = cls(major, matrix.indices.astype(np.int64), matrix.data)
        return listed if matrix.format == "csr" else listed.transposed()

    @classmethod
    def column(cls, values: Array, col: int) -> "Triplets":
        rows = np.flatnonzero(values)
        return cls(rows, np.full(len(rows), col), values[rows])

    @classmethod
    def joined(cls, parts: Iterable["Triplets"]) -> "Triplets":
        none = cls(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
        return cls(*map(np.concatenate, zip(none, *parts, strict=True)))

    def select(self, kept: Array) -> "Triplets":
        return Triplets(self.row[kept], self.col[kept], self.value[kept])

    def moved(self, down: int, right: int) -> "Triplets":
        return Triplets(self.row + down, self.col + right, self.value)

    def transposed(self) -> "Triplets":
        return Triplets(self.col, self.row, self.value)

    def apply(self, vector: Array, height: int) -> Array:
        """The product with a real vector."""
        return np.zeros(height) + np.bincount(self.row, self.value * vector[self.col], height)

    def times(self, other: "Triplets") -> "Triplets":
        """The terms of the matrix product, not yet summed."""
        other = other.select(np.argsort(other.row, kind="stable"))
        lengths = np.bincount(other.row, minlength=self.col.max(initial=0) + 1)
        counts, ends = lengths[self.col], lengths.cumsum()[self.col]
        left = np.repeat(np.arange(len(counts)), counts)
        right = np.arange(len(left)) + (ends - counts.cumsum())[left]
        return Triplets(self.row[left], other.col[right], self.value[left] * other.value[right])

    def summed(self, cancelled: float = 0.0) -> "Triplets":
        """Each position once, by rows, without the sums that are at most this share of their
        terms' sizes."""
        keys = self.row * (self.col.max(initial=0) + 1) + self.col
        ordering = np.argsort(keys, kind="stable")
        keys, values = keys[ordering], self.value[ordering]
        is_first = np.ones(len(keys), bool)
        is_first[1:] = keys[1:] != keys[:-1]
        starts = np.flatnonzero(is_first)
        sums = np.add.reduceat(values, starts)
        kept = np.abs(sums) > cancelled * np.add.reduceat(np.abs(values), starts)
        first = ordering[starts[kept]]
        return Triplets(self.row[first], self.col[first], sums[kept])

    def compute_gram(self, shape: tuple[int, int]) -> Array:
        """A·Aᵀ as an array, for a real matrix that lists each position once."""
        if shape[0] * shape[1] > 20 * len(self.row) + 10_000:
            matrix = self.to_csr(shape)
            return (matrix @ matrix.T).toarray()
        array = np.zeros(shape)
        array[self.row, self.col] = self.value
        return array @ array.T

    def to_csr(self, shape: tuple[int, int]) -> Sparse:
        return sp.csr_array(self._compressed(shape[0]), shape)

    def to_csc(self, shape: tuple[int, int]) -> Sparse:
        return sp.csc_array(self.transposed()._compressed(shape[1]), shape)

    def _compressed(self, height: int) -> tuple[Array, Array, Array]:
        row, col, value = self.summed()
        return value, col, np.searchsorted(row, np.arange(height + 1))
