"""Detection of astigmatism from a fit of round spots.

Overlapping molecules look elongated too, but in any direction, and they are brighter than single
ones. Astigmatism elongates every spot along one of two perpendicular axes, so four times the
orientation angle is the same for all: a Rayleigh test on the dimmer spots detects that.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from lowrank_sdp.apps.microscopy._local_search import COLUMN, COLUMN_COUNT, FRAME, PHOTONS, ROW
from lowrank_sdp.apps.microscopy._poisson import Calibration, Fit
from lowrank_sdp.apps.microscopy._spot import Spot
from lowrank_sdp.apps.microscopy._width import extract_patches, measure_widths
from lowrank_sdp.arrays import Array

_LINK_DISTANCE = 3.0  # widths; the fragments of one elongated spot are closer
_WINDOW_WIDTH = 1.3  # widths, of the Gaussian weight on the second moments
_DIM_FRACTION = 0.5
_MIN_SPOT_COUNT, _MAX_SPOT_COUNT = 20, 400
#: A cluster within this many widths of a molecule this many times brighter may be its tail.
_TAIL_DISTANCE, _TAIL_RATIO = 7.0, 2.0
#: Spots of random orientation exceed this Rayleigh statistic with probability exp(−it).
_MIN_RAYLEIGH_STATISTIC = 4.5
#: Above this ratio of the phases' first harmonic to their second, most spots share one axis.
_ONE_AXIS_RATIO = 0.8
#: Neighbours along a filament imitate an elongation on one axis, so that needs more evidence.
_MIN_COHERENCE, _MIN_ONE_AXIS_COHERENCE = 0.25, 0.5
#: More aligned neighbours than this, at these distances in widths, mark a crowded filament.
_MAX_ALIGNED_NEIGHBORS, _NEIGHBOR_DISTANCES = 0.7, (5.0, 10.0)
#: Beside parallel filaments the neighbours' directions cancel. The molecules then form chains: more
#: than this fraction lie over this many widths from the centroid of their cluster.
_MAX_CHAINED_FRACTION, _CHAIN_RADIUS = 0.25, 5.0
#: One elongation at fewer positions than this is indistinguishable from fixed pairs of molecules.
_MIN_POSITION_COUNT = 4
# The fitted RMS ellipticity must exceed a multiple of one spot's standard error, or a constant.
_MIN_ERROR_RATIO, _SUFFICIENT_ELLIPTICITY = 1.5, 0.12


class Elongation(NamedTuple):
    """Whether spots are elongated along common axes, and the first axis as in `Astigmatism`."""

    is_astigmatic: bool
    angle: float


def measure_elongation(fit: Fit, spot: Spot) -> Elongation:
    """Test the orientations of the dimmer spots in ``fit`` for common axes."""
    labels = _label_clusters(fit.molecules, _LINK_DISTANCE * spot.sigma)
    spots, fragment_moments = _merge_fragments(fit.molecules, labels, spot.sigma)
    centroid_offsets = (fit.molecules - spots[labels])[:, [ROW, COLUMN]]
    is_chained = np.linalg.norm(centroid_offsets, axis=1) > _CHAIN_RADIUS * spot.sigma
    selected = _select_dim_spots(fit, labels, spots, spot.sigma)
    if len(selected) == 0:
        return Elongation(False, 0.0)
    spots = spots[selected]
    moments = fragment_moments[selected] + _compute_residual_moments(fit, spots, spot.sigma)
    phases = np.exp(1j * np.angle(moments))
    coherence = abs(np.mean(phases**2))
    is_coherent = coherence > max(_MIN_COHERENCE, math.sqrt(_MIN_RAYLEIGH_STATISTIC / len(spots)))
    if is_coherent and abs(phases.mean()) > _ONE_AXIS_RATIO * coherence:
        spots[:, FRAME] = 0  # compare positions across frames
        position_count = _label_clusters(spots, spot.sigma).max() + 1
        is_coherent = (
            coherence > _MIN_ONE_AXIS_COHERENCE
            and position_count >= _MIN_POSITION_COUNT
            and is_chained.mean() < _MAX_CHAINED_FRACTION
            and _count_aligned_neighbors(fit.molecules, spot.sigma) < _MAX_ALIGNED_NEIGHBORS
        )
    return Elongation(bool(is_coherent), float(np.angle(np.sum(phases**2))) / 4)


def has_significant_ellipticity(fit: Fit, calibration: Calibration) -> bool:
    """Confirm astigmatism on a fit of ellipses. A crowded filament leaves them nearly round."""
    mean, deviation, error, _ = measure_widths(fit, calibration).ellipticity
    return math.hypot(mean, deviation) > min(_MIN_ERROR_RATIO * error, _SUFFICIENT_ELLIPTICITY)


def _count_aligned_neighbors(molecules: Array, sigma: float) -> float:
    """Pairs per molecule that share one direction, too far apart to be fragments of one spot."""
    near, far = (sigma * distance for distance in _NEIGHBOR_DISTANCES)
    first, second = _find_close_pairs(molecules, far).T
    offsets = (molecules[first] - molecules[second])[:, [COLUMN, ROW]] @ [1, 1j]
    directions = np.angle(offsets[np.abs(offsets) > near])
    return float(abs(np.exp(2j * directions).sum())) / len(molecules)


def _find_close_pairs(molecules: Array, distance: float) -> Array:
    """Index pairs of the molecules within ``distance`` of each other in one frame."""
    points = molecules[:, [ROW, COLUMN, FRAME]] * [1, 1, 2 * distance]
    return KDTree(points).query_pairs(distance, output_type="ndarray")


def _label_clusters(molecules: Array, distance: float) -> Array:
    """Single-linkage cluster labels at ``distance``, within each frame."""
    pairs = _find_close_pairs(molecules, distance)
    links = sp.coo_array((np.ones(len(pairs)), pairs.T), (len(molecules),) * 2)
    return connected_components(links, directed=False)[1]


def _merge_fragments(molecules: Array, labels: Array, sigma: float) -> tuple[Array, Array]:
    """One row per cluster of molecules (frame, centroid, total photons), and its model's moment.

    A moment is the sum of light × (x + iy)² under a Gaussian window about the centroid. Its phase
    is twice the orientation.
    """
    photons = molecules[:, PHOTONS]
    totals = np.bincount(labels, photons)
    spots = np.zeros((len(totals), COLUMN_COUNT))
    spots[:, PHOTONS], spots[labels, FRAME] = totals, molecules[:, FRAME]
    for axis in (ROW, COLUMN):
        spots[:, axis] = np.bincount(labels, photons * molecules[:, axis]) / totals
    offsets = (molecules - spots[labels])[:, [COLUMN, ROW]] @ [1, 1j]
    # The product of a spot and the window is a Gaussian, so the sum has a closed form.
    variance = (1 + _WINDOW_WIDTH**2) * sigma**2
    shrinkage = (_WINDOW_WIDTH * sigma) ** 2 / variance
    terms = photons * shrinkage**3 * np.exp(-(np.abs(offsets) ** 2) / (2 * variance)) * offsets**2
    return spots, np.bincount(labels, terms.real) + 1j * np.bincount(labels, terms.imag)


def _select_dim_spots(fit: Fit, labels: Array, spots: Array, sigma: float) -> Array:
    """Indices of the spots most likely to be single molecules, away from the frame's edges."""
    half_shape = np.array(fit.photons.shape[1:]) / 2
    edge_distance = (half_shape - np.abs(spots[:, [ROW, COLUMN]] - half_shape)).min(axis=1)
    is_usable = edge_distance > _LINK_DISTANCE * sigma
    photons, pairs = spots[:, PHOTONS], _find_close_pairs(fit.molecules, _TAIL_DISTANCE * sigma)
    is_tail = _TAIL_RATIO * photons[labels[pairs]] < fit.molecules[pairs[:, ::-1], PHOTONS]
    is_usable[labels[pairs[is_tail]]] = False
    usable = np.flatnonzero(is_usable)
    dim_count = max(math.ceil(_DIM_FRACTION * len(usable)), _MIN_SPOT_COUNT)
    return usable[np.argsort(photons[usable])][:dim_count][-_MAX_SPOT_COUNT:]


def _compute_residual_moments(fit: Fit, spots: Array, sigma: float) -> Array:
    """The residual's share of each moment: the elongation of spots that were not split."""
    window = Spot(_WINDOW_WIDTH * sigma)
    inverse_variance, residual, _ = extract_patches(fit, spots, window)
    dy, dx = (window.compute_pixel_offsets(spots[:, axis]) for axis in (ROW, COLUMN))
    weight_y, weight_x = (np.exp(-((offset / window.sigma) ** 2) / 2) for offset in (dy, dx))
    weighted = residual * (inverse_variance > 0) * weight_y[:, :, None] * weight_x[:, None]
    return np.sum(weighted * (dx[:, None] + 1j * dy[:, :, None]) ** 2, axis=(1, 2))
