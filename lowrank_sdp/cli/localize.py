"""Find the positions of nodes from noisy distances between some pairs of them.

FILE has one reading per row: two nodes, with any labels, their distance, and
perhaps a weight. A pair may have many readings; negative ones count as failed.
A square matrix, empty where nothing was measured, is read too. Without anchors,
rows of a node and its x, y and perhaps z, the map may be translated, rotated or
reflected.

    lowrank-sdp localize ranges.csv --anchors anchors.csv -o positions.csv --figure map.png
"""

import argparse
from typing import Any

import numpy as np
import pandas as pd

from lowrank_sdp.apps.localization import SensorLocalization
from lowrank_sdp.arrays import Array
from lowrank_sdp.cli.edges import Edges, read_edges
from lowrank_sdp.cli.files import InputFile, TableFile, add_file_arguments, open_figure
from lowrank_sdp.cli.labels import factorize_labels
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.reading import (
    add_columns_option,
    add_format_options,
    is_index,
    load_input_table,
    load_secondary_table,
)
from lowrank_sdp.io.tables import Column, Table, format_column_names, write_columns, write_table

_COLUMN_ALIASES = [("distance", "dist", "range", "length", "d"), ("weight",)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, "readings, or a matrix", "each node's position", "the map")
    add = parser.add_argument
    add("--edges", type=TableFile, metavar="TABLE", help="save each pair's fit, and the outliers")
    add("--anchors", type=InputFile, metavar="TABLE", help="nodes whose positions are known")
    add("--drop-negative", action="store_true", help="omit negative readings from the report too")
    purpose = "the two nodes, the distance and any weight, in that order"
    add_columns_option(parser, "--columns", purpose=purpose)
    add_format_options(parser)
    add_parameters(
        parser,
        SensorLocalization,
        n_components=(int, "the dimension: 1, 2 or 3"),
        method=(["auto", "laplacian", "exact"], "the last two are the SDPs of Weinberger et al."),
        n_eigenvectors=(int, "the size of the Laplacian basis"),
        noise=(["auto", "additive", "proportional"], "whether errors grow with distance"),
        robust=(bool, "look for outliers"),
        range_scale=(range_scale, "the ratio of readings to true distances, or auto"),
    )


def range_scale(text: str) -> str | float:
    """argparse prints this function's name when it rejects a value."""
    return text if text == "auto" else float(text)


def run(options: argparse.Namespace) -> dict[str, Any]:
    if options.figure and options.n_components == 1:
        raise ValueError("A map needs --n-components of at least 2.")
    edges = read_edges(load_input_table(options), options, _COLUMN_ALIASES, required=1)
    readings = _build_readings_table(edges, options)
    anchors = _read_anchors(options, edges.nodes) if options.anchors else None
    model = SensorLocalization(**get_parameters(options)).fit(readings, anchors=anchors)
    if options.output:
        axes = zip("xyz", model.embedding_.T, strict=False)
        flags = [("ambiguous", model.ambiguous_), ("part", model.component_labels_)]
        write_columns([("node", model.nodes_.to_numpy()), *axes, *flags], options.output)
    if options.edges:
        write_table(model.edges_, options.edges)
    if options.figure:
        from lowrank_sdp.plotting.localization import plot_network

        with open_figure(options.figure, size=(6, 6)) as ax:
            plot_network(model, ax=ax)
    residuals = model.range_scale_ * model.edges_["fitted"] - model.edges_["distance"]
    return {
        "nodes": len(model.nodes_),
        "pairs": len(model.edges_),
        "dropped_readings": len(edges.i) - len(readings),
        "failed_readings": model.edges_["failed_count"].sum(),
        "outliers": model.edges_["outlier"].sum(),
        "range_scale": model.range_scale_,
        "median_residual": residuals.abs().median(),
        "converged": model.converged_,
        "connected_parts": model.n_connected_components_,
        "columns": [str(column) for column in edges.columns],
    }


def _build_readings_table(edges: Edges, options: argparse.Namespace) -> pd.DataFrame:
    """The readings, indexed by line number so that error messages cite the line."""
    distance, ends = edges.values[0], {"i": edges.nodes[edges.i], "j": edges.nodes[edges.j]}
    lines = edges.columns[0].origin.lines if edges.columns else edges.i + 1
    readings = pd.DataFrame(
        ends | dict(zip(["distance", "weight"], edges.values, strict=False)), lines
    )
    if not edges.columns and not distance.all():
        raise ValueError(
            f"{options.file}, row {lines[np.argmax(distance == 0)]}: in a matrix, a zero may be a "
            "distance or a missing reading. Leave missing ones empty, or list the readings."
        )
    return readings[distance >= 0] if options.drop_negative else readings


def _read_anchors(options: argparse.Namespace, nodes: Array) -> pd.DataFrame:
    table = load_secondary_table(options.anchors, options)
    if len(columns := _find_anchor_columns(table)) != 1 + options.n_components:
        raise ValueError(
            f"{options.anchors} has the columns {format_column_names(table.columns)}. It needs "
            f"a node and {options.n_components} coordinates, or another --n-components."
        )
    node, *axes = columns
    labels, (label_indices,) = factorize_labels([node])
    label_by_name = {str(label): label for label in nodes.tolist()}
    names = [str(label) for label in labels[label_indices]]
    if unknown_rows := [row for row, name in enumerate(names) if name not in label_by_name]:
        node.reject_cell(unknown_rows[0], f"is not a node of {options.file}.")
    coordinates = {axis: column.to_numbers() for axis, column in zip("xyz", axes, strict=False)}
    return pd.DataFrame(coordinates, [label_by_name[name] for name in names])


def _find_anchor_columns(table: Table) -> list[Column]:
    """The node, then the coordinates: by name, or else in their order."""
    axes = [column for axis in "xyz" if (column := table.find_first(axis, f"{axis}_m"))]
    remaining = [column for column in table.columns if column not in axes]
    if not remaining:
        return []
    has_index = len(remaining) > 1 and not remaining[0].name and is_index(remaining[0], table)
    node = (
        table.find_first("node", "id", "name", "label", "anchor")
        or remaining[has_index and bool(axes)]
    )
    others = [c for c in remaining if c is not node and c.is_numeric and not is_index(c, table)]
    return [node, *(axes or others)]
