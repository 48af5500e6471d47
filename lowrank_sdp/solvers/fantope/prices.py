"""The side of the dual that has no matrix in it: the multipliers, their cost and their limits."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgesv

from lowrank_sdp.arrays import Array

_TO_BOUNDARY = 0.9  # how much of the way to zero one step may take a logarithm's argument
# One variable at a time is sure to end, but slow where hundreds must come to rest.
_MANY, _BOLD_ATTEMPTS = 4, 30


class Step(NamedTuple):
    change: Array
    scalars: Array  # the multipliers of the equations, which are the primal problem's scalars


@dataclass(frozen=True)
class Prices:
    """Variables u that give the matrices the weights ``mixing @ u + offset``, at the cost

        linear·u + Σ softness·u²/2, less Σ log u if ``logarithmic``.

    They obey ``equations @ u = totals``, and u ≥ 0 where ``signed`` is set.
    """

    mixing: Array
    linear: Array
    signed: Array
    equations: Array
    totals: Array
    offset: Array | float = 0.0
    softness: Array | float = 0.0
    logarithmic: bool = False

    @classmethod
    def on_simplex(cls, mixing: Array, linear: Array) -> "Prices":
        """The dual of maximising the least of (mixingᵀ·values + linear)."""
        count = len(linear)
        return cls(mixing, linear, np.ones(count, bool), np.ones((1, count)), np.ones(1))

    def cost(self, u: Array) -> float:
        quadratic = float(u @ (self.linear + self.softness * u / 2))
        return quadratic - np.log(u).sum() if self.logarithmic else quadratic

    def gradient(self, u: Array) -> Array:
        gradient = self.linear + self.softness * u
        return gradient - 1 / u if self.logarithmic else gradient

    def curvature(self, u: Array) -> Array | float:
        return self.softness + 1 / u**2 if self.logarithmic else self.softness

    @cached_property
    def _bordered(self) -> Array:
        """The Karush-Kuhn-Tucker matrix, but for the Hessian in its corner."""
        count, n_equations = len(self.linear), len(self.totals)
        system = np.zeros((count + n_equations,) * 2)
        system[count:, :count], system[:count, count:] = self.equations, self.equations.T
        np.fill_diagonal(system[count:, count:], -1e-16)  # equations may be dependent
        return system

    def step(self, u: Array, gradient: Array, hessian: Array, scalars: Array) -> Step:
        """The feasible change of u that minimises a quadratic model, by an active-set method."""
        count, unit = len(u), max(hessian.diagonal().max(), np.abs(gradient).max())
        system = self._bordered.copy()
        system[:count, :count] = hessian / unit
        pull = (gradient + scalars @ self.equations) / -unit
        target = np.concatenate([pull, self.totals - self.equations @ u])
        floor = np.full(len(target), -np.inf)
        np.multiply(u, -_TO_BOUNDARY if self.logarithmic else -1, floor[:count], where=self.signed)
        solution = _solve_above(system, target, floor)
        return Step(solution[:count], scalars + unit * solution[count:])


def _solve(matrix: Array, rhs: Array) -> Array:
    *_, solution, is_singular = dgesv(matrix, rhs)
    return np.linalg.lstsq(matrix, rhs)[0] if is_singular else solution


def _solve_above(system: Array, target: Array, floor: Array) -> Array:
    """z ≥ floor with system·z = target, but for a surplus in the rows where z is at its floor."""
    z, is_free, missing = np.zeros(len(target)), floor < 0, target
    for attempt in range(3 * len(z) + 10):
        moving = is_free.nonzero()[0]
        move = np.zeros(len(z))
        if moving.size:
            move[moving] = _solve(system[moving][:, moving], missing[moving])
        blocked = (z + move < floor).nonzero()[0]
        if blocked.size > _MANY and attempt < _BOLD_ATTEMPTS:
            is_free[blocked] = False
            z = np.maximum(z + move, floor)
        elif blocked.size:
            lengths = (floor - z)[blocked] / move[blocked]
            length = lengths.min()
            is_free[blocked[lengths == length]] = False
            z = np.where(is_free, np.maximum(z + length * move, floor), floor)
        else:
            z += move
        missing = target - system @ z
        if not blocked.size:
            lifted = (missing > 1e-15) & ~is_free
            if not lifted.any():
                break
            is_free |= lifted
    return z
