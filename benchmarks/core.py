"""Rank reduction beside an SCS solve, and start-up.

python -m benchmarks.core [rank] [start]
"""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lowrank_sdp as sdp
from benchmarks import graphs, peers
from benchmarks.harness import Table, get_data_directory, timed


def sparse_problem(n, m, rng):
    """A trace and m − 1 rows of five random entries, which a matrix of full rank meets."""
    rows = np.append(np.repeat(np.arange(m - 1), 5), np.full(n, m - 1))
    i, j = (np.append(rng.integers(n, size=5 * (m - 1)), np.arange(n)) for _ in range(2))
    A = sdp.sparse_rows((m, n), rows, i, j, np.append(rng.standard_normal(5 * (m - 1)), np.ones(n)))
    factor = rng.standard_normal((n, 2 * n)) / np.sqrt(2 * n)
    return sdp.Problem(graphs.sparse_random(n, 10, rng), A, A.values(factor)), factor @ factor.T


def rank():
    rng = np.random.default_rng(0)
    cut = sdp.Problem(graphs.sparse_random(500, 10, rng), diagonal=1)
    table = Table("n = m = 500", "rank", "violation", "seconds", "SCS solve", "ratio")
    cases = {"random rows": sparse_problem(500, 500, rng), "unit diagonal": (cut, np.eye(500))}
    for name, (problem, start) in cases.items():
        seconds, reduced = timed(lambda p=problem, s=start: sdp.reduce_rank(p, s), budget=1)
        peer = peers.through_cvxpy("SCS", problem, cap=12)
        table.row(name, reduced.rank, reduced.violation, seconds, peer, peer.seconds / seconds)


def start():
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "maxG11.dat-s"
        path.write_bytes(
            gzip.decompress((get_data_directory() / "sdplib/maxG11.dat-s.gz").read_bytes())
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": scratch}

        def seconds(*arguments, repeats=3):
            command = [sys.executable, *arguments]
            options = {"env": environment, "check": True, "capture_output": True}
            return timed(lambda: subprocess.run(command, **options), repeats, budget=9)[0]

        solve = ("-m", "lowrank_sdp", "solve", path)
        table = Table("import cvxpy", "solve maxG11, compiling", "solve maxG11")
        table.row(seconds("-c", "import cvxpy"), seconds(*solve, repeats=1), seconds(*solve))


if __name__ == "__main__":
    peers.warm_up()
    for section in sys.argv[1:] or ["rank", "start"]:
        {"rank": rank, "start": start}[section]()
