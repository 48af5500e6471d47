"""Every feature, through each interface and at three sizes, on inputs that nothing was tuned on.

A module of this folder has ``cases(size, rng, folder)``, which yields a ``Case`` for each feature.
``folder`` is for the files that the command reads and writes.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

SIZES = ("small", "usual", "large")  # large is ten times the usual


class Case(NamedTuple):
    feature: str
    input: str  # a few words: its kind and size
    calls: dict[str, Callable]  # by interface: "function", "estimator" or "cvxpy"
    peer_name: str
    peer: Callable
    command: Sequence = ()  # the arguments of lowrank-sdp
    peer_imports: str = "cvxpy"  # what a script around the peer would have to load
