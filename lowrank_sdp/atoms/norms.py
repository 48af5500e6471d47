"""The norm, the dual norm and shrinkage, which follow from any atomic set."""

import warnings
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.measurement import MeasurementOperator
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import AtomicSet
from lowrank_sdp.atoms.recovery import recover, validate_family
from lowrank_sdp.atoms.result import Recovery
from lowrank_sdp.atoms.theta import Relaxation, ThetaBody
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.model.solution import Status


def norm(x: Any, atoms: AtomicSet | ThetaBody, tol: float = 1e-6) -> float:
    """Compute the atomic norm: the minimum Σ|c| with x = Σ c·a.

    Parameters
    ----------
    x : array
    atoms : AtomicSet or ThetaBody
        A grid or an approximate search gives an upper bound, and a theta body a lower bound.
    tol : float, default=1e-6
        The relative accuracy.

    Returns
    -------
    float
        Infinite if no combination of the atoms equals x.
    """
    result = recover(None, numbers(x, "x", True), atoms, tol=tol)
    warn_unless_converged(result)
    return result.objective


def dual_norm(v: Any, atoms: AtomicSet | ThetaBody) -> float:
    """Compute the maximum of ⟨v,a⟩ over the atoms, or of |⟨v,a⟩| if weights are signed.

    Parameters
    ----------
    v : array
    atoms : AtomicSet or ThetaBody

    Returns
    -------
    float
    """
    v = np.atleast_1d(numbers(v, "v", True))
    measurement = MeasurementOperator(None, v, atoms.shape)
    if isinstance(atoms, ThetaBody):
        return atoms.dual_norm(v)
    validate_family(atoms)
    atoms.validate_size(v.size)
    return PenalizedProblem(
        atoms, measurement, v.ravel(), 0.0, np.random.default_rng(0)
    ).compute_max_alpha()


def shrink(v: Any, atoms: AtomicSet | ThetaBody, alpha: float, tol: float = 1e-8) -> Array:
    """Evaluate the proximal map: v minus its projection on the dual ball of radius ``alpha``.

    Parameters
    ----------
    v : array
    atoms : AtomicSet or ThetaBody
    alpha : float
        The weight of the norm.
    tol : float, default=1e-8
        The tolerance on the relative duality gap.

    Returns
    -------
    array with the shape of v
        The x that minimizes ½‖v − x‖² + alpha·‖x‖.
    """
    v = numbers(v, "v", True)
    if alpha == 0:
        return v.copy()
    result = recover(None, v, atoms, alpha, tol=tol)
    warn_unless_converged(result)
    return result.signal.reshape(v.shape)


def warn_unless_converged(result: Recovery | Relaxation) -> None:
    """Emit a ConvergenceWarning, for callers that return a value without its status."""
    is_conclusive = result.status in (Status.OPTIMAL, Status.INFEASIBLE)
    if not (is_conclusive or (isinstance(result, Recovery) and result.converged)):
        message = f"The relative gap is {result.gap:.2g}. {result.message}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
