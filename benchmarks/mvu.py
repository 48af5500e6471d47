"""Maximum variance unfolding beside Isomap and cvxpy.

Usage: python -m benchmarks.mvu [section ...]
"""

import sys
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from sklearn.datasets import load_digits, make_s_curve
from sklearn.decomposition import PCA
from sklearn.manifold import Isomap, trustworthiness
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsClassifier, kneighbors_graph

from benchmarks.harness import Table, get_data_directory, timed
from lowrank_sdp.apps.localization import aligned_rmse
from lowrank_sdp.apps.mvu import DisconnectedGraphWarning, MaximumVarianceUnfolding
from lowrank_sdp.datasets.mvu import make_flat_swiss_roll, make_interlayer_points

ESTIMATORS = (MaximumVarianceUnfolding(), Isomap(n_neighbors=10))


def measure_swiss_roll():
    table = Table("Points", "Hole", "MVU RMSE", "Isomap RMSE", "MVU s", "Isomap s")
    for n, hole, seed_count in [(2000, False, 5), (2000, True, 1), (6000, False, 1)]:
        runs = []
        for seed in range(seed_count):
            X, flat = make_flat_swiss_roll(n, hole=hole, random_state=100 + seed)
            seconds, embeddings = zip(
                *(timed(partial(m.fit_transform, X), budget=0.7) for m in ESTIMATORS), strict=True
            )
            runs.append([*(aligned_rmse(points, flat) for points in embeddings), *seconds])
        table.row(n, hole, *np.median(runs, axis=0))


def measure_digits():
    table, X = Table("Digits", "Trustworthiness", "Seconds"), load_digits().data
    for estimator in ESTIMATORS:
        seconds, points = timed(partial(estimator.fit_transform, X))
        table.row(type(estimator).__name__, trustworthiness(X, points), seconds)


def measure_short_circuits():
    table = Table("Points between layers", "MVU RMSE", "Worst", "Isomap RMSE", "MVU s")
    for count in (1, 5, 20):
        runs = []
        for seed in range(100, 105):
            roll, flat = make_flat_swiss_roll(1500, random_state=seed)
            X = np.r_[roll, make_interlayer_points(count, random_state=seed)]
            results = [timed(partial(m.fit_transform, X), repeats=1) for m in ESTIMATORS]
            errors = [aligned_rmse(points[: len(flat)], flat) for _, points in results]
            runs.append([*errors, results[0][0]])
        ours, isomap, seconds = np.transpose(runs)
        table.row(count, np.median(ours), ours.max(), np.median(isomap), np.median(seconds))


def measure_coil20():
    table = Table("COIL-20", "Trustworthiness", "5-neighbour accuracy", "Seconds")
    data = np.load(get_data_directory() / "fair_pca/coil20.npz")
    X, folds = data["X"] / 255, KFold(5, shuffle=True, random_state=0)
    for estimator in (MaximumVarianceUnfolding(), PCA(2)):
        with warnings.catch_warnings(action="ignore", category=DisconnectedGraphWarning):
            seconds, points = timed(partial(estimator.fit_transform, X))
        accuracy = cross_val_score(KNeighborsClassifier(), points, data["y"], cv=folds).mean()
        table.row(type(estimator).__name__, trustworthiness(X, points), accuracy, seconds)


def solve_with_cvxpy(X, n_neighbors, solver):
    graph = kneighbors_graph(X, n_neighbors, mode="distance")
    edges = sp.triu(graph.maximum(graph.T), format="coo")
    i, j, gram = edges.row, edges.col, cp.Variable((len(X), len(X)), PSD=True)
    constraints = [cp.sum(gram) == 0, gram[i, i] + gram[j, j] - 2 * gram[i, j] <= edges.data**2]
    return cp.Problem(cp.Maximize(cp.trace(gram)), constraints).solve(solver=solver)


def measure_exact():
    table = Table("Solver", "Seconds", "Objective", "Relative to our bound")
    X = make_s_curve(60, random_state=0)[0]
    seconds, model = timed(partial(MaximumVarianceUnfolding(n_neighbors=6, method="exact").fit, X))
    results = {"ours": (seconds, model.objective_)}
    for solver in ("CLARABEL", "SCS"):
        results[solver] = timed(partial(solve_with_cvxpy, X, 6, solver), repeats=1)
    for name, (seconds, value) in results.items():
        table.row(name, seconds, f"{value:.7g}", float(value / model.bound_ - 1))


SECTIONS = {
    "swiss_roll": measure_swiss_roll,
    "digits": measure_digits,
    "exact": measure_exact,
    "short_circuits": measure_short_circuits,
    "coil20": measure_coil20,
}

if __name__ == "__main__":
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
