"""Figures that compare how projections serve groups."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from lowrank_sdp.apps.fair_pca import FairPCA


def plot_group_losses(
    reports: Mapping[str, pd.DataFrame], column: str = "loss", ax: Axes | None = None
) -> Axes:
    """Bars for each group, one for each named `group_report`."""
    ax = ax or plt.subplots(layout="constrained")[1]
    table = pd.DataFrame({name: report[column] for name, report in reports.items()})
    # A dollar sign in a label is text, not mathematics.
    table.index = [str(label).replace("$", r"\$") for label in table.index]
    is_crowded = sum(map(len, table.index)) > 40
    table.plot.bar(ax=ax, rot=90 if is_crowded else 0, width=0.8)
    ax.margins(y=0.2)  # room for the legend
    ax.legend(loc="upper center", ncols=len(reports))
    ax.set(xlabel="group", ylabel=f"{column} per sample")
    return ax


def plot_objective_by_rank(
    models: list[FairPCA], others: Mapping[str, list[float]] | None = None, ax: Axes | None = None
) -> Axes:
    """The objective and bound of fitted ``models``, after any ``others`` at the same ranks."""
    ax = ax or plt.subplots(layout="constrained")[1]
    ranks = [model.n_components for model in models]
    for name, values in {**(others or {}), "Fair PCA": [m.objective_ for m in models]}.items():
        ax.plot(ranks, values, "o-", markersize=4, label=name)
    ax.plot(ranks, [model.bound_ for model in models], "k--", linewidth=1, label="bound")
    ax.set(xlabel="components", ylabel="objective")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend()
    return ax
