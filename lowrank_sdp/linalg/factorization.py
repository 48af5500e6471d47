"""Factorization of positive definite matrices: a solver and a proof of definiteness in one."""

from collections.abc import Callable

import numpy as np
import qdldl
import scipy.linalg as la
import scipy.sparse as sp
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import splu

from lowrank_sdp.arrays import Array, MatrixLike, Sparse
from lowrank_sdp.linalg.dense import BATCHED_ORDER
from lowrank_sdp.linalg.hermitian import is_complex, stored_entries, to_dense
from lowrank_sdp.linalg.threads import all_blas_threads
from lowrank_sdp.memory import require_memory

Solver = Callable[[Array], Array]

#: No dense copy is made of a sparse or implicit matrix of larger order,
DENSE_LIMIT = 2500
_FILLED_IN = 4.0  # unless its sparse factor is this much slower, and so hardly smaller
#: Orders from which a dense factorization gains from a second thread.
THREADED_ORDER = 600

# Rough rates in floating-point operations a second. Only their ratios to other estimates matter.
_DENSE_RATE = 4e10
_SPARSE_RATE = 2e9


def factorization_seconds(matrix: MatrixLike, dense: bool = True) -> float:
    """An estimate of what `factorize` would take; infinite where it must not be tried."""
    dense_seconds = _dense_seconds(matrix) if dense and _may_be_dense(matrix) else np.inf
    return min(dense_seconds, _sparse_seconds(matrix))


def factorize(matrix: MatrixLike, shift: float = 0.0) -> Solver | None:
    """A solver for (matrix + shift·I)·x = b, or None if that matrix is not positive definite."""
    margin = 1.0 if _may_be_dense(matrix) else _FILLED_IN
    if _sparse_seconds(matrix) < margin * _dense_seconds(matrix):
        return _sparse_solver(matrix + shift * sp.eye_array(matrix.shape[0], format="csr"))
    require_memory(16 * matrix.shape[0] ** 2, f"A dense factorization of order {matrix.shape[0]}")
    shifted = matrix.copy() if isinstance(matrix, np.ndarray) else to_dense(matrix)
    shifted.flat[:: len(shifted) + 1] += shift
    return cholesky_solver(shifted)


def cholesky_solver(matrix: Array) -> Solver | None:
    """As `factorize` for a dense matrix, which it overwrites. Reads the upper triangle."""
    # LAPACK sees the transpose, which is the conjugate, without a copy.
    with all_blas_threads(len(matrix) >= THREADED_ORDER):
        factor = cholesky(matrix.T, overwrite_a=True, clean=False)
    if factor is None:
        return None
    potrs = la.get_lapack_funcs("potrs", (factor,))
    return lambda rhs: potrs(factor, rhs.conj(), lower=True)[0].conj() if rhs.size else rhs


def cholesky(matrix: Array, **options: bool) -> Array | None:
    """The lower triangular L with L·Lᴴ = matrix, or None if that is not positive definite."""
    factor, failed = la.get_lapack_funcs("potrf", (matrix,))(matrix, lower=True, **options)
    return None if failed or not np.isfinite(factor.diagonal()).all() else factor


def inverse_roots(stack: Array) -> Array:
    """L⁻¹ for each matrix L·Lᴴ of a stack. Raises LinAlgError if one is not positive definite."""
    if stack.shape[1] == 1 and (stack > 0).all():
        return stack**-0.5
    if stack.shape[1] <= BATCHED_ORDER and len(stack) > 2:
        return np.linalg.inv(np.linalg.cholesky(stack))
    trtri, inverses = la.get_lapack_funcs("trtri", (stack,)), np.empty_like(stack)
    for matrix, inverse in zip(stack, inverses, strict=True):
        if (root := cholesky(matrix)) is None:
            raise np.linalg.LinAlgError("A matrix is not positive definite.")
        inverse[:] = trtri(root, lower=True, overwrite_c=True)[0]
    return inverses


def square_solver(matrix: Sparse, least_pivot: float = 0.0) -> Callable[..., Array] | None:
    """For a matrix that need be neither symmetric nor definite; None if a pivot is too small.

    The solver takes "T" after the right-hand side to solve with the transpose.
    """
    try:
        factors = splu(matrix.tocsc())
    except RuntimeError:
        return None
    return factors.solve if np.abs(factors.U.diagonal()).min() > least_pivot else None


def _may_be_dense(matrix: MatrixLike) -> bool:
    order = matrix.shape[0]
    return order <= DENSE_LIMIT or stored_entries(matrix) >= order**2 / 10


def _dense_seconds(matrix: MatrixLike) -> float:
    order = matrix.shape[0]
    return (4 if is_complex(matrix) else 1) * (order**3 / 3 + 100 * order**2) / _DENSE_RATE


def _sparse_seconds(matrix: MatrixLike) -> float:
    """From the envelope of a reverse Cuthill-McKee order, which contains all fill-in."""
    order = matrix.shape[0]
    if not sp.issparse(matrix) or matrix.nnz > order**2 / 10:
        return np.inf
    graph = sp.csr_array(matrix)
    # A few full rows would widen every level, though they cost little when eliminated last.
    is_hub = np.diff(graph.indptr) > 10 * np.sqrt(order)
    if is_hub.any():
        graph = graph[~is_hub][:, ~is_hub]
    position = np.argsort(reverse_cuthill_mckee(graph, symmetric_mode=True))
    filled = np.flatnonzero(np.diff(graph.indptr))
    first = np.minimum.reduceat(position[graph.indices], graph.indptr[filled])
    widths = np.maximum(position[filled] - first, 0.0) + is_hub.sum()
    # A minimum-degree order does far better than the envelope where separators are narrow: on a
    # mesh of width w it takes about w³ operations, or n·w on a long strip, and not n·w².
    width = max(widths.mean() if widths.size else 0.0, 1.0)
    share = min(1.0, 4 * max(width / order, 1 / width))
    operations = share * (widths @ widths) + 250 * matrix.nnz
    return (8 if is_complex(matrix) else 1) * operations / _SPARSE_RATE


def _sparse_solver(matrix: Sparse) -> Solver | None:
    if is_complex(matrix):
        return _complex_sparse_solver(matrix)
    if not (matrix.diagonal() > 0).all():
        return None
    try:
        ldl = qdldl.Solver(sp.csc_matrix(sp.triu(matrix)), upper=True)
    except (RuntimeError, ValueError):  # a zero pivot
        return None
    lower, pivots, ordering = ldl.factors()
    if not (pivots > 0).all():
        return None

    def solve(rhs: Array) -> Array:
        if np.iscomplexobj(rhs):
            return solve(rhs.real) + 1j * solve(rhs.imag)
        if rhs.ndim == 1:
            return ldl.solve(rhs)
        from lowrank_sdp.linalg.sparse_kernels import compressed, solve_ldl

        block, solution = np.ascontiguousarray(rhs[ordering], float), np.empty(rhs.shape)
        solve_ldl(*compressed(lower), pivots, block)
        solution[ordering] = block
        return solution

    return solve


def _complex_sparse_solver(matrix: Sparse) -> Solver | None:
    """Through the real matrix of twice the order, which has the same eigenvalues."""
    real, imaginary = matrix.real, matrix.imag
    solve_real = _sparse_solver(sp.block_array([[real, -imaginary], [imaginary, real]]).tocsr())
    if solve_real is None:
        return None

    def solve(rhs: Array) -> Array:
        top, bottom = np.split(solve_real(np.concatenate([rhs.real, rhs.imag])), 2)
        return top + 1j * bottom

    return solve
