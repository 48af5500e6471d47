"""The measurement operator Φ: an array, a sparse matrix, a LinearOperator or the identity."""

import copy
import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from lowrank_sdp.arrays import Array, MatrixLike, Sparse
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.inputs import numbers

_MAX_ROW_NORM_RATIO = 10.0  # within this ratio, rows are not equilibrated
_WORKING_COPIES = 12  # of a dense signal, that a solver allocates
_MAX_ORTHONORMALIZED_ROWS, _MAX_ORTHONORMALIZED_ENTRIES = 200, 200_000
_MIN_EIGENVALUE_RATIO = 1e-6  # of Φ·Φᴴ; below it, orthonormalization amplifies rounding error
_ZERO_ROW_TOLERANCE = 1e-13  # relative to the largest row; it may be zero, as sin(π·k) is


class Entries(LinearOperator):
    """The operator that reads chosen entries of a matrix or tensor.

    Parameters
    ----------
    indices : tuple of integer arrays
        One per axis, as ``np.nonzero`` returns them.
    shape : tuple of int
        The shape of the matrix or tensor.
    """

    def __init__(self, indices: Any, shape: tuple[int, ...]) -> None:
        self.signal_shape = tuple(map(int, shape))
        self.indices = tuple(np.asarray(index).ravel() for index in indices)
        if len(self.indices) != len(shape) or len({len(index) for index in self.indices}) != 1:
            raise ValueError(f"indices must be {len(shape)} arrays of one length, one per axis.")
        for axis, (index, size) in enumerate(zip(self.indices, shape, strict=True)):
            if index.dtype.kind not in "iu" or ((index < 0) | (index >= size)).any():
                raise ValueError(f"indices[{axis}] must contain integers from 0 to {size - 1}.")
        super().__init__(float, (len(self.indices[0]), math.prod(self.signal_shape)))

    @cached_property
    def _flat_indices(self) -> Array:
        return np.asarray(np.ravel_multi_index(self.indices, self.signal_shape))

    @cached_property
    def _csr_structure(self) -> tuple[Array, Array, Array]:
        rows, columns = self.indices
        order = np.argsort(self._flat_indices, kind="stable")
        starts = np.searchsorted(rows[order], np.arange(self.signal_shape[0] + 1))
        return order, columns[order].astype(starts.dtype), starts

    def scatter(self, values: Array) -> Sparse:
        """The adjoint, for a matrix, without a dense result."""
        order, columns, starts = self._csr_structure
        # Copy, because scipy sums duplicate entries in place.
        return sp.csr_array((values[order], columns.copy(), starts.copy()), self.signal_shape)

    def _matmat(self, signals: Array) -> Array:
        return signals[self._flat_indices]

    _matvec = _matmat

    def _rmatvec(self, values: Array) -> Array:
        require_dense_signals(self.shape[1])
        signal = np.zeros(self.shape[1], values.dtype)
        np.add.at(signal, self._flat_indices, values.ravel())
        return signal


