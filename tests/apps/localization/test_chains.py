"""Chains in space, whose segments can be mirrored at little cost, and searches that fail."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.spatial import KDTree
from sklearn.exceptions import ConvergenceWarning

from lowrank_sdp.apps.localization import (
    SensorLocalization,
    _fallback,
    _neighborhood_search,
    _search,
    aligned_rmse,
)
from lowrank_sdp.apps.localization._network import Fit, estimate_noise
from lowrank_sdp.datasets.localization import make_positions, measure_distances
from lowrank_sdp.graphs.annealing import anneal_layout
from lowrank_sdp.graphs.measurements import merge_readings, read_distances
from lowrank_sdp.graphs.ordering import select_build_up_order
from lowrank_sdp.graphs.partial_stress import refit_layout


def make_backbone(residue_count, rng):
    """Atoms with a peptide's bond lengths and angles, and random torsions, in random order."""
    torsions = rng.normal([-80, 0, 180], [25, 80, 6], (residue_count, 3))
    points = [np.zeros(3), np.array([1.46, 0, 0]), np.array([2.0, 1.42, 0])]
    for index, torsion in enumerate(np.radians(torsions).ravel()[3:]):
        length, angle = [(1.33, 1.11), (1.46, 1.02), (1.52, 1.2)][index % 3]
        along = points[-1] - points[-2]
        normal = np.cross(points[-2] - points[-3], along)
        frame = [axis / np.linalg.norm(axis) for axis in (along, np.cross(normal, along), normal)]
        direction = np.r_[np.cos(angle), np.sin(angle) * np.r_[np.cos(torsion), np.sin(torsion)]]
        points.append(points[-1] + length * direction @ frame)
    return rng.permutation(points)


def measure_within(points, radius):
    i, j = KDTree(points).query_pairs(radius, output_type="ndarray").T
    return sp.coo_array((np.linalg.norm(points[i] - points[j], axis=1), (i, j)), (len(points),) * 2)


def compute_max_residual(model):
    return (model.edges_["fitted"] - model.edges_["distance"]).abs().max()


@pytest.mark.parametrize(("seed", "unit"), [(0, 1), (1, 1e-10), (2, 100)])
def test_exact_chain_distances_are_satisfied(seed, unit):
    truth = unit * make_backbone(40, np.random.default_rng(seed))
    model = SensorLocalization(3, random_state=seed).fit(measure_within(truth, 5 * unit))
    assert compute_max_residual(model) < 1e-5 * unit
    assert model.converged_
    assert not model.edges_["outlier"].any()


def test_noisy_chain_fits_as_well_as_truth(rng):
    distances = measure_within(make_backbone(20, rng), 5.0)
    distances.data *= 1 + 0.01 * rng.standard_normal(distances.nnz)
    edges = SensorLocalization(3, random_state=0).fit(distances).edges_
    chi_squared = ((edges["fitted"] / edges["distance"] - 1) ** 2).sum() / 0.01**2
    degrees_of_freedom = distances.nnz - (3 * 60 - 6)
    assert chi_squared < degrees_of_freedom + 3 * np.sqrt(2 * degrees_of_freedom)


def test_annealing_corrects_mirrored_half(rng):
    truth = rng.random((60, 3)) * [8, 1.5, 1.5]
    graph = merge_readings(read_distances(measure_within(truth, 1.8)))
    start = truth - truth.mean(axis=0)
    start[truth[:, 0] > 4, 2] *= -1
    annealed = anneal_layout(graph, start, np.ones(60, bool), 1.8, 1e-3, 300, rng)
    assert aligned_rmse(refit_layout(graph, start, 1.8, 1e-12), truth) > 0.1
    assert aligned_rmse(refit_layout(graph, annealed, 1.8, 1e-12), truth) < 1e-2


