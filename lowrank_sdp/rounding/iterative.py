"""Iterative rounding of 0 ≼ X ≼ I to a projection of limited rank.

The method is that of Tantipongpipat, Samadi, Singh, Morgenstern and Vempala (2019). At an extreme
point few eigenvalues are fractional, so some constraint can be missed by only a little, however
they are rounded. That one is dropped, and the walk to an extreme point goes on without it.
"""

from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.linalg.dense import adjoint, principal_columns, to_coordinates
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import Solution, Status
from lowrank_sdp.model.stack import Entries, Stack
from lowrank_sdp.model.terms import DenseTerms
from lowrank_sdp.parameters import require_integer
from lowrank_sdp.rank_reduction import extreme_point
from lowrank_sdp.solvers.driver import solve
from lowrank_sdp.solvers.fantope.rows import find_trace_row
from lowrank_sdp.solvers.fantope.spectrum import Trace

_INTEGRAL = 1e-8  # an eigenvalue this close to 0 or 1 is settled
_TIGHT = 1e-9  # a relative slack that leaves no room to move


@dataclass(frozen=True)
class Rounded:
    """A projection X = factor·factorᴴ, and how far it may miss each constraint.

    Attributes
    ----------
    factor : array of shape (n, r), with r at most the rank asked for
        Orthonormal columns.
    objective : float
        No worse than that of the relaxation.
    violations, violation_bounds : arrays
        One per row, ``A_eq`` before ``A_ub``, in the row's own units: by how much X misses it,
        and the most that any rounding could have missed it by when it was given up.
    relaxation : Solution
        Of the problem with tr X ≤ rank as its last row. Scalar variables keep its values.
    """

    factor: Array = field(repr=False)
    objective: float
    violations: Array
    violation_bounds: Array
    relaxation: Solution = field(repr=False)


@one_blas_thread()
def iterative_round(
    problem: Problem,
    rank: int,
    *,
    tol: float = 1e-8,
    time_limit: float | None = None,
    random_state: Seed = 0,
) -> Rounded:
    """Solve ``problem`` with tr X ≤ ``rank``, and round to a projection that costs no more.

    The constraints may then be missed, each by no more than its reported bound, whether or not
    the matrices are definite. A constraint tr X = r, for an integer r, is kept exactly.

    Parameters
    ----------
    problem : Problem
        With ``below_identity=True``, one matrix block and a linear objective.
    rank : int
    tol, time_limit, random_state
        For `solve`, which finds the relaxation's optimum.

    Examples
    --------
    >>> import numpy as np, lowrank_sdp as sdp
    >>> C, A = np.diag([3.0, 2.0, 1.0]), np.diag([1.0, 0.0, 0.0])
    >>> problem = sdp.Problem(C, A_ub=[A], b_ub=[0.5], below_identity=True, maximize=True)
    >>> rounded = iterative_round(problem, rank=1)
    >>> rounded.factor.shape, round(rounded.objective, 6)
    ((3, 1), 2.5)
    """
    _check(problem, rank)
    form = problem.form
    limited = Problem.from_form(_with_trace_limit(form, rank), problem.blocks, problem.maximize)
    relaxation = solve(limited, tol, time_limit, random_state=random_state)
    if relaxation.status in (Status.INFEASIBLE, Status.UNBOUNDED):
        raise ValueError(f"With tr X ≤ {rank} the problem is {relaxation.status}.")
    point = limited.join(relaxation.factors)
    rhs = form.rhs - (form.linear @ point.scalars)[:-1]
    axes, shares = eigenpairs(point.factor)
    matrices = form.matrices.project(axes)
    face = Face(matrices, rhs, form.inequality, _trace_limits(form, rank))
    coordinates, bounds = face.round(np.diag(np.sqrt(shares)))
    factor = axes @ coordinates
    values = form.values(Point(factor, point.scalars))
    violations = np.abs(form.violations(values))
    objective = problem.sign * form.objective(values)
    # A bound that is attained may be passed by rounding.
    rounding = 1e-13 * (np.abs(rhs) + np.abs(matrices[:-1]).sum(axis=(1, 2)))
    return Rounded(factor, objective, violations, bounds + rounding, relaxation)


def _check(problem: Problem, rank: int) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(f"iterative_round takes a Problem, got {type(problem).__name__}.")
    if not problem.form.below_identity:
        raise ValueError("iterative_round needs a problem with below_identity=True.")
    if len(problem.form.block_sizes) != 1 or problem.form.soft.any():
        raise ValueError("iterative_round needs one matrix block and a linear objective.")
    require_integer("rank", rank, 1)


def _trace_limits(form: Form, rank: int) -> Trace:
    """The problem's own limits on the trace are kept too, where they are integers."""
    row = find_trace_row(form)
    low, high = row.limits if row else Trace()
    return Trace(low if low % 1 == 0 else -np.inf, min(high if high % 1 == 0 else np.inf, rank))


def _with_trace_limit(form: Form, rank: int) -> Form:
    index, count = np.arange(form.order), form.n_rows
    identity = Stack(1, form.order, Entries(0 * index, index, index, np.ones(form.order)))
    joined = Stack.assembled(
        count + 2, form.order, [(0, 0, form.matrices), (count + 1, 0, identity)]
    )
    cost_last = np.append(np.arange(count), [count + 1, count])
    linear = sp.vstack([form.linear, sp.csr_array((1, len(form.free)))], format="csr")
    return replace(
        form,
        matrices=joined.take(cost_last),
        linear=linear[cost_last],
        rhs=np.append(form.rhs, rank),
        inequality=np.append(form.inequality, True),
        softness=np.append(form.softness, 0.0),
    )


