"""The corrective step for sparse vectors and groups: coordinate descent on a working set.

Minimizes ½‖y − Ax‖² + α·Σ‖x_g‖ over disjoint groups g of real columns, with Anderson acceleration
(Bertrand and Massias, *Anderson acceleration of coordinate descent*, 2021).
"""

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.atoms.problem import PenalizedProblem, ResidualState
from lowrank_sdp.linalg.anderson import Anderson
from lowrank_sdp.linalg.jit import kernel

_MIN_SWEEPS, _MAX_SWEEPS = 3, 10  # between two checks of the gap
_CHECK_COST = 100_000  # the overhead of a gap check, in matrix entries of a sweep
_TOLERANCE_PER_VIOLATION = 1e-2
_OBJECTIVE_RESOLUTION = 1e-13
_NEWTON_STEPS = 30

#: CSC data, row indices (empty for dense columns), and column pointers.
Columns = tuple[Array, Array, Array]


def select_tolerance(
    problem: PenalizedProblem, bound: float, has_new_atoms: bool, tol: float
) -> float:
    """The tolerance for the working set, which is loose while the support is incomplete."""
    return max(
        0.3 * tol, _TOLERANCE_PER_VIOLATION * min(bound / problem.alpha - 1, 1) * has_new_atoms
    )


def run_block_descent(
    problem: PenalizedProblem,
    matrix: MatrixLike,
    group_offsets: Array,
    start: Array,
    tol: float,
    max_checks: int,
) -> tuple[Array, bool]:
    """Return x and whether its relative gap reached ``tol``. Offsets delimit the groups."""
    columns = _pack_columns(matrix)
    count = len(start)
    signed = bool(problem.atoms.signed)
    sweeps = min(max(_CHECK_COST // (len(columns[0]) + 1), _MIN_SWEEPS), _MAX_SWEEPS)
    curvatures = _bound_curvatures(columns, group_offsets, np.zeros(len(problem.y)))
    # The residual is affine in x, so it is extrapolated with it.
    point = np.concatenate([start, problem.y - matrix @ start])
    anderson, best, min_objective = Anderson(point), point, np.inf
    for _ in range(max_checks):
        swept = point.copy()
        x, residual = swept[:count], swept[count:]
        _sweep_groups(
            columns, group_offsets, curvatures, x, residual, problem.alpha, signed, sweeps
        )
        state = ResidualState(
            residual, *_compute_norms(columns, group_offsets, x, residual, signed)
        )
        if problem.compute_gap(state) <= tol:
            return x, True
        if (objective := problem.compute_objective(residual, state.l1_norm)) <= min_objective * (
            1 + _OBJECTIVE_RESOLUTION
        ):
            best = swept
            min_objective = objective
            point = anderson.step(point, swept - point)
        else:  # the extrapolation overshot
            anderson, point = Anderson(point), best
    return best[:count], False


def _pack_columns(matrix: MatrixLike) -> Columns:
    if sp.issparse(matrix):
        return matrix.data, matrix.indices.astype(np.uint32), matrix.indptr.astype(np.int64)
    height, width = matrix.shape
    return matrix.ravel(order="F"), np.zeros(0, np.uint32), height * np.arange(width + 1)


@kernel
def _sweep_groups(
    columns: Columns,
    group_offsets: Array,
    curvatures: Array,
    x: Array,
    residual: Array,
    alpha: float,
    signed: bool,
    sweeps: int,
) -> None:
    """Proximal steps on each group in turn."""
    targets = np.empty(len(x))
    for _ in range(sweeps):
        for g in range(len(group_offsets) - 1):
            squared_norm = 0.0
            for j in range(group_offsets[g], group_offsets[g + 1]):
                targets[j] = curvatures[j] * x[j] + _dot_column(columns, j, residual)
                if signed or targets[j] > 0:
                    squared_norm += targets[j] ** 2
            length = 0.0
            if np.sqrt(squared_norm) > alpha:
                length = _solve_group_norm(
                    targets, curvatures, group_offsets[g], group_offsets[g + 1], alpha
                )
            for j in range(group_offsets[g], group_offsets[g + 1]):
                new = targets[j] * length / (curvatures[j] * length + alpha)
                if new != x[j]:
                    _add_column(columns, j, x[j] - new, residual)
                    x[j] = new


@kernel
def _solve_group_norm(
    targets: Array, curvatures: Array, first: int, stop: int, alpha: float
) -> float:
    """The r with Σ (target / (curvature·r + α))² = 1. Newton's method converges from r = 0."""
    length = 0.0
    for _ in range(_NEWTON_STEPS if stop > first + 1 else 1):
        total, slope = 0.0, 0.0
        for j in range(first, stop):
            divisor = curvatures[j] * length + alpha
            total += (targets[j] / divisor) ** 2
            slope += (targets[j] / divisor) ** 2 * curvatures[j] / divisor
        step = (np.sqrt(total) - 1) * total / slope
        length += step
        if step <= 1e-8 * length:
            break
    return length


@kernel
def _compute_norms(
    columns: Columns, group_offsets: Array, x: Array, residual: Array, signed: bool
) -> tuple[float, float]:
    """Σ‖x_g‖, and the dual norm of Aᵀ·residual."""
    l1_norm, dual_norm = 0.0, 0.0
    for g in range(len(group_offsets) - 1):
        length, squared_norm = 0.0, 0.0
        for j in range(group_offsets[g], group_offsets[g + 1]):
            slope = _dot_column(columns, j, residual)
            length += x[j] ** 2
            if signed or slope > 0:
                squared_norm += slope**2
        l1_norm = l1_norm + np.sqrt(length)
        dual_norm = max(dual_norm, np.sqrt(squared_norm))
    return l1_norm, dual_norm


@kernel
def _bound_curvatures(columns: Columns, group_offsets: Array, zeros: Array) -> Array:
    """A diagonal above each group's Gram matrix, by Gershgorin's theorem on the cosines."""
    norms, bounds = np.empty(group_offsets[-1]), np.zeros(group_offsets[-1])
    for g in range(len(group_offsets) - 1):
        for j in range(group_offsets[g], group_offsets[g + 1]):
            _add_column(columns, j, 1.0, zeros)
            norms[j] = np.sqrt(abs(_dot_column(columns, j, zeros)))
            bounds[j] += norms[j] ** 2
            for k in range(group_offsets[g], j):
                product = abs(_dot_column(columns, k, zeros))
                if product > 0 and norms[j] > 0 and norms[k] > 0:
                    bounds[j] += product * norms[j] / norms[k]
                    bounds[k] += product * norms[k] / norms[j]
            _add_column(columns, j, -1.0, zeros)
    return bounds


@kernel
def _dot_column(columns: Columns, j: int, vector: Array) -> float:
    values, rows, bounds = columns
    first = np.uint64(bounds[j])
    count = np.uint64(bounds[j + 1] - bounds[j])
    total = 0.0
    if len(rows):
        for k in range(count):
            total += values[first + k] * vector[rows[first + k]]
    else:
        for k in range(count):
            total += values[first + k] * vector[k]
    return total


@kernel
def _add_column(columns: Columns, j: int, weight: float, vector: Array) -> None:
    values, rows, bounds = columns
    first, count = np.uint64(bounds[j]), np.uint64(bounds[j + 1] - bounds[j])
    if len(rows):
        for k in range(count):
            vector[rows[first + k]] += weight * values[first + k]
    else:
        for k in range(count):
            vector[k] += weight * values[first + k]
