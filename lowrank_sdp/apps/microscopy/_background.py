"""The background: one map for the movie, with a scale and a smooth correction per frame.

Molecules only add light, so both estimates weight the pixels where the model has no molecule, and
converge to the background from above.
"""

import itertools
import math

import numpy as np
from scipy import ndimage

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

MIN_BACKGROUND = 0.1  # photons; the Poisson likelihood needs a positive mean
_SIGNAL_THRESHOLD = 2.5  # standard deviations; a cell with a larger residual holds unfitted light
_CELLS_PER_NODE, _SCALE_CANDIDATE_COUNT = 4, 20
_PRIOR_CELL_COUNT = 2.0  # a node's correction is halved when it has this many empty cells
_MIN_INLIER_CELL_COUNT = 2.5  # cells that must agree on a frame's brightness
_REFIT_THRESHOLD = 0.5  # standard deviations of a cell; a larger correction triggers a refit
_DETAIL_THRESHOLD = 2.0  # standard deviations; a stronger detail is kept at any frame count
_MAX_MAP_NOISE = 0.2  # the noise that a detail of the map may add to a peak's significance


def compute_cell_size(sigma: float) -> int:
    return max(round(3.2 * sigma), 3)


def estimate_initial_map(frames: Array, sigma: float) -> Array:
    """The frames' lower quartile, with features of a few spot widths removed by an opening."""
    quartile = np.sort(frames, axis=0)[len(frames) // 4]
    size = round(5.5 * sigma + 1) | 1
    smooth = ndimage.uniform_filter(quartile, 3)
    # Edge padding preserves a ramp at the border, but also a spot in a corner, which is clipped.
    opened = ndimage.grey_opening(np.pad(smooth, size, mode="edge"), size)[size:-size, size:-size]
    max_rise = np.median(np.hypot(*np.gradient(opened))) * size * math.sqrt(2)
    for corner in itertools.product([slice(size), slice(-size, None)], repeat=2):
        opened[corner] = np.minimum(opened[corner], opened[corner].min() + max_rise)
    return ndimage.uniform_filter(opened, size // 2 | 1)


def compute_pixel_means(
    photons: Array, valid: Array, model: Array, background: Array
) -> tuple[Array, Array]:
    """Each pixel's mean background at the frames' mean brightness, and the weight of that mean."""
    levels = background.mean(axis=(1, 2))
    model = model.astype(np.float32)
    weights = np.square(np.square(background / model)) * valid
    total = np.einsum("f,fij->ij", levels / levels.mean(), weights).astype(float)
    light = np.einsum("fij,fij->ij", weights, photons - model + background)
    return light / (total + 1e-30), total


def fit_smooth_map(values: Array, weights: Array, sigma: float) -> Array:
    """Fit ``values`` from coarse to fine, keeping detail only where the weights support it.

    A weight of 1 is one pixel of one frame.
    """
    fitted = np.full(values.shape, np.sum(weights * values) / max(weights.sum(), 1e-30))
    spot_area = 4 * math.pi * sigma**2
    for scale, repeats in ((27, 1), (9, 3), (4, 2)):
        size = round(scale * sigma) | 1
        area, support = (1.5 * size) ** 2, _blur_image(weights, size).clip(1e-9)
        shrinkage = support / (support + spot_area / (area * _MAX_MAP_NOISE**2))
        for _ in range(repeats):
            step = _blur_image(weights * (values - fitted), size) / support
            noise = np.maximum(fitted, MIN_BACKGROUND) / (area * support)
            significant_fraction = 1 - _DETAIL_THRESHOLD**2 * noise / (step**2 + 1e-30)
            fitted += step * np.maximum(shrinkage, significant_fraction)
    return fitted


def _blur_image(image: Array, size: int) -> Array:
    return ndimage.uniform_filter(ndimage.uniform_filter(image, size), size)


@kernel
def update_frame_backgrounds(
    images: tuple[Array, Array, Array],
    background: Array,
    frames: Array,
    cell_size: int,
    last_active_sweep: Array,
    sweep_index: int,
) -> None:
    """Correct ``background`` and the model in ``frames``, on cells of ``cell_size`` pixels.

    Pixels whose background changes significantly become active in sweep ``sweep_index``.
    """
    photons, valid, model = images
    for f in frames:
        weight, level, residual = _compute_cell_means(
            photons[f], valid[f], model[f], background[f], cell_size
        )
        scale = (
            _estimate_scale(weight.ravel(), level.ravel(), residual.ravel())
            if sweep_index == 0
            else 1.0
        )
        prior_weight = _PRIOR_CELL_COUNT * cell_size**2
        iteration_count = 3 if sweep_index == 0 else 2
        correction = _fit_correction(weight, level, residual, scale, prior_weight, iteration_count)
        shift = np.empty(photons.shape[2], np.float32)
        for a in range(len(correction)):
            for b in range(correction.shape[1]):
                top, left = a * cell_size, b * cell_size
                shift[left : left + cell_size] = correction[a, b]
                squared_change = (correction[a, b] * cell_size) ** 2
                if squared_change > _REFIT_THRESHOLD**2 * level[a, b] and sweep_index > 1:
                    bottom, right = top + cell_size, left + cell_size
                    last_active_sweep[f, top:bottom, left:right] = sweep_index
            for i in range(a * cell_size, min((a + 1) * cell_size, photons.shape[1])):
                for j in range(len(shift)):
                    updated = np.float32(
                        max(scale * background[f, i, j] + shift[j], MIN_BACKGROUND)
                    )
                    model[f, i, j] += np.float64(updated) - background[f, i, j]
                    background[f, i, j] = updated


@kernel
def _compute_cell_means(
    photons: Array, valid: Array, model: Array, background: Array, cell_size: int
) -> tuple:
    """Each cell's count of empty pixels, and the mean background and residual over them."""
    height, width = photons.shape
    cells = np.zeros((3, (height - 1) // cell_size + 1, (width - 1) // cell_size + 1))
    for a in range(cells.shape[1]):
        sums = np.zeros((3, width), np.float32)
        for i in range(a * cell_size, min((a + 1) * cell_size, height)):
            for j in range(width):
                mean = np.float32(model[i, j])
                background_fraction = background[i, j] / mean
                weight = background_fraction * background_fraction * valid[i, j]
                sums[0, j] += weight
                sums[1, j] += weight * background[i, j]
                sums[2, j] += weight * (photons[i, j] - mean)
        for b in range(cells.shape[2]):
            weight, level, residual = 1e-9, 1e-9, 0.0
            for j in range(b * cell_size, min((b + 1) * cell_size, width)):
                weight += sums[0, j]
                level += sums[1, j]
                residual += sums[2, j]
            cells[0, a, b] = weight
            cells[1, a, b] = level / weight
            cells[2, a, b] = residual / weight
    return cells[0], cells[1], cells[2]


@kernel
def _estimate_scale(weight: Array, level: Array, residual: Array) -> float:
    """The map's scale factor with the most inlier cells, among candidates as in RANSAC."""
    best_count, scale, stride = -1.0, 1.0, len(weight) // _SCALE_CANDIDATE_COUNT | 1
    for k in range(0, len(weight), stride):
        if weight[k] >= 1:
            inlier_count, mean = _count_inliers(weight, level, residual, 1 + residual[k] / level[k])
            if inlier_count > best_count:
                best_count, scale = inlier_count, mean
    if best_count < _MIN_INLIER_CELL_COUNT * weight.max():
        # Every cell may contain molecules. The darkest then has the smallest bias.
        for k in range(len(weight)):
            if weight[k] > weight.max() / 2:
                scale = min(scale, 1 + residual[k] / level[k])
    for _ in range(2):
        scale = _count_inliers(weight, level, residual, scale)[1]
    return scale


@kernel
def _count_inliers(
    weight: Array, level: Array, residual: Array, scale: float
) -> tuple[float, float]:
    """The pixel count of the cells consistent with ``scale``, and their mean scale factor."""
    inlier_count = observed = expected = 1e-9
    for k in range(len(weight)):
        value, scaled = level[k] + residual[k], scale * level[k]
        is_inlier = ((value - scaled) * weight[k]) ** 2 < 4 * max(scaled * weight[k], 1)
        inlier_weight = weight[k] * is_inlier
        inlier_count += inlier_weight
        observed += inlier_weight * value
        expected += inlier_weight * level[k]
    return inlier_count, max(observed / expected, 0.0)


@kernel
def _fit_correction(
    weight: Array, level: Array, residual: Array, scale: float, prior: float, iteration_count: int
) -> Array:
    """A correction to each cell, bilinear between sparse nodes, fitted to the empty cells.

    Each iteration halves the signal threshold, so that a broad rise is fitted, not excluded.
    """
    height, width = weight.shape
    correction = np.zeros((height, width))
    for iteration in range(iteration_count):
        threshold = _SIGNAL_THRESHOLD * 2.0 ** (iteration_count - 1 - iteration)
        sums = np.zeros((height // _CELLS_PER_NODE + 2, width // _CELLS_PER_NODE + 2, 2))
        for a in range(height):
            for b in range(width):
                scaled = scale * level[a, b] + correction[a, b]
                remainder, count = level[a, b] + residual[a, b] - scaled, weight[a, b]
                if remainder * count < threshold * math.sqrt(max(scaled * count, 1)):
                    i, j, node_weights = _get_bilinear_weights(a, b)
                    for k, node_weight in enumerate(node_weights):
                        sums[i + k // 2, j + k % 2, 0] += node_weight * count
                        sums[i + k // 2, j + k % 2, 1] += node_weight * count * remainder
        steps = sums[:, :, 1] / (sums[:, :, 0] + prior)
        for a in range(height):
            for b in range(width):
                i, j, node_weights = _get_bilinear_weights(a, b)
                for k, node_weight in enumerate(node_weights):
                    correction[a, b] += node_weight * steps[i + k // 2, j + k % 2]
    return correction


@kernel
def _get_bilinear_weights(a: int, b: int) -> tuple:
    """The node above and left of cell (a, b), and the bilinear weights of the four around it."""
    i, j = a // _CELLS_PER_NODE, b // _CELLS_PER_NODE
    u, v = (a + 0.5) / _CELLS_PER_NODE - i, (b + 0.5) / _CELLS_PER_NODE - j
    return i, j, ((1 - u) * (1 - v), (1 - u) * v, u * (1 - v), u * v)
