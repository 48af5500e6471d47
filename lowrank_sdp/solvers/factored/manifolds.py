"""Where the factor lives: anywhere, on unit rows, or on blocks of orthonormal rows."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint, hermitian_part

_CHUNK = 2**14  # rows


class Anywhere:
    """`retract` and `tangent` may overwrite their last argument: a large factor fills memory."""

    size = 0

    def retract(self, factor: Array) -> Array:
        """A nearby point of the manifold."""
        return factor

    def normal_part(self, factor: Array, direction: Array) -> Array:
        """The diagonal blocks Λ for which direction − Λ·factor is tangent."""
        return np.zeros((0, 1, 1))

    def tangent(self, factor: Array, direction: Array) -> Array:
        return direction


class UnitRows(Anywhere):
    size = 1

    def retract(self, factor: Array) -> Array:
        factor /= np.sqrt(self.normal_part(factor, factor)[:, 0])
        return factor

    def normal_part(self, factor: Array, direction: Array) -> Array:
        return np.einsum("ij,ij->i", factor.conj(), direction).real[:, None, None]

    def tangent(self, factor: Array, direction: Array) -> Array:
        weights = self.normal_part(factor, direction)[:, 0]
        for start in range(0, len(factor), _CHUNK):
            rows = slice(start, start + _CHUNK)
            direction[rows] -= weights[rows] * factor[rows]
        return direction


class OrthonormalBlocks(Anywhere):
    def __init__(self, size: int) -> None:
        self.size = size

    def _blocks(self, factor: Array) -> Array:
        return factor.reshape(-1, self.size, factor.shape[1])

    def retract(self, factor: Array) -> Array:
        """The polar factor of each block."""
        values, axes = np.linalg.eigh(self.normal_part(factor, factor))
        whitening = (axes / np.sqrt(values)[:, None, :]) @ adjoint(axes)
        return (whitening @ self._blocks(factor)).reshape(factor.shape)

    def normal_part(self, factor: Array, direction: Array) -> Array:
        return hermitian_part(self._blocks(direction) @ adjoint(self._blocks(factor)))

    def tangent(self, factor: Array, direction: Array) -> Array:
        normal = self.normal_part(factor, direction) @ self._blocks(factor)
        return direction - normal.reshape(factor.shape)


def with_fixed_blocks(size: int) -> Anywhere:
    return Anywhere() if size == 0 else UnitRows() if size == 1 else OrthonormalBlocks(size)
