"""The methods with which Bandeira, Charikar, Singer and Zhu (2014) compare the relaxation.

Each ``align_by`` function takes spectra and returns integer shifts on the unrestricted grid.
"""

from typing import Any

import numpy as np
import scipy.fft as fft
from numpy.lib.stride_tricks import sliding_window_view

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import (
    ShiftGrid,
    compute_frequency_weights,
    iterate_chunks,
    to_samples,
)
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.lbfgs import minimize
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.solvers.driver import solve

_MAX_DENSE_ORDER = 5000  # maximum order of the dense matrix that a method stores
_MIN_RELATIVE_MAGNITUDE = 1e-12  # relative magnitude below which the phase is undefined
_BISPECTRUM_STARTS = 6


def align_by_cross_correlation(spectra: Array, grid: ShiftGrid, context: FitContext) -> Array:
    """The shift of each row that maximizes its correlation with the first row."""
    return grid.find_best_shifts(spectra, spectra[0])


def align_by_phase_correlation(spectra: Array, grid: ShiftGrid, context: FitContext) -> Array:
    """Cross-correlation with unit magnitudes. It solves the relaxation without nonnegativity."""
    cross_spectra = np.einsum("ick,ck->ik", spectra, spectra[0].conj())[:, None]
    cross_phases = _normalize_magnitudes(cross_spectra, _MIN_RELATIVE_MAGNITUDE**2)
    return grid.find_best_shifts(cross_phases, compute_frequency_weights(grid.length)[None])


def align_by_eigenvectors(spectra: Array, grid: ShiftGrid, context: FitContext) -> Array:
    """Round the top eigenvectors of the NL × NL correlation matrix, one per frequency."""
    norms = np.linalg.norm(spectra, axis=(0, 1))
    is_significant = norms > _MIN_RELATIVE_MAGNITUDE * norms.max()
    eigenvalues = np.where(is_significant, norms, 1) ** 2
    weights = is_significant * compute_frequency_weights(grid.length) / eigenvalues
    return grid.find_best_shifts(spectra, weights * spectra[0])


def align_by_synchronization(spectra: Array, grid: ShiftGrid, context: FitContext) -> Array:
    """Angular synchronization of the best pairwise shifts, by the unit-diagonal SDP."""
    _require_dense_order(len(spectra), "rows", "synchronization")
    angle_per_sample = 2 * np.pi / grid.length
    pairwise = np.zeros((len(spectra),) * 2, complex)
    for j, reference in enumerate(spectra[:-1]):
        relative_shifts = grid.find_best_shifts(spectra[j + 1 :], reference)
        pairwise[j + 1 :, j] = np.exp(1j * angle_per_sample * relative_shifts)
    problem = Problem(pairwise + pairwise.conj().T, diagonal=1.0, maximize=True)
    factor = solve(
        problem,
        context.tol,
        context.deadline.remaining,
        random_state=context.rng,
        max_iter=context.max_iter,
        verbose=False,
    ).factor
    if factor.size == 0:  # the time limit expired before the first iteration
        return align_by_cross_correlation(spectra, grid, context)
    shifts = np.angle(np.linalg.svd(factor, full_matrices=False)[0][:, 0]) / angle_per_sample
    # The eigenvector's phase is arbitrary. Choose the one that makes the shifts closest to
    # integers.
    offset = np.angle(np.exp(2j * np.pi * shifts).sum()) / (2 * np.pi)
    return np.round(shifts - offset).astype(int) % grid.length


def invert_bispectrum(spectrum: Array, row_means: Array, length: int, context: FitContext) -> Array:
    """The spectrum of one channel's signal from shift-invariant averages, with no alignment."""
    _require_dense_order(length, "samples per row", "bispectrum")
    dimensions = compute_frequency_weights(length)
    power = (np.abs(spectrum) ** 2).mean(axis=0) / dimensions
    # The row means estimate the noise variance, unless they were removed or contain offsets. In
    # that case use fourth moments: the power of a signal is constant, and that of noise is not.
    variance = length * row_means.var(ddof=1)
    max_variance = power.min() * (1 + 3 / len(spectrum) ** 0.5)
    if not _MIN_RELATIVE_MAGNITUDE * max_variance < variance < 2 * max_variance:
        fourth_moments = (np.abs(spectrum / np.sqrt(dimensions)) ** 4).mean(axis=0)
        squared_signal_power = 2 * power**2 - fourth_moments
        variance = np.median(power - np.sqrt(np.maximum(squared_signal_power, 0)))
    variance = min(variance, max_variance)
    magnitudes = np.sqrt(np.maximum(power - variance, 0) * dimensions)
    mean_bispectrum = _compute_mean_bispectrum(spectrum[:, None], length)

    def compute_loss(angles: Array) -> tuple[float, Array]:
        estimate = magnitudes * _angles_to_phase_factors(angles, length)
        full_spectrum = fft.fft(to_samples(estimate, length))
        weighted_bispectrum = mean_bispectrum * _build_circular_hankel(full_spectrum)
        partial_sums = full_spectrum * (weighted_bispectrum @ full_spectrum.conj()).conj()
        gradient = 6 * partial_sums.imag[1 : (length + 1) // 2]
        return -partial_sums.real.sum(), gradient

    mean_bispectrum /= max(np.vdot(mean_bispectrum, mean_bispectrum).real, np.finfo(float).tiny)
    starts = np.angle(spectrum[context.sample_indices(len(spectrum), _BISPECTRUM_STARTS)])
    if length % 2 == 0:  # an odd shift makes the Nyquist coefficient positive
        starts -= np.outer(starts[:, -1], np.arange(1, length // 2 + 1) * 2 / length)
    options: dict[str, Any] = {"max_iter": context.max_iter} if context.max_iter else {}
    results = [
        minimize(
            compute_loss, start[: (length - 1) // 2], stop=lambda _: context.expired, **options
        )
        for start in starts
    ]
    best_result = min(results, key=lambda result: result.value)
    return magnitudes * _angles_to_phase_factors(best_result.x, length)


def _compute_mean_bispectrum(spectra: Array, length: int) -> Array:
    """The mean of ŷ(a)·ŷ(b)·conj ŷ(a + b) over the rows."""
    total = np.zeros((length, length), complex)
    for chunk in iterate_chunks(len(spectra), length):
        full_spectrum = fft.fft(to_samples(spectra[chunk, 0], length))
        conjugates = np.tile(full_spectrum.conj(), 2)
        for a in range(length):
            total[a] += full_spectrum[:, a] @ (full_spectrum * conjugates[:, a : a + length])
    return total / len(spectra)


def _build_circular_hankel(values: Array) -> Array:
    """The matrix with entries ``values[(a + b) % len(values)]``."""
    return sliding_window_view(np.tile(values, 2)[:-1], len(values))


def _angles_to_phase_factors(angles: Array, length: int) -> Array:
    return np.exp(1j * np.append(angles, np.zeros(1 - length % 2)))


def _normalize_magnitudes(values: Array, relative_floor: float) -> Array:
    magnitudes = np.abs(values)
    floor = relative_floor * magnitudes.max(axis=-1, keepdims=True)
    return values / np.where(magnitudes > floor, magnitudes, np.inf)


def _require_dense_order(order: int, quantity: str, method: str) -> None:
    if order > _MAX_DENSE_ORDER:
        raise ValueError(
            f'{order} {quantity} are too many for method="{method}", whose memory use is '
            f'quadratic. Use method="auto", or at most {_MAX_DENSE_ORDER}.'
        )
