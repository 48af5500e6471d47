"""Links across a manifold are removed; necks and closed curves are kept."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.neighbors import kneighbors_graph

from lowrank_sdp.apps.localization import aligned_rmse
from lowrank_sdp.apps.mvu import MaximumVarianceUnfolding
from lowrank_sdp.datasets.mvu import make_flat_swiss_roll, make_interlayer_points

ROLL, FLAT = make_flat_swiss_roll(1000, random_state=0)
MIDPOINT = np.array([[3 * np.pi, 10, 0]])
BRIDGES = {
    "point": MIDPOINT,
    "scattered": make_interlayer_points(12, random_state=0),
    "cluster": MIDPOINT + 0.4 * np.random.default_rng(0).standard_normal((8, 3)),
    "chain": MIDPOINT + np.outer(np.linspace(-2.7, 2.7, 12), [1, 0, 0]),
}


@pytest.mark.parametrize("bridge", BRIDGES)
def test_points_between_layers_do_not_fold_roll(bridge):
    model = MaximumVarianceUnfolding().fit(np.r_[ROLL, BRIDGES[bridge]])
    assert aligned_rmse(model.embedding_[: len(ROLL)], FLAT) < 0.4
    assert len(model.short_circuits_) > 0
    assert model.n_connected_components_ == 1


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_short_circuit_is_found_in_precomputed_distances(kind):
    X = np.r_[ROLL, MIDPOINT]
    distances = cdist(X, X) if kind == "dense" else kneighbors_graph(X, 10, mode="distance")
    model = MaximumVarianceUnfolding(metric="precomputed").fit(distances)
    assert aligned_rmse(model.embedding_[:-1], FLAT) < 0.4
    assert (model.short_circuits_ == len(ROLL)).any(axis=1).all()


def test_edges_between_undersampled_layers_are_listed():
    X, flat = make_flat_swiss_roll(600, random_state=2)
    model = MaximumVarianceUnfolding(n_neighbors=14).fit(X)
    i, j = kneighbors_graph(X, 14).nonzero()
    crosses = np.linalg.norm(flat[i] - flat[j], axis=1) > 25
    expected = set(map(frozenset, zip(i[crosses], j[crosses], strict=True)))
    assert expected
    assert set(map(frozenset, model.short_circuits_)) == expected
    assert aligned_rmse(model.embedding_, flat) < 0.4


def test_bridged_helix_unfolds_to_line():
    t = np.linspace(0, 6 * np.pi, 400)
    X = np.r_[np.c_[np.cos(t), np.sin(t), 0.08 * t], [[1, 0, 0.24 * np.pi]]]
    points = MaximumVarianceUnfolding(n_components=1).fit_transform(X)
    assert aligned_rmse(points[:-1], np.hypot(1, 0.08) * t[:, None]) < 0.1


def test_transform_does_not_mix_layers():
    model = MaximumVarianceUnfolding().fit(ROLL)
    between = make_interlayer_points(50, random_state=1)
    nearest = model.embedding_[cdist(between, ROLL).argmin(axis=1)]
    assert np.linalg.norm(model.transform(between) - nearest, axis=1).max() < 6


@pytest.mark.parametrize("seed", range(3))
def test_closed_curve_stays_closed(seed):
    angle = np.random.default_rng(seed).uniform(0, 2 * np.pi, 300)
    circle = np.c_[np.cos(angle), np.sin(angle)]
    model = MaximumVarianceUnfolding(n_neighbors=12).fit(circle)
    assert len(model.short_circuits_) == 0
    assert aligned_rmse(model.embedding_, circle) < 0.2


def test_strips_beside_hole_in_roll_are_kept():
    X, flat = make_flat_swiss_roll(1500, hole=True, random_state=3)
    model = MaximumVarianceUnfolding().fit(X)
    assert len(model.short_circuits_) == 0
    assert aligned_rmse(model.embedding_, flat) < 0.2


def test_necks_beside_holes_are_kept(rng):
    X = rng.random((1500, 2))
    X = X[~np.all(np.abs(3 * X % 1 - 0.5) < 0.3, axis=1)]  # nine square holes
    assert len(MaximumVarianceUnfolding().fit(X).short_circuits_) == 0
