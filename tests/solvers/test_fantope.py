import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from scipy.sparse.linalg import aslinearoperator

import lowrank_sdp as sdp
from lowrank_sdp.solvers import fantope
from lowrank_sdp.solvers.fantope.matrices import DenseMatrices, ThinMatrices, whole_matrices
from lowrank_sdp.solvers.fantope.newton import Iterate, Program, State
from lowrank_sdp.solvers.fantope.prices import Prices
from lowrank_sdp.solvers.fantope.spectrum import Maximiser, Trace, shares, support
from tests.helpers import cvxpy_optimum, gram, hermitian, inner, random_problem

TRACES = [Trace(), Trace(2, 2), Trace(2.5, 2.5), Trace(high=1), Trace(high=5), Trace(low=5)]
TRACES += [Trace(0, 0), Trace(6, 6)]


def solve(problem, **options):
    return sdp.solve(problem, method="fantope", **options)


def sparse_hermitian(rng, n, is_complex=False):
    matrix = sp.random_array((n, n), density=4 / n, rng=rng, data_sampler=rng.standard_normal)
    matrix = matrix * (1 + 1j) if is_complex else matrix
    return (matrix + matrix.conj().T).tocsr()


@pytest.mark.parametrize("trace", TRACES)
def test_support_is_the_linear_program_in_the_eigenvalues(rng, trace):
    values = np.sort(rng.standard_normal(6))[::-1]
    limits = [min(trace.high, 99), -max(trace.low, -99)]
    optimum = -linprog(-values, [np.ones(6), -np.ones(6)], limits, bounds=(0, 1)).fun
    value, threshold = support(values, trace)
    level = 0 if threshold == 0 else trace.high if threshold > 0 else trace.low
    assert value == pytest.approx(optimum, abs=1e-12)
    assert threshold * level + np.maximum(values - threshold, 0).sum() == pytest.approx(optimum)
    assert shares(values, trace, 1e-9)[0] @ values == pytest.approx(optimum, abs=1e-8)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("smoothing", [1e-3, 2.0])
@pytest.mark.parametrize("trace", TRACES[:6])
def test_derivatives_match_differences(rng, trace, smoothing, is_complex):
    matrices = np.array([hermitian(rng, 6, is_complex) for _ in range(3)])
    program = Program(
        DenseMatrices(matrices), Prices.on_simplex(np.eye(3), rng.standard_normal(3)), trace
    )
    u, centre, step = rng.random(3), hermitian(rng, 6, is_complex)[:, :2] / 4, 1e-6

    def at(u):
        return Iterate(program, State(u, np.zeros(1), centre, smoothing))

    pairs = [(at(u + move), at(u - move)) for move in step * np.eye(3)]
    slopes = [(ahead.smoothed - behind.smoothed) / (2 * step) for ahead, behind in pairs]
    bends = [(ahead.gradient - behind.gradient) / (2 * step) for ahead, behind in pairs]
    np.testing.assert_allclose(at(u).gradient, slopes, atol=1e-6)
    np.testing.assert_allclose(at(u).hessian(), bends, atol=1e-5)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("n", "n_eq", "n_ub"), [(1, 1, 1), (6, 1, 0), (7, 4, 3), (6, 12, 20)])
def test_agrees_with_cvxpy(rng, n, n_eq, n_ub, is_complex):
    arguments, _ = random_problem(rng, n, n_eq, n_ub, is_complex, below_identity=True)
    solution = solve(sdp.Problem(**arguments), tol=1e-8)
    assert (solution.status, solution.bound_kind) == ("optimal", "proved")
    assert solution.objective == pytest.approx(cvxpy_optimum(**arguments), rel=1e-5)


@pytest.mark.parametrize("kind", ["none", "at most", "at least", "twice", "squares", "no interior"])
def test_every_kind_of_row(rng, kind):
    C, A, eye = hermitian(rng, 6), hermitian(rng, 6), np.eye(6)
    rows = {
        "none": {},
        "at most": {"A_ub": [3 * eye, A], "b_ub": [4.5, 0.0]},
        "at least": {"A_ub": [-eye, A], "b_ub": [-5.0, A.trace() * 5 / 6]},
        "twice": {"A_eq": [eye, 2 * eye, A, A], "b_eq": [2.0, 4.0, 0.1, 0.1]},
        "squares": {"A_sq": [A, eye], "b_sq": [1.0, 2.0]},
        "no interior": {"A_eq": [eye, np.ones((6, 6))], "b_eq": [2.0, 0.0]},
    }[kind]
    solution = solve(sdp.Problem(C, below_identity=True, **rows))
    assert solution.status == "optimal"
    expected = cvxpy_optimum(C, below_identity=True, **rows)
    assert solution.objective == pytest.approx(expected, rel=1e-3 if "interior" in kind else 1e-5)


