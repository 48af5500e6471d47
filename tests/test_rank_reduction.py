import numpy as np
import pytest

import lowrank_sdp as sdp
from tests.helpers import gram, hermitian, inner, random_problem


def assert_kept(arguments, before, after):
    for A, b in zip(arguments["A_eq"], arguments["b_eq"], strict=True):
        assert inner(A, after) == pytest.approx(b, abs=1e-8)
    for A, b in zip(arguments["A_ub"], arguments["b_ub"], strict=True):
        assert inner(A, after) <= b + 1e-8
    assert inner(arguments["C"], after) <= inner(arguments["C"], before) + 1e-9


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_barvinok_pataki_bound(seed, is_complex):
    rng = np.random.default_rng(seed)
    n, n_eq, n_ub = rng.integers(2, 50), rng.integers(1, 9), rng.integers(0, 5)
    arguments, X = random_problem(rng, n, n_eq, n_ub, is_complex, density=rng.choice([0.04, 1]))
    reduced = sdp.reduce_rank(sdp.Problem(**arguments), X)
    r = reduced.rank
    assert (r * r if is_complex else r * (r + 1) // 2) <= n_eq + n_ub
    assert_kept(arguments, X, gram(reduced.factor))


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_bound_on_fractional_eigenvalues_below_the_identity(seed, is_complex):
    rng = np.random.default_rng(seed)
    n_eq, n_ub = rng.integers(1, 7), rng.integers(0, 4)
    arguments, X = random_problem(rng, 14, n_eq, n_ub, is_complex, below_identity=True)
    reduced = gram(sdp.reduce_rank(sdp.Problem(**arguments), X).factor)
    eigenvalues = np.linalg.eigvalsh(reduced)
    f = np.sum((eigenvalues > 1e-8) & (eigenvalues < 1 - 1e-8))
    assert (f * f if is_complex else f * (f + 1) // 2) <= n_eq + n_ub
    assert eigenvalues.max() <= 1 + 1e-9
    assert_kept(arguments, X, reduced)


@pytest.mark.parametrize("seed", range(5))
def test_caratheodory(seed):
    rng = np.random.default_rng(seed)
    columns = rng.standard_normal((6, 4)) @ rng.standard_normal((4, 40))
    weights = rng.random(40)
    reduced = sdp.reduce_weights(columns, weights)
    assert np.count_nonzero(reduced) <= 4  # the rank, which is below the number of rows
    assert reduced.min() >= 0
    assert reduced.sum() <= weights.sum()
    np.testing.assert_allclose(columns @ reduced, columns @ weights, atol=1e-9)


def test_bound_is_summed_over_blocks(rng):
    m = 9
    matrices = [[hermitian(rng, n) for _ in range(m)] for n in (5, 7)]
    positive, free = rng.standard_normal((m, 6)), rng.standard_normal((m, 2))
    start = [np.eye(5), np.eye(7), np.ones(6), -np.ones(2)]

    def rows(X, Y, x, z):
        pairs = zip(*matrices, strict=True)
        return np.array([inner(A, X) + inner(B, Y) for A, B in pairs]) + positive @ x + free @ z

    blocks = [
        sdp.Block(np.eye(5), matrices[0]),
        sdp.Block(np.eye(7), matrices[1]),
        sdp.Block(np.ones(6), positive, cone="nonnegative"),
        sdp.Block(np.zeros(2), free, cone="free"),
    ]
    reduced = sdp.reduce_rank(sdp.Problem.from_blocks(blocks, rows(*start)), start)
    F, G, x, z = reduced.factors
    assert sum(r * (r + 1) // 2 for r in (F.shape[1], G.shape[1])) + np.count_nonzero(x) <= m - 2
    np.testing.assert_allclose(rows(gram(F), gram(G), x, z), rows(*start), atol=1e-9)
    assert reduced.objective <= 18


@pytest.mark.parametrize("seed", range(30))
def test_dependent_free_scalars_keep_constraints_and_meet_bound(seed):
    """The feasible set contains a line, and the last limit is distant."""
    rng = np.random.default_rng(seed)
    columns, start = 1.0 * rng.integers(-3, 4, (4, 9)), rng.standard_normal(9)
    limits = columns @ start + [0, 0, 8, 2.0**20]
    block = sdp.Block(-columns[0] - columns[1], A_ub=columns, cone="free")
    problem = sdp.Problem.from_blocks([block], b_ub=limits)
    reduced = sdp.reduce_rank(problem, start)
    assert reduced.meets_rank_bound
    assert reduced.rank <= 4
    assert (columns @ reduced.factors[0] <= limits + 1e-8).all()
    assert reduced.objective == pytest.approx(-limits[0] - limits[1], abs=1e-8)


@pytest.mark.parametrize("is_complex", [False, True])
def test_truncation_from_full_rank_keeps_constraints(rng, is_complex):
    arguments, X = random_problem(rng, 60, 40, 5, is_complex, density=0.05)
    reduced = sdp.reduce_rank(sdp.Problem(**arguments), X)
    assert reduced.rank <= (6 if is_complex else 9)
    assert_kept(arguments, X, gram(reduced.factor))


def test_an_unbounded_problem_keeps_its_cost():
    reduced = sdp.reduce_rank(sdp.Problem(-np.eye(4)), np.eye(4))
    assert reduced.rank == 1
    assert reduced.objective <= -4 + 1e-9


def test_an_optimal_start_stays_optimal(rng):
    problem = sdp.Problem(**random_problem(rng, 6, 4)[0])
    assert sdp.reduce_rank(problem, sdp.solve(problem)).status == "optimal"


@pytest.mark.parametrize(
    ("start", "message"),
    [(2 * np.eye(2), "not feasible"), ([[1, 2], [2, 1]], "semidefinite"), (np.eye(3), "shapes")],
)
def test_a_bad_start_is_refused(start, message):
    with pytest.raises(ValueError, match=message):
        sdp.reduce_rank(sdp.Problem(np.eye(2), diagonal=1.0), start)
