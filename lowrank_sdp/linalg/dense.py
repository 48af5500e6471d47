"""Small operations on dense real or complex arrays."""

from functools import lru_cache

import numpy as np

from lowrank_sdp.arrays import Array

#: Up to this order, one call of numpy on a stack of matrices beats a loop over LAPACK's routines.
BATCHED_ORDER = 8


def adjoint(matrices: Array) -> Array:
    """The conjugate transpose of a matrix, or of each matrix in a stack."""
    return matrices.conj().swapaxes(-1, -2)


def hermitian_part(matrices: Array) -> Array:
    return (matrices + adjoint(matrices)) / 2


def inner(left: Array, right: Array) -> float:
    """The real inner product Re tr(leftᴴ·right)."""
    return float(np.vdot(left, right).real)


def scale_rows(matrix: Array, weights: Array) -> Array:
    """diag(weights)·matrix; the matrix itself, which may be large, if the weights are all one."""
    return matrix if (weights == 1).all() else weights[:, None] * matrix


def gaussian(rng: np.random.Generator, shape: tuple[int, ...], is_complex: bool = False) -> Array:
    """Independent normal entries of variance one."""
    if is_complex:
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)) / np.sqrt(2)
    return rng.standard_normal(shape)


def principal_columns(factor: Array) -> tuple[Array, Array]:
    """The same X = F·Fᴴ with orthogonal columns, and their eigenvalues, largest first."""
    if factor.shape[1] > factor.shape[0]:
        factor = factor @ np.linalg.qr(adjoint(factor)).Q
    columns = factor @ np.linalg.eigh(adjoint(factor) @ factor)[1][:, ::-1]
    return columns, np.einsum("ij,ij->j", columns.conj(), columns).real


def psd_factor(matrix: Array) -> Array:
    """F with F·Fᴴ the positive semidefinite matrix nearest to ``matrix``."""
    values, vectors = np.linalg.eigh(matrix)
    positive = values > 0
    return (vectors[:, positive] * np.sqrt(values[positive]))[:, ::-1]


def hermitian_dimension(order: int, is_complex: bool) -> int:
    """The real dimension of the symmetric, or Hermitian, matrices of this order."""
    return order * order if is_complex else order * (order + 1) // 2


@lru_cache(maxsize=64)
def _above_diagonal(order: int) -> tuple[Array, ...]:
    return np.triu_indices(order, 1)


def to_coordinates(matrices: Array) -> Array:
    """Real coordinates of Hermitian matrices in an orthonormal basis, the diagonal first."""
    i, j = _above_diagonal(matrices.shape[-1])
    above = np.sqrt(2) * matrices[..., i, j]
    parts = [above.real, above.imag] if np.iscomplexobj(matrices) else [above]
    return np.concatenate([np.einsum("...ii->...i", matrices).real, *parts], axis=-1)


def from_coordinates(coordinates: Array, order: int) -> Array:
    """The Hermitian matrices with these `to_coordinates`."""
    index, weight = coordinate_of_entry(order)
    matrices = coordinates[..., index] * weight
    if coordinates.shape[-1] > (size := hermitian_dimension(order, False)):
        signs = np.triu(weight, 1) - np.tril(weight, -1)
        return matrices + 1j * signs * coordinates[..., index + (size - order)]
    return matrices


@lru_cache(maxsize=64)
def coordinate_of_entry(order: int) -> tuple[Array, Array]:
    """Each entry of a symmetric matrix is this coordinate times this weight."""
    i, j = _above_diagonal(order)
    index = np.diag(np.arange(order))
    index[i, j] = index[j, i] = order + np.arange(len(i))
    return index, np.where(np.eye(order, dtype=bool), 1.0, np.sqrt(0.5))
