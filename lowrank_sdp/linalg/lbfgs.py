"""Limited-memory BFGS (Nocedal and Wright, *Numerical Optimization*, Algorithm 7.5).

scipy's L-BFGS-B takes no preconditioner and alternates between two BLAS thread pools.
"""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

Objective = Callable[[Array], tuple[float, Array]]

_SUFFICIENT_DECREASE = 1e-4
_CURVATURE = 0.9
_MAX_TRIALS = 30


class Iterate(NamedTuple):
    x: Array
    value: float
    gradient: Array
    n_iter: int


class _Pair(NamedTuple):
    step: Array
    gradient_change: Array
    curvature: float


def minimize(
    objective: Objective,
    start: Array,
    *,
    precondition: Callable[[Array], Array] = lambda gradient: gradient,
    tol: float = 1e-9,
    max_iter: int = 200,
    memory: int = 8,
    first_step: float = 1.0,
    stop: Callable[[Iterate], bool] | None = None,
) -> Iterate:
    """Minimise ``objective(x) -> (value, gradient)`` over real or complex arrays of any shape.

    ``precondition`` approximates the inverse Hessian up to a factor, guessed at ``first_step``.
    Ends when a step lowers the value by at most ``tol`` of its size, or ``stop`` says so.
    """
    current = Iterate(start, *objective(start), 0)
    pairs: deque[_Pair] = deque(maxlen=memory)
    scale = first_step
    while current.n_iter < max_iter and not (stop and stop(current)):
        direction = _direction(current.gradient, pairs, precondition, scale)
        following = _line_search(objective, current, direction)
        if following is None:
            break
        step, change = following.x - current.x, following.gradient - current.gradient
        if (curvature := inner(step, change)) > 0:
            pairs.append(_Pair(step, change, curvature))
            scale = curvature / inner(change, precondition(change))
        decrease, current = current.value - following.value, following
        if decrease <= tol * abs(current.value):
            break
    return current


def _direction(
    gradient: Array, pairs: deque[_Pair], precondition: Callable[[Array], Array], scale: float
) -> Array:
    direction, weights = -gradient, []
    for step, change, curvature in reversed(pairs):
        weights.append(inner(step, direction) / curvature)
        direction -= weights[-1] * change
    direction = scale * precondition(direction)
    for (step, change, curvature), weight in zip(pairs, reversed(weights), strict=True):
        direction += (weight - inner(change, direction) / curvature) * step
    return direction


def _line_search(objective: Objective, current: Iterate, direction: Array) -> Iterate | None:
    """A step that meets the weak Wolfe conditions, else the last that made progress, else None."""
    slope = inner(current.gradient, direction)
    if not slope < 0:
        return None
    short, long, length, best = 0.0, np.inf, 1.0, None
    for _ in range(_MAX_TRIALS):
        x = current.x + length * direction
        trial = Iterate(x, *objective(x), current.n_iter + 1)
        if trial.value <= current.value + _SUFFICIENT_DECREASE * length * slope:
            best, short = trial, length
            if inner(trial.gradient, direction) >= _CURVATURE * slope:
                break
        else:
            long = length
        length = 4 * length if long == np.inf else short + 0.3 * (long - short)
    return best
