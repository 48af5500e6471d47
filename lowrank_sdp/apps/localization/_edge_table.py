"""The report on each measured pair."""

import numpy as np
import pandas as pd

from lowrank_sdp.apps.localization._solution import Solution
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.measurements import DistanceMeasurements, compute_pair_keys


def build_edge_table(
    readings: DistanceMeasurements, solution: Solution, frame_labels: Array, is_robust_fit: bool
) -> pd.DataFrame:
    """One row per pair of ``readings``. A pair with no usable reading is an outlier.

    Nodes with different ``frame_labels`` have no common coordinates, and so no fitted distance.
    Where a robust fit leaves a misfit region, its search failed, and its residuals are no evidence
    against any reading. Under a least-squares fit, outliers cause such regions themselves.
    """
    graph, node_count = solution.graph, len(readings.nodes)
    used_keys = compute_pair_keys(graph.i, graph.j, node_count)
    failed_keys, failed_distance = _list_failed_readings(readings, solution, used_keys)
    keys = np.union1d(used_keys, failed_keys) if failed_keys.size else used_keys
    used_rows, failed_rows = np.searchsorted(keys, used_keys), np.searchsorted(keys, failed_keys)
    distance, sigma = np.full(len(keys), -np.inf), np.full(len(keys), np.nan)
    np.maximum.at(distance, failed_rows, failed_distance)
    distance[used_rows], sigma[used_rows] = graph.distance, solution.get_deviations()
    is_outlier = np.ones(len(keys), bool)
    is_outlier[used_rows] = solution.gather_by_edge(
        [
            (c.fit.inlier_weight < 0.5) & (not (is_robust_fit and c.is_misfit.any()))
            for c in solution.components
        ]
    )
    (i, j), points = np.divmod(keys, node_count), solution.get_positions()
    fitted = np.linalg.norm(points[i] - points[j], axis=1)
    columns = {
        "i": readings.nodes.take(i),
        "j": readings.nodes.take(j),
        "distance": distance,
        "fitted": np.where(frame_labels[i] == frame_labels[j], fitted, np.nan),
        "sigma": sigma,
        "outlier": is_outlier,
        "failed_count": np.bincount(failed_rows, minlength=len(keys)),
    }
    return pd.DataFrame(columns)


def _list_failed_readings(
    readings: DistanceMeasurements, solution: Solution, used_keys: Array
) -> tuple[Array, Array]:
    """The pair keys and values of all negative readings, and of the zeros that were not used."""
    candidates = readings.select(readings.distance <= 0)
    keys = compute_pair_keys(candidates.i, candidates.j, len(readings.nodes))
    is_used = (candidates.distance == 0) & np.isin(keys, used_keys[solution.graph.distance == 0])
    return keys[~is_used], candidates.distance[~is_used]
