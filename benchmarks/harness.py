"""What every benchmark shares: timing, the data folder, capped subprocesses and tables."""

import multiprocessing
import os
import resource
import signal
import time
from pathlib import Path

import numpy as np


def get_data_directory():
    if "LOWRANK_SDP_DATA" not in os.environ:
        raise SystemExit("Set LOWRANK_SDP_DATA to the folder of public data (docs/benchmarks.md).")
    return Path(os.environ["LOWRANK_SDP_DATA"])


def timed(function, repeats=3, budget=2.0):
    """The best time of up to ``repeats`` calls, fewer once ``budget`` is spent, and a result."""
    times = []
    while len(times) < repeats and sum(times) < budget:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def capped(function, seconds, gigabytes=12):
    """``function()`` in a forked process, or None if it passes a cap or fails."""

    def run(sender):
        os.setsid()
        resource.setrlimit(resource.RLIMIT_AS, (int(gigabytes * 2**30),) * 2)
        sender.send(function())

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=run, args=(sender,))
    process.start()
    sender.close()
    try:
        if receiver.poll(seconds):
            return receiver.recv()
        os.killpg(process.pid, signal.SIGKILL)
    except EOFError:
        pass
    finally:
        process.join()
    return None


def peak_gigabytes():
    """The most resident memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


class Table:
    """A Markdown table, printed a row at a time."""

    def __init__(self, *columns):
        print()
        self.row(*columns)
        self.row(*["---"] * len(columns))

    def row(self, *cells):
        texts = [f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells]
        print("| " + " | ".join(texts) + " |", flush=True)
