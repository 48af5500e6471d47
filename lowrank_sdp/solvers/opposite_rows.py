"""An equality that is written as two inequalities.

Left so, it allows no strictly feasible point, and its two multipliers grow without end.
"""

from dataclasses import replace

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import gaussian
from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.solvers.engine import Candidate
from lowrank_sdp.solvers.presolve import Rewriting

_PROBES = 3
_PARALLEL = 1e-12


def opposites_to_equalities(form: Form) -> Rewriting:
    rows = np.flatnonzero(form.inequality)
    if len(rows) < 2:
        return Rewriting(form)
    first, second, ratio = _opposite_pairs(_fingerprints(form)[rows])
    if not len(first):
        return Rewriting(form)
    first, second = rows[first], rows[second]
    inequality, kept = form.inequality.copy(), np.delete(np.arange(form.n_rows), second)
    inequality[first] = False

    def restore(dual: Array) -> Array:
        restored = np.zeros(form.n_rows)
        restored[kept] = dual
        net = restored[first]
        restored[first], restored[second] = np.minimum(net, 0), np.minimum(-net, 0) / ratio
        return restored

    def carry(start: Candidate) -> Candidate:
        dual = start.dual.copy()
        dual[first] -= ratio * dual[second]
        return start._replace(dual=dual[kept])

    merged = replace(form, inequality=inequality).take_rows(kept)
    return Rewriting(merged, restore_dual=restore, carry=carry)


def _fingerprints(form: Form) -> Array:
    """Each row's value at some random points, less a random multiple of its right-hand side."""
    rng, prints = np.random.default_rng(0), []
    for _ in range(_PROBES):
        factor = gaussian(rng, (form.order, 1), form.is_complex)
        values = form.values(Point(factor, rng.standard_normal(len(form.free))))
        prints.append(values[:-1] - rng.standard_normal() * form.rhs)
    return np.transpose(prints)


def _opposite_pairs(prints: Array) -> tuple[Array, Array, Array]:
    """Disjoint pairs of rows, of which the second is −ratio times the first; and each ratio."""
    lengths = np.linalg.norm(prints, axis=1)
    units = prints / np.where(lengths, lengths, np.nan)[:, None]
    order = np.argsort(np.abs(units[:, 0]))
    is_pair = np.abs(units[order[:-1]] + units[order[1:]]).max(axis=1) <= _PARALLEL
    is_pair[1:] &= ~is_pair[:-1]
    first, second = order[:-1][is_pair], order[1:][is_pair]
    return first, second, lengths[second] / lengths[first]
