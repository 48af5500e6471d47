"""Anderson acceleration of a fixed-point iteration (type II; Walker and Ni, 2011)."""

import numpy as np

from lowrank_sdp.arrays import Array

_GROWTH = 1.0  # an extrapolation that multiplies the squared residual by more is taken back


class Anderson:
    """Proposes iterates for x ← x + residual(x), from the last ``memory`` steps.

    Points are real vectors. The history takes 2·``memory`` of them.
    """

    def __init__(self, start: Array, memory: int = 8) -> None:
        self._residual_changes = np.empty((memory, len(start)), start.dtype)
        self._image_changes = np.empty_like(self._residual_changes)
        self._gram = np.zeros((memory, memory))
        self._ridge = 10 * float(np.finfo(start.dtype).eps) + 1e-10
        self._count = 0
        self._last: tuple[Array, Array, float] | None = None

    def step(self, point: Array, residual: Array) -> Array:
        """The next point to try. ``residual`` is kept, and must not be changed afterwards."""
        image, size = point + residual, float(residual @ residual)
        last, self._last = self._last, (image, residual, size)
        if last is None:
            return image
        last_image, last_residual, last_size = last
        if self._count and not size <= _GROWTH * last_size:
            self._count, self._last = 0, None
            return last_image
        slot = self._count % len(self._gram)
        np.subtract(residual, last_residual, out=self._residual_changes[slot])
        np.subtract(image, last_image, out=self._image_changes[slot])
        self._count += 1
        used = min(self._count, len(self._gram))
        changes, gram = self._residual_changes[:used], self._gram[:used, :used]
        gram[slot] = gram[:, slot] = changes @ changes[slot]
        ridge = self._ridge * (np.trace(gram) + size) + np.finfo(float).tiny
        weights = np.linalg.solve(gram + ridge * np.eye(used), changes @ residual)
        return image - weights.astype(point.dtype) @ self._image_changes[:used]
