from functools import partial

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.tests import solver_test_helpers as standard
from scipy.linalg import solve_continuous_lyapunov

import lowrank_sdp as sdp
from lowrank_sdp.solvers.cvxpy_plugin import routes, verdict
from tests.helpers import gram, hermitian

STANDARD = [
    (standard.StandardTestSDPs, ["sdp_1min", "sdp_1max", "sdp_2", "sdp_batched"]),
    (standard.StandardTestLPs, [f"lp_{k}" for k in range(7)]),
    (standard.StandardTestQPs, ["qp_0"]),
    (standard.StandardTestSOCPs, ["socp_0", "socp_1", "socp_2", "socp_3ax0", "socp_3ax1"]),
    (
        standard.StandardTestInfeasibleProblems,
        ["lp_ineq_constraints", "lp_eq_constraints", "psd_cone"],
    ),
]


@pytest.mark.filterwarnings("ignore:.*(backend|dimension greater than 2|skip).*")
@pytest.mark.parametrize(("suite", "name"), [(s, n) for s, names in STANDARD for n in names])
def test_cvxpys_own_solver_tests(suite, name):
    getattr(suite, f"test_{name}")(sdp.CvxpySolver())


def unit_diagonal(rng, n=20, **kind):
    X = cp.Variable((n, n), **kind)
    cost = cp.trace(hermitian(rng, n, "hermitian" in kind) @ X)
    cost = cp.real(cost) if "hermitian" in kind else cost
    return cp.Problem(cp.Maximize(cost), [cp.diag(X) == 1, *([] if "PSD" in kind else [X >> 0])])


def largest_eigenvalue(rng):
    x = cp.Variable(3)
    pencil = hermitian(rng, 8) + sum(x[k] * hermitian(rng, 8) for k in range(3))
    return cp.Problem(cp.Minimize(cp.lambda_max(pencil)), [cp.sum(x) == 1, x >= 0])


def hermitian_inequality(rng):
    y = cp.Variable(5)
    return cp.Problem(cp.Minimize(cp.sum(y)), [cp.diag(y) >> hermitian(rng, 5, True)])


def nearest_correlation(rng):
    X = cp.Variable((6, 6), symmetric=True)
    misfit = cp.sum_squares(X - hermitian(rng, 6))
    return cp.Problem(cp.Minimize(misfit), [X >> 0, cp.diag(X) == 1, X[0, 1] >= 0.3])


def mixed_blocks(rng):
    X, Y = cp.Variable((3, 3), hermitian=True), cp.Variable((4, 4), symmetric=True)
    z = cp.Variable(2)
    cost = cp.real(cp.trace(hermitian(rng, 3, True) @ X)) + cp.trace(hermitian(rng, 4) @ Y)
    cost += cp.quad_form(z, np.array([[2, 1], [1, 2]])) + z[0]
    rows = [cp.real(cp.trace(X)) + z[1] == 2, cp.trace(Y) == 2, Y << 0.8 * np.eye(4)]
    return cp.Problem(cp.Minimize(cost), [X >> 0, Y >> 0, *rows])


def nuclear_norm(rng):
    X = cp.Variable((4, 5))
    mask = rng.random(X.shape) < 0.6
    return cp.Problem(cp.Minimize(cp.normNuc(X)), [X[mask] == rng.standard_normal(mask.sum())])


def frobenius_distance(rng):
    X = cp.Variable((25, 25), PSD=True)
    return cp.Problem(cp.Minimize(cp.norm(X - hermitian(rng, 25), "fro")), [cp.diag(X) == 1])


def group_lasso(rng):
    x, A = cp.Variable((4, 3)), rng.standard_normal((30, 12))
    misfit = cp.norm(A @ x.flatten("C") - rng.standard_normal(30))
    return cp.Problem(cp.Minimize(misfit + cp.sum(cp.norm(x, axis=1))), [cp.norm(x, "fro") <= 0.1])


