"""Find the frequencies and amplitudes of the sinusoids in a series, without a grid.

FILE has one sample a row: its time and its value, or the value alone if the
times are even. Times may be uneven, or dates, which count in days; the hour
or the time of day may have its own column. An empty value is a missing
sample. Complex values take two columns, real and imag. The model is the sum
of c exp(2 pi i f t), so a real A cos(2 pi f t) gives two lines, at f and -f,
of amplitude A/2.

    lowrank-sdp line-spectrum tide.csv -o lines.csv --figure spectrum.png
"""

import argparse
import re
import warnings
from typing import Any

import numpy as np

from lowrank_sdp.apps.atomic_norm import LineSpectrum
from lowrank_sdp.arrays import Array
from lowrank_sdp.cli.files import add_file_arguments, open_figure
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.reading import (
    add_columns_option,
    add_format_options,
    is_index,
    load_input_table,
    select_columns,
)
from lowrank_sdp.cli.summary import get_fitted_attributes, make_records
from lowrank_sdp.cli.time_columns import (
    add_time_of_day,
    find_date_columns,
    has_repeats,
    is_clock_time,
    read_time_columns,
)
from lowrank_sdp.cli.times import read_times
from lowrank_sdp.io.tables import Column, Table, format_column_names, write_columns
from lowrank_sdp.parameters import positive

