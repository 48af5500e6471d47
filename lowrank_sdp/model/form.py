"""The one form of a problem that the checker, rank reduction and the engines work on."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike, Sparse
from lowrank_sdp.linalg.dense import adjoint, hermitian_dimension
from lowrank_sdp.linalg.triplets import Triplets
from lowrank_sdp.model.stack import Stack

#: An objective below this fraction of its terms may be zero, and is then held to an absolute gap.
ZERO_OBJECTIVE_FRACTION = 1e-3
#: An eigenvalue this near to 1, or a relative slack this near to 0, is at its bound.
ACTIVE_TOLERANCE = 1e-9
_MIN_GAP_SCALE = 1e-9  # times the default tol, this is the precision of a double


class Point(NamedTuple):
    """X is the block diagonal of factor·factorᴴ, so blocks share columns; x is ``scalars``."""

    factor: Array
    scalars: Array


@dataclass(frozen=True)
class Form:
    """Minimise v_cost + Σ (vₖ − bₖ)² / (2·softnessₖ) over X ≽ 0 and x, where
    vₖ = ⟨Aₖ,X⟩ + aₖ·x.

    The sum is over the rows with positive softness. Every other row is vₖ = bₖ, or vₖ ≤ bₖ where
    ``inequality`` is set. The cost is the last row of ``matrices`` and of ``linear``.
    The dual slack of multipliers y is S = C − Σ yₖ·Aₖ, and y ≤ 0 on inequalities.
    """

    matrices: Stack
    linear: Sparse
    rhs: Array
    inequality: Array
    softness: Array
    block_sizes: tuple[int, ...]
    free: Array  # the scalars that may be negative
    below_identity: bool = False
    offset: float = 0.0  # a constant that the user's objective has beyond this one
    objective_unit: float = 1.0  # the objective that is 1 in the user's units

    @property
    def n_rows(self) -> int:
        return len(self.rhs)

    @property
    def order(self) -> int:
        return self.matrices.order

    @property
    def is_complex(self) -> bool:
        return self.matrices.dtype.kind == "c"

    @cached_property
    def soft(self) -> Array:
        return self.softness > 0

    @cached_property
    def equality(self) -> Array:
        return ~(self.soft | self.inequality)

    @cached_property
    def spans(self) -> list[slice]:
        edges = np.cumsum([0, *self.block_sizes]).tolist()
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @cached_property
    def block_starts(self) -> Array:
        return np.array([span.start for span in self.spans], int)

    @cached_property
    def block_of_index(self) -> Array:
        return np.arange(len(self.block_sizes)).repeat(np.array(self.block_sizes, int))

    @cached_property
    def linear_entries(self) -> Triplets:
        return Triplets.of(self.linear)

    @cached_property
    def rhs_size(self) -> float:
        """‖b‖ as a guess at the size of X, so without the limits that may be far from reached."""
        is_limit = self.inequality & (self.rhs > 0)
        if size := np.linalg.norm(self.rhs[~is_limit]):
            return float(size)
        limits = np.sort(self.rhs[is_limit])
        return float(np.linalg.norm(limits[: len(limits) // 2 + len(limits) % 2]) or 1.0)

    def compute_gap_scale(self, objective: float, zero_level: float) -> float:
        """The denominator of the relative gap: the user's objective value.

        A value below ``zero_level`` may be zero. It is replaced by that level, but by no more
        than 1 in the user's units. A large ``offset`` does not raise the scale.
        """
        value = min(abs(objective + self.offset), max(abs(objective), zero_level))
        return max(value, min(zero_level, self.objective_unit))

    def estimate_gap_scale(self, objective: float, point_size: float) -> float:
        """For a solver's stopping test on equilibrated data, where ‖C‖ = 1."""
        scale = self.compute_gap_scale(objective, ZERO_OBJECTIVE_FRACTION * point_size)
        return max(scale, _MIN_GAP_SCALE * point_size)

    def origin(self) -> Point:
        return Point(np.zeros((self.order, 0), self.matrices.dtype), np.zeros(len(self.free)))

    def compute_origin_multipliers(self) -> Array:
        """The multipliers of the least-squares terms at X = 0, and zero for the constraints."""
        return np.divide(self.rhs, self.softness, np.zeros(self.n_rows), where=self.soft)

    def values(self, point: Point) -> Array:
        """Every row's value, the cost last."""
        return self.matrices.values(point.factor) + self.linear @ point.scalars

    def objective(self, values: Array) -> float:
        misfit = (values[:-1] - self.rhs)[self.soft]
        return float(values[-1] + misfit @ (misfit / self.softness[self.soft]) / 2)

    def violations(self, values: Array) -> Array:
        excess = np.where(self.soft, 0.0, values[:-1] - self.rhs)
        return np.where(self.inequality, np.maximum(excess, 0.0), excess)

    def dual_objective(self, dual: Array) -> float:
        return float(dual @ (self.rhs - self.softness * dual / 2))

    def slack(self, dual: Array, cost_weight: float = 1.0) -> tuple[MatrixLike, Array]:
        """The dual slack of the matrix and of the scalars."""
        weights = np.append(-dual, cost_weight)
        return self.matrices.combine(weights), self.linear_entries.transposed().apply(
            weights, len(self.free)
        )

    def slack_columns(self) -> Sparse:
        """The columns of the non-negative scalars that would make the inequalities equalities."""
        return sp.eye_array(self.n_rows + 1, format="csc")[:, np.flatnonzero(self.inequality)]

    def take_rows(self, rows: Array) -> Self:
        """The same problem with these rows only."""
        with_cost = np.append(rows, self.n_rows)
        return replace(
            self,
            matrices=self.matrices.take(with_cost),
            linear=self.linear[with_cost],
            rhs=self.rhs[rows],
            inequality=self.inequality[rows],
            softness=self.softness[rows],
        )

    def scaled(self, rows: Array, diagonal: Array, scalars: Array) -> Self:
        """The problem in X̃ and x̃, where X = D·X̃·D and x = scalars·x̃, its rows multiplied."""
        linear, (row, col, value) = copy(self.linear), self.linear_entries
        linear.data = value * rows[row] * scalars[col]
        return replace(
            self,
            matrices=self.matrices.scaled(rows, diagonal),
            linear=linear,
            rhs=self.rhs * rows[:-1],
            softness=self.softness * rows[:-1] ** 2 / (rows[-1] or 1.0),
            offset=self.offset * rows[-1],
            objective_unit=self.objective_unit * (abs(rows[-1]) or 1.0),
        )

    def with_cost_times(self, multiple: float) -> Self:
        """The same rows and squares, with a multiple of the linear cost."""
        rows = np.append(np.ones(self.n_rows), multiple)
        scaled = self.scaled(rows, np.ones(self.order), np.ones(len(self.free)))
        return replace(scaled, softness=self.softness)


