"""Detection scores of localizations against the ground truth."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from scipy.sparse.csgraph import maximum_bipartite_matching
from scipy.spatial import KDTree

from lowrank_sdp.model.inputs import numbers


def detection_scores(found: Any, truth: Any, radii: Any = (10, 20, 30, 40, 50)) -> pd.DataFrame:
    """Precision, recall, Jaccard index and F-score, one row for each radius in nm.

    Within each frame, molecules at most a radius apart are paired by a maximum bipartite matching.
    A ratio of 0 to 0 counts as 1.

    Parameters
    ----------
    found, truth : DataFrame or mapping
        Tables with columns frame, and x and y in nm.
    radii : float or array-like, default=(10, 20, 30, 40, 50)
        The matching radii, in nm.

    Returns
    -------
    DataFrame
        Columns precision, recall, jaccard and f_score, indexed by radius.

    Examples
    --------
    >>> truth = {"frame": [0, 0], "x": [100, 500], "y": [100, 100]}
    >>> found = {"frame": [0], "x": [130], "y": [100]}
    >>> detection_scores(found, truth, [20, 50])["jaccard"].tolist()
    [0.0, 0.5]
    """
    radii = numbers(radii, "radii").ravel()
    if radii.size == 0 or radii.min() <= 0:
        raise ValueError(f"radii must be one or more positive numbers, got {radii}.")
    max_radius = radii.max()
    frame_spacing = 2 * max_radius  # no pair spans two frames
    found_tree = _build_tree(found, "found", frame_spacing)
    truth_tree = _build_tree(truth, "truth", frame_spacing)
    candidates = found_tree.sparse_distance_matrix(truth_tree, max_radius, output_type="ndarray")
    match_counts = np.array(
        [
            _count_matches(candidates[candidates["v"] <= radius], (found_tree.n, truth_tree.n))
            for radius in radii
        ]
    )
    ratios = {
        "precision": (match_counts, found_tree.n),
        "recall": (match_counts, truth_tree.n),
        "jaccard": (match_counts, found_tree.n + truth_tree.n - match_counts),
        "f_score": (2 * match_counts, found_tree.n + truth_tree.n),
    }
    scores = {name: np.where(b == 0, 1.0, a / np.maximum(b, 1)) for name, (a, b) in ratios.items()}
    return pd.DataFrame(scores, index=pd.Index(radii, name="radius"))


def _build_tree(table: Any, name: str, frame_spacing: float) -> KDTree:
    try:
        frame, x, y = (
            numbers(table[column], f"{name}[{column!r}]") for column in ("frame", "x", "y")
        )
    except (KeyError, IndexError):
        raise ValueError(f"{name} must be a table with columns frame, x and y.") from None
    return KDTree(np.column_stack([frame * frame_spacing, x, y]))


def _count_matches(edges: Any, shape: tuple[int, int]) -> int:
    graph = sp.csr_array((np.ones(len(edges)), (edges["i"], edges["j"])), shape)
    return int(np.count_nonzero(maximum_bipartite_matching(graph) >= 0))
