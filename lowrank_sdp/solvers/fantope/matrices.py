"""The matrices Aₖ of a program, with the three products that Newton's method takes of them."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.linalg.hermitian import to_dense
from lowrank_sdp.model.stack import Entries, Stack

#: The most numbers that dense matrices may hold together.
MAX_ENTRIES = 2e8
_FEW_ENTRIES = 2**17  # dense products of this size end before sparse ones have begun
_THIN_SHARE = 0.1  # BLAS is about ten times faster than a sparse product, entry for entry
_REFINEMENT_RATIO = 1e-3  # eigenvalues below this fraction of the largest are recomputed


class DenseMatrices:
    def __init__(self, array: Array) -> None:
        self._array, self._flat = array, array.reshape(len(array), -1)

    def combine(self, weights: Array) -> Array:
        """Σ weightsₖ·Aₖ."""
        return (weights @ self._flat).reshape(self._array.shape[1:])

    def values(self, X: Array) -> Array:
        """⟨Aₖ,X⟩ for each k."""
        return (self._flat @ X.conj().ravel()).real

    def between(self, thin: Array, wide: Array) -> Array:
        """thinᴴ·Aₖ·wide for each k."""
        products = (adjoint(thin) @ self._array).reshape(-1, len(wide)) @ wide
        return products.reshape(len(self._array), thin.shape[1], wide.shape[1])


class GradedMatrices(DenseMatrices):
    """Dense matrices whose rows and columns differ in scale by many orders of magnitude."""


def compute_graded_eigenpairs(matrix: Array, basis: Array | None = None) -> tuple[Array, Array]:
    """Ascending eigenpairs (Ritz pairs on ``basis``), the small ones to high relative accuracy.

    ``eigh`` has an absolute error of ε·‖matrix‖. Projecting onto the eigenvectors of the small
    eigenvalues removes the dominant ones to second order, so those are recomputed recursively.
    """
    if basis is None:
        values, vectors = np.linalg.eigh(matrix)
    else:
        values, coordinates = np.linalg.eigh(adjoint(basis) @ (matrix @ basis))
        vectors = basis @ coordinates
    is_small = np.abs(values) < _REFINEMENT_RATIO * np.abs(values).max(initial=0.0)
    if is_small.any():
        refined = compute_graded_eigenpairs(matrix, vectors[:, is_small])
        values[is_small], vectors[:, is_small] = refined
    order = np.argsort(values)
    return values[order], vectors[:, order]


class ThinMatrices:
    """The same for matrices whose lines are mostly empty, as those that bound the diagonal are."""

    def __init__(self, stack: Stack) -> None:
        self._count, self._order = count, order = len(stack), stack.order
        parts = [stack.entries]
        for k, span, block in _blocks(stack):
            i, j = np.nonzero(block)
            parts.append(Entries(np.full(len(i), k), span.start + i, span.start + j, block[i, j]))
        row, i, j, value = Entries.joined(parts)
        self._flat = sp.csr_array((value, (row, i * order + j)), (count, order**2), stack.dtype)
        lines, line = np.unique(row * order + i, return_inverse=True)
        self._lines = sp.csr_array((value, (line, j)), (len(lines), order))
        self._owners, self._places = np.divmod(lines, order)

    @staticmethod
    def suit(stack: Stack) -> bool:
        if len(stack) * stack.order**2 < _FEW_ENTRIES:
            return False
        lines = np.minimum(np.bincount(stack.entries.row, minlength=len(stack)), stack.order)
        full = np.unique([row for terms in stack.terms for row in terms.rows]).astype(int)
        lines[full] = stack.order
        # Building takes about ten numbers for each entry of a matrix that is not sparse.
        fits = 10 * len(full) * stack.order**2 <= MAX_ENTRIES
        return fits and lines.mean() <= _THIN_SHARE * stack.order

    def combine(self, weights: Array) -> Array:
        return (weights @ self._flat).reshape(self._order, self._order)

    def values(self, X: Array) -> Array:
        return (self._flat @ X.conj().ravel()).real

    def between(self, thin: Array, wide: Array) -> Array:
        width, images = thin.shape[1], (self._lines @ thin).conj()
        targets = width * self._owners[:, None] + np.arange(width)
        positions = targets.ravel(), self._places.repeat(width)
        spread = sp.coo_array((images.ravel(), positions), (self._count * width, self._order))
        return (spread.tocsr() @ wide).reshape(self._count, width, wide.shape[1])


Matrices = DenseMatrices | ThinMatrices


def whole_matrices(stack: Stack) -> Matrices:
    if ThinMatrices.suit(stack):
        return ThinMatrices(stack)
    array = np.zeros((len(stack), stack.order, stack.order), stack.dtype)
    row, i, j, value = stack.entries
    array[row, i, j] = value
    for k, span, block in _blocks(stack):
        array[k, span, span] += block
    return DenseMatrices(array)


def _blocks(stack: Stack) -> Iterator[tuple[int, slice, Array]]:
    """What the matrices hold besides entries, formed one at a time."""
    for terms in stack.terms:
        for k in np.unique(terms.rows):
            own = terms.select(terms.rows == k)
            yield k, terms.span, to_dense(own.combine(np.ones(len(own.rows))))
