"""The joint estimate of the signal and the noise covariance, by EM from several starts."""

import numpy as np
from scipy.ndimage import median_filter
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import ndtri

from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import (
    ShiftGrid,
    apply_softmax,
    as_real_coordinates,
    compute_energies,
    make_taper,
    normalize_rows,
    to_samples,
    to_spectra,
)
from lowrank_sdp.apps.alignment._likelihood import maximize_likelihood
from lowrank_sdp.apps.alignment._noise_model import FactorAnalysis, NoiseModel, estimate_deviations
from lowrank_sdp.apps.alignment._row_models import HeterogeneousRowModel
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

_TAPER_FRACTION = 1 / 8  # of a row, at each end
_BACKGROUND_WINDOW = 21  # frequencies
_DOMINANT_LINE_FRACTION, _LINE_HALF_WIDTH = 0.8, 2  # of the energy; in frequencies
_MIN_SIMILARITY = 0.985  # the correlation of two templates
_MAX_RANK = 12  # hum with three harmonics, and baseline wander
_MAX_COMOVING_RANK = 4  # each of these axes costs a correlation
_TRIAL_ITERATIONS, _MAX_ITER = 4, 12
_MAX_ADDED_PRECISION, _MAX_PRECISION_RATIO = 0.05, 10.0
_CG_TOL, _MAX_CG_ITER = 1e-6, 30
_MIN_GAIN = 0.01  # in log-likelihood per row
#: The noise spectrum has a floor, so that a channel's whitened signal has this energy at most.
#: Whitening would otherwise amplify what the model omits, such as shifts between grid points.
_MAX_SIGNAL_ENERGY = 600.0
#: A clear signal has this whitened energy in a typical row, or this fraction of the noise's.
_CLEAR_ENERGY, _CLEAR_ENERGY_FRACTION = 250.0, 0.5
_MAX_SPREAD_RATIO = 2.0  # of the rows' log-energies, over that of Gaussian noise
_MIN_DERIVATIVE_FRACTION, _MAX_TIMING_VARIANCE = 0.08, 1.0  # the variance is in samples²
_FLOORED_LEVEL = 0.7  # a whitened variance below this shows that the floor is active
_MIN_INLIER_FRACTION = 0.75
_COMOVING_PENALTY = 3.0  # in log-likelihood per row; fixed axes are the usual case


def estimate_noise_model(
    spectra: Array, white_phases: Array, grid: ShiftGrid, dimension: int, context: FitContext
) -> "NoiseEstimator":
    """EM from an alignment that gives all frequencies equal weight, and so ignores hum.

    ``white_phases`` invert the shifts of the white-noise fit, which is the start for faint signals.
    """
    flat_phases = _align_flattened(spectra, grid, dimension, context)
    row_scales = np.sqrt(compute_energies(spectra))
    template = np.einsum("ick,ik->ck", normalize_rows(spectra), flat_phases) / len(spectra)
    floor = compute_energies(np.median(row_scales) * template)[:, None] / _MAX_SIGNAL_ENERGY

    def initialize_estimator(inverse_phases: Array, is_comoving: bool) -> NoiseEstimator:
        max_rank = _MAX_COMOVING_RANK if is_comoving else _MAX_RANK
        analysis = FactorAnalysis(
            len(spectra), grid.length, dimension, max_rank, floor, context.rng
        )
        estimator = NoiseEstimator(spectra, inverse_phases, analysis, is_comoving, grid, context)
        estimator.run(_TRIAL_ITERATIONS)
        return estimator

    # A white-noise fit that found the same shape is not locked onto noise, and is the better start.
    white_template = np.einsum("ick,ik->ck", normalize_rows(spectra), white_phases)
    white_unit, flat_unit = normalize_rows(np.stack([white_template, template]))
    is_similar = grid.unrestricted.correlate(white_unit[None], flat_unit).max() > _MIN_SIMILARITY
    start = white_phases if is_similar else flat_phases
    candidates = [initialize_estimator(start, is_comoving) for is_comoving in (False, True)]
    # Hum has a constant amplitude, so a fit locked onto it can be likelier than Gaussian noise is.
    if not is_similar and not candidates[0].has_clear_signal:
        candidates.append(initialize_estimator(white_phases, is_comoving=False))
    best = max(
        candidates, key=lambda fit: fit.log_likelihood - _COMOVING_PENALTY * fit.model.is_comoving
    )
    best.run(context.max_iter or _MAX_ITER)
    return best


