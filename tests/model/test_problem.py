import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import lowrank_sdp as sdp
from tests.helpers import hermitian

EYE, UPPER = np.eye(9), np.triu(np.ones((9, 9)))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"C": np.ones((2, 3))}, "C must be a square"),
        ({"C": [[1, 2], [3]]}, "C must be a rectangular"),
        ({"C": np.nan * EYE}, "C contains NaN"),
        ({"C": np.ma.masked_equal(EYE, 0)}, "C has masked"),
        ({"diagonal": sp.coo_array(np.ones(9))}, "diagonal must be a dense"),
        ({"C": UPPER}, "C is not symmetric"),
        ({"C": 1j * EYE}, "C is not symmetric"),
        ({"C": aslinearoperator(UPPER)}, "C is not symmetric"),
        ({"A_eq": [EYE, sp.eye_array(9, k=1)], "b_eq": [1, 1]}, r"A_eq\[1\] is not symmetric"),
        ({"A_eq": [np.eye(3)], "b_eq": [1]}, r"A_eq\[0\] is 3 × 3"),
        ({"A_eq": EYE, "b_eq": [1]}, "list of matrices"),
        ({"A_ub": [EYE], "b_ub": [1, 2]}, "A_ub has 1 rows, but b_ub has 2"),
        ({"A_ub": [EYE], "b_ub": [np.inf]}, "b_ub contains"),
        ({"A_eq": [EYE], "b_eq": [1j]}, "b_eq must be real"),
        ({"b_eq": [1]}, "without A_eq"),
        ({"diagonal": [1, 1]}, "diagonal must be"),
        ({"identity_blocks": 2}, "divides 9"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sdp.Problem(**{"C": EYE} | arguments)


@pytest.mark.parametrize("is_complex", [False, True])
def test_every_way_to_hold_a_matrix_gives_the_same_map(rng, is_complex):
    dense, thin = hermitian(rng, 9, is_complex), hermitian(rng, 9, is_complex)[:, :2]
    sparse = hermitian(rng, 9, is_complex, 0.1)
    given = [dense, sp.coo_array(sparse), sdp.Factored(thin, [1, -2]), aslinearoperator(dense)]
    matrices = np.array([dense, sparse, (thin * [1, -2]) @ thin.conj().T, dense, EYE])
    stack = sdp.Problem(EYE, given, np.zeros(4)).form.matrices
    U, V, y = thin, hermitian(rng, 9, is_complex)[:, :2], rng.standard_normal(5)
    np.testing.assert_allclose(
        stack.values(U, V), np.einsum("ir,kij,jr->k", U.conj(), matrices, V).real
    )
    np.testing.assert_allclose(stack.combine(y).toarray(), np.tensordot(y, matrices, 1))
    np.testing.assert_allclose(stack.apply_combination(y, U), np.tensordot(y, matrices, 1) @ U)
    np.testing.assert_allclose(stack.project(U), U.conj().T @ matrices @ U, atol=1e-12)


def test_the_callers_arrays_are_left_alone(rng):
    C = sp.csr_array(hermitian(rng, 70, density=0.05))
    diagonal, before = np.full(70, 2.0), C.copy()
    sdp.solve(sdp.Problem(C, diagonal=diagonal, maximize=True))
    assert (before != C).nnz == 0
    assert (diagonal == 2).all()


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, lowrank_sdp; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "lowrank_sdp" in loaded.split()
    assert not {"cvxpy", "sklearn", "numba", "matplotlib"} & set(loaded.split())
