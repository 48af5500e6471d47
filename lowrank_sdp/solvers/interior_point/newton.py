"""The Newton system of the central path, in the HKM direction.

With W = Z⁻¹ and a target K for X, a direction has ΔZ = R − Aᵀ·Δy and
ΔX = K − X − sym(X·ΔZ·W). Putting that in the rows leaves (M + softness)·Δy + F·Δf = r,
where F holds the columns of the free scalars f.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint, gaussian, hermitian_part, inner
from lowrank_sdp.linalg.eigen import lanczos, least_eigenvalue
from lowrank_sdp.linalg.normal_equations import factorize_normal_matrix
from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.model.schur.groups import Group, ScalarGroup, matrix_recipes

_LANCZOS_ORDER = 180  # from here a few Lanczos steps find a step length sooner than LAPACK
_LANCZOS_STEPS = 16
_REFINEMENTS = 4


class Variables(NamedTuple):
    """An iterate, or a direction."""

    X: list[Array]
    Z: list[Array]
    y: Array
    free: Array

    def moved(self, direction: "Variables", primal: float, dual: float) -> "Variables":
        return Variables(
            [X + primal * change for X, change in zip(self.X, direction.X, strict=True)],
            [Z + dual * change for Z, change in zip(self.Z, direction.Z, strict=True)],
            self.y + dual * direction.y,
            self.free + primal * direction.free,
        )


class Residuals(NamedTuple):
    rows: Array
    slack: list[Array]
    free: Array


def pairing(left: Iterable[Array], right: Iterable[Array]) -> float:
    return sum(inner(a, b) for a, b in zip(left, right, strict=True))


@dataclass
class Conic:
    """A form with slacks on its inequalities, its variables in groups and the scalars last.

    The free scalars are in coordinates that make their columns orthonormal.
    """

    form: Form
    groups: list[Group]
    free_columns: Array
    free_cost: Array
    free_basis: Array  # the free scalars are this times their coordinates here

    @classmethod
    def of(cls, form: Form) -> "Conic":
        groups = [recipe.build() for recipe in matrix_recipes(form)]
        if form.inequality.any() or not form.free.all():
            columns = sp.hstack([form.linear[:, ~form.free], form.slack_columns()], format="csr")
            groups.append(ScalarGroup(columns))
        free = form.linear[:, form.free].toarray()
        columns, values, axes = np.linalg.svd(free[:-1], full_matrices=False)
        kept = values > 1e-12 * values.max(initial=0.0)
        basis = axes[kept].T / values[kept]
        return cls(form, groups, columns[:, kept], free[-1] @ basis, basis)

    def free_descent(self) -> Point:
        """The steepest way down among the changes of free scalars that no row sees."""
        form, free = self.form, self.form.linear[:, self.form.free]
        cost, scalars = free[[-1]].toarray()[0], np.zeros(len(form.free))
        scalars[form.free] = self.free_columns @ self.free_cost @ free[:-1] - cost
        return Point(form.origin().factor, scalars)

    def apply(self, matrices: Iterable[Array], free: Array) -> Array:
        parts = (group.apply(M) for group, M in zip(self.groups, matrices, strict=True))
        return sum(parts, self.free_columns @ free)

    def identities(self) -> list[Array]:
        return [np.zeros_like(group.cost) + np.eye(group.cost.shape[1]) for group in self.groups]

    def schur(self, X: list[Array], W: list[Array]) -> Array:
        """The upper triangle of M + softness."""
        schur = np.diag(self.form.softness)
        for group, x, w in zip(self.groups, X, W, strict=True):
            group.add_schur(x, w, schur)
        return schur

    def residuals(self, at: Variables) -> Residuals:
        return Residuals(
            self.form.rhs - self.apply(at.X, at.free) - self.form.softness * at.y,
            [g.cost - g.combine(at.y) - Z for g, Z in zip(self.groups, at.Z, strict=True)],
            self.free_cost - at.y @ self.free_columns,
        )


def longest_step(roots: list[Array], direction: list[Array], rng: np.random.Generator) -> float:
    """How far L·Lᴴ can move in a direction and stay semidefinite, given the L⁻¹."""
    rates = [1e-12]
    for root, change in zip(roots, direction, strict=True):
        if root.shape[1] == 1:
            rates.append(-(root**2 * change).min())
        elif root.shape[1] < _LANCZOS_ORDER:
            rates.append(-least_eigenvalue(root @ change @ adjoint(root)))
        else:
            rates += [-_least_ritz_value(*pair, rng) for pair in zip(root, change, strict=True)]
    return 1 / max(rates)


def _least_ritz_value(root: Array, change: Array, rng: np.random.Generator) -> float:
    """Of root·change·rootᴴ, less a margin for what Lanczos has not seen."""
    back = adjoint(root)
    operator = LinearOperator(root.shape, lambda v: root @ (change @ (back @ v)), dtype=root.dtype)
    steps = islice(
        lanczos(operator, gaussian(rng, (len(root),), np.iscomplexobj(root))), _LANCZOS_STEPS
    )
    diagonal, coupling = np.transpose([step[1:] for step in steps])
    values, vectors = la.eigh_tridiagonal(diagonal, coupling[:-1], check_finite=False)
    return values[0] - abs(coupling[-1] * vectors[-1, 0])


class NewtonSystem:
    """Factorized once an iteration, and solved for the predictor and the corrector."""

    def __init__(self, conic: Conic, at: Variables, W: list[Array], residuals: Residuals) -> None:
        self.conic, self.at, self.W, self.residuals = conic, at, W, residuals
        schur, F = conic.schur(at.X, W), conic.free_columns
        # Adding a multiple of Fᵀ·Δy = r to the rows makes the matrix definite where M is not.
        self.weight = 0.0
        if F.size:
            self.weight = np.median(schur.diagonal()) or 1.0
            schur += self.weight * F @ F.T
        self.solve_rows = factorize_normal_matrix(schur, 0.0)
        if F.size:
            self.free_images = self.solve_rows(F)
            self.solve_free = factorize_normal_matrix(F.T @ self.free_images, 0.0)
        self.drift = [X + X @ R @ w for X, R, w in zip(at.X, residuals.slack, W, strict=True)]

    def direction(self, targets: list[Array] | None, accuracy: float = np.inf) -> Variables:
        """Refined until the rows are met to ``accuracy``, or no better."""
        moves = [-D for D in self.drift]
        if targets is not None:
            moves = [K + move for K, move in zip(targets, moves, strict=True)]
        zeros = np.zeros_like
        direction = Variables(moves, self.residuals.slack, zeros(self.at.y), zeros(self.at.free))
        miss = self._miss(direction)
        for attempt in range(_REFINEMENTS):
            refined = self._corrected(direction, miss)
            if accuracy == np.inf:
                return refined
            previous, miss = np.linalg.norm(miss), self._miss(refined)
            if attempt and not np.linalg.norm(miss) < previous:
                break
            direction = refined
            if np.linalg.norm(miss) <= accuracy:
                break
        return direction

    def _miss(self, direction: Variables) -> Array:
        change = self.conic.apply(direction.X, direction.free)
        return self.residuals.rows - change - self.conic.form.softness * direction.y

    def _corrected(self, direction: Variables, miss: Array) -> Variables:
        if (F := self.conic.free_columns).size:
            free_miss = self.residuals.free - direction.y @ F
            y = self.solve_rows(miss + self.weight * (F @ free_miss))
            free = self.solve_free(y @ F - free_miss)
            y = y - self.free_images @ free
        else:
            y, free = self.solve_rows(miss), direction.free
        pulls = [group.combine(y) for group in self.conic.groups]
        parts = zip(direction.X, self.at.X, pulls, self.W, strict=True)
        return Variables(
            [hermitian_part(change + X @ pull @ W) for change, X, pull, W in parts],
            [change - pull for change, pull in zip(direction.Z, pulls, strict=True)],
            direction.y + y,
            direction.free + free,
        )
