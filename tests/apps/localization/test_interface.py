import pickle
from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone

from lowrank_sdp.apps.localization import DisconnectedGraphWarning, SensorLocalization, aligned_rmse
from lowrank_sdp.datasets.localization import make_positions, measure_distances

CORNERS = {"a": (0, 0), "b": (4, 0), "c": (0, 3), "d": (4, 3)}
RECTANGLE = [
    (i, j, np.hypot(*np.subtract(CORNERS[i], CORNERS[j]))) for i, j in combinations("abcd", 2)
]
ANCHORS = {name: CORNERS[name] for name in "abc"}


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
def test_nodes_at_zero_distance_coincide(scale):
    truth = scale * np.array([*CORNERS.values(), CORNERS["a"]])
    positions = SensorLocalization(random_state=0).fit_transform(
        measure_distances(truth, 4, noise=0)
    )
    assert aligned_rmse(positions, truth) < 1e-6 * scale
    assert np.linalg.norm(positions[0] - positions[4]) < 1e-6 * scale


def test_labels_are_kept():
    graph = nx.Graph([((i, 0), (j, 0), {"distance": d}) for i, j, d in RECTANGLE])
    model = SensorLocalization(random_state=0)
    positions = model.fit_transform(graph, anchors={(k, 0): x for k, x in ANCHORS.items()})
    assert list(positions.index) == list(graph)
    assert np.allclose(positions, list(CORNERS.values()), atol=1e-6)
    assert set(zip(model.edges_["i"], model.edges_["j"], strict=True)) == set(graph.edges)


@pytest.mark.parametrize(
    "anchors",
    [
        ANCHORS,
        pd.Series(ANCHORS),
        pd.DataFrame(ANCHORS).T,
        pd.DataFrame(ANCHORS, ["x", "y"]).T[["y", "x"]],
        pd.DataFrame(ANCHORS, ["X", "Y"]).T.reset_index(names="id")[["X", "Y", "id"]],
        [(k, *x) for k, x in ANCHORS.items()],
    ],
)
@pytest.mark.parametrize("method", ["auto", "laplacian"])
def test_anchors_give_absolute_positions(anchors, method):
    model = SensorLocalization(method=method, random_state=0)
    assert np.allclose(model.fit_transform(RECTANGLE, anchors=anchors).loc["d"], (4, 3), atol=1e-3)


def test_anchors_with_large_offset_are_unchanged():
    truth = 5e6 + 100 * make_positions(60, random_state=0)
    model = SensorLocalization(random_state=0)
    model.fit(measure_distances(truth, noise=0), anchors=dict(enumerate(truth[:4])))
    assert np.array_equal(model.embedding_[:4], truth[:4])
    assert np.abs(model.embedding_ - truth).max() < 1e-4


def test_disconnected_components_are_located_and_labeled():
    triangle = np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    distances = measure_distances(np.r_[triangle, triangle + 20, [[99, 99]]], 2, radius=5, noise=0)
    with pytest.warns(DisconnectedGraphWarning, match="3 disconnected parts"):
        model = SensorLocalization(random_state=0).fit(distances)
    assert model.component_labels_.tolist() == [0, 0, 0, 1, 1, 1, 2]
    assert model.ambiguous_.tolist() == [False] * 6 + [True]
    for part in model.embedding_[:6].reshape(2, 3, 2):
        assert aligned_rmse(part, triangle) < 1e-6
        assert np.allclose(part.mean(axis=0), 0)


def test_unanchored_component_is_ambiguous_and_inherits_noise():
    distances = measure_distances(
        make_positions(50, random_state=0), noise=0, additive_noise=0.01, random_state=0
    )
    model = SensorLocalization(noise="additive", random_state=0)
    with pytest.warns(DisconnectedGraphWarning):
        model.fit(sp.block_diag([distances, sp.csr_array([[0, 7.0], [0, 0]])]), anchors={0: (0, 0)})
    assert model.ambiguous_[50:].all()
    assert np.allclose(model.edges_["sigma"], 0.01, rtol=0.2)


def test_fit_is_reproducible_and_picklable():
    distances = measure_distances(make_positions(80, random_state=0), random_state=0)
    model = SensorLocalization(random_state=3).fit(distances)
    assert np.array_equal(clone(model).fit_transform(distances), model.embedding_)
    assert not model.ambiguous_.any()
    assert np.array_equal(pickle.loads(pickle.dumps(model)).covariances_, model.covariances_)
    assert len(model.fit(RECTANGLE).covariances_) == 4


@pytest.mark.parametrize(
    ("anchors", "message"),
    [
        ({"a": (0, 0), "z": (1, 1)}, r"Row 1 of anchors \('z'\) is not among"),
        ({"a": (0, np.nan)}, "Row 0 of anchors.*NaN"),
        ({"a": (0, 0, 0)}, "3 coordinates"),
        (pd.DataFrame({"x": [0], "y": [0], "z": [0]}, ["a"]), "3 coordinates"),
        ([("a", 0, 0), ("a", 1, 0)], "Row 1.*contradicts"),
        (np.zeros((3, 2)), "which node"),
    ],
)
def test_fit_rejects_invalid_anchors(anchors, message):
    with pytest.raises(ValueError, match=message):
        SensorLocalization().fit(RECTANGLE, anchors=anchors)


@pytest.mark.parametrize(
    "bad", [{"n_components": 4}, {"method": "sdp"}, {"noise": 0.1}, {"n_eigenvectors": 1000}]
)
def test_fit_rejects_invalid_parameters(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SensorLocalization(**bad).fit(RECTANGLE)


@pytest.mark.parametrize("factor", [1e-5, 1e3])
def test_anchor_unit_mismatch_warns(factor):
    truth = make_positions(40, random_state=0)
    distances = measure_distances(truth, 10, random_state=0)
    with pytest.warns(UserWarning, match="units of the distances"):
        model = SensorLocalization(random_state=0).fit(
            distances, anchors=dict(enumerate(factor * truth[:4]))
        )
    assert model.range_scale_ == pytest.approx(1 / factor, rel=0.1)


@pytest.mark.parametrize("dimension", [2, 3])
def test_inconsistent_readings_give_bounded_layout(dimension):
    model = SensorLocalization(dimension, noise="additive", random_state=0)
    fitted = model.fit([(0, 1, 1), (0, 2, 5), (1, 2, 1)]).edges_["fitted"]
    assert fitted.tolist() == pytest.approx([2, 4, 2], abs=0.01)


def test_isolated_edges_keep_their_lengths():
    with pytest.warns(DisconnectedGraphWarning):
        model = SensorLocalization().fit([(2 * k, 2 * k + 1, k) for k in range(50)])
    assert model.edges_["fitted"].tolist() == pytest.approx(range(50))
    assert not model.ambiguous_.any()
