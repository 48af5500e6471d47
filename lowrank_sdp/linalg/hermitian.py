"""A Hermitian matrix held as a sparse matrix plus dense or implicit diagonal blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

from lowrank_sdp.arrays import Array, MatrixLike, Sparse

# A sparse matrix that is fuller, or smaller, is multiplied faster as a dense one.
_FULL_DENSITY = 0.2
SMALL_ORDER = 100


@dataclass(frozen=True)
class HermitianSum:
    sparse: Sparse
    blocks: tuple[tuple[slice, MatrixLike], ...] = ()

    @staticmethod
    def of(parts: list[MatrixLike]) -> MatrixLike:
        """The sum of sparse arrays and of other such sums: itself sparse if they all are."""
        sums = [part if isinstance(part, HermitianSum) else HermitianSum(part) for part in parts]
        sparse = sum((part.sparse for part in sums[1:]), sums[0].sparse)
        blocks = tuple(block for part in sums for block in part.blocks)
        return HermitianSum(sparse, blocks) if blocks else sparse

    @property
    def shape(self) -> tuple[int, int]:
        return self.sparse.shape

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(self.sparse.dtype, *(block.dtype for _, block in self.blocks))

    def __matmul__(self, vectors: Array) -> Array:
        product = (self.sparse @ vectors).astype(np.result_type(self.dtype, vectors), copy=False)
        for span, block in self.blocks:
            product[span] += block @ vectors[span]
        return product

    def diagonal(self) -> Array:
        """NaN where a block is implicit."""
        diagonal = self.sparse.diagonal().real
        for span, block in self.blocks:
            diagonal[span] += block.diagonal().real if hasattr(block, "diagonal") else np.nan
        return diagonal

    def toarray(self) -> Array:
        matrix = self.sparse.toarray().astype(self.dtype, copy=False)
        for span, block in self.blocks:
            matrix[span, span] += to_dense(block)
        return matrix


def to_dense(matrix: MatrixLike) -> Array:
    if isinstance(matrix, np.ndarray):
        return matrix
    if sp.issparse(matrix) or isinstance(matrix, HermitianSum):
        return matrix.toarray()
    return matrix @ np.eye(matrix.shape[1])


def scale_symmetrically(
    matrix: MatrixLike, diagonal: Array, shift: Array | None = None
) -> MatrixLike:
    """D·matrix·D + diag(shift) for D = diag(diagonal), in the same representation."""
    if shift is not None:
        parts = [scale_symmetrically(matrix, diagonal), sp.diags_array(1.0 * shift, format="csr")]
        return HermitianSum.of(parts)
    if isinstance(matrix, HermitianSum):
        blocks = tuple((s, scale_symmetrically(block, diagonal[s])) for s, block in matrix.blocks)
        return HermitianSum(scale_symmetrically(matrix.sparse, diagonal), blocks)
    if isinstance(matrix, np.ndarray):
        return matrix * np.outer(diagonal, diagonal)
    if sp.issparse(matrix):
        scaled = matrix.tocsr(copy=True)
        scaled.data *= np.repeat(diagonal, np.diff(scaled.indptr)) * diagonal[scaled.indices]
        return scaled
    scaling = aslinearoperator(sp.diags_array(diagonal))
    return scaling @ matrix @ scaling


def stored_entries(matrix: MatrixLike) -> int:
    """Zero for an operator."""
    if isinstance(matrix, HermitianSum):
        return matrix.sparse.nnz + sum(stored_entries(block) for _, block in matrix.blocks)
    return getattr(matrix, "size", 0)


def is_nearly_full(matrix: MatrixLike) -> bool:
    return not sp.issparse(matrix) or matrix.nnz > _FULL_DENSITY * matrix.shape[0] ** 2


def multiplier(matrix: MatrixLike) -> Callable[[Array], Array]:
    """The fastest way to apply ``matrix`` to thin blocks."""
    if isinstance(matrix, HermitianSum):
        return matrix.__matmul__
    if is_nearly_full(matrix) or matrix.shape[0] <= SMALL_ORDER:
        return to_dense(matrix).__matmul__
    from lowrank_sdp.linalg.sparse_kernels import compressed, multiply

    arrays = compressed(matrix)
    return lambda block: multiply(
        *arrays, np.ascontiguousarray(block, np.result_type(block, matrix.dtype))
    )


def is_complex(matrix: MatrixLike) -> bool:
    return np.dtype(matrix.dtype).kind == "c"
