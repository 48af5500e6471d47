"""The rows of a problem, restricted to a group of blocks of one order.

A group's variable is an array of shape (blocks, order, order); non-negative scalars are blocks
of order one. Each kind of group forms the Schur complement Mₖₗ = Re tr(Aₖ·X·Aₗ·W) in the way
that suits its data.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from itertools import groupby
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.linalg.threads import all_blas_threads
from lowrank_sdp.model.form import Form
from lowrank_sdp.model.stack import Entries, Stack
from lowrank_sdp.model.terms import RankOneTerms

BLAS_RATE = 3e10  # operations a second in matrix products
_LOOP_RATE = 1e9  # and in compiled loops that gather
_NOT_WORTH_A_KERNEL = 1e-3  # seconds an iteration; a kernel takes longer than that to load
_THREADED_OPERATIONS = 3e8


class Group(ABC):
    cost: Array

    @abstractmethod
    def apply(self, matrices: Array) -> Array:
        """Re⟨Aₖ, matrices⟩ for every row."""

    @abstractmethod
    def combine(self, dual: Array) -> Array:
        """Σ dualₖ·Aₖ."""

    @abstractmethod
    def add_schur(self, X: Array, W: Array, schur: Array) -> None:
        """Add this group's share to at least the upper triangle."""


class _FlatGroup(Group):
    """Holds each row flattened, as a row of one matrix."""

    def __init__(self, rows: Sparse | Array, cost: Array) -> None:
        self.rows, self.columns, self.cost = rows, rows.T, cost

    def apply(self, matrices: Array) -> Array:
        return (self.rows @ matrices.ravel().conj()).real

    def combine(self, dual: Array) -> Array:
        return (self.columns @ dual).reshape(self.cost.shape)


class ScalarGroup(_FlatGroup):
    def __init__(self, columns: Sparse) -> None:
        rows = columns[:-1]
        is_dense = rows.shape[0] * rows.shape[1] <= 20 * rows.nnz + 10_000
        cost = columns[[-1]].toarray().reshape(-1, 1, 1)
        super().__init__(rows.toarray() if is_dense else rows, cost)

    def add_schur(self, X: Array, W: Array, schur: Array) -> None:
        share = (self.rows * (X * W).ravel()) @ self.columns
        if sp.issparse(share):
            share = share.tocoo()
            schur[share.row, share.col] += share.data
        else:
            schur += share


