"""The moment curve: a combination of its points is the moments of a measure."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.parametric import ParametricAtoms
from lowrank_sdp.atoms.protocol import Found, Query, validate_shape
from lowrank_sdp.model.inputs import LARGEST_ENTRY, numbers

MAX_DEGREE = 1000
_OVERSAMPLING = 16  # Chebyshev points per degree
_SUBCELLS, _MAX_LEVELS = 8, 6


class Moments(ParametricAtoms):
    """The atoms [1, t, t², …, t^degree] for t in an interval. A row of ``parameters`` is t.

    Parameters
    ----------
    degree : int
        The highest power, at most 1000.
    interval : (float, float), default=(-1, 1)
        The support of the measure.
    signed : bool, default=False
        Whether the measure may be signed.
    """

    exact = True
    real = True

    def __init__(
        self, degree: int, interval: tuple[float, float] = (-1.0, 1.0), signed: bool = False
    ) -> None:
        (degree,) = validate_shape(degree, "degree")
        if degree > MAX_DEGREE:
            raise ValueError(f"degree must be at most {MAX_DEGREE}, got {degree}.")
        endpoints = numbers(interval, "interval")
        if endpoints.shape != (2,) or not endpoints[0] < endpoints[1]:
            raise ValueError(f"interval must be two numbers, the lower first; got {interval}.")
        max_magnitude = np.abs(endpoints).max()
        if degree * np.log(max_magnitude) > np.log(LARGEST_ENTRY):
            raise ValueError(f"{max_magnitude:g} to the power {degree} is too large: rescale t.")
        self.shape, self.signed = (degree + 1,), signed
        self.bounds = endpoints[None]
        self.width = (endpoints[1] - endpoints[0]) / degree
        self._powers = np.arange(degree + 1)
        self.magnitudes = np.maximum(max_magnitude**self._powers, 1 / LARGEST_ENTRY)
        cells = _OVERSAMPLING * degree
        self._angles = np.arange(-1, cells + 2) * np.pi / cells
        self._max_cells = 10**6 // degree
        self._grid_vectors = self.vectors(self._convert_angles(self._angles))

    def vectors(self, parameters: Array) -> Array:
        return np.vander(parameters[:, 0], len(self._powers), increasing=True).T

    def derivatives(self, parameters: Array) -> list[Array]:
        return [self._powers[:, None] * self.vectors(parameters)[self._powers - 1]]

    def curvatures(self, parameters: Array, v: Array) -> Array:
        second = (self._powers * (self._powers - 1) * v)[2:]
        return (second @ self.vectors(parameters)[:-2]).reshape(-1, 1, 1)

    def search(self, v: Array, query: Query) -> Found:
        """Branch and bound on t = cos θ.

        ⟨v, a(t)⟩ is a trigonometric polynomial in θ, whose derivatives Bernstein's inequality
        bounds. Cells that may contain its maximum are subdivided.
        """
        angles, values = self._angles[None], (v @ self._grid_vectors)[None]
        cell_phase = np.pi / _OVERSAMPLING
        fourth_derivative_bound = (
            cell_phase**4 * np.ptp(values) / 2 / (1 - cell_phase**2 / 8)
        )  # bounds cell⁴·|p⁗|
        points, alignments = self._find_local_maxima(angles[0, 1:-1], values[0, 1:-1])
        best = self.compute_scores(alignments).argmax()
        for level in range(_MAX_LEVELS + 1):
            # Each row has an extra node at both ends, for the second differences.
            nodes = self.compute_scores(values[:, 1:-1])
            second_differences = np.abs(np.diff(values, 2))
            margins = (
                np.maximum(second_differences[:, :-1], second_differences[:, 1:])
                + (1 / 12 + 1 / 8) * fourth_derivative_bound
            ) / 8
            cell_bounds = np.maximum(nodes[:, :-1], nodes[:, 1:]) + margins
            row, node = np.unravel_index(nodes.argmax(), nodes.shape)
            points[best] = angles[row, node + 1]
            alignments[best] = values[row, node + 1]
            max_score, bound = nodes[row, node], cell_bounds.max()
            is_active = cell_bounds >= max_score
            violation = max_score - query.threshold if query.threshold > 0 else 0.0
            tolerance = max(0.1 * violation, 1e-11 * abs(max_score))
            if (
                bound - max_score <= tolerance
                or level == _MAX_LEVELS
                or is_active.sum() > self._max_cells
            ):
                break
            cell = (angles[0, 1] - angles[0, 0]) / _SUBCELLS
            angles = angles[:, 1:-2][is_active][:, None] + cell * np.arange(-1, _SUBCELLS + 2)
            values = (v @ self.vectors(self._convert_angles(angles))).reshape(angles.shape)
            fourth_derivative_bound /= _SUBCELLS**4
        found = self.select_best(
            self.clip_parameters(self._convert_angles(points)), alignments, query.threshold
        )
        return found._replace(bound=float(bound))

    def _convert_angles(self, angles: Array) -> Array:
        (low,), (high,) = self.box
        return (low + (high - low) * (1 - np.cos(angles)) / 2).reshape(-1, 1)

    def _find_local_maxima(self, angles: Array, alignments: Array) -> tuple[Array, Array]:
        padded = np.concatenate([[-np.inf], self.compute_scores(alignments), [-np.inf]])
        is_peak = (padded[1:-1] >= padded[:-2]) & (padded[1:-1] > padded[2:])
        return angles[is_peak], alignments[is_peak]
