import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import hadamard

from lowrank_sdp.apps import sketch
from lowrank_sdp.apps.sketch import _gamma2
from lowrank_sdp.datasets.sketch import make_neighbors, make_unit_vectors


def compute_svd_error(G, rank):
    U, values, Vt = np.linalg.svd(G, full_matrices=False)
    return np.abs(G - U[:, :rank] * values[:rank] @ Vt[:rank]).max()


def test_reduction_error_is_under_quarter_of_random_projection(rng):
    A = make_unit_vectors(300, 400, random_state=0)
    B = make_neighbors(A, 0.7, random_state=0)
    P, Q = sketch.bipartite_reduction(A, B, 70, random_state=0, max_iter=100)
    assert P.shape == Q.shape == (300, 70)
    error = np.abs(P @ Q.T - A @ B.T).max()
    assert sketch.bipartite_error(A, B, P, Q) == pytest.approx(error)
    R = rng.standard_normal((400, 70)) / np.sqrt(70)
    assert error < np.abs(A @ R @ (B @ R).T - A @ B.T).max() / 4


@pytest.mark.parametrize("time_limit", [None, 0])
@pytest.mark.parametrize("scales", [(1, 1), (1e-9, 1e-40), (1e9, 1e-9), (1e90, 1e90)])
def test_reduction_error_is_at_most_svd_error(rng, scales, time_limit):
    A, B = (rng.standard_cauchy((n, 12)) * scale for n, scale in zip((30, 17), scales, strict=True))
    P, Q = sketch.bipartite_reduction(A, B, 4, 0, max_iter=50, time_limit=time_limit)
    max_ratio = 0.9 if time_limit is None else 1 + 1e-9
    assert sketch.bipartite_error(A, B, P, Q) <= max_ratio * compute_svd_error(A @ B.T, 4)


@pytest.mark.parametrize("scale", [0, 1])
def test_reduction_is_exact_above_rank(rng, scale):
    A, B = scale * rng.standard_normal((9, 5)), rng.standard_normal((3, 5))
    P, Q = sketch.bipartite_reduction(A, B, 20)
    assert (P.shape, Q.shape) == ((9, 20), (3, 20))
    assert np.allclose(P @ Q.T, A @ B.T)


def test_rank_one_approximation_of_identity_is_optimal():
    # A rank-one matrix has |P₁₂·P₂₁| = |P₁₁·P₂₂|, so some entry has an error of at least 1/2.
    assert sketch.entrywise_approximation(np.eye(2), 1, 0).error == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize(
    ("G", "expected"),
    [
        (hadamard(8), np.sqrt(8)),
        (np.outer([1, -3, 2], [5, 0, 1, 2]), 15),
        (np.diag([1, 0, 4]), 4),
        ([[1, 1], [0, 1]], 2 / np.sqrt(3)),
        (np.zeros((2, 3)), 0),
    ],
)
def test_gamma2_known_values(G, expected, scale):
    result = sketch.gamma2_norm(np.multiply(G, scale))
    assert result.status == "optimal"
    assert [float(result) / scale, result.bound / scale] == pytest.approx([expected] * 2, rel=2e-6)
    assert np.allclose(result.left @ result.right.T / scale, G, atol=1e-5)


@pytest.mark.parametrize("max_steps", [400, 1])
@pytest.mark.parametrize(("shape", "rank"), [((7, 7), 7), ((12, 4), 4), ((6, 9), 2)])
def test_gamma2_matches_cvxpy_for_any_warm_start(rng, monkeypatch, shape, rank, max_steps):
    monkeypatch.setattr(_gamma2, "_MAX_STEPS", max_steps)
    G = rng.standard_normal((shape[0], rank)) @ rng.standard_normal((rank, shape[1]))
    X, diagonal_bound = cp.Variable((sum(shape),) * 2, PSD=True), cp.Variable()
    constraints = [X[: shape[0], shape[0] :] == G, cp.diag(X) <= diagonal_bound]
    expected = cp.Problem(cp.Minimize(diagonal_bound), constraints).solve(solver="CLARABEL")
    result = sketch.gamma2_norm(G)
    assert result.status == "optimal"
    assert [result.norm, result.bound] == pytest.approx([expected] * 2, rel=1e-5)
    assert np.abs(result.left @ result.right.T - G).max() == result.residual < 1e-5


def test_gamma2_bounds_hold_after_time_limit():
    result = sketch.gamma2_norm(np.tri(30), time_limit=0)
    assert result.status == "time_limit"
    assert result.bound < sketch.gamma2_norm(np.tri(30)).norm < result.norm
    assert result.residual < 1e-12


def test_invalid_matrix_error_names_cause():
    for call, message in [
        (lambda: sketch.gamma2_norm([1, 2]), "G must be a nonempty matrix"),
        (lambda: sketch.gamma2_norm([[np.inf]]), "G contains NaN"),
        (lambda: sketch.gamma2_norm([[1j]]), "G must be real"),
        (lambda: sketch.bipartite_reduction(np.eye(2), np.eye(3), 1), "same dimension"),
        (lambda: sketch.bipartite_reduction(np.eye(2), np.eye(2), 0), "n_components"),
        (lambda: sketch.bipartite_reduction(*np.ones((2, 10**6, 1)), 1), "GB of memory"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_gamma2_handles_badly_scaled_rows(rng):
    G = rng.standard_normal((12, 20)) * np.logspace(-9, 9, 12)[:, None]
    result, max_entry = sketch.gamma2_norm(G), np.abs(G).max()
    assert result.status == "optimal"
    assert [result.norm, result.bound] == pytest.approx([max_entry] * 2, rel=1e-3)
    assert result.residual < 1e-6 * max_entry
