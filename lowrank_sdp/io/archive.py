"""The container of everything that users store: a versioned .npz with no pickle."""

import os
import tokenize
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.atomic import atomic_path
from lowrank_sdp.memory import require_memory, total_bytes

_COPIES = 2  # of the arrays, while their owner is rebuilt
_CORRUPTION_ERRORS = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError),
    # numpy parses a member's header as Python and allocates its shape before the CRC is checked.
    *(SyntaxError, tokenize.TokenError, MemoryError),
)


def write_archive(
    path: str | os.PathLike[str], kind: str, version: int, arrays: Mapping[str, Any]
) -> None:
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, format=f"lowrank_sdp.{kind}", version=version, **arrays)


class Archive(dict[str, Array]):
    """The stored arrays by name, with ``"version"`` among them."""

    def __missing__(self, name: str) -> Array:
        raise ValueError(f"The file is corrupt: it has no entry {name!r}.")


def read_archive(path: str | os.PathLike[str], kind: str, newest_version: int) -> Archive:
    """The zip format's checksums catch corruption."""
    with open(path, "rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                members = stored.zip.infolist() if stored.zip else []
                unpacked = sum(member.file_size for member in members)
                arrays = Archive(stored if unpacked <= total_bytes() / _COPIES else ())
        except _CORRUPTION_ERRORS as error:
            raise ValueError(f"{path} is corrupt, or is not a saved {kind}: {error}") from None
    require_memory(_COPIES * unpacked, f"Reading {path}")
    if str(arrays.get("format")) != f"lowrank_sdp.{kind}":
        raise ValueError(f"{path} is not a saved {kind}.")
    if arrays["version"] > newest_version:
        raise ValueError(
            f"{path} has format version {arrays['version']}, and this release reads up to "
            f"{newest_version}. Upgrade lowrank_sdp."
        )
    return arrays
