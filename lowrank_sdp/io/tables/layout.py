"""Detecting the separator, the header and the decimal mark from the first lines."""

import re
import warnings
from collections import Counter
from collections.abc import Iterable
from itertools import takewhile
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from lowrank_sdp.io.tables.number_formats import (
    get_valid_marks,
    is_missing,
    is_mostly_numeric,
    is_number_like,
    is_text,
)
from lowrank_sdp.io.tables.records import COMMENT, NO_SEPARATOR, Lines, Record, split_fields
from lowrank_sdp.io.tables.source import MAX_COLUMNS

Header: TypeAlias = int | Literal["auto", "none"]

_MAX_SAMPLE_LINES, _MIN_SAMPLE_LINES, _SAMPLE_BYTES = 200, 12, 2**15
_SAMPLE_COLUMNS, _SAMPLE_ROWS = 30, 10
_MIN_DISTINCT_INTEGERS = 10
#: Formats that would parse as a table but describe a different graph.
_OTHER_FORMAT = re.compile(r"(?P<Matrix_Market>%%MatrixMarket)|(?P<DIMACS>p [a-z]+ +\d+ +\d+\s*$)")
#: Matches a field that still contains the true separator, next to a digit.
_UNSPLIT_FIELD = re.compile(r"\d[;|\t]|[;|\t,]-?\d|\d,(?! )|^[-+\d.,eE]+ +[-+\d.,eE ]+$|\d +\"\w")
_UNIT = re.compile(r"[\[(].*[\])]|[-–%$€]?|°[CF]?|deg|rad|min|h|dB|[nµμumckM]?(m|s|g|Hz|V|A|Pa)")


class Layout(NamedTuple):
    sep: str
    #: One for each column; all empty if there is no header.
    names: list[str]
    first_data_line: int
    is_first_column_numeric: bool
    #: The decimal marks that some sampled number requires.
    marks: set[str]
    #: The node and edge counts on the first line of a Gset file.
    counts: tuple[int, int] | None


def detect_layout(
    lines: Lines, sep: str | None, header: Header, min_columns: int, may_have_counts: bool
) -> Layout:
    sample = _sample_lines(lines, 1 if isinstance(header, str) else header)
    if sample and (match := re.fullmatch(r'"?sep=(.)"?\W*', sample[min(sample)], re.IGNORECASE)):
        sep = sep or match[1]
        del sample[min(sample)]
    sep = sep or _detect_separator(sample, min_columns)
    records: list[Record] = []
    for line, text in sample.items():
        if text.strip(sep + " \t") and line > (records[-1].last_line if records else 0):
            records.append(lines.read_record(line, sep))
    uncommented = [record for record in records if not COMMENT.match(record.text)] or records
    if not records:
        is_past_end = isinstance(header, int) and header > 1
        reason = f"ends before the header's line, {header}" if is_past_end else "is empty"
        raise ValueError(f"it {reason}.")
    if (width := _get_modal_width([record.fields for record in uncommented])) > MAX_COLUMNS:
        raise ValueError(f"it has over {MAX_COLUMNS:,} columns. Save the array as .npy.")
    counts, first = None, uncommented[0].nonempty_fields
    if may_have_counts and width == 3 and len(first) == 2 and all(map(str.isdecimal, first)):
        counts = int(first[0]), int(first[1])
        records.remove(uncommented[0])
    record_sample = _RecordSample(records, width, sep)
    names, body = record_sample.split(header)
    if not body:
        raise ValueError("it has no rows of data.")
    cells = (fields[k] for fields in record_sample.data_rows for k in record_sample.numeric_columns)
    marks = set(map(get_valid_marks, cells)) & {".", ","}
    is_first_column_numeric = 0 in record_sample.numeric_columns
    return Layout(sep, names or [""] * width, body[0].line, is_first_column_numeric, marks, counts)


