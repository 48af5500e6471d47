"""What the verifier finds about a point, on equilibrated data."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.model.error_scales import ErrorScales, Scales
from lowrank_sdp.model.form import Form, Point


class PrimalResiduals(NamedTuple):
    values: Array  # of each constraint, then of the linear cost
    objective: float
    violations: Array
    residual: float
    scales: Scales  # of the constraints
    variable_sizes: Array  # the diagonal of X, then the absolute value of each scalar
    objective_size: float
    cost_terms: float  # the root sum of squares of the terms of the linear cost


def compute_primal_residuals(error_scales: ErrorScales, point: Point) -> PrimalResiduals:
    form = error_scales.form
    values, sizes = form.values(point), compute_variable_sizes(point)
    violations = form.violations(values)
    terms = np.sqrt(error_scales.scaling.squares.row_sums(sizes))
    scales = error_scales.compute_constraint_scales(terms[:-1])
    errors = [
        np.abs(violations / scales.denominators).max(initial=0.0),
        # The normwise residual is the stricter one where the terms are larger than the data.
        np.linalg.norm(violations) / _compute_data_norm(form, sizes),
        _compute_cone_residual(form, point, scales.floor),
    ]
    return PrimalResiduals(
        values=values,
        objective=form.objective(values),
        violations=violations,
        residual=float(np.max(errors)),
        scales=scales,
        variable_sizes=sizes,
        objective_size=error_scales.compute_objective_size(sizes, scales.floor),
        cost_terms=float(terms[-1]),
    )


def compute_variable_sizes(point: Point) -> Array:
    diagonal = np.einsum("ij,ij->i", point.factor.conj(), point.factor).real
    return np.append(diagonal, np.abs(point.scalars))


def _compute_data_norm(form: Form, variable_sizes: Array) -> float:
    """‖b‖, or the size of the point where b does not determine it."""
    norm = float(np.linalg.norm(form.rhs))
    if norm == 0 or form.below_identity:
        norm = max(norm, float(np.linalg.norm(variable_sizes)))
    return norm or 1.0


def _compute_cone_residual(form: Form, point: Point, scale: float) -> float:
    """X ≽ 0 holds by construction, which leaves x ≥ 0 and X ≼ I."""
    residual = -point.scalars[~form.free].min(initial=0.0) / scale
    if form.below_identity:
        grams = (adjoint(point.factor[span]) @ point.factor[span] for span in form.spans)
        excesses = (np.linalg.eigvalsh(gram).max(initial=0.0) - 1 for gram in grams)
        residual = max([residual, *excesses])
    return float(residual)
