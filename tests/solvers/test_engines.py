"""Every engine on every kind of problem that it takes, against cvxpy or a theorem."""

import tracemalloc

import networkx as nx
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import aslinearoperator

import lowrank_sdp as sdp
from tests.helpers import cvxpy_optimum, gram, hermitian, inner, random_problem

GENERAL = ["auto", "interior_point", "augmented_lagrangian", "clarabel", "scs", "mosek"]
NATIVE = GENERAL[:3]


def solved(problem, method="auto", **options):
    try:
        solution = sdp.solve(problem, method=method, **options)
    except (ImportError, RuntimeError) as error:
        if method != "mosek":
            raise
        assert "licence" in str(error)
        pytest.skip("no MOSEK licence")
    assert solution.status == sdp.verify(problem, solution).status == "optimal"
    return solution


def sparse_hermitian(rng, n, is_complex=False, degree=6):
    return sp.csr_array(hermitian(rng, n, is_complex, degree / (2 * n)))


@pytest.mark.parametrize("method", GENERAL)
@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("kind", ["equalities", "inequalities", "squares", "below_identity"])
def test_random_problems(rng, kind, is_complex, method):
    n_ub = 0 if kind == "equalities" else 4
    arguments, _ = random_problem(rng, 7, 5, n_ub, is_complex, 0.5, kind == "below_identity")
    if kind == "squares":
        arguments |= {"A_sq": [hermitian(rng, 7, is_complex) for _ in range(3)], "b_sq": [1, 2, 3]}
    expected, solution = cvxpy_optimum(**arguments), solved(sdp.Problem(**arguments), method)
    assert solution.objective == pytest.approx(expected, rel=3e-6)
    assert solution.bound <= expected + 1e-7 * abs(expected)
    assert solution.bound_kind == "proved"


@pytest.mark.parametrize("method", NATIVE)
@pytest.mark.parametrize(("is_complex", "n_rows"), [(False, 2), (True, 3)])
def test_few_rows_give_rank_one_even_if_every_point_is_optimal(rng, is_complex, n_rows, method):
    arguments, _ = random_problem(rng, 9, n_rows, 0, is_complex)
    assert solved(sdp.Problem(**arguments | {"C": np.eye(9)}), method).rank == 1


@pytest.mark.parametrize("method", GENERAL[:4])
def test_several_blocks_with_scalars(rng, method):
    """t is free and equals both traces; the cheapest scalar of the simplex is chosen."""
    A, B, c = hermitian(rng, 4), hermitian(rng, 6), rng.random(5)
    blocks = [
        sdp.Block(A, [np.eye(4), None, None]),
        sdp.Block(c, [np.zeros(5), np.zeros(5), np.ones(5)], cone="nonnegative"),
        sdp.Block(B, [None, np.eye(6), None]),
        sdp.Block([0.0], [[-1], [-1], [0]], [[1.0]], cone="free"),
    ]
    solution = solved(sdp.Problem.from_blocks(blocks, [0, 0, 1], [2.0]), method)
    least = np.linalg.eigvalsh(A)[0] + np.linalg.eigvalsh(B)[0]
    assert solution.objective == pytest.approx(2 * least + c.min(), rel=3e-6)
    np.testing.assert_allclose(solution.factors[1], c == c.min(), atol=1e-3)


@pytest.mark.parametrize("method", NATIVE)
def test_free_scalars_that_repeat_each_other(method):
    def problem(cost):
        matrix = sdp.Block(np.eye(2), [np.diag([1, 0]), [[0, 1], [1, 0]]])
        return sdp.Problem.from_blocks(
            [matrix, sdp.Block(cost, [[1, 2], [0, 0]], cone="free")], [0, 2]
        )

    assert solved(problem([-3, -6]), method).objective == pytest.approx(4, rel=2e-6)
    assert sdp.solve(problem([-3, -5]), method=method).status == "unbounded"


