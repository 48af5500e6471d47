"""Sensor localization beside s_gd2 and SMACOF. Both are less accurate."""

from functools import partial

import numpy as np
import pandas as pd
import s_gd2
from sklearn.manifold import smacof

from benchmarks.wide import Case
from lowrank_sdp.apps.localization import SensorLocalization
from lowrank_sdp.datasets.localization import measure_distances

NODES = {"small": 100, "usual": 1000, "large": 10_000}
COMPLETE = {"small": 30, "usual": 300, "large": 950}  # ten times the pairs
_ALL_PAIRS = 1000  # up to this size s_gd2's full model is faster than its sparse one


def valley(n, rng):
    """A winding band whose nodes thin out toward one end."""
    along = rng.beta(1, 1.5, n)
    return np.c_[3 * along, 0.4 * np.sin(8 * along) + rng.random(n)]


def with_s_gd2(edges):
    ends = edges.row.astype(np.int32), edges.col.astype(np.int32)
    if edges.shape[0] <= _ALL_PAIRS:
        return s_gd2.layout(*ends, edges.data, random_seed=0)
    return s_gd2.layout_sparse(*ends, 200, edges.data, random_seed=0)


def with_smacof(matrix):
    return smacof(matrix, n_components=3, n_init=1, random_state=0)[0]


def cases(size, rng, folder):
    n, readings = NODES[size], folder / "readings.csv"
    edges = measure_distances(valley(n, rng), 14, noise=0.05, random_state=rng).tocoo()
    pd.DataFrame({"i": edges.row, "j": edges.col, "distance": edges.data}).to_csv(
        readings, index=False
    )
    yield Case(
        "Localization",
        f"a winding band, {n:,} nodes",
        {"estimator": partial(SensorLocalization(random_state=0).fit, edges)},
        "s_gd2",
        partial(with_s_gd2, edges),
        ["localize", readings, "-o", folder / "positions.csv"],
        "s_gd2, pandas",
    )
    n = COMPLETE[size]
    upper = measure_distances(rng.standard_normal((n, 3)), n - 1, noise=0.05, random_state=rng)
    matrix = (upper + upper.T).toarray()
    yield Case(
        "Localization",
        f"all pairs of {n} points in space",
        {"estimator": partial(SensorLocalization(3, random_state=0).fit, matrix)},
        "SMACOF",
        partial(with_smacof, matrix),
    )
