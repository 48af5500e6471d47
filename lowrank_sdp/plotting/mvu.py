"""Figures for maximum variance unfolding."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.offsetbox import AnnotationBbox, OffsetImage

_MAX_BAR_COUNT = 8
_THUMBNAIL_HEIGHT = 28  # typographic points


def plot_embedding(
    embedding: Any, color: Any = None, images: Any = None, ax: Axes | None = None
) -> Axes:
    """Draw a scatter plot of the first two coordinates.

    Parameters
    ----------
    embedding : array-like of shape (n_samples, n_components)
    color : array-like of shape (n_samples,), optional
        A value or colour for each sample.
    images : array-like of shape (n_samples, height, width), optional
        Drawn as thumbnails at well-separated samples.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots()[1]
    points = np.asarray(embedding)[:, :2]
    ax.scatter(points[:, 0], points[:, 1], c=color, s=5, linewidths=0)
    if images is not None:
        distances, spacing = np.full(len(points), np.inf), np.ptp(points, axis=0).max() / 6
        while distances.max() > spacing:
            k = int(np.argmax(distances > spacing))
            thumbnail = OffsetImage(images[k], zoom=_THUMBNAIL_HEIGHT / len(images[k]), cmap="gray")
            ax.add_artist(AnnotationBbox(thumbnail, points[k], frameon=False))
            distances = np.minimum(distances, np.linalg.norm(points - points[k], axis=1))
        ax.margins(0.1)
    ax.set_aspect("equal")
    return ax


def plot_spectrum(eigenvalues: Any, ax: Axes | None = None) -> Axes:
    """Draw the explained variance ratio of the leading dimensions as bars.

    Parameters
    ----------
    eigenvalues : array-like
        The spectrum, descending.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots()[1]
    ratios = (np.asarray(eigenvalues) / np.sum(eigenvalues))[:_MAX_BAR_COUNT]
    dimensions = np.arange(1, len(ratios) + 1)
    ax.bar_label(ax.bar(dimensions, ratios), fmt="%.2f", fontsize="small")
    ax.set(xlabel="dimension", ylabel="share of variance", xticks=dimensions, ylim=(0, 1.08))
    return ax