@pytest.mark.parametrize("method", NATIVE)
@pytest.mark.parametrize("held_as", [np.asarray, sp.csr_array, aslinearoperator, "factors"])
def test_least_eigenvalue_however_the_matrix_is_held(rng, held_as, method):
    vectors, weights = rng.standard_normal((30, 5)), rng.standard_normal(5)
    C = (vectors * weights) @ vectors.T
    given = sdp.Factored(vectors, weights) if held_as == "factors" else held_as(C)
    solution = solved(sdp.Problem(given, [sp.eye_array(30)], [1]), method)
    assert solution.objective == pytest.approx(np.linalg.eigvalsh(C)[0], rel=2e-6)


@pytest.mark.parametrize("method", NATIVE)
def test_phase_retrieval_recovers_the_signal(rng, method):
    rows, signal = (rng.standard_normal((*s, 2)) @ [1, 1j] for s in [(130, 16), (16,)])
    problem = sdp.Problem(np.eye(16), sdp.rank_one_rows(rows), np.abs(rows.conj() @ signal) ** 2)
    np.testing.assert_allclose(
        gram(solved(problem, method).factor), gram(signal[:, None]), atol=1e-3
    )


@pytest.mark.parametrize("method", NATIVE)
def test_lovasz_number_of_an_odd_cycle(method):
    n, k = 101, np.arange(101)
    rows = sdp.sparse_rows((n + 1, n), np.r_[k, 0 * k + n], np.r_[k, k], np.r_[(k + 1) % n, k], 1.0)
    problem = sdp.Problem(np.ones((n, n)), rows, np.arange(n + 1) == n, maximize=True)
    expected = n * np.cos(np.pi / n) / (1 + np.cos(np.pi / n))
    assert solved(problem, method).objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("fixed", [{"diagonal": np.linspace(1, 9, 90)}, {"identity_blocks": 3}])
@pytest.mark.parametrize("degree", [6, 180])
def test_fixed_diagonals_agree_with_interior_points(rng, degree, fixed, is_complex):
    problem = sdp.Problem(sparse_hermitian(rng, 90, is_complex, degree), **fixed)
    fast = solved(problem)
    assert fast.method == "fixed_diagonal"
    assert fast.objective == pytest.approx(solved(problem, "interior_point").objective, rel=2e-6)


def test_identity_blocks_are_met(rng):
    X = gram(solved(sdp.Problem(hermitian(rng, 16, True), identity_blocks=2)).factor)
    np.testing.assert_allclose(X * np.kron(np.eye(8), np.ones((2, 2))), np.eye(16), atol=1e-6)


@pytest.mark.parametrize("wording", ["scaled", "differences", "redundant", "upper_limits"])
def test_a_fixed_diagonal_is_recognised_however_it_is_written(rng, wording):
    n = 30
    C, units = hermitian(rng, n) * (1 - np.eye(n)), [np.diag(e) for e in np.eye(n)]
    scales = rng.standard_normal(n)
    rows = {
        "scaled": ([s * E for s, E in zip(scales, units, strict=True)], scales),
        "differences": ([np.eye(n), *(E - units[0] for E in units[1:])], n * np.eye(n)[0]),
        "redundant": ([np.eye(n), *units, units[3]], [n, *[1] * (n + 1)]),
        "upper_limits": (None, None, units, np.ones(n)),
    }[wording]
    solution = solved(sdp.Problem(C, *rows))
    assert solution.method == "fixed_diagonal"
    expected = solved(sdp.Problem(C, diagonal=1), "interior_point").objective
    assert solution.objective == pytest.approx(expected, rel=2e-6)


@pytest.mark.parametrize("method", NATIVE)
@pytest.mark.parametrize("ones", [np.ones((40, 40)), sdp.Factored(np.ones(40))])
def test_bisection_of_a_cycle_has_no_interior_point(ones, method):
    laplacian = nx.laplacian_matrix(nx.cycle_graph(40))
    solution = solved(sdp.Problem(laplacian, [ones], [0], diagonal=1), method)
    assert solution.objective == pytest.approx(40 * (2 - 2 * np.cos(np.pi / 20)), rel=1e-5)


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("degree", [6, 400])
def test_too_low_a_starting_rank_is_escaped(rng, degree, rank):
    problem = sdp.Problem(sparse_hermitian(rng, 200, degree=degree), diagonal=1)
    from_signs = solved(problem, warm_start=rng.standard_normal((200, rank)))
    assert from_signs.method == "fixed_diagonal"
    assert from_signs.objective == pytest.approx(solved(problem).objective, rel=2e-6)


