"""Extreme eigenpairs of Hermitian matrices, dense, sparse or implicit."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg as la
from scipy.sparse.linalg import lobpcg

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import BATCHED_ORDER, gaussian, inner
from lowrank_sdp.linalg.hermitian import is_complex, to_dense
from lowrank_sdp.linalg.quiet import ignored_warnings

#: Up to this order LAPACK is faster than iterating.
DIRECT_ORDER = 300


def lowest_eigenpairs(
    matrix: MatrixLike,
    count: int,
    rng: np.random.Generator,
    *,
    start: Array | None = None,
    precondition: Callable[[Array], Array] | None = None,
    tol: float = 1e-8,
    max_iter: int = 200,
) -> tuple[Array, Array]:
    """The ``count`` lowest eigenvalues, ascending, and their orthonormal vectors.

    A large matrix gets Ritz pairs from LOBPCG, begun at the columns of ``start`` and stopped at
    a residual norm of ``tol`` or after ``max_iter`` steps. They estimate; they prove nothing.
    """
    order = matrix.shape[0]
    if order <= max(DIRECT_ORDER, 5 * count):
        last = min(count, order) - 1
        return la.eigh(to_dense(matrix), subset_by_index=(0, last), check_finite=False)
    block = gaussian(rng, (order, count), is_complex(matrix))
    if start is not None:
        block[:, : start.shape[1]] = start[:, :count]
    with ignored_warnings():  # stopping at max_iter is expected
        return lobpcg(
            matrix.__matmul__, block, M=precondition, tol=tol, maxiter=max_iter, largest=False
        )


def dominant_subspace(apply: Callable[[Array], Array], block: Array, steps: int) -> Array:
    """A rough orthonormal basis by subspace iteration from ``block``, or from each of a stack."""
    for _ in range(steps):
        block = np.linalg.qr(apply(block)).Q
    return block


def least_eigenvalue(matrices: Array) -> float:
    """Of a stack of small dense matrices. Bisection finds one eigenvalue sooner than all."""
    if matrices.shape[1] <= BATCHED_ORDER and len(matrices) > 2:
        return float(np.linalg.eigvalsh(matrices).min())
    (routine,) = la.get_lapack_funcs(["heevx" if is_complex(matrices) else "syevx"], [matrices])
    return min(routine(M.T, compute_v=False, range="I", iu=1)[0][0] for M in matrices)


def lanczos(matrix: MatrixLike, start: Array) -> Iterator[tuple[Array, float, float]]:
    """Each Lanczos vector with its diagonal entry and the off-diagonal entry that follows.

    Keeps three vectors and does not reorthogonalise: extreme Ritz values converge regardless.
    Ends where the Krylov space does.
    """
    vector, previous, coupling = start / np.linalg.norm(start), np.zeros_like(start), 0.0
    while True:
        following = matrix @ vector
        diagonal = inner(vector, following)
        previous *= coupling
        following -= previous
        following -= diagonal * vector
        exhausted = 1e-14 * (abs(diagonal) + coupling)
        coupling = np.sqrt(inner(following, following))
        yield vector, diagonal, coupling
        if coupling <= exhausted:
            return
        following /= coupling
        previous, vector = vector.copy(), following
