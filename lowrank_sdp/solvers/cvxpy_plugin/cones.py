"""cvxpy's cones, each as the image of one semidefinite block under a linear map."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import (
    adjoint,
    coordinate_of_entry,
    hermitian_dimension,
    to_coordinates,
)
from lowrank_sdp.model.stack import Entries


class Hermitian(NamedTuple):
    """The block itself, in the coordinates of `to_coordinates`."""

    order: int
    is_complex: bool

    @classmethod
    def behind(cls, prints: Array) -> tuple["Hermitian", Array, Array]:
        """The cone of a matrix with these fingerprints, and the coordinate that each entry adds
        to, with its weight. cvxpy disguises a complex matrix as [[Re, −Im], [Im, Re]]."""
        n = len(prints) // 2
        real, imaginary = prints[:n, :n], prints[n:, :n]
        is_disguised = np.array_equal(real, prints[n:, n:]) and imaginary.any()
        if not (is_disguised and np.array_equal(imaginary, -imaginary.T)):
            return cls(len(prints), False), *coordinate_of_entry(len(prints))
        index, weight = coordinate_of_entry(n)
        later, signs = index + n * (n - 1) // 2, np.triu(weight, 1) - np.tril(weight, -1)
        weights = np.block([[weight, -signs], [signs, weight]]) / 2
        return cls(n, True), np.block([[index, later], [later, index]]), weights

    @property
    def size(self) -> int:
        return hermitian_dimension(self.order, self.is_complex)

    def matrices(self) -> Entries:
        """The upper triangle of the matrix that each coordinate is the product with."""
        index, weight = coordinate_of_entry(self.order)
        i, j = np.nonzero(np.less_equal.outer(index.diagonal(), index.diagonal()))
        real = Entries(index[i, j], i, j, weight[i, j])
        if not self.is_complex:
            return real
        row, i, j, value = real.select(i < j)
        return Entries.joined([real, Entries(row + len(row), i, j, 1j * value)])

    def coordinates(self, factor: Array) -> Array:
        gram = factor @ adjoint(factor)
        return to_coordinates(gram.astype(complex) if self.is_complex else gram.real)


class SecondOrder(NamedTuple):
    """(tr X, 2·X₀₁, 2·X₀₂, …) ranges over exactly the (t, x) with ‖x‖ ≤ t."""

    order: int

    @property
    def size(self) -> int:
        return self.order

    def matrices(self) -> Entries:
        index, ones = np.arange(self.order), np.ones(self.order)
        head = Entries(index, 0 * index, index, ones).select(index > 0)
        return Entries.joined([Entries(0 * index, index, index, ones), head])

    def coordinates(self, factor: Array) -> Array:
        return np.append(np.vdot(factor, factor), 2 * factor[1:] @ factor[0].conj()).real


Cone = Hermitian | SecondOrder
