"""Threads for calls of a few milliseconds, for which joblib's polling is too slow."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from joblib import effective_n_jobs, parallel_config

Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """``n_jobs`` as joblib counts it. Its default backend would warn inside a worker process."""
    with parallel_config(backend="threading"):
        return effective_n_jobs(n_jobs)


def thread_map(work: Callable[[Any], Result], items: Sequence[Any], threads: int) -> list[Result]:
    if min(threads, len(items)) <= 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
