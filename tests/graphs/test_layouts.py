import cvxpy as cp
import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.sparse.linalg import LinearOperator, cg

from lowrank_sdp.datasets.localization import make_positions, measure_distances
from lowrank_sdp.graphs import synchronization
from lowrank_sdp.graphs.geometry import aligned_rmse, centered
from lowrank_sdp.graphs.landmarks import compute_landmark_layout
from lowrank_sdp.graphs.laplacian import compute_laplacian_basis, unfold_in_basis
from lowrank_sdp.graphs.measurements import merge_readings, read_distances
from lowrank_sdp.graphs.multilevel import Multilevel
from lowrank_sdp.graphs.stress import Stress
from lowrank_sdp.graphs.synchronization import compute_patch_layout


def network(n, shape="square", n_neighbors=12, noise=0.1):
    truth = make_positions(n, shape, 0)
    distances = measure_distances(truth, n_neighbors, noise=noise, random_state=1)
    (part,) = merge_readings(read_distances(distances)).parts()
    return part.graph.normalized(), truth[part.nodes] / part.graph.unit


@pytest.mark.parametrize("options", [{}, {"cutoff": 0.5}, {"squared": True, "stretch": 0.3}])
@pytest.mark.parametrize("dimension", [2, 5])
def test_stress_value_and_gradient(rng, options, dimension):
    graph, _ = network(60)
    stress = Stress(graph, rng.uniform(0.5, 2, graph.n_edges), **options)
    points, step = rng.standard_normal((2, 60, dimension))
    power = 2 if stress.squared else 1
    terms = stress.weight * (graph.lengths(points) ** power - graph.distance**power) ** 2
    terms = 0.25 * np.log1p(terms / 0.25) if "cutoff" in options else terms
    value, gradient = stress(points)
    assert value == pytest.approx(terms.sum() - stress.stretch * (centered(points) ** 2).sum())
    slope = (stress(points + 1e-6 * step)[0] - stress(points - 1e-6 * step)[0]) / 2e-6
    assert np.vdot(gradient, step) == pytest.approx(slope, rel=1e-5)


def test_multilevel_bounds_conjugate_gradient_iterations(rng):
    graph, _ = network(5000)
    laplacian = graph.laplacian(graph.weight)
    precondition = Multilevel(laplacian)
    operator = LinearOperator(
        laplacian.shape, lambda x: precondition(x.reshape(-1, 1)), dtype=float
    )
    assert cg(laplacian, centered(rng.standard_normal(5000)), M=operator, maxiter=30)[1] == 0


def test_basis_spans_the_lowest_eigenvectors(rng):
    graph, _ = network(400, "C")
    laplacian = graph.laplacian(graph.weight)
    basis = compute_laplacian_basis(graph, 8, Multilevel(laplacian), rng)
    assert subspace_angles(basis, np.linalg.eigh(laplacian.toarray())[1][:, 1:6]).max() < 0.05


def test_small_sdp_agrees_with_cvxpy_on_all_edges(rng):
    graph, _ = network(60, n_neighbors=6)
    basis = compute_laplacian_basis(graph, 5, Multilevel(graph.laplacian(graph.weight)), rng)
    points, stretch = unfold_in_basis(graph, basis, 0.1)
    Y, differences = cp.Variable((5, 5), PSD=True), graph.differences(basis)
    squares = cp.sum(cp.multiply(differences @ Y, differences), axis=1)
    objective = cp.sum_squares(squares - graph.distance**2) - stretch * cp.trace(Y)
    expected = cp.Problem(cp.Minimize(objective)).solve(solver="CLARABEL")
    found = Stress(graph, graph.weight, squared=True, stretch=stretch)(points)[0]
    assert found == pytest.approx(expected, rel=1e-3)


def test_landmarks_are_exact_on_a_complete_graph(rng):
    graph, truth = network(30, n_neighbors=29, noise=0)
    assert aligned_rmse(compute_landmark_layout(graph, 2, rng), truth) < 1e-8


def test_patch_layout_recovers_nonconvex_shape(rng):
    graph, truth = network(800, "S", noise=0.02)
    patches, landmarks = compute_patch_layout(graph, 2, rng), compute_landmark_layout(graph, 2, rng)
    assert aligned_rmse(patches, truth) < 0.15 * aligned_rmse(landmarks, truth)


def test_patch_layout_falls_back_to_landmarks_over_budget(monkeypatch, rng):
    graph = merge_readings(read_distances(measure_distances(rng.random((300, 2)), noise=0)))
    monkeypatch.setattr(synchronization, "compute_landmark_layout", lambda *_: "landmarks")
    assert compute_patch_layout(graph.normalized(), 2, rng, effort=1e-9) == "landmarks"
    assert compute_patch_layout(graph.normalized(), 2, rng).shape == (300, 2)
