"""One iteration of self-calibration: from a fit's residual to an updated calibration."""

import math
from dataclasses import dataclass

import numpy as np

from lowrank_sdp.apps.microscopy import _noise, _width
from lowrank_sdp.apps.microscopy._background import (
    MIN_BACKGROUND,
    compute_pixel_means,
    fit_smooth_map,
)
from lowrank_sdp.apps.microscopy._defects import mask_defects
from lowrank_sdp.apps.microscopy._local_search import PHOTONS
from lowrank_sdp.apps.microscopy._poisson import Calibration, Fit
from lowrank_sdp.apps.microscopy._spot import Astigmatism, Spot
from lowrank_sdp.arrays import Array

MIN_MOLECULE_COUNT = 20  # fewer do not determine the priors
# The minimum corresponds to an error of 1.5% in width; an Airy pattern needs 0.01. A much larger
# maximum would merge neighbours, which would in turn increase the measured misfit.
_MIN_MISFIT, INITIAL_MISFIT, _MAX_MISFIT = 5e-4, 1e-3, 0.015
_MAX_ELLIPSE_MISFIT = 0.04  # a diffraction pattern between its two foci is a cross
_SINGLE_MOLECULE_MISFIT = 0.005
_MIN_LOG_BRIGHTNESS_STD = 0.25  # a tighter prior would bias the photon counts
_MIN_VARIATION, _MAX_VARIATION = 0.02, 0.2
# Limits on the standard deviations of an elliptical spot's stretch and ellipticity.
_ELLIPSE_DEVIATION_LIMITS = 0.04, 0.4
_WIDTH_TOLERANCE, _GAIN_TOLERANCE = 0.005, 0.05


@dataclass(frozen=True)
class GivenParameters:
    """The user's values: the width in pixels, and read noise and background in photons."""

    sigma: float | None = None
    gain: float | None = None
    offset: float | None = None
    read_noise: float | None = None
    background: Array | None = None
    shape: str = "auto"


@dataclass(frozen=True)
class CalibrationEstimate:
    """A calibration with its reported values. Errors are relative; infinite if unknown."""

    calibration: Calibration
    offset: float
    read_noise: float
    gain_error: float
    width_error: float


def update_calibration(fit: Fit, old: Calibration, given: GivenParameters) -> CalibrationEstimate:
    """Re-estimate from ``fit`` every parameter that is not in ``given``."""
    widths = _width.measure_widths(fit, old)
    spot, width_error, misfit = _estimate_spot(widths, len(fit.molecules), old, given)
    sums = _noise.compute_noise_sums(fit, order=2 if widths.misfit < INITIAL_MISFIT else 6)
    line = _fit_constrained_noise_line(sums, old, given)
    gain, zero = old.gain * line.slope, old.zero + old.gain * line.root
    background, offset = _estimate_background(fit, old, gain, given)
    read_noise = given.read_noise
    if read_noise is None:
        variance = (
            _noise.estimate_read_variance(sums, line) if offset is None else (offset - zero) / gain
        )
        read_noise = math.sqrt(variance) if variance > 1e-6 and line.error < math.inf else math.nan
    if offset is None:
        offset = zero + gain * float(np.nan_to_num(read_noise)) ** 2
    brightness, log_brightness_std = _estimate_brightness_prior(fit.molecules)
    calibration = Calibration(
        spot=spot,
        gain=gain,
        zero=min(zero, float(np.quantile(background, 0.05)) - MIN_BACKGROUND * gain),
        background=background,
        is_working_pixel=_find_working_pixels(fit, old.spot),
        misfit=misfit,
        is_zero_padded=old.is_zero_padded,
        adapts_background=given.background is None,
        brightness=old.gain * brightness,
        log_brightness_std=log_brightness_std,
    )
    return CalibrationEstimate(calibration, offset, read_noise, line.error, width_error)


def _estimate_background(
    fit: Fit, old: Calibration, gain: float, given: GivenParameters
) -> tuple[Array, float | None]:
    """The map in counts, and the offset if it is given or follows from a given background."""
    values, weights = compute_pixel_means(fit.photons, fit.valid, fit.expected, fit.background)
    if given.background is None:
        return old.zero + old.gain * fit_smooth_map(values, weights, old.spot.sigma), given.offset
    if given.offset is not None and given.gain is not None:
        return given.offset + gain * given.background, given.offset
    # A small error in an estimated gain must not become one in the background's level.
    offsets = old.zero + old.gain * values - gain * given.background
    mean_offset = float(np.average(offsets, weights=weights + 1e-30))
    return (
        mean_offset + gain * given.background,
        mean_offset if given.offset is None else given.offset,
    )


