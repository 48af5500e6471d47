"""Atoms that vary smoothly with a few parameters, and their discretization on a grid."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.atoms.protocol import AtomicSet, Found, Products, Query, validate_shape
from lowrank_sdp.linalg.hermitian import to_dense
from lowrank_sdp.model.inputs import numbers

_POINTS_PER_WIDTH = 4
_DIFFERENCE_STEP = 1e-4  # in widths: balances truncation and rounding in second differences
_REFINEMENT_COUNT = 14  # halvings of the step; the peak value is then accurate to about 1e-10
_BATCH_ENTRIES = 2**21
MAX_GRID_POINTS = 10**8


class ParametricAtoms(AtomicSet):
    """Atoms a(θ) for θ in a box. Conditional gradient slides them by Newton's method.

    A subclass sets ``signed``, ``bounds`` and ``width``, and defines `vectors`. Derivatives
    default to finite differences. The default search refines the peaks on a grid, which gives no
    certificate. A subclass whose `search` returns a valid bound sets ``exact = True``.

    Attributes
    ----------
    bounds : array of shape (p, 2)
        The lower and upper bound of each parameter.
    width : float or array of shape (p,)
        The change in each parameter at which two atoms become distinguishable.
    periodic : bool
        Whether the parameters wrap around at the bounds.
    """

    bounds: Any
    width: Any
    periodic: bool = False
    exact = False

    @cached_property
    def box(self) -> tuple[Array, Array]:
        name = type(self).__name__
        if not (hasattr(self, "bounds") and hasattr(self, "width")):
            raise TypeError(f"{name} must set bounds and width.")
        bounds = np.atleast_2d(numbers(self.bounds, f"{name}.bounds"))
        if bounds.shape[1:] != (2,) or (bounds[:, 0] > bounds[:, 1]).any():
            raise ValueError(f"{name}.bounds must be one pair (low, high) for each parameter.")
        widths = numbers(self.width, f"{name}.width")
        if widths.size not in (1, len(bounds)) or widths.min() <= 0:
            raise ValueError(f"{name}.width must be positive: one number, or one per parameter.")
        return bounds[:, 0], bounds[:, 1]

    def validate_size(self, size: int) -> None:
        corners, name = np.array(self.box), f"{type(self).__name__}.vectors"
        if self.exact:  # the family has its own search, and its atoms may be too large to form
            return
        columns = to_dense(self.vectors(corners))
        if columns.shape != (size, 2):
            raise ValueError(
                f"{name} must give a column of {size} entries for each row of parameters, "
                f"but for 2 rows it gave shape {columns.shape}."
            )
        numbers(columns, f"At the bounds, {name}", True)

    def vectors(self, parameters: Array) -> MatrixLike:
        """The flattened atoms as columns, for ``parameters`` of shape (k, p)."""
        raise NotImplementedError(f"{type(self).__name__} must define vectors.")

    def derivatives(self, parameters: Array) -> list[MatrixLike]:
        """The derivative of `vectors` in each parameter."""
        return [
            (self.vectors(parameters + step) - self.vectors(parameters - step)) / (2 * step.sum())
            for step in self._compute_difference_steps()
        ]

    def curvatures(self, parameters: Array, v: Array) -> Array:
        """(∂ᵢ∂ⱼa)ᴴv for each atom, with shape (k, p, p)."""

        def compute_slopes(points: Array) -> Array:
            return np.array([(v.conj() @ columns).conj() for columns in self.derivatives(points)])

        changes = [
            (compute_slopes(parameters + step) - compute_slopes(parameters - step))
            / (2 * step.sum())
            for step in self._compute_difference_steps()
        ]
        return np.transpose(changes, (2, 0, 1))

    def compute_alignments(self, parameters: Array, v: Array) -> Array:
        """aᴴv for each row of ``parameters``."""
        batch_size = max(_BATCH_ENTRIES // v.size, 1)
        chunks = (
            parameters[start : start + batch_size]
            for start in range(0, len(parameters), batch_size)
        )
        return np.concatenate([v.ravel().conj() @ self.vectors(chunk) for chunk in chunks]).conj()

    def scan(self, axes: Sequence[Array], v: Array) -> Array:
        """aᴴv at every point of the product of ``axes``, as an array with one axis for each."""
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        return self.compute_alignments(points.reshape(-1, len(axes)), v).reshape(points.shape[:-1])

    def clip_parameters(self, parameters: Array) -> Array:
        low, high = self.box
        if self.periodic:
            return parameters - (high - low) * np.floor((parameters - low) / (high - low))
        return np.minimum(np.maximum(parameters, low), high)

    def search(self, v: Array, query: Query) -> Found:
        low, high = self.box
        counts = np.ceil(_POINTS_PER_WIDTH * (high - low) / self.width).astype(int) + 1
        # A peak between grid points can exceed the threshold although its neighbors do not.
        peaks = Grid(self, counts).search(v, query._replace(threshold=0.8 * query.threshold))
        points = peaks.parameters
        step = (high - low) / np.maximum(counts - 1, 1)
        stencil = np.array(list(itertools.product((0, -1, 1), repeat=len(low))))
        for _ in range(_REFINEMENT_COUNT):
            step = step / 2
            trials = self.clip_parameters(points[:, None] + step * stencil)
            scores = self.compute_scores(self.compute_alignments(trials.reshape(-1, len(low)), v))
            points = trials[np.arange(len(points)), scores.reshape(len(points), -1).argmax(1)]
        return self.select_best(points, self.compute_alignments(points, v), query.threshold)

    def _compute_difference_steps(self) -> Array:
        return np.diag(np.full(len(self.box[0]), _DIFFERENCE_STEP) * self.width)


class Grid(AtomicSet):
    """The atoms of a parametric family at the points of a grid.

    Its norm bounds the family's from above, and tends to it as the grid is refined. The search
    visits every point, so results are certified for the grid whatever the family's own search.

    Parameters
    ----------
    family : ParametricAtoms
        The family to discretize.
    points : int, or one int or ascending array per parameter
        The number of evenly spaced values of each parameter, or the values themselves.
    """

    def __init__(self, family: ParametricAtoms, points: Any) -> None:
        if not isinstance(family, ParametricAtoms):
            raise TypeError(f"Grid takes a ParametricAtoms, got {type(family).__name__}.")
        self.family = family
        self.signed = family.signed
        self.shape = family.shape
        self.real = family.real
        low, high = family.box
        axis_points: list[Any] = [points] * len(low) if np.isscalar(points) else list(points)
        if len(low) == 1 and len(axis_points) > 1:
            axis_points = [axis_points]
        if len(axis_points) != len(low):
            raise ValueError(f"points must have one item for each of {len(low)} parameters.")
        sizes: list[Any] = [x if np.isscalar(x) else len(x) for x in axis_points]
        if np.prod(sizes, dtype=float) > MAX_GRID_POINTS:
            raise ValueError(f"A grid may have at most {MAX_GRID_POINTS:,} points.")
        self.axes = [self._create_axis(*item) for item in zip(axis_points, low, high, strict=True)]

    def _create_axis(self, points: Any, low: float, high: float) -> Array:
        if np.isscalar(points):
            count = validate_shape(points, "points")[0]
            return np.linspace(low, high, count, endpoint=not self.family.periodic)
        values = np.unique(numbers(points, "points"))
        if not len(values) or values[0] < low or values[-1] > high:
            raise ValueError(f"points must lie within the family's bounds, {low:g} to {high:g}.")
        return values

    def validate_size(self, size: int) -> None:
        self.family.validate_size(size)

    def search(self, v: Array, query: Query) -> Found:
        alignments = self.family.scan(self.axes, v)
        scores = self.compute_scores(alignments)
        # The neighbors of a peak are nearly the same atom, so keep only local maxima.
        is_peak = scores == maximum_filter(scores, size=3, mode="nearest")
        index = np.nonzero(is_peak & (scores >= min(query.threshold, scores.max())))
        points = np.column_stack([axis[i] for axis, i in zip(self.axes, index, strict=True)])
        return self.select_best(points, alignments[index], query.threshold, limit=1000)

    def vectors(self, parameters: Array) -> MatrixLike:
        return self.family.vectors(parameters)

    def combine(self, parameters: Array, weights: Array) -> Array:
        return self.family.combine(parameters, weights)

    def products(self, parameters: Array, residual: Array, derivatives: bool) -> Products | None:
        return self.family.products(parameters, residual, derivatives=False)
