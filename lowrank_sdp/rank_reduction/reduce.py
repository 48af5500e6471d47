"""The ways into the walk: from a solution, a matrix, or the weights of a combination."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint, psd_factor
from lowrank_sdp.linalg.hermitian import to_dense
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.model.blocks import Block
from lowrank_sdp.model.form import Point
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import Solution, Status
from lowrank_sdp.model.verification import point_report, scaled_dual, scaled_point, to_solution
from lowrank_sdp.model.verifier import KKTVerifier
from lowrank_sdp.rank_reduction.pipeline import extreme_point

#: A start that misses the constraints or the cone by more than this, relatively, is refused.
START_TOLERANCE = 1e-3


@one_blas_thread()
def reduce_rank(problem: Problem, start: Solution | Any) -> Solution:
    """Walk from a feasible point to an extreme point of the feasible set.

    Every equality and square keeps its value, every inequality still holds, and the objective
    gets no worse. With m rows the result has r(r+1)/2 ≤ m, or r² ≤ m if complex, summed over
    the blocks, where each non-zero of a vector counts one. Below the identity, r counts the
    eigenvalues strictly between 0 and 1. If the problem is unbounded the cost counts as a row.

    Parameters
    ----------
    problem : Problem
    start : Solution, or a feasible matrix X, or a list with one matrix or vector per block

    Returns
    -------
    Solution
        Verified with the multipliers of ``start``. A bare matrix has none, so its result is
        ``inaccurate``, meaning not shown to be optimal, unless the cost is zero.
    """
    if isinstance(start, Solution):
        if start.status == Status.INFEASIBLE:
            raise ValueError("start has the status 'infeasible', so it holds no feasible point.")
        point, dual = scaled_point(problem, start.factors), scaled_dual(problem, start.dual)
        verifier = KKTVerifier(problem.scaling, start.tol)
    else:
        point, dual = _factored(problem, start), np.zeros(problem.form.n_rows)
        verifier = KKTVerifier(problem.scaling, 1e-6)
    residual = verifier.compute_primal_residuals(point).residual
    if residual > max(START_TOLERANCE, verifier.tol):
        raise ValueError(f"start is not feasible: its relative violation is {residual:.2g}.")
    point = extreme_point(verifier.form, point)
    assessment = verifier.assess_point(point, dual)
    report = point_report(problem, assessment, verifier.tol)
    return to_solution(problem, report, point, dual, "reduce_rank", verifier.tol)


@one_blas_thread()
def reduce_weights(columns: Any, weights: Array, cost: Array | None = None) -> Array:
    """Carathéodory's theorem: non-negative weights with the same ``columns @ weights``, no higher
    ``cost @ weights`` (their sum by default), and linearly independent columns in use."""
    cost = np.ones(len(weights)) if cost is None else cost
    problem = Problem.from_blocks([Block(cost, columns, cone="nonnegative")], columns @ weights)
    point = extreme_point(problem.scaling.form, scaled_point(problem, (weights,)))
    return problem.scaling.unscale(point).scalars


def _factored(problem: Problem, start: Any) -> Point:
    """Factored in equilibrated units, where small eigenvalues are not lost to large ones."""
    given = [start] if len(problem.blocks) == 1 else list(start)
    arrays = [numbers(to_dense(x) if sp.issparse(x) else x, "start", True) for x in given]
    expected = [(size, size) if cone == "psd" else (size,) for cone, size in problem.blocks]
    if (shapes := [array.shape for array in arrays]) != expected:
        raise ValueError(f"start has shapes {shapes}, but the problem needs {expected}.")
    units = (problem.scaling.diagonal[span] for span in problem.form.spans)
    factors = [array if array.ndim == 1 else _factor(array, next(units)) for array in arrays]
    return scaled_point(problem, tuple(factors))


def _factor(matrix: Array, units: Array) -> Array:
    scaled = matrix / np.outer(units, units)
    factor = psd_factor(scaled)
    if np.linalg.norm(factor @ adjoint(factor) - scaled) > START_TOLERANCE * np.linalg.norm(scaled):
        raise ValueError("start is not a symmetric (or Hermitian) positive semidefinite matrix.")
    weights = np.linalg.norm(factor, axis=0) ** 2
    return units[:, None] * factor[:, weights > 1e-14 * weights.max(initial=0.0)]