_TIME_NAMES = ("t", "time", "times", "timestamp", "date", "datetime")
_MIN_DISTINCT_FRACTION = 0.75  # of the rows; with fewer distinct times, a column may be missing
_DATE_PATTERN = re.compile(
    r"(?i)^(\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\W+\d)"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, "a table or .npy", "the lines", "the data, the fit and the lines")
    add = parser.add_mutually_exclusive_group().add_argument
    purpose = "the times, or their parts as in date,hour (default: so named, or the first of two)"
    add("--time", metavar="COLUMN", help=purpose)
    add("--step", type=float, help="the time between rows, in place of any times in FILE")
    purpose = "as in %%d/%%m/%%Y, where the dates do not show it; none for plain numbers"
    parser.add_argument("--date-format", metavar="FORMAT", help=purpose)
    add_columns_option(parser, "--columns", purpose="the values, or their real and imaginary parts")
    add_format_options(parser)
    add_parameters(
        parser,
        LineSpectrum,
        alpha=(float, "the penalty (default: from the noise)"),
        refit=(bool, "keep only the significant lines, and refit them without penalty"),
        max_frequency=(float, "in cycles per unit of time (default: what the times support)"),
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    table = load_input_table(options)
    values: list[Column] = []
    if len(table) == 1 and not (table.has_header or options.columns or options.time):
        time_columns, y = list[Column](), _read_row_vector(table)
    else:
        time_columns, values = _select_columns(table, options)
        y = values[0].to_numbers(allow_missing=True)
        y = y + 1j * values[1].to_numbers(allow_missing=True) if values[1:] else y
    if time_columns:
        t, unit = read_time_columns(time_columns, options.date_format)
        if not options.time:
            _require_complete_times(
                t, time_columns, _find_unused_columns(table, [*time_columns, *values])
            )
    else:
        t = _validate_step(table, options.step) * np.arange(len(y))
        unit = "unit of time" if options.step else "row"
    is_known = ~np.isnan(y)
    model = LineSpectrum(**get_parameters(options)).fit(t[is_known, None], y[is_known])
    c = model.amplitudes_
    lines = {"frequency": model.frequencies_, "amplitude": np.abs(c), "phase": np.angle(c)}
    if options.output:
        write_columns(list(lines.items()), options.output)
    if options.figure:
        from lowrank_sdp.plotting.atomic_norm import plot_fit, plot_lines

        with open_figure(options.figure, 2, (12, 4.5)) as (fit_ax, lines_ax):
            plot_fit(model, t[is_known], y[is_known], fit_ax, unit)
            fit_ax.set_ylabel(str(values[0]) if values else "value", parse_math=False)
            plot_lines(model, ax=lines_ax).set_xlabel(f"frequency (cycles per {unit})")
    return {
        **get_fitted_attributes(model, "status", "objective", "bound", "gap", "alpha", "noise"),
        "samples": is_known.sum(),
        "columns": [str(column) for column in (*time_columns, *values)],
        "cycles_per": unit,
        "max_frequency": model.max_frequency_,
        "lines": make_records(
            {name: column[np.argsort(-abs(c), kind="stable")] for name, column in lines.items()}
        ),
    }


def _read_row_vector(table: Table) -> Array:
    """Read a series saved as one row, as MATLAB does. An empty cell is a missing sample."""
    y = np.full(table.columns[-1].position, np.nan)
    for column in table.columns:
        y[column.position - 1] = column.to_numbers(allow_missing=True)[0]
    return y


def _select_columns(table: Table, options: argparse.Namespace) -> tuple[list[Column], list[Column]]:
    """The columns of the times, if there are any, and those of the values."""
    real = table.find_first("real", "re")
    imag = table.find_first("imag", "im", "imaginary")
    values = select_columns(table, options.columns) or ([real, imag] if real and imag else [])
    time_columns = _find_named_times(table, values, options)
    remaining = [c for c in table.columns if not (c in time_columns or c in values or c.is_empty)]
    if not values:
        numeric = [c for c in remaining if c.is_numeric and not is_index(c, table)]
        is_unambiguous = len(numeric) == 1 or (
            len(numeric) == 2 and not (time_columns or options.step)
        )
        values = numeric[-1:] if is_unambiguous else []
        remaining = [column for column in remaining if column not in values]
    if len(values) not in (1, 2):
        raise ValueError(
            f"{options.file} has the columns {format_column_names(table.columns)}. Name the "
            "values with --columns, and the times with --time."
        )
    if options.step is not None:
        if time_columns:
            warnings.warn(
                f"--step overrides the times in {format_column_names(time_columns)}.", stacklevel=1
            )
        return [], values
    return time_columns or _find_unnamed_times(remaining, values, table, options), values


def _find_named_times(
    table: Table, values: list[Column], options: argparse.Namespace
) -> list[Column]:
    if options.time:
        return [column for column in select_columns(table, [options.time]) if column not in values]
    named, dates = table.find_first(*_TIME_NAMES), find_date_columns(table, values)
    time_columns = [named] if named and named not in values else []
    if (
        options.step is not None
        or not dates
        or (time_columns and _is_complete(time_columns[0], dates, options))
    ):
        return time_columns
    return add_time_of_day(dates, table, values, options.date_format)


def _is_complete(column: Column, dates: list[Column], options: argparse.Namespace) -> bool:
    """Whether a column with a time-like name is a full time, and not only a time of day."""
    if column in dates or is_clock_time(column):
        return False
    times, unit = read_times(column, options.date_format)
    return unit == "day" or (not has_repeats(times) and _is_monotonic(times))


def _is_monotonic(times: Array) -> bool:
    steps = np.diff(times)
    return bool((steps > 0).all() or (steps < 0).all())


def _find_unused_columns(table: Table, used: list[Column]) -> list[Column]:
    return [c for c in table.columns if not (c in used or c.is_empty or is_index(c, table))]


def _require_complete_times(t: Array, time_columns: list[Column], unused: list[Column]) -> None:
    """Times that mostly repeat may lack a part that another column holds."""
    if unused and (count := len(np.unique(t))) < _MIN_DISTINCT_FRACTION * len(t):
        path = time_columns[0].origin.path
        names = ",".join(column.name or str(column.position) for column in time_columns)
        raise ValueError(
            f"{path}: {len(t)} rows have only {count} distinct times in {names}. "
            f"If one of {format_column_names(unused)} holds the hour, give --time "
            f"{names},COLUMN. If the rows of one time are replicates, give --time {names}."
        )


def _find_unnamed_times(
    remaining: list[Column], values: list[Column], table: Table, options: argparse.Namespace
) -> list[Column]:
    """An index column is the last resort; it still shows where rows were dropped."""
    time_like = [
        c for c in remaining if c.is_numeric or _DATE_PATTERN.search(c.to_labels()[0].as_py())
    ]
    candidates = [column for column in time_like if not is_index(column, table)] or time_like
    if not candidates:
        return []
    time_columns = add_time_of_day(candidates[:1], table, values, options.date_format)
    is_ambiguous = any(column not in time_columns for column in candidates)
    if is_ambiguous or not _is_monotonic(read_time_columns(time_columns, options.date_format)[0]):
        raise ValueError(
            f"{table.origin.path}: is {candidates[0]} the time? Name the times with --time, or "
            "give --step if the rows are evenly spaced."
        )
    return time_columns


def _validate_step(table: Table, step: float | None) -> float:
    if step is not None:
        positive("--step", step)
    if line := table.origin.find_first_skipped_line():
        raise ValueError(
            f"{table.origin.path}, line {line} has no value. Write "
            "NaN there if a sample is missing, and delete the line if not."
        )
    return step or 1.0
