"""Verification of the certificates of infeasibility and of unboundedness.

A certificate with a residual excludes only the points, or the multipliers, up to some size. It is
accepted if that size is far beyond the data's, and is then labelled `approximate`.
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.eigenvalue_bounds import least_eigenvalue_bound
from lowrank_sdp.linalg.hermitian import scale_symmetrically
from lowrank_sdp.linalg.ky_fan import negative_sum_bound
from lowrank_sdp.model.diagonal_rows import trace_bound
from lowrank_sdp.model.dual_bound import (
    compute_scalar_infeasibility,
    project_multipliers,
    select_bound_kind,
)
from lowrank_sdp.model.error_scales import ROUNDING
from lowrank_sdp.model.form import Point
from lowrank_sdp.model.residuals import compute_variable_sizes
from lowrank_sdp.model.scaling import Scaling
from lowrank_sdp.model.solution import BoundKind
from lowrank_sdp.progress import Deadline

#: A certificate must exclude all sizes up to the inverse of this, relative to the data,
RAY_TOLERANCE = 1e-12
#: or of this, if its margin is so small that the remaining residual is rounding error.
MAX_RAY_TOLERANCE = 1e-8
_BACKWARD_FRACTION = 1e-7  # of the relative margin
_MIN_MARGIN = 1e-12  # relative to the terms that it is the sum of


class Evidence(NamedTuple):
    kind: BoundKind
    failure_probability: float = 0.0


def verify_farkas_certificate(
    scaling: Scaling, multipliers: Array, rng: np.random.Generator, deadline: Deadline
) -> Evidence | None:
    """A feasible point has b·y ≤ −⟨S,X⟩ − s·x, where the slacks are taken without the cost."""
    form, n = scaling.form, scaling.form.order
    multipliers = np.where(form.soft, 0.0, project_multipliers(form, multipliers))
    margin, terms = float(form.rhs @ multipliers), float(np.abs(form.rhs) @ np.abs(multipliers))
    if not margin > _MIN_MARGIN * terms:
        return None
    slack, scalar_slack = form.slack(multipliers, cost_weight=0.0)
    data_size = float(np.linalg.norm(form.rhs[multipliers != 0]))
    size_limit = data_size / _select_ray_tolerance(margin / data_size / np.linalg.norm(multipliers))
    infeasibility = compute_scalar_infeasibility(form, scalar_slack)
    scalar_limits = np.maximum(scaling.ceilings.limit[n:], 0.0)
    margin -= infeasibility @ np.minimum(scalar_limits, size_limit)
    scalars_proved = bool(((infeasibility == 0) | (scalar_limits <= size_limit)).all())
    if form.below_identity:
        least = negative_sum_bound(slack, form.origin().factor, margin / 4, rng)
        is_valid = margin + least.value > _MIN_MARGIN * np.linalg.norm(multipliers)
        kind = select_bound_kind(scalars_proved, least.failure_probability)
        return Evidence(kind, least.failure_probability) if is_valid else None
    trace = trace_bound(scaling.ceilings, slice(n))
    target = -0.5 * margin / max(min(trace, size_limit), 1e-30)
    least = least_eigenvalue_bound(slack, (target,), rng, deadline, require_finite_bound=False)
    if not (margin > 0 and least.value >= target):
        return None
    # The size limit depends on the units, so each unbounded variable is also held to its own terms.
    slack_terms = scaling.compute_column_norms(np.append(multipliers, 0.0))
    tolerance = _select_backward_tolerance(margin / terms)
    is_scalar_valid = (infeasibility <= tolerance * slack_terms[n:]) | (scalar_limits <= size_limit)
    if not is_scalar_valid.all():
        return None
    is_proved = scalars_proved
    if trace > size_limit:
        scaled = _normalize_slack(scaling, multipliers, slack, slack_terms[:n])
        least = least_eigenvalue_bound(
            scaled, (ROUNDING, -tolerance), rng, deadline, require_finite_bound=False
        )
        if not least.value >= -tolerance:
            return None
        is_proved &= bool(least.value >= ROUNDING)
    kind = select_bound_kind(is_proved, least.failure_probability)
    return Evidence(kind, least.failure_probability)


def _normalize_slack(
    scaling: Scaling, multipliers: Array, slack: MatrixLike, row_terms: Array
) -> MatrixLike:
    """S with each index divided by the terms of its diagonal entry, and 1 where it has no term.

    A zero diagonal entry beside a small off-diagonal one is then indefinite in any units.
    """
    squared_terms = scaling.squares.matrices.combine(np.append(multipliers, 0.0) ** 2)
    diagonal_terms = np.sqrt(squared_terms.diagonal())  # NaN for an implicit matrix
    diagonal_terms = np.where(np.isnan(diagonal_terms), row_terms, diagonal_terms)
    diagonal_terms = np.maximum(diagonal_terms, _BACKWARD_FRACTION * row_terms)
    has_terms = row_terms > 0
    return scale_symmetrically(slack, np.where(has_terms, diagonal_terms, 1.0) ** -0.5, ~has_terms)


def verify_recession_direction(scaling: Scaling, ray: Point) -> Evidence | None:
    """Whether D ≽ 0 has ⟨C,D⟩ < 0, A_eq(D) = 0 and A_ub(D) ≤ 0."""
    form = scaling.form
    if (ray.scalars[~form.free] < 0).any() or (form.below_identity and ray.factor.any()):
        return None
    values, sizes = form.values(ray), compute_variable_sizes(ray)
    violations = np.where(form.inequality, np.maximum(values[:-1], 0), values[:-1])
    decrease, terms = -values[-1], float(scaling.cost_norms @ sizes)
    if not decrease > _MIN_MARGIN * terms:
        return None
    data_size = np.linalg.norm(scaling.cost_norms[sizes > 0])
    size_limit = data_size / _select_ray_tolerance(decrease / data_size / sizes.sum())
    if not np.linalg.norm(violations) * size_limit <= decrease:
        return None
    constraint_terms = np.sqrt(scaling.squares.row_sums(sizes))[:-1]
    if not (
        np.abs(violations) <= _select_backward_tolerance(decrease / terms) * constraint_terms
    ).all():
        return None
    return Evidence(BoundKind.APPROXIMATE if violations.any() else BoundKind.PROVED)


def _select_backward_tolerance(relative_margin: float) -> float:
    """The relative change of the coefficients that may be needed to make a certificate exact."""
    return max(_BACKWARD_FRACTION * min(relative_margin, 1.0), ROUNDING)


def _select_ray_tolerance(relative_margin: float) -> float:
    return float(np.clip(ROUNDING / 2 / relative_margin, RAY_TOLERANCE, MAX_RAY_TOLERANCE))
