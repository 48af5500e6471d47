"""Partition a graph's nodes in two to maximize the weight of the edges between
the sides, and compute an upper bound on every cut.

FILE has one edge per row: two node labels and an optional weight. A
Gset file, whose first line counts the nodes and edges, is read too, and so is
a square matrix of weights.

    lowrank-sdp maxcut G11.txt -o sides.csv --figure cut.png
"""

import argparse
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.apps.maxcut import Cut, max_cut
from lowrank_sdp.arrays import Sparse
from lowrank_sdp.cli.edges import Edges, read_edges
from lowrank_sdp.cli.files import add_file_arguments, open_figure
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.cli.reading import add_columns_option, add_format_options, load_input_table
from lowrank_sdp.io.tables import Table, write_columns
from lowrank_sdp.memory import require_memory

_BYTES_PER_NODE = 1000  # a few thin factors
_MAX_DRAWN_NODES = 300  # a drawing of a larger graph is illegible


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, "edges, or a matrix", "each node's side, 0 or 1", "the cut")
    add_columns_option(parser, "--columns", purpose="the two nodes and any weight, in that order")
    add_format_options(parser)
    add_parameters(parser, max_cut)


def run(options: argparse.Namespace) -> dict[str, Any]:
    table = load_input_table(options, min_columns=2, may_have_counts=True)
    edges = read_edges(table, options, [("weight", "w")], required=0)
    if table.counts:
        edges = _apply_declared_counts(edges, table, *table.counts)
    elif options.header == "auto" and not table.has_header:
        _reject_ambiguous_counts(edges, table)
    weights = _build_weight_matrix(edges)
    cut = max_cut(weights, **get_parameters(options))
    if options.output:
        write_columns([("node", edges.nodes), ("side", (~cut.side).astype(int))], options.output)
    if options.figure:
        _draw_cut(weights, replace(cut, nodes=edges.nodes.tolist()), options.figure)
    return {
        "cut": cut.value,
        "bound": cut.bound,
        **{name: getattr(cut.solution, name) for name in ("bound_kind", "status", "rank")},
        "nodes": len(edges.nodes),
        "edges": sp.triu(abs(weights) + abs(weights.T), 1).count_nonzero(),
        "columns": [str(column) for column in edges.columns],
    }


def _apply_declared_counts(edges: Edges, table: Table, node_count: int, edge_count: int) -> Edges:
    """Validate the counts and add isolated nodes. Numbering starts at 1, or at 0 if it occurs."""
    declared = f"{table.origin.path} declares {node_count} nodes and {edge_count} edges"
    if edge_count != len(table):
        raise ValueError(f"{declared} on its first line, but lists {len(table)} edges.")
    first_node = int(edges.nodes[0] != 0)
    if (
        edges.nodes.dtype == object
        or edges.nodes[0] < 0
        or edges.nodes[-1] >= first_node + node_count
    ):
        raise ValueError(
            f"{declared}, but its nodes go from {edges.nodes[0]} to {edges.nodes[-1]}."
        )
    require_memory(_BYTES_PER_NODE * node_count, f"{declared}, which")
    i, j = edges.nodes[edges.i] - first_node, edges.nodes[edges.j] - first_node
    return edges._replace(nodes=np.arange(node_count) + first_node, i=i, j=j)


def _reject_ambiguous_counts(edges: Edges, table: Table) -> None:
    """Without weights, a first line with the node and edge counts also parses as an edge."""
    if edges.values or edges.nodes.dtype == object or len(table) < 2:
        return
    node_count, edge_count = edges.nodes[[edges.i[0], edges.j[0]]]
    if edge_count == len(table) - 1 and node_count >= edges.nodes[max(*edges.i[1:], *edges.j[1:])]:
        line = table.origin.lines[0]
        raise ValueError(
            f"{table.origin.format_location(0)}: {node_count} {edge_count} could count the "
            f"nodes and edges, or be an edge. Give --header {line} or --header none."
        )


def _build_weight_matrix(edges: Edges) -> Sparse:
    """Sum the weights of repeated edges, unless every edge is listed in both directions."""
    values = edges.values[0] if edges.values else np.ones(len(edges.i))
    directed = sp.csr_array((values, (edges.i, edges.j)), (len(edges.nodes),) * 2)
    if not edges.columns or not (directed != directed.T).nnz:
        return directed
    weights = sp.triu(directed, 1, "csr") + sp.triu(directed.T, 1, "csr")
    if repeat_count := np.count_nonzero(values[edges.i != edges.j]) - weights.count_nonzero():
        warnings.warn(f"Rows that repeat an edge ({repeat_count}) add to its weight.", stacklevel=2)
    return weights


def _draw_cut(weights: Sparse, cut: Cut, path: str) -> None:
    import networkx as nx

    from lowrank_sdp.plotting.matrices import plot_sides
    from lowrank_sdp.plotting.maxcut import plot_cut

    adjacency = abs(weights) + abs(weights.T) > 0
    with open_figure(path, size=(6, 6)) as ax:
        if len(cut.side) > _MAX_DRAWN_NODES:
            plot_sides(weights, cut, ax)
        else:
            pairs = (
                (cut.nodes[i], cut.nodes[j]) for i, j in zip(*adjacency.nonzero(), strict=True)
            )
            plot_cut(nx.Graph(pairs), cut, ax=ax)
