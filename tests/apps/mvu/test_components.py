"""Disconnected components are labelled, and placed apart by their real distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_circles
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import kneighbors_graph

from lowrank_sdp.apps.localization import aligned_rmse
from lowrank_sdp.apps.mvu import DisconnectedGraphWarning, MaximumVarianceUnfolding


def fit_disconnected(X, match="disconnected parts", **options):
    with pytest.warns(DisconnectedGraphWarning, match=match):
        return MaximumVarianceUnfolding(**options).fit(X)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_two_triangles_keep_their_distance(metric, scale):
    triangle = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    X = scale * np.r_[triangle, triangle + 20]
    data = X if metric == "euclidean" else cdist(X, X)
    model = fit_disconnected(data, "2 disconnected", n_neighbors=2, metric=metric)
    assert model.component_labels_.tolist() == [0, 0, 0, 1, 1, 1]
    assert aligned_rmse(model.embedding_, X) < 1e-4 * scale


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_flat_clusters_are_recovered_by_fit_and_transform(rng, dimension):
    centers = 4.0 * np.arange(4)[:, None] ** np.arange(1, dimension + 1)
    flat = np.tile(centers, (60, 1)) + rng.random((240, dimension))
    X = flat @ np.linalg.qr(rng.standard_normal((6, dimension)))[0].T
    model = fit_disconnected(X[:200], n_components=dimension, n_neighbors=16)
    assert model.n_connected_components_ == 4
    assert aligned_rmse(np.r_[model.embedding_, model.transform(X[200:])], flat) < 0.02


def test_unfolded_components_do_not_overlap():
    t = np.linspace(0, 4 * np.pi, 150)
    helix = np.c_[np.cos(t), np.sin(t), 0.3 * t]
    X = np.concatenate([helix + np.array([3.5 * k, 0, 0]) for k in range(3)])
    model = fit_disconnected(X, n_neighbors=4)
    is_between = model.component_labels_[:, None] != model.component_labels_
    ratios = cdist(model.embedding_, model.embedding_)[is_between] / cdist(X, X)[is_between]
    assert 0.85 < ratios.min() < 1.05


@pytest.mark.parametrize("seed", range(3))
def test_enclosed_component_stays_enclosed(seed):
    X = make_circles(400, factor=0.5, noise=0.03, random_state=seed)[0]
    assert aligned_rmse(fit_disconnected(X).embedding_, X) < 0.15


def test_sparse_distances_give_disjoint_components(rng):
    X = np.r_[rng.random((40, 2)), rng.random((30, 2)) + 9]
    distances = kneighbors_graph(X, 8, mode="distance")
    points = fit_disconnected(distances, "arbitrary", metric="precomputed").embedding_
    assert points[:40, 0].max() < points[40:, 0].min()


def test_coil20_is_more_trustworthy_than_pca(data_directory):
    X = np.load(data_directory / "fair_pca/coil20.npz")["X"] / 255
    ours = trustworthiness(X, fit_disconnected(X).embedding_)
    assert ours > trustworthiness(X, PCA(2).fit_transform(X))
