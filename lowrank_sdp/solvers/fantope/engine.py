"""The engine for 0 ≼ X ≼ I with few rows: Newton's method on the dual, in a subspace if large."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.solvers.engine import Candidate, Claim, Infeasible, Settings, Unbounded
from lowrank_sdp.solvers.fantope.matrices import (
    MAX_ENTRIES,
    DenseMatrices,
    Matrices,
    ThinMatrices,
    whole_matrices,
)
from lowrank_sdp.solvers.fantope.newton import MAX_STEPS, Iterate, Program, State, minimize_dual
from lowrank_sdp.solvers.fantope.rows import Rows, find_trace_row
from lowrank_sdp.solvers.fantope.spectrum import support
from lowrank_sdp.solvers.fantope.stack_subspace import EIGEN_STEPS, StackSubspace
from lowrank_sdp.solvers.fantope.subspace import (
    Round,
    block_width,
    solve_in_subspace,
    solve_with_probes,
)
from lowrank_sdp.solvers.presolve import slacks_to_inequalities

_MAX_MULTIPLIERS = 1500
_WHOLE_ORDER = 150  # up to here, and for a rank above the next share, the whole space is faster
_WHOLE_SHARE = 0.05
_WHOLE_ROWS = 4
_MAX_WHOLE_ORDER = 2000
_ACCURACIES = (0.2, 1e-2, 1e-4)  # shares of tol, tried in turn while the checker objects
_DIVERGED = (1e2, 1e7, 1e13)  # how large multipliers get before they are offered as a refutation
_FLOPS = 2e10


def estimated_seconds(form: Form) -> float:
    """A rough time for `claims`; infinite where this engine does not apply."""
    form = slacks_to_inequalities(form).form
    count = form.n_rows + len(form.free)
    if not (form.below_identity and form.order) or count > _MAX_MULTIPLIERS:
        return np.inf
    rank = _expected_rank(form)
    if _fits_whole(form, rank):
        size, rounds = form.order, 1
    else:
        # Without a limit on the trace the rank is unknown, and may well be low.
        rank = min(rank, 50 + np.sqrt(2 * count)) if find_trace_row(form) is None else rank
        size, rounds = min(5 * block_width(int(rank)), form.order), 10
        if (form.n_rows + 1) * size**2 > MAX_ENTRIES:
            return np.inf
    rank = min(rank, size / 2)
    step = 15 * size**3 + count * rank * size * (4 * size + count) + 3 * count**3
    seconds = (8 + 3 * np.sqrt(count)) * (3e-4 + step / _FLOPS)
    growth = (rounds - 1) * EIGEN_STEPS * (3e-3 + 300 * form.order * rank**2 / _FLOPS)
    return float((3 if form.is_complex else 1) * (rounds * seconds + growth))


def _expected_rank(form: Form) -> float:
    row = find_trace_row(form)
    limit = row.limits.high if row else np.inf
    least = row.limits.low if row else 0.0
    return max(min(limit, form.order / 2), least) + np.sqrt(form.n_rows)


def _can_hold_whole(form: Form) -> bool:
    is_thin = form.order <= _MAX_WHOLE_ORDER and ThinMatrices.suit(form.matrices)
    return is_thin or (form.n_rows + 1) * form.order**2 <= MAX_ENTRIES


def _fits_whole(form: Form, rank: float) -> bool:
    """A subspace must hold how X moves with each multiplier, so with many it saves nothing."""
    is_small = form.order <= max(_WHOLE_ORDER, rank / _WHOLE_SHARE, _WHOLE_ROWS * form.n_rows)
    return is_small and form.order <= _MAX_WHOLE_ORDER and _can_hold_whole(form)


def claims(form: Form, settings: Settings) -> Iterator[Claim]:
    """Minimise over 0 ≼ X ≼ I and a few scalars, subject to a few rows."""
    if estimated_seconds(form) < np.inf:
        # A slack would double its row's multipliers, and hide a limit on the trace.
        rewriting = slacks_to_inequalities(form)
        yield from rewriting.run(partial(_claims, rewriting.form), settings)


def _claims(form: Form, settings: Settings) -> Iterator[Claim]:
    rows = Rows(form)
    u, miss = rows.feasible_prices()
    if np.linalg.norm(miss) > 1e-10:
        ray = np.where(form.free, -miss, np.maximum(-miss, 0))
        yield Unbounded(Point(form.origin().factor, ray))
    goal = _Goal(rows, settings, State.at(u, rows.prices))
    iterates = _ever_better(form, goal)
    for accuracy, limit in zip(_ACCURACIES, _DIVERGED, strict=True):
        goal.accuracy, goal.limit = accuracy, limit
        iterate, factor = next(iterates)
        dual = rows.multipliers(iterate)
        if goal.has_diverged(iterate):
            yield Infeasible(dual)
        yield Candidate(Point(factor, rows.scalars(iterate)), dual)
        if goal.is_spent:
            return


def _ever_better(form: Form, goal: "_Goal") -> Iterator[tuple[Iterate, Array]]:
    """Solutions to the goal as it then stands, each with the factor of its X.

    They are found in a subspace while that pays, and then in the whole space.
    """
    state = None
    if not _fits_whole(form, _expected_rank(form)):
        space, can_leave = _seeded_space(form, goal), _can_hold_whole(form)

        def must_leave(found: Round) -> bool:
            is_wide = can_leave and 10 * found.iterate.rank > form.order
            return goal.is_spent or is_wide or space.matrices.size > MAX_ENTRIES

        found = solve_in_subspace(space, goal, None, must_leave)
        while found.converged or goal.is_spent or not can_leave:
            yield found.iterate, space.basis @ found.iterate.factor
            found = solve_with_probes(
                space, goal, found, space.negated, goal.settings.rng, must_leave
            )
        state = State(*found.iterate.state[:2])
    matrices = whole_matrices(goal.rows.form.matrices)
    while True:
        iterate = goal.solve_with(matrices, state, 0.0)
        yield iterate, iterate.factor
        state = iterate.state


def _seeded_space(form: Form, goal: "_Goal") -> StackSubspace:
    rows, start = goal.rows, goal.settings.start
    rank = rows.trace.high if rows.trace.high < form.order / 2 else 10.0
    rank = max(rank, rows.trace.low) + np.sqrt(2 * form.n_rows) + 1
    space = StackSubspace(rows.form.matrices, goal.settings.rng)
    space.seed(rows.prices.mixing @ goal.first.u + rows.prices.offset, int(rank))
    if start:
        space.add(start.point.factor[:, : 2 * space.basis.shape[1]])
    return space


class _Goal:
    """The checker's residuals, estimated from an iterate."""

    def __init__(self, rows: Rows, settings: Settings, first: State) -> None:
        self.rows, self.settings, self.first = rows, settings, first
        self.accuracy, self.limit = _ACCURACIES[0], _DIVERGED[0]
        self._steps_left = settings.max_iter or 20 * MAX_STEPS
        self._rhs_norm = float(np.linalg.norm(rows.form.rhs[~rows.form.inequality]))

    @property
    def is_spent(self) -> bool:
        return self._steps_left <= 0 or self.settings.deadline.expired

    def solve(self, matrices: Array, start: State | None, slack: float) -> Iterate:
        return self.solve_with(DenseMatrices(matrices), start, slack)

    def solve_with(self, matrices: Matrices, start: State | None, slack: float) -> Iterate:
        def error(iterate: Iterate) -> float:
            self._steps_left -= 1
            if self.has_diverged(iterate):
                return 0.0
            found = self._error(iterate, slack)
            self.settings.progress.advance(error=f"{found:.1e}", size=len(iterate.matrix))
            return 0.0 if self.is_spent else found

        # Multipliers that ran off in a smaller subspace are no place to start.
        if start is None or np.abs(start.u).max(initial=0) > self._far:
            start = self.first
        return minimize_dual(Program(matrices, self.rows.prices, self.rows.trace), start, error)

    @property
    def _far(self) -> float:
        return self.limit * (1 + np.abs(self.first.u).max(initial=0))

    def has_diverged(self, iterate: Iterate) -> bool:
        """Whether the multipliers are large, and no X of the subspace can meet their row."""
        if np.abs(iterate.state.u).max(initial=0) <= self._far:
            return False
        matrix = iterate.program.matrices.combine(np.append(iterate.weights[:-1], 0.0))
        costless = np.linalg.eigvalsh(matrix)[::-1]
        return support(costless, self.rows.trace)[0] + iterate.cost < 0

    def _values(self, iterate: Iterate) -> Array:
        return iterate.values + self.rows.linear @ self.rows.scalars(iterate)

    def _size(self, iterate: Iterate) -> float:
        return max(float(np.linalg.norm(iterate.shares)), self._rhs_norm) or 1.0

    def allowed_error(self, iterate: Iterate) -> float:
        dual_objective = iterate.support + iterate.cost
        if self.has_diverged(iterate):
            return -dual_objective / 10
        scale = self.rows.form.estimate_gap_scale(-dual_objective, self._size(iterate))
        return self.accuracy * self.settings.tol * scale

    def _error(self, iterate: Iterate, slack: float) -> float:
        form, values = self.rows.form, self._values(iterate)
        violations, allowed = form.violations(values), self.allowed_error(iterate)
        gap = abs(form.objective(values) + iterate.support + iterate.cost)
        gain = abs(iterate.weights[:-1] @ violations)
        residual = np.linalg.norm(violations) / self._size(iterate)
        error = max(gap / allowed, gain / allowed, residual / (self.accuracy * self.settings.tol))
        return error / min(max(slack / allowed, 1.0), max(1e-3 / self.settings.tol, 1.0))
