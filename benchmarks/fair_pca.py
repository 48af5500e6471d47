"""Fair PCA beside scikit-learn's PCA, cvxpy and the paper's multiplicative weights.

python -m benchmarks.fair_pca [published] [thirty] [large] [credit] [peers] [memory] [cluster]
[units]
"""

import sys
import tempfile
import tracemalloc
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import scipy.linalg as la
import scipy.sparse as sp
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_limits

from benchmarks.harness import Table, get_data_directory, timed
from lowrank_sdp.apps.fair_pca import FairPCA, GroupMoments
from lowrank_sdp.datasets.fair_pca import load_credit, load_digit_groups, make_groups
from lowrank_sdp.linalg.quiet import ignored_warnings

PHOTOS = ("astronaut", "camera", "chelsea", "coffee", "rocket", "coins", "brick", "moon")
PUBLISHED_NAMES = {"nsw": "nash", "var": "variance", "loss": "loss"}


def image_patches(n_groups, n_rows=13_000, side=42):
    """Patches of eight photographs, shuffled. Each group has photographs of its own."""
    from skimage import color, data

    rng = np.random.default_rng(0)
    source = rng.integers(len(PHOTOS), size=n_rows)
    X = np.empty((n_rows, side * side))
    for k, name in enumerate(PHOTOS):
        image = getattr(data, name)()
        image = color.rgb2gray(image) if image.ndim == 3 else image / 255
        windows = np.lib.stride_tricks.sliding_window_view(image, (side, side))
        i, j = rng.integers(windows.shape[:2], size=((source == k).sum(), 2)).T
        X[source == k] = windows[i, j].reshape(len(i), -1)
    return X, source % n_groups


def decaying(n_groups):
    return make_groups(13_000, 1764, n_groups, random_state=0)


def sparse_words(n_rows=20_000, n_features=100_000, n_groups=4, words=50):
    """Documents whose words follow Zipf's law, in an order that depends on the group."""
    rng = np.random.default_rng(0)
    groups = rng.integers(n_groups, size=n_rows)
    ranks = (n_features ** rng.random((n_rows, words))).astype(int) - 1
    columns = np.where(ranks < 40, (ranks + 7 * groups[:, None]) % 40, ranks)
    positions = (np.repeat(np.arange(n_rows), words), columns.ravel())
    return sp.csr_array((np.ones(columns.size), positions), (n_rows, n_features)), groups


def credit_data(n_groups):
    return load_credit(get_data_directory() / "fair_pca" / "credit.csv.gz", n_groups)


def fit(X, groups, d, objective="loss", **options):
    return FairPCA(d, objective, random_state=0, **options).fit(X, sensitive_features=groups)


def gap(model):
    """Relative, but a bound of zero is met by rounding."""
    return abs(model.objective_ - model.bound_) / max(abs(model.bound_), 1e-9)


def pca_seconds(X, d, repeats=3):
    """The better of one thread and all."""
    with threadpool_limits(1):
        alone = timed(lambda: PCA(d).fit(X), repeats)[0]
    return min(alone, timed(lambda: PCA(d).fit(X), repeats)[0])


def published():
    optima = pd.read_csv(get_data_directory() / "fair_pca" / "credit_published.csv.gz")
    table = Table("Groups", "Optima", "Largest error", "Largest rank-d gap", "Gaps above 1e-6")
    for k, rows in optima.groupby("k"):
        X, groups = credit_data(k)
        models = [
            fit(X, groups, row.d, PUBLISHED_NAMES[row.objective], center="group")
            for row in rows.itertuples()
        ]
        errors = np.abs([model.bound_ for model in models] - rows.obj.abs())
        gaps = np.array([gap(model) for model in models])
        table.row(k, len(rows), errors.max(), gaps.max(), (gaps > 1e-6).sum())


def thirty():
    X, six = credit_data(6)
    cases = {
        "credit: education × sex × age": (X, 5 * six + pd.qcut(X[:, 4], 5, labels=False)),
        "credit: at random": (X, np.random.default_rng(0).integers(30, size=len(X))),
        "Gaussian, 6,000 × 30": make_groups(6000, 30, 30, difference=1.0, random_state=0),
    }
    table = Table("30 groups", "Fits", "Median gap", "Largest gap")
    for name, (X, groups) in cases.items():
        objectives = ("loss", "error", "variance", "nash")
        gaps = [gap(fit(X, groups, d, o)) for d in range(1, 21) for o in objectives]
        table.row(name, len(gaps), float(np.median(gaps)), max(gaps))


def large():
    table = Table("13,000 × 1,764, d = 10", "Groups", "PCA, s", "Fair PCA, s", "PCA fits", "Gap")
    for name, make, counts in [("images", image_patches, (2, 8)), ("1/j", decaying, (2, 16))]:
        for k in counts:
            X, groups = make(k)
            baseline = pca_seconds(X, 10, repeats=2)
            seconds, model = timed(partial(fit, X, groups, 10))
            table.row(name, k, baseline, seconds, seconds / baseline, gap(model))


def credit():
    table = Table("Credit, groups", "PCA, ms", "PCA fits: median", "90th centile", "Worst")
    for k in (2, 3, 4, 6):
        X, groups = credit_data(k)
        baseline = pca_seconds(X, 10, repeats=20)
        cases = [(d, o) for d in range(1, 23) for o in PUBLISHED_NAMES.values()]
        ratios = np.array([timed(partial(fit, X, groups, *case))[0] for case in cases]) / baseline
        table.row(k, 1e3 * baseline, *np.percentile(ratios, [50, 90, 100]))


