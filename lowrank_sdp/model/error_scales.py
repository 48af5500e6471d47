"""The denominators of the verifier's relative errors, on equilibrated data.

Each constraint, and each index of the dual slack, is measured against its own data and its own
terms. Where a scale must be borrowed from elsewhere, it is a minimum, so a large number (an
inactive limit, a penalty, a large block) cannot raise it. docs/certificates.md has the formulas.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.form import ZERO_OBJECTIVE_FRACTION, Form
from lowrank_sdp.model.scaling import Scaling

#: A sum below this fraction of its terms is indistinguishable from zero in double precision.
ROUNDING = 2e-14
#: Near a problem with no solution, a relative residual ε requires a point of size about 1/ε.
MAX_RESIDUAL_TIMES_SIZE = 0.02


class Scales(NamedTuple):
    magnitudes: Array  # the larger of each item's data and terms
    floor: float  # the least magnitude among the items with nonzero data
    denominators: Array  # of the relative errors
    uses_units: bool = False  # whether the user's units have raised a denominator

    @property
    def floored_magnitudes(self) -> Array:
        return np.maximum(self.magnitudes, self.floor)


def compute_magnitudes(data: Array, terms: Array) -> tuple[Array, float]:
    """The first two fields of `Scales`. A homogeneous system has no scale but the point's."""
    magnitudes, has_data = np.maximum(data, terms), data > 0
    floor = magnitudes[has_data].min() if has_data.any() else magnitudes.max(initial=0.0)
    return magnitudes, float(floor) or 1.0


def compute_scales(
    data: Array, terms: Array, units: Array, tol: float, is_strict: bool = False
) -> Scales:
    """``units`` is the value, after equilibration, of 1 in the user's units of each item."""
    (magnitudes, floor), has_data = compute_magnitudes(data, terms), data > 0
    if not has_data.any():
        return Scales(magnitudes, floor, np.full(len(data), floor))
    rounding = min(ROUNDING / tol, 1.0)
    # This floor keeps data that is rounding noise from setting the scale.
    noise_level = rounding * np.minimum(units, data.max())
    own = np.maximum(np.maximum(magnitudes, floor), noise_level)
    # A distant point has terms that dwarf the data. Half the digits of the data must survive.
    limit = np.maximum(data, data[has_data].min() / np.sqrt(tol))
    absolute = np.clip(rounding * own, noise_level, units) if is_strict else units
    denominators = np.minimum(own, np.maximum(limit, absolute))
    return Scales(magnitudes, floor, denominators, bool((denominators > limit).any()))


@dataclass(frozen=True)
class ErrorScales:
    """``is_strict`` disallows errors that are small only in the user's own units."""

    scaling: Scaling
    tol: float
    is_strict: bool = False

    @property
    def form(self) -> Form:
        return self.scaling.form

    def compute_constraint_scales(self, terms: Array) -> Scales:
        """``terms`` is the root sum of squares of the terms of each constraint at the point."""
        return compute_scales(
            np.abs(self.form.rhs), terms, self.scaling.rows, self.tol, self.is_strict
        )

    def compute_slack_scales(self, multipliers: Array) -> Scales:
        """For each index of the dual slack S, then for each scalar's slack."""
        scaling = self.scaling
        terms = scaling.compute_column_norms(np.append(multipliers, 1.0))
        units = scaling.cost * np.append(scaling.diagonal**2, scaling.scalars)
        return compute_scales(scaling.gradient_norms, terms, units, self.tol, self.is_strict)

    def compute_gap_scale(self, objective: float, bound: float, objective_size: float) -> float:
        """``objective_size`` is what the objective would be if none of its terms cancelled."""
        fraction = ROUNDING / self.tol if self.is_strict else ZERO_OBJECTIVE_FRACTION
        values = [objective, bound] if np.isfinite(bound) else [objective]
        zero_level = min(fraction, ZERO_OBJECTIVE_FRACTION) * objective_size
        return max(self.form.compute_gap_scale(value, zero_level) for value in values) or 1e-300

    def compute_objective_size(self, variable_sizes: Array, size_floor: float) -> float:
        """The floor applies where every variable with a cost vanishes."""
        total = float(self.scaling.gradient_norms @ variable_sizes)
        return max(total, self.least_gradient_norm * size_floor)

    @cached_property
    def least_gradient_norm(self) -> float:
        norms = self.scaling.gradient_norms
        return float(norms[norms > ROUNDING**2].min(initial=1.0))
