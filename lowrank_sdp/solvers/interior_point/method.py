"""Mehrotra's predictor-corrector method from an infeasible start, in the HKM direction.

On an infeasible or unbounded problem the iterates run off along a ray, which is then claimed.
"""

from collections.abc import Generator, Iterator
from functools import partial
from itertools import count
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.linalg.factorization import inverse_roots
from lowrank_sdp.memory import total_bytes
from lowrank_sdp.model.form import Form, Point, join_factors
from lowrank_sdp.model.ray_verification import MAX_RAY_TOLERANCE
from lowrank_sdp.model.schur.groups import BLAS_RATE, matrix_recipes
from lowrank_sdp.solvers.engine import Candidate, Claim, Infeasible, Settings, Unbounded
from lowrank_sdp.solvers.interior_point.dependent_rows import independent_rows
from lowrank_sdp.solvers.interior_point.newton import (
    Conic,
    NewtonSystem,
    Residuals,
    Variables,
    longest_step,
    pairing,
)
from lowrank_sdp.solvers.outlier_scaling import scale_outliers
from lowrank_sdp.solvers.presolve import keep_rows

_MAX_ITER = 150
_USUAL_ITERATIONS = 18
# The first iterate, in units of the data. The second is for a solution too far out for the first.
_STARTS = (1e2, 1e9)
_LOST = 1e-2  # an error that shows the path was never found
_PROMISING_RAY = 1e-4  # a bound on the trace, or a definite slack, may already make it a proof
_PATIENCE = 12  # iterations without a better point or a sharper ray
# While steps are this effective, go on to a small share of tol: the rank then shows cleanly.
_FAST_DECREASE, _CLEAN_SHARE = 0.2, 0.02


def estimated_seconds(form: Form) -> float:
    """Infinite if the method would not fit in memory."""
    recipes, m, free = matrix_recipes(form), form.n_rows, int(form.free.sum())
    if 32 * (m + free) ** 2 + sum(recipe.bytes for recipe in recipes) > total_bytes() / 2:
        return np.inf
    factorization = (m**3 / 4 + 100 * m**2 + 4 * m * free * (m + free)) / BLAS_RATE
    return _USUAL_ITERATIONS * (factorization + sum(recipe.seconds + 3e-4 for recipe in recipes))


def claims(form: Form, settings: Settings) -> Iterator[Claim]:
    rewriting = scale_outliers(form)
    if rewriting.form is not form:
        yield from rewriting.run(partial(_without_dependencies, rewriting.form), settings)
        if settings.max_iter or settings.deadline.expired:
            return
    # If the outliers' units failed, the optimum reaches the limit or pays the penalty.
    yield from _without_dependencies(form, settings)


def _without_dependencies(form: Form, settings: Settings) -> Iterator[Claim]:
    conic = Conic.of(form)
    if len(conic.free_cost) < form.free.sum():
        yield Unbounded(conic.free_descent())
    rows, contradiction = independent_rows(conic)
    if len(rows) == form.n_rows:
        yield from _follow_path(conic, settings)
    else:
        yield Infeasible(contradiction)
        reduced = keep_rows(form, rows)
        yield from reduced.run(partial(_follow_path, Conic.of(reduced.form)), settings)


class _Iterate(NamedTuple):
    variables: Variables
    x_roots: list[Array]
    z_roots: list[Array]

    @classmethod
    def at(cls, variables: Variables) -> "_Iterate":
        return cls(variables, *([*map(inverse_roots, M)] for M in (variables.X, variables.Z)))


class _Measures(NamedTuple):
    error: float  # about what the checker will find
    absolute_error: float  # falls in the early steps, while the objective is too wild to divide by
    infeasibility: float  # small where y is nearly a ray
    unboundedness: float  # small where X is


def _follow_path(conic: Conic, settings: Settings) -> Iterator[Claim]:
    outcomes = []
    for distance in _STARTS:
        outcomes.append((yield from _follow_from(conic, _start(conic, distance), settings)))
        if outcomes[-1][0] < _LOST or settings.max_iter or settings.deadline.expired:
            break
    _, best = min(outcomes, key=lambda outcome: outcome[0])
    yield Candidate(_point(conic, best), best.y)


def _follow_from(
    conic: Conic, start: Variables, settings: Settings
) -> Generator[Claim, None, tuple[float, Variables]]:
    """Returns the least error, and the iterate that had it."""
    iterate = _Iterate.at(start)
    best, records, last_record = iterate.variables, _Measures(np.inf, np.inf, np.inf, np.inf), 0
    for iteration in count():
        variables = iterate.variables
        residuals = conic.residuals(variables)
        measures = _measure(conic, variables, residuals)
        settings.progress.advance(method="interior_point", error=measures.error)
        is_fast = measures.error < _FAST_DECREASE * records.error
        if measures.error < records.error:
            best = variables
        if (np.array(measures) < 0.9 * np.array(records)).any():
            last_record = iteration
        records = _Measures(*np.fmin(records, measures))
        yield from _claims_at(
            conic, variables, measures, settings.tol * (_CLEAN_SHARE if is_fast else 0.7)
        )
        is_stalled = (
            iteration - last_record > _PATIENCE
            or min(measures.error, measures.infeasibility, measures.unboundedness) < 1e-15
        )
        if is_stalled or iteration >= (settings.max_iter or _MAX_ITER) or settings.deadline.expired:
            break
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                iterate = _advance(conic, iterate, residuals, settings)
        except (np.linalg.LinAlgError, FloatingPointError):  # double precision is used up
            break
    return records.error, best


