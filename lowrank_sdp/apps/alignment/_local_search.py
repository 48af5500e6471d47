"""Local search for integer shifts by coordinate ascent."""

import numpy as np

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import ShiftGrid, sum_unshifted, to_samples, to_spectra
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

_SAMPLE_SIZE = 500  # rows on which the starts are compared
_MAX_STARTS, _MIN_AGREEING_STARTS = 60, 4
_MAX_SWEEPS = 25


class LocalSearch:
    """Maximizes the squared norm of the sum of the centered, aligned rows."""

    def __init__(self, spectra: Array, grid: ShiftGrid, context: FitContext) -> None:
        self.spectra, self.grid, self.context = spectra, grid, context
        self.rows = to_samples(spectra, grid.length)

    def compute_objective(self, shifts: Array) -> float:
        total = sum_unshifted(self.rows, shifts)
        return inner(total, total)

    def polish_shifts(self, shifts: Array) -> Array:
        """Run coordinate ascent from ``shifts``, after restricting them to the allowed range."""
        shifts = restrict_shifts(self.spectra, self.grid, shifts) % self.grid.length
        return self._run_sweeps(shifts, sum_unshifted(self.rows, shifts), np.arange(len(shifts)))

    def search_shifts(self, max_starts: int = _MAX_STARTS) -> Array:
        """The best of up to ``max_starts`` greedy starts, each with a random row order."""
        row_count = len(self.rows)
        if row_count > _SAMPLE_SIZE:
            sample = self.context.sample_indices(row_count, _SAMPLE_SIZE)
            sample_search = LocalSearch(self.spectra[sample], self.grid, self.context)
            template = to_spectra(sum_unshifted(sample_search.rows, sample_search.search_shifts()))
            return self.polish_shifts(self.grid.find_best_shifts(self.spectra, template))
        candidates, objectives = [], []
        for _ in range(max_starts):
            order = self.context.rng.permutation(row_count)
            unassigned = np.full(row_count, -1)
            total = np.zeros(self.rows.shape[1:])
            shifts = self._run_sweeps(unassigned, total, order, unrestricted=True)
            candidates.append(shifts if self.grid.is_unrestricted else self.polish_shifts(shifts))
            objectives.append(self.compute_objective(candidates[-1]))
            if np.isclose(objectives, max(objectives), 1e-12, 0).sum() >= _MIN_AGREEING_STARTS:
                break
            if self.context.expired:
                break
        return candidates[int(np.argmax(objectives))]

    def _run_sweeps(
        self, shifts: Array, total: Array, order: Array, unrestricted: bool = False
    ) -> Array:
        from lowrank_sdp.apps.alignment._sweeps import sweep_rows  # only the SDP loads numba

        grid = self.grid.unrestricted if unrestricted else self.grid
        allowed_shifts = grid.shifts % grid.length
        for _ in range(_MAX_SWEEPS):
            has_changed = sweep_rows(self.rows, shifts, total, order, allowed_shifts)
            if not has_changed or self.context.expired:
                break
        return shifts


def restrict_shifts(spectra: Array, grid: ShiftGrid, shifts: Array) -> Array:
    """Offset all shifts so that most are allowed, and replace the rest by the best allowed one."""
    if grid.is_unrestricted:
        return shifts
    one_hot = (shifts[:, None] % grid.length == np.arange(grid.length)).astype(float)
    shifts = grid.wrap_shifts(shifts - grid.find_best_origin(one_hot))
    template = to_spectra(sum_unshifted(to_samples(spectra, grid.length), shifts))
    is_outside = np.abs(shifts) > grid.max_shift
    shifts[is_outside] = grid.find_best_shifts(spectra[is_outside], template)
    return shifts
