"""Stress, the loss on the edge lengths of a layout, and its local minimization."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.geometry import centered
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.lbfgs import Iterate, Objective, minimize

_STALL_WINDOW = 4  # one short L-BFGS step does not indicate convergence


@dataclass(frozen=True)
class Stress:
    """Σₑ ρ(weightₑ·uₑ²) − stretch·Σᵢ‖xᵢ − x̄‖², as a function of the points x.

    The residual u is ‖xᵢ − xⱼ‖ − d, or ‖xᵢ − xⱼ‖² − d² if ``squared``. ρ(s) is s, or with a finite
    ``cutoff`` c the Cauchy loss c²·log(1 + s/c²).
    """

    graph: DistanceGraph
    weight: Array
    cutoff: float = np.inf
    squared: bool = False
    stretch: float = 0.0

    @cached_property
    def _edges(self) -> tuple[Array, ...]:
        graph = self.graph
        return graph.i.astype(np.uint32), graph.j.astype(np.uint32), graph.distance, self.weight

    def __call__(self, points: Array) -> tuple[float, Array]:
        points, gradient = np.ascontiguousarray(points), np.zeros(points.shape)
        axes = (0,) * min(points.shape[1], 4)
        value = _evaluate_stress(
            points, gradient, axes, *self._edges, self.cutoff**-2.0, self.squared
        )
        if self.stretch:
            offsets = centered(points)
            value -= self.stretch * np.vdot(offsets, offsets)
            gradient -= 2 * self.stretch * offsets
        return value, gradient


def minimize_stress(
    objective: Objective,
    start: Array,
    precondition: Callable[[Array], Array],
    *,
    max_iter: int,
    tol: float = 0.0,
    negligible: float = 0.0,
) -> Iterate:
    """L-BFGS until a few steps together gain at most ``negligible`` plus ``tol`` of the value."""
    recent: deque[float] = deque(maxlen=_STALL_WINDOW + 1)

    def has_stalled(current: Iterate) -> bool:
        recent.append(current.value)
        gain = recent[0] - current.value
        return len(recent) > _STALL_WINDOW and gain <= negligible + tol * abs(current.value)

    return minimize(
        objective,
        np.ascontiguousarray(start),
        precondition=precondition,
        tol=0.0,
        max_iter=max_iter,
        memory=6,
        first_step=0.5,  # with the Laplacian's inverse, this is the step of SMACOF
        stop=has_stalled,
    )


@kernel
def _evaluate_stress(
    points: Array,
    gradient: Array,
    axes: tuple[int, ...],
    i: Array,
    j: Array,
    distance: Array,
    weight: Array,
    inverse_squared_cutoff: float,
    squared: bool,
) -> float:
    # A tuple's length is known to the compiler, which then unrolls the loops over few axes.
    dimension = len(axes) if len(axes) < 4 else points.shape[1]
    total, product = 0.0, 1.0
    for e in range(len(distance)):
        a, b, square = i[e], j[e], 1e-300
        for axis in range(dimension):
            square += (points[a, axis] - points[b, axis]) ** 2
        if squared:
            residual = square - distance[e] ** 2
            force_factor = 4 * weight[e] * residual
        else:
            length = np.sqrt(square)
            residual = length - distance[e]
            force_factor = 2 * weight[e] * residual / length
        if inverse_squared_cutoff > 0:
            # One logarithm serves many edges.
            factor = 1 + inverse_squared_cutoff * weight[e] * residual**2
            force_factor /= factor
            product *= factor
            if product > 1e100:
                total, product = total + np.log(product) / inverse_squared_cutoff, 1.0
        else:
            total += weight[e] * residual**2
        for axis in range(dimension):
            force = force_factor * (points[a, axis] - points[b, axis])
            gradient[a, axis] += force
            gradient[b, axis] -= force
    return total + np.log(product) / inverse_squared_cutoff if inverse_squared_cutoff > 0 else total
