"""Localization of one chunk of frames, which depends only on the calibration."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.microscopy._calibration_update import CalibrationEstimate
from lowrank_sdp.apps.microscopy._convex import ConvexLocalizer
from lowrank_sdp.apps.microscopy._local_search import (
    COLUMN,
    ELLIPTICITY,
    FRAME,
    PHOTONS,
    ROW,
    STRETCH,
    VARIANCE,
)
from lowrank_sdp.apps.microscopy._poisson import Fit, localize_frames
from lowrank_sdp.arrays import Array

COLUMNS = ("frame", "x", "y", "photons", "uncertainty", "sigma", "background")
ELLIPSE_COLUMNS = ("sigma_x", "sigma_y")
ATOM_COLUMNS = ("frame", "x", "y", "weight")
_EDGE_MARGIN = 0.3  # pixels; a molecule fitted further outside the frame is not reported


class ChunkResult(NamedTuple):
    """Lengths are in pixels. The convex method alone gives atoms and certificates."""

    n_frames: int
    rows: Array
    atoms: Array | None = None
    certificates: Array | None = None


def localize_chunk(
    estimate: CalibrationEstimate, convex: ConvexLocalizer | None, start: int, counts: Array
) -> ChunkResult:
    """Localize ``counts``, whose first frame is number ``start`` of the movie."""
    fit = localize_frames(counts, estimate.calibration)
    if convex is None:
        return ChunkResult(len(counts), _build_table_rows(fit.molecules, fit, start, estimate))
    molecules, atoms, certificates = convex.solve(fit, estimate.calibration.spot.sigma)
    frame, row, column, weight = atoms.T
    atoms = np.column_stack([start + frame, column, row, weight])
    return ChunkResult(
        len(counts), _build_table_rows(molecules, fit, start, estimate), atoms, certificates
    )


def _build_table_rows(
    molecules: Array, fit: Fit, start: int, estimate: CalibrationEstimate
) -> Array:
    calibration, shape = estimate.calibration, np.array(fit.photons.shape[1:])
    is_inside = np.abs(molecules[:, [ROW, COLUMN]] - shape / 2) < shape / 2 + _EDGE_MARGIN
    molecules = molecules[is_inside.all(axis=1)]
    molecules = molecules[np.lexsort(molecules.T[[ROW, FRAME]])]
    row, column = np.clip(molecules[:, [ROW, COLUMN]], 0, shape - 1e-6).T
    frame, photons, stretch, variance = molecules.T[[FRAME, PHOTONS, STRETCH, VARIANCE]]
    background = fit.background[frame.astype(int), row.astype(int), column.astype(int)]
    read_variance = (estimate.offset - calibration.zero) / calibration.gain
    background = np.maximum(background - read_variance, 0)
    sigma = calibration.spot.sigma * np.exp(stretch)
    columns = [start + frame, column, row, photons, np.sqrt(variance), sigma, background]
    if calibration.spot.astigmatism:
        columns += [sigma * np.exp(sign * molecules[:, ELLIPTICITY]) for sign in (1, -1)]
    return np.column_stack(columns)
