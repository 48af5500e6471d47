"""A test that nearly feasible multipliers are near feasible ones.

Where nothing bounds X, a slack with an eigenvalue of −1e-9 can hide a better optimum of size 1e9.
The multipliers must then move far to become feasible. Each condition vᴴ·S·v ≥ 0 is linear in them,
so a few such cutting planes give a lower bound on that distance.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg as la

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.hermitian import to_dense
from lowrank_sdp.model.dual_bound import DualBound
from lowrank_sdp.model.error_scales import MAX_RESIDUAL_TIMES_SIZE, ROUNDING, ErrorScales
from lowrank_sdp.model.residuals import PrimalResiduals
from lowrank_sdp.model.solution import BoundKind

_MAX_ORDER, _MAX_ENTRIES = 500, 2.5e5  # of a slack to decompose, and of the cutting planes
_MAX_ROUNDS = 8
_NEARLY_ACTIVE = 1e-4  # a relative slack below it gives a cutting plane
_MARGIN = 100.0  # the distance overstates the change of the bound, and may exceed tol


class _Planes(NamedTuple):
    """normals·Δy ≥ offsets."""

    normals: Array
    offsets: Array


def compute_dual_distance(
    error_scales: ErrorScales, primal: PrimalResiduals, dual: DualBound, objective_scale: float
) -> float:
    """An error to compare with tol."""
    if dual.infeasibility * np.linalg.norm(dual.multipliers) > MAX_RESIDUAL_TIMES_SIZE:
        return np.inf
    if dual.kind != BoundKind.APPROXIMATE:
        return 0.0
    # In these units a change of multiplier is a relative change of the objective.
    units = objective_scale * _MARGIN / primal.scales.floored_magnitudes
    change, distance = np.zeros(len(units)), 0.0
    planes = _Planes(np.zeros((0, len(units))), np.zeros(0))
    for _ in range(_MAX_ROUNDS):
        normals, offsets = _list_cutting_planes(error_scales, dual.multipliers + units * change)
        if not (offsets > 0).any() or planes.normals.size + normals.size > _MAX_ENTRIES:
            break
        planes = _Planes(
            np.vstack([planes.normals, normals * units]),
            np.append(planes.offsets, offsets + normals @ (units * change)),
        )
        change, previous = _solve_least_distance(planes), distance
        distance = float(np.linalg.norm(change))
        if not 1.2 * previous < distance <= error_scales.tol:
            break
    return distance


def _list_cutting_planes(error_scales: ErrorScales, multipliers: Array) -> _Planes:
    """For the nearly active eigenvectors, scalars and signs, each relaxed by rounding error."""
    form, n = error_scales.form, error_scales.form.order
    slack, scalar_slack = form.slack(multipliers)
    magnitudes = error_scales.compute_slack_scales(multipliers).floored_magnitudes
    vectors, eigenvalues = np.zeros((n, 0)), np.zeros(0)
    if 0 < n <= _MAX_ORDER and not form.below_identity:
        diagonal = magnitudes[:n] ** -0.5
        scaled = to_dense(slack) * np.outer(diagonal, diagonal)
        eigenvalues, vectors = la.eigh(scaled, subset_by_value=(-np.inf, _NEARLY_ACTIVE))
        vectors = diagonal[:, None] * vectors
    relative_slack = scalar_slack / magnitudes[n:]
    active = np.flatnonzero(form.free | (relative_slack < _NEARLY_ACTIVE))
    signs = np.flatnonzero(form.inequality)
    if (len(eigenvalues) + 2 * len(active) + len(signs)) * form.n_rows > _MAX_ENTRIES:
        return _Planes(np.zeros((0, form.n_rows)), np.zeros(0))
    columns = form.linear[:, active].toarray().T / magnitudes[n + active, None]
    is_free = form.free[active]
    forms = [form.matrices.values(vector[:, None]) for vector in vectors.T]
    gradients = np.vstack([*forms, columns, -columns[is_free]])[:, :-1]
    values = np.concatenate([eigenvalues, relative_slack[active], -relative_slack[active][is_free]])
    sign_gradients = signs[:, None] == np.arange(form.n_rows)
    return _Planes(
        -np.vstack([gradients, sign_gradients]), np.append(-values - ROUNDING, multipliers[signs])
    )


def _solve_least_distance(planes: _Planes) -> Array:
    """The shortest feasible vector, by nonnegative least squares (Lawson and Hanson, 1974)."""
    from scipy.optimize import nnls

    norms = np.maximum(np.linalg.norm(planes.normals, axis=1), 1e-100)
    offsets = planes.offsets / norms
    unit = offsets.max()
    matrix = np.column_stack([planes.normals / norms[:, None], offsets / unit]).T
    matrix /= np.maximum(np.linalg.norm(matrix, axis=0), 1e-100)
    target = np.arange(len(matrix)) == len(matrix) - 1
    try:
        residual = matrix @ nnls(matrix, 1.0 * target)[0] - target
    except RuntimeError:  # the iteration limit
        return np.full(len(matrix) - 1, np.inf)
    # The residual vanishes exactly if the planes have no common point.
    squared_norm = residual @ residual
    if squared_norm < 1e-24:
        return np.full(len(matrix) - 1, np.inf)
    return unit * residual[:-1] / squared_norm