def eigenpairs(factor: Array) -> tuple[Array, Array]:
    """The eigenvectors of factor·factorᴴ ≼ I that are in use, and their eigenvalues, descending."""
    columns, shares = principal_columns(factor)
    used = shares > _INTEGRAL
    return np.linalg.qr(columns[:, used])[0], np.minimum(shares[used], 1.0)


class Face(NamedTuple):
    """A small dense problem over 0 ≼ Y ≼ I. The cost is the last of the ``matrices``."""

    matrices: Array
    rhs: Array
    inequality: Array
    trace: Trace  # integers

    def extreme_factor(self, factor: Array) -> Array:
        """Of an extreme point that costs no more than the feasible Y = factor·factorᴴ."""
        order, (low, high) = len(factor), self.trace
        limits = {1.0: high} if low == high or low <= 0 else {1.0: high, -1.0: -low}
        traces = np.multiply.outer(list(limits), np.eye(order))
        matrices = np.concatenate([traces, self.matrices])
        norms = np.linalg.norm(matrices, axis=(1, 2))
        norms[norms == 0] = 1.0
        terms = DenseTerms(np.arange(len(norms)), slice(0, order), matrices / norms[:, None, None])
        form = Form(
            matrices=Stack(len(norms), order, Entries.none(), (terms,)),
            linear=sp.csr_array((len(norms), 0)),
            rhs=np.append(list(limits.values()), self.rhs) / norms[:-1],
            inequality=np.append([low != high] * len(limits), self.inequality),
            softness=np.zeros(len(norms) - 1),
            block_sizes=(order,),
            free=np.zeros(0, bool),
            below_identity=True,
        )
        return extreme_point(form, Point(factor, np.zeros(0))).factor

    def round(self, factor: Array) -> tuple[Array, Array]:
        """Orthonormal columns from a feasible Y = factor·factorᴴ, and a bound for each row."""
        face, live = self, np.arange(len(self.rhs))
        basis, settled, bounds = np.eye(len(factor)), [factor[:, :0]], np.zeros(len(live))
        while basis.shape[1]:
            axes, shares = eigenpairs(factor)
            if (shares < 1 - _INTEGRAL).any():  # a projection is extreme already
                axes, shares = eigenpairs(face.extreme_factor(factor))
            # With no row left, what is not 0 or 1 is the relaxation's own inaccuracy.
            full = shares >= (1 - _INTEGRAL if live.size else 0.5)
            full &= np.arange(len(shares)) < face.trace.high
            loose = ~full & (live.size > 0)
            settled.append(basis @ axes[:, full])
            face = face._restricted(axes[:, full], axes[:, loose])
            basis, factor = basis @ axes[:, loose], np.diag(np.sqrt(shares[loose]))
            if loose.any():
                worst = face._worst_violations()
                dropped = face._in_the_way(np.argsort(worst, kind="stable"), shares[loose])
                bounds[live[dropped]] = worst[dropped]
                face, live = face._without(dropped), np.delete(live, dropped)
        bounds[live] = face._worst_violations()
        return np.hstack(settled), bounds

    def _restricted(self, full: Array, loose: Array) -> "Face":
        """The problem on the span of ``loose``, with Y = I on the span of ``full``."""
        taken = np.einsum("ij,kij->k", full.conj(), self.matrices[:-1] @ full).real
        trace = Trace(*(limit - full.shape[1] for limit in self.trace))
        return Face(
            adjoint(loose) @ self.matrices @ loose, self.rhs - taken, self.inequality, trace
        )

    def _in_the_way(self, rows: Array, shares: Array) -> Array:
        """The first few of these rows: as many as must go before Y = diag(shares) can move."""
        matrices = self.matrices[rows]
        sizes = np.linalg.norm(matrices, axis=(1, 2))
        slack = self.rhs[rows] - np.einsum("kii,i->k", matrices, shares).real
        is_tight = (~self.inequality[rows] | (slack <= _TIGHT * sizes)) & (sizes > 0)
        effects = to_coordinates(matrices) * (is_tight / np.where(is_tight, sizes, 1.0))[:, None]
        trace = to_coordinates(np.eye(len(shares), dtype=matrices.dtype))
        effects = np.vstack([effects, trace * (self.trace.low == self.trace.high)])

        def frees(count: int) -> bool:
            return bool(np.linalg.matrix_rank(effects[count:], _INTEGRAL) < effects.shape[1])

        return rows[: bisect_left(range(len(rows)), True, lo=1, key=frees)]

    def _without(self, rows: Array) -> "Face":
        matrices, rhs, inequality = (np.delete(array, rows, axis=0) for array in self[:3])
        return Face(matrices, rhs, inequality, self.trace)

    def _worst_violations(self) -> Array:
        """Of each row, over all Y within the limits on the trace."""
        ascending = np.linalg.eigvalsh(self.matrices[:-1])
        place = np.arange(ascending.shape[1])
        is_forced, is_allowed = place < self.trace.low, place < self.trace.high
        most, least = (
            sign * np.where(is_forced, values, np.maximum(values, 0) * is_allowed).sum(axis=1)
            for sign, values in [(1, ascending[:, ::-1]), (-1, -ascending)]
        )
        return np.maximum(most - self.rhs, np.where(self.inequality, 0.0, self.rhs - least))
