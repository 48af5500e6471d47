"""Riemannian trust-region steps by truncated conjugate gradients (Absil, Baker, Gallivan 2007)."""

from collections.abc import Callable

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner
from lowrank_sdp.progress import Deadline
from lowrank_sdp.solvers.factored.lagrangian import Local


class TrustRegion:
    """``smooth`` improves each trial point cheaply before it is judged."""

    def __init__(
        self, radius: float, deadline: Deadline, smooth: Callable[[Array], Array] = lambda f: f
    ) -> None:
        self.radius, self.deadline, self.smooth = radius, deadline, smooth
        self.products = 0  # with the Hessian: the measure of work done

    def step(
        self, local: Local, precondition: Callable[[Array], Array], enough: float, max_products: int
    ) -> Local:
        """The next point, or the same one with a smaller radius. The model is minimised until
        its gradient has fallen tenfold, or to ``enough``."""
        step, residual = self._minimise_model(local, precondition, enough, max_products)
        trial = local.lagrangian.at(self.smooth(local.manifold.retract(local.factor + step)))
        rounding = 1e-14 * (abs(local.value) + abs(local.values[-1])) + 1e-300
        predicted = -inner(step, local.gradient + residual) / 2
        agreement = (local.value - trial.value + rounding) / (max(predicted, 0.0) + rounding)
        length = np.sqrt(inner(step, step))
        if not agreement >= 0.25:
            self.radius = length / 4
        elif agreement > 0.75:
            self.radius = max(self.radius, 2 * length)
        return trial if agreement > 0.05 else local

    def _minimise_model(
        self, local: Local, precondition: Callable[[Array], Array], enough: float, max_products: int
    ) -> tuple[Array, Array]:
        """The step, and the model's gradient there."""
        step, residual = np.zeros_like(local.factor), local.gradient.copy()
        target = max(0.01 * inner(residual, residual), enough**2)
        direction, alignment, squared_length = np.zeros_like(step), np.inf, 0.0
        for _ in range(max_products):
            descent = local.manifold.tangent(local.factor, precondition(residual))
            previous, alignment = alignment, inner(descent, residual)
            if not alignment > 0:
                break
            direction *= alignment / previous
            direction -= descent
            image = local.hessian(direction)
            self.products += 1
            along, squared = inner(step, direction), inner(direction, direction)
            room = max(self.radius**2 - squared_length, 0.0)
            to_boundary = (np.sqrt(along**2 + squared * room) - along) / squared
            curvature = inner(direction, image)
            is_interior = curvature * to_boundary > alignment
            length = alignment / curvature if is_interior else to_boundary
            step += length * direction
            image *= length
            residual += image
            squared_length += length * (2 * along + length * squared)
            if not is_interior or inner(residual, residual) <= target or self.deadline.expired:
                break
        return step, residual
