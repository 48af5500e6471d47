"""Equalities that repeat or contradict others, which would make the Newton system singular."""

import numpy as np
import scipy.linalg as la

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.form import Form
from lowrank_sdp.solvers.interior_point.newton import Conic

_DEPENDENT = 1e-13  # the squared distance of a unit row from the span of others


def independent_rows(conic: Conic) -> tuple[Array, Array]:
    """A largest independent set of rows, and weights with Σ yₖ·Aₖ = 0 that have b·y > 0 if the
    other rows contradict it."""
    form = conic.form
    if _each_row_has_its_own_entry(form):
        return np.arange(form.n_rows), np.zeros(form.n_rows)
    identities = conic.identities()
    gram = conic.schur(identities, identities) + conic.free_columns @ conic.free_columns.T
    np.fill_diagonal(gram, np.where(form.soft, gram.diagonal() + 1, gram.diagonal()))
    factor, pivots, rank, _ = la.lapack.dpstrf(gram.T, tol=_DEPENDENT, lower=True)
    rank *= gram.diagonal().max() > _DEPENDENT  # LAPACK takes the first pivot untested
    kept, implied = np.split(pivots - 1, [rank])
    # Each implied row is this combination of the kept ones.
    combinations = la.solve_triangular(
        factor[:rank, :rank], factor[rank:, :rank].T, trans="T", lower=True, check_finite=False
    )
    weights = np.zeros(form.n_rows)
    weights[implied] = form.rhs[implied] - form.rhs[kept] @ combinations
    weights[kept] = -combinations @ weights[implied]
    return np.sort(kept), weights


def _each_row_has_its_own_entry(form: Form) -> bool:
    """A quick proof of independence that most sparse problems allow."""
    has_own = ~form.equality
    if not form.matrices.terms:
        rows = form.matrices.pattern.by_position[:, :-1]
        own = rows.indptr[:-1][np.diff(rows.indptr) == 1]
        has_own[rows.indices[own[np.abs(rows.data[own]) > 1e-4]]] = True
    return bool(has_own.all())
