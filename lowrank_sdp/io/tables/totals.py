"""Rows that summarize the data: totals and means."""

import re
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow.compute as pc

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.tables.column import Column

_TOTAL = r"(sub|grand )?totals?|total(e|es)|totaal|summe|gesamt|somme|summa?|итого|合计|合計"
_SUM_OR_MEAN = re.compile(rf"({_TOTAL}|sum|mean|average|avg|mittelwert|moyenne):?", re.IGNORECASE)
#: Max and SD are also names, so these count only below a sum or a mean.
_STATISTIC = re.compile(r"(median|std|stdev|sd|min|max|count|n):?", re.IGNORECASE)
_MAX_SUMMARY_ROWS, _SAMPLE_COLUMNS = 8, 20
_ADVICE = "Give --footer N to skip the last N rows, or --footer 0 to keep them all."


def count_data_rows(columns: Sequence[Column]) -> int:
    """The number of rows above any labelled sum or mean. Raises if a row is ambiguous."""
    first, row_count = columns[0], len(columns[0].origin.lines)
    data_count = row_count
    if first.parsed is None:
        for row in range(row_count - 1, 0, -1)[:_MAX_SUMMARY_ROWS]:
            label = first.cells[row].as_py()
            if _SUM_OR_MEAN.fullmatch(label) and pc.index(first.cells, label).as_py() == row:
                data_count = row
            elif not _STATISTIC.fullmatch(label):
                break
        is_total = pc.match_substring_regex(first.cells[:data_count], f"(?i)^({_TOTAL}):?$")
        if (row := pc.index(is_total, True).as_py()) >= 0:
            first.reject_cell(
                row, "could be a total. Delete its row, or give --footer 0 to keep it."
            )
    series = (v for c in columns[:_SAMPLE_COLUMNS] if (v := _get_values(c)) is not None)
    if data_count == row_count:
        _reject_unlabelled_sum(first, series)
    elif any(_ends_in_summary(values[: data_count + 1]) for values in series):
        label = f"{first.origin.format_location(data_count)} ({first.cells[data_count].as_py()!r})"
        warnings.warn(f"{label} and any rows below it are skipped as a summary.", stacklevel=2)
    else:
        first.reject_cell(data_count, f"could be data, or a summary of it. {_ADVICE}")
    return data_count


@np.errstate(over="ignore", invalid="ignore")
def _reject_unlabelled_sum(first: Column, series: Iterable[Array]) -> None:
    sum_count = 0
    for values in (values for values in series if not np.isnan(values[-1])):
        terms = values[:-1][np.abs(values[:-1]) > 0]
        if not (len(terms) >= 3 and abs(terms.sum() - values[-1]) < 1e-4 * abs(values[-1])):
            return
        sum_count += 1
    if sum_count > 1 or (sum_count and not first.is_empty and not first.cells[-1].as_py()):
        first.reject_cell(-1, f"begins a row with the sums of the rows above. {_ADVICE}")


def _get_values(column: Column) -> Array | None:
    with suppress(ValueError):  # raised again if the column is used
        return column.values if column.is_numeric else None
    return None


@np.errstate(over="ignore", invalid="ignore")
def _ends_in_summary(values: Array) -> bool:
    """Whether the last value is the sum or the mean of the others, up to display rounding."""
    if not len(terms := values[:-1][np.isfinite(values[:-1])]):
        return False
    tolerance = 0.01 * abs(values[-1]) + 0.02 * np.abs(terms).mean()
    return bool(min(abs(values[-1] - terms.sum()), abs(values[-1] - terms.mean())) <= tolerance)
