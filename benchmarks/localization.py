"""Sensor localization beside a fit started at the truth, and beside s_gd2.

Usage: python -m benchmarks.localization [section ...]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.optimize import minimize
from scipy.stats import chi2

from benchmarks.harness import Table, get_data_directory, peak_gigabytes, timed
from lowrank_sdp.apps.localization import SensorLocalization, align, aligned_rmse
from lowrank_sdp.datasets.localization import (
    SHAPES,
    load_us_cities,
    make_positions,
    measure_distances,
)
from lowrank_sdp.graphs.measurements import merge_readings, read_distances
from lowrank_sdp.graphs.stress import Stress
from lowrank_sdp.linalg.threads import one_blas_thread

SEEDS = range(100, 120)


def network(name, seed, outliers=0.0):
    if name == "cities":
        truth = load_us_cities(get_data_directory() / "localization/us_cities_1055_2014.csv.gz")
    elif name == "protein":
        truth = pd.read_csv(get_data_directory() / "localization/protein_1kmk.csv.gz")[
            ["x", "y", "z"]
        ].to_numpy()
    else:
        truth = make_positions(1000, name, seed)
    reach = (20, 6.0) if name == "protein" else (18, 0.09)
    return truth, measure_distances(truth, *reach, outliers=outliers, random_state=seed + 1000)


@one_blas_thread()
def oracle(distances, truth):
    """Plain stress, minimised by scipy from the true positions."""
    graph = merge_readings(read_distances(distances))
    stress = Stress(graph.normalized(), graph.weight)

    def objective(x):
        value, gradient = stress(x.reshape(truth.shape))
        return value, gradient.ravel()

    found = minimize(objective, truth.ravel() / graph.unit, jac=True, method="L-BFGS-B")
    return graph.unit * found.x.reshape(truth.shape)


def error(distances, truth, **parameters):
    """The RMSE on the largest connected part, and that part."""
    model = SensorLocalization(truth.shape[1], random_state=0, **parameters).fit(distances)
    main = model.component_labels_ == 0
    return aligned_rmse(model.embedding_[main], truth[main]), main


def accuracy():
    table = Table("Network", "Oracle", "Paper's pipeline", "Default", "Median ratio", "Worst ratio")
    for name in ["cities", "protein", *list(SHAPES)[1:]]:
        runs = []
        for seed in SEEDS:
            truth, distances = network(name, seed)
            ours, main = error(distances, truth)
            best = aligned_rmse(oracle(distances, truth)[main], truth[main])
            runs.append([best, error(distances, truth, method="laplacian")[0], ours, ours / best])
        table.row(name, *np.median(runs, axis=0), np.max(runs, axis=0)[3])


def outliers():
    table = Table("Network", "Clean", "10% outliers", "Ratio", "With robust=False")
    for name in ["cities", "protein", "C", "ring"]:
        runs = []
        for seed in SEEDS[:10]:
            (truth, clean), (_, dirty) = network(name, seed), network(name, seed, outliers=0.1)
            runs.append([error(clean, truth)[0], error(dirty, truth)[0]])
        clean_error, dirty_error = np.median(runs, axis=0)
        table.row(
            name,
            clean_error,
            dirty_error,
            dirty_error / clean_error,
            error(dirty, truth, robust=False)[0],
        )


def barely_rigid():
    """The ratio to the oracle on all nodes, and on those that are not flagged as ambiguous."""
    table = Table("Network", "Median ratio", "Worst", "Share flagged", "Others: median", "Worst")
    for name, shape, n, reach, noise in [
        ("Square, 200 nodes, 5 neighbours", "square", 200, (5,), 0.05),
        ("Square, 200 nodes, 4 neighbours", "square", 200, (4,), 0.05),
        ("Square, 300 nodes, all within 0.1", "square", 300, (99, 0.1), 0.05),
        ("C, 40 nodes, 7 neighbours", "C", 40, (7,), 0.1),
    ]:
        runs = [_beside_the_oracle(make_positions(n, shape, s), reach, noise, s) for s in SEEDS]
        (ratio, flagged, rest), worst = np.nanmedian(runs, axis=0), np.nanmax(runs, axis=0)
        table.row(name, ratio, worst[0], flagged, rest, worst[2])


def _beside_the_oracle(truth, reach, noise, seed):
    distances = measure_distances(truth, *reach, noise=noise, random_state=seed + 1000)
    part = next(merge_readings(read_distances(distances)).parts())
    truth, distances = truth[part.nodes], distances[part.nodes][:, part.nodes]
    model, best = SensorLocalization(random_state=0).fit(distances), oracle(distances, truth)

    def ratio(rows):
        ours, theirs = (aligned_rmse(x[rows], truth[rows]) for x in (model.embedding_, best))
        return ours / theirs

    sure = ~model.ambiguous_
    return ratio(slice(None)), 1 - sure.mean(), ratio(sure) if sure.sum() > 3 else np.nan


def ultra_wideband():
    folder = get_data_directory() / "localization"
    readings = pd.read_csv(folder / "uwb_april_ranges.csv.gz")
    readings["distance"] = 299.7025 * readings.pop("tof_us") - 154.86
    surveyed = pd.read_csv(folder / "uwb_april_truth.csv.gz", index_col="id")
    model = SensorLocalization(random_state=0)
    rmse = aligned_rmse(model.fit_transform(readings).loc[surveyed.index], surveyed)
    Table("Readings", "Failed", "RMSE, m").row(
        len(readings), model.edges_["failed_count"].sum(), rmse
    )


def plaza():
    """Radio ranges to four beacons, against GPS positions."""
    data = np.load(get_data_directory() / "localization/plaza1.npz")
    anchors = dict(enumerate(data["anchors"]))
    readings = [(a, len(anchors) + t, value) for (t, a), value in np.ndenumerate(data["ranges"])]
    table = Table("range_scale", "range_scale_", "RMSE, m")
    for range_scale in (1, "auto"):
        model = SensorLocalization(range_scale=range_scale, random_state=0)
        errors = model.fit(readings, anchors=anchors).embedding_[len(anchors) :] - data["positions"]
        table.row(range_scale, f"{model.range_scale_:.3f}", np.sqrt((errors**2).sum(axis=1).mean()))


def backbones():
    """From exact distances, then with 1% noise. The exact fit stands in for the true positions."""
    path = get_data_directory() / "localization/protein_backbones.csv.gz"
    columns = "Atoms", "Exact: residual", "Seconds", "1% noise: ratios to oracle", "Seconds"
    table = Table("Protein", *columns)
    for name, rows in pd.read_csv(path).groupby("protein"):
        shape = (rows["j"].max(),) * 2
        exact = sp.coo_array((rows["distance"], (rows["i"] - 1, rows["j"] - 1)), shape)
        seconds, model = timed(partial(SensorLocalization(3, random_state=0).fit, exact))
        residual = (model.edges_["fitted"] - model.edges_["distance"]).abs().max()
        runs = [_fit_with_noise(exact, model.embedding_, seed) for seed in SEEDS[:3]]
        ratios = ", ".join(f"{ratio:.2f}" for ratio, _ in runs)
        table.row(name, shape[0], residual, seconds, ratios, np.median(runs, axis=0)[1])


def _fit_with_noise(exact, truth, seed):
    noisy = exact.copy()
    noisy.data *= 1 + 0.01 * np.random.default_rng(seed).standard_normal(exact.nnz)
    seconds, positions = timed(
        partial(SensorLocalization(3, random_state=0).fit_transform, noisy), 1
    )
    return aligned_rmse(positions, truth) / aligned_rmse(oracle(noisy, truth), truth), seconds


def coverage():
    levels = [0.5, 0.9, 0.95, 0.99]
    table = Table("Network", *(f"Within the {level:.0%} ellipse" for level in levels))
    cases = [
        ("square", 300, 0, {}, 60),
        ("square", 300, 6, {"noise": 0, "additive_noise": 0.01}, 60),
        ("C", 300, 0, {"outliers": 0.1}, 60),
        ("square", 3000, 0, {}, 10),
    ]
    for shape, n, n_anchors, noise, runs in cases:
        scores = np.concatenate([_scores(shape, n, n_anchors, noise, seed) for seed in range(runs)])
        name = f"{shape}, {n} nodes, {n_anchors} anchors {noise or ''}"
        table.row(name, *(np.mean(scores < chi2.ppf(level, 2)) for level in levels))


def _scores(shape, n, n_anchors, noise, seed):
    truth = make_positions(n, shape, seed)
    distances = measure_distances(truth, random_state=seed + 1000, **noise)
    model = SensorLocalization(random_state=0).fit(
        distances, anchors=dict(enumerate(truth[:n_anchors]))
    )
    errors = (model.embedding_ - (truth if n_anchors else align(truth, model.embedding_)))[
        n_anchors:
    ]
    return np.vecdot(errors, np.matvec(np.linalg.inv(model.covariances_[n_anchors:]), errors))


def speed():
    import s_gd2

    table = Table("Nodes", "Method", "Seconds", "RMSE", "Peak GB so far")
    for n in (1000, 20_000, 200_000):
        truth = make_positions(n, random_state=SEEDS[0])
        distances = measure_distances(truth, 20, max(0.06, 3 / n**0.5), random_state=SEEDS[1])
        edges = distances.tocoo()
        methods = {"default": partial(SensorLocalization(random_state=0).fit_transform, distances)}
        if n < 200_000:
            ends = edges.row.astype(np.int32), edges.col.astype(np.int32)
            methods["s_gd2"] = partial(s_gd2.layout_sparse, *ends, 200, edges.data, random_seed=0)
        for name, method in methods.items():
            seconds, positions = timed(method, budget=5)
            table.row(n, name, seconds, aligned_rmse(positions, truth), peak_gigabytes())


SECTIONS = {
    f.__name__: f
    for f in (speed, accuracy, outliers, barely_rigid, ultra_wideband, plaza, backbones, coverage)
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
