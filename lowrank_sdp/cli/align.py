"""Recover one signal from noisy copies, each with an unknown circular shift.

FILE has one copy per row. Text and id columns, and a first column that is named
unlike the rest, are labels; they are copied to the output. A .npy file may
have the shape (rows, channels, length).

    lowrank-sdp align copies.csv -o shifts.csv --signal signal.csv --figure aligned.png
"""

import argparse
from typing import Any

import numpy as np

from lowrank_sdp.apps.alignment import METHODS, MultireferenceAlignment
from lowrank_sdp.cli.files import TableFile, add_file_arguments, open_figure
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.reading import load_input_table
from lowrank_sdp.cli.samples import (
    Samples,
    add_sample_options,
    load_samples,
    name_columns,
    split_samples,
)
from lowrank_sdp.cli.summary import get_fitted_attributes
from lowrank_sdp.io.tables import Column, Table, is_npy, write_columns


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, "a table or .npy", "each row's shift", "the rows before and after")
    add = parser.add_argument
    add("--signal", type=TableFile, metavar="TABLE", help="save the signal, one sample per row")
    add("--aligned", type=TableFile, metavar="TABLE", help="save the aligned rows")
    add("--only", metavar="LABEL", help="align only the rows that have this label")
    add_sample_options(parser)
    add_parameters(
        parser,
        MultireferenceAlignment,
        method=(METHODS, "auto estimates the signal best; sdp proves the shifts optimal"),
        max_shift=(float, "the maximum absolute shift, in samples"),
        fractional=(bool, "allow non-integer shifts"),
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    samples = _load_rows(options)
    Y = samples.values
    model = MultireferenceAlignment(**get_parameters(options)).fit(Y)
    if options.output:
        noise = model.row_noise_
        columns = {"shift": model.shifts_, "amplitude": model.amplitudes_}
        columns |= {"noise": noise} if noise.ndim == 1 else name_columns("noise", noise)
        samples.save(options.output, columns | get_fitted_attributes(model, "inlier_probability"))
    if options.signal:
        signal = model.signal_
        channels = name_columns("channel", signal.T) if Y.ndim == 3 else {"signal": signal}
        write_columns(list(channels.items()), options.signal)
    if options.aligned:
        samples.save(options.aligned, name_columns("t", model.transform(Y).reshape(len(Y), -1)))
    if options.figure:
        from lowrank_sdp.plotting.alignment import plot_rows

        with open_figure(options.figure, 2, (10, 3.6)) as (before, after):
            after.sharey(before)
            plot_rows(Y, ax=before).set_title("As given")
            plot_rows(model.transform(Y), model.signal_, ax=after).set_title("Aligned")
    certificate_attributes = ("bound", "certified") if options.method == "sdp" else ()
    return (
        get_fitted_attributes(model, "objective", *certificate_attributes, "noise_level", "p_value")
        | samples.summary()
    )


def _load_rows(options: argparse.Namespace) -> Samples:
    if is_npy(options.file) and options.only is None:
        return load_samples(options)
    table = load_input_table(options)
    samples = split_samples(
        table, options, [] if options.columns else _find_columns_outside_series(table)
    )
    first, last = samples.features[0].position, samples.features[-1].position
    for column in samples.labels if not options.columns else ():
        if first < column.position < last and not (column.is_numeric or options.labels):
            column.reject_cell(
                0, "begins a column of no numbers within the signal. Give --columns."
            )
    if options.only is None:
        return samples
    matches = [
        np.array(column.to_labels().to_pylist()) == options.only for column in samples.labels
    ]
    if not np.any(matches):
        raise ValueError(f"No row of {options.file} has the label {options.only!r}.")
    return samples.take(np.flatnonzero(next(match for match in matches if match.any())))


def _find_columns_outside_series(table: Table) -> list[Column]:
    """The columns outside a numbered series such as t0, t1, t2, if most columns are in one."""
    stems = [column.key.rstrip("0123456789.-") for column in table.columns]
    series_stem = stems[len(stems) // 2]
    if stems.count(series_stem) < max(3, len(stems) / 2):
        return []
    return [
        column for column, stem in zip(table.columns, stems, strict=True) if stem != series_stem
    ]