def sparse_pca(rng):
    X = cp.Variable((22, 22), PSD=True)
    gain = cp.vdot(gram(hermitian(rng, 22)), X) - 0.5 * cp.sum(cp.abs(X))
    return cp.Problem(cp.Maximize(gain), [cp.trace(X) == 1])


@pytest.mark.filterwarnings("ignore:.*(backend|dimension greater than 2)")
def test_a_batch_of_matrices(rng):
    X, costs = cp.Variable((2, 3, 3)), np.array([hermitian(rng, 3) for _ in range(2)])
    rows = [X >> 0, *(cp.trace(X[k]) == 1 for k in range(2))]
    problem = cp.Problem(cp.Minimize(cp.sum(cp.multiply(costs, X))), rows)
    least = np.linalg.eigvalsh(costs)[:, 0]
    assert problem.solve(solver=sdp.CvxpySolver()) == pytest.approx(least.sum(), rel=1e-5)
    slacks = costs - least[:, None, None] * np.eye(3)
    np.testing.assert_allclose(rows[0].dual_value, slacks, atol=1e-4)


def fair_pca(rng, is_complex=False, ceiling_first=False):
    X, level = cp.Variable((9, 9), hermitian=is_complex, symmetric=not is_complex), cp.Variable()
    real = cp.real if is_complex else lambda value: value
    covariances = [gram(hermitian(rng, 9, is_complex)) for _ in range(3)]
    rows = [real(cp.trace(X)) <= 3, *(real(cp.trace(B @ X)) >= level for B in covariances)]
    cones = [X >> 0, X << np.eye(9)]
    rows += cones[::-1] if ceiling_first else cones
    return cp.Problem(cp.Maximize(level), rows), covariances, cones


FAIR_PCAS = [fair_pca, partial(fair_pca, is_complex=True), partial(fair_pca, ceiling_first=True)]
UNIT_DIAGONALS = {
    "psd": lambda rng: unit_diagonal(rng, PSD=True),
    "symmetric": lambda rng: unit_diagonal(rng, symmetric=True),
    "plain": unit_diagonal,
    "hermitian": lambda rng: unit_diagonal(rng, 14, hermitian=True),
}
OTHERS = [largest_eigenvalue, hermitian_inequality, nearest_correlation, mixed_blocks, nuclear_norm]
OTHERS += [frobenius_distance, group_lasso, sparse_pca]


@pytest.mark.parametrize("build", [*UNIT_DIAGONALS.values(), *OTHERS])
def test_values_and_duals_agree_with_scs(rng, build):
    problem = build(rng)
    expected = problem.solve(solver="SCS", eps=1e-9)
    duals = [constraint.dual_value for constraint in problem.constraints]
    assert problem.solve(solver=sdp.CvxpySolver(), tol=1e-8) == pytest.approx(expected, rel=1e-6)
    assert problem.status == "optimal"
    for constraint, dual in zip(problem.constraints, duals, strict=True):
        assert np.max(constraint.violation()) < 1e-6
        np.testing.assert_allclose(constraint.dual_value, dual, atol=2e-3)


