"""Times that a table spreads over several columns, such as date and hour."""

import re
from collections.abc import Sequence

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.cli.times import read_dates, read_times
from lowrank_sdp.io.tables import Column, Table, format_column_names

_CLOCK_TIME = re.compile(r"(?i)(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))? ?(?:([ap])\.?m\.?)?")
#: The names of the hour, minute and second, with each one's count in a day and its greatest value.
_PARTS = (
    (("hour", "hr", "hh", "time", "hours"), 24, 24),
    (("minute", "min", "minutes"), 1440, 60),
    (("second", "sec", "seconds"), 86_400, 61),
)


def find_date_columns(table: Table, values: Sequence[Column]) -> list[Column]:
    """The column named date, or else those named year, month and day."""
    if (date := table.find_first("date")) and date not in values:
        return [date]
    year, month, day = (table.find_first(name) for name in ("year", "month", "day"))
    if not (year and month and year.is_numeric and month.is_numeric):
        return []
    return [column for column in (year, month, day) if column and column not in values]


def add_time_of_day(
    dates: list[Column], table: Table, values: Sequence[Column], date_format: str | None
) -> list[Column]:
    """``dates``, followed by the columns that refine them to the hour, minute and second.

    A name such as ``hours`` or ``sunrise`` may belong to a measurement, so such a column joins only
    if the times repeat without it.
    """
    columns = list(dates)
    unused = [c for c in table.columns if not (c in dates or c in values or c.is_empty)]
    clock_times = [column for column in unused if is_clock_time(column)]
    has_values = bool(values) or sum(column.is_numeric for column in unused) > 1
    if not (clock_times or (has_values and table.find_first(*_PARTS[0][0]) in unused)):
        return columns
    times, unit = read_time_columns(columns, date_format)
    if unit != "day" or (times % 1).any():
        return columns
    minute_names = ("minute",) if table.find_first("max") else ("minute", "min")
    certain_names = (("hour", "hr", "time"), minute_names, ("second", "sec"))
    for index, (names, *_) in enumerate(_PARTS):
        part = table.find_first(*names)
        is_certain = part is not None and part is table.find_first(*certain_names[index])
        if part not in unused and index == 0 and len(clock_times) == 1:
            part = clock_times[0]
        if part is None or part not in unused or not (is_certain or has_repeats(times)):
            break
        columns.append(part)
        if is_clock_time(part):
            break
        times = read_time_columns(columns, date_format)[0]
    return columns


def has_repeats(times: Array) -> bool:
    return len(np.unique(times)) < len(times)


def is_clock_time(column: Column) -> bool:
    return not column.is_numeric and bool(_CLOCK_TIME.fullmatch(column.to_labels()[0].as_py()))


def read_time_columns(columns: Sequence[Column], date_format: str | None) -> tuple[Array, str]:
    """As `read_times`, for a date or year, month and day, and then hour, minute and second."""
    if len(columns) == 1:
        return read_times(columns[0], date_format)
    if (
        columns[0].is_numeric
        and (np.abs(columns[0].to_numbers()) < 10_000).all()
        and not date_format
    ):
        days, parts = _read_calendar(columns[:3]), columns[3:]
    else:
        days, parts = read_dates(columns[0], date_format), columns[1:]
    if len(parts) > len(_PARTS):
        raise ValueError(
            f"{format_column_names(columns)} are more than a date, an hour, a minute and a second."
        )
    for column, (_, count_per_day, maximum) in zip(parts, _PARTS, strict=False):
        days = days + _read_part(column, maximum) / count_per_day
    return days - days[0], "day"


def _read_calendar(columns: Sequence[Column]) -> Array:
    """Days since 1970, from a year, a month and optionally a day."""
    year, month, day = (*(column.to_numbers() for column in columns), np.ones(1))[:3]
    months = (12 * (year - 1970) + month - 1).astype(int).astype("datetime64[M]")
    first, following = ((months + k).astype("datetime64[D]").astype(float) for k in (0, 1))
    limits = (9999, 12, following - first)
    for column, maximum, name in zip(columns, limits, ("year", "month", "day"), strict=False):
        values = column.to_numbers()
        if (is_invalid := (values % 1 != 0) | (values < 1) | (values > maximum)).any():
            column.reject_cell(
                is_invalid.argmax(), f"is not a {name}, in --time {format_column_names(columns)}."
            )
    return first + day - 1


def _read_part(column: Column, maximum: int) -> Array:
    """Numbers from 0 to ``maximum``, or clock times such as 18:30 and 6:30 PM, in hours."""
    if not column.is_numeric:
        return _read_clock_times(column)
    values = column.to_numbers()
    if (is_invalid := (values < 0) | (values > maximum)).any():
        column.reject_cell(
            is_invalid.argmax(),
            f"is not from 0 to {maximum}, so it cannot refine the date. Write times of day as "
            "HH:MM, or name a complete time column with --time.",
        )
    return values


def _read_clock_times(column: Column) -> Array:
    cells, indices = np.unique(column.to_labels().to_pylist(), return_inverse=True)
    hours = np.empty(len(cells))
    for k, cell in enumerate(cells):
        if not (match := _CLOCK_TIME.fullmatch(cell)) or int(match[1]) > 24:
            column.reject_cell((indices == k).argmax(), "is not a time of day, such as 18:30.")
        hour = int(match[1]) % 12 + 12 * (match[4] in "pP") if match[4] else int(match[1])
        hours[k] = hour + int(match[2]) / 60 + float((match[3] or "0").replace(",", ".")) / 3600
    return hours[indices]
