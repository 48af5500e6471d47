"""The picture of a cut."""

from typing import Any

import matplotlib.pyplot as plt
import networkx as nx
from matplotlib.axes import Axes

from lowrank_sdp.apps.maxcut import Cut
from lowrank_sdp.plotting.nodes import name_nodes


def plot_cut(graph: Any, cut: Cut, positions: Any = None, ax: Axes | None = None) -> Axes:
    """Nodes coloured by side; the edges that are not cut are dashed."""
    ax = ax or plt.subplots()[1]
    positions = positions or nx.spring_layout(graph, seed=0)
    side = dict(zip(cut.nodes, cut.side, strict=True))
    for is_cut, colour, style in [(True, "0.3", "solid"), (False, "0.7", "dashed")]:
        edges = [(u, v) for u, v in graph.edges() if (side[u] != side[v]) == is_cut]
        nx.draw_networkx_edges(graph, positions, edges, edge_color=colour, style=style, ax=ax)
    colours = ["tab:blue" if side[node] else "tab:orange" for node in graph]
    nx.draw_networkx_nodes(graph, positions, node_color=colours, node_size=45, ax=ax)
    name_nodes(ax, {node: positions[node] for node in graph})
    ax.set(title=f"Cut of weight {cut.value:g}; no cut exceeds {cut.bound:.5g}", aspect="equal")
    ax.set_axis_off()
    return ax