@pytest.mark.parametrize("method", ["interior_point", "augmented_lagrangian", "clarabel", "scs"])
def test_every_engine_takes_second_order_cones(rng, method):
    problem = group_lasso(rng)
    expected = problem.solve(solver="SCS", eps=1e-9)
    assert problem.solve(solver=sdp.CvxpySolver(method=method)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("build", FAIR_PCAS)
def test_a_ceiling_of_the_identity_reaches_the_fast_engine(rng, build):
    problem, covariances, (floor, ceiling) = build(rng)
    expected = problem.solve(solver="SCS", eps=1e-8)
    assert problem.solve(solver=sdp.CvxpySolver()) == pytest.approx(expected, rel=1e-5)
    assert problem.solver_stats.extra_stats.method == "fantope"
    # The multipliers are not unique, so they are held to the optimality conditions.
    price, *weights = (row.dual_value for row in problem.constraints[:4])
    slack = price * np.eye(9) - np.tensordot(weights, covariances, 1)
    np.testing.assert_allclose(floor.dual_value - ceiling.dual_value, slack, atol=1e-6)
    assert min(np.linalg.eigvalsh(cone.dual_value)[0] for cone in (floor, ceiling)) > -1e-9
    assert 3 * price + ceiling.dual_value.trace().real == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("n", [3, 5, 8])
@pytest.mark.parametrize("margin", [0, 1])
@pytest.mark.parametrize("route", [routes.PrimalRoute, routes.DualRoute])
def test_an_unstable_system_has_no_lyapunov_function(rng, monkeypatch, route, margin, n):
    """Its refutations all lie on the boundary of the cone."""
    monkeypatch.setattr(verdict, "_generate_routes", lambda conic: [route(conic)])
    A, P = rng.standard_normal((n, n)), cp.Variable((n, n), symmetric=True)
    A -= (np.linalg.eigvals(A).real.max() - 0.1) * np.eye(n)
    problem = cp.Problem(cp.Minimize(0), [P >> np.eye(n), A.T @ P + P @ A << -margin * np.eye(n)])
    problem.solve(solver=sdp.CvxpySolver())
    assert problem.status == "infeasible"


@pytest.mark.parametrize("build", UNIT_DIAGONALS.values(), ids=UNIT_DIAGONALS)
def test_max_cut_reaches_the_fast_engine(rng, build):
    problem = build(rng)
    problem.solve(solver=sdp.CvxpySolver())
    assert problem.solver_stats.extra_stats.method == "fixed_diagonal"


def test_what_is_said_twice_is_merged(rng):
    X, C = cp.Variable((15, 15), PSD=True), hermitian(rng, 15)
    problem = cp.Problem(cp.Minimize(cp.vdot(C, X)), [X >> 0, X >= 0, cp.trace(X) == 1])
    expected = problem.solve(solver="SCS", eps=1e-8)
    assert problem.solve(solver=sdp.CvxpySolver()) == pytest.approx(expected, rel=1e-5)
    assert len(problem.solver_stats.extra_stats.dual) == 15 * 16 // 2 + 1


@pytest.mark.parametrize(("symmetric", "expected"), [(True, 4), (False, 0)])
def test_a_plain_variable_need_not_be_symmetric(symmetric, expected):
    X = cp.Variable((2, 2), symmetric=symmetric)
    problem = cp.Problem(cp.Minimize(cp.trace(X)), [X[0, 1] == 2, X >> 0])
    assert problem.solve(solver=sdp.CvxpySolver()) == pytest.approx(expected, abs=1e-5)
    assert X.value[0, 1] == pytest.approx(2)


def test_statuses_on_both_routes():
    X, t = cp.Variable((4, 4), PSD=True), cp.Variable()
    indefinite = np.diag([1.0, -1, 1, 1])
    cases = [
        (cp.trace(X), [cp.trace(X) == -1], "infeasible"),
        (cp.trace(indefinite @ X), [X[0, 0] == 1], "unbounded"),
        (t, [t * indefinite >> np.eye(4)], "infeasible"),
        (t, [t * np.eye(4) << indefinite], "unbounded"),
    ]
    for cost, constraints, status in cases:
        problem = cp.Problem(cp.Minimize(cost), constraints)
        problem.solve(solver=sdp.CvxpySolver())
        assert problem.status == status


@pytest.mark.parametrize(("n", "decay"), [(3, 0.01), (6, 0.1), (8, 0.3)])
def test_a_huge_solution_is_not_taken_for_infeasibility(n, decay):
    A, P = np.eye(n, k=1) - decay * np.eye(n), cp.Variable((n, n), symmetric=True)
    problem = cp.Problem(cp.Minimize(cp.trace(P)), [P >> 0, A.T @ P + P @ A << -np.eye(n)])
    expected = solve_continuous_lyapunov(A.T, -np.eye(n)).trace()
    assert problem.solve(solver=sdp.CvxpySolver()) == pytest.approx(expected, rel=1e-4)


def test_an_infinite_limit_is_no_limit():
    x = cp.Variable(2)
    rows = [x >= 1, x <= np.array([np.inf, 3])]
    assert cp.Problem(cp.Maximize(cp.sum(x)), rows).solve(solver=sdp.CvxpySolver()) == np.inf
    problem = cp.Problem(cp.Maximize(cp.sum(x)), [*rows, x[0] <= 7])
    assert problem.solve(solver=sdp.CvxpySolver(method="interior_point")) == pytest.approx(10)
    np.testing.assert_allclose(rows[1].dual_value, [0, 1], atol=1e-5)


def test_the_dual_of_a_hermitian_equality_is_hermitian(rng):
    """Telling two quantum states apart: the dual Y has Y ≽ both, and its trace is the value."""
    states = [gram(hermitian(rng, 3, True)) for _ in range(2)]
    effects = [cp.Variable((3, 3), hermitian=True) for _ in states]
    success = sum(cp.real(cp.trace(s @ e)) for s, e in zip(states, effects, strict=True))
    rows = [sum(effects) == np.eye(3), *(effect >> 0 for effect in effects)]
    value = cp.Problem(cp.Maximize(success), rows).solve(solver=sdp.CvxpySolver())
    Y = rows[0].dual_value
    np.testing.assert_allclose(Y, Y.conj().T, atol=1e-9)
    assert Y.trace().real == pytest.approx(value, rel=1e-5)
    assert min(np.linalg.eigvalsh(Y - state)[0] for state in states) > -1e-5


@pytest.mark.parametrize("size", [3, 18])
def test_the_gap_is_held_to_the_value_and_not_to_its_constant(rng, size):
    x, c = cp.Variable(size), 1e3 + rng.standard_normal(size)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x) - 2 * c @ x + c @ c), [x <= 1e3])
    expected = np.square(np.maximum(c - 1e3, 0)).sum()
    assert problem.solve(solver=sdp.CvxpySolver()) == pytest.approx(expected, abs=1e-3)
    np.testing.assert_allclose(x.value, np.minimum(c, 1e3), atol=0.02)


