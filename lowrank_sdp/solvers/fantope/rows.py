"""A `Form` below the identity, translated for the dual Newton method and back."""

from typing import NamedTuple

import numpy as np
import scipy  # loads `optimize` on first use, which spares `solve` a fifth of a second

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.form import Form
from lowrank_sdp.solvers.fantope.newton import Iterate
from lowrank_sdp.solvers.fantope.prices import Prices
from lowrank_sdp.solvers.fantope.spectrum import Trace

_MANY_ROWS = 100  # from here on, the signs of the multipliers are cheaper as a sparse matrix


class TraceRow(NamedTuple):
    """A row that reads coefficient·tr X = b, or ≤ b. The eigenvalues deal with it exactly."""

    row: int
    coefficient: float
    limits: Trace


def find_trace_row(form: Form) -> TraceRow | None:
    row, i, j, value = form.matrices.entries
    counts = np.bincount(row, minlength=form.n_rows + 1)
    is_plain = (counts == form.order) & (np.diff(form.linear.indptr) == 0)
    is_plain[row[i != j]] = False
    for terms in form.matrices.terms:
        is_plain[terms.rows] = False
    found = []
    for k in np.flatnonzero(is_plain[:-1] & ~form.soft):
        diagonal = value[row == k].real
        level = float(form.rhs[k] / diagonal[0])
        if abs(level - round(level)) <= 1e-14 * abs(level):  # scaling has rounded it
            level = float(round(level))
        if np.ptp(diagonal) <= 1e-14 * abs(diagonal[0]) and 0 <= level <= form.order:
            one_sided = Trace(high=level) if diagonal[0] > 0 else Trace(low=level)
            limits = one_sided if form.inequality[k] else Trace(level, level)
            found.append(TraceRow(int(k), float(diagonal[0]), limits))
    return min(found, key=lambda t: (form.inequality[t.row], t.limits.high), default=None)


class Rows:
    """The variables u are the multipliers y, negated on inequalities, and then the dual slacks
    of the non-negative scalars. The matrix W is Σ yₖ·Aₖ − C, without the trace's row."""

    def __init__(self, form: Form) -> None:
        self._trace_row = find_trace_row(form)
        self.trace = self._trace_row.limits if self._trace_row else Trace()
        others = np.delete(np.arange(form.n_rows), [self._trace_row.row] if self._trace_row else [])
        self.form = form = form.take_rows(others)
        self.linear = form.linear.toarray()
        slacks = np.eye(len(form.free))[:, ~form.free]
        mixing = np.eye(form.n_rows + 1, form.n_rows) * np.where(form.inequality, -1.0, 1.0)
        padding = (0, slacks.shape[1])
        padded = np.pad(mixing, [(0, 0), padding])
        self.prices = Prices(
            mixing=padded if form.n_rows < _MANY_ROWS else scipy.sparse.csr_array(padded),
            linear=np.pad(-form.rhs @ mixing[:-1], padding),
            signed=np.pad(form.inequality, padding, constant_values=True),
            equations=np.hstack([self.linear.T @ mixing, slacks]),
            totals=self.linear[-1],
            offset=np.append(np.zeros(form.n_rows), -1.0),
            softness=np.pad(form.softness, padding),
        )

    def feasible_prices(self) -> tuple[Array, Array]:
        """A u that comes nearest to its equations, and by what it misses them.

        If it does miss, the scalars can move against the miss for ever (Farkas' lemma).
        """
        equations, signed, totals = self.prices.equations, self.prices.signed, self.prices.totals
        if not equations.size:
            return np.zeros(len(signed)), totals
        both_ways = np.hstack([equations, -equations[:, ~signed]])
        u, backwards = np.split(scipy.optimize.nnls(both_ways, totals)[0], [len(signed)])
        u[~signed] -= backwards
        return u, totals - equations @ u

    def scalars(self, iterate: Iterate) -> Array:
        scalars = iterate.state.scalars
        return np.where(self.form.free, scalars, np.maximum(scalars, 0))

    def multipliers(self, iterate: Iterate) -> Array:
        dual = iterate.weights[:-1]
        if self._trace_row is None:
            return dual
        row, coefficient, _ = self._trace_row
        # A trace of 1 implies X ≼ I. At the top eigenvalue, the threshold holds without it.
        threshold = iterate.support if self.trace.high == 1 else iterate.threshold
        return np.insert(dual, row, -threshold / coefficient)
