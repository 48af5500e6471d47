"""Figures for multireference alignment."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

_MAX_CURVES = 100


def plot_rows(rows: Any, signal: Any = None, ax: Axes | None = None) -> Axes:
    """Plot up to 100 rows as translucent curves, with their channels concatenated.

    Parameters
    ----------
    rows : array-like of shape (rows, length) or (rows, channels, length)
        The rows to plot.
    signal : array-like, optional
        A signal with the shape of one row, drawn on top.
    ax : Axes, optional
        The target axes. By default a new figure is created.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.
    """
    ax = ax or plt.subplots()[1]
    rows = np.asarray(rows)[:_MAX_CURVES]
    opacity = min(0.6, 8 / len(rows))
    ax.plot(rows.reshape(len(rows), -1).T, color="tab:blue", alpha=opacity, linewidth=0.7)
    if signal is not None:
        ax.plot(np.ravel(signal), color="black", linewidth=1.8, label="estimated signal")
        ax.legend(loc="upper right")
    ax.set(xlabel="sample", ylabel="value")
    ax.margins(x=0)
    return ax


def plot_error_against_noise(
    noise_levels: Any, errors: Mapping[str, Any], ax: Axes | None = None
) -> Axes:
    """Plot the error of each method as a function of the noise level.

    Parameters
    ----------
    noise_levels : array-like of shape (n_levels,)
        The standard deviations of the noise.
    errors : mapping from str to array-like of shape (n_levels,)
        The relative errors, by method name.
    ax : Axes, optional
        The target axes. By default a new figure is created.

    Returns
    -------
    ax : Axes
        The axes that were drawn on.
    """
    ax = ax or plt.subplots()[1]
    for (method, values), marker in zip(errors.items(), "os^vDPX" * len(errors), strict=False):
        ax.plot(noise_levels, values, marker=marker, markersize=4, label=method.replace("_", " "))
    ax.set(xlabel="noise level σ", ylabel="relative error of the signal", ylim=(0, None))
    ax.legend()
    return ax
