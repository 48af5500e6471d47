import cvxpy as cp
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits, make_s_curve
from sklearn.exceptions import ConvergenceWarning
from sklearn.manifold import Isomap
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from lowrank_sdp.apps.localization import aligned_rmse
from lowrank_sdp.apps.mvu import (
    MaximumVarianceUnfolding,
    reduce_dimension,
)
from lowrank_sdp.apps.mvu._search import PointSearch
from lowrank_sdp.datasets.mvu import make_flat_swiss_roll, make_turning_images


@pytest.mark.filterwarnings("ignore::lowrank_sdp.apps.mvu.DisconnectedGraphWarning")
@parametrize_with_checks(
    [
        MaximumVarianceUnfolding(n_neighbors=3, tol=1e-4),
        MaximumVarianceUnfolding(method="laplacian", n_eigenvectors=4, metric="precomputed"),
    ]
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


def test_exact_agrees_with_cvxpy():
    X = make_s_curve(25, random_state=0)[0]
    edges, gram = kneighbors_graph(X, 5, mode="distance").tocoo(), cp.Variable((25, 25), PSD=True)
    i, j = edges.row, edges.col
    constraints = [cp.sum(gram) == 0, gram[i, i] + gram[j, j] - 2 * gram[i, j] <= edges.data**2]
    expected = cp.Problem(cp.Maximize(cp.trace(gram)), constraints).solve(solver="CLARABEL")
    model = MaximumVarianceUnfolding(n_neighbors=5, method="exact").fit(X)
    assert [model.objective_, model.bound_] == pytest.approx([expected] * 2, rel=1e-4)
    assert model.eigenvalues_[:2] == pytest.approx(np.linalg.eigvalsh(gram.value)[:-3:-1], rel=1e-2)


def test_rotated_images_unfold_to_circle():
    images, angles = make_turning_images(60, 16)
    model = MaximumVarianceUnfolding(n_neighbors=2).fit(images.reshape(60, -1))
    circle = np.c_[np.cos(angles), np.sin(angles)]
    assert aligned_rmse(model.embedding_ / np.sqrt(model.objective_ / 60), circle) < 0.05


def test_swiss_roll_error_is_below_isomap():
    X, flat = make_flat_swiss_roll(1400, random_state=0)
    model = MaximumVarianceUnfolding().fit(X[:1200])
    isomap_error = aligned_rmse(Isomap(n_neighbors=10).fit_transform(X[:1200]), flat[:1200])
    assert aligned_rmse(model.embedding_, flat[:1200]) < 0.1 * isomap_error
    assert aligned_rmse(model.transform(X), flat) < 0.15 * isomap_error
    assert np.array_equal(model.transform(X[:1200]), model.embedding_)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_spectrum_shows_intrinsic_dimension(rng, dimension):
    angles = 2 * rng.random((500, dimension))
    model = MaximumVarianceUnfolding(n_neighbors=14).fit(np.c_[np.cos(angles), np.sin(angles)])
    assert (model.explained_variance_ratio_ > 0.02).sum() == dimension


def test_precomputed_metric_matches_euclidean():
    X = make_s_curve(420, random_state=0)[0]
    expected = MaximumVarianceUnfolding().fit(X[:400]).transform(X)
    model = MaximumVarianceUnfolding(metric="precomputed")
    assert (
        aligned_rmse(model.fit(cdist(X[:400], X[:400])).transform(cdist(X, X[:400])), expected)
        < 0.02
    )
    pipeline = make_pipeline(KNeighborsTransformer(n_neighbors=10), model)
    assert aligned_rmse(pipeline.fit(X[:400]).transform(X), expected) < 0.02


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
@pytest.mark.parametrize("method", ["exact", "laplacian"])
def test_embedding_is_invariant_to_scale_offset_and_duplicates(scale, method):
    X = scale * np.array([[0, 0], [4, 0], [0, 3], [4, 3], *[[0, 0]] * 20])
    points = MaximumVarianceUnfolding(method=method).fit_transform(X + 1e9 * scale)
    assert aligned_rmse(points, X) < 1e-3 * scale
    assert np.array_equal(points[0], points[-1])


def test_exact_rejects_too_many_points(rng):
    with pytest.raises(ValueError, match="at most 3000"):
        MaximumVarianceUnfolding(method="exact").fit(rng.random((3100, 2)))


def test_reduce_dimension_meets_rank_bound_on_cycle(rng):
    points, edges = rng.standard_normal((40, 39)), np.c_[np.arange(40), np.roll(np.arange(40), 1)]
    reduced = reduce_dimension(points, edges)
    assert reduced.shape[1] <= 8
    before, after = (np.linalg.norm(x - np.roll(x, 1, axis=0), axis=1) for x in (points, reduced))
    assert after == pytest.approx(before, rel=1e-8)
    with pytest.raises(ValueError, match="Row 1 of edges"):
        reduce_dimension(points, [(0, 1), (2, 40)])


def test_auto_selects_laplacian_for_long_curve():
    t = np.linspace(0, 12, 1000)[:, None]
    model = MaximumVarianceUnfolding(1, 2).fit(np.c_[np.cos(t), np.sin(t), t])
    assert model.method_ == "laplacian"
    assert aligned_rmse(model.embedding_, np.sqrt(2) * t) < 1e-3


@pytest.mark.parametrize("offset", [1e3, 1e5, 1e9])
@pytest.mark.parametrize("count", [1, 6])
def test_exact_handles_wide_range_of_edge_lengths(rng, offset, count):
    X = np.r_[rng.random((20, 2)), rng.random((count, 2)) + np.array([offset, 0])]
    model = MaximumVarianceUnfolding(method="exact").fit(X)
    variance = len(X) * X.var(axis=0).sum()  # X itself is feasible
    assert 1 - 1e-9 < model.bound_ / variance < 1 + 4 / offset + 1e-5
    assert model.objective_ == pytest.approx(model.bound_, rel=1e-5)


def test_bound_is_valid_after_time_limit(rng):
    X = rng.random((40, 2))
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = MaximumVarianceUnfolding(time_limit=0).fit(X)
    assert len(X) * X.var(axis=0).sum() <= model.bound_ < np.inf


@pytest.mark.parametrize(
    ("count", "center", "spread"),
    [(1, [0, 10, 1e9], 0), (1, [0, 28, 0], 0), (10, 500, 1), (80, 0, 300)],
)
def test_outliers_do_not_distort_swiss_roll(rng, count, center, spread):
    roll, flat = make_flat_swiss_roll(1200, random_state=0)
    X = np.r_[roll, center + spread * rng.standard_normal((count, 3))]
    model = MaximumVarianceUnfolding().fit(X)
    assert aligned_rmse(model.embedding_[:1200], flat) < 0.1
    assert model.outliers_.tolist() == [False] * 1200 + [True] * count
    assert np.array_equal(model.transform(X), model.embedding_)


@pytest.mark.parametrize("n", [40, 300])
def test_coplanar_outlier_keeps_position(rng, n):
    X = np.r_[rng.random((n, 2)), [[300, 40]]]
    model = MaximumVarianceUnfolding().fit(X)
    assert model.outliers_[-1]
    assert aligned_rmse(model.embedding_, X) < 0.01


def test_sparse_region_has_no_outliers(rng):
    X = np.r_[rng.random((250, 2)) / 10, rng.uniform([0.1, -0.45], [1.1, 0.55], (150, 2))]
    model = MaximumVarianceUnfolding().fit(X)
    assert not model.outliers_.any()


@pytest.mark.parametrize("n_features", [3, 40])
def test_neighbor_search_matches_brute_force(rng, n_features):
    rows, X = 1e6 + rng.random((300, n_features)), 1e6 + rng.random((50, n_features))
    rows[0] = 1e12
    distance, indices = PointSearch(rows, None).find_nearest(X, 7)
    assert np.array_equal(indices, cdist(X, rows).argsort()[:, :7])
    assert np.allclose(distance, np.sort(cdist(X, rows))[:, :7])


def test_fit_rejects_similarity_matrix():
    with pytest.raises(ValueError, match="zero on the diagonal"):
        MaximumVarianceUnfolding(metric="precomputed").fit(0.5 + 0.5 * np.eye(5))


def test_reduce_dimension_preserves_wide_range_of_lengths(rng):
    steps = rng.standard_normal((30, 29)) * 10.0 ** rng.integers(-6, 3, (30, 1))
    steps[7] = 0
    i, j = np.array(
        [(k, k + gap) for gap in (0, 1, 3) for k in range(0, 20, gap or 5)] + [(1, 0)]
    ).T
    points = steps.cumsum(axis=0)
    reduced = reduce_dimension(points, np.c_[i, j])
    assert reduced.shape[1] <= 6
    before, after = (np.linalg.norm(x[i] - x[j], axis=1) for x in (points, reduced))
    assert after == pytest.approx(before, rel=1e-6)


def test_digits_objective_is_stable_across_seeds():
    X = load_digits().data
    variances = [MaximumVarianceUnfolding(random_state=s).fit(X).objective_ for s in range(3)]
    assert max(variances) < 1.015 * min(variances)
