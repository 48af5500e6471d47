"""Two ways to turn a conic program into a `Problem`, and the solution back.

The primal route makes the cone's slack the variable and eliminates x, which leaves a matrix
variable with just the user's constraints. The dual route makes the multipliers the variable, with
one row for each entry of x, which suits linear matrix inequalities.
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.triplets import Triplets
from lowrank_sdp.model.error_scales import compute_scales
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import Solution
from lowrank_sdp.solvers.cvxpy_plugin.conic import Conic

_MAX_FILL = 20  # new entries for each one in a pivot's row and column
# What cancels must vanish exactly, or it would pass for a coefficient in other units.
_CANCELLED = 1e-13


class DualRoute:
    """Minimise b·z over z in the dual cone with Aᵀ·z = −c. Its multipliers are x."""

    def __init__(self, conic: Conic) -> None:
        self.conic = conic
        self.size = len(conic.c) + conic.n_zero

    def problem(self) -> Problem:
        conic = self.conic
        row, col, value = Triplets.joined([conic.A, Triplets.column(conic.b, len(conic.c))])
        free_last = (row - conic.n_zero) % max(len(conic.b), 1)
        return conic.problem(Triplets(col, free_last, value), -conic.c, conic.n_zero, -conic.offset)

    def compute_bound(self, problem: Problem, solution: Solution) -> float:
        """Weak duality: c·x ≥ −b·z + x·(Aᵀ·z + c), with the solution's x in the last term."""
        form = problem.form
        violations = form.violations(form.values(problem.join(solution.factors)))
        return self.conic.offset - solution.objective - abs(float(solution.dual @ violations))

    def compute_model_residual(self, solution: Solution) -> float:
        """The model's constraints are the dual slack, which the verifier has measured."""
        return solution.dual_residual

    def variables(self, solution: Solution) -> Array:
        return solution.dual

    def multipliers(self, solution: Solution) -> Array:
        """Or, if there is a ray, the weights that refute the constraints."""
        return np.roll(self.conic.coordinates(solution.ray or solution.factors), self.conic.n_zero)


class _Stage(NamedTuple):
    pivots: Triplets
    substitution: Triplets  # each eliminated variable, in terms of those that stay
    uses: Triplets  # where the rows that stay had them


