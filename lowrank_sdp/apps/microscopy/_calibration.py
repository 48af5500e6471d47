"""Self-calibration: localize a sample of frames, re-estimate from the residual, and repeat.

Too small a width or background is a spurious fixed point: extra molecules absorb the error. Both
are therefore initialised high, and the threshold for splitting falls only with the measured misfit.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from lowrank_sdp.apps.microscopy import _noise, _width
from lowrank_sdp.apps.microscopy._astigmatism import has_significant_ellipticity, measure_elongation
from lowrank_sdp.apps.microscopy._background import estimate_initial_map
from lowrank_sdp.apps.microscopy._calibration_update import (
    INITIAL_MISFIT,
    MIN_MOLECULE_COUNT,
    CalibrationEstimate,
    GivenParameters,
    compute_min_misfit,
    has_converged,
    update_calibration,
)
from lowrank_sdp.apps.microscopy._defects import MIN_VALID_PHOTONS, find_unsaturated_pixels
from lowrank_sdp.apps.microscopy._local_search import COLUMN, FRAME, ROW
from lowrank_sdp.apps.microscopy._movie import Movie
from lowrank_sdp.apps.microscopy._poisson import (
    MAX_SWEEPS,
    Calibration,
    Fit,
    initialize_fit,
    localize_frames,
)
from lowrank_sdp.apps.microscopy._polarity import require_bright_spots
from lowrank_sdp.apps.microscopy._spot import Astigmatism, Spot
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.parallel import thread_map

# The iterations run on a small sample, and the last estimate on a larger one.
_SMALL_SAMPLE_PIXELS, _LARGE_SAMPLE_PIXELS = 2**16, 2**20
_MIN_FRAME_COUNT = 4
_TARGET_MOLECULE_COUNTS = 600, 2400  # for a short and a long movie: gain errors of 3% and 1.5%
_MAX_ITERATIONS = 15
_PADDING_THRESHOLD = 6.0  # standard deviations
_DENSE_PIXEL_FRACTION = 0.1  # of the pixels with significant signal
_CANDIDATE_SIGMAS = 1.2, 2.2  # pixels
_INITIAL_WIDTH_FACTOR = 1.03
#: Molecules count as split if this fraction have a neighbour within this many widths.
_MAX_SPLIT_FRACTION, _SPLIT_DISTANCE = 0.7, 1.6
_RESTART_WIDTH_FACTOR = 1.3
# Round spots that tile an ellipse have about the width of its minor axis.
_ELLIPSE_START_FACTOR, _ELLIPSE_START_DEVIATION = 1.2, 0.25
#: The initial width is biased upwards, so one that grew by this ratio may still be too small.
_RESTART_GROWTH_RATIO = 1.1


class _FrameSample(NamedTuple):
    counts: Array
    thread_count: int

    def localize_frames(self, calibration: Calibration, max_sweeps: int = MAX_SWEEPS) -> Fit:
        parts = np.array_split(self.counts, min(self.thread_count, len(self.counts)))
        localize_part = partial(localize_frames, calibration=calibration, max_sweeps=max_sweeps)
        return Fit.concatenate(thread_map(localize_part, parts, self.thread_count))


def calibrate_movie(movie: Movie, given: GivenParameters, thread_count: int) -> CalibrationEstimate:
    """Calibrate a round spot, then an elliptical one if the spots are elongated on common axes."""
    estimate, sample, fit = _calibrate_round_spot(movie, given, thread_count)
    if given.shape == "round":
        return estimate
    elongation = measure_elongation(fit, estimate.calibration.spot)
    if given.shape == "auto" and not elongation.is_astigmatic:
        return estimate
    sigma = given.sigma or _ELLIPSE_START_FACTOR * estimate.calibration.spot.sigma
    astigmatism = Astigmatism(elongation.angle, 0.0, _ELLIPSE_START_DEVIATION)
    spot = Spot(sigma, _ELLIPSE_START_DEVIATION, astigmatism)
    # The brightness prior was learned from fragments of spots.
    start = replace(estimate.calibration, spot=spot, log_brightness_std=math.inf)
    elliptical, fit = _iterate_calibration(sample, start, given)
    if given.shape == "auto" and not has_significant_ellipticity(fit, elliptical.calibration):
        return estimate
    return elliptical


def _calibrate_round_spot(
    movie: Movie, given: GivenParameters, thread_count: int
) -> tuple[CalibrationEstimate, _FrameSample, Fit]:
    """The estimate, with the last sample and the fit that it was computed from."""

    def read_sample(indices: Array) -> _FrameSample:
        return _FrameSample(movie.read_sample(indices), thread_count)

    frame_count_floor = min(_MIN_FRAME_COUNT, movie.count_frames_for(4 * _LARGE_SAMPLE_PIXELS))
    small_frame_count = max(movie.count_frames_for(_SMALL_SAMPLE_PIXELS), frame_count_floor)
    sample = read_sample(_select_stratified_frames(movie, small_frame_count))
    estimate, fit = _calibrate_sample(sample, given)
    molecule_count = len(fit.molecules)
    if given.sigma is None and molecule_count >= MIN_MOLECULE_COUNT:
        _require_sigma_in_range(estimate.calibration.spot.sigma)
    if movie.n_frames <= small_frame_count:
        return estimate, sample, fit
    min_frame_count, max_frame_count = (
        small_frame_count * count // max(molecule_count, 1) for count in _TARGET_MOLECULE_COUNTS
    )
    target_frame_count = min(
        max(min_frame_count, movie.n_frames // 5),
        max_frame_count,
        movie.count_frames_for(_LARGE_SAMPLE_PIXELS),
    )
    if molecule_count < MIN_MOLECULE_COUNT:
        frame_count = max(target_frame_count, small_frame_count)
        sample = read_sample(_select_brightest_frames(movie, frame_count, estimate, thread_count))
        estimate, fit = _calibrate_sample(sample, given)
    elif target_frame_count >= 1.5 * small_frame_count:
        sample = read_sample(_select_stratified_frames(movie, target_frame_count))
        fit = sample.localize_frames(estimate.calibration)
        estimate = update_calibration(fit, estimate.calibration, given)
    return estimate, sample, fit


def _require_sigma_in_range(sigma: float) -> None:
    """A width held at a limit is wrong, and its misfit would be read as the camera's noise."""
    if sigma <= _width.MIN_SIGMA:
        raise ValueError(
            f"The spots are too sharp to calibrate on: σ is {_width.MIN_SIGMA:g} pixels or less. "
            "Check that the axes are (frames, rows, columns), or give psf_sigma and gain."
        )
    if sigma >= _width.MAX_SIGMA:
        raise ValueError(
            f"The spots are too wide: σ is {_width.MAX_SIGMA:g} pixels or more. Bin the pixels, or "
            "give psf_sigma."
        )


