"""The S-lemma, as a consequence of rank reduction.

Minimise ⟨B,X⟩ over X ≽ 0 with tr X = 1 and ⟨A,X⟩ ≥ 0. Two constraints leave an optimum of rank
one, a counterexample if its value is negative. Otherwise the dual gives λ ≥ 0 with B − λ·A ≽ 0.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint, hermitian_part, inner, principal_columns
from lowrank_sdp.linalg.hermitian import to_dense
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.inputs import order_of, stack_of
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.parameters import fraction
from lowrank_sdp.solvers.driver import solve

_ROUNDING = 1e-14  # an eigenvalue of A this small, for each √n, counts as zero
_BALANCING_SWEEPS = 30
_ROUGH = 1e-4


@dataclass(frozen=True)
class Implication:
    """Whether xᴴAx ≥ 0 implies xᴴBx ≥ 0, with the evidence. True in an ``if`` where it does.

    Attributes
    ----------
    holds : bool
    multiplier : float or None
        If it holds, λ ≥ 0 with B − λ·A ≽ 0. None only where no x has xᴴAx > 0 and no λ exists.
    counterexample : array or None
        If it fails, a unit vector with xᴴAx ≥ 0, up to rounding, and xᴴBx < 0.
    """

    holds: bool
    multiplier: float | None = None
    counterexample: Array | None = None

    def __bool__(self) -> bool:
        return self.holds


@one_blas_thread()
def s_lemma(A: Any, B: Any, tol: float = 1e-9) -> Implication:
    """Decide whether xᴴAx ≥ 0 implies xᴴBx ≥ 0.

    Parameters
    ----------
    A, B : real symmetric or complex Hermitian matrices, dense or sparse
    tol : float
        An implication that fails by less than this share of B counts as holding. It is judged
        after balancing, so the units of A, of B and of each coordinate do not matter.

    Examples
    --------
    >>> s_lemma([[1, 0], [0, -1]], [[2, 0], [0, -1]]).holds
    True
    >>> s_lemma([[1, 0], [0, -1]], [[1, 0], [0, -2]]).counterexample.round(4) ** 2 > 0.49
    array([ True,  True])
    """
    order = order_of(A, "A")
    if order_of(B, "B") != order:
        raise ValueError(f"A is {order} × {order}, but B has shape {np.shape(B)}.")
    require_memory(200 * order**2, f"s_lemma at order {order}")
    A, B = (
        to_dense(stack_of([m], order, name).combine(np.ones(1))) for m, name in [(A, "A"), (B, "B")]
    )
    units = _balancing_units(A, B)
    A, B = (matrix * np.outer(units, units) for matrix in (A, B))
    size_a, size_b = (float(np.linalg.norm(matrix)) or 1.0 for matrix in (A, B))
    found = _decide(A / size_a, B / size_b, fraction("tol", tol))
    if found.counterexample is not None:
        x = units * found.counterexample
        return Implication(False, counterexample=x / np.linalg.norm(x))
    return found if not found.multiplier else Implication(True, found.multiplier * size_b / size_a)


def _balancing_units(A: Array, B: Array) -> Array:
    """Ruiz's iteration on both matrices at once, in powers of two so that it rounds nothing."""
    units = np.ones(len(A))
    for _ in range(_BALANCING_SWEEPS):
        sizes = [np.abs(matrix) * np.outer(units, units) for matrix in (A, B)]
        largest = np.max([size.max(axis=0) / (size.max() or 1.0) for size in sizes], axis=0)
        exponents = np.round(-np.log2(np.where(largest > 0, largest, 1.0)) / 2)
        if not exponents.any():
            break
        units *= 2.0**exponents
    return units


def _decide(A: Array, B: Array, tol: float) -> Implication:
    if _is_multiplier(A, B, 0.0, tol):
        return Implication(True, 0.0)
    values, vectors = np.linalg.eigh(A)
    zero = _ROUNDING * np.sqrt(len(A))
    if values[-1] <= zero:
        return _without_interior(A, B, vectors[:, values >= -zero], tol)
    # Either kind of evidence is checked here, so a rough solution settles all but close calls.
    rows = [np.eye(len(A))], [1.0], [-A], [0.0]
    for is_rough in (True, False):
        problem = Problem(B, *rows, below_identity=not is_rough)  # that engine is the finer
        solution = solve(problem, tol=_ROUGH if is_rough else max(tol / 10, 1e-12))
        multiplier = max(-float(solution.dual[1]), 0.0)
        if _is_multiplier(A, B, multiplier, tol):
            return Implication(True, multiplier)
        if solution.rank:
            x = _made_feasible(A, principal_columns(solution.factor)[0][:, 0], vectors[:, -1])
            if inner(x, B @ x) < -tol * is_rough:
                return Implication(False, counterexample=x)
    if _is_multiplier(A, B, multiplier, 2 * tol):
        return Implication(True, multiplier)
    raise ArithmeticError(f"Neither a multiplier nor a counterexample was found; raise tol={tol}.")


def _is_multiplier(A: Array, B: Array, multiplier: float, tol: float) -> bool:
    return bool(np.linalg.eigvalsh(B - multiplier * A)[0] >= -tol)


def _made_feasible(A: Array, x: Array, interior: Array) -> Array:
    """x, moved towards a vector with positive form just far enough that xᴴAx ≥ 0."""
    if (deficit := -inner(x, A @ x)) <= 0:
        return x
    cross = np.vdot(interior, A @ x)
    length = deficit / (
        abs(cross) + np.sqrt(abs(cross) ** 2 + deficit * inner(interior, A @ interior))
    )
    return x + length * (cross / abs(cross) if cross else 1.0) * interior


def _without_interior(A: Array, B: Array, null: Array, tol: float) -> Implication:
    """A ≼ 0, so the premise holds on its null space alone and there may be no multiplier."""
    values, vectors = np.linalg.eigh(hermitian_part(adjoint(null) @ B @ null))
    if values.size and values[0] < -tol:
        return Implication(False, counterexample=null @ vectors[:, 0])
    # B − λ·A ≽ 0 must annihilate each x with xᴴBx = xᴴAx = 0, and A does so already.
    flat = null @ vectors[:, values <= _ROUNDING * np.sqrt(len(A))]
    if np.linalg.norm(B @ flat) > np.sqrt(tol):
        return Implication(True)
    return Implication(
        True, next((m for m in 4.0 ** np.arange(27) if _is_multiplier(A, B, m, tol)), None)
    )
