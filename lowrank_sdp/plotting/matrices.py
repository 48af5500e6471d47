"""Matrices as images: a completed one, and a large graph's weights."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp
from matplotlib.axes import Axes

from lowrank_sdp.apps.maxcut import Cut
from lowrank_sdp.arrays import Array, Sparse

_BINS = 40


def plot_completion(given: Array, fitted: Array, axes: Sequence[Axes]) -> Sequence[Axes]:
    """A matrix with its gaps in white, and with them filled. Each column has its own scale."""
    filled = np.where(np.isnan(given), fitted, given)
    # A column with no known entry is NaN throughout, and stays white.
    mean, spread = filled.mean(axis=0), np.where(np.ptp(filled, axis=0), filled.std(axis=0), 1)
    for ax, matrix, title in zip(axes, (given, filled), ("As given", "Filled"), strict=True):
        image = ax.imshow(
            (matrix - mean) / spread, aspect="auto", interpolation="nearest", vmin=-3, vmax=3
        )
        ax.set(title=title, xlabel="column", ylabel="row")
    ax.figure.colorbar(image, ax=axes, label="standard deviations from the column's mean")
    return axes


def plot_sides(weights: Sparse, cut: Cut, ax: Axes) -> Axes:
    """The weights, with nodes sorted by side. Those off the diagonal blocks make the cut."""
    n, edges, boundary = len(cut.side), sp.coo_array(weights), cut.side.sum()
    # In no order within a side, so that the picture shows the cut and not the numbering.
    place = np.lexsort((np.random.default_rng(0).random(n), ~cut.side)).argsort()
    bounds = np.unique(
        np.r_[np.linspace(0, boundary, _BINS // 2), np.linspace(boundary, n, _BINS // 2)]
    )
    totals = np.histogram2d(place[edges.row], place[edges.col], [bounds] * 2, weights=edges.data)[0]
    totals += totals.T
    largest = np.abs(totals).max()
    mesh = ax.pcolormesh(bounds, bounds, totals, cmap="RdBu_r", vmin=-largest, vmax=largest)
    ax.figure.colorbar(mesh, ax=ax, label="weight between the nodes of a cell", shrink=0.7)
    ax.axhline(boundary, color="k", linewidth=0.8)
    ax.axvline(boundary, color="k", linewidth=0.8)
    ax.set(title=f"Cut of weight {cut.value:g}; no cut exceeds {cut.bound:.5g}", aspect="equal")
    ax.set(xlabel="nodes, by side", ylabel="nodes, by side", ylim=(n, 0))
    return ax
