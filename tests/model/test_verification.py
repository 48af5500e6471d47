from dataclasses import replace

import numpy as np
import pytest

import lowrank_sdp as sdp
from tests.helpers import hermitian, random_problem


@pytest.fixture
def solved(rng):
    problem = sdp.Problem(**random_problem(rng, 8, 4, 2)[0])
    return problem, sdp.solve(problem)


def test_a_wrong_point_or_dual_is_found_out(solved, rng):
    problem, solution = solved
    rotation = np.linalg.qr(rng.standard_normal((8, 8))).Q
    wrong = [
        replace(solution, factors=(1.0001 * solution.factor,)),
        replace(solution, factors=(rotation @ solution.factor,)),
        replace(solution, dual=solution.dual + 1e-3),
    ]
    assert [sdp.verify(problem, s).status for s in wrong] == ["inaccurate"] * 3


def test_claimed_figures_are_not_believed(solved):
    problem, solution = solved
    for status in ("infeasible", "unbounded", "inaccurate"):
        claim = replace(solution, status=sdp.Status(status), objective=9.0, ray=solution.factors)
        report = sdp.verify(problem, claim)
        assert (report.status, report.objective) == ("optimal", pytest.approx(solution.objective))


def test_any_multipliers_give_a_valid_bound(solved, rng):
    problem, solution = solved
    for size in 10.0 ** np.arange(-6, 2):
        report = sdp.verify(
            problem, replace(solution, dual=solution.dual + size * rng.standard_normal(6))
        )
        assert report.bound_kind == "proved"
        assert report.bound <= solution.objective + 1e-6


@pytest.mark.parametrize("has_trace", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_residuals_do_not_depend_on_units(seed, has_trace):
    rng = np.random.default_rng(seed)
    arguments, _ = random_problem(rng, 6, 5)
    C = hermitian(rng, 6) + 5 * np.eye(6)
    A, b = (
        np.array(arguments["A_eq"])[1 - has_trace :],
        np.array(arguments["b_eq"])[1 - has_trace :],
    )
    problem = sdp.Problem(C, A, b)
    exact = sdp.solve(problem)
    rough = replace(exact, factors=(exact.factor + 1e-3,), dual=1.01 * exact.dual)

    d, rows, cost = 10 ** rng.uniform(-6, 6, 6), 10 ** rng.uniform(-6, 6, len(b)), 1e-7
    D = np.outer(d, d)
    rescaled = sdp.Problem(cost * C * D, rows[:, None, None] * A * D, rows * b)
    moved = replace(rough, factors=(rough.factor / d[:, None],), dual=rough.dual * cost / rows)
    before, after = sdp.verify(problem, rough), sdp.verify(rescaled, moved)
    for name in ("primal_residual", "dual_residual", "gap"):
        assert getattr(after, name) == pytest.approx(getattr(before, name), rel=0.05)
    assert sdp.solve(rescaled).objective == pytest.approx(cost * exact.objective, rel=3e-6, abs=0)


def test_a_distant_limit_does_not_excuse_violations():
    problem = sdp.Problem(np.eye(2), A_ub=[np.ones((2, 2))], b_ub=[1e12], diagonal=1)
    solution = sdp.solve(problem)
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(2))
    assert (
        sdp.verify(problem, replace(solution, factors=(0.9 * solution.factor,))).primal_residual
        > 0.1
    )


@pytest.mark.parametrize("order", [20, 400])
def test_nearly_parallel_constraint_is_not_ignored(order):
    """The second constraint forces X₁₁ = 1/2, and X = e₀·e₀ᵀ violates it by only 2⁻³¹."""
    cost, weight = np.diag(np.arange(order) > 0).astype(float), 2.0**-30
    tilted = np.diag(1 + weight * (np.arange(order) == 1))
    problem = sdp.Problem(cost, [np.eye(order), tilted], [1, 1 + weight / 2])
    relaxed = sdp.solve(sdp.Problem(cost, [np.eye(order)], [1]))
    report = sdp.verify(problem, replace(relaxed, dual=np.zeros(2)))
    assert max(report.primal_residual, report.dual_residual, report.gap) < 1e-6
    assert report.status == "inaccurate"


