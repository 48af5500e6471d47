"""Reading and writing saved sketches. docs/sketch.md describes the format."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lowrank_sdp.apps.sketch._grid_codec import GridCodec
from lowrank_sdp.apps.sketch._lattice_codec import LatticeCodec
from lowrank_sdp.arrays import Array
from lowrank_sdp.io.archive import read_archive, write_archive

Codec: TypeAlias = LatticeCodec | GridCodec
FORMAT_VERSION = 1


class SavedSketch(NamedTuple):
    codec: Codec
    settings: dict[str, Any]
    codes: Array | None


def write_sketch(path: str | os.PathLike[str], saved: SavedSketch) -> None:
    settings = json.dumps(saved.settings, default=lambda number: number.item())
    arrays = {"codec": saved.codec.name, "settings": settings.encode(), **saved.codec.to_arrays()}
    if saved.codes is not None:
        arrays["codes"] = saved.codes
    write_archive(path, "sketch", FORMAT_VERSION, {**arrays, "digest": _compute_digest(arrays)})


def read_sketch(path: str | os.PathLike[str]) -> SavedSketch:
    arrays = read_archive(path, "sketch", FORMAT_VERSION)
    # The kernels have no bounds checks, so a modified file must be rejected here.
    if not np.array_equal(arrays["digest"], _compute_digest(arrays)):
        raise ValueError(f"{path} is corrupt: its contents do not match their digest.")
    codec_class = GridCodec if arrays["codec"] == GridCodec.name else LatticeCodec
    settings = json.loads(arrays["settings"].item())
    return SavedSketch(codec_class.from_arrays(arrays), settings, arrays.get("codes"))


def _compute_digest(arrays: Mapping[str, Any]) -> Array:
    digest = hashlib.sha256()
    for name in sorted(arrays.keys() - {"format", "version", "digest"}):
        array = np.asarray(arrays[name])
        digest.update(" ".join([name, array.dtype.str, *map(str, array.shape)]).encode())
        digest.update(array.ravel().view(np.uint8).data)
    return np.frombuffer(digest.digest(), np.uint8)
