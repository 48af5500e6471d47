from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy.stats import chi2

from lowrank_sdp.apps.localization import SensorLocalization, _rigidity, _uncertainty, align
from lowrank_sdp.apps.localization._rigidity import find_rigid_nodes
from lowrank_sdp.datasets.localization import make_positions, measure_distances
from lowrank_sdp.graphs.measurements import merge_readings, read_distances


@pytest.mark.parametrize("n_anchors", [0, 5])
def test_confidence_ellipses_have_nominal_coverage(n_anchors):
    scores = []
    for seed in range(10):
        truth = make_positions(60, random_state=seed)
        model = SensorLocalization(random_state=0)
        distances = measure_distances(truth, 14, noise=0.05, random_state=100 + seed)
        model.fit(distances, anchors=dict(enumerate(truth[:n_anchors])))
        errors = model.embedding_ - (truth if n_anchors else align(truth, model.embedding_))
        inverse = np.linalg.inv(model.covariances_[n_anchors:])
        scores.append(np.einsum("ni,nij,nj->n", errors[n_anchors:], inverse, errors[n_anchors:]))
    assert np.mean(np.array(scores) < chi2.ppf(0.5, 2)) == pytest.approx(0.5, abs=0.1)
    assert np.mean(np.array(scores) < chi2.ppf(0.9, 2)) == pytest.approx(0.9, abs=0.06)


@pytest.mark.parametrize("n_anchors", [0, 5])
def test_sampled_covariances_match_the_inverse(monkeypatch, n_anchors):
    truth = make_positions(150, "C", 0)
    model = SensorLocalization(random_state=0)
    model.fit(measure_distances(truth, random_state=1), anchors=dict(enumerate(truth[:n_anchors])))
    exact = vars(model).pop("covariances_", model.covariances_)
    monkeypatch.setattr(_uncertainty, "_MAX_EXACT_ORDER", 0)
    assert np.linalg.norm(model.covariances_ - exact) < 0.3 * np.linalg.norm(exact)


def ambiguous(truth, pairs, rng, **arguments):
    table = [(i, j, np.linalg.norm(truth[i] - truth[j]) + rng.normal(0, 0.01)) for i, j in pairs]
    return set(
        np.flatnonzero(SensorLocalization(random_state=0).fit(table, **arguments).ambiguous_)
    )


def test_few_or_collinear_neighbors_are_ambiguous(rng):
    body = [[0, 0], [1, 0.003], [2, 0], [0, 2], [1, 1], [2, 2], [1, 3], [3, 1]]
    truth = np.array([*body, [-1, 0], [-1, 1], [1, -1], [-1, 3]])
    extra = {8: [0], 9: [0, 3], 10: [0, 1, 2], 11: [3, 4, 6]}
    pairs = [*combinations(range(8), 2), *((v, w) for v in extra for w in extra[v])]
    assert ambiguous(truth, pairs, rng) == {8, 9, 10}


def test_subgraph_attached_by_collinear_nodes_is_ambiguous(rng):
    hinge = [[0, 0], [0.002, 0.5], [0, 1]]
    truth = np.r_[rng.random((30, 2)) - [-0.3, 0], hinge, rng.random((22, 2)) - [1.3, 0]]
    pairs = {*combinations(range(33), 2), *combinations(range(30, 55), 2)}
    found = ambiguous(truth, sorted(pairs), rng)
    assert set(range(33, 55)) <= found <= set(range(30, 55))


def test_two_anchors_leave_reflection_ambiguous(rng):
    truth = 3 * rng.random((6, 2))
    found = ambiguous(truth, combinations(range(6), 2), rng, anchors=dict(enumerate(truth[:2])))
    assert found == {2, 3, 4, 5}


def cliques_joined_by(links):
    return nx.Graph([*combinations(range(6), 2), *combinations(range(6, 11), 2), *links])


@pytest.mark.parametrize(
    ("graph", "n_fixed"),
    [
        (nx.wheel_graph(9), 9),  # globally rigid, though no node can be trilaterated
        (nx.cycle_graph(6), 0),
        (cliques_joined_by([(0, 6), (1, 7), (2, 8)]), 6),  # rigid, but not redundantly
        (cliques_joined_by([(0, 6), (1, 7), (2, 8), (3, 9)]), 11),
        (cliques_joined_by([(v, w) for v in (0, 1) for w in range(6, 11)][:8]), None),
    ],
)
def test_generic_global_rigidity(graph, n_fixed):
    distances = merge_readings(read_distances([(i, j, 1.0) for i, j in graph.edges]))
    fixed = find_rigid_nodes(distances, 2, np.zeros(len(graph), bool))
    if n_fixed is None:  # two nodes separate the cliques, so only one side is fixed
        assert fixed[2:6].all() != fixed[6:].all()
    else:
        assert fixed.sum() == n_fixed


@pytest.mark.parametrize("dimension", [2, 3])
def test_star_graph_has_no_redundancy(dimension):
    model = SensorLocalization(dimension, random_state=0).fit([(0, k, k) for k in range(1, 8)])
    assert model.edges_["sigma"].isna().all()
    assert np.isnan(model.covariances_).all()


def test_iterative_and_direct_rigidity_tests_agree(monkeypatch, rng):
    i, j = rng.integers(200, size=(2, 700))
    graph = merge_readings(read_distances(np.c_[i, j, 1.0 * (i != j)]))
    pinned = np.arange(graph.n_nodes) < 3
    expected = find_rigid_nodes(graph, 2, pinned)
    assert 150 < expected.sum() < graph.n_nodes
    monkeypatch.setattr(_rigidity, "_MAX_FACTORIZATION_SECONDS", 0)
    monkeypatch.setattr(_rigidity, "_MAX_DIRECT_NODES", 0)
    assert np.array_equal(find_rigid_nodes(graph, 2, pinned), expected)