def test_penalty_does_not_loosen_gap():
    """Bisection of a cycle, with the balance constraint as a penalty."""
    shift = np.roll(np.eye(40), 1, axis=0)
    solution = sdp.solve(sdp.Problem(2 * np.eye(40) - shift - shift.T + 1e6, diagonal=1.0))
    expected = pytest.approx(80 * (1 - np.cos(2 * np.pi / 40)), rel=2e-6)
    assert (solution.status, solution.objective, solution.bound) == ("optimal", expected, expected)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_exact_least_squares_fit_is_optimal(rng, unit):
    vectors, signal = rng.standard_normal((30, 6)), rng.standard_normal(6)
    values = unit * (vectors @ signal) ** 2
    solution = sdp.solve(
        sdp.Problem(np.zeros((6, 6)), A_sq=sdp.rank_one_rows(vectors), b_sq=values)
    )
    assert solution.status == "optimal"
    assert solution.objective <= 1e-12 * values @ values


def test_large_data_does_not_hide_least_squares_residual():
    """Two readings of X₀₀ differ by 2, so the optimum is 1."""
    problem = sdp.Problem([[0.0]], A_sq=[[[1.0]], [[1.0]]], b_sq=[1e9 - 1, 1e9 + 1])
    solution = sdp.solve(problem)
    assert solution.status == "inaccurate" or solution.bound == pytest.approx(1, rel=1e-5)


def test_infeasibility_is_proved_by_definite_certificate():
    solution = sdp.solve(sdp.Problem(np.eye(2), [[[2, 1], [1, 2]]], [-1]))
    assert (solution.status, solution.bound_kind) == ("infeasible", "proved")


def test_without_a_trace_bound_a_negative_slack_is_only_approximate():
    problem = sdp.Problem(np.eye(2), [[[0, 1], [1, 0]]], [2])
    solution = sdp.solve(problem)
    assert sdp.verify(problem, replace(solution, dual=np.array([0.9]))).bound_kind == "proved"
    assert sdp.verify(problem, replace(solution, dual=np.array([1.1]))).bound_kind == "approximate"


@pytest.mark.parametrize("unit", [1e-20, 1e-9, 1e9, 1e20])
@pytest.mark.parametrize("n_free", [1, 12])
def test_a_whole_block_in_other_units(rng, n_free, unit):
    """max c·z with I − Σ zₖ·Aₖ = X ≽ 0, where z is mixed so that each row holds all of it."""
    i, j = np.triu_indices(6)
    entries = sdp.sparse_rows((len(i), 6), np.arange(len(i)), i, j, np.where(i == j, 1, 0.5))
    columns = rng.standard_normal((len(i), n_free)) * (i != j)[:, None]
    cost = rng.standard_normal(n_free)

    def optimum(unit):
        blocks = [
            sdp.Block(np.zeros((6, 6)), entries),
            sdp.Block(unit * cost, unit * columns, cone="free"),
        ]
        solution = sdp.solve(sdp.Problem.from_blocks(blocks, i == j, maximize=True))
        assert solution.status == "optimal"
        return solution.objective

    assert optimum(unit) == pytest.approx(optimum(1.0), rel=3e-6)


def test_rounding_noise_is_not_taken_for_data(rng):
    """Index 0 is in one row only, and would be blown up to give its noise a share in the rest."""
    i, j = np.triu_indices(7)
    kept = (i > 0) | (j == 1)
    A = np.array(
        [np.outer(np.eye(7)[a], np.eye(7)[b]) for a, b in zip(i[kept], j[kept], strict=True)]
    )
    A, X = A + A.swapaxes(1, 2), np.eye(7) + 1
    b = np.tensordot(A, X)
    noisy = A + 1e-17 * np.array([hermitian(rng, 7) for _ in A])
    clean, found = (sdp.solve(sdp.Problem(np.eye(7), rows, b)) for rows in (A, noisy))
    assert (found.status, found.objective) == ("optimal", pytest.approx(clean.objective, rel=3e-6))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_squares_alone_set_the_scale(unit):
    """min −u·X + X²/2 has the value −u²/2, and no right-hand side to measure X by."""
    solution = sdp.solve(sdp.Problem(-unit * np.eye(2), A_sq=[np.eye(2)], b_sq=[0]))
    assert (solution.status, solution.objective / unit**2) == ("optimal", pytest.approx(-0.5))
