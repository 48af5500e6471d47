"""Max-Cut beside DSDP, cuts beside the best known, and a graph of a million nodes.

python -m benchmarks.maxcut [gset] [families] [cuts] [sweeps] [torus] [million] [--cap SECONDS]
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np

import lowrank_sdp as sdp
from benchmarks import graphs, peers
from benchmarks.harness import Table, geometric_mean, get_data_directory, peak_gigabytes, timed
from lowrank_sdp.apps import maxcut
from lowrank_sdp.progress import Deadline
from lowrank_sdp.solvers.factored.sweeps import Sweeper


def best_known():
    with (get_data_directory() / "gset" / "best_cuts.csv").open() as file:
        return {row["name"]: row["best_known_cut"] for row in csv.DictReader(file)}


def beside_dsdp(named, cap):
    """From the weight matrix to a verified 1e-6. A capped peer gives a lower bound on the ratio."""
    table, ratios = Table("graph", "nodes", "status", "bound", "seconds", "DSDP", "ratio"), []
    with tempfile.TemporaryDirectory() as scratch:
        for name, weights in named.items():
            seconds, solution = timed(lambda w=weights: sdp.solve(maxcut.relaxation(w)), budget=0.5)
            sdp.write_sdpa(maxcut.relaxation(weights), path := Path(scratch) / "graph.dat-s")
            peer = peers.program("dsdp5", path, cap)
            if peer.objective is not None:
                np.testing.assert_allclose(solution.objective, peer.objective, rtol=1e-4)
            ratios.append(peer.seconds / seconds)
            found = (solution.status, solution.bound_kind)
            table.row(name, weights.shape[0], *found, seconds, peer, ratios[-1])
    print(f"\nGeometric mean {geometric_mean(ratios):.3g}, least {min(ratios):.3g}")


def gset(options):
    beside_dsdp({name: graphs.gset(name) for name in best_known()}, options.cap)


def families(options):
    beside_dsdp(graphs.families(seed=7, n=900), options.cap)


def cuts(options):
    table = Table("graph", "weights", "cut", "best known", "share", "seconds")
    for name, best in best_known().items():
        if best:
            weights = graphs.gset(name)
            seconds, cut = timed(lambda w=weights: maxcut.max_cut(w), repeats=1)
            signs = "positive" if weights.min() >= 0 else "±1"
            table.row(name, signs, int(cut.value), best, f"{cut.value / int(best):.4f}", seconds)


def sweeps(options):
    table, rng = Table("nodes", "edges", "nanoseconds a sweep and edge"), np.random.default_rng(0)
    for n in (10_000, 100_000, 300_000, 1_000_000):
        weights, factor = graphs.sparse_random(n, 6, rng), rng.standard_normal((n, 32), np.float32)
        sweeper = Sweeper(weights, Deadline())
        seconds, _ = timed(lambda s=sweeper, f=factor: s(f, 8, single=True), repeats=2, budget=1)
        table.row(n, weights.nnz // 2, seconds / 8 / (weights.nnz // 2) * 1e9)


def million(options):
    _large(graphs.sparse_random(10**6, 3, np.random.default_rng(1)))


def torus(options):
    node, signs = (
        np.arange(10**6).reshape(1000, 1000),
        np.random.default_rng(1).choice([-1.0, 1], 2 * 10**6),
    )
    neighbour = np.append(np.roll(node, 1, axis=0), np.roll(node, 1, axis=1))
    _large(graphs.from_edges(node.size, np.append(node, node), neighbour, signs))


def _large(weights):
    """The peak of memory is the process's, so run each of these by itself."""
    start = time.perf_counter()
    cut = maxcut.max_cut(weights, tol=1e-4)
    seconds, found = time.perf_counter() - start, cut.solution
    table = Table("edges", "status", "gap", "bound", "rank", "cut / bound", "seconds", "peak GB")
    figures = (found.rank, cut.value / cut.bound, seconds, peak_gigabytes())
    table.row(weights.nnz // 2, found.status, found.gap, found.bound_kind, *figures)


if __name__ == "__main__":
    sections = {f.__name__: f for f in (gset, families, cuts, sweeps, torus, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--cap", type=float, default=60.0, help="seconds for DSDP")
    arguments = parser.parse_args()
    peers.warm_up()
    for section in arguments.sections:
        sections[section](arguments)
