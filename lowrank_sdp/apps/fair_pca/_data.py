"""From users' arrays to the groups' matrices, by whichever way is faster."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.apps.fair_pca._covariances import Covariances, Formed
from lowrank_sdp.apps.fair_pca._groups import Groups, grouped
from lowrank_sdp.apps.fair_pca._moments import Center, GroupMoments, moments_of, threads_for
from lowrank_sdp.apps.fair_pca._samples import Workers, used_columns
from lowrank_sdp.apps.fair_pca._survey import implicit_stages
from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.chunked import is_chunked
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.memory import require_memory
from lowrank_sdp.solvers.fantope.subspace import block_width

METHODS = ("auto", "covariance", "matrix_free")

_SMALL_BYTES = 2**25  # matrices this small may be formed, whatever the size of the input
_WORTH_A_COPY = 0.9  # sparse data with no more than this share of its columns in use
# For each feature, a search holds this many blocks of vectors, and this many numbers a group.
_SEARCH_BLOCKS, _GROUP_ARRAYS = 12, 4


class Data(NamedTuple):
    labels: list[Any]
    sizes: Array
    totals: Array
    means: Array
    stages: Sequence[Covariances]
    moments: GroupMoments | None
    columns: Array | slice = slice(None)  # those of the input that `means` and `stages` are for


def prepared(
    X: Any,
    sensitive_features: Any,
    sample_weight: Any,
    center: Center,
    rank: int,
    method: str = "auto",
    n_jobs: int | None = None,
) -> AbstractContextManager[Data]:
    """The data, with the threads that its products need."""
    if is_chunked(X):
        if method == "matrix_free":
            raise ValueError("method='matrix_free' needs X in memory; Dask data is read only once.")
        return formed(GroupMoments.of(X, sensitive_features, sample_weight), center)
    X, groups = grouped(X, sensitive_features, sample_weight)
    if method == "covariance" or (method == "auto" and _should_form(X, len(groups.labels), rank)):
        return formed(moments_of(X, groups, n_jobs), center)
    return _implicit(X, groups, center, rank, n_jobs)


@contextmanager
def formed(moments: GroupMoments, center: Center) -> Iterator[Data]:
    stages = [Formed(moments.second_moments(center))]
    with one_blas_thread():
        yield Data(moments.labels, moments.sizes, moments.totals, moments.means, stages, moments)


@contextmanager
def _implicit(
    X: Any, groups: Groups, center: Center, rank: int, n_jobs: int | None
) -> Iterator[Data]:
    columns: Array | slice = slice(None)
    subject = f"A projection of {X.shape[1]:,} features to {rank} components"
    require_memory(8.0 * X.shape[1] * (rank + 3), subject)
    if sp.issparse(X):
        X, columns = _without_empty_columns(X, center, rank)
        center = center[columns] if isinstance(center, np.ndarray) else center
    numbers = _SEARCH_BLOCKS * block_width(rank) + _GROUP_ARRAYS * len(groups.labels)
    require_memory(8.0 * X.shape[1] * numbers, f"{subject} for {len(groups.labels)} groups")
    count = threads_for(n_jobs)
    with one_blas_thread(), ThreadPoolExecutor(count) as pool:
        stages, means = implicit_stages(X, groups, center, Workers(pool, count))
        yield Data(groups.labels, groups.sizes, groups.totals, means, stages, None, columns)


def _without_empty_columns(X: Sparse, center: Center, rank: int) -> tuple[Sparse, Array | slice]:
    """Hashed features are mostly empty. A few stay, in case there is nothing better to keep."""
    is_kept = used_columns(X)
    if isinstance(center, np.ndarray):
        is_kept |= center != 0
    is_kept[np.flatnonzero(~is_kept)[:rank]] = True
    if is_kept.mean() > _WORTH_A_COPY:
        return X, slice(None)
    return X[:, is_kept], np.flatnonzero(is_kept)


def _should_form(X: Any, n_groups: int, rank: int) -> bool:
    """Forming takes n products with each row; iterating, about 25 for each vector followed."""
    n_rows, order = X.shape
    if order <= 6 * (rank + 4):  # the subspace would be the whole space
        return True
    held = X.data.nbytes if sp.issparse(X) else X.nbytes
    fits = 16 * n_groups * order**2 <= max(held / 2, _SMALL_BYTES)
    return fits and order <= min(25 * (rank + 15), max(n_rows, 120))
