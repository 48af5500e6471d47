"""The result of `recover`."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.protocol import AtomicSet
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.solution import BoundKind, Status

_MEMORY_ADVICE = "Use weights and parameters."


@dataclass(frozen=True, kw_only=True)
class Recovery:
    """A combination of atoms, and the evidence that it is optimal.

    Attributes
    ----------
    status : Status
        ``optimal`` only with a certificate, so never if the family's search is approximate.
    message : str
        The reason for the status.
    converged : bool
        Whether ``gap``, and in the exact form ``residual``, are within ``tol``. For tensors
        and cut matrices a ``gap`` of 1e-3 is enough.
    objective, bound : float
        The objective value, and the lower bound from the dual vector.
    bound_kind : BoundKind
        ``approximate`` if the search can miss an atom: ``bound`` and ``gap`` are then estimates.
    failure_probability : float
        The probability that a ``probabilistic`` bound is wrong.
    gap : float
        The distance between ``objective`` and ``bound``, relative to the larger.
    norm : float
        Σ|weights|.
    residual : float
        ‖y − Φx‖ / ‖y‖. In the exact form, the rows of Φ are equilibrated first.
    method : str
        The solver that was used.
    n_iter : int
        Its number of iterations.
    weights : array of shape (k,)
        In descending order of magnitude.
    parameters : array with k rows
        Each atom in its family's terms: an index, a frequency, a permutation, its factors.
    dual : array
        The dual vector q. If infeasible, ⟨q,y⟩ > 0 and the dual norm of Φᴴq is zero.
    family : AtomicSet
    shape : tuple of int
        The shape of the signal.
    """

    status: Status
    message: str
    converged: bool
    objective: float
    bound: float
    bound_kind: BoundKind
    failure_probability: float
    gap: float
    norm: float
    residual: float
    method: str
    n_iter: int
    weights: Array = field(repr=False)
    parameters: Array = field(repr=False)
    dual: Array = field(repr=False)
    family: AtomicSet = field(repr=False)
    shape: tuple[int, ...] = field(repr=False)

    @property
    def certified(self) -> bool:
        return self.status == Status.OPTIMAL and self.bound_kind != BoundKind.APPROXIMATE

    @cached_property
    def signal(self) -> Array:
        """x as a dense array, computed on first access."""
        require_memory(8.0 * math.prod(self.shape), "The dense signal", _MEMORY_ADVICE)
        if not len(self.weights):
            return np.zeros(self.shape)
        return self.family.combine(self.parameters, self.weights).reshape(self.shape)

    @cached_property
    def atoms(self) -> Array:
        """The atoms as a dense array with k rows, computed on first access."""
        require_memory(
            16.0 * math.prod(self.shape) * len(self.weights), "An array of atoms", _MEMORY_ADVICE
        )
        signals = [self.family.combine(row[None], np.ones(1)) for row in self.parameters]
        return np.reshape(signals, (len(signals), *self.shape))
