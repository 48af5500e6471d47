"""The augmented Lagrangian as a function of the factor, with its derivatives.

    L(R) = ⟨C,R·Rᴴ⟩ + Σ [−yₖ·(vₖ − bₖ) + ρ/2·(vₖ − bₖ)²] − 2·Re⟨M, Nᴴ·R⟩ + ‖Nᴴ·R‖²

over a manifold that holds the fixed blocks. The sum runs over the general rows, with the usual
changes for inequalities and squares; N holds the null vectors. Derivatives are those of L/2, so
that the gradient is S·R with S the dual slack.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import adjoint, inner, scale_rows
from lowrank_sdp.linalg.hermitian import SMALL_ORDER, HermitianSum, multiplier, to_dense
from lowrank_sdp.model.form import Point
from lowrank_sdp.solvers.engine import Candidate
from lowrank_sdp.solvers.factored.manifolds import with_fixed_blocks
from lowrank_sdp.solvers.factored.structure import Structure


class Lagrangian:
    """In units where the fixed diagonal, if there is one, is 1."""

    def __init__(self, structure: Structure) -> None:
        self.structure, form, fixed = structure, structure.form, structure.fixed
        self.manifold = with_fixed_blocks(fixed.size if fixed else 0)
        self.units = np.sqrt(fixed.diagonal) if fixed else np.ones(form.order)
        self.form = form.take_rows(structure.general)
        if np.abs(self.units - 1).max(initial=0.0) > 1e-15:
            self.form = self.form.scaled(np.ones(self.form.n_rows + 1), self.units, np.zeros(0))
        m = self.form.n_rows
        self.rows = self.form.matrices.take(np.arange(m))
        self.cost = self.form.matrices.take(np.array([m])).combine(np.ones(1))
        #: Building a sparse slack for every step would take longer than the step.
        self.small_cost = to_dense(self.cost) if form.order <= SMALL_ORDER else None
        self.apply_cost = multiplier(self.cost if self.small_cost is None else self.small_cost)
        self.null = self.units[:, None] * structure.null.vectors
        self.dual, self.null_dual = np.zeros(m), np.zeros((self.null.shape[1], 0))
        self.penalty = 1.0

    @cached_property
    def squared_rows(self) -> MatrixLike:
        return self.rows.map_entries(lambda values: np.abs(values) ** 2)

    @cached_property
    def cost_row_norms(self) -> Array:
        squares = self.form.matrices.take(np.array([self.form.n_rows])).map_entries(
            lambda v: np.abs(v) ** 2
        )
        return np.sqrt(squares.combine(np.ones(1)) @ np.ones(self.form.order))

    def at(self, factor: Array) -> "Local":
        return Local(self, factor)


class Local:
    """The Lagrangian near one factor."""

    def __init__(self, lagrangian: Lagrangian, factor: Array) -> None:
        self.lagrangian, self.factor, self.manifold = lagrangian, factor, lagrangian.manifold
        form, rho = lagrangian.form, lagrangian.penalty
        self._cost_image = lagrangian.apply_cost(factor)
        self.values = np.append(lagrangian.rows.values(factor), inner(factor, self._cost_image))
        give = 1 + rho * form.softness
        dual = (lagrangian.dual - rho * (self.values[:-1] - form.rhs)) / give
        is_idle = form.inequality & (dual > 0)
        #: The multipliers after a first-order update.
        self.dual = np.where(is_idle, 0.0, dual)
        self._curvatures = np.where(is_idle, 0.0, rho / give)
        self.null_images = adjoint(lagrangian.null) @ factor
        self.null_dual = lagrangian.null_dual - self.null_images
        penalties = (give * self.dual**2 - lagrangian.dual**2).sum() / (2 * rho)
        penalties -= inner(self.null_images, lagrangian.null_dual + self.null_dual)
        self.value = (self.values[-1] + penalties) / 2

    @cached_property
    def _first_order(self) -> tuple[Array, Array]:
        ambient = self._cost_image
        del self._cost_image  # it is as large as the factor
        if self.dual.size:
            ambient = ambient - self.lagrangian.rows.apply_combination(self.dual, self.factor)
        if self.null_dual.size:
            ambient = ambient - self.lagrangian.null @ self.null_dual
        normal = self.manifold.normal_part(self.factor, ambient)
        return normal, self.manifold.tangent(self.factor, ambient)

    @property
    def fixed_dual(self) -> Array:
        """The diagonal blocks that the multipliers of the fixed entries take off the slack."""
        return self._first_order[0]

    @property
    def gradient(self) -> Array:
        return self._first_order[1]

    @cached_property
    def slack(self) -> MatrixLike:
        """Without the null vectors' rows."""
        if (cost := self.lagrangian.small_cost) is not None:
            slack = cost.astype(np.result_type(cost, self.factor))
            if self.dual.size:
                slack -= to_dense(self.lagrangian.rows.combine(self.dual))
            index = np.arange(self.fixed_dual[..., 0].size).reshape(self.fixed_dual.shape[:2])
            slack[index[:, :, None], index[:, None, :]] -= self.fixed_dual
            return slack
        parts = [self.lagrangian.cost]
        if self.dual.size:
            parts.append(self.lagrangian.rows.combine(-self.dual))
        if count := len(self.fixed_dual):
            blocks = (-self.fixed_dual, np.arange(count), np.arange(count + 1))
            parts.append(sp.bsr_array(blocks).tocsr())
        return HermitianSum.of(parts)

    @cached_property
    def apply_slack(self) -> Callable[[Array], Array]:
        return multiplier(self.slack)

    def hessian(self, direction: Array) -> Array:
        lagrangian, image = self.lagrangian, self.apply_slack(direction)
        if self.dual.size:
            changes = 2 * self._curvatures * lagrangian.rows.values(self.factor, direction)
            image += lagrangian.rows.apply_combination(changes, self.factor)
        if self.null_dual.size:
            image += lagrangian.null @ (adjoint(lagrangian.null) @ direction)
        return self.manifold.tangent(self.factor, image)

    def jacobi(self) -> Callable[[Array], Array]:
        """A preconditioner: the inverse of the Hessian's rough size on each entry of the factor."""
        lagrangian, sizes = self.lagrangian, self.lagrangian.cost_row_norms[:, None]
        if self.dual.size:
            squares = lagrangian.squared_rows
            sizes = np.sqrt(sizes**2 + squares.combine(self.dual**2) @ np.ones_like(sizes))
        sizes = np.maximum(sizes, 0.01 * sizes.mean() or 1.0)
        if self.dual.size:
            sizes = sizes / 2 + 2 * (squares.combine(self._curvatures) @ np.abs(self.factor) ** 2)
        return lambda residual: residual / sizes

    def candidate(self, allowed_deficit: float) -> Candidate:
        """In the units and rows of the whole form."""
        structure, units = self.lagrangian.structure, self.lagrangian.units
        dual = np.zeros(structure.form.n_rows)
        if fixed := structure.fixed:
            scales = units.reshape(-1, fixed.size)
            dual = fixed.multipliers(self.fixed_dual / (scales[:, :, None] * scales[:, None, :]))
        dual[structure.general] = self.dual
        if self.null_dual.size:
            dual[structure.null.rows] = -structure.null.signs * self._null_weight(allowed_deficit)
        return Candidate(Point(scale_rows(self.factor, units), np.zeros(0)), dual)

    def _null_weight(self, allowed_deficit: float) -> float:
        """A weight t for which S + t·N·Nᴴ is nearly semidefinite if S is so orthogonally to N.

        The dual optimum is in general not attained: the deficit falls like 1/t.
        """
        null = self.lagrangian.null
        basis, triangle = np.linalg.qr(null)
        coupling = np.linalg.norm(self.apply_slack(basis), 2)
        towards_factor = np.linalg.norm(
            triangle @ self.null_dual @ np.linalg.pinv(self.factor, 1e-3), 2
        )
        weight = 1e3 * coupling + 10 * towards_factor**2 / allowed_deficit
        return float(weight / max(np.linalg.svdvals(triangle).min() ** 2, 1e-6))
