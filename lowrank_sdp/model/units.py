"""Natural units for the variables: ones that depend on the problem and not on how it was stated.

A variable that an equality bounds (a fixed diagonal, a trace) is measured in that bound. The
others follow from a matrix scaling which gives each non-zero coefficient, on average, an equal
share of its row's squared norm.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg import lbfgs
from lowrank_sdp.linalg.triplets import Triplets
from lowrank_sdp.model.diagonal_rows import variable_ceilings
from lowrank_sdp.model.form import Form
from lowrank_sdp.model.stack import Stack

_SWEEPS, _MAX_STEPS, _MAX_ROUNDS = 6, 300, 3
_SETTLED = 0.005  # how near each variable's share comes to what it is owed
_MAX_LOG = 200.0
_SAME_UNITS = 100.0  # a change by no more than this cannot turn noise into data
# A coefficient this small next to its row may be rounding, and must not be inflated to full size.
_NOISE, _NOISE_SAY = 1e-14, 1e-6
_LIMIT_SAY = 0.1
_COST_SAY = 0.3  # the constraints say more about the size of X than the cost does


def first_positive(first: Array, second: Array | np.floating) -> Array:
    return np.where(first > 0, first, np.where(second > 0, second, 1.0))


@dataclass(frozen=True)
class Magnitudes:
    """Sums of a magnitude of each coefficient, which grows like its square with the units."""

    matrices: Stack
    linear: Triplets

    @classmethod
    def compute_squares(cls, form: Form) -> "Magnitudes":
        linear = form.linear_entries._replace(value=form.linear_entries.value**2)
        return cls(form.matrices.map_entries(lambda values: np.abs(values) ** 2), linear)

    def _by_entry(self, units: Array) -> tuple[Array, Array]:
        _, i, j, value = self.matrices.entries
        scalars = units[self.matrices.order + self.linear.col]
        return value * units[i] * units[j], self.linear.value * scalars**2

    def row_sums(self, units: Array) -> Array:
        count, (matrix, linear) = self.matrices.count, self._by_entry(units)
        sums = np.zeros(count) + np.bincount(self.matrices.entries.row, matrix, count)
        for terms in self.matrices.terms:
            column = units[terms.span, None]
            sums += np.bincount(terms.rows, terms.values(column, column), count)
        return sums + np.bincount(self.linear.row, linear, count)

    def variable_sums(self, units: Array, weights: Array) -> Array:
        (row, i, _, _), (matrix, linear) = self.matrices.entries, self._by_entry(units)
        sums = np.zeros(len(units)) + np.bincount(i, matrix * weights[row], len(units))
        for terms in self.matrices.terms:
            part = units[terms.span]
            sums[terms.span] += part * (terms.combine(weights[terms.rows]) @ part)
        scalars = self.matrices.order + self.linear.col
        return sums + np.bincount(scalars, linear * weights[self.linear.row], len(units))


def variable_units(form: Form, squares: Magnitudes) -> Array:
    """The unit of each diagonal entry of X, then of each scalar."""
    limit = variable_ceilings(form, form.equality).limit
    if form.below_identity:
        limit[: form.order] = 1.0
    known = np.isfinite(limit) & (limit > 0)
    units = np.where(known, limit, np.exp(np.log(limit[known]).mean()) if known.any() else 1.0)
    if known.all():
        return units
    # What looked like rounding noise may prove, once balanced, to be data in other units.
    shares = None
    for _ in range(_MAX_ROUNDS):
        previous, shares = shares, _Shares.of(form, squares, units)
        if previous and np.allclose(shares.owed, previous.owed, rtol=_SETTLED, atol=0):
            break
        before, units = units, _balance(form, squares, shares, units, ~known & (shares.owed > 0))
        if np.ptp(np.log(units / before)) < np.log(_SAME_UNITS):
            break
    return units


class _Shares(NamedTuple):
    say: Array  # each row's weight
    owed: Array  # each variable's total share of the rows' squared norms, when balanced

    @classmethod
    def of(cls, form: Form, squares: Magnitudes, units: Array) -> "_Shares":
        norms = first_positive(np.sqrt(squares.row_sums(units)), np.ones(1))
        normalised = form.scaled(1 / norms, np.sqrt(units[: form.order]), units[form.order :])
        pattern, ones = _pattern(normalised), np.ones(len(units))
        counts, rhs = pattern.row_sums(ones), np.append(normalised.rhs, 0.0)
        # A row that sets one entry to zero looks the same in any units and would only slow us down.
        row, i, j, _ = form.matrices.entries
        is_single = counts == 1 + (np.bincount(row[i < j], minlength=len(counts)) == 1)
        say = ((counts > 0) & ~(is_single & (rhs == 0))).astype(float)
        say[-1] *= _COST_SAY
        # A right-hand side is owed half of its row; less if it is a limit, which may be distant.
        is_limit = np.append(form.inequality, False) & (rhs > 0)
        typical = np.median(np.abs(rhs[rhs != 0])) if rhs.any() else 1.0
        rhs_weight = _presence(rhs / typical) * np.where(is_limit, _LIMIT_SAY, 1.0)
        weights = say / first_positive(counts, np.ones(1)) / (1 + rhs_weight)
        return cls(say, pattern.variable_sums(ones, weights))


def _pattern(form: Form) -> Magnitudes:
    """One for each coefficient, but far less for what is negligible in its own block's matrix.

    A scalar's coefficient must be negligible in its column as well as in its row.
    """
    stack, linear = form.matrices, form.linear_entries
    row, i, _, value = stack.entries
    relative = value / _norm_of_group(value, row * len(form.block_sizes) + form.block_of_index[i])
    terms = []
    for group in stack.terms:
        ones = np.ones((group.span.stop - group.span.start, 1))
        norms = np.sqrt(group.map_entries(lambda v: np.abs(v) ** 2).values(ones, ones))
        terms.append(group.scaled(1 / first_positive(norms, ones[0]), ones[:, 0]))
    stack = Stack(stack.count, stack.order, stack.entries._replace(value=relative), tuple(terms))
    neighbours = np.minimum(*(_norm_of_group(linear.value, k) for k in (linear.row, linear.col)))
    linear = linear._replace(value=_presence(linear.value / neighbours))
    return Magnitudes(stack.map_entries(_presence), linear)


def _norm_of_group(values: Array, groups: Array) -> Array:
    if not len(values):
        return values.real
    labels = np.unique(groups, return_inverse=True)[1]
    return first_positive(np.sqrt(np.bincount(labels, np.abs(values) ** 2)), np.ones(1))[labels]


def _presence(values: Array) -> Array:
    sizes = np.abs(values)
    return np.where(sizes > _NOISE, 1.0, _NOISE_SAY * (sizes > 0))


def _balance(
    form: Form, squares: Magnitudes, shares: _Shares, units: Array, movable: Array
) -> Array:
    """Minimise ½·Σ say·log(a row's squared norm) − Σ owed·log(unit), which is convex in the
    logarithms and whose gradient is each variable's share less what it is owed."""
    owed, rhs_squares = shares.owed[movable], np.append(form.rhs, 0.0) ** 2

    def with_logs(logs: Array) -> Array:
        moved = units.copy()
        moved[movable] = np.exp(logs)
        return moved

    def objective(logs: Array) -> tuple[float, Array]:
        moved = with_logs(logs)
        totals = np.where(shares.say > 0, squares.row_sums(moved) + rhs_squares, 1.0)
        value = shares.say @ np.log(totals) / 2 - owed @ logs
        held = squares.variable_sums(moved, shares.say / totals)[movable]
        return value if np.abs(logs).max(initial=0.0) < _MAX_LOG else np.inf, held - owed

    def is_settled(gradient: Array) -> bool:
        return bool((np.abs(gradient) <= _SETTLED * owed).all())

    logs = np.log(units[movable])
    with np.errstate(all="ignore"):  # a trial step may overflow, and is then shortened
        # Sinkhorn's sweeps cross many orders of magnitude at once, but drift slowly at the end.
        for _ in range(_SWEEPS):
            if is_settled(gradient := objective(logs)[1]):
                break
            logs = np.clip(
                logs - np.log(np.fmax(1 + gradient / owed, 1e-12)) / 2,
                -0.9 * _MAX_LOG,
                0.9 * _MAX_LOG,
            )
        found = lbfgs.minimize(
            objective,
            logs,
            precondition=lambda gradient: gradient / (2 * owed),
            tol=0.0,
            max_iter=_MAX_STEPS,
            stop=lambda iterate: is_settled(iterate.gradient),
        )
    return with_logs(found.x)