def _claims_at(conic: Conic, at: Variables, measures: _Measures, tol: float) -> Iterator[Claim]:
    if measures.error <= tol:
        yield Candidate(_point(conic, at), at.y)
    if measures.infeasibility <= _PROMISING_RAY:
        yield Infeasible(at.y)
    if measures.unboundedness <= MAX_RAY_TOLERANCE:
        yield Unbounded(_point(conic, at))


def _start(conic: Conic, distance: float) -> Variables:
    """Far inside the cones, since the method is slow to move outwards."""
    size = np.abs(conic.form.rhs).max(initial=0.0) or 1.0
    identities = conic.identities()
    return Variables(
        [distance * size * np.sqrt(identity.shape[1]) * identity for identity in identities],
        [distance * identity for identity in identities],
        np.zeros(conic.form.n_rows),
        np.zeros(len(conic.free_cost)),
    )


def _measure(conic: Conic, at: Variables, residuals: Residuals) -> _Measures:
    form, norm, costs = conic.form, np.linalg.norm, [group.cost for group in conic.groups]
    cost = pairing(costs, at.X) + conic.free_cost @ at.free
    primal, dual = cost + at.y @ (form.softness * at.y) / 2, form.dual_objective(at.y)
    size = form.rhs_size
    scale = max(form.estimate_gap_scale(value, size) for value in (primal, dual))
    gap = max(abs(primal - dual), pairing(at.X, at.Z), abs(at.y @ residuals.rows)) / scale
    dual_miss = np.sqrt(pairing(residuals.slack, residuals.slack)) + norm(residuals.free)
    gain = form.rhs @ at.y
    miss = float(max(norm(residuals.rows) / size, dual_miss))
    return _Measures(
        error=max(miss, float(gap)),
        absolute_error=max(miss, float(gap * scale / size)),
        infeasibility=(1 + dual_miss) * size / gain if gain > 0 else np.inf,
        unboundedness=(
            (norm(form.rhs - residuals.rows - form.softness * at.y) + size) / -cost
            if cost < 0
            else np.inf
        ),
    )


def _advance(conic: Conic, iterate: _Iterate, residuals: Residuals, settings: Settings) -> _Iterate:
    at = iterate.variables
    W = [adjoint(root) @ root for root in iterate.z_roots]
    system = NewtonSystem(conic, at, W, residuals)

    def step_lengths(direction: Variables, caution: float) -> tuple[float, float]:
        primal = min(1.0, caution * longest_step(iterate.x_roots, direction.X, settings.rng))
        dual = min(1.0, caution * longest_step(iterate.z_roots, direction.Z, settings.rng))
        # A square ties its row's residual to its multiplier, so both must move together.
        return (min(primal, dual),) * 2 if conic.form.soft.any() else (primal, dual)

    predictor = system.direction(None)
    lengths = step_lengths(predictor, 1.0)
    reached, gap = at.moved(predictor, *lengths), pairing(at.X, at.Z)
    shrinkage = max(pairing(reached.X, reached.Z), 0.0) / gap if gap else 0.0
    centring = min(1.0, shrinkage ** max(1.0, 3 * min(lengths) ** 2))
    mu = centring * gap / max(sum(X.shape[0] * X.shape[1] for X in at.X), 1)
    parts = zip(W, predictor.X, predictor.Z, strict=True)
    targets = [mu * w - dX @ dZ @ w for w, dX, dZ in parts]
    # An error in the rows is harmless if it shows neither in the residual nor in the gap.
    norm = np.linalg.norm
    harmless = min(0.1 * settings.tol * norm(conic.form.rhs), gap / (1 + norm(at.y)))
    corrector = system.direction(targets, 0.01 * float(max(norm(residuals.rows), harmless)))
    primal, dual = step_lengths(corrector, 0.9 + 0.09 * min(lengths))
    # Lanczos may overestimate a step, and rounding may spoil one.
    for shrink in (1.0, 0.8, 0.5):
        try:
            return _Iterate.at(at.moved(corrector, shrink * primal, shrink * dual))
        except np.linalg.LinAlgError:
            continue
    return _Iterate.at(at.moved(corrector, 0.1 * primal, 0.1 * dual))


def _point(conic: Conic, at: Variables) -> Point:
    form = conic.form
    scalars, n_bounded = np.zeros(len(form.free)), int((~form.free).sum())
    scalars[form.free] = conic.free_basis @ at.free
    if n_bounded:
        scalars[~form.free] = at.X[-1].ravel()[:n_bounded]
    factors = [factor for X in at.X if X.shape[1] > 1 for factor in np.linalg.cholesky(X)]
    return Point(join_factors(factors), scalars)
