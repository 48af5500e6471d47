"""The orthogonal transform to principal-axis coordinates."""

from typing import Self

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.threads import one_blas_thread

#: Block sizes of the matrix product, chosen for the registers and the cache.
_BLOCK_DEPTH, _BLOCK_ROWS, _BLOCK_COLUMNS = 8, 32, 512
_COLUMN_ALIGNMENT = 32  # a multiple of this leaves the SIMD loop no remainder


class PrincipalAxes:
    """The orthogonal map whose first coordinates lie along the principal axes.

    It is a product of Householder reflections, I − V·T·Vᵀ, so it is orthogonal whatever V is:
    V can be stored in half precision, and r axes cost O(d·r) per vector.
    """

    @one_blas_thread()  # the factors must be bitwise identical in every process
    def __init__(self, reflectors: Array) -> None:
        self.reflectors, self.axis_count = reflectors, reflectors.shape[1]
        V = reflectors.astype(float)
        gram = V.T @ V
        right = -np.linalg.solve(np.triu(gram) - np.diag(gram.diagonal() / 2), V.T)
        if 2 * self.axis_count >= len(V):
            factors = [np.eye(len(V)) + V @ right]
        else:
            padding = 0, -self.axis_count % _COLUMN_ALIGNMENT
            factors = [np.pad(V, ((0, 0), padding)), np.pad(right, (padding, (0, 0)))]
        self._factors = [np.ascontiguousarray(factor, np.float32) for factor in factors]

    @classmethod
    def from_columns(cls, columns: Array) -> Self:
        below_diagonal = np.tril(np.linalg.qr(columns, mode="raw")[0].T, -1)
        return cls((below_diagonal + np.eye(*columns.shape)).astype(np.float16))

    def transform(self, vectors: Array) -> Array:
        return _apply_factors(vectors, self._factors)

    def inverse_transform(self, coordinates: Array) -> Array:
        return _apply_factors(coordinates, [factor.T for factor in self._factors[::-1]])

    def transform_deterministic(self, vectors: Array) -> Array:
        """As `transform`, but each row's result is bitwise independent of the other rows.

        Encoding requires this. BLAS is 1.5 times faster, but its rounding depends on the row index.
        """
        product = np.zeros((len(vectors), self._factors[0].shape[1]), np.float32)
        _add_product(vectors, self._factors[0], product)
        if len(self._factors) == 1:
            return product
        coordinates = vectors.copy()
        _add_product(product, self._factors[1], coordinates)
        return coordinates


def _apply_factors(rows: Array, factors: list[Array]) -> Array:
    return rows @ factors[0] if len(factors) == 1 else rows + rows @ factors[0] @ factors[1]


@kernel
def _add_product(rows: Array, matrix: Array, out: Array) -> None:
    """Add rows·matrix to ``out``, with the same instruction sequence for every row."""
    blocked_depth = len(matrix) - len(matrix) % _BLOCK_DEPTH
    for first_row in range(0, len(rows), _BLOCK_ROWS):
        for first_column in range(0, out.shape[1], _BLOCK_COLUMNS):
            for k in range(0, blocked_depth, _BLOCK_DEPTH):
                for row in range(first_row, min(first_row + _BLOCK_ROWS, len(rows))):
                    low = rows[row, k], rows[row, k + 1], rows[row, k + 2], rows[row, k + 3]
                    high = rows[row, k + 4], rows[row, k + 5], rows[row, k + 6], rows[row, k + 7]
                    weights = low + high
                    for offset in range(min(_BLOCK_COLUMNS, out.shape[1] - first_column)):
                        j = np.uint64(first_column + offset)
                        total = out[row, j]
                        for step in range(_BLOCK_DEPTH):
                            total += weights[step] * matrix[k + step, j]
                        out[row, j] = total
    for row in range(len(rows)):
        for k in range(blocked_depth, len(matrix)):
            weight = rows[row, k]
            for column in range(out.shape[1]):
                out[row, column] += weight * matrix[k, column]