@pytest.mark.parametrize("method", GENERAL[:5])
@pytest.mark.parametrize("seed", range(3))
def test_infeasible_and_unbounded_come_with_their_rays(seed, method):
    rng = np.random.default_rng(seed)
    A, definite = [hermitian(rng, 6) for _ in range(3)], gram(rng.standard_normal((6, 9)))
    rows, b = [*A, definite - sum(A)], [1, 1, 1, -4]
    refuted = sdp.solve(sdp.Problem(hermitian(rng, 6), rows, b), method=method)
    assert (refuted.status, refuted.objective) == ("infeasible", np.inf)
    assert refuted.dual @ b > 0
    assert np.linalg.eigvalsh(np.tensordot(refuted.dual, rows, 1))[-1] <= 1e-7 * refuted.dual @ b

    rows = [M - inner(M, definite) / inner(definite, definite) * definite for M in A]
    problem = sdp.Problem(definite, rows, [np.trace(M) for M in rows], maximize=True)
    endless = sdp.solve(problem, method=method)
    assert (endless.status, endless.objective) == ("unbounded", np.inf)
    ray = gram(endless.ray[0])
    assert max(abs(inner(M, ray)) for M in rows) <= 1e-6 * inner(definite, ray)


@pytest.mark.parametrize("method", [*NATIVE, "fixed_diagonal"])
def test_a_time_limit_gives_a_valid_bound_and_a_warm_start(rng, method):
    problem = sdp.Problem(sparse_hermitian(rng, 160), diagonal=1)
    stopped = sdp.solve(problem, time_limit=0, method=method)
    finished = solved(problem, method, warm_start=stopped)
    assert stopped.status == "time_limit"
    assert -np.inf < stopped.bound <= finished.objective
    assert solved(problem, warm_start=finished).method == "warm_start"


def test_a_large_problem_with_scalars_holds_no_square_array(rng):
    """The least eigenvalue of a path with one heavy loop, against a scalar that costs more."""
    n = 6000
    C = sp.diags_array([-1.0, -1.0], offsets=[-1, 1], shape=(n, n), format="lil")
    C[0, 0] = -2.0
    blocks = [sdp.Block(C, [sp.eye_array(n)]), sdp.Block([-2.0], [[1.0]], cone="nonnegative")]
    tracemalloc.start()
    solution = solved(sdp.Problem.from_blocks(blocks, [1]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert solution.method == "augmented_lagrangian"
    assert solution.objective == pytest.approx(-2.5, rel=2e-6)
    assert peak < 8 * n * n / 2


def test_the_same_seed_gives_the_same_factor(rng):
    problem = sdp.Problem(sparse_hermitian(rng, 100), diagonal=1)
    np.testing.assert_array_equal(sdp.solve(problem).factor, sdp.solve(problem).factor)


def test_the_dual_is_the_derivative_in_the_right_hand_side(rng):
    arguments, _ = random_problem(rng, 6, 3, 3)
    change = 1e-4 * rng.standard_normal(6)
    moved = {"b_eq": arguments["b_eq"] + change[:3], "b_ub": arguments["b_ub"] + change[3:]}
    before, after = (
        solved(sdp.Problem(**given, maximize=True), tol=1e-9)
        for given in (arguments, arguments | moved)
    )
    assert after.objective - before.objective == pytest.approx(before.dual @ change, rel=1e-2)


def test_progress_is_shown_only_on_request(rng, capsys):
    problem = sdp.Problem(hermitian(rng, 5), diagonal=1)
    sdp.solve(problem)
    assert capsys.readouterr() == ("", "")
    sdp.solve(problem, verbose=True)
    assert "method=" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tol": 0}, "tol"),
        ({"time_limit": -1}, "time_limit"),
        ({"method": "simplex"}, "one of"),
        ({"method": "fixed_diagonal"}, "fix the diagonal"),
        ({"warm_start": np.ones((3, 1))}, "do not fit"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        sdp.solve(sdp.Problem(np.eye(2), [np.eye(2)], [1]), **options)
