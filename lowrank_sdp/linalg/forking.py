"""A fork while another thread solves. That thread's locks would stay taken in the child."""

import concurrent.futures.thread  # noqa: F401
import logging  # noqa: F401  (both lock themselves for a fork; imported first, they do so after us)
import os
import sys
import threading
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any

#: Imported on first use, in whichever thread gets there.
_LAZY = ("lowrank_sdp", "cvxpy", "networkx", "numba", "numpy", "psutil", "scipy", "sklearn", "tqdm")

_locks: list[Any] = []
_held: list[Any] = []
_resets: list[Callable[[], None]] = []


def hold_during_fork(lock: Any, in_child: Callable[[], None] = lambda: None) -> None:
    """Make a fork wait for this re-entrant lock."""
    _locks.append(lock)
    _resets.append(in_child)


def _half_imported() -> set[str]:
    modules = {name: m for name, m in sys.modules.copy().items() if name.split(".")[0] in _LAZY}
    specs = {name: getattr(module, "__spec__", None) for name, module in modules.items()}
    return {name for name, spec in specs.items() if getattr(spec, "_initializing", False)}


def _acquire() -> None:
    """Take the locks, at a moment when no other thread is importing."""
    awaited: set[str] = set()
    while True:
        locks = _locks.copy()
        for lock in locks:
            lock.acquire()
        _held[:] = locks
        if not (pending := _half_imported() - awaited):
            return
        _release()
        awaited |= pending
        for name in pending:
            import_module(name)  # returns when that import ends


def _release() -> None:
    locks, _held[:] = _held.copy(), []
    for lock in reversed(locks):
        lock.release()


def _reset_child() -> None:
    _release()
    for reset in _resets:
        reset()
    # Before Python 3.12 a cached property holds a lock, one for all instances, while it computes.
    modules = [module for name, module in sys.modules.items() if name.startswith("lowrank_sdp.")]
    classes = {item for m in modules for item in vars(m).values() if isinstance(item, type)}
    for attribute in (item for owner in classes for item in vars(owner).values()):
        if isinstance(attribute, cached_property):
            vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_reset_child)
