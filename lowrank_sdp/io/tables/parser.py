"""Validating the data records of delimited text, and parsing them with pandas."""

import io
import re
import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.tables.layout import Layout, is_comment
from lowrank_sdp.io.tables.number_formats import MISSING_VALUES, is_text
from lowrank_sdp.io.tables.records import COMMENT, Lines, Record
from lowrank_sdp.io.tables.source import BYTES_PER_CELL
from lowrank_sdp.linalg.quiet import ignored_warnings
from lowrank_sdp.memory import require_memory

_NA_VALUES = {"NaN", *(f(v) for v in MISSING_VALUES for f in (str.lower, str.upper, str.title))}
#: pandas rounds correctly by default from 3.1 on, where the option is deprecated.
_IS_EXACT = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
_PRECISION = {} if _IS_EXACT else {"float_precision": "round_trip"}
_OPTIONS = {"header": None, "keep_default_na": False}
_MAX_SINGLE_COLUMN_READS, _SCAN_BYTES = 4, 2**16
_NOTE = re.compile(r"[^\W\d][^:,;|\t]*: ")


class Parser:
    """The data records, without empty lines, comments, notes and the ``footer`` last rows."""

    def __init__(
        self, lines: Lines, layout: Layout, footer: int | None, keep_empty_rows: bool | None
    ) -> None:
        self.sep, self._names = layout.sep, layout.names
        require_memory(BYTES_PER_CELL * lines.count * len(layout.names), "reading it")
        is_kept, is_continuation = _select_lines(lines, layout, footer)
        if keep_empty_rows is not False:
            is_empty_row = _find_empty_rows(lines, layout, is_kept)
            if keep_empty_rows:
                is_kept |= is_empty_row
            else:
                _warn_of_empty_rows(is_empty_row, is_kept)
        self.line_numbers = np.flatnonzero(is_kept & ~is_continuation) + 1
        if not len(self.line_numbers):
            raise ValueError("it has no rows of data.")
        bounds = lines.offsets[np.flatnonzero(np.diff(is_kept, prepend=False, append=False))]
        self._text, self._start = lines.text, int(bounds[0])
        if bounds[1] < len(lines.text):  # otherwise a copy is not needed
            self._text = b"".join(lines.text[start:stop] for start, stop in bounds.reshape(-1, 2))
            self._start = 0
        self._strings: dict[int, pd.Series] = {}

    def read_typed(self, decimal: str) -> pd.DataFrame:
        """Columns of plain numbers and missing values get a numeric dtype."""
        return self._read_csv(decimal=decimal, na_values=_NA_VALUES, **_PRECISION)

    def read_strings(self, index: int) -> pd.Series:
        """A column as written. This parses the text again, and is slow for many columns."""
        if index not in self._strings:
            columns = [index] if len(self._strings) < _MAX_SINGLE_COLUMN_READS else None
            self._strings.update(self._read_csv(usecols=columns, dtype=object).items())
        return self._strings[index]

    @cached_property
    def has_prefixed_integers(self) -> bool:
        """Whether any field could be such as 007 or +7, which parse to the same number as 7."""
        array = np.frombuffer(self._text, np.uint8)
        for start in range(0, len(array), _SCAN_BYTES):  # small temporaries stay in the cache
            chunk = array[start : start + _SCAN_BYTES + 3]
            before, first, second, third = chunk[:-3], chunk[1:-2], chunk[2:-1], chunk[3:]
            is_start = (before <= ord('"')) | (before == ord(self.sep))
            is_padded = (first == ord("0")) & (second - ord("0") < 10) & (third != ord(":"))
            if (is_start & (is_padded | (first == ord("+")))).any():
                return True
        return re.match(rb"0\d|\+", self._text) is not None

    def _read_csv(self, **options: Any) -> pd.DataFrame:
        stream, sep = io.BytesIO(self._text), r"\s+" if self.sep == " " else self.sep
        stream.seek(self._start)
        options["skipinitialspace"] = b'"' in self._text and b' "' in self._text  # it is slower
        with ignored_warnings():  # of mixed types: such a column is read again as strings
            frame = pd.read_csv(stream, sep=sep, **_OPTIONS, **options)
        if frame.shape != (len(self.line_numbers), len(options.get("usecols") or self._names)):
            raise ValueError("a quote is not closed, or is in the middle of a cell.")
        return frame