def _align_flattened(spectra: Array, grid: ShiftGrid, dimension: int, context: FitContext) -> Array:
    """Expected inverse phases, after whitening by the spectrum of signal plus noise."""
    # Without a taper, whitening turns the step between a row's ends into a dominant spike.
    taper = make_taper(grid.length, _TAPER_FRACTION)
    rows = to_samples(_remove_dominant_line(spectra, grid.length), grid.length)
    tapered = to_spectra(rows * taper)
    tapered *= spectra.any(axis=0)
    powers = (abs(normalize_rows(tapered)) ** 2).mean(axis=0)
    deviations = estimate_deviations(powers, len(spectra), grid.length)
    # A line leaks into adjacent frequencies, which after whitening would dominate a smooth signal.
    background = median_filter(deviations, (1, _BACKGROUND_WINDOW), mode="nearest")
    flattened = normalize_rows(tapered / (deviations * np.maximum(deviations / background, 1)))
    estimate = maximize_likelihood(flattened, grid, dimension, context)
    posterior = grid.correlate(flattened, estimate.template / estimate.variance)
    apply_softmax(posterior)
    return grid.compute_inverse_phases(posterior)


def _remove_dominant_line(spectra: Array, length: int) -> Array:
    """Project out a sinusoid that has most of the energy, with any phase in each row.

    Between Fourier frequencies, its leakage exceeds the signal even after tapering.
    """
    normalized = normalize_rows(spectra)
    powers = (abs(normalized) ** 2).mean(axis=0).sum(axis=0)
    peak_index = int(powers.argmax())
    if peak_index < _LINE_HALF_WIDTH:  # a smooth signal also has most of its energy there
        return spectra
    band = slice(peak_index - _LINE_HALF_WIDTH, peak_index + _LINE_HALF_WIDTH + 1)
    if powers[band].sum() < _DOMINANT_LINE_FRACTION:
        return spectra

    def project_out(values: Array, cycle_count: float) -> Array:
        angles = 2 * np.pi * cycle_count / length * np.arange(length)
        sinusoids = to_spectra(np.stack([np.cos(angles), np.sin(angles)]))
        basis = np.linalg.qr(as_real_coordinates(sinusoids).T)[0]
        coordinates = as_real_coordinates(values.reshape(-1, values.shape[-1]))
        return (coordinates - coordinates @ basis @ basis.T).view(complex).reshape(values.shape)

    cycle_count = minimize_scalar(
        lambda cycle_count: np.linalg.norm(project_out(normalized, cycle_count)),
        bounds=(peak_index + 0.4, peak_index + 1.6),  # index k is frequency k + 1
    ).x
    return project_out(spectra, cycle_count)