def join_factors(factors: list[Array]) -> Array:
    """The blocks' factors one above the other, padded with zero columns."""
    if len(factors) == 1:
        return factors[0]
    rank = max((factor.shape[1] for factor in factors), default=0)
    dtype = np.result_type(float, *{factor.dtype for factor in factors})
    joined = np.zeros((sum(map(len, factors)), rank), dtype)
    start = 0
    for factor in factors:
        joined[start : start + len(factor), : factor.shape[1]] = factor
        start += len(factor)
    return joined


def compute_face_dimension(form: Form, point: Point) -> int:
    """Of the smallest face of the cone that holds the point. At an extreme point of the feasible
    set it is at most the number of constraints (Barvinok 1995, Pataki 1998)."""
    factors = block_factors(form, point)
    ranks = [factor.shape[1] for factor in factors]
    if form.below_identity:
        spectra = (np.linalg.eigvalsh(adjoint(factor) @ factor) for factor in factors)
        ranks = [int((eigenvalues < 1 - ACTIVE_TOLERANCE).sum()) for eigenvalues in spectra]
    dimension = sum(hermitian_dimension(rank, form.is_complex) for rank in ranks)
    return dimension + int(np.count_nonzero(point.scalars))


def block_factors(form: Form, point: Point) -> list[Array]:
    """Each block's factor, without its padding."""
    parts = [(point.factor[span], point.factor[span].any(axis=0)) for span in form.spans]
    return [part if used.all() else part[:, used] for part, used in parts]
