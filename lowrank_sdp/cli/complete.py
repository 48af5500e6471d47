"""Fill the gaps of a matrix from a matrix of low rank. The output is FILE without
its gaps, except that a column with no value at all stays empty.

FILE has the matrix as it is, with empty cells, NA or NaN where values are
missing; text and id columns are labels. With --long it lists entries, one a
row: a row's label, a column's label, and the value, which is empty for an entry to
predict.

    lowrank-sdp complete ratings.csv -o filled.csv --figure filled.png
"""

import argparse
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.apps.atomic_norm import LowRankImputer
from lowrank_sdp.arrays import Array
from lowrank_sdp.cli.files import add_file_arguments, open_figure
from lowrank_sdp.cli.labels import factorize_labels
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.reading import is_index, load_input_table, select_columns
from lowrank_sdp.cli.samples import Samples, add_sample_options, load_samples
from lowrank_sdp.cli.summary import get_fitted_attributes
from lowrank_sdp.io.tables import Column, format_column_names, is_npy, write_columns

_MAX_PLOTTED_SIZE = 300  # in rows and in columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, "a table or .npy", "the filled table", "the matrix before and after")
    parser.add_argument("--long", action="store_true", help="FILE lists (row, column, value)")
    add_sample_options(parser)
    add_parameters(
        parser,
        LowRankImputer,
        alpha=(float, "the penalty (default: from held-out entries)"),
        refit=(bool, "refit without shrinkage if that lowers the held-out error"),
        center=(bool, "subtract each column's mean first"),
        offsets=(bool, "center with shrunk row and column offsets (default: by held-out entries)"),
        fill_empty_columns=(bool, "give a column with no value the mean of the other columns"),
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    model = LowRankImputer(**get_parameters(options))
    corner, counts = (_fill_entries if options.long else _fill_matrix)(model, options)
    if not counts["filled"] + counts["unfilled"]:
        warnings.warn("No value is missing. A list of entries needs --long.", stacklevel=2)
    if options.figure:
        from lowrank_sdp.plotting.matrices import plot_completion

        with _ignore_empty_warnings():
            fitted = model.predict_entries(*np.indices(corner.shape).reshape(2, -1))
        with open_figure(options.figure, 2, (10, 4.5)) as axes:
            plot_completion(corner, fitted.reshape(corner.shape), axes)
    summary = get_fitted_attributes(model, "status", "objective", "bound", "gap", "alpha")
    summary |= {"rank": len(model.singular_values_), "offsets": model.row_offsets_.any()}
    return summary | counts


@contextmanager
def _ignore_empty_warnings() -> Iterator[None]:
    """The imputer names empty columns by index; this command names them by the file's labels."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Columns with no known entry")
        yield


def _warn_of_empty_columns(names: Sequence[Any]) -> None:
    if len(names):
        warnings.warn(
            f"Nothing is known of {format_column_names(names)}, so it stays empty. With "
            "--fill-empty-columns it takes the mean of the other columns.",
            stacklevel=2,
        )


def _count_filled(before: Array, after: Array) -> dict[str, Any]:
    unfilled = np.isnan(after).sum()
    return {"filled": np.isnan(before).sum() - unfilled, "unfilled": unfilled}


def _fill_matrix(
    model: LowRankImputer, options: argparse.Namespace
) -> tuple[Array, dict[str, Any]]:
    """Fit and save. Returns the corner of the given matrix to draw, and the summary's counts."""
    samples = load_samples(options, allow_missing=True)
    samples = samples if options.columns else _add_blank_columns(samples)
    X = samples.values
    if (
        samples.features
        and not options.columns
        and _is_long_format(samples.features[0].origin.columns)
    ):
        raise ValueError(
            f"{options.file} looks like a list of (row, column, value). Give --long, or name the "
            "matrix's columns with --columns."
        )
    if (
        samples.features
        and not samples.labels
        and (line := samples.features[0].origin.find_first_skipped_line())
    ):
        warnings.warn(f"Line {line} is left out, so the rows below it move up.", stacklevel=2)
    with _ignore_empty_warnings():
        filled = model.fit_transform(X)
    names: Sequence[Any] = samples.features or [f"column {j + 1}" for j in range(X.shape[1])]
    _warn_of_empty_columns([names[j] for j in np.flatnonzero(np.isnan(model.mean_)).tolist()])
    if options.output and not samples.features:
        write_columns([("", column) for column in filled.T], options.output)
    elif options.output:
        _save_columns(dict(zip(samples.features, filled.T, strict=True)), options.output)
    return X[:_MAX_PLOTTED_SIZE, :_MAX_PLOTTED_SIZE], _count_filled(X, filled) | samples.summary()


def _add_blank_columns(samples: Samples) -> Samples:
    """A column of missing values is read as text, but here it is a feature with no known entry."""
    if not (blank := [column for column in samples.labels if _is_blank(column)]):
        return samples
    features = sorted([*samples.features, *blank], key=lambda column: column.position)
    values = np.full((len(samples.values), len(features)), np.nan)
    values[:, [column not in blank for column in features]] = samples.values
    return Samples(values, features, [column for column in samples.labels if column not in blank])


def _is_blank(column: Column) -> bool:
    try:
        return bool(np.isnan(column.to_numbers(allow_missing=True)).all())
    except ValueError:  # it holds text
        return False


def _is_long_format(columns: Sequence[Column]) -> bool:
    """Whether two columns of labels repeat, but never as a pair, beside one or two of values."""
    columns = columns[1:] if not columns[0].name and columns[-1].name else columns  # an index
    keys = columns[:2]
    if len(columns) not in (3, 4) or any(c.is_numeric and (c.values % 1).any() for c in keys):
        return False
    i, j = (column.to_labels().to_pylist() for column in keys)
    return max(len(set(i)), len(set(j))) < len(i) == len(set(zip(i, j, strict=True)))


def _fill_entries(
    model: LowRankImputer, options: argparse.Namespace
) -> tuple[Array, dict[str, Any]]:
    """As `_fill_matrix`, for a table of (row, column, value)."""
    table = load_input_table(options)
    has_index = len(table.columns) > 3 and is_index(table.columns[0], table)
    if len(columns := select_columns(table, options.columns) or table.columns[has_index:]) != 3:
        raise ValueError("--long needs three columns. Name them as in --columns ROW,COLUMN,VALUE.")
    rows, (i,) = factorize_labels(columns[:1])
    features, (j,) = factorize_labels(columns[1:2])
    values = columns[2].to_numbers(allow_missing=True).copy()
    is_missing = np.isnan(values)
    known = np.flatnonzero(~is_missing)
    first_indices = np.unique((i * len(features) + j)[known], return_index=True)[1]
    if len(repeats := np.delete(known, first_indices)):
        columns[2].reject_cell(repeats[0], "is the second value for its row and column.")
    model.fit(sp.coo_array((values[known], (i[known], j[known])), (len(rows), len(features))))
    corner = np.full(np.minimum([len(rows), len(features)], _MAX_PLOTTED_SIZE), np.nan)
    is_plotted = ~is_missing & (np.maximum(i, j) < _MAX_PLOTTED_SIZE)
    corner[i[is_plotted], j[is_plotted]] = values[is_plotted]
    counts = {"filled": 0, "unfilled": 0}
    if is_missing.any():
        with _ignore_empty_warnings():
            predicted = model.predict_entries(i[is_missing], j[is_missing])
        _warn_of_empty_columns(features[np.unique(j[is_missing][np.isnan(predicted)])].tolist())
        counts = _count_filled(values[is_missing], predicted)
        values[is_missing] = predicted
    if options.output:
        _save_columns({columns[2]: values}, options.output)
    return corner, counts | {"rows": len(rows), "features": len(features)}


def _save_columns(filled: dict[Column, Array], path: str) -> None:
    """Write all input columns in order, or only the filled columns to an .npy file."""
    columns = filled if is_npy(path) else next(iter(filled)).origin.columns
    if not is_npy(path):  # a column that stays empty keeps its cells, such as NA
        filled = {c: values for c, values in filled.items() if not np.isnan(values).all()}
    write_columns([(c.name, filled[c] if c in filled else c.to_labels()) for c in columns], path)