def _is_timing_error(axes: Array, eigenvalues: Array, signals: Array, length: int) -> Array:
    """Which axes follow the derivative of the whitened ``signals``, within a sub-sample shift.

    Treating those as interference would discard the information that fixes the shifts.
    """
    angular_frequencies = 2 * np.pi / length * np.arange(1, length // 2 + 1)
    derivatives = as_real_coordinates(signals * (1j * angular_frequencies))
    overlaps = ((derivatives @ axes.T) ** 2).sum(axis=0)
    is_parallel = overlaps > _MIN_DERIVATIVE_FRACTION * inner(derivatives, derivatives)
    return is_parallel & (eigenvalues < _MAX_TIMING_VARIANCE * overlaps)


class NoiseEstimator:
    """EM for rows that are an amplitude times the shifted template, plus colored noise.

    ``_coefficients`` and ``_squared_amplitudes`` are each row's posterior means of its amplitude
    times its inverse phases, and of its squared amplitude. ``_weights`` are noise precisions.
    """

    model: NoiseModel

    def __init__(
        self,
        spectra: Array,
        inverse_phases: Array,
        analysis: FactorAnalysis,
        is_comoving: bool,
        grid: ShiftGrid,
        context: FitContext,
    ) -> None:
        self._spectra = self._cleaned = spectra
        self._is_comoving, self._grid = is_comoving, grid
        self._analysis, self._dimension, self._context = analysis, analysis.dimension, context
        self._row_model: HeterogeneousRowModel | None = None
        self._shift_weights: Array | None = None  # squared amplitudes, by shift
        self._inliers = np.ones(len(spectra))
        row_scales = np.sqrt(compute_energies(spectra))
        self._coefficients = row_scales[:, None] * inverse_phases
        self._squared_amplitudes = row_scales**2
        self._weights = self._compute_weights(row_scales**2)
        self._iteration_count = 0
        self.log_likelihood, self._gain = -np.inf, np.inf
        self._update_model()

    def run(self, max_iter: int) -> None:
        while self._iteration_count < max_iter and abs(self._gain) > _MIN_GAIN:
            if self._context.expired:
                return
            self._update_rows()
            self._update_model()
            self._context.progress.advance()

    @property
    def has_clear_signal(self) -> bool:
        template = self.model.template / self.model.deviations
        energy = np.median(self._squared_amplitudes) * inner(template, template)
        return bool(energy > min(_CLEAR_ENERGY, _CLEAR_ENERGY_FRACTION * self._dimension))

    @property
    def is_reliable(self) -> bool:
        """False for a faint signal in rows that differ widely in noise level or often lack it.

        Such residuals are variation in shape, or interference in some rows, rather than one
        stationary process. Whitening them would align the rows by incidental detail.
        """
        if self.has_clear_signal:
            return True
        log_energies = np.log(compute_energies(self._cleaned / self.model.deviations))
        spread = np.median(abs(log_energies - np.median(log_energies))) / ndtri(0.75)
        is_homogeneous = spread < _MAX_SPREAD_RATIO * np.sqrt(2 / self._dimension)
        return bool(is_homogeneous and self._inliers.mean() > _MIN_INLIER_FRACTION)

    def compute_noise_levels(self) -> Array:
        """The standard deviation of each channel's noise in a typical row, with interference."""
        powers = (abs(self._residuals) ** 2).sum(axis=0) + self._extra_powers
        variances = powers.sum(axis=1) * self._inliers.sum() / self._weights.sum()
        return np.sqrt(variances / (self._grid.length - 1))

    def _compute_weights(self, variances: Array) -> Array:
        """Precisions, capped at the median so that a row fitted exactly cannot dominate."""
        return self._inliers / np.maximum(variances / np.median(variances), 1)

    def _update_model(self) -> None:
        """The M-step."""
        weights, coefficients, row_count = self._weights, self._coefficients, self._inliers.sum()
        precision = weights @ self._squared_amplitudes
        if self._shift_weights is None or self._is_comoving or not len(self.model.axes):
            template = self._sum_aligned(self._spectra) / precision
        else:
            template = self._solve_template(weights @ self._shift_weights)
        scales = np.sqrt(weights / row_count)[:, None, None]
        if self._is_comoving:
            scales = scales * np.exp(1j * np.angle(coefficients))[:, None]
        signals = scales * coefficients.conj()[:, None] * template
        self._residuals = scales * self._spectra - signals
        uncertainty = np.maximum(precision - weights @ abs(coefficients) ** 2, 0)
        self._extra_powers = uncertainty * abs(template) ** 2 / row_count
        deviations, axes, eigenvalues = self._analysis.fit(
            self._residuals, self._extra_powers, row_count
        )
        is_kept = ~_is_timing_error(axes, eigenvalues, signals / deviations, self._grid.length)
        is_kept |= self._analysis.level > _FLOORED_LEVEL  # the noise exceeds the timing error
        axes, eigenvalues = axes[is_kept], eigenvalues[is_kept] / self._analysis.level
        self.model = NoiseModel(
            deviations, axes, eigenvalues, self._is_comoving, template, self._dimension
        )
        self._cleaned, log_likelihoods = self.model.remove_interference(self._spectra, self._grid)
        self._gain = log_likelihoods.mean() - self.log_likelihood
        self.log_likelihood = log_likelihoods.mean()
        self._iteration_count += 1

    def _sum_aligned(self, spectra: Array) -> Array:
        return np.einsum("ick,ik->ck", spectra, self._weights[:, None] * self._coefficients)

    def _solve_template(self, shift_weights: Array) -> Array:
        """Generalized least squares, by conjugate gradients in whitened coordinates."""
        model, grid, shape = self.model, self._grid, self.model.template.shape
        whitened = self._spectra / model.deviations
        # Added precision along the axes keeps the system well conditioned if the shifts are all
        # alike. It admits interference in proportion, so it decreases with the axis's variance.
        added_precision = np.minimum(_MAX_ADDED_PRECISION, _MAX_PRECISION_RATIO / model.eigenvalues)
        shrinkage = model.shrinkage * (1 - added_precision)
        coordinates = as_real_coordinates(whitened)  # a view, so this updates `whitened`
        coordinates -= coordinates @ model.axes.T * shrinkage @ model.axes
        axis_weights = np.outer(shrinkage, shift_weights)

        def apply_normal_matrix(coordinates: Array) -> Array:
            template = coordinates.view(complex).reshape(shape)
            overlaps = grid.correlate(model.axis_spectra, template)
            removed = grid.sum_aligned(model.axis_spectra, axis_weights * overlaps)
            return as_real_coordinates(shift_weights.sum() * template - removed).ravel()

        right_side = as_real_coordinates(self._sum_aligned(whitened)).ravel()
        operator = LinearOperator((len(right_side),) * 2, apply_normal_matrix, dtype=float)
        start = as_real_coordinates(model.template / model.deviations).ravel()
        solution = cg(operator, right_side, start, rtol=_CG_TOL, maxiter=_MAX_CG_ITER)[0]
        return solution.view(complex).reshape(shape) * model.deviations

    def _update_rows(self) -> None:
        """The E-step, on whitened rows of unit mean square."""
        whitened = self._cleaned / self.model.deviations
        row_scales = np.sqrt(compute_energies(whitened) / self._dimension)
        scale = np.sqrt(np.average(self._squared_amplitudes / row_scales**2, weights=self._inliers))
        template = scale * self.model.template / self.model.deviations
        energy = compute_energies(template[None])
        if self._row_model is None:
            variance = min(max(1 - energy[0] / self._dimension, np.median(row_scales**-2)), 1.0)
            self._row_model = HeterogeneousRowModel(
                row_scales, self._dimension, variance, np.ones(len(row_scales), bool)
            )
        row_model = self._row_model
        scores = self._grid.correlate(whitened, template) / row_scales[:, None]
        statistics = row_model.compute_statistics(slice(None), scores, energy)
        self._inliers = np.maximum(row_model.inlier_probabilities, 1e-100)
        # Cancel the weights that the E-step applies.
        scales = row_scales * row_model.variances / self._inliers
        inverse_phases = self._grid.compute_inverse_phases(statistics.shift_weights)
        self._coefficients = inverse_phases * scales[:, None]
        self._squared_amplitudes = statistics.precision * scales * row_scales
        normalizers = self._squared_amplitudes / (statistics.shift_weights.sum(axis=1) + 1e-300)
        self._shift_weights = statistics.shift_weights * normalizers[:, None]
        row_model.update()
        self._weights = self._compute_weights(row_model.variances * row_scales**2)