class PrimalRoute:
    """In the variables (s, x, 1) the rows are s + A·x − b = 0, then L·x, then the cost. Each stage
    solves some of the first kind for one x each.

    Solving a row with a constant shifts that x. A large shift, as from x ≤ 1e10, swamps the
    constants of the other rows, so without ``allow_shifts`` such rows are kept.
    """

    def __init__(self, conic: Conic, allow_shifts: bool = True) -> None:
        self.allow_shifts, self.has_shifted_variables = allow_shifts, False
        self.conic, m = conic, len(conic.b)
        self.stages: list[_Stage] = []
        self.n_cone = n_cone = m - conic.n_zero
        self.height, self.width = m + conic.n_squares + 1, n_cone + len(conic.c) + 1
        slacks = Triplets(np.arange(conic.n_zero, m), np.arange(n_cone), np.ones(n_cone))
        cost = Triplets.column(conic.c, self.height - 1).transposed()
        in_x = Triplets.joined([conic.A, conic.L.moved(m, 0), cost]).moved(0, n_cone)
        self.rows = Triplets.joined([slacks, in_x, Triplets.column(-conic.b, self.width - 1)])
        self.stays = np.ones(self.height, bool)
        # Symmetric variables, plain ones, those that cvxpy adds, then bounded and fixed ones.
        in_cones = conic.first_cone_row
        for first_row, alone_in_row in [(in_cones, True), (in_cones, False), (0, False), (0, True)]:
            if len((pivots := self._pivots(first_row, alone_in_row)).row):
                self._eliminate(pivots)
        self.is_used = np.bincount(self.rows.col, minlength=self.width) > 0
        self.is_used[:n_cone], self.is_used[-1] = True, False
        self.n_free = int(self.is_used.sum()) - n_cone
        self.size = int(self.stays.sum()) - 1 + self.n_free

    def problem(self) -> Problem:
        rhs = -self._compute_constants()
        row, col, value = self.rows.select(self.is_used[self.rows.col])
        rows = Triplets(self.stays.cumsum()[row] - 1, self.is_used.cumsum()[col] - 1, value)
        conic, offset = self.conic, self.conic.offset - rhs[-1]
        return conic.problem(rows, rhs[self.stays][:-1], self.n_free, offset, conic.n_squares)

    def compute_bound(self, problem: Problem, solution: Solution) -> float:
        return solution.bound + problem.form.offset

    def compute_model_residual(self, solution: Solution) -> float:
        """The largest relative residual of s + A·x = b. Without shifts, the constraints that
        remain are the model's own, and the verifier has measured them."""
        if not self.has_shifted_variables:
            return solution.primal_residual
        conic, x, m = self.conic, self.variables(solution), len(self.conic.b)
        slacks = np.pad(conic.coordinates(solution.factors)[: self.n_cone], (conic.n_zero, 0))
        squares = conic.A._replace(value=conic.A.value**2)
        norms = np.sqrt(squares.apply(np.ones(len(x)), m))
        units = 1 / np.where(norms > 0, norms, 1.0)
        terms = np.sqrt(squares.apply(x**2, m) + slacks**2)
        scales = compute_scales(units * np.abs(conic.b), units * terms, units, solution.tol)
        residuals = units * (slacks + conic.A.apply(x, m) - conic.b) / scales.denominators
        return max(float(np.abs(residuals).max()), solution.primal_residual)

    def _compute_constants(self) -> Array:
        return self.rows.apply(np.arange(self.width) == self.width - 1, self.height)

    def _pivots(self, first_row: int, alone_in_row: bool) -> Triplets:
        """Entries for x that are alone in their row, or their column, from this row on."""
        row, col, _ = self.rows
        is_x = (col >= self.n_cone) & (col < self.width - 1)
        found = self.rows.select(is_x & (row >= first_row) & (row < len(self.conic.b)))
        if not len(found.row):
            return found
        own, other = (found.row, found.col) if alone_in_row else (found.col, found.row)
        across, down = np.bincount(row)[found.row], np.bincount(col)[found.col]
        is_cheap = across * down <= _MAX_FILL * (across + down)
        shifts = np.abs(self._compute_constants()[found.row] / found.value)
        is_allowed = self.allow_shifts | (shifts == 0)
        alone = np.flatnonzero((np.bincount(own)[own] == 1) & is_cheap & is_allowed)
        # Of several pivots in one line, the least shift and then the largest value is the safest.
        alone = alone[np.lexsort((-np.abs(found.value[alone]), shifts[alone]))]
        return found.select(alone[np.unique(other[alone], return_index=True)[1]])

    def _eliminate(self, pivots: Triplets) -> None:
        rows, is_solved = self.rows, np.zeros(self.width, bool)
        self.stays[pivots.row], is_solved[pivots.col] = False, True
        in_row, in_column = ~self.stays[rows.row], is_solved[rows.col]
        inverse = Triplets(pivots.col, pivots.row, -1 / pivots.value)
        substitution = inverse.times(rows.select(in_row & ~in_column))
        self.has_shifted_variables |= bool((substitution.col == self.width - 1).any())
        uses = rows.select(in_column & ~in_row)
        self.stages.append(_Stage(pivots, substitution, uses))
        terms = [rows.select(~in_row & ~in_column), uses.times(substitution)]
        self.rows = Triplets.joined(terms).summed(_CANCELLED)

    def variables(self, solution: Solution) -> Array:
        values = np.zeros(self.width)
        values[self.is_used], values[-1] = self.conic.coordinates(solution.factors), 1.0
        for stage in reversed(self.stages):
            values += stage.substitution.apply(values, self.width)
        return values[self.n_cone : -1]

    def multipliers(self, solution: Solution) -> Array:
        """Each eliminated x is stationary, which gives the multiplier of its row."""
        weights = np.zeros(self.height)
        weights[self.stays] = np.append(-solution.dual, solution.status != "infeasible")
        for (row, col, pivot), _, uses in reversed(self.stages):
            weights[row] = -uses.transposed().apply(weights, self.width)[col] / pivot
        return weights[: len(self.conic.b)]
