import numpy as np
import pytest
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from lowrank_sdp.apps.localization import SensorLocalization
from lowrank_sdp.datasets.localization import make_positions, measure_distances


def list_anchor_readings(ranges):
    """Rows (anchor, tag, range) for a tags × anchors array. Tags are numbered after anchors."""
    return [(a, ranges.shape[1] + t, value) for (t, a), value in np.ndenumerate(ranges)]


def compute_rmse(points, truth):
    return np.sqrt(((points - truth) ** 2).sum(axis=1).mean())


@pytest.mark.parametrize(("scale", "dimension"), [(1.07, 2), (0.9, 2), (1.02, 3)])
def test_scale_is_estimated_from_tags(rng, scale, dimension):
    anchors, tags = 1.4 * rng.random((dimension + 2, dimension)) - 0.2, rng.random((30, dimension))
    ranges = scale * cdist(tags, anchors) + rng.normal(0, 0.002, (30, dimension + 2))
    model = SensorLocalization(dimension, noise="additive", random_state=0)
    model.fit(list_anchor_readings(ranges), anchors=dict(enumerate(anchors)))
    assert model.range_scale_ == pytest.approx(scale, abs=0.004)
    assert compute_rmse(model.embedding_[len(anchors) :], tags) < 0.02
    assert model.edges_["sigma"].median() == pytest.approx(0.002, rel=0.4)
    assert np.allclose(model.edges_["distance"], ranges.T.ravel())


@pytest.mark.parametrize("seed", [1, 4, 6])
def test_large_scale_is_estimated_from_two_tags(seed):
    rng = np.random.default_rng(seed)
    anchors, tags = 1.4 * rng.random((4, 2)) - 0.2, rng.random((2, 2))
    ranges = 3 * cdist(tags, anchors) + rng.normal(0, 0.002, (2, 4))
    model = SensorLocalization(random_state=0)
    model.fit(list_anchor_readings(ranges), anchors=dict(enumerate(anchors)))
    assert model.range_scale_ == pytest.approx(3, abs=0.1)


def test_disconnected_parts_share_one_exact_scale():
    truth = make_positions(80, random_state=0) + np.repeat([[0], [5]], 40, axis=0)
    anchors = {node: truth[node] for node in (0, 1, 2, 40, 41, 42)}
    model = SensorLocalization(random_state=0)
    model.fit(1.07 * measure_distances(truth, 12, noise=0), anchors=anchors)
    assert model.range_scale_ == pytest.approx(1.07, abs=1e-6)
    assert np.abs(model.embedding_ - truth).max() < 1e-5
    assert not model.edges_["outlier"].any()


@pytest.mark.parametrize(("anchor_count", "outliers"), [(0, 0), (1, 0), (4, 0), (20, 0.1)])
def test_unbiased_readings_are_not_rescaled(anchor_count, outliers):
    truth = make_positions(100, random_state=0)
    distances = measure_distances(truth, noise=0.05, outliers=outliers, random_state=1)
    anchors = dict(enumerate(truth[:anchor_count]))
    assert SensorLocalization(random_state=0).fit(distances, anchors=anchors).range_scale_ == 1


def test_given_scale_divides_readings():
    model = SensorLocalization(range_scale=2).fit(sp.csr_array([[0, 6], [0, 0]]))
    assert model.range_scale_ == 2
    assert model.edges_[["distance", "fitted"]].to_numpy().tolist() == [[6, pytest.approx(3)]]


@pytest.mark.parametrize("invalid", [0, -1.0, np.nan, "estimate", None])
def test_invalid_scale_is_rejected(invalid):
    with pytest.raises(ValueError, match="range_scale"):
        SensorLocalization(range_scale=invalid).fit([(0, 1, 1.0)])


def test_plaza_is_within_target(data_directory):
    data = np.load(data_directory / "localization/plaza1.npz")
    model = SensorLocalization(random_state=0)
    model.fit(list_anchor_readings(data["ranges"]), anchors=dict(enumerate(data["anchors"])))
    assert compute_rmse(model.embedding_[4:], data["positions"]) < 0.8