class DenseGroup(_FlatGroup):
    def __init__(self, stack: Stack, count: int) -> None:
        order = stack.order // count
        matrices = np.zeros((stack.count, count, order, order), stack.dtype)
        row, i, j, value = stack.entries
        matrices[row, i // order, i % order, j % order] = value
        for terms in stack.terms:
            rows, dense = terms.by_row()
            matrices[rows, terms.span.start // order] += dense
        self.matrices = matrices[:-1]
        super().__init__(self.matrices.reshape(stack.count - 1, matrices[-1].size), matrices[-1])

    def add_schur(self, X: Array, W: Array, schur: Array) -> None:
        with all_blas_threads(self.rows.size * len(schur) > _THREADED_OPERATIONS):
            products = (X @ self.matrices @ W).reshape(self.rows.shape)
            # Seen as real numbers, a complex array gives the real inner product.
            schur += self.rows.view(float) @ products.view(float).T


class SparseGroup(_FlatGroup):
    def __init__(self, stack: Stack, count: int) -> None:
        from lowrank_sdp.model.schur import kernel

        order, n_rows = stack.order // count, stack.count - 1
        blocks = [stack.within(slice(k * order, (k + 1) * order)).listed() for k in range(count)]
        flat = Entries.joined([e._replace(i=k * order + e.i) for k, e in enumerate(blocks)])
        rows = sp.csr_array(
            (flat.value, (flat.row, flat.i * order + flat.j)), (stack.count, count * order**2)
        )
        super().__init__(rows[:-1], rows[[-1]].toarray().reshape(count, order, order))
        constraints = [entries.select(entries.row < n_rows) for entries in blocks]
        self._kernels = {
            k: partial(kernel.add_schur, kernel.lay_out(entries, order))
            for k, entries in enumerate(constraints)
            if len(entries.row)
        }

    def add_schur(self, X: Array, W: Array, schur: Array) -> None:
        for block, add in self._kernels.items():
            add(X[block], W[block], schur)


class RankOneGroup(Group):
    """One block whose rows are sums of terms w·v·vᴴ. Other rows join by their eigenvectors."""

    def __init__(self, stack: Stack, count: int) -> None:
        n_rows, whole = stack.count - 1, slice(0, stack.order)
        self.cost = DenseGroup(stack.take(np.array([n_rows])), count).cost
        stack = stack.take(np.arange(n_rows))
        terms = [t for t in stack.terms if isinstance(t, RankOneTerms)]
        for row in _other_rows(stack):
            weights, vectors = np.linalg.eigh(DenseGroup(stack.take(row[None]), count).cost[0])
            spectral = RankOneTerms(np.full(len(weights), row), whole, vectors, weights)
            terms.append(spectral.select(np.abs(weights) > 1e-15 * np.abs(weights).max()))
        self.vectors = np.hstack([t.vectors for t in terms])
        rows = np.concatenate([t.rows for t in terms])
        weights = np.concatenate([t.weights for t in terms])
        self.weights = sp.csr_array((weights, (rows, np.arange(len(rows)))), (n_rows, len(rows)))

    def apply(self, matrices: Array) -> Array:
        forms = np.einsum("ik,ik->k", self.vectors.conj(), matrices[0] @ self.vectors)
        return self.weights @ forms.real

    def combine(self, dual: Array) -> Array:
        return ((self.vectors * (dual @ self.weights)) @ adjoint(self.vectors))[None]

    def add_schur(self, X: Array, W: Array, schur: Array) -> None:
        seen_x, seen_w = (adjoint(self.vectors) @ (M[0] @ self.vectors) for M in (X, W))
        schur += self.weights @ (self.weights @ (seen_x * seen_w.conj()).real).T


def _other_rows(stack: Stack) -> Array:
    others = [t.rows for t in stack.terms if not isinstance(t, RankOneTerms)]
    return np.unique(np.concatenate([stack.entries.row, *others]))


class Recipe(NamedTuple):
    """How to build a group, and what an iteration would cost it in time and memory."""

    seconds: float
    bytes: float
    build: Callable[[], Group]


def matrix_recipes(form: Form) -> list[Recipe]:
    """One for each run of blocks of equal order. A block with terms is a group of its own."""
    with_terms = {terms.span.start for terms in form.matrices.terms}

    def kind(span: slice) -> tuple[int, int]:
        return span.stop - span.start, span.start if span.start in with_terms else -1

    runs = [list(run) for _, run in groupby(form.spans, kind)]
    return [_recipe(form.matrices.within(slice(r[0].start, r[-1].stop)), len(r)) for r in runs]


def _recipe(stack: Stack, count: int) -> Recipe:
    m, n = stack.count, stack.order // count
    cells, width = count * n * n, 2 if stack.dtype.kind == "c" else 1
    listed = np.bincount(stack.entries.row, minlength=m).astype(float)
    for terms in stack.terms:
        listed[terms.rows] = cells
    listed = listed[:-1][listed[:-1] > 0]
    lines, meetings = np.minimum(listed / count, n), np.sort(listed).cumsum() / 2
    sampling = np.minimum(lines.sum() * listed.sum() / 2 / _LOOP_RATE, lines.sum() * cells / 1e10)
    options: dict[Callable[[Stack, int], Group], tuple[float, float]] = {
        DenseGroup: (m * (cells * (4 * n + 2 * m) + 3000 * count) / BLAS_RATE, 3 * m * cells),
        SparseGroup: (
            _NOT_WORTH_A_KERNEL + sampling + (meetings.sum() + n * listed.sum() / 4) / _LOOP_RATE,
            10 * listed.sum(),
        ),
    }
    if rank := sum(len(t.rows) for t in stack.terms if isinstance(t, RankOneTerms)):
        rank += n * len(_other_rows(stack))
        options[RankOneGroup] = (rank**2 * (4 * n + 200) / BLAS_RATE, 4 * rank**2)
    kind = min(options, key=options.__getitem__)
    seconds, numbers = options[kind]
    seconds += count * (30 * n**3 + 3000 * n**2) / BLAS_RATE  # the step itself
    return Recipe(
        width**2 * seconds, 8 * width * (numbers + 25 * cells), partial(kind, stack, count)
    )
