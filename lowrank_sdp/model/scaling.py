"""Equilibration: the change of units in which every verdict is reached.

The variables get the units of units.py. Then every row, and the cost, is given norm one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import scale_rows
from lowrank_sdp.model.diagonal_rows import Ceilings, variable_ceilings
from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.model.units import Magnitudes, first_positive, variable_units


@dataclass(frozen=True)
class Scaling:
    """The equilibrated ``form``, and the way between it and the user's units."""

    form: Form
    rows: Array
    cost: float
    diagonal: Array
    scalars: Array
    cost_norm: float  # one, or zero where there is no objective at all

    @cached_property
    def ceilings(self) -> Ceilings:
        return variable_ceilings(self.form, ~self.form.soft)

    @cached_property
    def squares(self) -> Magnitudes:
        return Magnitudes.compute_squares(self.form)

    @cached_property
    def cost_norms(self) -> Array:
        """The norm of each row of C, then the absolute cost of each scalar."""
        return self.compute_column_norms(np.append(np.zeros(self.form.n_rows), 1.0))

    @cached_property
    def gradient_norms(self) -> Array:
        """As `cost_norms`, for the gradient of the whole objective at the origin."""
        if not self.form.soft.any():
            return self.cost_norms
        return self.compute_column_norms(np.append(self.form.compute_origin_multipliers(), 1.0))

    def compute_column_norms(self, weights: Array) -> Array:
        """For each index of X and each scalar, the root sum of squares of its coefficients in
        the constraints and the cost, each multiplied by its weight."""
        ones = np.ones(self.form.order + len(self.form.free))
        return np.sqrt(self.squares.variable_sums(ones, weights**2))

    def scale(self, point: Point) -> Point:
        return Point(point.factor / self.diagonal[:, None], point.scalars / self.scalars)

    def unscale(self, point: Point) -> Point:
        return Point(scale_rows(point.factor, self.diagonal), point.scalars * self.scalars)

    def scale_dual(self, dual: Array) -> Array:
        return dual * self.cost / self.rows

    def unscale_dual(self, dual: Array) -> Array:
        return dual * self.rows / self.cost


def equilibrate(form: Form) -> Scaling:
    squares = Magnitudes.compute_squares(form)
    units = variable_units(form, squares)
    if form.soft.any() and not form.rhs.any() and not form.below_identity:
        # Only the squares give the variables a size: where they balance the linear cost.
        units = units * np.median(scale_by_units(form, squares, units).form.softness[form.soft])
    return scale_by_units(form, squares, units)


def scale_by_units(
    form: Form, squares: Magnitudes, units: Array, is_distant: Array | bool = False
) -> Scaling:
    """Gives every constraint norm one, or if ``is_distant``, a right-hand side of one."""
    norms = np.sqrt(squares.row_sums(units))
    # A row without coefficients says 0 = b, and is measured against b.
    rows = 1 / first_positive(np.where(is_distant, 0.0, norms[:-1]), np.abs(form.rhs))
    # Without a linear cost, the gradient of the squares at the origin sets the scale.
    pull = (form.rhs * norms[:-1])[form.soft] / form.softness[form.soft]
    cost = 1 / float(first_positive(norms[-1], np.linalg.norm(pull)))
    diagonal, scalars = np.sqrt(units[: form.order]), units[form.order :]
    scaled = form.scaled(np.append(rows, cost), diagonal, scalars)
    return Scaling(scaled, rows, cost, diagonal, scalars, float(norms[-1] > 0 or form.soft.any()))
