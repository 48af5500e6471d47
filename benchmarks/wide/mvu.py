"""Maximum variance unfolding beside Isomap, which is less accurate, and cvxpy."""

from functools import partial

import numpy as np
from sklearn.manifold import Isomap

from benchmarks.mvu import solve_with_cvxpy
from benchmarks.wide import Case
from lowrank_sdp.apps.mvu import MaximumVarianceUnfolding

POINT_COUNTS = {"small": 150, "usual": 600, "large": 6000}
EXACT_POINT_COUNTS = {"small": 8, "usual": 25, "large": 80}  # ten times the entries of X


def make_rolled_triangle(n, rng, n_features=20):
    """A triangle wrapped on a cylinder and rotated into ``n_features``, and its flat layout."""
    flat = rng.dirichlet([1, 1, 1], n) @ np.array([[0, 0], [4.5, 0], [1.5, 3]])
    bent = np.c_[np.cos(flat[:, 0]), np.sin(flat[:, 0]), flat[:, 1]]
    return bent @ np.linalg.qr(rng.standard_normal((n_features, 3)))[0].T, flat


def cases(size, rng, output_directory):
    X, input_path = (
        make_rolled_triangle(POINT_COUNTS[size], rng)[0],
        output_directory / "points.npy",
    )
    np.save(input_path, X)
    yield Case(
        "MVU",
        f"a rolled triangle, {len(X):,} × {X.shape[1]}",
        {"estimator": partial(MaximumVarianceUnfolding().fit, X)},
        "Isomap",
        partial(Isomap(n_neighbors=10).fit, X),
        ["mvu", input_path, "-o", output_directory / "embedding.csv"],
        "sklearn.manifold",
    )
    X = make_rolled_triangle(EXACT_POINT_COUNTS[size], rng)[0]
    yield Case(
        "Exact MVU",
        f"the same, {len(X)} points",
        {"estimator": partial(MaximumVarianceUnfolding(n_neighbors=5, method="exact").fit, X)},
        "cvxpy, Clarabel",
        partial(solve_with_cvxpy, X, 5, "CLARABEL"),
    )