def test_a_small_misfit_of_large_data(rng):
    A, noise, x = rng.standard_normal((30, 4)), rng.standard_normal(30), cp.Variable(4)
    expected = cp.Problem(cp.Minimize(cp.norm1(A @ x - noise))).solve(solver="CLARABEL")
    shifted = cp.Problem(cp.Minimize(cp.norm1(A @ x - noise - A @ np.full(4, 1e6))))
    assert shifted.solve(solver=sdp.CvxpySolver()) == pytest.approx(expected, rel=2e-5)


def test_parameters_can_change():
    X, level = cp.Variable((3, 3), PSD=True), cp.Parameter()
    problem = cp.Problem(cp.Maximize(cp.sum(X)), [cp.diag(X) == level])
    plugin = sdp.CvxpySolver()
    for level.value in (1.0, 2.0):
        assert problem.solve(solver=plugin) == pytest.approx(9 * level.value, rel=1e-5)


@pytest.mark.parametrize("is_complex", [False, True])
def test_dense_data_in_several_large_blocks(rng, is_complex):
    costs = [hermitian(rng, n, is_complex) for n in (30, 3, 25)]
    kind, real = ("hermitian", cp.real) if is_complex else ("symmetric", lambda value: value)
    blocks = [cp.Variable(C.shape, **{kind: True}) for C in costs]
    cost = sum(real(cp.trace(C @ X)) for C, X in zip(costs, blocks, strict=True))
    rows = [row for X in blocks for row in (X >> 0, real(cp.trace(X)) == 1)]
    cp.Problem(cp.Minimize(cost), rows).solve(solver=sdp.CvxpySolver(tol=1e-8))
    for C, X in zip(costs, blocks, strict=True):
        lowest = np.linalg.eigh(C)[1][:, 0]
        np.testing.assert_allclose(X.value, np.outer(lowest, lowest.conj()), atol=1e-3)