def measure_unlike_units():
    """Credit in its raw units, whose variances range from 0.2 to 2e10."""
    X = pd.read_csv(get_data_directory() / "fair_pca" / "credit.csv.gz").to_numpy(float)
    groups, centered = credit_data(3).groups, X - X.mean(axis=0)
    table = Table("Raw credit, d", "Loss", "Its relative error", "Gap", "Seconds")
    for d in (5, 14, 18, 22):
        seconds, model = timed(partial(fit, X, groups, d))
        residuals = centered - centered @ model.components_.T @ model.components_
        loss = max(
            ((residuals[mask] ** 2).sum() - (la.svdvals(centered[mask])[d:] ** 2).sum())
            / mask.sum()
            for mask in groups == np.unique(groups)[:, None]
        )
        table.row(d, model.objective_, abs(model.objective_ / loss - 1), gap(model), seconds)


def moments_and_best(X, groups, d):
    B = GroupMoments.of(X, groups).second_moments("global")
    top = (len(B[0]) - d, len(B[0]) - 1)
    return B, np.array([la.eigvalsh(matrix, subset_by_index=top).sum() for matrix in B])


def with_cvxpy(solver, X, groups, d, **options):
    """The loss of the relaxation, which is not rounded."""
    B, best = moments_and_best(X, groups, d)
    P = cp.Variable(B.shape[1:], symmetric=True)
    losses = best - B.reshape(len(B), -1) @ cp.vec(P, order="C")
    constraints = [P >> 0, P << np.eye(len(B[0])), cp.trace(P) == d]
    with ignored_warnings():
        return cp.Problem(cp.Minimize(cp.max(losses)), constraints).solve(solver=solver, **options)


def with_multiplicative_weights(X, groups, d, rounds=20):
    """The least loss of any round's PCA, or of their running mean, which has a higher rank."""
    B, best = moments_and_best(X, groups, d)
    weights, history = np.full(len(B), 1 / len(B)), []
    for _ in range(rounds):
        top = (len(B[0]) - d, len(B[0]) - 1)
        basis = la.eigh(np.tensordot(weights, B, 1), subset_by_index=top)[1]
        history.append(best - np.einsum("kij,ij->k", B @ basis, basis))
        weights *= np.exp(history[-1] / history[0].max())
        weights /= weights.sum()
    means = np.cumsum(history, axis=0) / np.arange(1, rounds + 1)[:, None]
    return np.vstack([history, means]).max(axis=1).min()


def peers():
    methods = {
        "multiplicative weights": with_multiplicative_weights,
        "cvxpy, SCS": partial(with_cvxpy, "SCS"),
        "cvxpy, Clarabel": partial(with_cvxpy, "CLARABEL"),
    }
    cases = [
        ("credit, 6 groups", credit_data(6), 3),
        ("digits, 10 groups", load_digit_groups(), 2),
        ("images 14 × 14, 2 groups", image_patches(2, side=14), 2),
        ("images 42 × 42, 2 groups", image_patches(2), 1),
    ]
    table = Table("d = 10", "Method", "Seconds", "Times slower", "Loss off the bound by")
    for name, (X, groups), n_methods in cases:
        ours, model = timed(partial(fit, X, groups, 10))
        table.row(name, "FairPCA", ours, 1, gap(model))
        for label, method in list(methods.items())[:n_methods]:
            seconds, loss = timed(partial(method, X, groups, 10), budget=0.5)
            table.row("", label, seconds, seconds / ours, abs(loss / model.bound_ - 1))


def memory():
    X, groups = image_patches(2)
    cases = {
        "images, float64": (X, groups),
        "images, float32": (X.astype(np.float32), groups),
        "images, uint8": ((255 * X).astype(np.uint8), groups),
        "images, DataFrame": (pd.DataFrame(X), groups),
        "1,000,000 × 50": make_groups(1_000_000, 50, 4, random_state=0),
        "sparse 20,000 × 100,000": sparse_words(),
    }
    table = Table("d = 10", "Input, MB", "Peak beyond it, MB", "PCA, s", "Fair PCA, s", "Gap")
    for name, (X, groups) in cases.items():
        held = X.data.nbytes + X.indices.nbytes if sp.issparse(X) else np.asarray(X).nbytes
        tracemalloc.start()
        fit(X, groups, 10)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds, model = timed(partial(fit, X, groups, 10), 2)
        table.row(name, held / 1e6, peak / 1e6, pca_seconds(X, 10, 1), seconds, gap(model))


def cluster(n_blocks=100, rows=40_000, order=100):
    """3.2 GB on two one-thread workers of 600 MB, beside Dask's own ways to plain PCA."""
    import dask.array as da
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "600MB"}
    table = Table(f"{n_blocks * rows:,} × {order}, d = 10", "Seconds")
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        Client(workers),
    ):
        block, labels = make_groups(rows, order, 4, random_state=0)
        np.save(path := f"{folder}/block.npy", block)  # every block is a read of this file
        X = da.map_blocks(partial(np.load, path), chunks=((rows,) * n_blocks, order), meta=block)
        groups = np.tile(labels, n_blocks)
        fit(X[: 4 * rows], groups[: 4 * rows], 10)  # the workers load their libraries
        for name, call in {
            "FairPCA, 4 groups": partial(fit, X, groups, 10),
            "Reading alone: X.sum()": X.sum().compute,
            "XᵀX and the mean, by Dask": lambda: da.compute(X.T @ X, X.mean(axis=0)),
            "Dask's SVD, uncentred": da.linalg.svd(X, coerce_signs=False)[2].compute,
        }.items():
            table.row(name, timed(call, 2, budget=4)[0])


if __name__ == "__main__":
    sections = {f.__name__: f for f in (published, thirty, large, credit, peers, memory, cluster)}
    sections["units"] = measure_unlike_units
    for section in sys.argv[1:] or sections:
        sections[section]()
