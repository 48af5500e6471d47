"""Refusing, at once, what this machine's memory cannot hold."""

from contextlib import suppress
from functools import cache
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def total_bytes() -> int:
    """The machine's memory, or less under a container's limit or ``ulimit -v``."""
    with suppress(ImportError):  # Windows has no such limit
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            return min(limit, _machine_bytes())
    return _machine_bytes()


@cache
def _machine_bytes() -> int:
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # there is none, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(needed_bytes: float, subject: str, way_out: str = "") -> None:
    if needed_bytes > total_bytes():
        raise ValueError(
            f"{subject} needs about {needed_bytes / 2**30:.3g} GB of memory, and this machine has "
            f"{total_bytes() / 2**30:.3g} GB. {way_out}".rstrip()
        )
