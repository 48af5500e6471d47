"""`read_table`, and the `Table` of columns that it shares with the command line."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.tables import source
from lowrank_sdp.io.tables.column import Column, Origin, Strings, normalize_name
from lowrank_sdp.io.tables.layout import Header, Layout, detect_layout
from lowrank_sdp.io.tables.number_formats import FORMULA
from lowrank_sdp.io.tables.parser import Parser
from lowrank_sdp.io.tables.records import Lines
from lowrank_sdp.io.tables.source import FilePath
from lowrank_sdp.io.tables.totals import count_data_rows

_NAMED_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}
_ESCAPED_FORMULA = re.compile(f"^'(?={FORMULA})")


@dataclass(frozen=True)
class Table:
    """The columns of a file, except those that are unnamed and empty."""

    columns: Sequence[Column]
    origin: Origin
    #: The node and edge counts that a Gset file declares.
    counts: tuple[int, int] | None = None

    def __len__(self) -> int:
        return len(self.origin.lines)

    @cached_property
    def has_header(self) -> bool:
        return any(column.name for column in self.columns)

    def find_first(self, *keys: str) -> Column | None:
        """The column with the first of these names that occurs, with or without a unit after it."""
        stems = {re.sub(r" ?[\[(].*", "", c.key): c for c in reversed(self.columns)}
        return next((stems[key] for key in keys if key in stems), None)

    def has_column(self, name: str) -> bool:
        return normalize_name(_decode_name(name)) in self._by_key

    def find(self, name: str | int) -> Column:
        """The column of this name, in any letter case; or else at this position, from 1."""
        key = normalize_name(_decode_name(str(name)))
        candidates = self._by_key.get(key, []) if isinstance(name, str) else []
        matches = [column for column in candidates if column.name == name] or candidates
        matches = matches or [column for column in self.columns if str(column.position) == key]
        if not matches:
            raise ValueError(
                f"{self.origin.path} has no column {name!r}; it has "
                f"{format_column_names(self.columns)}."
            )
        if len(matches) > 1:
            raise ValueError(
                f"{self.origin.path}: columns {matches[0].position} and {matches[1].position} "
                f"are both named {name!r}. Give the position of one."
            )
        return matches[0]

    @cached_property
    def _by_key(self) -> dict[str, list[Column]]:
        index: dict[str, list[Column]] = {}
        for column in self.columns:
            index.setdefault(column.key, []).append(column)
        return index


def format_column_names(columns: Sequence[Column]) -> str:
    """The first names, for a message."""
    more = f" and {len(columns) - 12} more" if len(columns) > 12 else ""
    return ", ".join(map(str, columns[:12])) + more


def read_table(
    path: FilePath,
    *,
    labels: str | Iterable[str | int] = (),
    sep: str | None = None,
    decimal: str | None = None,
    header: Header = "auto",
    footer: int | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    keep_empty_rows: bool | None = None,
) -> pd.DataFrame:
    """Read delimited text, which may be gzipped, or a ``.xlsx``, ``.parquet`` or ``.npy`` file.

    Parameters
    ----------
    path : str or path
    labels : names, or positions from 1
        Columns to read as text. Columns that are mostly non-numeric, or contain codes such as
        007, are read as text in any case.
    sep : str, optional
        The separator. A space stands for any run of blanks.
    decimal : {".", ","}, optional
        The decimal mark.
    header : int, "auto" or "none"
        The header's line number, from 1.
    footer : int, optional
        The number of trailing rows to skip.
    encoding : str, optional
        Needed for code pages other than Western European.
    sheet : str, optional
        The name of the sheet, if several sheets of a workbook hold data.
    keep_empty_rows : bool, optional
        True reads a line of only separators, such as ``,,``, as a row of missing values. False
        skips it. By default it is skipped, with a warning if data rows follow it.

    Returns
    -------
    DataFrame
        Columns without a header are numbered from 0. A first column that the header leaves
        unnamed is the index.

    Raises
    ------
    ValueError
        If the file is ambiguous, or a numeric column contains a non-numeric cell.
        The message names the line and the option that resolves it: ``--sep`` for ``sep``.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "towns.csv"
    >>> _ = path.write_text("Survey\\n\\ncode;height\\n007;1,5\\nNA;1.002,25\\n")
    >>> read_table(path).to_dict("list")
    {'code': ['007', 'NA'], 'height': [1.5, 1002.25]}
    """
    table = load_table(
        path,
        sep=sep,
        decimal=decimal,
        header=header,
        footer=footer,
        encoding=encoding,
        sheet=sheet,
        keep_empty_rows=keep_empty_rows,
    )
    text_columns = {table.find(name) for name in ([labels] if isinstance(labels, str) else labels)}
    arrays = [
        c.to_labels().to_pandas() if c in text_columns else _convert_column(c)
        for c in table.columns
    ]
    frame = pd.DataFrame(dict(enumerate(arrays)), copy=False)
    if not table.has_header:
        return frame
    frame.columns = pd.Index([column.name for column in table.columns])
    if table.columns[0].key in ("", "unnamed: 0"):
        return frame.iloc[:, 1:].set_axis(pd.Index(arrays[0]).rename(None))
    return frame


def _convert_column(column: Column) -> Any:
    is_typed = not column.origin.sep
    if is_typed and column.parsed is not None:
        return column.parsed.copy()
    if not is_typed and column.is_numeric and not column.is_code:
        return column.to_integers() if column.is_integer else column.values
    is_all_nan = not is_typed and all(cell.as_py() in ("", "NaN") for cell in column.cells)
    return column.values if is_all_nan else column.to_labels().to_pandas()


def load_table(
    path: FilePath,
    *,
    sep: str | None = None,
    decimal: str | None = None,
    header: Header = "auto",
    footer: int | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    keep_empty_rows: bool | None = None,
    min_columns: int = 1,
    may_have_counts: bool = False,
) -> Table:
    """As `read_table`, but columns are converted on demand.

    ``min_columns`` above 1 resolves a line such as 1,5 as two numbers. With ``may_have_counts``,
    a first line of two integers above three columns is returned as ``Table.counts``.
    """
    sep, suffix = _NAMED_SEPARATORS.get(sep or "", sep), Path(path).suffix.lower()
    _validate_options(sep, decimal, header, footer)
    array = source.read_npy(path) if source.is_npy(path) else None
    try:
        if array is not None:
            return _build_typed_table(str(path), source.convert_array(array))
        if suffix in (".parquet", ".pq"):
            return _build_typed_table(str(path), source.read_parquet(path))
        if suffix in (".xlsx", ".xlsm"):
            sep, lines = ",", Lines(source.read_workbook(path, sheet))
        else:
            lines = Lines(source.read_text(path, encoding))
        layout = detect_layout(lines, sep, header, min_columns, may_have_counts)
        parser = Parser(lines, layout, footer, keep_empty_rows)
        del lines
        columns = _build_text_columns(str(path), parser, layout, decimal)
    except ValueError as error:
        raise ValueError(f"{path}{',' if str(error).startswith('line') else ':'} {error}") from None
    origin = columns[0].origin
    if footer is None and (row_count := count_data_rows(columns)) < len(origin.lines):
        origin = replace(origin, lines=origin.lines[:row_count])
        columns = [replace(c.take(np.arange(row_count)), origin=origin) for c in columns]
    origin.columns = columns
    return Table(columns, origin, layout.counts)


def _build_text_columns(
    path: str, parser: Parser, layout: Layout, decimal: str | None
) -> list[Column]:
    mark = decimal or ("," if layout.marks == {","} and layout.sep != "," else ".")
    frame = parser.read_typed(mark)
    # Unless the mark is certain, pandas may have read the thousands of 1.234 as decimals.
    is_mark_certain = decimal or layout.marks == {mark} or layout.sep == ","
    parsed: dict[int, Array] = {}
    for dtype in ["int64", "float64"] if is_mark_certain else ["int64"]:
        block = frame.loc[:, frame.dtypes == dtype]
        parsed.update(zip(block.columns, block.to_numpy(copy=True).T, strict=True))
    objects = frame.select_dtypes(exclude="number")

    def read_strings(index: int) -> Strings:
        series = objects.get(index)
        is_verbatim = pd.api.types.is_string_dtype(series) and not series.hasnans
        return _convert_to_strings(series if is_verbatim else parser.read_strings(index))

    origin = Origin(path, parser.line_numbers, layout.sep, decimal, layout.marks)
    origin.has_prefixed_integers = lambda: parser.has_prefixed_integers
    columns = (
        Column(_decode_name(name), k + 1, parsed.get(k), partial(read_strings, k), origin)
        for k, name in enumerate(layout.names)
    )
    if not (nonempty := [column for column in columns if column.name or not column.is_empty]):
        raise ValueError("it is empty.")
    return nonempty


def _build_typed_table(path: str, frame: pd.DataFrame) -> Table:
    if frame.empty:
        raise ValueError("it has no rows of data.")
    origin = Origin(path, np.arange(1, len(frame) + 1), decimal=".")
    origin.columns = [
        Column(str(name), k, _get_numbers(s), partial(_convert_to_strings, s), origin)
        for k, (name, s) in enumerate(frame.items(), start=1)
    ]
    return Table(origin.columns, origin)


def _get_numbers(series: pd.Series) -> Array | None:
    if series.dtype.kind not in "biuf":
        return None
    return series.to_numpy(float, na_value=np.nan) if series.hasnans else series.to_numpy()


def _convert_to_strings(series: pd.Series) -> Strings:
    strings = series if isinstance(series.dtype, pd.StringDtype) else series.astype("string")
    return pa.table([pa.array(strings.array, pa.string())], [""])[0].fill_null("")


def _validate_options(
    sep: str | None, decimal: str | None, header: Header, footer: int | None
) -> None:
    if sep is not None and not re.fullmatch(r"[\t !#-/:-@\[-`{-~]", sep):
        raise ValueError(f"sep must be one punctuation mark, 'tab' or 'space', got {sep!r}.")
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', got {decimal!r}.")
    if header not in ("auto", "none") and not (type(header) is int and header >= 1):
        raise ValueError(f"header must be a line from 1, 'auto' or 'none', got {header!r}.")
    if footer is not None and footer < 0:
        raise ValueError(f"footer must be a number of rows, got {footer!r}.")


def _decode_name(name: str) -> str:
    return _ESCAPED_FORMULA.sub("", unicodedata.normalize("NFC", name.strip()))
