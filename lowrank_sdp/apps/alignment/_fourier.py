"""Fourier transforms of rows, and their correlations at every allowed shift.

Rows have shape (row, channel, sample). A spectrum holds frequencies 1 to ⌊L/2⌋, scaled so that Re Σ
u·conj(v) is the inner product of the centered rows.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.fft as fft
import scipy.sparse as sp
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import uniform_filter1d

from lowrank_sdp.arrays import Array

#: Grid steps per sample for fractional shifts: enough to select the correct correlation peak.
STEPS_PER_SAMPLE = 4
_CHUNK_ENTRIES = 2**16  # a chunk and its scores stay in cache
_MAX_DFT_MATRIX_LENGTH = 48  # up to this length, a matrix product beats many FFTs
_FFT_COST = 20  # FFT cost in multiplications, divided by M·log₂M for M points


def iterate_chunks(row_count: int, row_width: int) -> Iterator[slice]:
    """Slices of ``row_count`` rows that fit in cache at ``row_width`` entries per row."""
    chunk_size = max(_CHUNK_ENTRIES // row_width, 1)
    return (slice(start, start + chunk_size) for start in range(0, row_count, chunk_size))


def compute_frequency_weights(length: int) -> Array:
    """The real dimension of each frequency: 2, or 1 at the Nyquist frequency."""
    return np.where(2 * np.arange(1, length // 2 + 1) == length, 1.0, 2.0)


def to_spectra(rows: Array, scale: float = 1.0) -> Array:
    """The spectra of ``rows / scale``."""
    length = rows.shape[-1]
    factors = np.sqrt(compute_frequency_weights(length) / length) / scale
    if length <= _MAX_DFT_MATRIX_LENGTH and rows.size > 4 * length**2:
        dft_matrix = as_real_coordinates(compute_phase_factors(np.arange(length), length) * factors)
        return (rows.reshape(-1, length) @ dft_matrix).view(complex).reshape(*rows.shape[:-1], -1)
    spectra = np.empty((*rows.shape[:-1], length // 2), complex)
    for chunk in iterate_chunks(len(rows), rows[0].size):
        np.multiply(fft.rfft(rows[chunk])[..., 1:], factors, out=spectra[chunk])
    return spectra


def to_samples(spectra: Array, length: int) -> Array:
    """The centered rows with these spectra."""
    padded = np.zeros((*spectra.shape[:-1], length // 2 + 1), spectra.dtype)
    padded[..., 1:] = spectra * np.sqrt(length / compute_frequency_weights(length))
    return fft.irfft(padded, length)


def as_real_coordinates(spectra: Array) -> Array:
    """A real view of shape (row, coordinate), copied only if ``spectra`` is not contiguous."""
    return np.ascontiguousarray(spectra).reshape(len(spectra), -1).view(spectra.real.dtype)


def compute_energies(spectra: Array) -> Array:
    """The squared norm of each row."""
    coordinates = as_real_coordinates(spectra)
    return np.einsum("ij,ij->i", coordinates, coordinates)


def normalize_rows(spectra: Array) -> Array:
    return spectra / np.sqrt(compute_energies(spectra) + 1e-300)[:, None, None]


def make_taper(length: int, ramp_fraction: float) -> Array:
    """A Tukey window whose ramps each cover ``ramp_fraction`` of ``length``."""
    positions = (np.arange(length) + 0.5) / length
    ramp = np.minimum(np.minimum(positions, 1 - positions) / ramp_fraction, 1)
    return np.sin(np.pi / 2 * ramp) ** 2


def compute_phase_factors(shifts: Array | float, length: int) -> Array:
    """The factor by which a circular shift multiplies each frequency, for each of ``shifts``."""
    phase_indices = np.multiply.outer(shifts, np.arange(1, length // 2 + 1)) % length
    return np.exp(-2j * np.pi / length * phase_indices)


def unshift_rows(rows: Array, shifts: Array) -> Array:
    """Apply the inverse of each row's shift. Fractional shifts use Fourier interpolation."""
    length = rows.shape[-1]
    aligned = np.empty(rows.shape, rows.dtype)
    for chunk in iterate_chunks(len(rows), rows[0].size):
        if shifts.dtype.kind == "f":
            spectra = fft.rfft(rows[chunk])
            spectra[..., 1:] *= compute_phase_factors(-shifts[chunk], length)[:, None]
            aligned[chunk] = fft.irfft(spectra, length)
        else:
            windows = sliding_window_view(np.tile(rows[chunk], 2), length, axis=-1)
            aligned[chunk] = windows[np.arange(len(windows)), :, shifts[chunk] % length]
    return aligned