@pytest.mark.parametrize("cone", ["free", "nonnegative"])
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_epigraph_of_diagonal_matrices_is_a_linear_program(rng, cone, unit):
    diagonals = rng.random((5, 8))
    matrix = sdp.Block(np.zeros((8, 8)), [np.eye(8)], [-unit * np.diag(row) for row in diagonals])
    blocks = [matrix, sdp.Block([1.0], None, np.ones((5, 1)), cone=cone)]
    problem = sdp.Problem.from_blocks(blocks, [3], np.zeros(5), below_identity=True, maximize=True)
    rows, bounds = np.c_[-diagonals, np.ones(5)], [(0, 1)] * 8 + [(None, None)]
    linear = linprog(-np.eye(9)[8], rows, np.zeros(5), [[1] * 8 + [0]], [3], bounds)
    solution = solve(problem)
    assert (solution.status, solution.bound_kind) == ("optimal", "proved")
    assert solution.objective / unit == pytest.approx(-linear.fun, rel=1e-6)


def test_several_blocks_share_the_trace():
    blocks = [sdp.Block(np.diag(costs), [np.eye(2)]) for costs in ([1.0, 4.0], [2.0, 3.0])]
    solution = solve(sdp.Problem.from_blocks(blocks, [2.5], below_identity=True))
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(4.5))


@pytest.mark.parametrize("n", [5, 320])
@pytest.mark.parametrize("excess", [1.01, 100.0])
def test_infeasible(rng, n, excess):
    A = hermitian(rng, n)
    most = np.linalg.eigvalsh(A)[-2:].sum()
    problem = sdp.Problem(
        hermitian(rng, n), [np.eye(n), A], [2, excess * most], below_identity=True
    )
    assert solve(problem).status == "infeasible"


def test_a_trace_beyond_the_order_is_infeasible():
    assert (
        solve(sdp.Problem(np.eye(3), [np.eye(3)], [3.5], below_identity=True)).status
        == "infeasible"
    )


def test_a_scalar_can_be_unbounded():
    blocks = [sdp.Block(np.eye(2), None, [np.eye(2)]), sdp.Block([1.0], None, [[1.0]], cone="free")]
    assert (
        solve(sdp.Problem.from_blocks(blocks, b_ub=[1], below_identity=True)).status == "unbounded"
    )


@pytest.mark.parametrize("kind", ["dense", "sparse", "complex", "factored", "operator"])
def test_large_problem_has_the_planted_optimum(rng, kind):
    """With C = S + Σ yₖ·Aₖ, the lowest eigenvectors of S are optimal for their own b."""
    n, d = 520, 3
    make = {
        "dense": lambda: hermitian(rng, n),
        "complex": lambda: sparse_hermitian(rng, n, True),
        "factored": lambda: sdp.Factored(rng.standard_normal((n, 6)), rng.standard_normal(6)),
    }.get(kind, lambda: sparse_hermitian(rng, n))
    S, A = sp.diags_array(-50 / np.arange(1.0, n + 1)), [make() for _ in range(3)]
    U = np.eye(n, d)
    C = S + 0.1 * sum(a @ np.eye(n) if kind == "factored" else a for a in A)
    b, optimum = [inner(U, a @ U) for a in A], inner(U, C @ U)
    if kind == "operator":
        C, A = aslinearoperator(C), [aslinearoperator(a) for a in A]
    solution = solve(sdp.Problem(C, [*A, sp.eye_array(n)], [*b, d], below_identity=True))
    assert (solution.status, solution.rank) == ("optimal", d)
    assert solution.objective == pytest.approx(optimum, rel=1e-6)
    assert solution.bound <= optimum + 1e-9
    assert kind != "operator" or solution.bound_kind == "probabilistic"


def test_the_subspace_finds_a_rank_that_no_trace_gives_away(rng):
    costs = np.append(-1 - rng.random(25), 1 + rng.random(2500))
    solution = solve(sdp.Problem(sp.diags_array(costs), below_identity=True))
    assert (solution.status, solution.rank) == ("optimal", 25)
    assert solution.objective == pytest.approx(costs[:25].sum(), rel=1e-6)


def test_limits_return_a_point_with_a_valid_bound(rng):
    arguments, X = random_problem(rng, 12, 20, 5, below_identity=True)
    for limit, status in [({"max_iter": 1}, "inaccurate"), ({"time_limit": 0}, "time_limit")]:
        solution = solve(sdp.Problem(**arguments), **limit)
        assert solution.status == status
        assert solution.bound <= inner(arguments["C"], X)
        assert np.linalg.norm(gram(solution.factor), 2) <= 1 + 1e-12


def test_applies_only_below_the_identity():
    assert fantope.estimated_seconds(sdp.Problem(np.eye(2)).form) == np.inf
    assert fantope.estimated_seconds(sdp.Problem(np.eye(2), below_identity=True).form) < 1


