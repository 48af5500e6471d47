"""The walk within one window of variables, until no direction is left in it.

A block of the window is G·Y·Gᴴ with G fixed and Y starting at I, so the rows are a fixed linear
function of the coordinates of Y, and one null basis serves every step. Each step ends at a
boundary, which rules out the directions that would cross it.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint, from_coordinates, hermitian_dimension
from lowrank_sdp.progress import Deadline

_VANISHED = 1e-12  # what a step may leave of a weight that it means to remove
_LONG_STEP = 1e4  # a longer step magnifies rounding, so the way back is preferred if it is free
_ENDLESS_STEP = 1e8
_DEPENDENT = 1e-11  # a relative singular value that counts as zero
_RANK_TEST_FLOPS = 1e10  # the most to spend on finding dependent rows once the bound is met


class Cone(NamedTuple):
    """The condition diag(start) + sign·D ≽ 0, with D given by the coordinates from ``offset``."""

    offset: int
    start: Array
    sign: float


class _Group(NamedTuple):
    """The cones of one order."""

    order: int
    members: list[int]
    places: Array  # of each one's coordinates
    signs: Array

    @classmethod
    def of(cls, cones: list[Cone], members: list[int], is_complex: bool) -> "_Group":
        offsets, starts, signs = zip(*(cones[k] for k in members), strict=True)
        places = np.add.outer(offsets, np.arange(hermitian_dimension(len(starts[0]), is_complex)))
        return cls(len(starts[0]), members, places, np.array(signs)[:, None])


class Window:
    """``basis`` spans the changes of coordinates that keep the held rows. Besides the cones,
    room − limits·change must stay non-negative."""

    def __init__(
        self, basis: Array, cones: list[Cone], limits: Array, room: Array, is_complex: bool
    ) -> None:
        self.basis, self.cones, self.is_complex = basis, cones, is_complex
        self.limits, self.room = limits @ basis, room.copy()
        self.is_open = np.ones(len(room), bool)
        self.excluded = np.zeros((0, basis.shape[1]))  # orthonormal rows
        self.change = np.zeros(basis.shape[1])
        # Each cone's matrix is root·rootᴴ. All are padded to one order, to work on them at once.
        order = max((len(cone.start) for cone in cones), default=0)
        self.roots = np.zeros((len(cones), order, order), complex if is_complex else float)
        self.inverse_roots = np.zeros_like(self.roots)
        members: dict[int, list[int]] = {}
        for k, cone in enumerate(cones):
            diagonal = np.arange(len(cone.start))
            self.roots[k, diagonal, diagonal] = np.sqrt(cone.start)
            self.inverse_roots[k, diagonal, diagonal] = 1 / np.sqrt(cone.start)
            members.setdefault(len(cone.start), []).append(k)
        self.groups = [_Group.of(cones, same, is_complex) for same in members.values()]

    def walk(
        self, cost: Array | None, free_cost: float, rng: np.random.Generator, deadline: Deadline
    ) -> bool:
        """Never up ``cost``, but for rounding of size ``free_cost``. Returns whether the cost
        had to be held because it fell without end."""
        slopes = np.zeros(len(self.change)) if cost is None else cost @ self.basis
        is_unbounded = False
        while len(self.excluded) < len(self.change) and not deadline.expired:
            direction = self._outside_excluded(rng.standard_normal(len(self.change)))
            direction /= np.copysign(np.linalg.norm(self.basis @ direction), -slopes @ direction)
            rates, axes = self._cone_rates(direction)
            closing = np.append(
                -rates, self.limits[self.is_open] @ direction / self.room[self.is_open]
            )
            forward, back = (1 / max(r.max(initial=0.0), 1e-100) for r in (closing, -closing))
            if min(forward, back) > _ENDLESS_STEP:  # free variables that stand in for each other
                self._exclude(direction[None])
            elif forward > max(_LONG_STEP, back) and -back * (slopes @ direction) <= free_cost:
                self._move(direction, -back, rates, axes)
            elif forward <= _ENDLESS_STEP:
                self._move(direction, forward, rates, axes)
            else:
                self._exclude(slopes[None])
                slopes, is_unbounded = 0 * slopes, True
        return is_unbounded

    def factor(self, k: int) -> Array:
        """Of the k-th cone's matrix, with no column for what has vanished."""
        order = len(self.cones[k].start)
        vectors, values, _ = np.linalg.svd(self.roots[k, :order], full_matrices=False)
        return (vectors * values)[:, values > 1e-9]

    def _matrices(self, k: int, coordinates: Array) -> Array:
        offset, start, sign = self.cones[k]
        size = hermitian_dimension(len(start), self.is_complex)
        return sign * from_coordinates(coordinates[offset : offset + size].T, len(start))

    def _cone_rates(self, direction: Array) -> tuple[Array, Array]:
        """The eigenpairs of each cone's change, relative to its present matrix."""
        coordinates, changes = self.basis @ direction, np.zeros_like(self.roots)
        for order, members, places, signs in self.groups:
            changes[members, :order, :order] = from_coordinates(signs * coordinates[places], order)
        return np.linalg.eigh(self.inverse_roots @ changes @ adjoint(self.inverse_roots))

    def _move(self, direction: Array, length: float, rates: Array, axes: Array) -> None:
        self.change += length * direction
        room = self.room - length * (self.limits @ direction)
        closed = self.is_open & (room <= _VANISHED * self.room)
        self.room, self.is_open = room, self.is_open & ~closed
        boundaries = [self.limits[closed]]
        weights, inverse = 1 + length * rates, adjoint(axes) @ self.inverse_roots
        vanished = weights <= _VANISHED
        for k, axis in zip(*np.nonzero(vanished), strict=True):
            # From now on a change must map the new null vector to zero.
            null = inverse[k, axis, : len(self.cones[k].start)].conj()
            images = (self._matrices(k, self.basis) @ null).T
            boundaries += [images.real, images.imag] if self.is_complex else [images]
        # If rounding hides the boundary that ended the step, its direction is excluded instead.
        rows = np.vstack(boundaries)
        self._exclude(rows if len(rows) else direction[None])
        scales = np.sqrt(np.where(vanished, 0.0, weights))
        self.roots = self.roots @ axes * scales[:, None, :]
        self.inverse_roots = inverse / np.where(vanished, np.inf, scales)[:, :, None]

    def _outside_excluded(self, rows: Array) -> Array:
        for _ in range(2):  # twice is enough for orthogonality, and once is not
            rows = rows - (rows @ self.excluded.T) @ self.excluded
        return rows

    def _exclude(self, rows: Array) -> None:
        _, values, axes = np.linalg.svd(self._outside_excluded(rows), full_matrices=False)
        is_new = values > 1e-13 * np.linalg.norm(rows)
        is_new[0] = True  # every call makes progress, whatever rounding does
        self.excluded = np.vstack([self.excluded, self._outside_excluded(axes[is_new])])


def null_basis(matrix: Array) -> Array:
    """Independent columns that the matrix maps to zero; none only if there is no such vector."""
    rows, columns = matrix.shape
    if rows == 0 or columns == 0:
        return np.eye(columns)
    if columns <= rows:
        affordable = rows * columns**2 <= _RANK_TEST_FLOPS
        return _dependent_columns(matrix) if affordable else np.zeros((columns, 0))
    # In matrixᵀ = P·L·U the unit triangular L is well conditioned even if rows are dependent.
    permutation, lower, _ = la.lu(matrix.T, p_indices=True, check_finite=False)
    pivots = la.solve_triangular(lower[:rows], lower[rows:].T, "T", True, check_finite=False)
    return np.vstack([-pivots, np.eye(columns - rows)])[permutation]


def _dependent_columns(matrix: Array) -> Array:
    norms = np.linalg.norm(matrix, axis=0)
    norms[norms == 0] = 1.0
    _, values, axes = la.svd(matrix / norms, full_matrices=False, lapack_driver="gesvd")
    return np.linalg.qr((axes[values <= _DEPENDENT] / norms).T).Q
