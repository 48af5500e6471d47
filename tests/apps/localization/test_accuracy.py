import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from lowrank_sdp.apps.localization import SensorLocalization, aligned_rmse
from lowrank_sdp.datasets.localization import load_us_cities, make_positions, measure_distances


def error(distances, truth, **parameters):
    model = SensorLocalization(truth.shape[1], random_state=0, **parameters)
    return aligned_rmse(model.fit_transform(distances), truth)


def oracle_error(distances, truth):
    """Of plain stress, minimised from the true positions."""
    edges, identity = distances.tocoo(), sp.eye_array(len(truth), format="csr")
    incidence = identity[edges.row] - identity[edges.col]

    def stress(x):
        differences = incidence @ x.reshape(truth.shape)
        lengths = np.linalg.norm(differences, axis=1)
        gradient = 2 * incidence.T @ (differences * (1 - edges.data / lengths)[:, None])
        return ((lengths - edges.data) ** 2).sum(), gradient.ravel()

    found = minimize(stress, truth.ravel(), jac=True, method="L-BFGS-B")
    return aligned_rmse(found.x.reshape(truth.shape), truth)


@pytest.mark.parametrize("shape", ["C", "S", "ring", "dumbbell"])
def test_error_matches_fit_started_at_truth(shape):
    truth = make_positions(500, shape, 0)
    distances = measure_distances(truth, random_state=1)
    assert error(distances, truth) < 1.5 * oracle_error(distances, truth)


def test_cities(data_directory):
    truth = load_us_cities(data_directory / "localization/us_cities_1055_2014.csv.gz")
    distances = measure_distances(truth, 18, 0.09, random_state=1)
    assert error(distances, truth) < 1.5 * oracle_error(distances, truth)


def test_ultra_wideband(data_directory):
    readings = pd.read_csv(data_directory / "localization/uwb_april_ranges.csv.gz")
    readings["distance"] = 299.7025 * readings.pop("tof_us") - 154.86
    surveyed = pd.read_csv(data_directory / "localization/uwb_april_truth.csv.gz", index_col="id")
    positions = SensorLocalization(random_state=0).fit_transform(readings)
    assert aligned_rmse(positions.loc[surveyed.index], surveyed) < 0.3


def test_large_layout_has_no_scale_bias():
    truth = make_positions(6000, random_state=0)
    positions = SensorLocalization(random_state=0).fit_transform(
        measure_distances(truth, 20, random_state=1)
    )
    assert np.sqrt(positions.var(axis=0).sum() / truth.var(axis=0).sum()) == pytest.approx(
        1, abs=0.003
    )
    assert aligned_rmse(positions, truth) < 0.0025


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_exact_distances_give_exact_positions(rng, dimension):
    truth = rng.random((120, dimension))
    model = SensorLocalization(dimension, random_state=0).fit(measure_distances(truth, 16, noise=0))
    assert aligned_rmse(model.embedding_, truth) < 1e-6
    assert not model.edges_["outlier"].any()


def test_laplacian_method_recovers_convex_region():
    truth = make_positions(400, random_state=0)
    assert error(measure_distances(truth, random_state=1), truth, method="laplacian") < 0.025


@pytest.fixture(scope="module")
def clean_network():
    truth = make_positions(300, random_state=0)
    clean = measure_distances(truth, noise=0.05, random_state=1)
    return truth, clean, error(clean, truth)


@pytest.mark.parametrize("factors", [(1.6, 3), (0, 0.4), (1e3, 1e6)])
def test_outliers_are_resisted_and_reported(rng, clean_network, factors):
    truth, clean, clean_error = clean_network
    dirty, is_outlier = clean.copy(), rng.random(clean.nnz) < 0.1
    dirty.data[is_outlier] *= rng.uniform(*factors, is_outlier.sum())
    model = SensorLocalization(random_state=0).fit(dirty)
    assert aligned_rmse(model.embedding_, truth) < 1.5 * clean_error
    assert (model.edges_["outlier"] != is_outlier).mean() < 0.01


@pytest.mark.parametrize(("noise", "additive"), [(0.05, 0), (0, 0.005)])
def test_noise_model_is_identified(noise, additive):
    distances = measure_distances(
        make_positions(300, random_state=0), noise=noise, additive_noise=additive, random_state=1
    )
    edges = SensorLocalization(random_state=0).fit(distances).edges_.query("fitted > 0.08")
    assert np.allclose(edges["sigma"], additive + noise * edges["fitted"], rtol=0.15, atol=0)


def test_weights_are_precisions(rng):
    truth = make_positions(150, random_state=0)
    edges = measure_distances(truth, noise=0).tocoo()
    sigma = rng.choice([1e-4, 3e-3], edges.nnz)
    table = np.c_[edges.row, edges.col, np.abs(edges.data + rng.normal(0, sigma))]
    assert error(np.c_[table, sigma**-2], truth) < 0.3 * error(table, truth, robust=False)


def test_tags_with_only_anchor_edges_are_located(rng):
    truth = np.r_[[[0, 0], [1, 0], [0, 1], [1, 1]], rng.random((400, 2))]
    ranges = cdist(truth[:4], truth)
    table = [(a, t, ranges[a, t]) for a in range(4) for t in range(4, len(truth))]
    model = SensorLocalization(random_state=0).fit(table, anchors=dict(enumerate(truth[:4])))
    assert np.abs(model.embedding_ - truth).max() < 1e-5


@pytest.mark.parametrize("seed", [0, 8, 13])
def test_node_with_sentinel_readings_does_not_distort_layout(seed):
    truth = make_positions(50, random_state=seed // 4)
    edges = measure_distances(truth, 12, noise=0.02, random_state=0).tocoo()
    edges.data[edges.row == 0] = 2.0**32 - 1
    positions = SensorLocalization(random_state=seed).fit_transform(edges)
    assert aligned_rmse(positions[1:], truth[1:]) < 0.01
