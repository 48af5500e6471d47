"""BLAS on one thread.

numpy and scipy each carry a pool of spinning threads. A loop of small calls that alternates
between the two runs several times slower than it does on one thread.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads scipy's BLAS, so that the controller finds it)
from threadpoolctl import ThreadpoolController

from lowrank_sdp.linalg.forking import hold_during_fork


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def blas_threads() -> int:
    """As many as the user, or a surrounding grid search, allows BLAS."""
    return min((library["num_threads"] for library in _blas().info()), default=1)


def _is_per_thread(pool: Any) -> bool:
    return pool.internal_api == "mkl" or getattr(pool, "threading_layer", None) == "openmp"


class _SharedLimit:
    """A pool that the whole process shares is limited for as long as any thread wants that."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: set[int] = set()
        self._usual: list[int] = []
        hold_during_fork(self._lock, in_child=self._forget_other_threads)

    @property
    def is_held_elsewhere(self) -> bool:
        return bool(self._holders - {threading.get_ident()})

    @contextmanager
    def wanted(self, is_wanted: bool) -> Iterator[None]:
        was_wanted = threading.get_ident() in self._holders
        try:
            self._set(is_wanted)
            yield
        finally:
            self._set(was_wanted)

    def _set(self, is_wanted: bool) -> None:
        if is_wanted == (threading.get_ident() in self._holders):
            return
        with self._lock:
            if not self._holders:
                self._usual = [pool.num_threads for pool in _blas().lib_controllers]
            self._holders ^= {threading.get_ident()}
            self._apply()

    def _forget_other_threads(self) -> None:
        if self._holders:
            self._holders &= {threading.get_ident()}
            self._apply()

    def _apply(self) -> None:
        is_holder = threading.get_ident() in self._holders
        # threadpoolctl 3.8 obeys only the first thread that resizes a pool, until that thread
        # leaves a block of limits. This empty one lets another thread lift what this one sets.
        with _blas().select(user_api=[]).limit(limits=None):
            for pool, usual in zip(_blas().lib_controllers, self._usual, strict=True):
                is_limited = is_holder if _is_per_thread(pool) else bool(self._holders)
                pool.set_num_threads(1 if is_limited else usual)


# OpenBLAS hangs if a fork meets a call on several threads. This lock is taken before the limit's.
_threaded_call = threading.RLock()
hold_during_fork(_threaded_call)
_limit = _SharedLimit()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run a block, or a decorated function, with BLAS on one thread."""
    with _limit.wanted(True):
        yield


@contextmanager
def all_blas_threads(worthwhile: bool = True) -> Iterator[None]:
    """Inside `one_blas_thread`, give the user's threads back for one large call.

    Not while another thread is inside it too: that one has work for the other cores.
    """
    if worthwhile and not _limit.is_held_elsewhere:
        with _threaded_call, _limit.wanted(False):
            yield
    else:
        yield
