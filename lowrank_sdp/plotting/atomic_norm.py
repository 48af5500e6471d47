"""Figures for atomic-norm recovery."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from scipy.stats import norm

from lowrank_sdp.apps.atomic_norm import LineSpectrum
from lowrank_sdp.arrays import Array

_MAX_CYCLES = 60  # of the strongest line, that a plot against time can show
_MIN_SAMPLES_PER_CYCLE = 2.0
_CURVE_POINTS, _MAX_MARKERS = 4000, 20_000


def plot_lines(
    model: LineSpectrum, truth: tuple[Any, Any] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the fitted lines as stems.

    The mean and any trend are excluded from the axis limits, since they may exceed the
    oscillations by orders of magnitude.

    Parameters
    ----------
    model : LineSpectrum
        A fitted estimator.
    truth : (frequencies, amplitudes), optional
        Drawn as circles.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots(layout="constrained")[1]
    amplitudes = np.abs(model.amplitudes_)
    is_oscillation = _find_oscillations(model)
    ax.vlines(model.frequencies_, 0, amplitudes)
    ax.plot(model.frequencies_, amplitudes, ".", label="found")
    max_amplitude = amplitudes[is_oscillation].max(initial=0.0)
    if truth is not None:
        ax.plot(truth[0], np.abs(truth[1]), "o", color="C1", fillstyle="none", label="true")
        ax.legend(loc="upper center", ncols=2)
        max_amplitude = np.abs(truth[1])[np.asarray(truth[0]) != 0].max(initial=max_amplitude)
    ax.set(
        xlabel="frequency",
        ylabel="amplitude",
        ylim=(0, 1.25 * max_amplitude if max_amplitude else None),
    )
    if max_amplitude and amplitudes.max(initial=0.0) > 1.25 * max_amplitude:
        text = f" mean or trend: {amplitudes.max():.6g}"
        ax.annotate(text, (0, 0.98), xycoords=("data", "axes fraction"), va="top")
    if not is_oscillation.any():
        ax.set_xlim(-model.max_frequency_, model.max_frequency_)
    count = np.count_nonzero(is_oscillation) or "No"
    ax.set_title(f"{count} significant lines within ±{model.max_frequency_:.4g}")
    return ax


def plot_fit(
    model: LineSpectrum, t: Any, y: Any, ax: Axes | None = None, unit: str = "unit of time"
) -> Axes:
    """Plot the real part of the samples and of the fit.

    Samples too sparse to trace the strongest line are folded on its period. A long record is
    truncated to its first 60 cycles.

    Parameters
    ----------
    model : LineSpectrum
        A fitted estimator.
    t, y : arrays of shape (n,)
        The times and the samples.
    ax : Axes, optional
    unit : str
        The unit of t, for the axis label.

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots(layout="constrained")[1]
    t, y = np.ravel(t), np.ravel(y).real
    amplitudes = np.abs(model.amplitudes_) * _find_oscillations(model)
    frequency = abs(model.frequencies_[amplitudes.argmax()]) if amplitudes.any() else 0.0
    cycles = (t - t.min()) * frequency
    is_folded = len(t) < _MIN_SAMPLES_PER_CYCLE * cycles.max()
    plotted_indices = np.flatnonzero(is_folded | (cycles <= _MAX_CYCLES))
    title = "Data and fit" + f", first {_MAX_CYCLES} cycles" * (len(plotted_indices) < len(t))
    plotted_indices = plotted_indices[:: 1 + len(plotted_indices) // _MAX_MARKERS]
    ax.plot(
        (cycles % 1 if is_folded else t)[plotted_indices],
        y[plotted_indices],
        ".",
        markersize=4,
        label="data",
    )
    if is_folded:
        ax.plot(
            cycles[plotted_indices] % 1, model.predict(t[plotted_indices]).real, "+", label="fit"
        )
        ax.set(xlabel="phase", title=f"{title}, folded on the period {1 / frequency:.7g}")
    else:
        grid = np.linspace(t[plotted_indices].min(), t[plotted_indices].max(), _CURVE_POINTS)
        ax.plot(grid, model.predict(grid).real, linewidth=1, label="fit")
        ax.set(xlabel="time" if unit == "unit of time" else f"time ({unit}s)", title=title)
    ax.margins(y=0.15)
    ax.legend(loc="upper center", ncols=2)
    return ax


def _find_oscillations(model: LineSpectrum) -> Array:
    """The lines that complete at least half a cycle within the record."""
    return np.abs(model.frequencies_) >= model.frequency_resolution_ / 2


def plot_phase_transition(
    nonzero: Any, measured: Any, success: Any, ax: Axes | None = None
) -> Axes:
    """Plot the success rate of ℓ₁ recovery, with the theoretical transition.

    The curve is the statistical dimension (Amelunxen, Lotz, McCoy and Tropp, 2014).

    Parameters
    ----------
    nonzero, measured : arrays
        The numbers of non-zeros and of measurements, as fractions of the signal's length.
    success : array of shape (len(measured), len(nonzero))
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots(layout="constrained")[1]
    mesh = ax.pcolormesh(nonzero, measured, success, cmap="gray", vmin=0, vmax=1)
    ax.figure.colorbar(mesh, ax=ax, label="fraction recovered")
    fraction = np.linspace(0, np.max(nonzero), 100)
    tau = np.linspace(0, 5, 500)[:, None]
    tail = 2 * ((1 + tau**2) * norm.sf(tau) - tau * norm.pdf(tau))
    ax.plot(
        fraction,
        (fraction * (1 + tau**2) + (1 - fraction) * tail).min(axis=0),
        "C1",
        label="theory",
    )
    ax.set(xlabel="non-zeros / unknowns", ylabel="measurements / unknowns")
    ax.legend(loc="upper left")
    return ax


def plot_bounds(levels: Any, bounds: Any, true_norm: float, ax: Axes | None = None) -> Axes:
    """Plot the lower bounds from theta bodies against their level.

    Parameters
    ----------
    levels, bounds : arrays of equal length
    true_norm : float
        The atomic norm, drawn as a horizontal line.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots(layout="constrained")[1]
    ax.axhline(true_norm, color="k", linestyle="--", linewidth=1, label="atomic norm")
    ax.plot(levels, bounds, "o-", label="theta body")
    ax.set(xlabel="level", ylabel="norm", xticks=levels)
    ax.legend()
    return ax


def plot_rates(sizes: Any, errors: Mapping[str, Any], slope: float, ax: Axes | None = None) -> Axes:
    """Plot errors against a size n on logarithmic axes.

    Parameters
    ----------
    sizes : array
    errors : mapping from label to array
    slope : float
        The exponent of n in the reference line.
    ax : Axes, optional

    Returns
    -------
    Axes
    """
    ax = ax or plt.subplots(layout="constrained")[1]
    for label, values in errors.items():
        ax.loglog(sizes, values, "o-", markersize=4, label=label)
    first = max(values[0] for values in errors.values())
    reference = first * (np.asarray(sizes) / sizes[0]) ** slope
    ax.loglog(sizes, reference, "k--", linewidth=1, label=f"$n^{{{slope:g}}}$")
    ax.legend(loc="lower left")
    return ax
