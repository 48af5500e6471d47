"""Conversion of a method's result to all input rows and to the input's units."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.alignment._fourier import (
    STEPS_PER_SAMPLE,
    ShiftGrid,
    apply_softmax,
    compute_phase_factors,
    iterate_chunks,
    sum_unshifted,
    to_samples,
)
from lowrank_sdp.apps.alignment._inputs import RowSpectra
from lowrank_sdp.apps.alignment._methods import MethodResult
from lowrank_sdp.apps.alignment._model_selection import TemplateFit
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

#: In standard deviations: a row whose mean deviates more is treated as having an offset.
_MAX_MEAN_DEVIATIONS = 6.0
_SAMPLE_SIZE = 1000


class Posterior(NamedTuple):
    """The inputs of the shift posterior, which is expensive and so computed on demand."""

    spectra: Array
    grid: ShiftGrid
    fit: TemplateFit

    def compute_probabilities(self) -> Array:
        """Each row's distribution over the grid, which is uniform for an outlier."""
        spectra, grid, fit = self
        posterior = np.empty((len(spectra), grid.size))
        for chunk in iterate_chunks(len(spectra), grid.size):
            correlations = grid.correlate(spectra[chunk], fit.matched_filter)
            scores = correlations * fit.inverse_temperatures[chunk, None]
            apply_softmax(scores)
            inlier_probabilities = fit.inlier_probabilities[chunk, None]
            outlier_density = (1 - inlier_probabilities) / grid.size
            posterior[chunk] = inlier_probabilities * scores + outlier_density
        return posterior


class Report(NamedTuple):
    signal: Array
    matched_filter: Array
    shifts: Array
    posterior: Posterior
    objective: float
    amplitudes: Array
    inlier_probabilities: Array
    noise: Array
    typical_noise: Array


def build_report(
    rows: Array, spectra: RowSpectra, grid: ShiftGrid, method_result: MethodResult
) -> Report:
    fit, shifts = _fix_origin(method_result, spectra, grid)
    fit = fit._replace(
        inverse_temperatures=_insert_constant_rows(
            fit.inverse_temperatures, spectra.is_nonconstant
        ),
        amplitudes=_insert_constant_rows(fit.amplitudes, spectra.is_nonconstant),
        inlier_probabilities=_insert_constant_rows(
            fit.inlier_probabilities, spectra.is_nonconstant
        ),
        noise=_insert_constant_rows(fit.noise, spectra.is_nonconstant),
    )
    if shifts is None:
        shifts = grid.find_best_shifts(spectra.values, fit.matched_filter)[spectra.is_nonconstant]
        if grid.is_unrestricted:
            shifts[:1] = 0  # already 0, except for rounding and ties
    shifts = grid.wrap_shifts(_insert_constant_rows(shifts, spectra.is_nonconstant))
    total = sum_unshifted(rows, shifts)
    noise = spectra.scale * fit.noise * np.ones(rows.shape[1])
    return Report(
        signal=_reconstruct_signal(
            rows, spectra, grid, fit, shifts, is_average=method_result.shifts is not None
        ),
        matched_filter=fit.matched_filter,
        shifts=shifts,
        posterior=Posterior(spectra.values, grid, fit),
        objective=inner(total, total),
        amplitudes=fit.amplitudes * fit.inlier_probabilities,
        inlier_probabilities=fit.inlier_probabilities,
        noise=noise,
        typical_noise=np.median(noise[fit.is_inlier], axis=0),
    )


def _insert_constant_rows(values: Array, is_nonconstant: Array) -> Array:
    padded = np.zeros((len(is_nonconstant), *values.shape[1:]), values.dtype)
    padded[is_nonconstant] = values
    return padded


def _fix_origin(
    method_result: MethodResult, spectra: RowSpectra, grid: ShiftGrid
) -> tuple[TemplateFit, Array | None]:
    """Fix the signal's position: that of the first nonconstant row, if it is not identifiable."""
    fit, shifts, _ = method_result
    if not spectra.is_nonconstant.any():
        return fit, shifts
    if not grid.is_unrestricted:
        if not grid.fractional or shifts is not None:
            return fit, shifts
        origin = _compute_range_excess(spectra.nonconstant_values, grid, fit)
    elif shifts is None:
        first_row = spectra.values[[spectra.is_nonconstant.argmax()]]
        origin = grid.find_best_shifts(first_row, fit.matched_filter)[0]
    else:
        origin, shifts = shifts[0], shifts - shifts[0]
    phase_factors = compute_phase_factors(origin, grid.length)
    shifted_fit = fit._replace(
        template=phase_factors * fit.template, matched_filter=phase_factors * fit.matched_filter
    )
    return shifted_fit, shifts


def _compute_range_excess(spectra: Array, grid: ShiftGrid, fit: TemplateFit) -> float:
    """The signed amount by which the fractional shifts would exceed ``max_shift``."""
    extended_grid = ShiftGrid(grid.length, grid.max_shift + 1 / STEPS_PER_SAMPLE, fractional=True)
    shifts = extended_grid.find_best_shifts(spectra[fit.is_inlier], fit.matched_filter)
    return max(shifts.max() - grid.max_shift, 0) + min(shifts.min() + grid.max_shift, 0)


def _reconstruct_signal(
    rows: Array,
    spectra: RowSpectra,
    grid: ShiftGrid,
    fit: TemplateFit,
    shifts: Array,
    is_average: bool,
) -> Array:
    """The template, plus least-squares estimates of the mean and the Nyquist component."""
    signal = spectra.scale * to_samples(fit.template, grid.length)
    weights = fit.inverse_temperatures * fit.inlier_probabilities
    if not weights.any():
        return signal + spectra.means.mean(axis=0)[:, None]
    weights = weights / (weights @ fit.amplitudes)
    if is_average:
        channel_means = weights @ spectra.means
    else:
        channel_means = _estimate_channel_means(spectra, fit, weights, grid.length)
    signal += channel_means[:, None]
    if grid.fractional and grid.length % 2 == 0:
        nyquist_wave, attenuations = (-1.0) ** np.arange(grid.length), np.cos(np.pi * shifts)
        nyquist = (weights * attenuations) @ (rows @ nyquist_wave) / grid.length
        precision = max((weights * fit.amplitudes) @ attenuations**2, 0.1)
        signal += np.outer(nyquist / precision, nyquist_wave)
    return signal


def _estimate_channel_means(
    spectra: RowSpectra, fit: TemplateFit, weights: Array, length: int
) -> Array:
    """The mean of each channel, excluding rows with an offset."""
    noise = fit.noise * (spectra.scale / np.sqrt(length))
    if (np.ptp(spectra.means, axis=0) <= 2 * _MAX_MEAN_DEVIATIONS * noise.min(axis=0)).all():
        return weights @ spectra.means
    inlier_indices = np.flatnonzero(fit.is_inlier & (weights > 0))
    sample = inlier_indices[:: len(inlier_indices) // _SAMPLE_SIZE + 1]
    initial_means = np.median(spectra.means[sample] / fit.amplitudes[sample, None], axis=0)
    offsets = np.abs(spectra.means - fit.amplitudes[:, None] * initial_means)
    deviations = 1.5 * np.median(offsets[sample], axis=0)
    max_offsets = _MAX_MEAN_DEVIATIONS * np.maximum(deviations, noise)
    kept_weights = weights[:, None] * (offsets <= max_offsets)
    return (kept_weights * spectra.means).sum(axis=0) / (fit.amplitudes @ kept_weights)