def is_comment(record: Record, width: int, sep: str, is_first_column_numeric: bool) -> bool:
    """Whether a record is a comment. A complete row whose label begins with a marker is data.

    In a numeric first column, the marked field is a label only if it is not a commented-out number
    and another field is a number.
    """
    if not (COMMENT.match(record.text) or record.text.lstrip().startswith(("#", "%"))):
        return False
    first, *others = record.fields
    is_fence = first.startswith("```")
    is_bare_marker = not others if is_fence else sep == " " and COMMENT.match(record.text)
    if len(record.fields) != width or is_bare_marker:
        return True
    if not is_first_column_numeric or is_missing(first):  # such as #DIV/0!
        return False
    return is_number_like(first.lstrip("#%/ ")) or not any(map(is_number_like, others))


def _sample_lines(lines: Lines, first_line: int) -> dict[int, str]:
    """Nonblank lines by number. Comments do not count toward the limits."""
    sample, count, size = {}, 0, 0
    for line in range(first_line, min(lines.count + 1, first_line + 100 * _MAX_SAMPLE_LINES)):
        if match := _OTHER_FORMAT.match(text := lines.get_text(line)):
            name = str(match.lastgroup).replace("_", " ")
            raise ValueError(f"it is in the {name} format. Save it as CSV or .npy.")
        if text.strip():
            sample[line] = text
            if not COMMENT.match(text):
                count, size = count + 1, size + len(text)
        if count >= (_MAX_SAMPLE_LINES if size < _SAMPLE_BYTES else _MIN_SAMPLE_LINES):
            break
    return sample


def _get_modal_width(rows: list[list[str]]) -> int:
    """The most common field count. Rows with numbers have four times the weight of titles."""
    width_counts = Counter(map(len, rows))
    if len(width_counts) > 1:
        width_counts.update(
            3 * [len(row) for row in rows if any(map(is_number_like, row[:_SAMPLE_COLUMNS]))]
        )
    return max(width_counts, key=lambda width: (width_counts[width], width))


def _detect_separator(sample: dict[int, str], min_columns: int) -> str:
    """Return the candidate that splits the most lines cleanly into rows of equal width."""
    sample = {line: text for line, text in sample.items() if not COMMENT.match(text)}
    sample_text = "".join(map(str.rstrip, sample.values()))
    candidates = [
        sep for sep in "\t;|, " if sep in sample_text or (sep == " " and "\t" in sample_text)
    ]
    scores = {NO_SEPARATOR: 0.0}
    for sep in candidates:
        rows = [split_fields(text, sep) for text in sample.values()]
        if (width := _get_modal_width(rows)) > 1:
            complete = [fields for fields in rows if len(fields) == width]
            row_scores = [_score_row(row) for row in complete[-_SAMPLE_ROWS:]]
            score = len(complete) * np.mean(row_scores)
            if len(complete) == len(rows) and not any(map(is_number_like, rows[0])):
                score *= 2  # it splits the header too
            elif sep == " " and not any(map(is_number_like, complete[-1])):
                continue  # one column of text
            scores[sep] = score * (0.6 if sep == " " else 1)  # titles and labels contain blanks too
    sep = max(scores, key=scores.__getitem__)
    if sep == "," and min_columns == 1:
        _reject_decimal_comma_column(sample)
    return sep


def _reject_decimal_comma_column(sample: dict[int, str]) -> None:
    """One column of numbers such as 1,5 also splits into two columns of integers."""
    # A comma and a space may be part of one name, as in "height, m".
    rows = {line: text for line, text in sample.items() if "," in text and ", " not in text}
    numbers = (text.replace("−", "-").strip(" \t%€") for text in rows.values())
    if rows and all(map(get_valid_marks, numbers)) and not _are_integer_pairs(rows.values()):
        raise ValueError(
            f"line {min(rows)}: {rows[min(rows)][:40]!r} could be one number with a decimal comma, "
            "or two numbers. Give --sep ';' for one column, or --sep , for two."
        )


