"""`solve(reduce_rank=...)`, and the limits on time and memory around it."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import lowrank_sdp as sdp
from lowrank_sdp.progress import Deadline
from lowrank_sdp.solvers import interior_point, postsolve
from tests.helpers import gram, random_problem


def build_flat_problem(rng, order, constraint_count, is_complex=False):
    """The cost is a constraint, so every feasible point is optimal."""
    arguments, _ = random_problem(rng, order, constraint_count, 2, is_complex, density=0.1)
    return sdp.Problem(**arguments | {"C": np.eye(order)}), arguments


def build_banded_lp(rng, variable_count, has_cost):
    shape = (variable_count // 2, variable_count)
    diagonals = rng.uniform(0.2, 1, (3, shape[0]))
    A = sp.diags_array(diagonals, offsets=[0, 1, shape[0]], shape=shape).tocsr()
    cost = rng.uniform(0.1, 1, variable_count) if has_cost else A.sum(axis=0)
    rhs = A @ rng.random(variable_count)
    return sdp.Problem.from_blocks([sdp.Block(cost, A, cone="nonnegative")], rhs)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(
    ("policy", "constraint_count", "expected"),
    [("auto", 30, True), (False, 30, False), ("auto", 320, False), (True, 320, True)],
)
def test_policy_decides_rank_bound(rng, policy, constraint_count, expected, is_complex):
    problem, arguments = build_flat_problem(rng, 40, constraint_count, is_complex)
    solution = sdp.solve(problem, method="interior_point", reduce_rank=policy)
    rank = solution.rank
    dimension = rank**2 if is_complex else rank * (rank + 1) // 2
    assert solution.status == sdp.verify(problem, solution).status == "optimal"
    assert solution.meets_rank_bound == (dimension <= constraint_count + 2) == expected
    values = np.tensordot(np.conj(arguments["A_eq"]), gram(solution.factor)).real
    np.testing.assert_allclose(values, arguments["b_eq"], atol=1e-6)


def test_same_seed_gives_same_reduction(rng):
    problem, _ = build_flat_problem(rng, 40, 60)
    first, second = (sdp.solve(problem, reduce_rank=True) for _ in range(2))
    np.testing.assert_array_equal(first.factor, second.factor)
    assert first.iteration_count == second.iteration_count > 0
    assert first.solve_time > 0


@pytest.mark.parametrize("has_cost", [True, False])
def test_sparse_lp_reaches_vertex_in_linear_memory(rng, has_cost):
    sdp.solve(build_banded_lp(rng, 4000, has_cost), reduce_rank=True)  # loads the kernels
    problem = build_banded_lp(rng, 10_000, has_cost)
    tracemalloc.start()
    solution = sdp.solve(problem, reduce_rank=True)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (solution.status, solution.meets_rank_bound) == ("optimal", True)
    assert solution.rank <= 5000
    assert peak_bytes < 100e6  # a dense 5,000 × 5,000 matrix has 200 MB


def test_verified_point_stays_optimal_after_deadline(rng, monkeypatch):
    reduce_optimal_point = postsolve.reduce_optimal_point

    def expire_then_reduce(*arguments):
        monkeypatch.setattr(Deadline, "expired", True)
        return reduce_optimal_point(*arguments)

    monkeypatch.setattr(postsolve, "reduce_optimal_point", expire_then_reduce)
    solution = sdp.solve(build_flat_problem(rng, 30, 10)[0], method="interior_point")
    assert (solution.status, solution.meets_rank_bound) == ("optimal", False)


def build_raising_function(error_type):
    def raise_error(*arguments):
        raise error_type

    return raise_error


@pytest.mark.parametrize("error_type", [MemoryError, np.linalg.LinAlgError])
def test_failed_reduction_keeps_verified_point(rng, monkeypatch, error_type):
    monkeypatch.setattr(postsolve, "reduce_optimal_point", build_raising_function(error_type))
    solution = sdp.solve(build_flat_problem(rng, 30, 10)[0], method="interior_point")
    assert (solution.status, solution.meets_rank_bound) == ("optimal", False)


def test_solver_failures_are_translated(rng, monkeypatch):
    problem, _ = build_flat_problem(rng, 30, 10)
    monkeypatch.setattr(interior_point, "claims", build_raising_function(np.linalg.LinAlgError))
    assert sdp.solve(problem, method="interior_point").status == "inaccurate"
    monkeypatch.setattr(interior_point, "claims", build_raising_function(MemoryError))
    with pytest.raises(ValueError, match="does not fit in memory"):
        sdp.solve(problem, method="interior_point")


@pytest.mark.parametrize("value", ["always", 1, None])
def test_solve_rejects_invalid_policy(value):
    with pytest.raises(ValueError, match="reduce_rank must be"):
        sdp.solve(sdp.Problem(np.eye(2)), reduce_rank=value)
