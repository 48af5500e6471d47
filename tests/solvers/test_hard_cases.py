"""Small inputs that other solvers get wrong at their defaults."""

import numpy as np
import pytest

import lowrank_sdp as sdp
from tests.helpers import gram

pytestmark = pytest.mark.parametrize("method", ["auto", "augmented_lagrangian", "clarabel"])

TRIANGLE = np.ones((3, 3)) - np.eye(3)
TRIANGLE_OPTIMUM = 1.5 * np.eye(3) - 0.5


def entry(n, i, j):
    """The matrix A with ⟨A,X⟩ = X[i, j]."""
    matrix = np.zeros((n, n))
    matrix[i, j] += 0.5
    matrix[j, i] += 0.5
    return matrix


@pytest.mark.parametrize(("s", "t"), [(1, 1), (1e12, 1), (1, 1e12), (1e-10, 1), (1, 1e-10)])
def test_large_and_small_units(method, s, t):
    solution = sdp.solve(sdp.Problem(s * TRIANGLE, diagonal=t), method=method)
    assert (solution.status, solution.rank) == ("optimal", 2)
    assert solution.objective == pytest.approx(-3 * s * t, rel=2e-6, abs=0)
    np.testing.assert_allclose(gram(solution.factor) / t, TRIANGLE_OPTIMUM, atol=1e-3)


def test_mixed_units(method):
    d = np.array([1e-4, 1, 1e4])
    rows = [d[i] ** 2 * entry(3, i, i) for i in range(3)]
    solution = sdp.solve(sdp.Problem(TRIANGLE * np.outer(d, d), rows, [1, 1, 1]), method=method)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(-3, rel=2e-6)


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
def test_unbounded_with_no_ray(method, tol):
    problem = sdp.Problem(-entry(2, 0, 1), [entry(2, 0, 0)], [1])
    assert sdp.solve(problem, tol, method=method).status in ("inaccurate", "unbounded")


@pytest.mark.parametrize("tol", [1e-3, 1e-6])
def test_infeasible_with_no_certificate(method, tol):
    problem = sdp.Problem(entry(2, 0, 0), [entry(2, 0, 0), entry(2, 0, 1)], [0, 1])
    assert sdp.solve(problem, tol, method=method).status in ("inaccurate", "infeasible")


def test_optimum_not_attained(method):
    problem = sdp.Problem(np.diag([1.0, 0, 1]), [entry(3, 0, 1), entry(3, 2, 2)], [3, 2])
    solution = sdp.solve(problem, method=method)
    assert solution.status in ("optimal", "inaccurate")
    assert solution.objective == pytest.approx(2, rel=1e-4)


def test_dependent_rows(method):
    agreeing = sdp.solve(sdp.Problem(TRIANGLE, [np.eye(3)], [3], diagonal=1), method=method)
    assert agreeing.status == "optimal"
    assert agreeing.objective == pytest.approx(-3, rel=2e-6)
    problem = sdp.Problem(TRIANGLE, [np.eye(3)], [3.01], diagonal=1)
    clashing = sdp.solve(problem, method=method)
    assert clashing.status == sdp.verify(problem, clashing).status == "infeasible"


def test_no_constraints(method):
    definite = sdp.solve(sdp.Problem([[2, 1], [1, 2]]), method=method)
    assert (definite.status, definite.objective, definite.rank) == ("optimal", 0, 0)
    problem = sdp.Problem([[1, 2], [2, 1]])
    indefinite = sdp.solve(problem, method=method)
    assert indefinite.status == sdp.verify(problem, indefinite).status == "unbounded"
    assert indefinite.objective == -np.inf


def test_an_index_that_no_row_mentions(method):
    def status(cost):
        return sdp.solve(sdp.Problem(np.diag(cost), [entry(2, 1, 1)], [1]), method=method).status

    assert [status(c) for c in ([0, 0], [0, 1], [-1, -1])] == ["optimal", "optimal", "unbounded"]


@pytest.mark.parametrize("penalty", [1e6, 1e9, 1e12])
def test_a_penalty_does_not_swallow_the_answer(method, penalty):
    solution = sdp.solve(sdp.Problem(np.diag([penalty, 1, 2]), [np.eye(3)], [1]), method=method)
    assert solution.status == "optimal" or method != "auto"
    assert solution.status != "optimal" or solution.objective == pytest.approx(1, rel=2e-6)


def test_hermitian_dual(method):
    solution = sdp.solve(sdp.Problem([[2, 1j], [-1j, 2]], [np.eye(2)], [1]), method=method)
    assert (solution.status, solution.rank) == ("optimal", 1)
    assert solution.objective == pytest.approx(1, rel=2e-6)
    np.testing.assert_allclose(solution.dual, [1], rtol=2e-6)
