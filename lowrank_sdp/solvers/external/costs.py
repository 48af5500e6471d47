"""What Clarabel and SCS would take on a form, in seconds. The rates are rough."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.memory import total_bytes
from lowrank_sdp.model.form import Form
from lowrank_sdp.solvers.external.standard_form import arrow_units

_CLARABEL_ITERATIONS = 10
_SPARSE_RATE = 2e9  # operations a second in their factorizations
_BYTES_PER_ENTRY = 300
_MOSTLY_MATRICES = 0.75  # of all lines


class _Sizes(NamedTuple):
    orders: Array  # of the semidefinite cones
    lines: float  # of the standard form
    entries: float

    @classmethod
    def of(cls, form: Form) -> "_Sizes":
        stack, doubling = form.matrices, 2 if form.is_complex else 1
        is_arrow = arrow_units(form)[form.block_starts] > 0
        orders = doubling * np.array(form.block_sizes, float)
        lines = np.where(is_arrow, orders, orders**2 / 2).sum() + len(form.free) + form.n_rows
        dense = sum(len(t.rows) * (t.span.stop - t.span.start) ** 2 for t in stack.terms)
        entries = doubling**2 * (len(stack.entries.row) + dense) / 2 + form.linear.nnz
        return cls(orders[~is_arrow], lines, entries)


def clarabel_seconds(form: Form) -> float:
    """Each cone of order n puts a dense block of order n²/2 in its Newton system, so it only
    pays where n is tiny. The rows are taken to fill in completely."""
    (orders, lines, entries), m = _Sizes.of(form), form.n_rows
    blocks = orders * (orders + 1) / 2
    factorization = (m**3 + blocks @ blocks**2) / 3 + entries * (m + blocks.max(initial=0.0))
    rest = 1e-5 * (1 + len(orders)) + 4e-8 * (blocks @ blocks + entries) + 3e-7 * lines
    return _CLARABEL_ITERATIONS * (factorization / _SPARSE_RATE + rest)


def scs_iteration_seconds(form: Form) -> float:
    """Infinite if it would not fit in memory, or if a few rows govern large matrices: it then
    needs thousands of iterations, and the other engines are at their best."""
    orders, lines, entries = _Sizes.of(form)
    is_mostly_matrices = orders @ orders / 2 > _MOSTLY_MATRICES * lines
    if is_mostly_matrices or _BYTES_PER_ENTRY * (lines + entries) > total_bytes() / 2:
        return np.inf
    projections = (5e-6 + 1e-7 * orders**2 + 3e-10 * orders**3).sum()
    return 3e-6 + projections + 2e-8 * lines + 1e-8 * entries