def test_build_up_order_is_connected_and_starts_with_given_nodes(rng):
    graph = merge_readings(read_distances(measure_within(make_backbone(20, rng), 5.0)))
    is_given = graph.adjacency(graph.weight).toarray()[0] > 0
    order = select_build_up_order(graph, 3, is_given, rng)
    rank = np.argsort(order)
    earlier_count = np.bincount(np.maximum(rank[graph.i], rank[graph.j]))
    assert sorted(order) == list(range(60))
    assert is_given[order[: is_given.sum()]].all()
    assert earlier_count[is_given.sum() :].min() >= 3


@pytest.mark.parametrize("protein", ["1crn", "1hoe"])
def test_protein_backbone_is_recovered(data_directory, protein):
    table = pd.read_csv(
        data_directory / "localization/protein_backbones.csv.gz", index_col="protein"
    )
    model = SensorLocalization(3, random_state=0).fit(table.loc[protein])
    assert compute_max_residual(model) < 1e-4


@pytest.mark.parametrize(("noise", "tolerance"), [(0, 1e-6), (0.02, 0.02)])
def test_exact_method_recovers_positions(noise, tolerance):
    truth = make_positions(40, random_state=0)
    distances = measure_distances(truth, 10, noise=noise, random_state=0)
    positions = SensorLocalization(method="exact").fit_transform(distances)
    assert aligned_rmse(positions, truth) < tolerance


def test_exact_method_rejects_large_graph():
    distances = measure_distances(make_positions(1000, random_state=0), random_state=0)
    with pytest.raises(ValueError, match="at most 6,000 measured pairs"):
        SensorLocalization(method="exact").fit(distances)


@pytest.fixture
def misfolded_network(monkeypatch):
    """Exact distances, for which every search but the SDP returns one corner displaced."""
    truth = make_positions(80, random_state=0)

    def return_local_minimum(objective, best, *_):
        points = best.points.copy()
        corner = np.argsort(np.linalg.norm(points - points[points[:, 0].argmax()], axis=1))[:8]
        points[corner] += [0.3, 0.4]
        return estimate_noise(objective.network, Fit.from_points(objective.network, points)), True

    monkeypatch.setattr(_search, "_search_locally", return_local_minimum)
    monkeypatch.setattr(_neighborhood_search, "_WORK_LIMIT", 0)
    return truth, measure_distances(truth, 10, noise=0)


def test_sdp_is_used_when_other_starts_fail(misfolded_network):
    truth, distances = misfolded_network
    assert aligned_rmse(SensorLocalization(random_state=0).fit_transform(distances), truth) < 1e-6


def test_failed_search_warns_and_reports_no_outliers(misfolded_network, monkeypatch):
    monkeypatch.setattr(_fallback, "_MAX_SDP_EDGES", 0)
    with pytest.warns(ConvergenceWarning, match="local minimum"):
        model = SensorLocalization(random_state=0).fit(misfolded_network[1])
    assert not model.converged_
    assert not model.edges_["outlier"].any()
    assert model.ambiguous_.any()


def test_readings_blocked_by_wall_are_outliers():
    truth = make_positions(150, random_state=0)
    edges = measure_distances(truth, 16, noise=0.01, random_state=0).tocoo()
    (x, y), (other_x, other_y) = truth[edges.row].T, truth[edges.col].T
    is_blocked = ((x < 0.5) != (other_x < 0.5)) & (y + other_y < 0.5)
    edges.data[is_blocked] *= np.random.default_rng(0).uniform(1.3, 2, is_blocked.sum())
    model = SensorLocalization(random_state=0).fit(edges)
    assert model.converged_
    assert model.edges_["outlier"][is_blocked].mean() > 0.8


def test_laplacian_method_warns_of_misfolded_chain(rng):
    distances = measure_within(make_backbone(40, rng), 5.0)
    with pytest.warns(ConvergenceWarning):
        model = SensorLocalization(3, method="laplacian", random_state=0).fit(distances)
    assert compute_max_residual(model) > 0.1
