"""cvxpy's conic program, with what it says twice merged and Hermitian blocks recognised."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.linalg.dense import psd_factor
from lowrank_sdp.linalg.triplets import Triplets
from lowrank_sdp.model.blocks import BlockShape
from lowrank_sdp.model.form import Form
from lowrank_sdp.model.inputs import numbers, stack_of_entries
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.stack import Entries
from lowrank_sdp.solvers.cvxpy_plugin.cones import Cone, Hermitian, SecondOrder


class Dimensions(NamedTuple):
    """Of cvxpy's cones, in the order of its rows."""

    zero: int
    nonneg: int
    soc: list[int]
    psd: list[tuple[int, int]]  # each constraint has a number of matrices of one order


class _Part(NamedTuple):
    """cvxpy's rows ``given``, times ``weight``, add to the rows ``own`` of a part of this size."""

    given: Array
    own: Array
    weight: Array
    size: int


@dataclass(frozen=True)
class Conic:
    """Minimise c·x + ½‖L·x‖² subject to b − A·x ∈ K.

    K is zero on the first rows, non-negative on the next, then the ``cones``.
    """

    c: Array
    L: Triplets
    A: Triplets
    b: Array
    n_zero: int
    n_nonnegative: int
    cones: list[Cone]
    offset: float = 0.0  # the constant of the objective
    below_identity: bool = False

    @classmethod
    def of(
        cls, c: Array, P: Sparse | None, A: Sparse, b: Array, dims: Dimensions, offset: float
    ) -> tuple["Conic", Triplets]:
        """From cvxpy's data. Also the map from its rows to these."""
        limits = np.arange(dims.zero, dims.zero + dims.nonneg)
        vacuous, limits = limits[b[limits] == np.inf], limits[b[limits] != np.inf]
        b = b.copy()
        b[vacuous] = 0.0
        numbers(np.concatenate([c, b, A.data]), "The cvxpy problem")
        # Equal rows have equal fingerprints. X ≥ 0 on a symmetric X says everything twice.
        prints = A @ np.random.default_rng(0).standard_normal((len(c), 2)) @ [1, 1j] + 1j * b
        signs = np.where(prints[: dims.zero].real < 0, -1.0, 1.0)  # an equality may have either
        parts = [_merged(np.arange(dims.zero), prints, signs), _merged(limits, prints, 1.0)]
        cones = list(_cone_parts(prints, dims))
        parts += [part for _, part in cones]
        starts = np.cumsum([0, *(part.size for part in parts)])
        to_own = Triplets.joined(
            Triplets(start + own, given, weight)
            for start, (given, own, weight, _) in zip(starts, parts, strict=False)
        )
        A, b = to_own.times(Triplets.of(A)).summed(), to_own.apply(b, starts[-1])
        shape = parts[0].size, parts[1].size, [cone for cone, _ in cones]
        return cls(c, _square_root(P), A, b, *shape, offset), to_own

    @property
    def first_cone_row(self) -> int:
        return self.n_zero + self.n_nonnegative

    @property
    def n_squares(self) -> int:
        return int(self.L.row.max(initial=-1)) + 1

    def objective(self, x: Array) -> float:
        return (
            float(self.c @ x + np.square(self.L.apply(x, self.n_squares)).sum() / 2) + self.offset
        )

    def problem(
        self, rows: Triplets, rhs: Array, n_free: int, offset: float, n_soft: int = 0
    ) -> Problem:
        """The problem in the coordinates of K's non-zero part followed by free variables, with
        these equalities, then squares, then the cost."""
        count, n_cone = len(rhs) + 1, len(self.b) - self.n_zero
        is_scalar = (rows.col < self.n_nonnegative) | (rows.col >= n_cone)
        row, col, value = rows.select(is_scalar)
        col = np.where(col < n_cone, col, col - n_cone + self.n_nonnegative)
        orders = tuple(cone.order for cone in self.cones)
        form = Form(
            matrices=stack_of_entries(count, orders, self._entries(rows.select(~is_scalar))),
            linear=Triplets(row, col, value).to_csr((count, self.n_nonnegative + n_free)),
            rhs=rhs,
            inequality=np.zeros(len(rhs), bool),
            softness=(np.arange(len(rhs)) >= len(rhs) - n_soft).astype(float),
            block_sizes=orders,
            free=np.arange(self.n_nonnegative + n_free) >= self.n_nonnegative,
            below_identity=self.below_identity,
            offset=offset,
        )
        vectors = [BlockShape("nonnegative", self.n_nonnegative), BlockShape("free", n_free)]
        return Problem.from_form(form, [*(BlockShape("psd", n) for n in orders), *vectors])

    def coordinates(self, factors: tuple[Array, ...]) -> Array:
        """The variables of `problem`, from a solution's factors."""
        *roots, nonnegative, free = factors
        parts = [cone.coordinates(root) for cone, root in zip(self.cones, roots, strict=True)]
        return np.concatenate([nonnegative, *parts, free])

    def _entries(self, rows: Triplets) -> Entries:
        order, first, start, places = sum(cone.order for cone in self.cones), 0, 0, []
        for cone in self.cones:
            coordinate, i, j, value = cone.matrices()
            places.append(Triplets(first + coordinate, (start + i) * order + start + j, value))
            first, start = first + cone.size, start + cone.order
        terms = rows.moved(0, -self.n_nonnegative).times(Triplets.joined(places))
        row, position, value = terms.summed()
        return Entries(row, *np.divmod(position, max(order, 1)), value)


def _merged(rows: Array, prints: Array, signs: Array | float) -> _Part:
    """Averages each set of equal rows, and keeps their first order."""
    _, first, label, counts = np.unique(prints[rows] * signs, True, True, True)
    return _Part(rows, first.argsort().argsort()[label], signs / counts[label], len(first))


def _cone_parts(prints: Array, dims: Dimensions) -> Iterator[tuple[Cone, _Part]]:
    start = dims.zero + dims.nonneg
    for order in dims.soc:
        index = np.arange(order)
        yield SecondOrder(order), _Part(start + index, index, np.ones(order), order)
        start += order
    copies: dict[bytes, list[Array]] = {}
    for count, order in dims.psd:
        for rows in start + np.arange(count * order**2).reshape(order, order, count).T:
            copies.setdefault((prints[rows] + prints[rows.T]).tobytes(), []).append(rows)
        start += count * order**2
    for same in copies.values():
        cone, own, weight = Hermitian.behind(prints[same[0]] + prints[same[0].T])
        own, weight = (np.tile(array.ravel(), len(same)) for array in (own, weight / len(same)))
        yield cone, _Part(np.ravel(same), own, weight, cone.size)


def _square_root(P: Sparse | None) -> Triplets:
    """L with Lᵀ·L = P. Most of P is diagonal, since cvxpy gives each square a variable."""
    if P is None:
        return Triplets.joined([])
    listed = Triplets.of(P.tocsc()).summed()
    coupled = np.unique(listed.row[listed.row != listed.col])
    is_coupled = np.isin(listed.row, coupled)
    (row, col, value), lone = listed.select(is_coupled), listed.select(~is_coupled)
    matrix = np.zeros((len(coupled),) * 2)
    matrix[np.searchsorted(coupled, row), np.searchsorted(coupled, col)] = value
    root = psd_factor(matrix).T
    k, index = np.nonzero(root)
    diagonal = Triplets(len(root) + np.arange(len(lone.col)), lone.col, np.sqrt(lone.value))
    return Triplets.joined([Triplets(k, coupled[index], root[k, index]), diagonal])
