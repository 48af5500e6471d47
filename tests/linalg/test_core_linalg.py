import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import rosen, rosen_der
from scipy.sparse.linalg import aslinearoperator
from threadpoolctl import threadpool_info

from lowrank_sdp.linalg import lbfgs
from lowrank_sdp.linalg.dense import from_coordinates, to_coordinates
from lowrank_sdp.linalg.eigen import lowest_eigenpairs
from lowrank_sdp.linalg.eigenvalue_bounds import lanczos_brackets, least_eigenvalue_bound
from lowrank_sdp.linalg.factorization import factorize
from lowrank_sdp.linalg.hermitian import HermitianSum
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.model.terms import Factored
from lowrank_sdp.progress import Deadline
from tests.helpers import hermitian, inner


def path(n, coupling=-1.0):
    """A tridiagonal matrix and its eigenvalues, ascending."""
    matrix = sp.diags_array([coupling, 2, np.conj(coupling)], offsets=[1, 0, -1], shape=(n, n))
    return matrix.tocsr(), 2 - 2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1))


@pytest.mark.parametrize("coupling", [-1.0, 1j])
@pytest.mark.parametrize("n", [20, 3000])
def test_factorize_solves_and_detects_indefiniteness(rng, n, coupling):
    matrix, eigenvalues = path(n, coupling)
    assert factorize(matrix, -1.01 * eigenvalues[0]) is None
    assert factorize(matrix, -0.99 * eigenvalues[0]) is not None
    rhs = rng.standard_normal((n, 3))
    solution = factorize(matrix, 1.0)(rhs)
    np.testing.assert_allclose(matrix @ solution + solution, rhs, atol=1e-10)


def test_lanczos_brackets_hold_and_tighten(rng):
    matrix, eigenvalues = path(5000)
    brackets = [b for b, _ in zip(lanczos_brackets(matrix, rng), range(18), strict=False)]
    assert all(lower <= eigenvalues[0] <= estimate + 1e-12 for lower, estimate in brackets)
    assert brackets[-1].lower > -1e-3


@pytest.mark.parametrize("is_implicit", [False, True])
def test_a_bound_out_of_reach_gives_way_to_a_true_one(rng, is_implicit):
    matrix, eigenvalues = path(5000)
    shifted = matrix - sp.eye_array(matrix.shape[0])
    given = aslinearoperator(shifted) if is_implicit else shifted
    bound = least_eigenvalue_bound(given, (-0.5,), rng, Deadline())
    assert -10 < bound.value <= eigenvalues[0] - 1
    assert (bound.failure_probability > 0) == is_implicit


@pytest.mark.parametrize("n", [50, 600])
def test_lowest_eigenpairs(rng, n):
    values, _ = lowest_eigenpairs(sp.diags_array(np.log(np.arange(1, n + 1))), 3, rng)
    np.testing.assert_allclose(values, np.log([1, 2, 3]), atol=1e-8)


def test_lbfgs_minimises_rosenbrock():
    found = lbfgs.minimize(lambda x: (rosen(x), rosen_der(x)), np.zeros(6), max_iter=500)
    np.testing.assert_allclose(found.x, 1, atol=1e-5)


@pytest.mark.parametrize("is_complex", [False, True])
def test_coordinates_are_orthonormal(rng, is_complex):
    A, B = hermitian(rng, 5, is_complex), hermitian(rng, 5, is_complex)
    assert to_coordinates(A) @ to_coordinates(B) == pytest.approx(inner(A, B))
    np.testing.assert_allclose(from_coordinates(to_coordinates(A), 5), A)


def test_nested_thread_limits_hold_until_the_last_ends():
    with one_blas_thread():
        with one_blas_thread():
            pass
        pools = [pool for pool in threadpool_info() if "numpy" in pool["filepath"]]
        assert {pool["num_threads"] for pool in pools} <= {1}


@pytest.mark.parametrize("n_peaks", [1, 3])
def test_huge_eigenvalues_do_not_blunt_a_randomized_bound(rng, n_peaks):
    """The peaks hide the diagonal's negative entries, as a multiplier of ⟨a·aᴴ,X⟩ = 0 does."""
    diagonal = np.r_[[-1.0] * n_peaks, -0.01, rng.random(3000)]
    peaks = Factored(np.eye(len(diagonal), n_peaks), 1e9)
    matrix = HermitianSum(sp.diags_array(diagonal, format="csr"), ((slice(None), peaks),))
    bound = least_eigenvalue_bound(matrix, (-0.02,), rng, Deadline(), require_finite_bound=False)
    assert bound.failure_probability and -0.02 <= bound.value <= -0.01
    assert least_eigenvalue_bound(matrix, (-0.009,), rng, Deadline()).value <= -0.01


def test_a_sparse_matrix_that_fills_in_is_factorized_as_a_dense_one(rng, monkeypatch):
    monkeypatch.delattr("qdldl.Solver")
    matrix = sp.random_array((2600, 2600), density=0.003, rng=rng)
    matrix, x = sp.csr_array(matrix + matrix.T), rng.standard_normal(2600)
    np.testing.assert_allclose(factorize(matrix, 30.0)(matrix @ x + 30 * x), x, atol=1e-10)
