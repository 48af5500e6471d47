"""Super-resolution images, and detection scores against radius."""

from collections.abc import Mapping

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from lowrank_sdp.arrays import Array

_SCORE_NAMES = {"f_score": "F-score"}


def plot_image(image: Array, resolution: float, title: str = "", ax: Axes | None = None) -> Axes:
    """Draw an image on axes in µm, with its brightest 0.2% of pixels clipped.

    Parameters
    ----------
    image : ndarray
        As from `render`.
    resolution : float
        The side of an image pixel, in nm.
    title : str, default=""
        The title of the axes.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots()[1]
    height, width = np.multiply(image.shape, resolution / 1000)
    upper_limit = np.quantile(image, 0.998)
    ax.imshow(
        image,
        cmap="inferno",
        vmax=upper_limit if upper_limit > image.min() else None,
        extent=(0, width, height, 0),
    )
    ax.set(title=title, xlabel="x (µm)", ylabel="y (µm)")
    return ax


def plot_score(
    scores: Mapping[str, pd.DataFrame], score: str = "jaccard", ax: Axes | None = None
) -> Axes:
    """Plot a detection score against radius, with one curve per method.

    Parameters
    ----------
    scores : mapping of str to DataFrame
        The result of `detection_scores`, by method name.
    score : {"jaccard", "precision", "recall", "f_score"}, default="jaccard"
        The column to plot.
    ax : Axes, optional
        By default, those of a new figure.

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots()[1]
    for method, table in scores.items():
        ax.plot(table.index, table[score], marker="o", markersize=3, label=method)
    name = _SCORE_NAMES.get(score, score.capitalize())
    ax.set(xlabel="Radius (nm)", ylabel=name, ylim=(0, 1.02))
    ax.legend(loc="lower right", fontsize="small")
    return ax
