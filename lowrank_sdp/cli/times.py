"""Parsing of a time column: numbers, or dates in a single format."""

import re

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.tables import Column
from lowrank_sdp.linalg.quiet import ignored_warnings

#: The formats of dates without separators, such as 20240131, by length.
_COMPACT_DATE_FORMATS = {
    6: "%Y%m",
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
}
_CENTURIES = ("18", "19", "20")


def read_times(column: Column, date_format: str | None) -> tuple[Array, str]:
    """The times and their unit. Dates count in days from the first row's."""
    if date_format == "none":
        return _read_numbers(column), "unit of time"
    if date_format or not column.is_numeric:
        return read_dates(column, date_format), "day"
    first = column.to_labels()[0].as_py()
    if first.isdecimal() and first.startswith(_CENTURIES) and len(first) in _COMPACT_DATE_FORMATS:
        days = _parse_days(column, _COMPACT_DATE_FORMATS[len(first)])
        if not np.isnan(days).any():
            return days, "day"
    _reject_numeric_dates(column)
    return _read_numbers(column), "unit of time"


def _read_numbers(column: Column) -> Array:
    return column.to_integers() if column.is_integer else column.to_numbers()


def _reject_numeric_dates(column: Column) -> None:
    """Reject numbers such as 0945, 1000 or 2010.12, 2011.01 that are more regular as dates."""
    t = column.to_numbers()
    integer_part, fractional_part = np.divmod(t, 1)
    hours, minutes = np.divmod(t, 100)
    candidates = {
        "%H%M": (
            60 * hours + minutes,
            (fractional_part == 0) & (minutes < 60) & (t >= 0) & (t <= 2400),
        ),
        "%Y.%m": _count_months(integer_part, 100 * fractional_part),
        "%m.%Y": _count_months(10_000 * fractional_part, integer_part),
    }
    for format_string, (times, is_valid) in candidates.items():
        if is_valid.all() and _count_modal_step(times) > max(_count_modal_step(t), len(t) // 2):
            advice = f"Give --date-format {format_string}, or --date-format none for plain numbers."
            column.reject_cell(0, f"and the times below it could be dates. {advice}")


def _count_months(year: Array, month: Array) -> tuple[Array, Array]:
    """The number of months since year 0, and the mask of valid dates."""
    year, month = year.round(6), month.round(6)
    return 12 * year + month, np.isin(month, range(1, 13)) & np.isin(year, range(1000, 2200))


def _count_modal_step(times: Array) -> int:
    """The number of occurrences of the most frequent spacing."""
    return int(np.unique(np.diff(times).round(6), return_counts=True)[1].max(initial=0))


def read_dates(column: Column, date_format: str | None) -> Array:
    """Days from the first row's date."""
    days = _parse_days(column, date_format or "ISO8601")
    if not date_format and np.isnan(days[0]):
        candidates = [
            days,
            *(_parse_days(column, format_string) for format_string in _guess_formats(column)),
        ]
        days, *others = sorted(candidates, key=lambda candidate: np.isnan(candidate).sum())
        if any(np.isfinite(other).all() and (other != days).any() for other in others):
            advice = "Give --date-format, such as %d/%m/%Y or %m/%d/%Y."
            column.reject_cell(0, f"could have the day or the month first. {advice}")
    if np.isnan(days).any():
        advice = "Give --date-format, such as %d.%m.%y, or --step if the rows are evenly spaced."
        column.reject_cell(np.isnan(days).argmax(), f"is neither a number nor a date. {advice}")
    return days


def _guess_formats(column: Column) -> list[str]:
    """The formats of the first and the last cell, since May matches both %b and %B."""
    from pandas.tseries.api import guess_datetime_format

    end_cells = [column.to_labels()[row].as_py() for row in (0, -1)]
    with ignored_warnings():
        format_strings = {
            guess_datetime_format(cell, day_first)
            for cell in end_cells
            for day_first in (True, False)
        }
    # No locale with dots as separators puts the month first.
    return sorted(
        format_string
        for format_string in format_strings
        if format_string and not format_string.startswith("%m.%d")
    )


def _parse_days(column: Column, format_string: str) -> Array:
    """Days since the first cell. NaN where a cell does not match, and everywhere if the first."""
    import pandas as pd

    try:
        dates = pd.to_datetime(
            column.to_labels().to_pylist(), format=format_string, errors="coerce", utc=True
        )
    except re.error:
        raise ValueError(f"The format {format_string} has a field twice. Minutes are %M.") from None
    return ((dates - dates[:1].repeat(len(dates))) / pd.Timedelta(days=1)).to_numpy()
