"""Colored noise: a variance for each frequency, plus a few interference components.

Stationary noise seen through a finite window is not periodic. Its covariance is circulant, and so
diagonal in frequency, up to a low-rank term: the leakage of a sinusoid between two Fourier
frequencies, or the step that baseline wander leaves between a row's two ends. In whitened real
coordinates the covariance is I + Qᵀ·(Λ − I)·Q, with the orthonormal ``axes`` as the rows of Q.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import median_filter

from lowrank_sdp.apps.alignment._fourier import (
    ShiftGrid,
    apply_softmax,
    as_real_coordinates,
    compute_energies,
    compute_frequency_weights,
    iterate_chunks,
)
from lowrank_sdp.apps.alignment._likelihood import NOISE_FLOOR
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

_MIN_SAMPLES_PER_AXIS = 4
_EIGENVALUE_MARGIN = 1.5  # factor over the Marchenko-Pastur edge of white noise
_MIN_EIGENVALUE, _MIN_LEVEL = 4.0, 0.01
_VARIANCE_UPDATES = 2
_SMOOTHING_SAMPLES = 100  # periodogram values per smoothed variance
_PEAK_DEVIATIONS = 4.0  # standard errors above which a frequency is not smoothed
_MIN_VARIANCE_RATIO = 1e-10
_LINE_RATIO, _LINE_WINDOW = 3.0, 9  # a spectral line's ratio to the local median
_SIGNAL_ERRORS = 6.0  # power above this multiple of the error is kept at a line


class NoiseModel(NamedTuple):
    """``deviations`` has shape (channel, frequency). ``template`` is the signal, not whitened.

    The axes are fixed in the window. If the rows were rolled after the noise was recorded, the
    window's ends move with the signal instead, and ``is_comoving`` is set.
    """

    deviations: Array
    axes: Array
    eigenvalues: Array
    is_comoving: bool
    template: Array
    dimension: int

    def remove_interference(self, spectra: Array, grid: ShiftGrid) -> tuple[Array, Array]:
        """The spectra less the posterior mean of their interference, and their log-likelihoods.

        Each row's amplitude and noise level are profiled out, so that any rows can be processed.
        """
        cleaned, log_likelihoods = np.empty_like(spectra), np.empty(len(spectra))
        width = grid.size * (1 + self.is_comoving * len(self.axes))
        overlaps = self._compute_overlaps(grid)
        for chunk in iterate_chunks(len(spectra), max(width, 2 * self.template.size)):
            rows = spectra[chunk] / self.deviations
            interference, log_likelihoods[chunk] = self._infer_interference(rows, overlaps, grid)
            cleaned[chunk] = (rows - interference) * self.deviations
        frequency_weights = compute_frequency_weights(grid.length)
        log_determinant = 2 * (np.log(self.deviations) @ frequency_weights).sum()
        return cleaned, log_likelihoods - (log_determinant + np.log(self.eigenvalues).sum()) / 2

    @property
    def shrinkage(self) -> Array:
        return 1 - 1 / self.eigenvalues

    @property
    def axis_spectra(self) -> Array:
        return self.axes.view(complex).reshape(-1, *self.template.shape)

    def _compute_overlaps(self, grid: ShiftGrid) -> Array:
        """⟨axis, whitened template⟩ for each axis and shift; one column if shifts do not matter."""
        template = self.template / self.deviations
        if self.is_comoving or not len(self.axes):
            return self.axes @ as_real_coordinates(template[None]).T
        return grid.correlate(self.axis_spectra, template)

    def _infer_interference(
        self, rows: Array, overlaps: Array, grid: ShiftGrid
    ) -> tuple[Array, Array]:
        """For whitened rows. Inner products use the inverse covariance I − Qᵀ·shrinkage·Q."""
        template, shrinkage = self.template / self.deviations, self.shrinkage
        scores, row_energies = grid.correlate(rows, template), compute_energies(rows)[:, None]
        if is_comoving := self.is_comoving and len(self.axes):
            loadings = np.stack([grid.correlate(rows, axis) for axis in self.axis_spectra], -1)
            scores -= loadings @ (shrinkage * overlaps[:, 0])
        else:
            loadings = (as_real_coordinates(rows) @ self.axes.T)[:, None]
            scores -= shrinkage * loadings[:, 0] @ overlaps
        template_energies = compute_energies(template[None]) - shrinkage @ overlaps**2 + 1e-100
        amplitudes = np.maximum(scores, 0) / template_energies
        residuals = row_energies - loadings**2 @ shrinkage - amplitudes * scores
        residuals = np.maximum(residuals, NOISE_FLOOR * row_energies + 1e-300)
        posterior = -self.dimension / 2 * np.log(residuals)
        log_likelihoods = apply_softmax(posterior)
        if not is_comoving:
            explained = (posterior * amplitudes) @ overlaps.T if len(self.axes) else 0.0
            interference = shrinkage * (loadings[:, 0] - explained) @ self.axes
            return interference.view(complex).reshape(rows.shape), log_likelihoods
        loadings -= amplitudes[:, :, None] * overlaps[:, 0]
        interference = np.zeros_like(rows)
        for index, axis in enumerate(self.axis_spectra):
            weights = shrinkage[index] * posterior * loadings[:, :, index]
            interference += grid.compute_inverse_phases(weights).conj()[:, None] * axis
        return interference, log_likelihoods

    def shrink_lines(self, template: Array, whitened_error: float, length: int) -> Array:
        """A Wiener filter for the noise that averaging leaves at spectral lines, such as hum.

        ``whitened_error`` is the variance of a real coordinate of the whitened ``template``.
        """
        window = (1, _LINE_WINDOW)
        background = median_filter(self.deviations, window, mode="nearest")
        powers = abs(template) ** 2 / compute_frequency_weights(length)
        errors = whitened_error * self.deviations**2
        prior = np.maximum(median_filter(powers, window), powers - _SIGNAL_ERRORS * errors)
        is_line = self.deviations > _LINE_RATIO * background
        return np.where(is_line, prior / (prior + errors), 1.0) * template


def estimate_deviations(
    powers: Array, row_count: float, length: int, min_variance: Array | float = 0.0
) -> Array:
    """Smoothed deviations of a real coordinate, from mean powers. Empty frequencies get one."""
    variances = powers / compute_frequency_weights(length)
    width = max(int(_SMOOTHING_SAMPLES / row_count) | 1, 3)
    smoothed = median_filter(variances, (1, width), mode="nearest")
    is_peak = variances > smoothed * (1 + _PEAK_DEVIATIONS / np.sqrt(row_count))
    floor = np.maximum(min_variance, _MIN_VARIANCE_RATIO * variances.max(axis=1, keepdims=True))
    smoothed = np.maximum(np.where(is_peak, variances, smoothed), floor)
    return np.sqrt(np.where(powers > 0, smoothed, 1.0))


class FactorAnalysis:
    """Fits the noise covariance to residuals, starting from its previous fit."""

    def __init__(
        self,
        row_count: int,
        length: int,
        dimension: int,
        max_rank: int,
        min_variance: Array,
        rng: np.random.Generator,
    ) -> None:
        self._length, self.dimension, self._min_variance = length, dimension, min_variance
        self._deviations: Array | None = None
        #: The variance of the whitened noise off the axes. ``min_variance`` can put it below one.
        self.level = 1.0
        rank = min(max_rank, min(row_count, dimension) // _MIN_SAMPLES_PER_AXIS)
        self._left_vectors = rng.standard_normal(
            (row_count, rank)
        )  # approximate left singular vectors

    def fit(
        self, residuals: Array, extra_powers: Array, row_count: float
    ) -> tuple[Array, Array, Array]:
        """Deviations, axes and eigenvalues. The squares of ``residuals`` sum to a mean square.

        ``extra_powers`` is the posterior variance that uncertain shifts add at each frequency.
        """

        def smooth_deviations(powers: Array) -> Array:
            return estimate_deviations(
                powers + extra_powers, row_count, self._length, self._min_variance
            )

        deviations = self._deviations
        if deviations is None:
            deviations = smooth_deviations((abs(residuals) ** 2).sum(axis=0))
        for _ in range(_VARIANCE_UPDATES):
            whitened = as_real_coordinates(residuals / deviations)
            axes = self._update_axes(whitened, row_count)[0]
            whitened -= whitened @ axes.T @ axes
            squares = np.einsum("ij,ij->j", whitened, whitened) + (axes**2).sum(axis=0)
            whitened_powers = squares.reshape(*deviations.shape, 2).sum(axis=2)
            deviations = smooth_deviations(whitened_powers * deviations**2)
        self._deviations = deviations
        whitened = as_real_coordinates(residuals / deviations)
        return deviations, *self._update_axes(whitened, row_count)

    def _update_axes(self, whitened: Array, row_count: float) -> tuple[Array, Array]:
        """The significant eigenpairs, after one more step of subspace iteration."""
        subspace = np.linalg.qr(whitened.T @ self._left_vectors)[0]
        self._left_vectors, singular_values, rotation = np.linalg.svd(
            whitened @ subspace, full_matrices=False
        )
        eigenvalues = singular_values**2
        interference_energy = eigenvalues[eigenvalues > _MIN_EIGENVALUE].sum()
        residual_energy = inner(whitened, whitened) - interference_energy
        self.level = float(np.clip(residual_energy / self.dimension, _MIN_LEVEL, 1.0))
        edge = self.level * (1 + np.sqrt(self.dimension / row_count)) ** 2
        is_kept = eigenvalues > max(_EIGENVALUE_MARGIN * edge, _MIN_EIGENVALUE)
        return rotation[is_kept] @ subspace.T, eigenvalues[is_kept]
