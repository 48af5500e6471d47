"""Rewritings of a problem. Each returns the new form with the way back for claims."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.diagonal_rows import variable_ceilings
from lowrank_sdp.model.form import Form, Point, join_factors
from lowrank_sdp.model.scaling import Scaling, equilibrate
from lowrank_sdp.model.stack import Entries, Stack
from lowrank_sdp.solvers.engine import Candidate, Claim, Engine, Infeasible, Settings, Unbounded


def _same(value: Array) -> Array:
    return value


class Rewriting(NamedTuple):
    form: Form
    restore_point: Callable[[Point, bool], Point] = lambda point, is_ray: point
    restore_dual: Callable[[Array], Array] = _same
    #: Carries a warm start forward; None where the rewriting cannot.
    carry: Callable[[Candidate], Candidate | None] = lambda start: start

    def then(self, step: Callable[[Form], "Rewriting"]) -> "Rewriting":
        following = step(self.form)
        return Rewriting(
            following.form,
            lambda point, is_ray: self.restore_point(
                following.restore_point(point, is_ray), is_ray
            ),
            lambda dual: self.restore_dual(following.restore_dual(dual)),
            lambda start: (carried := self.carry(start)) and following.carry(carried),
        )

    def run(self, engine: Engine, settings: Settings) -> Iterator[Claim]:
        """An engine's claims on the new form, as claims on the old one."""
        start = settings.start and self.carry(settings.start)
        for claim in engine(replace(settings, start=start)):
            if isinstance(claim, Infeasible):
                yield Infeasible(self.restore_dual(claim.dual))
            elif isinstance(claim, Unbounded):
                yield Unbounded(self.restore_point(claim.ray, True))
            else:
                point = self.restore_point(claim.point, False)
                yield Candidate(point, self.restore_dual(claim.dual))


def split_blocks(form: Form) -> Rewriting:
    """Indices that no matrix connects become blocks of their own, and lone indices scalars.

    The blocks come out in order of size. They share their factor's columns, which fills in the
    entries between them in a way that no row can see.
    """
    if any(terms.span == slice(0, form.order) for terms in form.matrices.terms):
        return Rewriting(form)
    labels, sizes = _components(form)
    if len(sizes) == 1 and sizes[0] > 1:
        return Rewriting(form)
    ordering = np.lexsort((labels, sizes[labels]))
    lone, joined = np.split(ordering, [np.count_nonzero(sizes == 1)])
    position = np.argsort(ordering) - len(lone)
    row, i, j, value = form.matrices.entries
    entries = Entries(row, position[i], position[j], value)
    scalars = entries.select(entries.i < 0)
    columns = sp.csr_array(
        (scalars.value.real, (scalars.row, scalars.i + len(lone))), (form.n_rows + 1, len(lone))
    )
    terms = tuple(t.moved(int(position[t.span.start]) - t.span.start) for t in form.matrices.terms)
    split = replace(
        form,
        matrices=Stack(form.n_rows + 1, len(joined), entries.select(entries.i >= 0), terms),
        linear=sp.hstack([form.linear, columns], format="csr"),
        block_sizes=tuple(np.sort(sizes[sizes > 1]).tolist()),
        free=np.append(form.free, np.zeros(len(lone), bool)),
    )

    def restore(point: Point, is_ray: bool) -> Point:
        rank = point.factor.shape[1]
        factor = np.zeros(
            (form.order, max(rank, 1)), np.result_type(form.matrices.dtype, point.factor)
        )
        factor[joined, :rank] = point.factor
        factor[lone, 0] = np.sqrt(point.scalars[len(form.free) :])
        return Point(factor, point.scalars[: len(form.free)])

    def carry(start: Candidate) -> Candidate:
        factor, scalars = start.point
        scalars = np.append(scalars, np.linalg.norm(factor[lone], axis=1) ** 2)
        return Candidate(Point(factor[joined], scalars), start.dual)

    return Rewriting(split, restore, carry=carry)


def _components(form: Form) -> tuple[Array, Array]:
    """Each index's component, and the components' sizes. Terms connect their whole block."""
    if not form.order:
        return np.zeros(0, int), np.zeros(0, int)
    _, labels = connected_components(form.matrices.pattern.template, connection="strong")
    for terms in form.matrices.terms:
        labels[terms.span] = labels[terms.span.start]
    _, labels, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return labels, sizes


