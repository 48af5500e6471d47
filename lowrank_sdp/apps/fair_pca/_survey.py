"""The first pass of a matrix-free fit: means, traces, and the precision that the data allow."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite

from lowrank_sdp.apps.fair_pca._covariances import Implicit
from lowrank_sdp.apps.fair_pca._groups import Groups
from lowrank_sdp.apps.fair_pca._moments import (
    Center,
    centres,
    require_sane,
    shifted_sparse,
    take_rows,
)
from lowrank_sdp.apps.fair_pca._samples import Samples, Workers, chunk_slices
from lowrank_sdp.arrays import Array

# Limits on ‖centre‖² over the variance, for centring after a product and not before it.
_SINGLE_OFFSET, _DOUBLE_OFFSET = 1e2, 1e6
_SINGLE_RANGE = 1e20  # of variances whose sums single precision holds safely


class _Survey(NamedTuple):
    """One pass over the data, about a point near each group's mean."""

    shifts: Array
    sums: Array  # of share·(x − shift)
    squares: Array  # of share·‖x − shift‖²
    single: Array | None  # those x − shift in single precision, group after group


def implicit_stages(
    X: Any, groups: Groups, center: Center, workers: Workers
) -> tuple[list[Implicit], Array]:
    """The matrices, preceded if that is faster by the same in single precision; and the means."""
    if sp.issparse(X):
        assert_all_finite(X, input_name="X")
        X, shift = shifted_sparse(X, groups.shares)
        survey = _survey_sparse(X, shift, groups)
    else:
        shift, survey = np.zeros(1), _survey_dense(X, groups, workers)
    with np.errstate(over="ignore", invalid="ignore"):
        means = survey.shifts + survey.sums
        middles = centres(means, groups.totals, center)
        spreads = np.maximum(survey.squares - (survey.sums**2).sum(axis=1), 0.0)
        traces = spreads + ((means - middles) ** 2).sum(axis=1)
    require_sane(X, traces)
    offset = (middles**2).sum(axis=1).max() / (traces.max() or 1.0)
    samples = Samples(X, groups.codes, groups.shares, middles - shift, workers)
    if sp.issparse(X):
        return [Implicit(samples, groups.members, traces)], means
    exact = Implicit(replace(samples, subtracts=offset > _DOUBLE_OFFSET), groups.members, traces)
    if not 1 / _SINGLE_RANGE < traces.max() < _SINGLE_RANGE:
        return [exact], means
    if survey.single is None:
        single = replace(samples, dtype=np.float32, subtracts=offset > _SINGLE_OFFSET)
        return [replace(exact, samples=single), exact], means
    ordering = np.concatenate(groups.members)
    codes, shares = groups.codes[ordering], groups.shares[ordering]
    single = Samples(
        survey.single, codes, shares, middles - survey.shifts, workers, dtype=np.float32
    )
    members = np.split(np.arange(len(X)), np.cumsum(groups.sizes)[:-1])
    return [Implicit(single, members, traces), exact], means


def _survey_sparse(X: Any, shift: Array, groups: Groups) -> _Survey:
    rows = np.arange(X.shape[0])
    averaging = sp.csr_array((groups.shares, (groups.codes, rows)))
    sums = (averaging @ X).toarray()
    squares = averaging @ X.multiply(X).sum(axis=1)
    return _Survey(np.broadcast_to(shift, sums.shape), sums, squares, None)


def _survey_dense(X: Array, groups: Groups, workers: Workers) -> _Survey:
    order, shares = X.shape[1], groups.shares
    # The copy may take half the memory of the input.
    single = np.empty(X.shape, np.float32) if X.itemsize >= 8 else None

    def survey_group(rows: Array, first: int) -> tuple[Array, Array, float]:
        with np.errstate(over="ignore", invalid="ignore"):
            shift = take_rows(X, rows[:: len(rows) // 16 + 1]).mean(axis=0, dtype=float)

        def survey_chunk(part: slice) -> Array:
            chunk, own = take_rows(X, rows[part]).astype(float, copy=False), shares[rows[part]]
            with np.errstate(over="ignore", invalid="ignore"):
                chunk -= shift
                if single is not None:
                    single[first + part.start : first + part.stop] = chunk
                return np.append(own @ chunk, own @ np.vecdot(chunk, chunk))

        total = workers.total(survey_chunk, chunk_slices(len(rows), 32 * order))
        return shift, total[:-1], total[-1]

    firsts = np.cumsum(groups.sizes) - groups.sizes
    shifts, sums, squares = zip(*map(survey_group, groups.members, firsts), strict=True)
    return _Survey(np.array(shifts), np.array(sums), np.array(squares), single)