def test_importing_loads_no_heavy_library():
    code = (
        "import sys, lowrank_sdp.rounding.iterative, lowrank_sdp.rounding.s_lemma;"
        "sys.exit(bool({'numba', 'cvxpy', 'sklearn', 'matplotlib'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_large_diagonal_problem_is_a_linear_program(rng):
    cost, *rows = rng.random((4, 700))
    rows, rhs = [np.ones(700), *rows], [3, 2.0, 1.0, 2.2]
    matrices = [sp.diags_array(row) for row in rows]
    solution = solve(sdp.Problem(sp.diags_array(cost), matrices, rhs, below_identity=True))
    assert solution.status == "optimal"
    linear = linprog(cost, A_eq=rows, b_eq=rhs, bounds=(0, 1))
    assert solution.objective == pytest.approx(linear.fun, rel=2e-6)


def test_more_free_scalars_than_rows_that_can_price_them(rng):
    """The multipliers are then held at zero by dependent equations."""
    for _ in range(10):
        A, a = [gram(hermitian(rng, 4)) for _ in range(2)], rng.standard_normal((2, 3))
        blocks = [sdp.Block(np.eye(4), None, A), sdp.Block(np.zeros(3), None, a, cone="free")]
        solution = solve(sdp.Problem.from_blocks(blocks, b_ub=[-1, -2], below_identity=True))
        assert (solution.status, solution.objective) == ("optimal", 0)


@pytest.mark.parametrize("is_complex", [False, True])
def test_thin_matrices_in_small_pieces_have_the_curvature_of_dense_ones(rng, is_complex):
    rows = [sp.coo_array(([1.0], ([k], [k])), (30, 30)) for k in range(4)]
    rows += [sparse_hermitian(rng, 30, is_complex), sdp.Factored(rng.standard_normal((30, 2)))]
    problem = sdp.Problem(hermitian(rng, 30, is_complex), rows, np.ones(6), below_identity=True)
    thin, dense = ThinMatrices(problem.form.matrices), whole_matrices(problem.form.matrices)
    weights, X = rng.standard_normal(7), hermitian(rng, 30, is_complex)
    np.testing.assert_allclose(thin.combine(weights), dense.combine(weights), atol=1e-13)
    np.testing.assert_allclose(thin.values(X), dense.values(X), atol=1e-12)
    values, vectors = np.linalg.eigh(X)
    share, is_held = shares(values[::-1], Trace(6, 6), np.ptp(values) / 5)
    at = Maximiser(values[::-1], vectors[:, ::-1], share, np.ptp(values) / 5, is_held)
    (whole,), pieces = at.curvature_roots(dense, 30), np.hstack([*at.curvature_roots(thin, 2)])
    np.testing.assert_allclose(pieces @ pieces.T, whole @ whole.T, atol=1e-12)


def test_the_partition_bound_of_a_cycle_is_a_sum_of_its_eigenvalues(rng):
    """By symmetry the fixed diagonal costs nothing, so adding any diagonal adds a constant."""
    n, extra = 120, rng.random(120)
    step = np.roll(np.eye(n), 1, axis=0)
    cost = sp.csr_array(np.diag(2 + extra) - step - step.T)
    solution = solve(sdp.Problem(cost, diagonal=3 / n, below_identity=True))
    assert solution.status == "optimal"
    optimum = 4 * (1 - np.cos(2 * np.pi / n)) + 3 * extra.mean()
    assert solution.objective == pytest.approx(optimum, rel=2e-6)


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize("weights", [np.ones(50), np.geomspace(0.1, 10, 50), -np.ones(50)])
def test_a_set_trace_is_enough(rng, weights, is_complex):
    C, *rows = (hermitian(rng, 50, is_complex) for _ in range(5))
    problem = sdp.Problem(C, [np.diag(weights)], [7 * weights.mean()], rows, [-1.0] * 4)
    found, reference = sdp.solve(problem), sdp.solve(problem, method="interior_point")
    assert (found.method, found.status, found.bound_kind) == ("fantope", "optimal", "proved")
    assert found.objective == pytest.approx(reference.objective, rel=3e-6)
    np.testing.assert_allclose(found.dual, reference.dual, rtol=1e-2, atol=1e-3)


def test_a_set_trace_refutes_a_row_beyond_the_spectrum(rng):
    A = hermitian(rng, 50)
    beyond = 3 * np.linalg.eigvalsh(A)[-1] + 0.01
    found = sdp.solve(sdp.Problem(hermitian(rng, 50), [np.eye(50), A], [3, beyond]))
    assert (found.method, found.status) == ("fantope", "infeasible")


def test_many_rounds_in_a_subspace_do_not_freeze_the_solution(rng):
    C, *rows = (hermitian(rng, 320) for _ in range(31))
    found = solve(sdp.Problem(C, [np.eye(320)], [1], rows, [0.1] * 30), max_iter=400)
    slack = C - np.tensordot(found.dual[1:], rows, 1)
    assert found.status == "optimal"
    assert found.objective == pytest.approx(
        np.linalg.eigvalsh(slack)[0] + 0.1 * found.dual[1:].sum(), rel=1e-5
    )


def test_a_limit_on_the_trace_is_not_enough():
    with pytest.raises(ValueError, match="below_identity or a set trace"):
        solve(sdp.Problem(-np.eye(3), A_ub=[np.eye(3)], b_ub=[1e6]))
