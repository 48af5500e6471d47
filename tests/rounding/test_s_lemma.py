import numpy as np
import pytest
import scipy.sparse as sp

from lowrank_sdp.rounding.s_lemma import s_lemma
from tests.helpers import gram, hermitian, inner


def assert_evidence(A, B, result):
    if result.holds:
        assert result.counterexample is None
        assert result.multiplier >= 0
        assert np.linalg.eigvalsh(B - result.multiplier * A)[0] >= -1e-7 * np.linalg.norm(B)
    else:
        x = result.counterexample
        assert result.multiplier is None
        assert inner(x, A @ x) >= -1e-13 * np.abs(x) @ np.abs(A) @ np.abs(x)
        assert inner(x, B @ x) < 0


def boundary_case(rng, n, is_complex=False):
    """B − 2·A ≽ 0 annihilates a vector with xᴴAx = 0, so the implication only just holds."""
    A, root = hermitian(rng, n, is_complex), hermitian(rng, n, is_complex)
    A[0, 0], root[0] = 0, 0
    turn = np.linalg.qr(hermitian(rng, n, is_complex))[0]
    return (turn @ matrix @ turn.conj().T for matrix in (A, 2 * A + gram(root)))


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("margin", [-1.0, -1e-6, 0.0, 1e-6, 1.0])
@pytest.mark.parametrize("n", [2, 3, 9])
def test_either_side_of_the_boundary(rng, n, margin, is_complex):
    A, B = boundary_case(rng, n, is_complex)
    B = B + margin * np.eye(n)
    result = s_lemma(A, B)
    assert result.holds == bool(result) == (margin >= 0)
    assert_evidence(A, B, result)


@pytest.mark.parametrize("margin", [-1e-3, 1e-3])
@pytest.mark.parametrize(("unit_a", "unit_b"), [(1e-9, 1e9), (1e9, 1e-9), (1, 1)])
def test_units_do_not_matter(rng, unit_a, unit_b, margin):
    A, B = boundary_case(rng, 4)
    B, units = B + margin * np.eye(4), np.array([1e-6, 1, 1e3, 1e6])
    result = s_lemma(unit_a * A * np.outer(units, units), unit_b * B * np.outer(units, units))
    if result.holds:
        result = type(result)(True, result.multiplier * unit_a / unit_b)
    else:
        result = type(result)(False, counterexample=units * result.counterexample)
    assert result.holds == (margin > 0)
    assert_evidence(A, B, result)


@pytest.mark.parametrize("sliver", [1e-3, 1e-6, 1e-9, 1e-12])
@pytest.mark.parametrize("seed", range(4))
def test_a_premise_that_holds_only_in_a_sliver(seed, sliver):
    rng = np.random.default_rng(seed)
    turn = np.linalg.qr(hermitian(rng, 4))[0]
    A, B = turn @ np.diag([sliver, -1, -2, -3]) @ turn.T, hermitian(rng, 4)
    assert_evidence(A, B, s_lemma(A, B))


@pytest.mark.parametrize(
    ("A", "B", "holds"),
    [
        (-np.eye(2), -np.eye(2), True),
        (np.zeros((2, 2)), np.diag([1.0, -1]), False),
        (np.diag([-1.0, 0]), np.diag([-5.0, 0]), True),
        (np.diag([-1.0, 0]), np.array([[-5.0, 3], [3, 1]]), True),
        (np.diag([-1.0, 0]), np.diag([5.0, -1]), False),
        (np.eye(2), np.diag([1.0, -1]), False),
        (np.diag([1.0, -1]), np.zeros((2, 2)), True),
        (np.diag([1.0, -1]), np.diag([3.0, -3]), True),
        (np.diag([1.0, -1]), np.array([[0.0, 1], [1, 0]]), False),
        (np.eye(1), -np.eye(1), False),
    ],
)
def test_degenerate_cases(A, B, holds):
    result = s_lemma(sp.csr_array(A), B.tolist())
    assert result.holds == holds
    assert_evidence(A, B, result)


@pytest.mark.parametrize("angle", [0.0, 0.7])
def test_it_can_hold_with_no_multiplier(angle):
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    result = s_lemma(turn @ np.diag([-1, 0]) @ turn.T, turn @ [[0, 1], [1, 0]] @ turn.T)
    assert (result.holds, result.multiplier) == (True, None)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="B has shape"):
        s_lemma(np.eye(2), np.eye(3))
    with pytest.raises(ValueError, match="A is not symmetric"):
        s_lemma([[1, 2], [0, 1]], np.eye(2))
    with pytest.raises(ValueError, match="B contains NaN"):
        s_lemma(np.eye(2), np.full((2, 2), np.nan))
