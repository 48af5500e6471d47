"""The numba decorator. Importing it loads numba, so the core imports kernels on first use."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock

from lowrank_sdp.linalg.forking import hold_during_fork

# Reordered sums let loops vectorise. NaN and infinity keep their meaning.
_compile = partial(
    numba.njit, nogil=True, fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy"
)

hold_during_fork(global_compiler_lock)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call, release the GIL, and cache on disk where that is possible.

    The cache misses edits in other files, so a kernel calls only kernels of its own file.
    For parallelism run kernels under joblib threads: numba's own pool does not survive a fork.
    """
    with suppress(RuntimeError):  # neither the package nor the home folder is writable
        return _compile(cache=True)(function)
    with suppress(RuntimeError, OSError):
        return _cached_in(_private_folder(), function)
    return _compile()(function)


def _cached_in(folder: Path, function: Callable[..., Any]) -> Callable[..., Any]:
    config: Any = numba.config
    with global_compiler_lock:
        usual, config.CACHE_DIR = config.CACHE_DIR, str(folder)
        try:
            return _compile(cache=True)(function)
        finally:
            config.CACHE_DIR = usual


def _private_folder() -> Path:
    """A temporary folder that nobody else can fill or replace: a cache is code that we run."""
    if not hasattr(os, "geteuid"):
        raise PermissionError("The owner of a folder cannot be checked on this system.")
    user, parent = os.geteuid(), Path(tempfile.gettempdir()).resolve()
    folder = parent / f"lowrank_sdp-{user}"
    for above in map(Path.stat, (parent, *parent.parents)):
        is_open = above.st_mode & (stat.S_IWGRP | stat.S_IWOTH) and not above.st_mode & stat.S_ISVTX
        if is_open or above.st_uid not in (0, user):
            raise PermissionError(f"Another user could replace {folder}.")
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != user or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private.")
    return folder
