"""Fair PCA, and `solve` and `iterative_round` below the identity, beside cvxpy.

cvxpy gets Clarabel for the small cases and SCS at 1e-6, our own tolerance, for the others. It
solves the relaxation alone and rounds nothing. For sparse data no fair peer finishes, so plain PCA
is the yardstick.
"""

from functools import partial

import cvxpy as cp
import networkx as nx
import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.feature_extraction import FeatureHasher

import lowrank_sdp as sdp
from benchmarks.fair_pca import fit, with_cvxpy
from benchmarks.wide import SIZES, Case


def peer_of(size):
    return ("CLARABEL", {}) if size == "small" else ("SCS", {"eps": 1e-6})


def measurements(n_rows, order, n_groups, rng):
    """Heavy tails and correlated columns; each group has means and scales of its own."""
    groups = rng.choice(n_groups, n_rows, p=rng.dirichlet(np.full(n_groups, 10)))
    X = rng.standard_t(5, (n_rows, order)) * rng.lognormal(0, 0.4, (n_groups, order))[groups]
    mixing = rng.standard_normal((order, order)) / np.arange(1, order + 1)[:, None] ** 0.5
    return (X + rng.standard_normal((n_groups, order))[groups] / 2) @ mixing, groups


def table(size, n_rows, order, n_groups, d, rng, path=None):
    (X, groups), (solver, options) = measurements(n_rows, order, n_groups, rng), peer_of(size)
    command = ()
    if path:
        pd.DataFrame(X).add_prefix("x").assign(group=groups).to_csv(
            path, float_format="%.6g", index=False
        )
        command = ("fair-pca", path, "--n-components", d)
    return Case(
        f"Fair PCA, {n_groups} groups",
        f"heavy tails, {n_rows:,} × {order}",
        {"estimator": partial(fit, X, groups, d)},
        solver,
        partial(with_cvxpy, solver, X, groups, d, **options),
        command,
        "cvxpy, pandas",
    )


def hashed_text(n_rows, width, rng):
    groups = rng.integers(3, size=n_rows)
    words = rng.zipf(1.3, (n_rows, 30)) + groups[:, None] * (rng.random((n_rows, 30)) < 0.3)
    X = FeatureHasher(width, input_type="string").transform(words.astype(str))
    calls, peer = {"estimator": partial(fit, X, groups, 5)}, partial(PCA(5).fit, X)
    return Case(
        "Fair PCA, sparse", f"hashed text, {n_rows:,} × {width:,}", calls, "plain PCA", peer
    )


def relaxed(size, C, constraints):
    solver, options = peer_of(size)
    X = cp.Variable(C.shape, PSD=True)
    problem = cp.Problem(cp.Minimize(cp.vdot(C, X)), [X << np.eye(len(C)), *constraints(X)])
    return problem.solve(solver=solver, **options)


def partition(size, n, parts, rng):
    """Alizadeh's bound on cutting a graph into equal parts."""
    graph = nx.powerlaw_cluster_graph(n, 3, 0.3, seed=int(rng.integers(2**31)))
    C = nx.laplacian_matrix(graph).toarray()

    def ours():
        solution = sdp.solve(sdp.Problem(C, diagonal=parts / n, below_identity=True))
        assert solution.status == "optimal"
        return solution.objective

    peer = partial(relaxed, size, C, lambda X: [cp.diag(X) == parts / n])
    feature, shape = "`solve`, X ≼ I", f"graph partition, n = {n}"
    return Case(feature, shape, {"function": ours}, peer_of(size)[0], peer)


def budgets(size, n, m, rank, rng):
    """The most variance, with a cap on what is kept of each of m nuisance subspaces."""
    C, nuisances = -np.cov(measurements(4 * n, n, 1, rng)[0].T), rng.standard_normal((m, n, 2))
    A, b = nuisances @ nuisances.mT, np.full(m, 1.5 * rank)

    def ours():
        return sdp.iterative_round(sdp.Problem(C, A_ub=A, b_ub=b, below_identity=True), rank)

    def rows(X):
        return [A.reshape(m, -1) @ X.flatten("C") <= b, cp.trace(X) <= rank]

    peer, shape = partial(relaxed, size, C, rows), f"n = {n}, {m} rows"
    return Case("`iterative_round`", shape, {"function": ours}, peer_of(size)[0], peer)


def cases(size, rng, folder):
    def sized(*choices):
        return choices[SIZES.index(size)]

    path = folder / "people.csv"
    yield table(size, *sized((200, 5, 3, 2), (10_000, 30, 3, 5), (30_000, 100, 3, 5)), rng, path)
    yield table(size, *sized((600, 6, 12, 2), (10_000, 30, 40, 5), (100_000, 30, 400, 5)), rng)
    yield hashed_text(*sized((300, 2**10), (5_000, 2**15), (50_000, 2**18)), rng)
    yield partition(size, *sized((8, 2), (60, 3), (190, 4)), rng)
    yield budgets(size, *sized((6, 4, 2), (40, 30, 4), (126, 30, 4)), rng)
