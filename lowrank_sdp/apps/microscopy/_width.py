"""The spot's width: initialised from the power spectrum, then refined from fitted molecules."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage
from scipy.special import ndtri

from lowrank_sdp.apps.microscopy._local_search import (
    COLUMN,
    ELLIPTICITY,
    FRAME,
    PHOTONS,
    ROW,
    STRETCH,
    compute_ellipse_jacobians,
)
from lowrank_sdp.apps.microscopy._poisson import Calibration, Fit
from lowrank_sdp.apps.microscopy._spot import Spot
from lowrank_sdp.arrays import Array

MIN_SIGMA, MAX_SIGMA = 0.5, 6.0  # pixels
_DEFAULT_SIGMA = 1.3  # pixels; the typical sampling of a microscope
_TAPER_MIN_SIGMA, _TAPER_MAX_SIDE = 1.7, 40  # pixels
_MAX_SAMPLE_COUNT = 800


def estimate_spectral_width(fit: Fit, saturated: Array) -> float:
    """The width estimated from the frames' power spectrum, biased upwards."""
    signal = (fit.photons - fit.background) * fit.valid
    if saturated.any():  # a clipped spot has sharp edges: exclude all of it
        spots = ndimage.label((signal > 2 * np.sqrt(fit.background)) | ~fit.valid)[0]
        signal[np.isin(spots, spots[saturated])] = 0
    # Frame differences remove sharp fixed defects, but also molecules that do not blink.
    frame_differences = np.diff(signal, axis=0) * (fit.valid[1:] & fit.valid[:-1])
    stacks = [frames for frames in (signal, frame_differences) if len(frames)]
    width = max(filter(None, map(_fit_spectral_decay, stacks)), default=_DEFAULT_SIGMA)
    if width < _TAPER_MIN_SIGMA and min(signal.shape[1:]) > _TAPER_MAX_SIDE:
        return width
    # Spots truncated by the frame's edge cause spectral leakage, which a window suppresses.
    taper = np.outer(*(np.hanning(side + 2)[1:-1] for side in signal.shape[1:]))
    return max(width, *(_fit_spectral_decay(taper * frames) or 0.0 for frames in stacks))


