"""Plots of sensor localization results."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection, LineCollection
from scipy.stats import chi2

from lowrank_sdp.apps.localization import SensorLocalization, align
from lowrank_sdp.plotting.nodes import name_nodes


def _compute_marker_size(count: int) -> float:
    return float(np.clip(4000 / count, 0.3, 16))


def plot_errors(estimate: Any, truth: Any, ax: Axes | None = None) -> Axes:
    """The estimate after rigid alignment, with a line from each node to its true position."""
    ax = ax or plt.subplots()[1]
    estimate, truth = align(estimate, truth)[:, :2], np.asarray(truth)[:, :2]
    lines = list(np.stack([estimate, truth], axis=1))
    ax.add_collection(LineCollection(lines, colors="tab:red", linewidths=0.4))
    x, y = estimate.T
    ax.scatter(x, y, s=_compute_marker_size(len(truth)), color="black", linewidths=0, zorder=3)
    ax.set_aspect("equal")
    return ax


def plot_network(
    model: SensorLocalization, coverage: float | None = 0.95, ax: Axes | None = None
) -> Axes:
    """The first two coordinates, with outliers, ambiguous nodes and ellipses of this coverage."""
    if model.n_components < 2:
        raise ValueError("A map needs n_components of at least 2.")
    ax = ax or plt.subplots()[1]
    points, edges = model.embedding_[:, :2], model.edges_
    lines = np.stack([points[model.nodes_.get_indexer(edges[end])] for end in "ij"], axis=1)
    is_outlier = edges["outlier"].to_numpy()
    for label, mask, color in [
        ("reading", ~is_outlier, "0.85"),
        ("outlier", is_outlier, "tab:red"),
    ]:
        if mask.any():
            ax.add_collection(
                LineCollection(list(lines[mask]), colors=color, linewidths=0.5, label=label)
            )
    x, y = points.T
    ax.scatter(x, y, s=_compute_marker_size(len(points)), color="black", linewidths=0, zorder=3)
    if model.ambiguous_.any():
        x, y = points[model.ambiguous_].T
        ax.scatter(x, y, s=30, color="tab:orange", marker="x", zorder=4, label="ambiguous")
    name_nodes(ax, dict(zip(model.nodes_, points, strict=True)))
    if coverage is not None:
        _add_ellipses(ax, points, model.covariances_[:, :2, :2], coverage)
    ax.set_aspect("equal")
    if len(edges):
        ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=3, frameon=False)
    return ax


def _add_ellipses(ax: Axes, centers: Any, covariances: Any, coverage: float) -> None:
    variances, axes = np.linalg.eigh(np.nan_to_num(covariances))
    widths, heights = 2 * np.sqrt(chi2.ppf(coverage, 2) * np.maximum(variances, 0)).T
    angles = np.degrees(np.arctan2(axes[:, 1, 0], axes[:, 0, 0]))
    ellipses = EllipseCollection(
        widths,
        heights,
        angles,
        units="xy",
        offsets=centers,
        offset_transform=ax.transData,
        facecolors="none",
        edgecolors="tab:blue",
        linewidths=0.6,
        zorder=2,
    )
    ax.add_collection(ellipses)


def plot_basis_sweep(sizes: Any, losses: Any, seconds: Any, ax: Axes | None = None) -> Axes:
    """The loss and the time of the Laplacian pipeline against its number of eigenvectors."""
    ax = ax or plt.subplots()[1]
    for axes, values, label, color in [
        (ax, losses, "loss", "tab:blue"),
        (ax.twinx(), seconds, "seconds", "tab:orange"),
    ]:
        axes.plot(sizes, values, marker="o", color=color)
        axes.set_ylabel(label, color=color)
        axes.set_ylim(0, 1.1 * max(values))
    ax.set(xlabel="eigenvectors", xticks=sizes)
    return ax
