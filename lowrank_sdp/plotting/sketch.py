"""Figures for inner-product sketches."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

Curves = Mapping[str, tuple[Any, Any]]
_MAX_PLOTTED_POINTS = 3000


def plot_bits_against_error(
    measured: Curves, bounds: Curves | None = None, ax: Axes | None = None
) -> Axes:
    """Plot code size against error.

    Parameters
    ----------
    measured : mapping of label to (errors, bits per dimension)
    bounds : mapping of label to (errors, bits per dimension), optional
        Theoretical curves, drawn in gray.
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    ax = ax or plt.subplots()[1]
    for name, (errors, bits) in measured.items():
        ax.plot(errors, bits, marker="o", markersize=4, label=name)
    for k, (name, (errors, bits)) in enumerate((bounds or {}).items()):
        ax.plot(errors, bits, color="0.35", linestyle=("--", ":", "-.")[k % 3], label=name)
    ax.set(xscale="log", xlabel="error", ylabel="bits per dimension", ylim=(0, None))
    ax.legend(fontsize="small")
    return ax


def plot_estimates(exact: Any, estimates: Any, ax: Axes | None = None) -> Axes:
    """Plot the errors of up to 3,000 estimated inner products against their exact values.

    Parameters
    ----------
    exact, estimates : arrays of equal size
    ax : matplotlib Axes, optional

    Returns
    -------
    matplotlib Axes
    """
    ax = ax or plt.subplots()[1]
    exact, estimates = np.ravel(exact), np.ravel(estimates)
    if exact.shape != estimates.shape:
        raise ValueError(f"exact has {exact.size} values, but estimates has {estimates.size}.")
    indices = np.random.default_rng(0).choice(
        exact.size, min(exact.size, _MAX_PLOTTED_POINTS), replace=False
    )
    ax.scatter(exact[indices], estimates[indices] - exact[indices], s=4, alpha=0.4, linewidths=0)
    ax.axhline(0, color="0.35", linewidth=0.8)
    ax.set(xlabel="exact inner product", ylabel="error of the estimate")
    return ax