def _fit_spectral_decay(signal: Array) -> float | None:
    """Scattered molecules have the spectrum exp(−s²k²) above the noise, however they overlap."""
    power = np.mean(fft.dctn(signal, axes=(1, 2), norm="ortho") ** 2, axis=0)[1:, 1:]
    frequencies_y, frequencies_x = (
        math.pi * np.arange(1, size) / size for size in signal.shape[1:]
    )
    radius = np.hypot(frequencies_y[:, None], frequencies_x).ravel()
    ring = (radius * min(max(math.sqrt(radius.size) / 4, 4), 16)).astype(int)
    count = np.bincount(ring)
    squared_radius, level = (
        np.bincount(ring, v)[count > 0] / count[count > 0] for v in (radius**2, power.ravel())
    )
    count = count[count > 0]
    noise = np.mean(power.ravel()[radius >= np.quantile(radius, 0.85)])
    excess = level - noise
    is_significant = excess > noise * (0.2 + 4 * np.sqrt(2 / (count * len(signal))))
    last = np.argmin(np.append(is_significant, False) | (np.arange(len(is_significant) + 1) < 2))
    # The lowest frequencies belong to the specimen's shape and to the background.
    used = np.flatnonzero(is_significant[:last])[last // 3 :]
    if len(used) < 3:
        return None
    slope = np.polyfit(squared_radius[used], np.log(excess[used]), 1, w=np.sqrt(count[used]))[0]
    return math.sqrt(np.clip(-slope - 1 / 12, MIN_SIGMA**2, MAX_SIGMA**2))


class EllipticityStatistics(NamedTuple):
    """Its mean and true standard deviation over the spots, and a typical spot's standard error."""

    mean: float = 0.0
    deviation: float = 0.0
    error: float = 0.0
    #: The correction to the angle of the spots' axes, in radians.
    rotation: float = 0.0


@dataclass(frozen=True)
class WidthStatistics:
    """Estimates of the spot model from fitted molecules."""

    #: The median stretch, its standard error, and the true spread of stretches around it.
    stretch: float
    error: float
    variation: float
    #: The log-likelihood per photon that remains unexplained.
    misfit: float
    ellipticity: EllipticityStatistics


def measure_widths(fit: Fit, calibration: Calibration) -> WidthStatistics:
    """One Newton step in each molecule's width, summarised by quantiles.

    These favour isolated molecules, and ignore the pairs and debris that look wide.
    """
    if len(fit.molecules) == 0:
        return WidthStatistics(0.0, math.inf, 0.0, 0.0, EllipticityStatistics())
    molecules = fit.molecules[:: len(fit.molecules) // _MAX_SAMPLE_COUNT + 1]
    photons, spot = molecules[:, PHOTONS], calibration.spot
    weight, residual, light = extract_patches(fit, molecules, spot)
    if spot.astigmatism:
        jacobians = compute_ellipse_jacobians(molecules, calibration.build_emitter_model())
        shape, widening = jacobians[:, PHOTONS], jacobians[:, STRETCH] / photons[:, None, None]
    else:
        shape, widening = _compute_shape_derivatives(molecules, spot)

    def compute_inner_product(a: Array, b: Array) -> Array:
        return np.einsum("kij,kij,kij->k", weight, a, b)

    norm = compute_inner_product(shape, shape) + 1e-30
    # Project out the shape, because the photons would be refitted with the width.
    widening -= shape * (compute_inner_product(shape, widening) / norm)[:, None, None]
    information = compute_inner_product(widening, widening) + 1e-30
    newton_steps = compute_inner_product(widening, residual) / (information * photons)
    stretches = molecules[:, STRETCH] + newton_steps
    isolation = np.minimum(photons * norm / (compute_inner_product(shape, light) + 1e-30), 1)
    reliability = isolation**6 * np.minimum(photons, photons.mean()) + 1e-30
    effective_count = reliability.sum() ** 2 / (reliability @ reliability)
    low_stretch = _compute_weighted_quantile(stretches, reliability, 0.16)
    stretch = _compute_weighted_quantile(stretches, reliability)
    noise = _compute_weighted_quantile(information**-0.5 / photons, reliability)
    # Only the lower tail is used: no overlap of molecules can imitate a narrow one.
    variation = (stretch - low_stretch) ** 2 - noise**2 * (1.3 + 8 / math.sqrt(effective_count))
    degrees_of_freedom = np.count_nonzero(weight, axis=(1, 2)) - 3
    # The model's misfit shows in every molecule, and an unresolved neighbour only in some: read
    # the lower quantile. Allow for 3% of error in the noise level, and for sampling error.
    # An astigmatic spot's misfit depends on its depth, so there the median is read instead.
    misfit_quantile, z_score = (0.5, 0) if spot.astigmatism else (0.16, -1)
    margin = np.sqrt(2 * abs(degrees_of_freedom)) * (3 / math.sqrt(effective_count) + z_score)
    chi_square_limit = 1.03 * degrees_of_freedom + margin
    excess = compute_inner_product(residual, residual) - chi_square_limit
    ellipticity = EllipticityStatistics()
    if spot.astigmatism:
        # Defocus only widens a spot, so the wide tail of the stretches must be allowed for too.
        variation = _estimate_normal(stretches, reliability, 0.16, 0.95)[1] ** 2 - noise**2
        ellipticity = _measure_ellipticity(
            molecules, spot, jacobians, weight, residual, reliability
        )
    return WidthStatistics(
        stretch,
        1.25 * max(stretch - low_stretch, noise) / math.sqrt(effective_count),
        math.sqrt(max(variation, 0)),
        max(_compute_weighted_quantile(excess / (2 * photons), reliability, misfit_quantile), 0),
        ellipticity,
    )


def _measure_ellipticity(
    molecules: Array,
    spot: Spot,
    jacobians: Array,
    weight: Array,
    residual: Array,
    reliability: Array,
) -> EllipticityStatistics:
    """One Newton step in each molecule's ellipticity, and one in the common angle of the axes."""
    dy, dx = (spot.compute_pixel_offsets(molecules[:, axis]) for axis in (ROW, COLUMN))
    angle_derivative = dx[:, None] * jacobians[:, ROW] - dy[:, :, None] * jacobians[:, COLUMN]
    derivatives = np.stack([jacobians[:, ELLIPTICITY], angle_derivative])
    score, angle_score = np.sum(weight * derivatives * residual, axis=(2, 3))
    information, angle_information = np.sum(weight * derivatives**2, axis=(2, 3)) + 1e-30
    values = molecules[:, ELLIPTICITY] + score / information
    mean, deviation = _estimate_normal(values, reliability, 0.1, 0.9)
    error = _compute_weighted_quantile(information**-0.5, reliability)
    rotation = float(reliability @ angle_score / (reliability @ angle_information))
    return EllipticityStatistics(mean, math.sqrt(max(deviation**2 - error**2, 0)), error, rotation)


def _estimate_normal(values: Array, weights: Array, low: float, high: float) -> tuple[float, float]:
    """The mean and standard deviation of the normal distribution through two weighted quantiles."""
    lower = _compute_weighted_quantile(values, weights, low)
    upper = _compute_weighted_quantile(values, weights, high)
    deviation = (upper - lower) / float(ndtri(high) - ndtri(low))
    return lower - float(ndtri(low)) * deviation, deviation


def extract_patches(fit: Fit, molecules: Array, spot: Spot) -> tuple[Array, Array, Array]:
    """Around each molecule: the inverse variance, the residual, and all molecules' light."""
    _, height, width = fit.photons.shape
    rows = spot.compute_footprint(molecules[:, ROW])[:, :, None]
    columns = spot.compute_footprint(molecules[:, COLUMN])[:, None, :]
    is_inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    frame = molecules[:, FRAME, None, None].astype(int)
    flat_indices = ((frame * height + rows) * width + columns) * is_inside
    model = fit.expected.take(flat_indices)
    weight = (fit.valid.take(flat_indices) & is_inside) / model
    return weight, fit.photons.take(flat_indices) - model, model - fit.background.take(flat_indices)


def _compute_shape_derivatives(molecules: Array, spot: Spot) -> tuple[Array, Array]:
    """Each spot and its derivative in the stretch: by the heat equation, σ² × its Laplacian."""
    stretch = molecules[:, STRETCH, None]
    profile_y, curvature_y, profile_x, curvature_x = (
        spot.compute_profile(spot.compute_footprint(centres), centres[:, None], order, stretch)
        for centres in (molecules[:, ROW], molecules[:, COLUMN])
        for order in (0, 2)
    )
    laplacian = (
        curvature_y[:, :, None] * profile_x[:, None] + profile_y[:, :, None] * curvature_x[:, None]
    )
    variance = (spot.sigma * np.exp(stretch[:, None])) ** 2
    return profile_y[:, :, None] * profile_x[:, None], variance * laplacian


def _compute_weighted_quantile(values: Array, weights: Array, probability: float = 0.5) -> float:
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order])
    return float(
        values[order[np.searchsorted(cumulative_weights, probability * cumulative_weights[-1])]]
    )