def slacks_to_inequalities(form: Form) -> Rewriting:
    """A non-negative scalar that appears in one equality and nowhere else is that row's slack."""
    if not len(form.free):
        return Rewriting(form)
    columns = form.linear.tocsc()
    single = np.flatnonzero((np.diff(columns.indptr) == 1) & ~form.free)
    rows, first = np.unique(columns.indices[columns.indptr[single]], return_index=True)
    coefficients = columns.data[columns.indptr[single[first]]]
    is_slack = np.append(form.equality, False)[rows] & (coefficients != 0)
    rows, slacks, coefficients = rows[is_slack], single[first][is_slack], coefficients[is_slack]
    if not len(slacks):
        return Rewriting(form)
    kept = np.delete(np.arange(len(form.free)), slacks)
    signs, inequality = np.ones(form.n_rows + 1), form.inequality.copy()
    signs[rows], inequality[rows] = np.sign(coefficients), True
    without = replace(
        form, linear=form.linear[:, kept], free=form.free[kept], inequality=inequality
    )

    def restore(point: Point, is_ray: bool) -> Point:
        scalars = np.zeros(len(form.free))
        scalars[kept] = point.scalars
        room = (0.0 if is_ray else form.rhs[rows]) - without.values(point)[rows]
        scalars[slacks] = np.maximum(room / coefficients, 0.0)
        return Point(point.factor, scalars)

    def carry(start: Candidate) -> Candidate:
        point = Point(start.point.factor, start.point.scalars[kept])
        return Candidate(point, start.dual * signs[:-1])

    oriented = without.scaled(signs, np.ones(form.order), np.ones(len(kept)))
    return Rewriting(oriented, restore, lambda dual: dual * signs[:-1], carry)


def scalars_into_matrix(form: Form) -> Rewriting:
    """Each scalar becomes a diagonal entry of X, and a free one the difference of two."""
    if not len(form.free):
        return Rewriting(form)
    n, p = form.order, len(form.free)
    columns = sp.hstack([form.linear, -form.linear[:, form.free]], format="coo")
    index, added = columns.col.astype(np.int64), columns.shape[1]
    diagonal = Stack(form.n_rows + 1, added, Entries(columns.row, index, index, columns.data))
    parts = [(0, 0, form.matrices), (0, n, diagonal)]
    merged = replace(
        form,
        matrices=Stack.assembled(form.n_rows + 1, n + added, parts),
        linear=form.linear[:, :0],
        block_sizes=(*form.block_sizes, added),
        free=form.free[:0],
    )

    def restore(point: Point, is_ray: bool) -> Point:
        scalars, negative = np.split(np.linalg.norm(point.factor[n:], axis=1) ** 2, [p])
        scalars[form.free] -= negative
        return Point(point.factor[:n], scalars)

    def carry(start: Candidate) -> Candidate:
        factor, scalars = start.point
        roots = np.sqrt(np.maximum(np.append(scalars, -scalars[form.free]), 0))
        return Candidate(Point(join_factors([factor, roots[:, None]]), scalars[:0]), start.dual)

    return Rewriting(merged, restore, carry=carry)


def as_real(form: Form) -> Rewriting:
    """Each Hermitian matrix becomes [[Re, −Im], [Im, Re]]. A real X of twice the order, with the
    factor [F; G], then has the same values as the Hermitian one with the factor F + i·G."""
    if not form.is_complex:
        return Rewriting(form)
    first = np.arange(form.order) + form.block_starts[form.block_of_index]
    second = first + np.array(form.block_sizes)[form.block_of_index]
    row, i, j, value = form.matrices.listed()
    quarters = [(first, first, 1), (second, second, 1), (second, first, -1j), (first, second, 1j)]
    entries = Entries.joined(
        [Entries(row, left[i], right[j], (phase * value).real) for left, right, phase in quarters]
    )
    stack = Stack(form.n_rows + 1, 2 * form.order, entries.select(entries.value != 0))
    return Rewriting(
        replace(form, matrices=stack, block_sizes=tuple(2 * n for n in form.block_sizes)),
        lambda point, is_ray: point._replace(
            factor=point.factor[first] + 1j * point.factor[second]
        ),
        carry=lambda start: None,
    )


