"""Each frame as an atomic-norm problem: min ½‖W(y − b − Σ c·a(θ))‖² + α·Σc over c ≥ 0 and θ.

The background b and the weights W come from the Poisson fit, which is also the starting point.
W² is the inverse variance times √b, so that the noise's correlation with every atom has the same
variance, for any background.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from lowrank_sdp.apps.microscopy._atoms import PointSpreadAtoms
from lowrank_sdp.apps.microscopy._local_search import COLUMN, FRAME, PHOTONS, ROW
from lowrank_sdp.apps.microscopy._poisson import Fit
from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.parametric import Grid
from lowrank_sdp.atoms.protocol import Combination
from lowrank_sdp.atoms.recovery import recover
from lowrank_sdp.atoms.result import Recovery
from lowrank_sdp.linalg.threads import one_blas_thread

MAX_MOLECULE_COUNT = 1000  # per frame; a Newton step factors a dense matrix of 3 times that order
_MERGE_DISTANCE = 0.45  # widths; atoms this close share one molecule's light
_INTERACTION_DISTANCE = 4.0  # widths
_MIN_SIGNIFICANCE = 6.0  # standard deviations of a photon count, as for the Poisson fit


@dataclass(frozen=True)
class ConvexLocalizer:
    """The settings: the penalty in standard deviations, and the grid's spacing in pixels."""

    alpha: float
    spacing: float | None
    tol: float

    @one_blas_thread()
    def solve(self, fit: Fit, sigma: float) -> tuple[Array, Array, Array]:
        """A chunk's molecules; its atoms (frame, row, column, weight); and by frame, the
        objective, its bound and their gap."""
        molecules, atoms, certificates = [], [], []
        for frame, (valid, variance) in enumerate(zip(fit.valid, fit.expected, strict=True)):
            signal = fit.photons[frame] - fit.background[frame].astype(float)
            whitening = valid / np.sqrt(variance)
            weights = whitening * fit.background[frame] ** 0.25
            family = PointSpreadAtoms(signal.shape, sigma, weights)
            start = fit.molecules[fit.molecules[:, FRAME] == frame]
            result = self._solve_frame(family, weights * signal, start)
            points = result.parameters.reshape(-1, 2)
            centres = self._snap_to_grid(_merge_atoms(points, result.weights, sigma), family)
            refitted = _refit_photons(
                PointSpreadAtoms(signal.shape, sigma, whitening), centres, whitening * signal
            )
            molecules.append(np.column_stack([refitted, np.full(len(refitted), frame)]))
            atoms.append(np.column_stack([np.full(len(points), frame), points, result.weights]))
            certificates.append((result.objective, result.bound, result.gap))
        return np.concatenate(molecules), np.concatenate(atoms), np.array(certificates)

    def _solve_frame(self, family: PointSpreadAtoms, image: Array, start: Array) -> Recovery:
        if len(start) > MAX_MOLECULE_COUNT:
            raise ValueError(
                f'method="convex" takes at most {MAX_MOLECULE_COUNT} molecules per frame, got '
                f'{len(start)}. Crop the frames, or use method="poisson".'
            )
        points = self._snap_to_grid(family.clip_parameters(start[:, [ROW, COLUMN]]), family)
        spot_norm = 1 / math.sqrt(4 * math.pi * (family.width**2 + 1 / 12))
        return recover(
            None,
            image,
            family if self.spacing is None else Grid(family, self._build_grid_axes(family)),
            self.alpha * spot_norm,
            tol=self.tol,
            warm_start=Combination(points, start[:, PHOTONS]) if len(start) else None,
            verbose=False,
        )

    def _build_grid_axes(self, family: PointSpreadAtoms) -> list[Array]:
        assert self.spacing is not None
        return [
            (np.arange(round(side / self.spacing - 1e-6)) + 0.5) * self.spacing
            for side in family.shape
        ]

    def _snap_to_grid(self, points: Array, family: PointSpreadAtoms) -> Array:
        if self.spacing is None:
            return points
        cells = (points / self.spacing).astype(int).T
        return np.column_stack(
            [
                axis.take(i, mode="clip")
                for axis, i in zip(self._build_grid_axes(family), cells, strict=True)
            ]
        )


def _merge_atoms(points: Array, weights: Array, sigma: float) -> Array:
    """The centroid of each cluster of atoms."""
    labels = connected_components(cdist(points, points) < _MERGE_DISTANCE * sigma)[1]
    sums = [np.bincount(labels, weights * factor) for factor in (*points.T, 1.0)]
    return np.column_stack(sums[:2]) / sums[2][:, None]


def _refit_photons(family: PointSpreadAtoms, centres: Array, signal: Array) -> Array:
    """Undo the penalty's shrinkage, and drop the weakest molecule until all are significant.

    The rows are those of `_local_search`, without the frame column.
    """
    while len(centres):
        products = family.products(centres, signal, derivatives=False)
        inverse = _invert_regularized(products.gram)
        photons = inverse @ products.first
        significance = photons / np.sqrt(inverse.diagonal())
        if significance.min() >= _MIN_SIGNIFICANCE:
            inverse = _invert_regularized(family.products(centres, signal, derivatives=True).gram)
            variance = inverse.diagonal().reshape(3, -1)[1:].mean(axis=0) / photons**2
            return np.column_stack([centres, photons, np.zeros((len(centres), 2)), variance])
        # Distant molecules are independent, so all locally weakest ones are dropped together.
        is_near = cdist(centres, centres) < _INTERACTION_DISTANCE * family.width
        is_weakest = significance <= np.where(is_near, significance, np.inf).min(axis=1)
        centres = centres[~is_weakest | (significance >= _MIN_SIGNIFICANCE)]
    return np.empty((0, FRAME))


def _invert_regularized(gram: Array) -> Array:
    return np.linalg.inv(gram + 1e-12 * (gram.max() or 1.0) * np.eye(len(gram)))
