"""A list of Hermitian matrices as one linear map, X ↦ (⟨A₁,X⟩, …, ⟨Aₘ,X⟩)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike, Sparse
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.linalg.hermitian import SMALL_ORDER, HermitianSum
from lowrank_sdp.model.terms import Terms

# A whole product on BLAS beats picking out entries when one in this many is wanted.
_DENSE_PRODUCT_RATIO = 10
_FEW_PRODUCTS = 10_000  # take less time than building two sparse arrays does


class Entries(NamedTuple):
    """Matrix ``row`` has ``value`` at (i, j). Both triangles are listed, each position once."""

    row: Array
    i: Array
    j: Array
    value: Array

    @classmethod
    def none(cls) -> "Entries":
        index = np.zeros(0, np.int64)
        return cls(index, index, index, np.zeros(0))

    @classmethod
    def joined(cls, parts: Sequence["Entries"]) -> "Entries":
        return cls(*map(np.concatenate, zip(cls.none(), *parts, strict=True)))

    def select(self, kept: Array) -> "Entries":
        return Entries(*(field[kept] for field in self))

    def mirrored(self) -> "Entries":
        """Both triangles, from entries that list each symmetric pair once."""
        row, i, j, value = self.select(self.i != self.j)
        return Entries.joined([self, Entries(row, j, i, value.conj())])


class Pattern(NamedTuple):
    """The positions that any matrix fills, in row-major order, and each matrix's values there."""

    i: Array
    j: Array
    template: Sparse  # order × order, for its index arrays
    by_position: Sparse  # positions × matrices
    by_matrix: Sparse  # its transpose


