import numpy as np
import pytest

from lowrank_sdp.apps.localization import DisconnectedGraphWarning, SensorLocalization, aligned_rmse
from lowrank_sdp.datasets.localization import make_positions, measure_distances

TRIANGLE = [(0, 1, 3.0), (1, 2, 4.0), (0, 2, 5.0)]


@pytest.mark.parametrize("failure_code", [-0.001, -1e6, 0.0])
def test_failed_readings_are_outliers(rng, failure_code):
    truth = make_positions(100, random_state=0)
    edges = measure_distances(truth, noise=0.02, random_state=1).tocoo()
    is_failed = (rng.random(edges.nnz) < 0.25) & (edges.data > 0.05)
    edges.data[is_failed] = failure_code
    model = SensorLocalization(random_state=0).fit(edges)
    assert aligned_rmse(model.embedding_, truth) < 0.005
    assert model.edges_["outlier"][is_failed].all()
    assert np.array_equal(model.edges_["failed_count"], is_failed)
    assert np.array_equal(model.edges_["distance"], edges.data)


@pytest.mark.parametrize("failures", [[0], [0, 0, 0], [-1], [0, -2]])
def test_failed_repeats_do_not_replace_valid_reading(failures):
    edges = SensorLocalization().fit(TRIANGLE + [(1, 0, value) for value in failures]).edges_
    assert edges["fitted"].tolist() == pytest.approx([3, 5, 4])
    assert edges["failed_count"].tolist() == [len(failures), 0, 0]
    assert not edges["outlier"].any()


def test_failed_zero_to_anchor_is_outlier():
    anchors = {"a": (0, 0), "b": (8, 0), "c": (0, 6), "d": (8, 6)}
    readings = [("a", "tag", 5), ("b", "tag", 5), ("c", "tag", 5), ("d", "tag", 0)]
    model = SensorLocalization(random_state=0)
    assert np.allclose(model.fit_transform(readings, anchors=anchors).loc["tag"], (4, 3))
    assert model.edges_["outlier"].tolist() == [False, False, False, True]


def test_node_with_only_failed_readings_is_disconnected():
    with pytest.warns(DisconnectedGraphWarning):
        model = SensorLocalization().fit([*TRIANGLE, (2, 3, -1.0)])
    assert model.ambiguous_.tolist() == [False, False, False, True]
    assert model.edges_["outlier"].tolist() == [False, False, False, True]
    assert np.isnan(model.edges_["fitted"].iloc[-1])


def test_all_negative_readings_are_rejected():
    with pytest.raises(ValueError, match="All 2 distances are negative"):
        SensorLocalization().fit([(0, 1, -60.0), (1, 2, -72.0)])