def rescale(scaling: Scaling) -> Rewriting:
    return Rewriting(
        scaling.form,
        lambda point, is_ray: scaling.unscale(point),
        scaling.unscale_dual,
        lambda start: Candidate(scaling.scale(start.point), scaling.scale_dual(start.dual)),
    )


def with_trace_as_cost(form: Form) -> Form:
    """For a problem with no objective: any point will do, but engines must not drift away."""
    m, index = form.n_rows, np.arange(form.order)
    bounded = (~form.free).astype(float)
    weight = 1 / np.sqrt(max(form.order + bounded.sum(), 1))
    trace = Stack(1, form.order, Entries(0 * index, index, index, np.full(form.order, weight)))
    parts = [(0, 0, form.matrices.take(np.arange(m))), (m, 0, trace)]
    linear = sp.vstack([form.linear[:m], sp.csr_array(weight * bounded[None])], format="csr")
    return replace(form, matrices=Stack.assembled(m + 1, form.order, parts), linear=linear)


def keep_rows(form: Form, rows: Array) -> Rewriting:
    """Leave out the other rows, which these imply."""

    def restore(dual: Array) -> Array:
        restored = np.zeros(form.n_rows)
        restored[rows] = dual
        return restored

    return Rewriting(
        form.take_rows(rows),
        restore_dual=restore,
        carry=lambda start: start._replace(dual=start.dual[rows]),
    )


def trace_into_fantope(form: Form) -> Rewriting:
    """If one row fixes a weighted trace, units in which it says tr X = 1, so that X ≼ I too.

    A mere limit on the trace will not do: it may be far above the optimum's.
    """
    is_trace = np.bincount(form.matrices.entries.row, minlength=form.n_rows + 1) == form.order
    is_trace[form.linear_entries.row] = False
    is_trace = is_trace[:-1] & ~form.soft & ~form.inequality
    if not (form.order and is_trace.any()):
        return Rewriting(form)
    limit, row = (part[: form.order] for part in variable_ceilings(form, is_trace))
    if row.min() < 0 or np.ptp(row) or limit.min() <= 0:
        return Rewriting(form)
    units = np.sqrt(limit)
    shrunk = form.scaled(np.ones(form.n_rows + 1), units, np.ones(len(form.free)))
    scaling = equilibrate(replace(shrunk, below_identity=True))
    return rescale(replace(scaling, diagonal=units * scaling.diagonal))


def lift_below_identity(form: Form) -> Rewriting:
    """X ≼ I becomes X + Z = I with Z ≽ 0: a row for each coordinate of each block."""
    if not form.below_identity:
        return Rewriting(form)
    pairs = [span.start + np.array(np.triu_indices(span.stop - span.start)) for span in form.spans]
    i, j = np.hstack([np.zeros((2, 0), int), *pairs])
    value = np.where(i == j, 1.0, np.sqrt(0.5))
    if form.is_complex:
        off = i != j
        i, j, value = np.r_[i, i[off]], np.r_[j, j[off]], np.r_[value, 1j * value[off]]
    count, m = len(i), form.n_rows
    sums = Stack(count, form.order, Entries(np.arange(count), i, j, value).mirrored())
    parts = [(0, 0, form.matrices), (m + 1, 0, sums), (m + 1, form.order, sums)]
    cost_last = np.append(np.delete(np.arange(m + 1 + count), m), m)
    linear = sp.vstack([form.linear, sp.csr_array((count, len(form.free)))], format="csr")
    lifted = replace(
        form,
        matrices=Stack.assembled(m + 1 + count, 2 * form.order, parts).take(cost_last),
        linear=linear[cost_last],
        rhs=np.append(form.rhs, i == j),
        inequality=np.append(form.inequality, np.zeros(count, bool)),
        softness=np.append(form.softness, np.zeros(count)),
        block_sizes=2 * form.block_sizes,
        below_identity=False,
    )
    return Rewriting(
        lifted,
        lambda point, is_ray: Point(point.factor[: form.order] * (not is_ray), point.scalars),
        lambda dual: dual[:m],
        lambda start: None,
    )