@dataclass(frozen=True)
class Stack:
    """``count`` Hermitian matrices of one ``order``: sparse entries plus groups of terms."""

    count: int
    order: int
    entries: Entries
    terms: tuple[Terms, ...] = ()

    def __len__(self) -> int:
        return self.count

    @cached_property
    def dtype(self) -> np.dtype:
        return np.result_type(self.entries.value, *(terms.dtype for terms in self.terms))

    @cached_property
    def used_rows(self) -> Array:
        """The matrices that are not zero."""
        return np.unique(np.concatenate([self.entries.row, *(terms.rows for terms in self.terms)]))

    @cached_property
    def pattern(self) -> Pattern:
        row, i, j, value = self.entries
        keys = i * self.order + j
        ordering = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[ordering], prepend=-1))
        i, j = i[ordering[starts]], j[ordering[starts]]
        row_starts = np.searchsorted(i, np.arange(self.order + 1))
        template = sp.csr_array((np.ones(len(i), bool), j, row_starts), (self.order, self.order))
        by_position = sp.csr_array(
            (value[ordering], row[ordering], np.append(starts, len(keys))), (len(i), self.count)
        )
        return Pattern(i, j, template, by_position, by_position.T)

    @property
    def _is_nearly_dense(self) -> bool:
        filled = len(self.pattern.i)
        return self.order <= SMALL_ORDER or self.order**2 <= _DENSE_PRODUCT_RATIO * filled

    def values(self, left: Array, right: Array | None = None) -> Array:
        """Re⟨Aₖ, left·rightᴴ⟩ for every k. ``right`` defaults to ``left``."""
        right = left if right is None else right
        values = (self.pattern.by_matrix @ self._sample(left, right).conj()).real
        for terms in self.terms:
            part = left[terms.span]
            term_values = terms.values(part, part if right is left else right[terms.span])
            values += np.bincount(terms.rows, term_values, self.count)
        return values

    def _sample(self, left: Array, right: Array) -> Array:
        i, j = self.pattern[:2]
        if not len(i):
            return np.zeros(0)
        if self._is_nearly_dense:
            return (left @ adjoint(right))[i, j]
        if len(i) * left.shape[1] <= _FEW_PRODUCTS:
            return np.einsum("ka,ka->k", left[i], right[j].conj())
        from lowrank_sdp.linalg.sampled import sampled_product

        return sampled_product(i, j, left, right)

    def traces(self) -> Array:
        """NaN for an operator."""
        row, i, j, value = self.entries
        traces = np.zeros(self.count) + np.bincount(row, value.real * (i == j), self.count)
        return sum((np.bincount(t.rows, t.traces(), self.count) for t in self.terms), traces)

    def combine(self, weights: Array) -> MatrixLike:
        """Σ weightsₖ·Aₖ: a sparse array if every matrix is sparse."""
        template = self.pattern.template
        data = self.pattern.by_position @ weights
        sparse = sp.csr_array((data, template.indices, template.indptr), template.shape)
        blocks = tuple((t.span, t.combine(weights[t.rows])) for t in self.terms)
        return HermitianSum(sparse, blocks) if blocks else sparse

    def apply_combination(self, weights: Array, block: Array) -> Array:
        """``combine(weights) @ block``, without the cost of building a sparse array."""
        i, j, template, by_position, _ = self.pattern
        data = (by_position @ weights).astype(np.result_type(self.dtype, block), copy=False)
        if self._is_nearly_dense:
            matrix = np.zeros(template.shape, data.dtype)
            matrix[i, j] = data
            product = matrix @ block
        elif len(i):
            from lowrank_sdp.linalg.sparse_kernels import compressed, multiply

            product = multiply(
                *compressed(template)[:2], data, np.ascontiguousarray(block, data.dtype)
            )
        else:
            product = np.zeros(block.shape, data.dtype)
        for terms in self.terms:
            product[terms.span] += terms.combine(weights[terms.rows]) @ block[terms.span]
        return product

    def project(self, basis: Array, span: slice | None = None) -> Array:
        """basisᴴ·Aₖ·basis for every k, with the rows of ``basis`` at the indices ``span``."""
        if span is not None:
            return self.within(span).project(basis)
        projected = self._project_entries(basis)
        for terms in self.terms:
            np.add.at(projected, terms.rows, terms.project(basis[terms.span]))
        return projected

    @cached_property
    def _lines(self) -> tuple[Array, Sparse]:
        """The matrices one above the other, without their zero rows, and where those rows were."""
        row, i, j, value = self.entries
        lines, line = np.unique(row * self.order + i, return_inverse=True)
        return lines, sp.csr_array((value, (line, j)), (len(lines), self.order))

    def _project_entries(self, basis: Array) -> Array:
        (size, rank), (row, i, j, value) = basis.shape, self.entries
        if len(row) * rank**2 <= _FEW_PRODUCTS:
            projected = np.zeros((self.count, rank, rank), np.result_type(self.dtype, basis))
            np.add.at(projected, row, np.einsum("k,ka,kb->kab", value, basis[i].conj(), basis[j]))
            return projected
        lines, stacked = self._lines
        products = stacked @ basis
        targets = (lines // size * rank)[:, None] + np.arange(rank)
        spread = sp.csc_array(
            (products.ravel(), targets.ravel(), rank * np.arange(len(lines) + 1)),
            (self.count * rank, len(lines)),
        )
        transposed = (spread @ basis[lines % size].conj()).reshape(self.count, rank, rank)
        return transposed.swapaxes(1, 2).astype(np.result_type(self.dtype, basis), copy=False)

    def within(self, span: slice) -> "Stack":
        """The diagonal blocks at these indices."""
        if span == slice(0, self.order):
            return self
        inside = (self.entries.i >= span.start) & (self.entries.i < span.stop)
        row, i, j, value = self.entries.select(inside)
        entries = Entries(row, i - span.start, j - span.start, value)
        terms = (t.moved(-span.start) for t in self.terms if span.start <= t.span.start < span.stop)
        return Stack(self.count, span.stop - span.start, entries, tuple(terms))

    def listed(self) -> Entries:
        """Every non-zero, however it is held."""
        parts = [self.entries]
        for terms in self.terms:
            (rows, matrices), start = terms.by_row(), terms.span.start
            k, i, j = np.nonzero(matrices)
            parts.append(Entries(rows[k], start + i, start + j, matrices[k, i, j]))
        return Entries.joined(parts)

    def scaled(self, weights: Array, diagonal: Array) -> Self:
        """The matrices weightsₖ·D·Aₖ·D."""
        row, i, j, value = self.entries
        entries = Entries(row, i, j, value * (weights[row] * diagonal[i] * diagonal[j]))
        terms = tuple(t.scaled(weights[t.rows], diagonal[t.span]) for t in self.terms)
        return replace(self, entries=entries, terms=terms)

    def map_entries(self, function: Callable[[Array], Array]) -> Self:
        entries = self.entries._replace(value=function(self.entries.value))
        terms = tuple(terms.map_entries(function) for terms in self.terms)
        return replace(self, entries=entries, terms=terms)

    def take(self, rows: Array) -> "Stack":
        """The matrices at these distinct indices, in that order."""
        renumbered = np.full(self.count, -1)
        renumbered[rows] = np.arange(len(rows))
        entries = self.entries.select(renumbered[self.entries.row] >= 0)
        selected = [terms.select(renumbered[terms.rows] >= 0) for terms in self.terms]
        terms = tuple(replace(t, rows=renumbered[t.rows]) for t in selected if len(t.rows))
        return Stack(len(rows), self.order, entries._replace(row=renumbered[entries.row]), terms)

    @staticmethod
    def assembled(count: int, order: int, parts: Sequence[tuple[int, int, "Stack"]]) -> "Stack":
        """One stack from parts that do not overlap, each with its first row and first index."""
        entries, terms = [], []
        for first_row, start, part in parts:
            row, i, j, value = part.entries
            entries.append(Entries(row + first_row, i + start, j + start, value))
            terms += [group.moved(start, first_row) for group in part.terms]
        return Stack(count, order, Entries.joined(entries), tuple(terms))