def _select_lines(lines: Lines, layout: Layout, footer: int | None) -> tuple[Array, Array]:
    """Masks of the lines that hold data, and of those that continue a quoted field.

    pandas pads short rows silently and reports no line numbers, so records are validated here.
    """
    sep, width = layout.sep, len(layout.names)
    is_kept = np.arange(1, lines.count + 1) >= layout.first_data_line
    is_continuation, invalid, marked_rows = np.zeros(lines.count, bool), None, []
    for line in (np.flatnonzero(_find_irregular_lines(lines, sep, width) & is_kept) + 1).tolist():
        if not is_continuation[line - 1]:
            record = lines.read_record(line, sep)
            is_continuation[line : record.last_line] = True
            is_empty = not record.text.strip(sep + " \t")
            if is_empty or is_comment(record, width, sep, layout.is_first_column_numeric):
                is_kept[line - 1 : record.last_line] = False
            elif len(record.fields) != width:
                invalid = invalid or record
            elif COMMENT.match(record.text):
                marked_rows.append(record)
    row_indices = np.flatnonzero(is_kept & ~is_continuation)
    if footer is None:
        footer = _count_notes(lines, row_indices[1:] + 1, layout)
    if footer:
        is_kept[row_indices[max(len(row_indices) - footer, 0)] :] = False
    if invalid and is_kept[invalid.line - 1]:
        raise ValueError(
            f"{invalid} has {len(invalid.fields)} cells, and the table has {width}. Correct the "
            "line, or give --sep, --header or --footer."
        )
    # A complete row such as "# a,1,2" may be commented out, if its marker also starts comments.
    markers = set(lines.array[lines.offsets[:-1][~is_kept]].tolist()) if marked_rows else ()
    if ambiguous := [r for r in marked_rows if is_kept[r.line - 1] and ord(r.text[0]) in markers]:
        raise ValueError(
            f"{ambiguous[0]} could be a comment or a row. Delete it, or quote its label."
        )
    return is_kept, is_continuation


def _find_empty_rows(lines: Lines, layout: Layout, is_kept: Array) -> Array:
    """Mask of the lines among the data that consist of exactly one row's separators.

    Spreadsheets save an empty row this way, and pandas a row of missing values.
    """
    empty_row, is_empty_row = layout.sep * (len(layout.names) - 1), np.zeros(lines.count, bool)
    if empty_row.strip(" ") and is_kept.any():
        for index in np.flatnonzero(~is_kept).tolist():
            is_empty_row[index] = lines.get_text(index + 1) == empty_row
        # Exclude those that a header or a footer separates from the data.
        first_index, last_index = np.flatnonzero(is_kept)[[0, -1]]
        for outside in (is_empty_row[:first_index][::-1], is_empty_row[last_index + 1 :]):
            outside[:] = np.logical_and.accumulate(outside)
    return is_empty_row


def _warn_of_empty_rows(is_empty_row: Array, is_kept: Array) -> None:
    """Warn if skipping them changes the index of a data row, which trailing ones do not."""
    indices = np.flatnonzero(is_empty_row)
    if len(indices) and (count := np.sum(indices < np.flatnonzero(is_kept)[-1])):
        warnings.warn(
            f"Skipped line {indices[0] + 1}{f' and {count - 1} more' * int(count > 1)} as empty. "
            "Give --keep-empty-rows to read such lines as rows of missing values.",
            stacklevel=2,
        )


def _find_irregular_lines(lines: Lines, sep: str, width: int) -> Array:
    """A vectorized filter. Every line that it does not flag is one complete row of data."""
    text, separator = lines.text, sep.encode()
    if sep == " ":
        text = text.replace(b"\t", b" ").lstrip(b" ")
        if ((is_space := lines.array <= ord(" "))[1:] & is_space[:-1]).any():
            while b"  " in text:
                text = text.replace(b"  ", b" ")
            text = text.replace(b" \n", b"\n").replace(b"\n ", b"\n")
    delimiters = text.translate(None, bytes(range(256)).translate(None, separator + b'"\n'))
    if b'"' in delimiters:  # an unpaired quote makes its line too long
        delimiters = re.sub(b'"[^"\n]*"', b"", delimiters.replace(b'""', b""))
        delimiters = delimiters.replace(b'"', separator * width)
    is_line_end = np.frombuffer(delimiters, np.uint8) == ord("\n")
    is_irregular = np.diff(np.flatnonzero(is_line_end), prepend=-1) != width
    is_blank, is_marker = np.zeros((2, 256), bool)
    is_blank[list(separator + b" \t\n")] = is_marker[list(b"#%/`")] = True
    starts, stops = lines.offsets[:-1], lines.offsets[1:]
    # A line may be empty if its first, middle and last characters are blanks or separators.
    indices = np.flatnonzero(is_blank.take(first := lines.array.take(starts)))
    probes = [(starts[indices] + stops[indices]) // 2 - 1, stops[indices] - 2]
    is_irregular[indices] |= is_blank[lines.array[probes]].all(axis=0)
    return is_irregular | is_marker.take(first)


def _count_notes(lines: Lines, line_numbers: Array, layout: Layout) -> int:
    """The number of trailing rows such as "Source: a survey" or "End of file"."""
    for count, line in enumerate(line_numbers[::-1]):
        record = lines.read_record(line, layout.sep)
        if not _is_note(record, layout):
            return count
        warnings.warn(f"Skipped {record} as a note.", stacklevel=2)
    return len(line_numbers)


def _is_note(record: Record, layout: Layout) -> bool:
    width = len(layout.names)
    if len(record.fields) != width:
        # Below a numeric first column, a line of only text cannot be a truncated row.
        has_only_text = layout.is_first_column_numeric and all(map(is_text, record.fields))
        return bool(_NOTE.match(record.text)) or (has_only_text and record.text[0].isalpha())
    can_be_label = len(record.nonempty_fields) > 1 or (
        width == 1 and not layout.is_first_column_numeric
    )
    return bool(_NOTE.match(record.text)) and not can_be_label
