"""Each group's weight, mean and scatter: all that a fit needs to know of its rows."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite, check_array

from lowrank_sdp.apps.fair_pca._blocks import summed_over_blocks
from lowrank_sdp.apps.fair_pca._groups import Categories, Groups, grouped, regrouped
from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.chunked import is_chunked, stand_in
from lowrank_sdp.linalg.parallel import thread_count, thread_map
from lowrank_sdp.linalg.threads import blas_threads, one_blas_thread
from lowrank_sdp.memory import require_memory

#: "global", "group", False, or the point to centre on.
Center: TypeAlias = Literal["global", "group", False] | Array

#: Integers stay as they are, and the sums that a fit needs anyway show NaN and infinity.
INPUT_RULES: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": "numeric",
    "ensure_all_finite": False,
}

_CHUNK_ENTRIES = 50_000  # stays in the cache
_LEAST_CHUNK_ROWS = 1024  # fewer would spend the time on adding up scatters
_WIDE = 256  # with fewer columns BLAS cannot share a product, so threads share the rows,
_STRIPE_ENTRIES = 2**20  # this many numbers or more each
_NEAR = 0.98  # a mean with this share of the second moment cancels less than two digits
_FEATURE_NEAR = 0.995  # the same limit for a single feature
_EXTREME = 1e120  # the solver squares variances


@dataclass(frozen=True)
class GroupMoments:
    """The statistics of some rows, by group. Those of separate chunks add up with ``+``.

    Examples
    --------
    >>> import numpy as np
    >>> X, sex = np.arange(12.0).reshape(6, 2), np.array(list("fmfmfm"))
    >>> total = GroupMoments.of(X[:3], sex[:3]) + GroupMoments.of(X[3:], sex[3:])
    >>> total.labels, total.means.tolist()
    (['f', 'm'], [[4.0, 5.0], [6.0, 7.0]])
    """

    labels: list[Any]
    sizes: Array  # rows
    totals: Array  # weights
    means: Array
    scatters: Array  # Σ weight·(x − mean)·(x − mean)ᵀ
    categories: Categories = (None,)

    @staticmethod
    def of(X: Any, sensitive_features: Any = None, sample_weight: Any = None) -> "GroupMoments":
        """From the arguments of `FairPCA.fit`. Of Dask data, each worker reads its own blocks."""
        if is_chunked(X):
            _require_room(1, stand_in(X).shape[1])
            return summed_over_blocks(GroupMoments.of, X, sensitive_features, sample_weight)
        return moments_of(
            *grouped(check_array(X, **INPUT_RULES), sensitive_features, sample_weight)
        )

    def __add__(self, other: "GroupMoments") -> "GroupMoments":
        """The update of Chan, Golub and LeVeque, which loses nothing to a large mean."""
        if (order := self.means.shape[1]) != other.means.shape[1]:
            raise ValueError(f"One chunk has {order} features, another {other.means.shape[1]}.")
        union = regrouped(self.labels + other.labels, self.categories, other.categories)
        count, places = len(union.labels), np.split(union.codes, [len(self.labels)])
        sizes, totals = np.zeros(count, int), np.zeros(count)
        means, scatters = np.zeros((count, order)), _zero_scatters(count, order)
        for part, targets in zip((self, other), places, strict=True):
            for source, k in enumerate(targets):
                move = part.means[source] - means[k]
                share = part.totals[source] / (totals[k] + part.totals[source])
                scatters[k] += part.scatters[source] + np.outer(share * totals[k] * move, move)
                means[k] += share * move
                totals[k] += part.totals[source]
                sizes[k] += part.sizes[source]
        return GroupMoments(union.labels, sizes, totals, means, scatters, union.categories)

    def second_moments(self, center: Center) -> Array:
        """The matrices Bₖ: each group's mean of (x − c)·(x − c)ᵀ, with c its centre."""
        offsets = self.means - centres(self.means, self.totals, center)
        matrices = self.scatters / self.totals[:, None, None]
        for matrix, offset in zip(matrices, offsets, strict=True):
            matrix += np.outer(offset, offset)
        return matrices


def centres(means: Array, totals: Array, center: Center) -> Array:
    """The point that each group is measured from."""
    if isinstance(center, np.ndarray):
        return np.broadcast_to(center, means.shape)
    if center == "group":
        return means
    return np.broadcast_to(pooled_mean(means, totals) if center else 0.0, means.shape)


def pooled_mean(means: Array, totals: Array) -> Array:
    return means[0] + totals / totals.sum() @ (means - means[0])


def require_sane(X: Any, variances: Array) -> None:
    """Explain a total variance that is not finite, or too extreme to square."""
    largest = variances.max()
    if not (largest == 0 or 1 / _EXTREME < largest < _EXTREME):
        if X is not None:
            assert_all_finite(X, input_name="X")
        raise ValueError(
            f"X has a variance of {largest:.3g}, too extreme to work with. Rescale it."
        )


def take_rows(X: Array, rows: Array, room: Array | None = None) -> Array:
    """A copy of these rows; in the flat array ``room``, if one of the same type is given."""
    # np.take is faster, but would first copy all of an array that is not contiguous.
    if not X.flags.forc:
        return X[rows]
    out = None if room is None else room[: len(rows) * X.shape[1]]
    if X.flags.c_contiguous:
        return X.take(rows, 0, out if out is None else out.reshape(len(rows), -1), "clip")
    return X.T.take(rows, 1, out if out is None else out.reshape(-1, len(rows)), "clip").T


