"""The status, value and bound that a cvxpy user gets refer to the user's own model."""

import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import solve_continuous_lyapunov

import lowrank_sdp as sdp
from tests.planted import solve_model


def state_limit_by_equality(P, limit):
    level = cp.Variable()
    return [cp.trace(P) <= level, level == limit]


LIMITS = {
    "matrix": lambda P, limit: [P << limit * np.eye(P.shape[0])],
    "trace": lambda P, limit: [cp.trace(P) <= limit],
    "entries": lambda P, limit: [cp.abs(P) <= limit],
    "norm": lambda P, limit: [cp.norm(P, "fro") <= limit],
    "equality": state_limit_by_equality,
}
each_limit = pytest.mark.parametrize("state_limit", LIMITS.values(), ids=LIMITS)
each_size = pytest.mark.parametrize("limit", [1e8, 1e14])


def draw_system(rng, spectral_abscissa, order=4):
    A = rng.standard_normal((order, order))
    return A + (spectral_abscissa - np.linalg.eigvals(A).real.max()) * np.eye(order)


def build_hinf_model(damping, state_limit=lambda P: []):
    """Of 1/(s² + damping·s + 1), by the bounded real lemma."""
    A, B, C = np.array([[0, 1], [-1, -damping]]), np.array([[0], [1.0]]), np.array([[1.0, 0]])
    P, gain, zero = cp.Variable((2, 2), symmetric=True), cp.Variable((1, 1)), np.zeros((1, 1))
    lmi = cp.bmat([[A.T @ P + P @ A, P @ B, C.T], [B.T @ P, -gain, zero], [C, zero, -gain]])
    model = cp.Problem(cp.Minimize(gain), [lmi << 0, P >> 0, *state_limit(P)])
    return model, 1 / (damping * np.sqrt(1 - damping**2 / 4))


@each_size
@each_limit
def test_inactive_limit_does_not_change_lyapunov_optimum(rng, state_limit, limit):
    A, P = draw_system(rng, -0.3), cp.Variable((4, 4), symmetric=True)
    constraints = [A.T @ P + P @ A << -np.eye(4), P >> 0, *state_limit(P, limit)]
    status, value, bound = solve_model(cp.Problem(cp.Minimize(cp.trace(P)), constraints))
    expected = pytest.approx(solve_continuous_lyapunov(A.T, -np.eye(4)).trace(), rel=1e-5)
    assert (status, value, bound) == ("optimal", expected, expected)


@pytest.mark.parametrize("margin", [1, 1e-6])
@each_size
@each_limit
def test_unstable_system_is_infeasible_beside_limit(rng, state_limit, limit, margin):
    A, P, floor = draw_system(rng, 0.1), cp.Variable((4, 4), symmetric=True), margin * np.eye(4)
    constraints = [A.T @ P + P @ A << -floor, P >> floor, *state_limit(P, limit)]
    assert solve_model(cp.Problem(cp.Minimize(0), constraints))[::2] == ("infeasible", np.inf)


@each_size
@each_limit
def test_inactive_limit_does_not_change_hinf_norm(state_limit, limit):
    model, expected = build_hinf_model(0.1, lambda P: state_limit(P, limit))
    assert solve_model(model)[:2] == ("optimal", pytest.approx(expected, rel=1e-5))


@pytest.mark.parametrize("damping", [1e-2, 1e-3, 1e-4])
def test_lightly_damped_hinf_norm_is_optimal(damping):
    model, expected = build_hinf_model(damping)
    assert solve_model(model)[:2] == ("optimal", pytest.approx(expected, rel=1e-5))


@pytest.mark.parametrize("limit", [1e4, 1e12])
def test_active_distant_limit_is_reached(limit):
    X = cp.Variable((3, 3), PSD=True)
    model = cp.Problem(cp.Maximize(X[0, 1]), [X[0, 0] == 1, cp.trace(X) <= limit])
    assert solve_model(model)[:2] == ("optimal", pytest.approx(np.sqrt(limit - 1), rel=1e-5))


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("is_lmi", [False, True])
def test_bound_has_sign_units_and_constant_of_model(rng, is_lmi, sign):
    C = draw_system(rng, 0.0, 6)
    C = C + C.T
    X, t = cp.Variable((6, 6), PSD=True), cp.Variable()
    largest, constraint = (t, t * np.eye(6) >> C) if is_lmi else (-cp.vdot(C, X), cp.trace(X) == 1)
    objective = 1e3 * largest + 7e4
    model = cp.Problem(
        cp.Minimize(objective) if sign > 0 else cp.Maximize(-objective), [constraint]
    )
    expected = 1e3 * np.linalg.eigvalsh(C)[-1] * (1 if is_lmi else -1) + 7e4
    status, _, bound = solve_model(model)
    assert status == "optimal"
    assert -1e-12 <= 1 - sign * bound / expected <= 1e-6


def test_bound_requires_solved_model():
    model = cp.Problem(cp.Minimize(cp.Variable(nonneg=True)))
    with pytest.raises(ValueError, match="last solved with CvxpySolver"):
        sdp.get_cvxpy_bound(model)
    model.solve(solver="CLARABEL")
    with pytest.raises(ValueError, match="last solved with CvxpySolver"):
        sdp.get_cvxpy_bound(model)


@pytest.mark.parametrize("limit", [1e6, 1e10, 1e16])
@pytest.mark.parametrize("power", [1, 2])
def test_inactive_box_does_not_change_least_squares(rng, power, limit):
    A, b, x = rng.standard_normal((12, 4)), rng.standard_normal(12), cp.Variable(4)
    loss = cp.norm(A @ x - b) if power == 1 else cp.sum_squares(A @ x - b)
    expected = pytest.approx(np.linalg.lstsq(A, b)[1][0] ** (power / 2), rel=1e-5)
    model = cp.Problem(cp.Minimize(loss), [x <= limit, x >= -limit])
    assert solve_model(model) == ("optimal", expected, expected)


def test_zero_diagonal_entry_is_not_unbounded():
    """X₁₁ = 0 forces X₀₁ = 0, although the dual is infeasible."""
    X = cp.Variable((2, 2), PSD=True)
    status, value, _ = solve_model(cp.Problem(cp.Minimize(X[0, 1]), [X[1, 1] == 0]))
    assert status == "inaccurate" or value == pytest.approx(0, abs=1e-6)


def test_weakly_infeasible_model_gets_no_point():
    X = cp.Variable((2, 2), PSD=True)
    model = cp.Problem(cp.Minimize(X[0, 0]), [X[0, 0] == 0, X[0, 1] == 1])
    assert solve_model(model)[0] in ("infeasible", "inaccurate")


def test_certificate_with_size_limit_is_not_proved():
    """The system is stable, and its Lyapunov matrix has a trace of 1e17."""
    A, P = 10 * np.eye(10, k=1) - np.eye(10), cp.Variable((10, 10), symmetric=True)
    model = cp.Problem(cp.Minimize(cp.trace(P)), [A.T @ P + P @ A << -np.eye(10), P >> 0])
    status = solve_model(model)[0]
    assert status != "infeasible" or model.solver_stats.extra_stats.bound_kind == "approximate"


@pytest.mark.parametrize(("error", "expected"), [(0.0, "optimal"), (0.1, "infeasible")])
def test_equalities_may_fix_every_variable(rng, error, expected):
    known, x = rng.standard_normal(300), cp.Variable(300)
    model = cp.Problem(cp.Minimize(cp.sum(x)), [x == known, cp.diff(x) == np.diff(known) + error])
    status, value, _ = solve_model(model)
    assert (status, value) == (expected, np.inf if error else pytest.approx(known.sum()))
