"""`solve`, the plug-in and the command, beside SCS, Clarabel and CSDP.

SCS is asked for 1e-6, our own tolerance. The times include building the model.
"""

import subprocess

import cvxpy as cp
import networkx as nx
import numpy as np
import scipy.sparse as sp

import lowrank_sdp as sdp
from benchmarks.wide import Case


def case(feature, shape, direct, model, peer="SCS"):
    options = {"eps": 1e-6} if peer == "SCS" else {}
    calls = {"function": lambda: optimal(sdp.solve(direct()))} if direct else {}
    calls["cvxpy"] = lambda: optimal(solved(model(), solver=sdp.CvxpySolver()))
    return Case(feature, shape, calls, peer, lambda: solved(model(), solver=peer, **options))


def solved(problem, **options):
    problem.solve(**options)
    return problem


def optimal(result):
    assert result.status == "optimal", result.status


def symmetric(rng, n):
    matrix = rng.standard_normal((n, n))
    return matrix + matrix.T


def communities(n, rng):
    """Two planted communities, by a unit diagonal."""
    side = np.arange(n) % 2
    links = np.triu(rng.random((n, n)) < np.where(side[:, None] == side, 0.3, 0.15), 1)
    C = links + links.T - 0.225

    def model():
        X = cp.Variable((n, n), PSD=True)
        return cp.Problem(cp.Maximize(cp.vdot(C, X)), [cp.diag(X) == 1])

    def direct():
        return sdp.Problem(C, diagonal=1, maximize=True)

    return case("Unit diagonal", f"n = {n}", direct, model, "CLARABEL" if n < 10 else "SCS")


def quadratic_program(n, m, rng):
    """Shor's relaxation with m dense constraints."""
    C, A = symmetric(rng, n), np.array([symmetric(rng, n) for _ in range(m)])

    def model():
        X = cp.Variable((n, n), PSD=True)
        rows = [A.reshape(m, -1) @ X.flatten("C") <= 0.1, cp.trace(X) == 1]
        return cp.Problem(cp.Minimize(cp.vdot(C, X)), rows)

    def direct():
        return sdp.Problem(C, [np.eye(n)], [1], A, [0.1] * m)

    return case("Dense rows", f"n = {n}, m = {m}", direct, model, "CLARABEL" if n < 10 else "SCS")


def fair_projection(n, rng):
    roots = rng.standard_normal((4, n, n)) / rng.permuted(
        np.tile(np.arange(n) + 1, (4, 1, 1)), axis=2
    )

    def model():
        X, level = cp.Variable((n, n), symmetric=True), cp.Variable()
        rows = [cp.vdot(root.T @ root, X) >= level for root in roots]
        return cp.Problem(cp.Maximize(level), [X >> 0, X << np.eye(n), cp.trace(X) <= 3, *rows])

    return case("0 ≼ X ≼ I", f"n = {n}", None, model)


def sparse_pca(n, rng):
    covariance = np.cov(
        rng.standard_normal((n, 2 * n)) + (np.arange(n) < 5)[:, None] * rng.standard_normal(2 * n)
    )

    def model():
        X = cp.Variable((n, n), PSD=True)
        gain = cp.vdot(covariance, X) - 0.1 * cp.sum(cp.abs(X))
        return cp.Problem(cp.Maximize(gain), [cp.trace(X) == 1])

    return case("`abs(X)`", f"n = {n}", None, model)


def robust_stability(n, rng):
    """One Lyapunov function for three systems."""
    systems = rng.standard_normal((n, n)) + 0.1 * rng.standard_normal((3, n, n))
    systems -= 1.3 * np.sqrt(n) * np.eye(n)
    if np.linalg.eigvals(systems).real.max() >= 0:  # an unstable system has none
        return robust_stability(n, rng)

    def model():
        P = cp.Variable((n, n), symmetric=True)
        rows = [A.T @ P + P @ A << -np.eye(n) for A in systems]
        return cp.Problem(cp.Minimize(cp.trace(P)), [P >> 0, *rows])

    return case("Lyapunov inequalities", f"n = {n}", None, model)


def lovasz_file(n, rng, folder):
    i, j = np.transpose(nx.random_regular_graph(16, n, int(rng.integers(2**31))).edges)
    m, k, path = len(i), np.arange(n), folder / "theta.dat-s"
    rows = sdp.sparse_rows((m + 1, n), np.r_[:m, [m] * n], np.r_[i, k], np.r_[j, k], 1.0)
    ones = sp.csr_array(np.ones((n, n)))
    sdp.write_sdpa(sdp.Problem(ones, rows, np.arange(m + 1) == m, maximize=True), path)
    calls = {"function": lambda: optimal(sdp.solve(sdp.read_sdpa(path)))}

    def peer():
        subprocess.run(["csdp", path], cwd=folder, capture_output=True, check=True)

    return Case("SDPA file", f"Lovász, n = {n}", calls, "CSDP", peer, ["solve", path], "sys")


def cases(size, rng, folder):
    """A matrix of ten times the entries has about three times the order."""
    n = {"small": 5, "usual": 100, "large": 320}[size]
    yield communities(n, rng)
    yield quadratic_program(n, min(n, 30), rng)
    yield fair_projection(n, rng)
    yield sparse_pca(max(n // 2, 5), rng)
    yield robust_stability(max(n // 6, 4), rng)
    yield lovasz_file(max(2 * n, 20), rng, folder)
