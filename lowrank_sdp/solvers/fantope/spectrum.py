"""The Fantope {0 ≼ X ≼ I, low ≤ tr X ≤ high}, seen through the eigenvalues of a matrix W.

The X that maximises ⟨W,X⟩ − μ·‖X‖²/2 shares its eigenvectors with W, and gives the eigenvalue λ
the share clip((λ − t)/μ, 0, 1). The threshold t is the multiplier of the trace.
Eigenvalues are in descending order throughout.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.solvers.fantope.matrices import Matrices


class Trace(NamedTuple):
    """The limits on tr X. They must leave the Fantope non-empty."""

    low: float = -np.inf
    high: float = np.inf

    def binding(self, unconstrained: float) -> float | None:
        """The limit that holds the trace, if one does."""
        if unconstrained >= self.high:
            return self.high
        return self.low if unconstrained <= self.low else None


def support(eigenvalues: Array, trace: Trace) -> tuple[float, float]:
    """The maximum of ⟨W,X⟩, and the threshold: midway in the gap, where there is a choice."""
    level = trace.binding(int(np.count_nonzero(eigenvalues > 0)))
    if level is None:
        return float(np.maximum(eigenvalues, 0).sum()), 0.0
    whole, last = math.floor(level), len(eigenvalues) - 1
    above, below = eigenvalues[max(math.ceil(level) - 1, 0)], eigenvalues[min(whole, last)]
    lowest, highest = -np.inf if trace.low == level else 0.0, np.inf if trace.high == level else 0.0
    threshold = min(max((above + below) / 2, lowest), highest)
    return float(eigenvalues[:whole].sum() + (level - whole) * below), float(threshold)


def shares(eigenvalues: Array, trace: Trace, smoothing: float) -> tuple[Array, bool]:
    """The eigenvalues of the maximiser, and whether a limit holds their sum."""
    level: float | None = trace.low
    if trace.low != trace.high:
        unconstrained = _clipped(eigenvalues / smoothing)
        level = trace.binding(unconstrained.sum())
    if level is None:
        return unconstrained, False
    count = math.ceil(level)
    # Measured from the last eigenvalue that surely has a share, the threshold lies in [−1, 0].
    heights = (eigenvalues - eigenvalues[count - 1]) / smoothing
    if count == level and (count in (0, len(heights)) or heights[count] <= -1):
        return (np.arange(len(heights)) < count).astype(float), True
    near = heights[np.abs(heights) <= 1]
    kinks = np.sort(np.concatenate([near, near - 1]))[::-1]
    totals = _clipped(near - kinks[:, None]).sum(axis=1) + np.count_nonzero(heights > 1)
    return _clipped(heights - np.interp(level, totals, kinks)), True


def _clipped(values: Array) -> Array:
    return np.minimum(np.maximum(values, 0.0), 1.0)  # np.clip takes longer to begin


class Maximiser(NamedTuple):
    """X, by the eigenpairs of W."""

    eigenvalues: Array
    vectors: Array
    shares: Array
    smoothing: float
    is_held: bool  # by a limit on its trace

    def curvature_roots(self, matrices: Matrices, width: int) -> Iterator[Array]:
        """Pieces R with (Σ R·Rᵀ)ₖₗ the derivative of ⟨Aₖ,X⟩ as W moves along Aₗ (Daleckii-Krein).

        Two eigenvectors count only if their shares differ or are both fractional, so the work is
        proportional to the rank of X, or to that of I − X. A piece is for ``width`` of them.
        """
        eigenvalues, vectors, share, smoothing, is_held = self
        order, rank = len(share), int(np.count_nonzero(share))
        full = int(np.count_nonzero(share == 1))
        first, last = (0, rank) if rank <= order - full else (full, order)
        multiplicity = np.full(order, 2.0)
        multiplicity[first:last] = 1.0
        if is_held and full < rank:  # the threshold moves with the mean of the fractional ones
            loose = vectors[:, full:rank]
            drift = matrices.values(loose @ adjoint(loose))[:, None] / (rank - full)
        for start in range(first, last, width):
            rows = slice(start, min(start + width, last))
            rotated = matrices.between(vectors[:, rows], vectors)
            distances = np.maximum(np.abs(eigenvalues[rows, None] - eigenvalues), 1e-15 * smoothing)
            slopes = np.minimum(np.abs(share[rows, None] - share) / distances, 1 / smoothing)
            if (fractional := np.arange(max(start, full), min(rows.stop, rank))).size:
                slopes[fractional - start, full:rank] = 1 / smoothing
                if is_held:
                    rotated[:, fractional - start, fractional] -= drift
            rotated *= np.sqrt(multiplicity * slopes)
            yield rotated.reshape(len(rotated), -1).view(float)
