"""Euclidean projections onto simplices and the semidefinite cone, many at a time."""

import numpy as np
from scipy.linalg import get_lapack_funcs

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel


def project_simplex(points: Array, total: float = 1.0) -> Array:
    """The nearest p ≥ 0 with Σp = ``total``, along the last axis.

    Entries of −∞ get no weight. Single precision stays single.
    """
    result = np.array(points, np.result_type(points, np.float32), order="C")
    _project_rows(result.reshape(-1, result.shape[-1]), float(total))
    return result


@kernel
def _project_rows(rows: Array, total: float) -> None:
    """Michelot's method: raise the threshold until the set of entries above it stays the same."""
    for index in range(len(rows)):
        row = rows[index]
        row -= row.max()  # so that a small total is not lost beside large entries
        threshold, previous = -total, len(row) + 1
        while True:
            mass, count = 0.0, 0
            for k in range(len(row)):
                above = row[k] > threshold
                mass += row[k] if above else 0.0
                count += above
            if count == 0 or count >= previous:
                break
            threshold, previous = (mass - total) / count, count
        for k in range(len(row)):
            row[k] = max(row[k] - threshold, 0.0)


def split_semidefinite(matrices: Array) -> tuple[Array, list[Array]]:
    """Each Hermitian M of a stack as P − W·Wᴴ, with P its projection onto the cone.

    Reads the lower triangles. Returns the stack of P and the list of W. Single precision stays
    single, which takes half the time.
    """
    (decompose,) = get_lapack_funcs(["heevd" if np.iscomplexobj(matrices) else "syevd"], [matrices])
    projections, negative_factors = np.empty_like(matrices), []
    for matrix, projection in zip(matrices, projections, strict=True):
        values, vectors, failed = decompose(matrix, lower=True)
        if failed:
            raise np.linalg.LinAlgError("Eigenvalues did not converge.")
        vectors *= np.sqrt(np.abs(values))
        negative, positive = np.hsplit(vectors, [np.searchsorted(values, 0)])
        np.matmul(positive, positive.conj().T, out=projection)
        negative_factors.append(negative)
    return projections, negative_factors
