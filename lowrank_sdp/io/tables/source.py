"""Loading a file as UTF-8 text, or as a DataFrame if its format has types."""

import io
import os
import tokenize
import zipfile
import zlib
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.bounded import read_bytes
from lowrank_sdp.linalg.quiet import ignored_warnings
from lowrank_sdp.memory import require_memory

FilePath: TypeAlias = str | os.PathLike[str]

MAX_COLUMNS = 100_000
#: Peak memory while parsing: a cell's token offsets, its number, and that number in a matrix.
BYTES_PER_CELL = 32
_BYTES_PER_XML_BYTE = 5
#: Tables are mostly digits, with too few letters to distinguish more code pages.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_DETECTION_OPTIONS: dict[str, Any] = {"include_encodings": _ENCODINGS, "max_bytes": 2**23}


def read_text(path: FilePath, encoding: str | None) -> bytes:
    """The file in UTF-8, with line feeds as line endings."""
    data = read_bytes(path)
    if encoding or not data.isascii() or b"\0" in data:
        import chardet

        if not (encoding := encoding or chardet.detect(data, **_DETECTION_OPTIONS)["encoding"]):
            raise ValueError("it is not text. Give its --encoding, or save it as CSV or .xlsx.")
        try:
            data = data.decode(encoding).lstrip("\ufeff").encode()
        except (UnicodeError, LookupError) as error:
            raise ValueError(f"{error}. Give its --encoding, such as cp1252.") from None
    if b"\r" in data:  # Python's csv module writes \r\r\n on Windows
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data


def read_workbook(path: FilePath, sheet: str | None) -> bytes:
    """One sheet as CSV, so that titles and headers are handled as in text files."""
    content = io.BytesIO(read_bytes(path))
    try:
        xml_size = sum(member.file_size for member in zipfile.ZipFile(content).infolist())
        require_memory(_BYTES_PER_XML_BYTE * xml_size, "reading it")
        with ignored_warnings():  # of styles and extensions that openpyxl does not support
            names = [sheet] if sheet else None
            frames = pd.read_excel(content, names, header=None, dtype=object, na_filter=False)
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError) as error:
        raise ValueError(f"it is corrupt, or is not an .xlsx workbook ({error}).") from None
    if len(names := [name for name, frame in frames.items() if not frame.empty]) != 1:
        advice = f"has the sheets {', '.join(names)}. Give --sheet, or save one of them as CSV"
        raise ValueError(f"it {advice if names else 'is empty'}.")
    # With na_filter=False, only error cells such as #DIV/0! are NaN.
    text = frames[names[0]].to_csv(header=False, index=False, na_rep="#ERROR!", lineterminator="\n")
    return text.encode()


def read_parquet(path: FilePath) -> pd.DataFrame:
    """A stored index becomes the first columns."""
    from pyarrow import parquet

    try:
        metadata = parquet.read_metadata(path)
        require_memory(BYTES_PER_CELL * metadata.num_rows * metadata.num_columns, "reading it")
        frame = pd.read_parquet(path)
    except pa.ArrowException as error:
        raise ValueError(f"it is corrupt, or is not a Parquet file ({error}).") from None
    if frame.index.names == [None] and frame.index.equals(pd.RangeIndex(len(frame))):
        return frame
    names = [name or "" for name in frame.index.names]
    return frame.reset_index(names=names, allow_duplicates=True)


def convert_array(array: Array) -> pd.DataFrame:
    """Columns are unnamed unless the array is structured or a complex vector."""
    if array.ndim > 2 or (array.dtype.names and array.ndim > 1) or array[0].size > MAX_COLUMNS:
        raise ValueError(f"an array of shape {array.shape} is not a table.")
    require_memory(BYTES_PER_CELL * array.size, "reading it")
    if array.dtype.names:
        names, parts = list(array.dtype.names), [array[name] for name in array.dtype.names]
    elif array.dtype.kind == "c" and array[0].size == 1:
        names, parts = ["real", "imag"], [array.real.ravel(), array.imag.ravel()]
    else:
        names, parts = [""] * array[0].size, list(array.reshape(len(array), -1).T)
    if invalid := [part for part in parts if part.dtype.kind not in "biufU" or part.ndim > 1]:
        raise ValueError(f"a table holds real numbers or text, not {invalid[0].dtype}.")
    native = (part.astype(part.dtype.newbyteorder("=")) for part in parts)
    return pd.DataFrame(dict(enumerate(native))).set_axis(names, axis=1)


def is_npy(path: FilePath) -> bool:
    return os.fspath(path).lower().endswith(".npy")


def read_npy(path: FilePath) -> Array:
    """Return a read-only memory map. An oversized shape in the header allocates nothing."""
    try:
        with np.errstate(over="ignore"):
            array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, SyntaxError, tokenize.TokenError) as error:
        cause = "is truncated, or is not a .npy file"
        if "Python objects" in str(error):
            cause = "holds pickled objects, which are never loaded"
        raise ValueError(f"{path}: it {cause} ({error}).") from None
    if not array.ndim or not array.size or not array.itemsize:
        raise ValueError(f"{path}: it holds no rows; its shape is {array.shape}.")
    return np.asarray(array)