def _select_stratified_frames(movie: Movie, count: int) -> Array:
    """One frame from each of ``count`` equal parts, at random: illumination can be periodic."""
    edges = np.linspace(0, movie.n_frames, min(count, movie.n_frames) + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def _select_brightest_frames(
    movie: Movie, count: int, estimate: CalibrationEstimate, thread_count: int
) -> Array:
    """The frames with the strongest spot, for a movie that is mostly empty."""
    if count >= movie.n_frames:
        return np.arange(movie.n_frames)
    peak_signals = movie.map(partial(_compute_peak_signals, estimate.calibration), thread_count)
    return np.sort(np.argsort(np.concatenate(list(peak_signals)))[-count:])


def _compute_peak_signals(calibration: Calibration, start: int, counts: Array) -> Array:
    fit = initialize_fit(counts, calibration)
    excess = (fit.photons - fit.background) * fit.valid
    rows = excess[:, 2:] + excess[:, 1:-1] + excess[:, :-2]
    return (rows[..., 2:] + rows[..., 1:-1] + rows[..., :-2]).max(axis=(1, 2))


def _calibrate_sample(
    sample: _FrameSample, given: GivenParameters
) -> tuple[CalibrationEstimate, Fit]:
    """The fixed point of the calibration on ``sample``, and its fit."""
    require_bright_spots(sample.counts)
    initial = _initialize_calibration(sample, given)
    estimate, fit = _iterate_calibration(sample, initial, given)
    while not given.sigma and (narrow := estimate.calibration).spot.sigma < _width.MAX_SIGMA:
        sigma = narrow.spot.sigma
        has_grown = sigma >= _RESTART_GROWTH_RATIO * initial.spot.sigma
        if not has_grown and not _has_split_molecules(fit.molecules, sigma):
            break
        wider_spot = Spot(min(_RESTART_WIDTH_FACTOR * sigma, _width.MAX_SIGMA))
        initial = replace(narrow, spot=wider_spot, log_brightness_std=math.inf)
        wide_estimate = _iterate_calibration(sample, initial, given)[0]
        # Likelihoods are comparable only at the same gain and zero level.
        wide = replace(wide_estimate.calibration, gain=narrow.gain, zero=narrow.zero)
        fit, wide_fit = sample.localize_frames(narrow), sample.localize_frames(wide)
        valid_pixels = fit.valid & wide_fit.valid
        if not wide_fit.compute_cost(valid_pixels) < fit.compute_cost(valid_pixels):
            break
        estimate, fit = wide_estimate, wide_fit
        if wide.spot.sigma < _RESTART_GROWTH_RATIO * sigma:  # it converged to the same width
            break
    return estimate, fit


def _has_split_molecules(molecules: Array, sigma: float) -> bool:
    """Too narrow a spot fits each bright molecule with a tight cluster, and leaves no residual."""
    if len(molecules) < 2:
        return False
    points = molecules[:, [ROW, COLUMN, FRAME]] / sigma * [1, 1, 2 * _SPLIT_DISTANCE * sigma]
    neighbor_distances = KDTree(points).query(points, 2)[0][:, 1]
    return bool(np.mean(neighbor_distances < _SPLIT_DISTANCE) > _MAX_SPLIT_FRACTION)


def _iterate_calibration(
    sample: _FrameSample, calibration: Calibration, given: GivenParameters
) -> tuple[CalibrationEstimate, Fit]:
    for iteration in range(_MAX_ITERATIONS):
        fit = sample.localize_frames(calibration, MAX_SWEEPS if iteration else 3)
        estimate = update_calibration(fit, calibration, given)
        if has_converged(calibration, estimate):
            break
        calibration = estimate.calibration
    return estimate, fit


def _initialize_calibration(sample: _FrameSample, given: GivenParameters) -> Calibration:
    """The spectral estimate or, with too few molecules for that, a maximum-likelihood one.

    The latter selects among a few widths and refines the best with splitting disabled, so that it
    cannot be too small. On dense frames it would be far too large.
    """
    calibration = _compute_initial_guess(sample.counts, given)
    fit = _localize_without_splitting(sample, calibration)
    signal_fraction = np.mean(fit.expected > fit.background + 2 * np.sqrt(fit.background))
    min_molecule_count = MIN_MOLECULE_COUNT if signal_fraction < _DENSE_PIXEL_FRACTION else 3
    if given.sigma or len(fit.molecules) > min_molecule_count:
        return calibration
    candidates = [(calibration, fit)]
    for sigma in _CANDIDATE_SIGMAS:
        guess = _compute_initial_guess(sample.counts, replace(given, sigma=sigma))
        candidates.append((guess, _localize_without_splitting(sample, guess)))
    valid_pixels = np.logical_and.reduce([fit.valid for _, fit in candidates])
    calibration, fit = min(
        candidates, key=lambda candidate: candidate[1].compute_cost(valid_pixels)
    )
    for _ in range(3):
        sigma = calibration.spot.sigma
        new = update_calibration(fit, calibration, given).calibration
        # The priors and the misfit are reset: pairs fitted as one molecule bias them.
        misfit = compute_min_misfit(len(fit.molecules))
        calibration = replace(
            new, spot=Spot(new.spot.sigma), misfit=misfit, log_brightness_std=math.inf
        )
        if abs(new.spot.sigma / sigma - 1) < 0.1:
            break
        fit = _localize_without_splitting(sample, calibration)
    return calibration


def _localize_without_splitting(sample: _FrameSample, calibration: Calibration) -> Fit:
    return sample.localize_frames(replace(calibration, misfit=1.0), max_sweeps=2)


def _compute_initial_guess(counts: Array, given: GivenParameters) -> Calibration:
    level, variance, gain = _noise.estimate_initial_camera(counts)
    gain = given.gain or gain
    zero = level - variance / gain
    is_working_pixel = np.ones(counts.shape[1:], bool)
    excess = ((counts - level) / gain).astype(np.float32)
    is_zero_padded = level > _PADDING_THRESHOLD * math.sqrt(variance)
    excess[(counts < zero + gain * MIN_VALID_PHOTONS) | (is_zero_padded & (counts == 0))] = 0

    def make_calibration(sigma: float) -> Calibration:
        background = level + gain * estimate_initial_map(excess, sigma).astype(float)
        return Calibration(
            Spot(sigma), gain, zero, background, is_working_pixel, INITIAL_MISFIT, is_zero_padded
        )

    if given.sigma is not None:
        return make_calibration(given.sigma)
    fit = initialize_fit(counts, make_calibration(_width.MAX_SIGMA / 2), min_sigma=_width.MIN_SIGMA)
    sigma = _width.estimate_spectral_width(fit, ~find_unsaturated_pixels(counts))
    return make_calibration(_INITIAL_WIDTH_FACTOR * sigma)
