"""Which engines `solve` runs, and in what order: the cheapest by its own estimate goes first."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile

import numpy as np

from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.form import Form
from lowrank_sdp.progress import Deadline
from lowrank_sdp.solvers import external, fantope, interior_point
from lowrank_sdp.solvers.engine import Candidate, Claim, Engine, Infeasible, Settings
from lowrank_sdp.solvers.factored import augmented, fixed_diagonal
from lowrank_sdp.solvers.factored.structure import Structure
from lowrank_sdp.solvers.opposite_rows import opposites_to_equalities
from lowrank_sdp.solvers.presolve import (
    Rewriting,
    lift_below_identity,
    scalars_into_matrix,
    slacks_to_inequalities,
    split_blocks,
    trace_into_fantope,
)

Attempt = tuple[str, Engine]

_NATIVE = ("fixed_diagonal", "augmented_lagrangian", "interior_point", "fantope")
METHODS = ("auto", *_NATIVE, *external.LIBRARIES)

# An engine that may crawl gets this share of the time of the surer one.
_TRIAL_SHARE = 0.5
_SECOND_CHANCE = 2.0  # or this share, after that one has stalled
_MOMENT = 0.02  # seconds; too short to be worth a second estimate
_INTERRUPTIBLE = 5.0  # a longer run has iterations so long that it would overshoot a time limit
_NUMPY_SECONDS = 5e-3  # the least that an engine on numpy takes, however tiny the problem
_TINY_ORDER = 100  # no problem of higher order is worth asking whether Clarabel beats that
_SCS_ITERATIONS = 300  # where SCS does well
_FANTOPE_STEPS = 400  # where Newton's method does well
_SCALARS_SLOW_DOWN = 20  # the factored engine, where most of its variables are scalars
_TINY_LIFTED_ORDER = 8  # up to here Clarabel on X + Z = I beats Newton's method on numpy
_MAX_TRACE_ORDER = 2000  # beyond it, close eigenvalues can make a growing subspace crawl
_BYTES_PER_LIFTED_ENTRY = 800.0  # measured, with the solver's copies
_MAX_LIFTED_ORDER = 300  # X + Z = I has order²/2 rows, so beyond this it is a last resort


def plan(form: Form, method: str, deadline: Deadline) -> Iterator[Attempt]:
    """Lazily, so that nothing is prepared for an engine that is not needed."""
    if not (form.order or len(form.free)):
        yield "presolve", partial(_solve_without_variables, form)
        return
    merged = opposites_to_equalities(form)
    for name, engine in _attempts(_Engines(merged.form, deadline), method):
        yield name, partial(merged.run, engine)


def _solve_without_variables(form: Form, settings: Settings) -> Iterator[Claim]:
    """Every constraint compares 0 with its right-hand side."""
    yield Candidate(form.origin(), form.compute_origin_multipliers())
    yield Infeasible(-form.violations(np.zeros(form.n_rows + 1)))


def estimate_interior_point_seconds(form: Form) -> float:
    return _Engines(form, Deadline()).interior_seconds


def _attempts(engines: "_Engines", method: str) -> Iterator[Attempt]:
    if method == "auto":
        yield from engines.cheapest_first()
    elif method in external.LIBRARIES:
        yield engines.library(method)
        yield method, engines.rays
    else:
        yield getattr(engines, method)()


def _limited(engine: Engine, max_iter: int | None) -> Engine:
    """Stopped after ``max_iter`` iterations, unless the user has set a number."""
    return lambda settings: engine(replace(settings, max_iter=settings.max_iter or max_iter))


class _Engines:
    def __init__(self, form: Form, deadline: Deadline) -> None:
        self.form, self.deadline = form, deadline

    def cheapest_first(self) -> Iterator[Attempt]:
        form = self.form
        if form.below_identity:
            if form.order <= _TINY_LIFTED_ORDER and form.n_rows > 2 and not form.is_complex:
                yield self.library("clarabel")
            if self.fantope_seconds < np.inf:
                yield self.fantope()
                if form.order > _MAX_LIFTED_ORDER:
                    return
        elif form.order <= _TINY_ORDER and external.clarabel_seconds(form) < _NUMPY_SECONDS:
            yield "clarabel", partial(external.claims, "clarabel", form)
            yield from self._native_in_turn()
            return
        elif self.factored[1].is_only_fixed:
            yield self.fixed_diagonal()
        elif form.order <= _MAX_TRACE_ORDER and self._is_fantope_fastest():
            yield self.fantope(_FANTOPE_STEPS)
        yield from self._libraries_if_faster()
        yield from self._native_in_turn()

    def _is_fantope_fastest(self) -> bool:
        seconds = self.fantope_seconds
        return seconds < np.inf and seconds < min(self.interior_seconds, self.factored_seconds)

    def _libraries_if_faster(self) -> Iterator[Attempt]:
        """Clarabel suits small and second-order cones, and SCS a row for every entry."""
        clarabel_seconds = external.clarabel_seconds(self.split.form)
        sure_seconds = min(self.interior_seconds, clarabel_seconds)
        if sure_seconds > _MOMENT:
            rival = min(sure_seconds, self.factored_seconds)
            step = external.scs_iteration_seconds(self.split.form)
            if _SCS_ITERATIONS * step < rival:
                allowance = min(_TRIAL_SHARE * sure_seconds, _SECOND_CHANCE * self.factored_seconds)
                yield self.library("scs", int(max(allowance / step, 1.5 * _SCS_ITERATIONS)))
        if clarabel_seconds < min(self.interior_seconds, _INTERRUPTIBLE):
            yield self.library("clarabel")

    def _native_in_turn(self) -> Iterator[Attempt]:
        sure_seconds = self.interior_seconds
        factored_first = sure_seconds > _MOMENT and self.factored_seconds < sure_seconds
        if factored_first:
            yield self.augmented_lagrangian(_TRIAL_SHARE * sure_seconds)
        if sure_seconds < np.inf:
            yield self.interior_point()
        if not factored_first:
            yield self.augmented_lagrangian(_SECOND_CHANCE * sure_seconds)

    @cached_property
    def interior_seconds(self) -> float:
        seconds = interior_point.estimated_seconds(self.split.form)
        return np.inf if seconds > max(3 * self.deadline.remaining, _INTERRUPTIBLE) else seconds

    @cached_property
    def factored_seconds(self) -> float:
        structure = self.factored[1]
        is_mostly_scalars = structure.form.order > 2 * self.split.form.order
        return augmented.estimated_seconds(structure) * _SCALARS_SLOW_DOWN**is_mostly_scalars

    @cached_property
    def fantope_seconds(self) -> float:
        return fantope.estimated_seconds(self.capped.form)

    def rays(self, settings: Settings) -> Iterator[Claim]:
        """A library's ray is often too rough for a proof. These are the native engines'."""
        for _, engine in self._native_in_turn():
            yield from takewhile(lambda claim: not isinstance(claim, Candidate), engine(settings))

    def library(self, name: str, max_iter: int | None = None) -> Attempt:
        engine = _limited(partial(external.claims, name, self.split.form), max_iter)
        return name, partial(self.split.run, engine)

    @cached_property
    def split(self) -> Rewriting:
        if self.form.below_identity:
            needed = _BYTES_PER_LIFTED_ENTRY * sum(size**2 for size in self.form.block_sizes)
            require_memory(needed, "below_identity with this many rows")
        return lift_below_identity(self.form).then(split_blocks)

    @cached_property
    def capped(self) -> Rewriting:
        if self.form.below_identity:
            return Rewriting(self.form)
        return trace_into_fantope(self.form)

    @cached_property
    def factored(self) -> tuple[Rewriting, Structure]:
        form = self.form
        if not (len(form.free) or form.below_identity) and (found := Structure.of(form)).fixed:
            return Rewriting(form), found
        rewriting = self.split.then(slacks_to_inequalities).then(scalars_into_matrix)
        return rewriting, Structure.of(rewriting.form)

    def fixed_diagonal(self) -> Attempt:
        rewriting, structure = self.factored
        if not structure.is_only_fixed:
            raise ValueError(
                "method='fixed_diagonal' needs a problem whose rows fix the diagonal, or the "
                "diagonal blocks, to positive values, and nothing else."
            )
        return "fixed_diagonal", partial(rewriting.run, partial(fixed_diagonal.claims, structure))

    def augmented_lagrangian(self, allowance: float = np.inf) -> Attempt:
        rewriting, structure = self.factored
        engine = partial(augmented.claims, structure, allowance=allowance)
        return "augmented_lagrangian", partial(rewriting.run, engine)

    def fantope(self, max_iter: int | None = None) -> Attempt:
        if self.fantope_seconds == np.inf:
            raise ValueError("method='fantope' needs few rows, and below_identity or a set trace.")
        engine = _limited(partial(fantope.claims, self.capped.form), max_iter)
        return "fantope", partial(self.capped.run, engine)

    def interior_point(self) -> Attempt:
        if interior_point.estimated_seconds(self.split.form) == np.inf:
            raise ValueError(
                "method='interior_point' would need more than half of this machine's memory "
                "for this problem. Use the default method."
            )
        return "interior_point", partial(
            self.split.run, partial(interior_point.claims, self.split.form)
        )