def _are_integer_pairs(lines: Iterable[str]) -> bool:
    """Whether the digits after the commas are inconsistent with any format of decimal numbers.

    Formats write a fixed number of decimals, or of significant digits, or no trailing zeros. In
    each, about a tenth of the fractional parts begin with 0, which no integer does.
    """
    pairs = [line.strip().lstrip("-").split(",") for line in lines]
    suffixes = {pair[-1] for pair in pairs}
    multidigit_suffixes = {suffix for suffix in suffixes if len(suffix) > 1}
    return (
        len(multidigit_suffixes) >= _MIN_DISTINCT_INTEGERS
        and len(set(map(len, suffixes))) > 1
        and len({len("".join(pair).lstrip("0")) for pair in pairs}) > 1
        and any(suffix.endswith("0") for suffix in multidigit_suffixes)
        and not any(suffix.startswith("0") for suffix in multidigit_suffixes)
    )


def _score_row(fields: list[str]) -> float:
    fields = fields[:_SAMPLE_COLUMNS]
    is_unsplit = any(
        not get_valid_marks(field) and _UNSPLIT_FIELD.search(field) for field in fields
    )
    return (1.5 if any(map(is_number_like, fields)) else 1) * (0.3 if is_unsplit else 1)


class _RecordSample:
    """The sampled records, to be split into titles, the header and the data."""

    def __init__(self, records: list[Record], width: int, sep: str) -> None:
        self.width, self.sep = width, sep
        candidates = [record for record in records if len(record.fields) == width]
        uncommented = [record for record in candidates if record.text[0] != "#"]
        complete = [record.fields for record in uncommented or candidates]
        #: Rows from the second half of the sample, which are assumed to be data.
        self.data_rows = complete[len(complete) // 2 :][-_SAMPLE_ROWS:]
        columns = sorted(
            {*range(0, width, width // _SAMPLE_COLUMNS + 1), *range(width)[:5], width - 1}
        )
        self.numeric_columns = [
            k for k in columns if is_mostly_numeric(self._sample_column(complete, k))
        ]
        self.records_by_line = {record.line: record for record in records}
        self.records = [
            record
            for record in records
            if not is_comment(record, width, sep, 0 in self.numeric_columns)
        ]

    def _sample_column(self, rows: list[list[str]], index: int) -> list[str]:
        """The column's cells in ``data_rows`` or, if all are missing there, in all ``rows``."""
        cells = [row[index] for row in self.data_rows]
        return [row[index] for row in rows] if all(map(is_missing, cells)) else cells

    def split(self, header: Header) -> tuple[list[str], list[Record]]:
        """The column names, if there are any, and the data records."""
        if header == "none" or not self.records:
            return [], self.records
        record = self._find_header() if header == "auto" else self.records_by_line.get(header)
        if record is None and header == "auto":
            return self._split_without_header()
        if record is None or not (names := self._get_names(record)):
            raise ValueError(f"line {header} does not name the {self.width} columns below it.")
        body = [other for other in self.records if other.line > record.line]
        has_dash_row = bool(body) and set(body[0].nonempty_fields) == {"-"}
        if header == "auto" and self.numeric_columns and has_dash_row:
            if all(is_text(row[0]) for row in self.data_rows):
                return names, body[1:]  # data rows have labels, and this row has none
            raise ValueError(
                f"{body[0]} could be units or missing values. Delete it, or give --header "
                f"{record.line} to keep it as data."
            )
        if len(body) > 1 and self._is_units(body[0]):
            return names, body[1:]
        if header != "auto" and len(body) > 1 and self._is_heading(body[0]):
            warnings.warn(f"Skipped {body.pop(0)} as a row of units.", stacklevel=2)
        return names, body

    def _find_header(self) -> Record | None:
        """The header record, or None. Raises if two records are equally likely."""
        records = [record for record in self.records if not COMMENT.match(record.text)]
        if self.numeric_columns:
            preamble = takewhile(lambda record: not self._is_data(record), records)
            headings = list(filter(self._is_heading, preamble))
            headings[1:] = [record for record in headings[1:] if not self._is_units(record)]
        elif not (headings := self._find_headings_above_text(records)):
            return None
        if not headings:
            complete = list(filter(self._has_numbers, self.records))
            is_header = len(complete) > 1 and _is_numeric_header(complete, self.sep)
            return complete[0] if is_header else None
        if len(headings) > 1:  # a title, or a row of group names, has fewer distinct fields
            upper, lower = headings[-2:]
            is_title = self.sep in (" ", NO_SEPARATOR) and upper.line + 1 < lower.line
            if len(set(upper.nonempty_fields)) >= len(set(lower.nonempty_fields)) and not is_title:
                raise ValueError(
                    f"{upper} and {lower} could each be the header. Give --header {upper.line} "
                    f"or --header {lower.line}."
                )
        return headings[-1]

    def _find_headings_above_text(self, records: list[Record]) -> list[Record]:
        """Without numeric columns, the first complete row is the header unless its fields recur."""
        candidates = (r for r in records if self._spans_columns(r) and self._get_names(r))
        if (heading := next(candidates, None)) is None:
            return []
        records_below = (record for record in records if record.line > heading.line)
        if any(set(record.nonempty_fields) & set(heading.fields) for record in records_below):
            return []
        # A complete row directly above it, such as "% fat", may be the header or a comment.
        # With one column every comment is a complete row, so only a single one qualifies.
        above = [record for record in self.records if record.line < heading.line]
        if above and above[-1].line == heading.line - 1:
            is_complete = all(above[-1].fields) and self._get_names(above[-1])
            if is_complete and (self.width > 1 or len(above) == 1):
                return [above[-1], heading]
        return [heading]

    def _split_without_header(self) -> tuple[list[str], list[Record]]:
        """A comment directly above the data may name the columns, as `numpy.savetxt` writes."""
        body = list(self.records)
        while body and COMMENT.match(body[0].text) and not self._has_numbers(body[0]):
            del body[0]
        while body and self._is_title(body[0]):
            warnings.warn(f"Skipped {body.pop(0)} as a title.", stacklevel=2)
        # Above space-separated text, any comment with the right word count would match.
        can_have_names = body and (self.numeric_columns or self.sep != " ")
        above = self.records_by_line.get(body[0].line - 1) if can_have_names else None
        has_marker = above and above.text.lstrip().startswith(("#", "%", "//"))
        names = self._get_names(above) if above and has_marker else []
        return [] if any(map(is_number_like, names)) else names, body

    def _get_names(self, record: Record) -> list[str]:
        """One name for each column, or none if the record does not have that many."""
        names = record.fields
        if record.text.startswith(("#", "//")) or (self.sep == " " and record.text[0] == "%"):
            uncommented = split_fields(record.text.lstrip("#%/ \t"), self.sep)
            names = uncommented if len(uncommented) == self.width or self.sep == " " else names
        excess = len(names) - self.width
        if excess >= 0:  # the header ends in separators
            return [] if any(names[self.width :]) else names[: self.width]
        if not any(any(row[excess:]) for row in self.data_rows):  # the data ends in separators
            return names + [""] * -excess
        # R writes no name above its row names. After a comma, the extra field may be decimals.
        index = {row[0] for row in self.data_rows if is_text(row[0]) or row[0].isdecimal()}
        has_index = excess == -1 and self.sep != "," and len(index) == len(self.data_rows)
        return ["", *names] if has_index and len(names) > 1 else []

    def _get_numeric_fields(self, record: Record) -> list[str]:
        """The fields in the numeric columns, or all fields of an incomplete record."""
        is_complete = len(record.fields) == self.width
        return [record.fields[k] for k in self.numeric_columns] if is_complete else record.fields

    def _has_numbers(self, record: Record) -> bool:
        fields = self._get_numeric_fields(record)
        return len(record.fields) == self.width and any(map(is_number_like, fields))

    def _is_data(self, record: Record) -> bool:
        is_metadata = len(record.nonempty_fields) <= 2 < self.width and is_text(record.fields[0])
        has_text = any(map(is_text, self._get_numeric_fields(record)))
        return self._has_numbers(record) and not (is_metadata or has_text)

    def _spans_columns(self, record: Record) -> bool:
        """Whether a field after the first is nonempty, or the data has only a first field too."""
        return any(record.fields[1:]) or not any(any(row[1:]) for row in self.data_rows)

    def _is_heading(self, record: Record) -> bool:
        """Whether the record has one name per column, and text in the numeric columns."""
        fields = self._get_numeric_fields(record)
        has_only_text = any(map(is_text, fields)) and not any(map(is_number_like, fields))
        return has_only_text and self._spans_columns(record) and bool(self._get_names(record))

    def _is_units(self, record: Record) -> bool:
        fields = self._get_numeric_fields(record)
        return self._is_heading(record) and all(map(_UNIT.fullmatch, fields))

    def _is_title(self, record: Record) -> bool:
        if len(record.fields) == self.width:
            return (
                len(record.nonempty_fields) == 1
                and 0 in self.numeric_columns
                and is_text(record.fields[0])
            )
        return (len(record.nonempty_fields) == 1 or self.sep == " ") and any(
            map(is_text, record.fields[:1])
        )


def _is_numeric_header(records: list[Record], sep: str) -> bool:
    """Whether a first record such as 0,1,2 names the columns. Raises if it is ambiguous."""
    first_record, *below = records
    start = next(k for k, field in enumerate(first_record.fields) if is_number_like(field))
    names, index = first_record.fields[start:], [record.fields[0] for record in below]
    names = names[:-1] if len(names) > 1 and not names[-1] else names
    has_index = start > 0 and len(set(index)) == len(index) and all(index)
    is_range = len(names) > 1 and names == list(map(str, range(len(names)))) and sep != " "
    is_square = len(names) > 2 and names[: len(index)] == index[: len(names)]
    is_quoted = [bool(re.search(r'"-?[\d.]+"$', record.text[-40:])) for record in records]
    if has_index and (is_square or (is_range and (not first_record.fields[0] or len(names) > 3))):
        return True  # as pandas writes an index, or a matrix with labelled axes
    if is_quoted[0] and not any(is_quoted[1:]):
        return True  # as R and write_table quote such names
    rows = [record.fields[start : start + len(names[:_SAMPLE_COLUMNS])] for record in records]
    values = np.array([[_parse_float(field) for field in row] for row in rows])
    first, other_rows, steps = values[0], values[1:], np.diff(values[0])
    is_atypical = (first % 1 == 0) & ((other_rows % 1 > 0).mean(axis=0) > 0.5)
    if is_range and len(names) > 3 and is_atypical.all():
        return True  # pandas' default names above fractions
    if len(other_rows) >= 5:
        is_atypical |= abs(first - other_rows.mean(axis=0)) > 4 * np.ptp(other_rows, axis=0)
    is_sorted_integers = ((steps > 0).all() or (steps < 0).all()) and (first % 1 == 0).all()
    is_years = is_sorted_integers and len(names) > 1 and (abs(first - 2000) <= 100).all()
    is_evenly_spaced = len(steps) > 3 and np.ptp(steps) < 0.1 * abs(steps[0])
    is_distinct = len(set(names)) == len(names) > 2
    is_unusual = is_range or is_atypical.mean() > 2 / 3 or (has_index and is_sorted_integers)
    is_default_name_pair = is_range and not start and is_atypical.any()
    if is_years or is_evenly_spaced or is_default_name_pair or (is_distinct and is_unusual):
        raise ValueError(
            f"line {first_record.line} ({', '.join(first_record.fields[:4])}) could be the header "
            f"or data. Give --header {first_record.line} or --header none."
        )
    return False


def _parse_float(field: str) -> float:
    """Under either decimal mark; NaN for anything else, and for what could overflow."""
    is_plain = re.fullmatch(r"-?\d{1,30}([.,]\d+)?([eE][-+]?\d\d?)?", field)
    return float(field.replace(",", ".")) if is_plain else np.nan
