"""Each feature beside its fastest peer, at default threads and on one.

python -m benchmarks.wide [MODULE ...] [--sizes small usual large] [--cap 20] [--seed 0]
"""

import argparse
import importlib
import os
import pkgutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import scipy.linalg
from threadpoolctl import threadpool_limits

from benchmarks import wide
from benchmarks.harness import Table, capped, timed

MODULES = [name for _, name, _ in pkgutil.iter_modules(wide.__path__) if name != "__main__"]


def seconds(call):
    call()  # a larger input may need kernels that are not yet compiled
    return timed(call, repeats=7, budget=0.6)[0]


def settle_after_fork():
    """BLAS restarts its threads, and they spin for a while, which doubles a tiny call's time."""
    square = np.ones((300, 300))
    scipy.linalg.blas.dgemm(1.0, square @ square, square)
    time.sleep(0.25)


def process_seconds(arguments, threads):
    limits = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"), str(threads))
    environment = os.environ | (limits if threads else {})
    command = [sys.executable, *map(str, arguments)]
    options = {"env": environment, "check": True, "capture_output": True}
    return timed(lambda: subprocess.run(command, **options), repeats=2, budget=3)[0]


def finishes(peer, cap):
    def trial():
        with threadpool_limits(1, "openmp"):  # GNU OpenMP's threads hang after a fork
            peer()
        return True

    finished = capped(trial, cap)
    settle_after_fork()
    return bool(finished)


def measure(case, threads, stopped_at):
    """Our seconds and the peer's by interface."""
    with threadpool_limits(threads):
        peer = stopped_at or timed(case.peer, repeats=8, budget=1)[0]
        times = {name: (seconds(call), peer) for name, call in case.calls.items()}
    if case.command:
        # The peer is charged for its imports, but not for reading or writing a file.
        loading = process_seconds(["-c", f"import {case.peer_imports}"], threads)
        ours = process_seconds(["-m", "lowrank_sdp", *case.command], threads)
        times["command"] = ours, peer + loading
    return times


def report(table, case, cap):
    stopped_at = None if finishes(case.peer, cap) else cap
    times, single = (measure(case, threads, stopped_at) for threads in (None, 1))

    def ratio(ours, peer):
        return f"{'> ' if stopped_at else ''}{peer / ours:.3g}"

    for name, pair in times.items():
        ratios = ratio(*pair), ratio(*single[name])
        table.row(case.feature, case.input, name, pair[0], case.peer_name, *ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help=", ".join(MODULES))
    parser.add_argument("--sizes", nargs="+", choices=wide.SIZES, default=wide.SIZES)
    parser.add_argument("--cap", type=float, default=20.0, help="seconds that a peer may take")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    table = Table("Feature", "Input", "Through", "Seconds", "Peer", "Lead", "On one thread")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.modules:
            cases = importlib.import_module(f"benchmarks.wide.{name}").cases
            for case in cases("small", np.random.default_rng(options.seed), Path(scratch)):
                for call in (*case.calls.values(), case.peer):
                    call()  # loads the compiled kernels and the peer's modules
            for size in options.sizes:
                for case in cases(size, np.random.default_rng(options.seed), Path(scratch)):
                    report(table, case, options.cap)


if __name__ == "__main__":
    main()
