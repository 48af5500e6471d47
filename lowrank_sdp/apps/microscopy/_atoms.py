"""The spot as a family of atoms, with a proved bound on the dual norm."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from lowrank_sdp.apps.microscopy._spot import Spot
from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.atoms.parametric import ParametricAtoms
from lowrank_sdp.atoms.protocol import Found, Products, Query, validate_shape
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.parameters import positive

_SUPPORT_RADIUS = 6.5  # widths; 1e-10 of a spot lies beyond, and the bound allows for it
_TRUNCATION_ERROR = 1e-9
_OVERLAP_DISTANCE = 12.0  # widths; spots further apart are orthogonal to rounding
_CURVATURE = 4 * math.exp(-0.5) / math.sqrt(2 * math.pi)  # ∫|φ″| for the standard normal density
_CELLS_PER_WIDTH = 3
_MAX_CELL_COUNT = 100_000  # a flat maximum prunes no cells; the bound is then looser


class PointSpreadAtoms(ParametricAtoms):
    """Images of one photon at (row, column), in pixels from the frame's corner.

    Weights are photons. Use it with `atomic_norm.recover`, and with `atomic_norm.Grid`.

    Parameters
    ----------
    shape : (int, int)
        The frame's shape.
    sigma : float
        The spot's standard deviation, in pixels.
    factors : array of that shape, optional
        Each atom is multiplied by them, pixel by pixel. For weighted least squares, multiply the
        frame by them too; a factor of 0 masks a pixel.
    """

    signed = False
    real = True
    exact = True
    shape: tuple[int, ...]

    def __init__(self, shape: tuple[int, int], sigma: float, factors: Any = 1.0) -> None:
        self.shape, self.width = validate_shape(shape), positive("sigma", sigma)
        if len(self.shape) != 2:
            raise ValueError(f"shape must be (rows, columns), got {shape!r}.")
        self.bounds = [(0.0, float(side)) for side in self.shape]
        self._spot = Spot(self.width)
        self._factors = np.ones(self.shape) * numbers(factors, "factors")

    def vectors(self, parameters: Array) -> Sparse:
        profiles_y, profiles_x = (
            self._spot.compute_profile(
                self._get_support_pixels(axis, coordinates), coordinates[:, None]
            )
            for axis, coordinates in enumerate(parameters.T)
        )
        indices = self._get_support_indices(parameters)
        values = profiles_y[:, :, None] * profiles_x[:, None] * self._factors.take(indices)
        starts = np.arange(len(parameters) + 1) * profiles_y.shape[1] * profiles_x.shape[1]
        entries = values.ravel(), indices.ravel(), starts
        return sp.csc_array(entries, (math.prod(self.shape), len(parameters)))

    def combine(self, parameters: Array, weights: Array) -> Array:
        profiles_y, profiles_x = self._compute_profiles(parameters.reshape(-1, 2).T)
        return (self._factors * ((profiles_y.T * weights) @ profiles_x)).ravel()

    def scan(self, axes: Sequence[Array], v: Array) -> Array:
        profiles_y, profiles_x = self._compute_profiles(axes)
        return profiles_y @ (self._factors * v.reshape(self.shape)) @ profiles_x.T

    def products(self, parameters: Array, residual: Array, derivatives: bool) -> Products:
        """Every sum over pixels is a row profile × an image × a column profile."""
        count = len(parameters)
        profiles = [
            self._compute_profiles(parameters.T, order) for order in range(3 if derivatives else 1)
        ]
        profiles_y, profiles_x = (
            np.stack(orders, axis=1) for orders in zip(*profiles, strict=True)
        )
        correlations = _compute_bilinear_forms(
            profiles_y, self._factors * residual.reshape(self.shape), profiles_x
        )
        # The orders of derivative, in y and x, of each block of columns.
        i, j = np.array([[0, 1, 0], [0, 0, 1]] if derivatives else [[0], [0]])
        k, m = np.nonzero(np.triu(cdist(parameters, parameters) < _OVERLAP_DISTANCE * self.width))
        profiles_y, profiles_x = (
            (side[k, :2, None] * side[m, None, :2]).reshape(len(k), -1, side.shape[2])
            for side in (profiles_y, profiles_x)
        )
        forms = _compute_bilinear_forms(profiles_y, self._factors**2, profiles_x)
        pairs = forms[:, 2 * i[:, None] + i, 2 * j[:, None] + j]
        gram = np.zeros((len(i), count, len(i), count))
        gram[:, k, :, m], gram[:, m, :, k] = pairs, pairs.swapaxes(1, 2)
        second = correlations[:, [[2, 1], [1, 0]], [[0, 1], [1, 2]]] if derivatives else None
        return Products(gram.reshape(len(i) * count, -1), correlations[:, i, j].T.ravel(), second)

    def search(self, v: Array, query: Query) -> Found:
        """Branch and bound on square cells.

        In a cell of side h, f = ⟨v, a⟩ exceeds its highest corner by at most h²/8 times
        max|f_rr| + max|f_cc|, and each of those is at most max|v|·∫|φ″|/σ².
        """
        cells_per_pixel = math.ceil(_CELLS_PER_WIDTH / self.width)
        axes = [np.linspace(0, side, side * cells_per_pixel + 1) for side in self.shape]
        values, side = self.scan(axes, v)[None], 1 / cells_per_pixel
        v, origins = self._factors * v.reshape(self.shape), np.zeros((1, 2))
        max_magnitude = float(np.abs(v).max())
        peaks = [_find_grid_maxima(values[0], side, query.threshold)]
        slack = side**2 / 4 * max_magnitude * _CURVATURE / self.width**2
        best = float(values.max())
        while slack > _compute_bound_tolerance(best, query.threshold, max_magnitude):
            corners = np.maximum(values[:, 1:], values[:, :-1])
            active_cells = np.argwhere(
                np.maximum(corners[..., 1:], corners[..., :-1]) + slack >= best
            )
            if len(active_cells) > _MAX_CELL_COUNT:
                break
            origins = origins[active_cells[:, 0]] + side * active_cells[:, 1:]
            side, slack = side / 4, slack / 16
            values = self._evaluate_subcells(origins, side, v)
            best = max(best, float(values.max()))
        peaks.append(_find_pixel_maxima(values, origins, side, min(best - slack, values.max())))
        points, heights = (np.concatenate(parts) for parts in zip(*peaks, strict=True))
        found = self.select_best(self.clip_parameters(points), heights, query.threshold, limit=1000)
        return found._replace(bound=best + slack + _TRUNCATION_ERROR * max_magnitude)

    def _evaluate_subcells(self, origins: Array, side: float, v: Array) -> Array:
        """f at the 5 × 5 points of spacing ``side`` from each origin."""
        steps = side * np.arange(5)[:, None]
        profiles = []
        for axis in range(2):
            starts, index = np.unique(origins[:, axis], return_inverse=True)
            pixels = self._get_support_pixels(axis, starts)[:, None]
            profiles.append(
                self._spot.compute_profile(pixels, starts[:, None, None] + steps)[index]
            )
        return profiles[0] @ v.take(self._get_support_indices(origins)) @ profiles[1].swapaxes(1, 2)

    def _compute_profiles(
        self, centres: Sequence[Array] | Array, derivative: int = 0
    ) -> list[Array]:
        return [
            self._spot.compute_profile(np.arange(side), coordinates[:, None], derivative)
            for side, coordinates in zip(self.shape, centres, strict=True)
        ]

    def _get_support_pixels(self, axis: int, centres: Array) -> Array:
        """For each centre, a range of pixel indices along ``axis`` that covers its support."""
        radius = math.ceil(_SUPPORT_RADIUS * self.width)
        size = min(2 * radius + 1, self.shape[axis])
        first = np.clip(centres.astype(int) - radius, 0, self.shape[axis] - size)
        return first[:, None] + np.arange(size)

    def _get_support_indices(self, parameters: Array) -> Array:
        rows, columns = (
            self._get_support_pixels(axis, coordinates)
            for axis, coordinates in enumerate(parameters.T)
        )
        return rows[:, :, None] * self.shape[1] + columns[:, None]


def _compute_bilinear_forms(profiles_y: Array, image: Array, profiles_x: Array) -> Array:
    """profiles_y[k] @ image @ profiles_x[k].T for each k."""
    left = profiles_y.reshape(-1, image.shape[0]) @ image
    return left.reshape(profiles_x.shape) @ profiles_x.swapaxes(1, 2)


def _compute_bound_tolerance(best: float, threshold: float, max_magnitude: float) -> float:
    """The bound need only be tight where the maximum is close to the threshold."""
    margin = abs(best - threshold) if 0 < threshold < math.inf else 0.0
    return max(0.1 * margin, _TRUNCATION_ERROR * max_magnitude)


def _find_grid_maxima(values: Array, side: float, threshold: float) -> tuple[Array, Array]:
    """The grid's local maxima above ``threshold``."""
    points = np.argwhere(values > max(threshold, 0))
    heights, is_peak = values[tuple(points.T)], np.ones(len(points), bool)
    for shift in np.ndindex(3, 3):
        neighbors = np.clip(points + shift - 1, 0, np.subtract(values.shape, 1))
        is_peak &= heights >= values[tuple(neighbors.T)]
    return side * points[is_peak], heights[is_peak]


def _find_pixel_maxima(
    values: Array, origins: Array, side: float, min_value: float
) -> tuple[Array, Array]:
    """Of the points that reach ``min_value``, the highest in each pixel."""
    index = np.argwhere(values >= min_value)
    index = index[np.argsort(-values[tuple(index.T)])]
    points = origins[index[:, 0]] + side * index[:, 1:]
    first = np.unique(np.floor(points) @ [1, 1j], return_index=True)[1]
    return points[first], values[tuple(index[first].T)]
