"""Users' matrices, checked and turned into stacks. Every error names the argument at fault."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from lowrank_sdp.arrays import Array, MatrixLike, Sparse
from lowrank_sdp.linalg.dense import adjoint, gaussian, hermitian_part
from lowrank_sdp.model.stack import Entries, Stack
from lowrank_sdp.model.terms import DenseTerms, Factored, OperatorTerms, RankOneTerms, Terms

#: Squares of larger numbers, and their sums, overflow.
LARGEST_ENTRY = 1e100
_ASYMMETRY = 1e-6  # relative; rounding in single precision stays below it
_DENSE_DENSITY = 0.4  # a sparse matrix with more non-zeros is held as an array
_LEAST_DENSE_ORDER = 24  # a smaller block gains too little to be worth the conversion
_SPARSE_DENSITY = 0.05  # an array with fewer non-zeros is held as entries


def numbers(value: Any, name: str, allow_complex: bool = False) -> Array:
    """``value`` as a finite float64 or complex128 array."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries, which have no value to use.")
    if sp.issparse(value):
        raise ValueError(f"{name} must be a dense array, not a sparse one.")
    try:
        array = np.asarray(value)
        array = array.astype(complex if array.dtype.kind == "c" else float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind == "c" and not allow_complex:
        if array.imag.any():
            raise ValueError(f"{name} must be real.")
        array = array.real
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    if array.size and not all(-LARGEST_ENTRY <= p.min() <= p.max() <= LARGEST_ENTRY for p in parts):
        raise ValueError(f"{name} contains NaN, infinity or a number beyond {LARGEST_ENTRY:g}.")
    return array


def real_rows(matrix: Any, size: int, name: str) -> Sparse:
    """The coefficients of ``size`` scalar variables, one row per constraint."""
    if not sp.issparse(matrix):
        matrix = np.atleast_2d(numbers(matrix, name))
    if matrix.ndim != 2 or matrix.shape[1] != size:
        raise ValueError(f"{name} must have {size} columns, got shape {matrix.shape}.")
    rows = sp.csr_array(matrix)
    return sp.csr_array((numbers(rows.data, name), rows.indices, rows.indptr), rows.shape)


def order_of(matrix: Any, name: str) -> int:
    if matrix is None:
        raise ValueError(f"{name} is None, but must be a square matrix, if only of zeros.")
    shape = matrix.shape if hasattr(matrix, "shape") else numbers(matrix, name, True).shape
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise ValueError(f"{name} must be a square matrix, got shape {shape}.")
    return shape[0]


def stack_of(matrices: Sequence[Any] | Stack, order: int, name: str) -> Stack:
    """``name`` has a ``{}`` for the index. A matrix given as None is zero."""
    if isinstance(matrices, Stack):
        _require_order(matrices.order, order, name.format(0))
        return matrices
    if getattr(matrices, "ndim", 3) != 3:
        raise ValueError(f"{name.split('[')[0]} must be a list of matrices, one per row.")
    matrices = list(matrices)
    checked: list[Entries] = []
    unchecked: list[Entries] = []  # many sparse matrices are far cheaper to check together
    others: dict[int, MatrixLike] = {}
    for row, matrix in enumerate(matrices):
        if matrix is not None:
            held = _held(matrix, row, order, name.format(row))
            if isinstance(held, Entries):
                (unchecked if sp.issparse(matrix) else checked).append(held)
            else:
                others[row] = held
    if unchecked:
        checked.append(_hermitian_entries(Entries.joined(unchecked), len(matrices), order, name))
    return Stack(len(matrices), order, Entries.joined(checked), _grouped_terms(others, order))


def stack_of_entries(count: int, orders: Sequence[int], halves: Entries) -> Stack:
    """Matrices with blocks of these ``orders``, from entries that list each symmetric pair once.

    The blocks that are mostly filled are held as arrays.
    """
    terms, ends = [], list(accumulate(orders))
    for order, end in zip(orders, ends, strict=True):
        if order < _LEAST_DENSE_ORDER or 2 * len(halves.row) < _DENSE_DENSITY * order**2:
            continue
        start, inside = end - order, (halves.i >= end - order) & (halves.i < end)
        is_full = 2 * np.bincount(halves.row[inside], minlength=count) > _DENSE_DENSITY * order**2
        if is_full.any():
            taken = inside & is_full[halves.row]
            (row, i, j, value), halves = halves.select(taken), halves.select(~taken)
            k, matrices = (
                is_full.cumsum()[row] - 1,
                np.zeros((is_full.sum(), order, order), value.dtype),
            )
            matrices[k, i - start, j - start] = value
            matrices[k, j - start, i - start] = value.conj()
            terms.append(DenseTerms(np.flatnonzero(is_full), slice(start, end), matrices))
    return Stack(count, sum(orders), halves.mirrored(), tuple(terms))


def sparse_rows(shape: tuple[int, int], row: Array, i: Array, j: Array, value: Any) -> Stack:
    """Many sparse matrices at once, to pass in place of a list.

    With ``shape`` = (count, order), matrix ``row[k]`` has ``value[k]`` at (``i[k]``, ``j[k]``)
    and its conjugate at the mirror position. Repeated entries add up.
    """
    count, order = shape
    row, i, j, value = map(np.ravel, np.broadcast_arrays(row, i, j, numbers(value, "value", True)))
    for name, index, limit in [("row", row, count), ("i", i, order), ("j", j, order)]:
        if index.size and (index.dtype.kind not in "iu" or index.min() < 0 or index.max() >= limit):
            raise ValueError(f"{name} must hold integers from 0 to {limit - 1}.")
    row, i, j = (index.astype(np.int64) for index in (row, i, j))
    entries = Entries(row, i, j, value).mirrored()
    return Stack(count, order, _hermitian_entries(entries, count, order, "matrix {}"))


def rank_one_rows(vectors: Any) -> Stack:
    """The matrices a·aᴴ, one for each row a of ``vectors``, to pass in place of a list."""
    vectors = np.atleast_2d(numbers(vectors, "vectors", True))
    count, order = vectors.shape
    if order == 1:  # a block of order one is treated as a scalar, which only entries can describe
        return stack_of(np.abs(vectors[:, :, None]) ** 2, order, "vectors[{}]")
    terms = RankOneTerms(np.arange(count), slice(0, order), vectors.T.copy(), np.ones(count))
    return Stack(count, order, Entries.none(), (terms,))


def _require_order(found: int, order: int, name: str) -> None:
    if found != order:
        raise ValueError(f"{name} is {found} × {found}, but the cost is {order} × {order}.")


def _not_hermitian(name: str) -> ValueError:
    return ValueError(
        f"{name} is not symmetric (or Hermitian). Give both triangles, "
        "or (A + A.conj().T) / 2 if you mean the real part of ⟨A,X⟩."
    )


def _held(matrix: Any, row: int, order: int, name: str) -> Entries | MatrixLike:
    """One matrix, in the representation that suits it."""
    _require_order(order_of(matrix, name), order, name)
    if order == 1 and isinstance(matrix, LinearOperator):
        matrix = matrix @ np.eye(1)
    if isinstance(matrix, Factored):
        return Factored(numbers(matrix.vectors, name, True), numbers(matrix.weights, name))
    if isinstance(matrix, LinearOperator):
        probes = gaussian(np.random.default_rng(0), (order, 2))
        images = numbers(matrix @ probes, name, True)
        seen = probes.T @ images
        if np.abs(seen - adjoint(seen)).max() > 100 * _ASYMMETRY * np.linalg.norm(images):
            raise _not_hermitian(name)
        return matrix
    if sp.issparse(matrix) and matrix.nnz > _DENSE_DENSITY * order**2:
        matrix = matrix.toarray()
    if sp.issparse(matrix):
        listed = matrix.tocoo(copy=False)
        i, j, value = listed.row, listed.col, numbers(listed.data, name, True)
        return Entries(np.full(len(i), row), i, j, value)
    array = numbers(matrix, name, True)
    if not (array == adjoint(array)).all():
        if np.abs(array - adjoint(array)).max() > _ASYMMETRY * np.abs(array).max():
            raise _not_hermitian(name)
        array = hermitian_part(array)
    if np.count_nonzero(array) > max(4 * order, _SPARSE_DENSITY * order**2):
        return array
    i, j = np.nonzero(array)
    return Entries(np.full(len(i), row), i, j, array[i, j])


def _hermitian_entries(entries: Entries, count: int, order: int, name: str) -> Entries:
    """Add up repeats, drop zeros and remove rounding's asymmetry; refuse any more than that."""
    row, i, j, value = entries
    shape = (count, order * order)
    given = sp.csr_array((value, (row, i * order + j)), shape)
    mirrored = sp.csr_array((value.conj(), (row, j * order + i)), shape)
    if (difference := given - mirrored).nnz:
        excess = abs(difference).max(axis=1) - _ASYMMETRY * abs(given).max(axis=1)
        if (culprits := np.flatnonzero(excess.toarray() > 0)).size:
            raise _not_hermitian(name.format(culprits[0]))
        given = (given + mirrored) / 2
    given.eliminate_zeros()
    row = np.repeat(np.arange(count), np.diff(given.indptr))
    i, j = np.divmod(given.indices.astype(np.int64), order)
    return Entries(row, i, j, given.data)


def _grouped_terms(matrices: dict[int, MatrixLike], order: int) -> tuple[Terms, ...]:
    span = slice(0, order)
    dense = {k: m for k, m in matrices.items() if isinstance(m, np.ndarray)}
    factored = {k: m for k, m in matrices.items() if isinstance(m, Factored)}
    implicit = {k: m for k, m in matrices.items() if k not in dense and k not in factored}
    groups: list[Terms] = []
    if dense:
        groups.append(DenseTerms(np.array(list(dense)), span, np.array(list(dense.values()))))
    if factored:
        rows = np.repeat(list(factored), [len(m.weights) for m in factored.values()])
        vectors = np.hstack([m.vectors for m in factored.values()])
        weights = np.concatenate([m.weights for m in factored.values()])
        groups.append(RankOneTerms(rows, span, vectors, weights))
    if implicit:
        rows, operators = np.array(list(implicit)), tuple(implicit.values())
        groups.append(OperatorTerms(rows, span, operators, np.ones(len(rows)), np.ones(order)))
    return tuple(groups)
