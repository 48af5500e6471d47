"""A column, converted to numbers or labels on demand."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.tables import number_formats as formats

#: A ``pyarrow.ChunkedArray`` of strings. pyarrow ships no annotations.
Strings = Any
_SAMPLE_SIZE = 64


@dataclass(eq=False)
class Origin:
    """What the columns of one file share."""

    path: str
    #: Each row's line in a text file, or its number in a typed file.
    lines: Array
    #: Empty for a typed file.
    sep: str = ""
    #: The decimal mark that the user gave, and those that the first rows require.
    decimal: str | None = None
    marks: set[str] = field(default_factory=set)
    has_prefixed_integers: Callable[[], bool] = bool
    columns: Sequence["Column"] = field(default=(), repr=False)

    def format_location(self, row: int | np.integer) -> str:
        """The location of ``row``, for a message."""
        return f"{self.path}, {'line' if self.sep else 'row'} {self.lines[row]}"

    def find_first_skipped_line(self) -> int | None:
        """The first line that was skipped between two rows."""
        before = self.lines[:-1][np.diff(self.lines) > 1]
        return int(before[0]) + 1 if len(before) else None


@dataclass(eq=False)
class Column:
    """``position`` counts from 1; ``name`` may be empty."""

    name: str
    position: int
    #: The numbers, if pandas has parsed every cell unambiguously.
    parsed: Array | None = field(repr=False)
    read_strings: Callable[[], Strings] = field(repr=False)
    origin: Origin = field(repr=False)

    def __post_init__(self) -> None:
        # A text column of only missing values may hold labels, such as NA.
        if self.origin.sep and self.parsed is not None and math.isnan(self.parsed[0]):
            self.parsed = None if np.isnan(self.parsed).all() else self.parsed

    def __str__(self) -> str:
        return self.name or f"column {self.position}"

    @property
    def key(self) -> str:
        return normalize_name(self.name)

    @cached_property
    def cells(self) -> Strings:
        """The text as written, without surrounding whitespace."""
        return pc.utf8_trim(self.read_strings(), " \t\n\u00a0\u200b\u3000")

    def take(self, rows: Array) -> "Column":
        parsed = None if self.parsed is None else self.parsed[rows]
        origin = replace(self.origin, lines=self.origin.lines[rows])
        return Column(self.name, self.position, parsed, lambda: self.cells.take(rows), origin)

    def reject_cell(self, row: int | np.integer, reason: str) -> NoReturn:
        """Raise a ValueError that names the line, the column and the cell."""
        cell, name = self.cells[int(row)].as_py()[:40], self.name or self.position
        raise ValueError(f"{self.origin.format_location(row)}, column {name!r}: {cell!r} {reason}")

    def find_first_fraction(self) -> int | None:
        """The first row that holds a number with a fractional part."""
        is_fraction = pc.match_substring_regex(self.cells, r"^-?[0-9]*[.,][0-9]*[1-9][0-9]*$")
        return None if (row := pc.index(is_fraction, True).as_py()) < 0 else row

    @cached_property
    def is_numeric(self) -> bool:
        """Whether most cells look like numbers. `to_numbers` rejects the others."""
        if self.parsed is not None:
            return True
        sample = self.cells[:: len(self.cells) // _SAMPLE_SIZE + 1].to_pylist()
        if any(map(formats.is_missing, sample)):
            present = _mask_missing(self.cells).drop_null()
            sample = present[:: len(present) // _SAMPLE_SIZE + 1].to_pylist()
        return formats.is_mostly_numeric(sample)

    @cached_property
    def is_empty(self) -> bool:
        return self.parsed is None and pc.all(pc.equal(self.cells, "")).as_py()

    @property
    def is_integer(self) -> bool:
        """Whether all cells are written as integers that fit in 64 bits."""
        if self.parsed is not None:
            return self.parsed.dtype.kind == "i"
        return pc.all(pc.match_substring_regex(self.cells, r"^-?[0-9]{1,18}$")).as_py()

    @property
    def is_code(self) -> bool:
        """Whether conversion to numbers would lose digits, as of 007 or of a 20-digit id."""
        if self.parsed is not None:
            if any(value % 1 > 0 for value in map(float, self.parsed[:_SAMPLE_SIZE])):
                return False
            if not ((self.parsed >= 2.0**63).any() or self.origin.has_prefixed_integers()):
                return False
        digits = self.cells.filter(pc.match_substring_regex(self.cells, r"^(0[0-9]+|[0-9]{19,})$"))
        return any(cell[0] == "0" or int(cell[:21]) >= 2**63 for cell in digits.to_pylist())

    def to_integers(self) -> Array:
        """The exact values, if `is_integer`."""
        if self.parsed is None:
            return self.cells.cast(pa.int64()).to_numpy().copy()
        return self.parsed.astype(np.int64, copy=False)

    def to_labels(self) -> Strings:
        """The cells as text: 007 is not 7, and NA is not missing."""
        text = self.cells
        if not pc.all(pc.string_is_ascii(text)).as_py():
            text = pc.utf8_normalize(text, "NFC")
        if self.origin.sep and pc.any(pc.starts_with(text, "'")).as_py():
            text = pc.replace_substring_regex(text, f"^'({formats.FORMULA})", r"\1")
        return text

    def to_numbers(self, allow_missing: bool = False) -> Array:
        """`values`, checked to be finite or, if ``allow_missing``, NaN."""
        values = self.values
        is_invalid = np.isinf(values) if allow_missing else ~np.isfinite(values)
        if is_invalid.any():
            row = is_invalid.argmax()
            self.reject_cell(
                row, "is not finite." if np.isinf(values[row]) else "is a missing value."
            )
        return values

    @cached_property
    def values(self) -> Array:
        """Each cell as the nearest float, or NaN where it is missing."""
        if self.parsed is not None:
            return self.parsed.astype(float, copy=False)
        cells = _mask_missing(self.cells)
        if pc.any(pc.match_substring_regex(cells, r"[^0-9.,eE+-]|-$")).as_py():
            cells = pc.utf8_normalize(cells, "NFKC")  # full-width digits, no-break spaces
            for pattern, replacement in formats.SUBSTITUTIONS:
                cells = pc.replace_substring_regex(cells, pattern, replacement)
        is_valid = {m: pc.match_substring_regex(cells, formats.NUMBER_PATTERNS[m]) for m in ".,"}
        mark = self.origin.decimal or self._select_decimal_mark(cells, is_valid)
        if (row := pc.index(is_valid[mark], False).as_py()) >= 0:
            if any(flags[row].as_py() for flags in is_valid.values()):
                self.reject_cell(row, f"is not a number with the decimal mark {mark!r}.")
            hint = f" If it is a name, give --header {self.origin.lines[0]}."
            self.reject_cell(row, "is not a number." + (hint if row == 0 and not self.name else ""))
        for thousands_separator in {".", ",", " ", "'"} - {mark}:
            cells = pc.replace_substring(cells, thousands_separator, "")
        return pc.replace_substring(cells, mark, ".").cast(pa.float64()).to_numpy().copy()

    def _select_decimal_mark(self, cells: Strings, is_valid: dict[str, Any]) -> str:
        """The mark that fits more of this column, or else the one that other columns require."""
        point_count, comma_count = (pc.sum(is_valid[m], min_count=0).as_py() for m in ".,")
        if point_count != comma_count:
            return "." if point_count > comma_count else ","
        if len(self.origin.marks) == 1:
            return next(iter(self.origin.marks))
        is_ambiguous = pc.match_substring_regex(cells, r"^[-+]?[0-9]+[.,][0-9]{3}$")
        # A point in every cell is a program's fixed format, except in locales that use semicolons.
        is_fixed = pc.all(pc.match_substring(cells, ".")).as_py() and self.origin.sep != ";"
        if (row := pc.index(is_ambiguous, True).as_py()) < 0 or (
            is_fixed and not self.origin.marks
        ):
            return "."
        self.reject_cell(row, "could have decimals or thousands. Give --decimal . or --decimal ,")


def normalize_name(name: str) -> str:
    """For comparing names regardless of letter case and spacing."""
    return " ".join(name.casefold().split())


def _mask_missing(cells: Strings) -> Strings:
    is_missing = pc.is_in(pc.ascii_lower(cells), pa.array(formats.MISSING_VALUES))
    return pc.if_else(is_missing, None, cells)