class MeasurementOperator:
    """A validated Φ that acts on flattened signals. ``operator`` is None for the identity."""

    def __init__(self, operator: Any, y: Array, shape: tuple[int, ...] | None) -> None:
        self.operator = _validate_operator(operator)
        if operator is None:
            self.signal_shape = shape or y.shape
            rows = y.size
            columns = y.size
        else:
            rows, columns = self.operator.shape
            self.signal_shape = shape or getattr(operator, "signal_shape", (columns,))
        if rows != y.size:
            raise ValueError(f"operator has {rows} rows, but y has {y.size} entries.")
        operator_shape = (
            y.shape if operator is None else getattr(operator, "signal_shape", (columns,))
        )
        if columns != math.prod(self.signal_shape) or (
            len(operator_shape) == len(self.signal_shape) and operator_shape != self.signal_shape
        ):
            source = "y has" if operator is None else "operator takes signals of"
            raise ValueError(
                f"{source} shape {operator_shape}, but the atoms have {self.signal_shape}."
            )
        self.size = columns
        self.is_complex = np.iscomplexobj(y) or np.iscomplexobj(self.operator)

    @property
    def is_explicit(self) -> bool:
        return isinstance(self.operator, np.ndarray) or sp.issparse(self.operator)

    @property
    def is_real_matrix(self) -> bool:
        return self.is_explicit and not self.is_complex

    def compute_row_scales(self, magnitudes: Array | None) -> Array | None:
        """Factors that equilibrate the rows; None if they are equilibrated or Φ is implicit.

        ``magnitudes`` are those of the signal's entries, where they differ.
        """
        if self.operator is None:
            sizes = magnitudes
        elif isinstance(self.operator, Entries):
            sizes = None if magnitudes is None else self.operator @ magnitudes
        elif self.is_explicit:
            sizes = _compute_row_norms(self.operator)
            is_zero = sizes <= _ZERO_ROW_TOLERANCE * sizes.max()
            if magnitudes is not None:
                sizes = abs(self.operator) @ magnitudes
            sizes = np.where(is_zero | (sizes == 0), sizes.max(), sizes)
        else:
            return None
        return (
            None if sizes is None or sizes.max() <= _MAX_ROW_NORM_RATIO * sizes.min() else 1 / sizes
        )

    def compute_orthonormalizer(self, y: Array, max_growth: float) -> Array | None:
        """The M that gives M·Φ orthonormal rows, which saves up to three steps in four.

        None if that is expensive, or if the relative residual for Φ could exceed that for M·Φ by
        more than ``max_growth``.
        """
        is_small = (
            len(y) <= _MAX_ORTHONORMALIZED_ROWS
            and len(y) * self.size <= _MAX_ORTHONORMALIZED_ENTRIES
        )
        if not (is_small and isinstance(self.operator, np.ndarray)):
            return None
        eigenvalues, vectors = np.linalg.eigh(self.operator @ adjoint(self.operator))
        if not eigenvalues[0] > _MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
            return None
        transform = adjoint(vectors / np.sqrt(eigenvalues))
        max_residual_growth = np.sqrt(eigenvalues[-1]) * np.linalg.norm(transform @ y)
        return transform if max_residual_growth <= max_growth * np.linalg.norm(y) else None

    def premultiply(self, transform: MatrixLike) -> "MeasurementOperator":
        """The operator transform·Φ."""
        product = copy.copy(self)
        if isinstance(self.operator, LinearOperator):
            product.operator = aslinearoperator(transform) @ self.operator
        else:
            product.operator = transform if self.operator is None else transform @ self.operator
        return product

    def apply(self, signals: MatrixLike) -> MatrixLike:
        """Φ times a vector, or times dense or sparse columns."""
        if self.operator is None:
            return signals
        if self._requires_split_parts(signals):
            return self.apply(signals.real.copy()) + 1j * self.apply(signals.imag.copy())
        if self.is_explicit and (sp.issparse(self.operator) or not sp.issparse(signals)):
            return self.operator @ signals
        image = self.operator @ (signals.toarray() if sp.issparse(signals) else signals)
        return numbers(image, "The operator's result", True)

    def adjoint(self, residual: Array) -> Array:
        if self.operator is None:
            return residual
        if self._requires_split_parts(residual):
            return self.adjoint(residual.real.copy()) + 1j * self.adjoint(residual.imag.copy())
        if self.is_explicit:
            return (residual.conj() @ self.operator).conj()
        try:
            return numbers(self.operator.rmatvec(residual), "The operator's result", True)
        except NotImplementedError:
            raise ValueError("operator requires an adjoint: define rmatvec.") from None

    def _requires_split_parts(self, operand: MatrixLike) -> bool:
        """A real matrix would be copied to complex; a real operator may reject complex input."""
        return operand.dtype.kind == "c" and not np.iscomplexobj(self.operator)


def require_dense_signals(size: int) -> None:
    advice = "Only real matrix completion by conditional gradient avoids a dense signal."
    require_memory(8.0 * _WORKING_COPIES * size, f"A dense signal of {size:,} entries", advice)


def _compute_row_norms(matrix: MatrixLike) -> Array:
    if sp.issparse(matrix):
        return np.sqrt(abs(matrix).power(2).sum(axis=1))
    return np.sqrt(np.vecdot(matrix, matrix).real)


def _validate_operator(operator: Any) -> MatrixLike:
    if operator is None or isinstance(operator, LinearOperator):
        return operator
    if sp.issparse(operator):
        csc = sp.csc_array(operator)
        data = numbers(csc.data, "operator", True)
        return sp.csc_array((data, csc.indices, csc.indptr), csc.shape)
    matrix = numbers(operator, "operator", True)
    if matrix.ndim != 2:
        raise ValueError(f"operator must be a matrix, got shape {matrix.shape}.")
    return matrix
