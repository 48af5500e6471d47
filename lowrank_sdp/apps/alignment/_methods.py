"""Dispatch on the ``method`` parameter."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.alignment import _baselines
from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import ShiftGrid, compute_energies, unshift_spectra
from lowrank_sdp.apps.alignment._inputs import RowSpectra
from lowrank_sdp.apps.alignment._likelihood import NOISE_FLOOR
from lowrank_sdp.apps.alignment._local_search import restrict_shifts
from lowrank_sdp.apps.alignment._model_selection import TemplateFit, select_and_fit_model
from lowrank_sdp.apps.alignment._relaxation import RelaxationResult, solve_relaxation
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

_SHIFT_ESTIMATORS = {
    "cross_correlation": _baselines.align_by_cross_correlation,
    "phase_correlation": _baselines.align_by_phase_correlation,
    "synchronization": _baselines.align_by_synchronization,
    "spectral": _baselines.align_by_eigenvectors,
}
#: Every value of ``method``.
METHODS = ("auto", "sdp", *_SHIFT_ESTIMATORS, "bispectrum")


class MethodResult(NamedTuple):
    """The result for the nonconstant rows. ``shifts=None`` selects the matched filter's shifts."""

    fit: TemplateFit
    shifts: Array | None = None
    relaxation: RelaxationResult | None = None


def run_method(
    method: str, spectra: RowSpectra, grid: ShiftGrid, context: FitContext
) -> MethodResult:
    values = spectra.nonconstant_values
    if len(values) < 2:  # nothing to align
        shifts = np.zeros(len(values), grid.shifts.dtype)
        fit = TemplateFit.from_homogeneous_rows(len(values), values.sum(axis=0), NOISE_FLOOR, 0)
        return MethodResult(fit, shifts, RelaxationResult(shifts, 0.0, True, 0.0, True))
    if method == "auto":
        means = spectra.means[spectra.is_nonconstant] * (np.sqrt(grid.length) / spectra.scale)
        return MethodResult(select_and_fit_model(values, means, grid, context))
    if method == "sdp":
        relaxation = solve_relaxation(values, grid, context)
        fit = _average_aligned_rows(values, grid, relaxation.shifts, relaxation.n_iter)
        return MethodResult(fit, relaxation.shifts, relaxation)
    integer_grid = ShiftGrid(grid.length, None if grid.max_shift == np.inf else grid.max_shift)
    if method == "bispectrum":
        return _fit_bispectrum(spectra, grid, integer_grid, context)
    shifts = _SHIFT_ESTIMATORS[method](values, integer_grid.unrestricted, context)
    shifts = restrict_shifts(values, integer_grid, shifts)
    if grid.fractional:
        template = _average_aligned_rows(values, grid, shifts).template
        shifts = grid.refine_fractional_shifts(values, template, shifts.astype(float))
    return MethodResult(_average_aligned_rows(values, grid, shifts), shifts)


def _average_aligned_rows(
    spectra: Array, grid: ShiftGrid, shifts: Array, n_iter: int = 0
) -> TemplateFit:
    """The mean of the aligned rows, with the noise variance estimated from their residuals."""
    aligned = unshift_spectra(spectra, shifts, grid.length)
    template = aligned.mean(axis=0)
    aligned -= template
    residual = max(inner(aligned, aligned), NOISE_FLOOR * inner(spectra, spectra))
    degrees_of_freedom = (len(spectra) - 1) * spectra.shape[1] * (grid.length - 1)
    variance = residual / degrees_of_freedom
    return TemplateFit.from_homogeneous_rows(len(spectra), template, variance, n_iter)


def _fit_bispectrum(
    spectra: RowSpectra, grid: ShiftGrid, integer_grid: ShiftGrid, context: FitContext
) -> MethodResult:
    """Estimate the strongest channel from its bispectrum, and align the others by its shifts."""
    values = spectra.nonconstant_values
    channel = compute_energies(values.swapaxes(0, 1)).argmax()
    means = spectra.means[spectra.is_nonconstant, channel] / spectra.scale
    signal = _baselines.invert_bispectrum(values[:, channel], means, grid.length, context)
    unrestricted_shifts = integer_grid.unrestricted.find_best_shifts(
        values[:, [channel]], signal[None]
    )
    shifts = restrict_shifts(values, integer_grid, unrestricted_shifts)
    origin = np.bincount((unrestricted_shifts - shifts) % grid.length).argmax()
    fit = _average_aligned_rows(values, grid, shifts)
    fit.template[channel] = unshift_spectra(signal[None, None], np.array([-origin]), grid.length)
    return MethodResult(fit)
