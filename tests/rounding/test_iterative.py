from itertools import combinations

import numpy as np
import pytest

import lowrank_sdp as sdp
from lowrank_sdp.rounding.iterative import iterative_round
from tests.helpers import cvxpy_optimum, gram, hermitian, inner


def covering_problem(seed, definite, is_complex=False, n=6, m=6, d=2):
    """Minimise ⟨C,X⟩ with ⟨Aᵢ,X⟩ ≥ bᵢ, which a point of trace 0.9·d meets exactly."""
    rng = np.random.default_rng(seed)
    A = [hermitian(rng, n, is_complex) for _ in range(m)]
    A = np.array([gram(a[:, :2]) for a in A] if definite else A)
    b = np.array([0.9 * d / n * a.trace().real for a in A])
    C = hermitian(rng, n, is_complex)
    return C, A, b, sdp.Problem(C, A_ub=list(-A), b_ub=-b, below_identity=True)


def published_bound(A):
    """Δ of Tantipongpipat et al., by brute force."""
    return max(
        np.linalg.svdvals(A[list(subset)].mean(axis=0))[: int(np.sqrt(2 * size) + 1)].sum()
        for size in range(1, len(A) + 1)
        for subset in combinations(range(len(A)), size)
    )


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("definite", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_the_theorem(seed, definite, is_complex):
    d = 1 + seed % 3
    C, A, b, problem = covering_problem(seed, definite, is_complex, d=d)
    rounded = iterative_round(problem, rank=d)
    F, X = rounded.factor, gram(rounded.factor)
    assert F.shape[1] <= d
    np.testing.assert_allclose(F.conj().T @ F, np.eye(F.shape[1]), atol=1e-12)
    assert rounded.objective == pytest.approx(inner(C, X))
    assert rounded.objective <= rounded.relaxation.bound + 1e-6
    missed = np.maximum(b - [inner(a, X) for a in A], 0)
    np.testing.assert_allclose(rounded.violations, missed, atol=1e-12)
    assert (missed <= rounded.violation_bounds).all()
    assert not definite or rounded.violation_bounds.max() <= published_bound(A)


def test_the_relaxation_has_the_trace_limit():
    C, A, b, problem = covering_problem(0, definite=False)
    optimum = cvxpy_optimum(C, A_ub=[*-A, np.eye(6)], b_ub=[*-b, 2], below_identity=True)
    assert iterative_round(problem, 2).relaxation.objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_bounds_hold_where_negative_matrices_break_the_published_one(seed):
    rng = np.random.default_rng(seed)
    A = np.array([-np.eye(3) - 1e-3 * gram(hermitian(rng, 3)), *(hermitian(rng, 3) for _ in "ab")])
    b = 0.1 * np.einsum("kii->k", A)
    problem = sdp.Problem(-np.eye(3), A_ub=list(-A), b_ub=-b, below_identity=True)
    rounded = iterative_round(problem, rank=3)
    missed = b - [inner(a, gram(rounded.factor)) for a in A]
    assert missed.max() > 0.5
    assert (missed <= rounded.violation_bounds).all()


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
@pytest.mark.parametrize("seed", range(4))
def test_equalities_are_bounded_on_both_sides_and_the_trace_is_kept(seed, unit):
    C, A, b, _ = covering_problem(seed, definite=False)
    rows, rhs = [np.eye(6), *unit * A], [2, *unit * b / 0.9]
    problem = sdp.Problem(C, rows, rhs, below_identity=True, maximize=True)
    rounded = iterative_round(problem, rank=4)
    missed = np.abs(np.array([inner(a, gram(rounded.factor)) for a in rows]) - rhs)
    assert rounded.factor.shape == (6, 2)
    assert rounded.objective >= rounded.relaxation.bound - 1e-6
    assert (missed <= rounded.violation_bounds).all()


def test_without_constraints_it_is_the_lowest_eigenvectors():
    problem = sdp.Problem(np.diag([-3.0, -2, -1, 1]), below_identity=True)
    assert [iterative_round(problem, d).objective for d in (1, 2, 9)] == pytest.approx([-3, -5, -6])
    assert iterative_round(sdp.Problem(np.eye(2), below_identity=True), 1).factor.shape == (2, 0)


def test_bad_input_is_named():
    eye = np.eye(3)
    with pytest.raises(ValueError, match="below_identity"):
        iterative_round(sdp.Problem(eye), 1)
    with pytest.raises(ValueError, match="linear objective"):
        iterative_round(sdp.Problem(eye, A_sq=[eye], b_sq=[1], below_identity=True), 1)
    with pytest.raises(ValueError, match="integer of at least 1"):
        iterative_round(sdp.Problem(eye, below_identity=True), 1.5)
    with pytest.raises(ValueError, match="infeasible"):
        iterative_round(sdp.Problem(eye, [eye], [2], below_identity=True), 1)
