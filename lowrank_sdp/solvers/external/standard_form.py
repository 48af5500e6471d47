"""A form's dual as the conic program that other solvers take:

    minimise ½·yᵀ·P·y + q·y subject to b − A·y ∈ K.

The lines of b − A·y are the dual slacks, and their multipliers z are the form's variables.
"""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import psd_factor
from lowrank_sdp.linalg.triplets import Triplets
from lowrank_sdp.model.form import Form, Point, join_factors

#: Where a solver keeps the entry (i, j), with i ≤ j, of a matrix of some order.
Layout = Callable[[Any, Any, Any], Array]
Outcome = Literal["solved", "stopped", "infeasible", "unbounded", "failed"]


class Answer(NamedTuple):
    outcome: Outcome
    y: Array
    z: Array
    iterations: int = 1  # in all calls so far, for a library that can resume
    state: Any = None  # what it needs to resume


def by_columns(i: Array, j: Array, order: Any) -> Array:
    return j * (j + 1) // 2 + i


def by_rows(i: Array, j: Array, order: Any) -> Array:
    return i * (2 * order - i - 1) // 2 + j


def arrow_units(form: Form) -> Array:
    """Positive on the indices of each block that is a second-order cone in disguise, else zero.

    With U the diagonal matrix of these units, every matrix A of such a block has U·A·U equal to
    an arrow [[t, xᵀ], [x, t·I]], which is semidefinite exactly if ‖x‖ ≤ t.
    """
    (row, i, j, value), block = form.matrices.entries, form.block_of_index
    corner = form.block_starts[block]
    is_arrow = np.full(len(form.block_sizes), not form.is_complex)
    is_arrow[block[i[(i < j) & (i != corner[i])]]] = False
    is_arrow[[block[terms.span.start] for terms in form.matrices.terms]] = False
    if not is_arrow.any():
        return np.zeros(form.order)
    # All diagonals are multiples of one vector if two arbitrary combinations of them are.
    diagonal = Triplets(i, row, value).select(i == j)
    angles = np.arange(1.0, form.n_rows + 2)
    first, second = (diagonal.apply(wave(angles), form.order) for wave in (np.cos, np.sin))
    with np.errstate(all="ignore"):
        squares = first[corner] / first
        fits = (squares > 0) & (np.abs(second[corner] / second / squares - 1) < 1e-9)
    is_arrow[block[~fits]] = False
    return np.sqrt(np.where(is_arrow[block], squares, 0.0))


class StandardForm:
    """Of a real form. K is zero, non-negative, second-order and semidefinite, in that order."""

    def __init__(self, form: Form, layout: Layout) -> None:
        self.form, self.layout, self.units = form, layout, arrow_units(form)
        self.orders = orders = np.array(form.block_sizes, int)
        self.is_arrow = is_arrow = self.units[form.block_starts] > 0
        self.second_order = orders[is_arrow].tolist()
        self.semidefinite = orders[~is_arrow].tolist()
        self.n_zero = int(form.free.sum())
        self.n_nonnegative = len(form.free) - self.n_zero + int(form.inequality.sum())
        self.scalar_lines = _starts(np.ones(len(form.free), int), first=form.free)
        lengths = np.where(is_arrow, orders, orders * (orders + 1) // 2)
        self.block_lines = self.n_zero + self.n_nonnegative + _starts(lengths, first=is_arrow)

        height, m = self.n_zero + self.n_nonnegative + int(lengths.sum()), form.n_rows
        data = Triplets.joined([self._scalar_data(), self._matrix_data()])
        width = max(m, 1)  # the solvers want at least one variable
        self.A = data.select(data.col < m).to_csc((height, width))
        self.b = data.apply(np.arange(m + 1) == m, height)
        self.q = np.append(-form.rhs, np.zeros(width - m))
        soft = np.flatnonzero(form.soft)
        self.P = Triplets(soft, soft, form.softness[soft]).to_csc((width, width))

    def _scalar_data(self) -> Triplets:
        """The scalars' slacks, then −y ≥ 0 for each inequality."""
        (row, col, value), limits = self.form.linear_entries, np.flatnonzero(self.form.inequality)
        signs = Triplets(len(self.form.free) + np.arange(len(limits)), limits, np.ones(len(limits)))
        return Triplets.joined([Triplets(self.scalar_lines[col], row, value), signs])

    def _matrix_data(self) -> Triplets:
        entries, form = self.form.matrices.listed(), self.form
        block = form.block_of_index[entries.i]
        i, j = entries.i - form.block_starts[block], entries.j - form.block_starts[block]
        is_arrow = self.is_arrow[block]
        lines = self.block_lines[block] + np.where(
            is_arrow, j, self.layout(i, j, self.orders[block])
        )
        weights = np.where(is_arrow, self.units[entries.j], np.where(i == j, 1.0, np.sqrt(2)))
        data = Triplets(lines, entries.row, entries.value * weights)
        return data.select(np.where(is_arrow, i == 0, i <= j))

    def dual(self, y: Array) -> Array:
        return y[: self.form.n_rows]

    def point(self, z: Array) -> Point:
        scalars = z[self.scalar_lines]
        blocks = zip(self.form.spans, self.block_lines, self.is_arrow, strict=True)
        factors = [
            _arrow_factor(z[line:], self.units[span]) if is_arrow else self._factor(z[line:], span)
            for span, line, is_arrow in blocks
        ]
        scalars = np.where(self.form.free, scalars, np.maximum(scalars, 0.0))
        return Point(join_factors(factors), scalars)

    def compute_triangle_layout(self, order: int) -> tuple[Array, Array]:
        """Each entry of a matrix is this entry of its scaled triangle times this weight."""
        index = np.arange(order)
        i, j = np.minimum.outer(index, index), np.maximum.outer(index, index)
        return self.layout(i, j, order), np.where(i == j, 1.0, np.sqrt(0.5))

    def _factor(self, z: Array, span: slice) -> Array:
        index, weights = self.compute_triangle_layout(span.stop - span.start)
        return psd_factor(z[index] * weights)


def _starts(lengths: Array, first: Array) -> Array:
    """Of runs laid end to end, those in the mask ``first`` before the others."""
    early = lengths * first
    return np.where(first, early.cumsum(), early.sum() + (lengths - early).cumsum()) - lengths


def _arrow_factor(z: Array, units: Array) -> Array:
    """U·v, where v·vᵀ has the trace z₀ and twice its first row goes on as z does."""
    trace, tail = max(z[0], 0.0), z[1 : len(units)]
    head = np.sqrt((trace + np.sqrt(max(trace**2 - tail @ tail, 0.0))) / 2)
    return (units * np.append(head, tail / (2 * head or np.inf)))[:, None]
