"""The default localizer: maximum likelihood for a chunk of frames, given the calibration."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from lowrank_sdp.apps.microscopy._background import (
    MIN_BACKGROUND,
    compute_cell_size,
    update_frame_backgrounds,
)
from lowrank_sdp.apps.microscopy._defects import find_unsaturated_pixels, mask_defects
from lowrank_sdp.apps.microscopy._local_search import (
    COLUMN_COUNT,
    DETECTION_THRESHOLD,
    FRAME,
    PHOTONS,
    EmitterModel,
    run_sweep,
)
from lowrank_sdp.apps.microscopy._peaks import find_residual_peaks
from lowrank_sdp.apps.microscopy._spot import Spot
from lowrank_sdp.arrays import Array

MAX_SWEEPS = 12


@dataclass(frozen=True)
class Calibration:
    """The parameters of the likelihood of camera counts.

    (counts − zero)/gain is taken as Poisson. ``zero`` is the offset less gain × the read noise's
    variance, so that read noise enters as additional background photons.
    """

    spot: Spot
    gain: float
    zero: float
    #: In counts.
    background: Array
    #: False at pixels that are hot or dead throughout.
    is_working_pixel: Array
    #: The log-likelihood per photon that the spot model fails to explain.
    misfit: float
    #: Whether a count of exactly 0 is padding, because the background is far above it.
    is_zero_padded: bool
    #: Whether each frame may correct the background.
    adapts_background: bool = True
    #: The median molecule's counts, and the standard deviation of their logarithm.
    brightness: float = 1.0
    log_brightness_std: float = math.inf

    def build_emitter_model(self) -> EmitterModel:
        spot = self.spot
        parameter_count, stretch_precision = (4, spot.variation**-2) if spot.variation else (3, 0.0)
        angle = mean_ellipticity = ellipticity_precision = 0.0
        if astigmatism := spot.astigmatism:
            parameter_count, angle = 5, astigmatism.angle
            mean_ellipticity, ellipticity_precision = astigmatism.mean, astigmatism.deviation**-2
        return EmitterModel(
            profile_table=spot.profile_table,
            sigma=spot.sigma,
            max_stretch=spot.max_stretch,
            parameter_count=parameter_count,
            stretch_precision=stretch_precision,
            misfit=self.misfit,
            mean_log_photons=math.log(self.brightness / self.gain),
            log_photons_precision=self.log_brightness_std**-2,
            cosine=math.cos(angle),
            sine=math.sin(angle),
            mean_ellipticity=mean_ellipticity,
            ellipticity_precision=ellipticity_precision,
        )

    def convert_to_photons(self, counts: Array) -> Array:
        photons = np.subtract(counts, self.zero, dtype=np.result_type(counts, np.float32))
        photons /= self.gain
        return photons.astype(np.float32, order="C", copy=False)


@dataclass(frozen=True)
class Fit:
    """Molecules in the columns of `_local_search`, and images in photons."""

    molecules: Array
    photons: Array
    valid: Array
    background: Array
    expected: Array

    @classmethod
    def concatenate(cls, fits: list[Self]) -> Self:
        """Join the fits of consecutive frame ranges. The result is independent of the split."""
        starts = np.cumsum([0, *(len(fit.photons) for fit in fits[:-1])])
        molecules = np.concatenate([fit.molecules for fit in fits])
        molecules[:, FRAME] += np.repeat(starts, [len(fit.molecules) for fit in fits])
        images = [(fit.photons, fit.valid, fit.background, fit.expected) for fit in fits]
        merged = images[0] if len(fits) == 1 else map(np.concatenate, zip(*images, strict=True))
        return cls(molecules[np.argsort(molecules[:, FRAME], kind="stable")], *merged)

    def compute_cost(self, pixels: Array) -> float:
        """The negative log-likelihood on ``pixels``, plus a penalty per molecule."""
        loss = np.sum(self.expected - self.photons * np.log(self.expected), where=pixels)
        return float(loss) + DETECTION_THRESHOLD * len(self.molecules)


def initialize_fit(counts: Array, calibration: Calibration, min_sigma: float | None = None) -> Fit:
    """Photons, valid pixels and each frame's background, before any molecule is placed."""
    photons = calibration.convert_to_photons(counts)
    valid = np.ascontiguousarray(find_unsaturated_pixels(counts) & calibration.is_working_pixel)
    if calibration.is_zero_padded:
        valid &= counts != 0
    level = np.maximum(calibration.convert_to_photons(calibration.background), MIN_BACKGROUND)
    background = np.tile(level, (len(counts), 1, 1))
    expected, sigma = background.astype(float), calibration.spot.sigma
    if calibration.adapts_background:
        no_active_pixels = np.empty((0, 0, 0), np.int8)
        frames = np.arange(len(counts))
        update_frame_backgrounds(
            (photons, valid, expected),
            background,
            frames,
            compute_cell_size(sigma),
            no_active_pixels,
            0,
        )
    mask_defects(photons, background, valid, min_sigma or calibration.spot.minor_sigma)
    return Fit(np.empty((0, COLUMN_COUNT)), photons, valid, background, expected)


def localize_frames(counts: Array, calibration: Calibration, max_sweeps: int = MAX_SWEEPS) -> Fit:
    """Sweep until no frame changes. Each frame's result depends on that frame alone."""
    fit, spot = initialize_fit(counts, calibration), calibration.spot
    images, molecules = (fit.photons, fit.valid, fit.expected), fit.molecules
    model, cell_size = calibration.build_emitter_model(), compute_cell_size(spot.sigma)
    frames = np.arange(len(counts))
    last_active_sweep = np.ones(counts.shape, np.int8)
    for sweep_index in range(max_sweeps):
        if sweep_index and calibration.adapts_background:
            update_frame_backgrounds(
                images, fit.background, frames, cell_size, last_active_sweep, sweep_index
            )
        peaks = find_residual_peaks(images, frames, spot)
        molecules = np.vstack([molecules, np.zeros((len(molecules) + len(peaks), COLUMN_COUNT))])
        run_sweep(images, last_active_sweep, sweep_index, molecules, peaks, model)
        molecules = molecules[molecules[:, PHOTONS] > 0]
        frames = np.flatnonzero(last_active_sweep.max(axis=(1, 2)) > sweep_index)
        if not len(frames):
            break
    return Fit(molecules, fit.photons, fit.valid, fit.background, fit.expected)