def unshift_spectra(spectra: Array, shifts: Array, length: int) -> Array:
    distinct, index = np.unique(shifts, return_inverse=True)
    return spectra * compute_phase_factors(-distinct, length)[index, None]


def sum_unshifted(rows: Array, shifts: Array) -> Array:
    """The sum of `unshift_rows`. Rows with equal shifts are summed before shifting."""
    if shifts.dtype.kind == "f":
        return unshift_rows(rows, shifts).sum(axis=0)
    row_count, length = len(rows), rows.shape[-1]
    labels = shifts % length
    if row_count > 10 * length:
        column_pointers = np.arange(row_count + 1)
        shape = (length, row_count)
        membership = sp.csc_array((np.ones(row_count), labels, column_pointers), shape)
        rows = (membership @ rows.reshape(row_count, -1)).reshape(length, *rows.shape[1:])
        labels = np.arange(length)
    return unshift_rows(rows, labels).sum(axis=0)


class ShiftGrid:
    """The candidate shifts, and the linear maps between functions of them and spectra."""

    def __init__(self, length: int, max_shift: float | None = None, fractional: bool = False):
        steps = STEPS_PER_SAMPLE if fractional else 1
        self.length, self.fractional, self._period = length, fractional, steps * length
        self.max_shift = np.inf if max_shift is None else max_shift
        self._indices = np.arange(self._period)
        if max_shift is not None:
            signed = self._indices - self._period // 2
            self._indices = signed[np.abs(signed) <= steps * max_shift]
        self.shifts = self._indices / steps if fractional else self._indices
        self.size = len(self.shifts)
        #: Whether every shift is allowed, so that the position of the signal is not identifiable.
        self.is_unrestricted = self.size == self._period
        fft_cost = _FFT_COST * self._period * np.log2(self._period)
        self._uses_matrix_product = self.size * length <= fft_cost

    @cached_property
    def _phase_factors(self) -> Array:
        return compute_phase_factors(self.shifts, self.length)

    @cached_property
    def unrestricted(self) -> "ShiftGrid":
        return ShiftGrid(self.length, None, self.fractional)

    def wrap_shifts(self, shifts: Array) -> Array:
        """Reduce ``shifts`` to [0, L), or to an interval centered on 0 if ``max_shift`` is set."""
        half = 0 if self.max_shift == np.inf else self.length // 2
        return (shifts + half) % self.length - half

    def correlate(self, spectra: Array, template: Array, order: str = "F") -> Array:
        """⟨row, template shifted by s⟩ for each row and shift s. A 3-D template is per row."""
        # Column-major output vectorizes the reductions over shifts.
        if self._uses_matrix_product and template.ndim == 2:
            shifted_templates = self._phase_factors[:, None] * template
            shifted_templates = shifted_templates.astype(spectra.dtype, copy=False)
            left, right = as_real_coordinates(spectra), as_real_coordinates(shifted_templates)
            return left @ right.T if order == "C" else (right @ left.T).T
        products = spectra * template.conj().astype(spectra.dtype, copy=False)
        return self.synthesize_correlations(products.sum(axis=1))

    def synthesize_correlations(self, cross_spectra: Array) -> Array:
        """The correlations at each shift, from one cross-spectrum per row."""
        if self._uses_matrix_product:
            phase_factors = self._phase_factors.astype(cross_spectra.dtype, copy=False)
            return (as_real_coordinates(phase_factors) @ as_real_coordinates(cross_spectra).T).T
        padded = np.zeros((len(cross_spectra), self._period // 2 + 1), cross_spectra.dtype)
        padded[:, 1 : cross_spectra.shape[1] + 1] = cross_spectra / 2
        padded[:, -1] *= 2 - self._period % 2  # the inverse transform counts Nyquist once
        scores = fft.irfft(padded, self._period, norm="forward")
        return scores if self.max_shift == np.inf else scores[:, self._indices]

    def compute_inverse_phases(self, weights: Array) -> Array:
        """For each row, Σₛ ``weights[s]`` times the phase factors of the shift −s."""
        if self._uses_matrix_product:
            inverse_phases = as_real_coordinates(self._phase_factors.conj())
            inverse_phases = inverse_phases.astype(weights.dtype, copy=False)
            return (weights @ inverse_phases).view(np.result_type(weights, np.complex64))
        if self.max_shift != np.inf:
            allowed_weights = weights
            weights = np.zeros((len(weights), self._period), weights.dtype)
            weights[:, self._indices] = allowed_weights
        return fft.rfft(weights)[:, 1 : self.length // 2 + 1].conj()

    def sum_aligned(self, spectra: Array, weights: Array) -> Array:
        """The sum over rows i and shifts s of ``weights[i, s]`` times row i shifted by −s."""
        if self._uses_matrix_product:
            sums_by_shift = (weights.T @ as_real_coordinates(spectra)).view(spectra.dtype)
            sums_by_shift = sums_by_shift.reshape(self.size, *spectra.shape[1:])
            return np.einsum("sck,sk->ck", sums_by_shift, self._phase_factors.conj())
        return np.einsum("ick,ik->ck", spectra, self.compute_inverse_phases(weights))

    def find_best_shifts(self, spectra: Array, template: Array) -> Array:
        """For each row, the shift of ``template`` that maximizes their correlation."""
        shifts = np.empty(len(spectra), self.shifts.dtype)
        for chunk in iterate_chunks(len(spectra), self.size):
            scores = self.correlate(spectra[chunk], template, "C")
            shifts[chunk] = self.shifts[scores.argmax(axis=1)]
        return self.refine_fractional_shifts(spectra, template, shifts)

    def find_best_origin(self, posterior: Array) -> float:
        """The center of the allowed range, given ``posterior`` on the unrestricted grid.

        Among origins of nearly maximal likelihood, the one closest to the circular mean is chosen.
        """
        window_means = uniform_filter1d(posterior, self.size, axis=1, mode="wrap")
        in_range_probabilities = self.size * window_means
        log_likelihoods = np.log(np.maximum(in_range_probabilities, 1e-12)).sum(axis=0)
        # An origin that is off by one step loses more than this if the shifts fill their range.
        tolerance = 1 + len(posterior) / (2 * self.max_shift + 1)
        origins = np.flatnonzero(log_likelihoods >= log_likelihoods.max() - tolerance)
        circular_mean = np.angle(fft.fft(posterior.sum(axis=0))[-1])
        best = origins[np.cos(2 * np.pi * origins / self._period - circular_mean).argmax()]
        return best / STEPS_PER_SAMPLE if self.fractional else best

    def refine_fractional_shifts(self, spectra: Array, template: Array, shifts: Array) -> Array:
        """Maximize the correlation near ``shifts`` by Newton's method if the grid is fractional."""
        if not self.fractional:
            return shifts
        angular_frequencies = 2 * np.pi / self.length * np.arange(1, self.length // 2 + 1)
        cross_spectra = np.einsum("ick,ck->ik", spectra, template.conj())
        max_step = 0.5 / STEPS_PER_SAMPLE
        for _ in range(4):  # convergence is quadratic
            shifted_spectra = cross_spectra * compute_phase_factors(-shifts, self.length)
            slope = -shifted_spectra.imag @ angular_frequencies
            curvature = shifted_spectra.real @ angular_frequencies**2
            step = np.divide(slope, curvature, out=np.zeros_like(slope), where=curvature > 0)
            step = np.clip(step, -max_step, max_step)
            shifts = np.clip(shifts + step, -self.max_shift, self.max_shift)
        return shifts


def apply_softmax(scores: Array) -> Array:
    """Convert each row of log-weights to probabilities in place, and return its log-mean-exp."""
    maxima = scores.max(axis=1, keepdims=True)
    scores -= maxima
    np.maximum(scores, -60, out=scores)  # avoids slow subnormal numbers
    np.exp(scores, out=scores)
    total = scores.sum(axis=1, keepdims=True)
    scores *= 1 / total
    return (maxima + np.log(total / scores.shape[1]))[:, 0]