def _estimate_spot(
    widths: _width.WidthStatistics, molecule_count: int, old: Calibration, given: GivenParameters
) -> tuple[Spot, float, float]:
    """The spot, the relative error of its width, and the misfit to allow."""
    if molecule_count == 0:
        return old.spot, math.inf if given.sigma is None else 0.0, old.misfit
    sigma = old.spot.sigma * math.exp(np.clip(widths.stretch, -0.3, 0.3))
    sigma = given.sigma or float(np.clip(sigma, _width.MIN_SIGMA, _width.MAX_SIGMA))
    error = widths.error if given.sigma is None else 0.0
    has_variation = widths.variation > _MIN_VARIATION and molecule_count >= MIN_MOLECULE_COUNT
    # Until the width converges, the misfit is due to the width and must not grow.
    max_growth = 4 if abs(sigma / old.spot.sigma - 1) < max(3 * _WIDTH_TOLERANCE, error) else 1
    # A relative error e in width leaves up to 2e² of log-likelihood per photon.
    misfit = np.clip(
        2 * widths.misfit + 2 * (2 * error) ** 2,
        _MIN_MISFIT,
        min(max_growth * old.misfit, _MAX_ELLIPSE_MISFIT if old.spot.astigmatism else _MAX_MISFIT),
    )
    misfit = max(misfit, compute_min_misfit(molecule_count))
    if astigmatism := old.spot.astigmatism:
        mean, deviation, _, rotation = widths.ellipticity
        deviations = np.clip([widths.variation, deviation], *_ELLIPSE_DEVIATION_LIMITS).tolist()
        astigmatism = Astigmatism(astigmatism.angle + rotation, mean, deviations[1])
        return Spot(sigma, deviations[0], astigmatism), error, float(misfit)
    return Spot(sigma, min(widths.variation, _MAX_VARIATION) * has_variation), error, float(misfit)


def compute_min_misfit(molecule_count: int) -> float:
    """A lower bound on the misfit, which few molecules measure poorly."""
    return max(_MIN_MISFIT, _SINGLE_MOLECULE_MISFIT / max(molecule_count, 1))


def _estimate_brightness_prior(molecules: Array) -> tuple[float, float]:
    """The median photons, and the spread of their logarithm: infinite for too few molecules."""
    if len(molecules) < MIN_MOLECULE_COUNT:
        return 1.0, math.inf
    low, middle, high = np.quantile(np.log(molecules[:, PHOTONS]), [0.16, 0.5, 0.84])
    return math.exp(middle), max(float(high - low) / 2, _MIN_LOG_BRIGHTNESS_STD)


def _fit_constrained_noise_line(
    sums: _noise.NoiseSums, old: Calibration, given: GivenParameters
) -> _noise.NoiseLine:
    slope = None if given.gain is None else given.gain / old.gain
    line = _noise.fit_noise_line(sums, slope)
    if given.offset is None:
        return line
    root = (given.offset - old.zero) / old.gain
    if given.read_noise is not None:
        return _noise.fit_noise_line(sums, slope, root - (slope or 1.0) * given.read_noise**2)
    if line.root > root or line.error == math.inf:  # the read noise's variance is nonnegative
        return _noise.fit_noise_line(sums, slope, root)
    return line


def _find_working_pixels(fit: Fit, spot: Spot) -> Array:
    """A mask of the pixels with no defect in the sum of all frames, which reveals weak ones."""
    total, background = (
        image.sum(axis=0, keepdims=True) for image in (fit.photons, fit.background)
    )
    is_working_pixel = np.ones(total.shape, bool)
    mask_defects(total, background, is_working_pixel, spot.minor_sigma)
    return is_working_pixel[0]


def has_converged(old: Calibration, estimate: CalibrationEstimate) -> bool:
    new = estimate.calibration
    # The change in the background, as the significance that it would give a peak.
    noise = np.sqrt(new.gain * np.abs(new.background - new.zero))
    shift = np.abs(new.background - old.background) * math.sqrt(4 * math.pi) * old.spot.sigma
    return bool(
        np.mean(shift > noise) < 0.005
        and abs(new.spot.sigma / old.spot.sigma - 1)
        < max(_WIDTH_TOLERANCE, estimate.width_error / 2)
        and abs(new.spot.variation - old.spot.variation) < _MIN_VARIATION / 2
        and abs(new.gain / old.gain - 1) < max(_GAIN_TOLERANCE, min(estimate.gain_error, 1) / 2)
        and 0.4 < new.misfit / old.misfit < 2.5
    )
