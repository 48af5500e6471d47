"""Max-Cut with its rounding, beside the relaxation alone in Clarabel or DSDP; and the S-lemma."""

import subprocess

import cvxpy as cp
import networkx as nx
import numpy as np

import lowrank_sdp as sdp
from benchmarks import graphs
from benchmarks.wide import Case
from lowrank_sdp.apps.maxcut import max_cut, relaxation


def cut(n, rng, folder):
    graph = nx.powerlaw_cluster_graph(n, 3, 0.5, int(rng.integers(2**31)))
    weights = graphs.weighted(graph, lambda m: rng.integers(1, 10, m).astype(float))
    edges, program = folder / "edges.csv", folder / "cut.dat-s"
    nx.to_pandas_edgelist(nx.from_scipy_sparse_array(weights)).to_csv(edges, index=False)
    sdp.write_sdpa(relaxation(weights), program)

    def in_cvxpy():
        X = cp.Variable((n, n), PSD=True)
        model = cp.Problem(cp.Minimize(cp.vdot(weights.toarray(), X)), [cp.diag(X) == 1])
        model.solve(solver="CLARABEL")

    def in_dsdp():
        command = ["dsdp5", program, "-gaptol", "1e-4"]
        subprocess.run(command, cwd=folder, capture_output=True, check=True)

    peer = ("Clarabel", in_cvxpy) if n < 20 else ("DSDP", in_dsdp)
    calls, imports = {"function": lambda: max_cut(weights)}, "cvxpy" if n < 20 else "sys"
    return Case("Max-Cut", f"{n} nodes", calls, *peer, ["maxcut", edges], imports)


def implication(n, rng):
    A, root = rng.standard_normal((2, n, n))
    A, B = A + A.T, A + A.T + root @ root.T / n

    def in_cvxpy():
        multiplier, margin = cp.Variable(nonneg=True), cp.Variable()
        model = cp.Problem(cp.Maximize(margin), [B - multiplier * A >> margin * np.eye(n)])
        model.solve(solver="CLARABEL" if n < 10 else "SCS")

    calls = {"function": lambda: sdp.s_lemma(A, B)}
    return Case("S-lemma", f"n = {n}", calls, "Clarabel" if n < 10 else "SCS", in_cvxpy)


def cases(size, rng, folder):
    yield cut({"small": 8, "usual": 1000, "large": 10_000}[size], rng, folder)
    yield implication({"small": 4, "usual": 60, "large": 200}[size], rng)
