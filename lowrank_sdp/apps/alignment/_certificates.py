"""Upper bounds on the alignment objective, from dual points of the relaxation.

Append any matrices Wₖ, one per frequency, to the rows' spectra as additional channels. This cannot
decrease the objective at any shifts, and the result is at most the sum over pairs of their maximum
correlation. docs/alignment.md has the proofs.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import ShiftGrid, iterate_chunks, unshift_spectra
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint, gaussian, inner
from lowrank_sdp.linalg.lbfgs import Iterate, minimize

#: The relative gap below which a bound equals the objective up to rounding error.
CERTIFICATE_TOL = 1e-11

_MIN_RELATIVE_COST = 1e-9  # a shift of smaller relative cost may be a period of the signal
_BLOCK_ENTRIES = 2**19  # pairs times shifts stored at a time
_RANK = 8
_MARGIN = 0.003  # constraint margin, which gives finite termination
_MAX_ITER = 300
# The search stops unless the loss decreases by this ratio over this many iterations.
_MAX_LOSS_RATIO, _STALL_WINDOW = 0.6, 8


class DualPoint(NamedTuple):
    """``factors`` has shape (frequency, row, rank)."""

    bound: float
    factors: Array | None = None


class AlignedPairs:
    """The rows aligned by ``shifts``, and the correlations of their pairs i > j."""

    def __init__(self, spectra: Array, grid: ShiftGrid, shifts: Array) -> None:
        self.grid, self.shifts, self.row_count = grid, shifts, len(spectra)
        self.aligned = unshift_spectra(spectra, shifts, grid.length)
        total = self.aligned.sum(axis=0)
        self.objective = inner(total, total)

    def compute_closed_form_bound(self) -> float:
        """A bound in time linear in the row count, which is tight in low noise.

        In the notation of the manual, ``costs[d]`` is g(d) and ``gains[i, d]`` is ηᵢ(d).
        """
        grid, mean = self.grid.unrestricted, self.aligned.mean(axis=0)
        # |mean|² minus the mean power of the residuals, at each frequency.
        total_power = np.einsum("ick,ick->k", self.aligned, self.aligned.conj()).real
        mean_power = total_power / self.row_count
        power = 2 * (np.abs(mean) ** 2).sum(axis=0) - mean_power
        overlaps = grid.synthesize_correlations(np.array([power, np.maximum(power, 0)], complex))
        costs, metric = overlaps[:, :1] - overlaps[:, 1:]
        is_metric = metric.min() > _MIN_RELATIVE_COST * metric.max()
        max_gains, gain_ratios = np.full(grid.length - 1, -np.inf), np.full(self.row_count, np.inf)
        for chunk in iterate_chunks(self.row_count, grid.length):
            gains = grid.correlate(self.aligned[chunk] - mean, mean)
            gains = gains[:, 1:] - gains[:, :1]
            max_gains = np.maximum(max_gains, gains.max(axis=0))
            if is_metric:
                gain_ratios[chunk] = ((gains + (metric - costs) / 2) / metric).max(axis=1)
        if gain_ratios.max() + gain_ratios.mean() <= 1:
            return self.objective
        max_pair_gain = max((max_gains + max_gains[::-1] - costs).max(), 0)
        return self.objective + self.row_count * (self.row_count - 1) * max_pair_gain

    def iterate_blocks(self) -> Iterator[tuple[slice, Array, Array]]:
        """Slices of rows, each with the indices (i, j) of the pairs whose i lies in the slice."""
        batch_size = max(_BLOCK_ENTRIES // (self.row_count * self.grid.length), 1)
        for start in range(1, self.row_count, batch_size):
            stop = min(start + batch_size, self.row_count)
            i, j = np.tril_indices(stop - start, start - 1, stop)
            yield slice(start, stop), i + start, j

    def stack_columns(self, factors: Array | None = None) -> Array:
        """The spectra concatenated with ``factors``, of shape (frequency, row, column)."""
        spectra = self.aligned.transpose(2, 0, 1)
        return np.concatenate([spectra] if factors is None else [spectra, factors], axis=2)

    def compute_correlations(self, columns: Array, row_slice: slice, i: Array, j: Array) -> Array:
        """Correlations of shape (pair, relative shift), with −∞ at disallowed shifts."""
        gram = columns[:, row_slice] @ adjoint(columns[:, : row_slice.stop])
        gram = gram.reshape(len(columns), -1)
        cross_spectra = gram.T[(i - row_slice.start) * row_slice.stop + j]
        scores = self.grid.unrestricted.synthesize_correlations(cross_spectra)
        if not self.grid.is_unrestricted:
            offsets = self.shifts[i] - self.shifts[j]
            relative_shifts = self.grid.wrap_shifts(offsets[:, None] + np.arange(self.grid.length))
            scores[np.abs(relative_shifts) > 2 * self.grid.shifts[-1]] = -np.inf
        return scores

    def compute_bound(self, factors: Array | None = None) -> float:
        columns = self.stack_columns(factors).astype(complex, copy=False)
        peaks = (
            self.compute_correlations(columns, *block).max(axis=1).sum()
            for block in self.iterate_blocks()
        )
        return inner(columns, columns) + 2 * sum(peaks)


class LowRankSearch:
    """Searches for factors whose bound equals the objective, by L-BFGS on squared violations.

    The columns must sum to zero, and the correlation of every pair must be maximal at shift zero.
    """

    def __init__(self, pairs: AlignedPairs, context: FitContext) -> None:
        self.pairs, self.context, self.best = pairs, context, DualPoint(np.inf)
        self._margin = _MARGIN * pairs.objective / pairs.row_count**2
        self._losses: list[float] = []

    def run(self, start: Array | None = None) -> DualPoint:
        row_count, _, frequency_count = self.pairs.aligned.shape
        root_mean_square = np.sqrt(np.mean(np.abs(self.pairs.aligned) ** 2))
        if start is None:
            shape = (frequency_count, row_count, min(_RANK, row_count - 1))
            start = 0.2 * root_mean_square * gaussian(self.context.rng, shape, is_complex=True)
        minimize(
            self._compute_loss,
            start - start.mean(axis=1, keepdims=True),
            tol=0,
            max_iter=self.context.max_iter or _MAX_ITER,
            first_step=0.1 / (row_count * root_mean_square**2),
            stop=self._should_stop,
        )
        return self.best

    def _should_stop(self, current: Iterate) -> bool:
        self._losses.append(current.value)
        gap = self.best.bound / self.pairs.objective - 1
        self.context.progress.advance(gap=gap)
        has_history = len(self._losses) > _STALL_WINDOW
        previous_loss = self._losses[-1 - _STALL_WINDOW] if has_history else np.inf
        has_stalled = current.value > _MAX_LOSS_RATIO * previous_loss
        return gap <= CERTIFICATE_TOL or has_stalled or self.context.expired

    def _compute_loss(self, factors: Array) -> tuple[float, Array]:
        pairs, columns = self.pairs, self.pairs.stack_columns(factors)
        loss, bound, gradient = 0.0, inner(columns, columns), np.zeros_like(factors)
        for row_slice, i, j in pairs.iterate_blocks():
            if self.context.expired:
                return 0.0, np.zeros_like(factors)  # a zero gradient terminates L-BFGS
            scores = pairs.compute_correlations(columns, row_slice, i, j)
            max_shifted_scores = scores[:, 1:].max(axis=1)
            bound += 2 * np.maximum(max_shifted_scores, scores[:, 0]).sum()
            violated_pairs = np.flatnonzero(max_shifted_scores + self._margin > scores[:, 0])
            violations = scores[violated_pairs]
            violations = np.maximum(violations - (violations[:, :1] - self._margin), 0)
            violations[:, 0] = 0
            loss += inner(violations, violations) / 2
            violations[:, 0] = -violations.sum(axis=1)
            gram_shape = (len(factors), row_slice.stop - row_slice.start, row_slice.stop)
            gram_gradient = np.zeros(gram_shape, complex)
            pair_gradients = pairs.grid.unrestricted.compute_inverse_phases(violations)
            local_indices = i[violated_pairs] - row_slice.start
            gram_gradient[:, local_indices, j[violated_pairs]] = pair_gradients.T
            gradient[:, row_slice] += (gram_gradient @ factors[:, : row_slice.stop].conj()).conj()
            gradient[:, : row_slice.stop] += gram_gradient.swapaxes(1, 2) @ factors[:, row_slice]
        if bound < self.best.bound:
            self.best = DualPoint(bound, factors)
        return loss, gradient - gradient.mean(axis=1, keepdims=True)