def threads_for(n_jobs: int | None) -> int:
    return blas_threads() if n_jobs is None else thread_count(n_jobs)


def moments_of(X: Any, groups: Groups, n_jobs: int | None = None) -> GroupMoments:
    count, order = len(groups.labels), X.shape[1]
    scatters, means = _zero_scatters(count, order), np.zeros((count, order))
    is_wide = order >= _WIDE
    threads = 1 if is_wide or X.shape[0] * order < _STRIPE_ENTRIES else threads_for(n_jobs)
    accumulate = (
        _accumulate_sparse if sp.issparse(X) else partial(_accumulate_dense, threads=threads)
    )
    with (
        np.errstate(over="ignore", invalid="ignore"),
        nullcontext() if is_wide else one_blas_thread(),
    ):
        for k, rows in enumerate(groups.members):
            weights = None if groups.weights is None else groups.weights[rows]
            shift, sums = accumulate(X, rows, weights, scatters[k])
            means[k] = shift + sums / groups.totals[k]
            scatters[k] -= np.outer(sums, sums / groups.totals[k])
        require_sane(X, np.einsum("kii->k", scatters) / groups.totals + (means**2).sum(axis=1))
    return GroupMoments(
        groups.labels, groups.sizes, groups.totals, means, scatters, groups.categories
    )


def _require_room(count: int, order: int) -> None:
    subject = f"A {order} × {order} covariance matrix for each group ({count} so far)"
    way_out = "fit with method='auto' needs none for data in memory."
    require_memory(8 * (3 * count + 1) * order**2, subject, way_out)


def _zero_scatters(count: int, order: int) -> Array:
    _require_room(count, order)
    return np.zeros((count, order, order))


def _accumulate_dense(
    X: Array, rows: Array, weights: Array | None, scatter: Array, threads: int
) -> tuple[Array, Array]:
    """Add the scatter about a point near the mean. Return that point and the sum about it."""
    shift = _shift_for(X, rows, weights)
    is_shifted, count = shift.any(), min(threads, len(rows) * X.shape[1] // _STRIPE_ENTRIES or 1)
    totals = [scatter, *np.zeros((count - 1, *scatter.shape))]

    @np.errstate(over="ignore", invalid="ignore")
    def add_stripe(k: int) -> Array:
        stripe, sums = slice(k * len(rows) // count, (k + 1) * len(rows) // count), 0 * shift
        for start, chunk in _float_chunks(X, rows[stripe]):
            own = np.ones(len(chunk)) if weights is None else weights[stripe][start:][: len(chunk)]
            if is_shifted:
                chunk -= shift
            sums += own @ chunk
            if weights is not None:
                chunk *= np.sqrt(own)[:, None]
            totals[k] += chunk.T @ chunk
        return sums

    sums = np.sum(thread_map(add_stripe, range(count), count), axis=0)
    for other in totals[1:]:
        scatter += other
    return shift, sums


def _float_chunks(X: Array, rows: Array) -> Iterator[tuple[int, Array]]:
    """Each overwrites the last: on Dask's workers, new memory costs more than the sums do."""
    size = min(max(_CHUNK_ENTRIES // X.shape[1], _LEAST_CHUNK_ROWS), len(rows))
    room, floats = np.empty(size * X.shape[1], X.dtype), None
    for start in range(0, len(rows), size):
        chunk = take_rows(X, rows[start : start + size], room)
        if chunk.dtype != float:
            floats = np.empty_like(chunk, float) if floats is None else floats[: len(chunk)]
            floats[:] = chunk
        yield start, chunk if floats is None else floats


def _shift_for(X: Array, rows: Array, weights: Array | None) -> Array:
    """About the mean, or zero where that is near enough: subtracting is a third of the work."""
    if weights is not None:
        first = slice(_LEAST_CHUNK_ROWS)
        return weights[first] @ take_rows(X, rows[first]) / weights[first].sum()
    some = take_rows(X, rows[:: len(rows) // 64 + 1]).astype(float, copy=False)
    mean = some.sum(axis=0) / len(some)
    # Each feature is tested too, since one in large units would hide the others' cancellation.
    mean_squares, squares = len(some) * mean**2, np.einsum("ij,ij->j", some, some)
    is_near = mean_squares.sum() <= _NEAR * squares.sum()
    return 0 * mean if is_near and (mean_squares <= _FEATURE_NEAR * squares).all() else mean


def _accumulate_sparse(
    X: Sparse, rows: Array, weights: Array | None, scatter: Array
) -> tuple[Array, Array]:
    weights = np.ones(len(rows)) if weights is None else weights
    shifted, shift = shifted_sparse(X[rows], weights)
    scatter += (shifted.T @ (sp.diags_array(weights) @ shifted)).toarray()
    return shift, weights @ shifted


def shifted_sparse(X: Sparse, weights: Array) -> tuple[Sparse, Array]:
    """X less the means of its nearly full columns: only they can dwarf the spread."""
    X = sp.csr_array(X, dtype=float)
    is_full = 2 * np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0]
    shift = np.where(is_full, weights @ X / weights.sum(), 0.0)
    if is_full.any():
        X = X - sp.csr_array(np.ones((X.shape[0], 1))) @ sp.csr_array(shift[None])
    return X, shift
