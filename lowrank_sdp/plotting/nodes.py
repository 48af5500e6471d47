"""What the pictures of graphs share."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

_MOST_NAMED = 40


def name_nodes(ax: Axes, positions: Mapping[Any, Any]) -> None:
    """Each node's label beside it, as plain text, if they are few enough to read."""
    if len(positions) <= _MOST_NAMED:
        for node, xy in positions.items():
            ax.annotate(
                str(node), xy, (4, 4), textcoords="offset points", fontsize=8, parse_math=False
            )
