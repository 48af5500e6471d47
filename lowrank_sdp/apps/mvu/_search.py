"""Nearest neighbours. scikit-learn's search hangs in a process forked after it has run."""

import numpy as np
import scipy.sparse as sp
from scipy.spatial import KDTree
from sklearn.utils import gen_batches

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.linalg.parallel import thread_count
from lowrank_sdp.linalg.threads import all_blas_threads

#: With more features, brute force is faster than a tree, unless the intrinsic dimension is low.
_MAX_TREE_FEATURE_COUNT = 15
_ENTRY_BATCH_SIZE = 2**21


class PointSearch:
    """Euclidean neighbours among ``rows``."""

    def __init__(self, rows: Array, n_jobs: int | None) -> None:
        self.rows, self._n_jobs = rows, n_jobs
        self._tree = KDTree(rows) if rows.shape[1] <= _MAX_TREE_FEATURE_COUNT else None
        # Centring avoids cancellation in ‖a‖² − 2⟨a, b⟩. The median is robust to outliers.
        self._center = np.median(rows[:: len(rows) // 100 + 1], axis=0)

    def find_nearest(self, X: Array, count: int) -> tuple[Array, Array]:
        """For each row of X, the ``count`` smallest distances, ascending, and their indices."""
        if self._tree is not None:
            return self._tree.query(X, range(1, count + 1), workers=thread_count(self._n_jobs))
        shifted = self.rows - self._center
        half_squared_norms = np.vecdot(shifted, shifted) / 2
        distance, indices = np.empty((len(X), count)), np.empty((len(X), count), int)
        batch_size = max(_ENTRY_BATCH_SIZE // max(len(shifted), count * X.shape[1]), 64)
        for batch in gen_batches(len(X), batch_size):
            with all_blas_threads():
                scores = (self._center - X[batch]) @ shifted.T
            scores += half_squared_norms
            indices[batch] = np.argpartition(scores, count - 1)[:, :count]
            offsets = self.rows[indices[batch]] - X[batch, None]
            distance[batch] = np.sqrt(np.vecdot(offsets, offsets))
        return _sort_by_distance(distance, indices)


def find_nearest_stored(distances: Array | Sparse, count: int) -> tuple[Array, Array]:
    """Each row's smallest stored entries, ascending and padded with infinity, and their columns."""
    if not sp.issparse(distances):
        columns = np.argpartition(distances, count - 1)[:, :count]
        return _sort_by_distance(np.take_along_axis(distances, columns, axis=1), columns)
    rows = sp.csr_array(distances)
    stored_counts = np.diff(rows.indptr)
    if not stored_counts.all():
        raise ValueError(f"Row {stored_counts.argmin()} of X has no stored distance.")
    row_of_entry = np.repeat(np.arange(len(stored_counts)), stored_counts)
    order = np.lexsort((rows.data, row_of_entry))
    rank = np.arange(count)
    entries = order[rows.indptr[:-1, None] + np.minimum(rank, stored_counts[:, None] - 1)]
    is_stored = rank < stored_counts[:, None]
    return np.where(is_stored, rows.data[entries], np.inf), rows.indices[entries]


def _sort_by_distance(distance: Array, indices: Array) -> tuple[Array, Array]:
    order = np.lexsort((indices, distance))
    return np.take_along_axis(distance, order, axis=1), np.take_along_axis(indices, order, axis=1)
