"""Writing a table in which text stays text and numbers keep every digit."""

import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lowrank_sdp.io.atomic import atomic_path
from lowrank_sdp.io.tables.number_formats import FORMULA, NEGATIVE_NUMBER, is_number_like
from lowrank_sdp.io.tables.source import FilePath, is_npy

#: Separators by file extension, before any ``.gz``.
SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": ",", ".dat": ",", "": ","}
_CELLS_PER_BATCH, _MIN_BATCH_ROWS = 2**20, 256
#: Text that contains a separator, or that could be read as a comment, a note or an empty line.
_NEEDS_QUOTES = r'[",;|\t\r\n]|^ *[#%/`]|: |^ +$'


def write_table(table: Any, path: FilePath) -> None:
    """Write a table, atomically, so that `read_table` and spreadsheets read it back.

    Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.

    Parameters
    ----------
    table : DataFrame, or any input of ``pandas.DataFrame``
        The index is written unless it is the default one, and the header unless both axes are.
    path : str or path
        The extension is ``.csv`` or ``.tsv``, optionally with ``.gz``, or ``.npy`` for numbers.
    """
    frame = pd.DataFrame(table)
    is_default_axis = [
        axis.names == [None] and axis.equals(pd.RangeIndex(len(axis))) for axis in frame.axes
    ]
    levels = [frame.index.get_level_values(k) for k in range(frame.index.nlevels)]
    series = [*([] if is_default_axis[0] else levels), *(column for _, column in frame.items())]
    names = [
        "" if all(is_default_axis) or column.name is None else str(column.name) for column in series
    ]
    write_columns(list(zip(names, map(_convert_series, series), strict=True)), path)


def _convert_series(series: Any) -> Any:
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return series.to_numpy()
    return pa.array(series.astype("string"), pa.string())


def get_separator(path: FilePath) -> str | None:
    """The separator for the extension of ``path``; None for ``.npy``."""
    if is_npy(path):
        return None
    suffix = Path(str(path).lower().removesuffix(".gz")).suffix
    if suffix not in SEPARATORS:
        raise ValueError(f"Cannot write {path}: a table's name ends in .csv, .tsv, .gz or .npy.")
    return SEPARATORS[suffix]


def write_columns(columns: Sequence[tuple[str, Any]], path: FilePath) -> None:
    """As `write_table`, for (name, numpy or Arrow array) pairs. Without names, no header."""
    sep = get_separator(path)
    arrays = [v if isinstance(v, pa.ChunkedArray) else pa.chunked_array([v]) for _, v in columns]
    if not columns:
        raise ValueError(f"Cannot write {path}: the table has no columns.")
    with atomic_path(path) as temporary, temporary.open("wb") as file:
        if sep is None:
            if any(map(_is_text, arrays)):
                raise ValueError(f"Cannot write {path}: .npy cannot hold labels. Use .csv.")
            np.save(file, np.column_stack([array.to_numpy() for array in arrays]))
            return
        for chunk in _generate_chunks([name for name, _ in columns], arrays, sep):
            is_gzipped = str(path).lower().endswith(".gz")
            file.write(gzip.compress(chunk, compresslevel=1, mtime=0) if is_gzipped else chunk)


def _is_text(array: Any) -> bool:
    return pa.types.is_string(array.type) or pa.types.is_large_string(array.type)


def _generate_chunks(names: list[str], arrays: list[Any], sep: str) -> Iterator[bytes]:
    header = pa.array(names, pa.string())
    texts = [header, *filter(_is_text, arrays)]
    if any(pc.all(pc.string_is_ascii(text)).as_py() is False for text in texts):
        yield "\ufeff".encode()  # without it Excel decodes with the local code page
    # In a table of one column, a space could be detected as the separator.
    pattern = _NEEDS_QUOTES + ("| " if len(arrays) == 1 else "")
    if any(names):
        cells = _escape_text(header, pattern).to_pylist()
        # Quotes distinguish a numeric header from data.
        cells = [
            f'"{cell}"' if cell == name and is_number_like(cell) else cell
            for cell, name in zip(cells, names, strict=True)
        ]
        yield (sep.join(cells) + "\n").encode()
    elif sep == "," and len(arrays) == 2 and pa.types.is_integer(arrays[0].type):
        sep = "," if _is_text(arrays[1]) else ", "  # 1,5 could be one number with a decimal comma
    batch_size = max(_CELLS_PER_BATCH // len(arrays), _MIN_BATCH_ROWS)
    # Readers skip a line that has only separators, so such a row spells out its missing values.
    empty_line = sep * (len(arrays) - 1)
    missing_row = sep.join('""' if _is_text(array) else "NaN" for array in arrays)
    for start in range(0, len(arrays[0]), batch_size):
        cells = [
            _escape_text(array.cast(pa.string()), pattern)
            if _is_text(array)
            else _format_numbers(array, any(names))
            for array in (full_array[start : start + batch_size] for full_array in arrays)
        ]
        lines = pc.binary_join_element_wise(*cells, sep, null_handling="replace").to_pylist()
        yield "".join(
            [f"{missing_row if line == empty_line else line}\n" for line in lines]
        ).encode()


def _format_numbers(array: Any, has_header: bool) -> Any:
    text = array.cast(pa.string())
    if not pa.types.is_floating(array.type):
        return text
    # 5.0 is read back as a float, and shows that 1.234 beside it has decimals.
    is_integer_text = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
    if pc.any(is_integer_text).as_py():
        text = pc.if_else(is_integer_text, pc.binary_join_element_wise(text, ".0", ""), text)
    # Readers skip a column that has no name and no cell.
    return pc.if_else(pc.is_nan(array), "" if has_header else "NaN", text)


def _escape_text(text: Any, quote_pattern: str) -> Any:
    is_formula = pc.and_not(
        pc.match_substring_regex(text, f"^{FORMULA}"),
        pc.match_substring_regex(text, NEGATIVE_NUMBER),
    )
    text = pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
    return pc.if_else(pc.match_substring_regex(text, quote_pattern), quoted, text)
