"""The augmented Lagrangian method on the factor, with Newton steps and a rank that adapts."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.form import ZERO_OBJECTIVE_FRACTION, Point
from lowrank_sdp.model.ray_verification import RAY_TOLERANCE
from lowrank_sdp.solvers.engine import Candidate, Claim, Infeasible, Settings, Unbounded
from lowrank_sdp.solvers.factored.lagrangian import Lagrangian
from lowrank_sdp.solvers.factored.search import Errors, Search, starting_rank
from lowrank_sdp.solvers.factored.structure import Structure
from lowrank_sdp.solvers.factored.trust_region import TrustRegion

_USUAL_PRODUCTS = 1500
_CALL_SECONDS = 2e-4  # what numpy costs a product, however small
_OVERHEAD_PRODUCTS = 30  # what the rest of an iteration costs
_RUNAWAY = 100  # a cost this many times the size of the data suggests a ray
_NEWTON_STEPS = 10
_FLOOR_DECREASE = 10
_PRODUCTS_PER_STEP = 100
_PATIENCE = 60  # updates of the multipliers without a better point
_INNER_SHARE = 0.3  # of the primal error: how far each minimisation is taken
_IMBALANCE = 3.0  # between the primal and the gradient's error, at which the penalty changes


def product_seconds(structure: Structure, rank: int) -> float:
    """An estimate of the time of one product with the Hessian."""
    form = structure.form
    stack, width = form.matrices, 4 if form.is_complex else 1
    sparse = 3 * rank * min(len(stack.pattern.i), form.order**2 / 8) + 4 * len(stack.entries.row)
    dense = sum(terms.operations(rank) for terms in stack.terms)
    return _CALL_SECONDS + width * (2e-10 * (sparse + 40 * form.order * rank) + 1e-10 * dense)


def estimated_seconds(structure: Structure) -> float:
    form = structure.form
    rank = starting_rank(form.order, form.n_rows, form.is_complex)
    return _USUAL_PRODUCTS * product_seconds(structure, rank)


def claims(structure: Structure, settings: Settings, allowance: float = np.inf) -> Iterator[Claim]:
    """Gives up after an estimated ``allowance`` of seconds, so that another engine can try."""
    search = Search(Lagrangian(structure), settings)
    # A small objective is approached in stages, since a tight inner tolerance would stall.
    search.gap_scale_floor = ZERO_OBJECTIVE_FRACTION * search.size
    region = TrustRegion(np.sqrt(search.trace) / 4, settings.deadline)
    target, wanted, spent = 0.5 * settings.tol, 0.1, 0.0
    best, record, last_record = search.candidate(), np.inf, 0
    suspect_cost, earned = -_RUNAWAY * search.size, allowance * _earned_share(np.inf)
    for iteration in count(1):
        region.products = _OVERHEAD_PRODUCTS
        seconds = product_seconds(structure, search.rank)
        _minimise(search, region, wanted, (earned - spent) / seconds)
        spent += region.products * seconds
        errors, descents = _examine(search, target)
        error = max(errors)
        settings.progress.advance(method="augmented_lagrangian", error=error, rank=str(search.rank))
        if error < record:
            last_record = iteration if error < 0.9 * record else last_record
            best, record = search.candidate(), error
        if error <= target:
            yield best
            target, record = _tighten_target(search, target, error), np.inf
        if search.local.values[-1] < suspect_cost and not structure.fixed and allowance == np.inf:
            suspect_cost = 10 * search.local.values[-1]
            yield Unbounded(_nearest_ray(search))
        # With a cost of norm one, no feasible point near this one has so high an objective.
        if search.form.dual_objective(dual := search.candidate().dual) > 4 * search.trace:
            yield Infeasible(dual)
        is_stalled = iteration - last_record > _PATIENCE or error < 1e-14
        earned = max(earned, allowance * _earned_share(error))
        is_over = iteration == settings.max_iter or settings.deadline.expired
        if is_stalled or spent > earned or is_over or search.trace > 1e14 * search.size:
            break
        _update_multipliers(search, errors)
        search.change_rank(descents)
        wanted = _INNER_SHARE * max(min(errors.primal, 0.3), 0.3 * target)
    yield best


def _tighten_target(search: Search, target: float, error: float) -> float:
    """After the verifier has rejected a point with this estimated error."""
    if search.gap_scale == search.gap_scale_floor:
        search.gap_scale_floor /= _FLOOR_DECREASE
        return target
    search.look_harder()
    return 0.5 * error


def _earned_share(error: float) -> float:
    """Of the allowance. Each digit gained makes it likelier that going on beats starting afresh."""
    return float(np.clip(0.25 - 0.5 * np.log10(np.clip(error, 1e-300, 1.0)), 0.25, 3.0))


def _examine(search: Search, target: float) -> tuple[Errors, Array]:
    """The errors, and the slack's eigenvectors that are negative by more than the noise."""
    values, vectors = search.lowest_slack()
    deficits, gradient = -values / search.deficit_for(1.0), search.gradient_error()
    errors = Errors(search.primal_error(), gradient, max(deficits.max(), search.error_in_span()))
    return errors, vectors[:, deficits > max(gradient, 0.3 * target)]


def _minimise(search: Search, region: TrustRegion, error: float, products: float) -> None:
    jacobi = search.local.jacobi()
    region.radius = max(region.radius, 1e-3 * np.sqrt(search.trace))
    for _ in range(_NEWTON_STEPS):
        enough = search.gradient_for(error)
        search.local = region.step(search.local, jacobi, 0.7 * enough, _PRODUCTS_PER_STEP)
        is_spent = region.products > products or search.settings.deadline.expired
        if is_spent or search.gradient_error() <= error:
            break


def _update_multipliers(search: Search, errors: Errors) -> None:
    """A larger penalty speeds the multipliers up and the Newton steps down: keep them level."""
    lagrangian = search.lagrangian
    lagrangian.dual, lagrangian.null_dual = search.local.dual, search.local.null_dual
    if errors.primal > _IMBALANCE * errors.gradient:
        lagrangian.penalty *= 2
    elif errors.primal < errors.gradient / _IMBALANCE:
        lagrangian.penalty /= 2


def _nearest_ray(search: Search) -> Point:
    """The point, scaled down and moved to where every row is zero."""
    form, point = search.form, search.candidate().point
    homogeneous = replace(form.with_cost_times(0), rhs=0 * form.rhs, softness=0 * form.softness)
    start = Candidate(point._replace(factor=point.factor / np.sqrt(search.trace)), 0 * form.rhs)
    nearby = Search(Lagrangian(Structure.of(homogeneous)), replace(search.settings, start=start))
    _minimise(nearby, TrustRegion(0.1, search.settings.deadline), RAY_TOLERANCE / 100, np.inf)
    return nearby.candidate().point
