"""Error metrics against a known ground truth, which is identifiable only up to a common shift."""

from typing import Any

import numpy as np

from lowrank_sdp.apps.alignment._fourier import ShiftGrid, to_spectra, unshift_rows
from lowrank_sdp.arrays import Array
from lowrank_sdp.model.inputs import numbers


def signal_error(estimate: Any, truth: Any, fractional: bool = False) -> float:
    """‖estimate − truth‖ / ‖truth‖, minimized over circular shifts of the estimate.

    Parameters
    ----------
    estimate, truth : array-like of shape (length,) or (channels, length)
        The estimated and the true signal.
    fractional : bool, default=False
        Whether to minimize over non-integer shifts too.

    Returns
    -------
    error : float
        The relative error.

    Examples
    --------
    >>> signal_error([0, 3, 0, 4], [4, 0, 3, 0])
    0.0
    """
    estimate = np.atleast_2d(numbers(estimate, "estimate"))
    truth = np.atleast_2d(numbers(truth, "truth"))
    if estimate.shape != truth.shape:
        raise ValueError(f"estimate has shape {estimate.shape}, but truth has {truth.shape}.")
    grid = ShiftGrid(truth.shape[-1], fractional=fractional)
    shifts = grid.find_best_shifts(to_spectra(estimate[None]), to_spectra(truth))
    aligned = unshift_rows(estimate[None], shifts)[0]
    return float(np.linalg.norm(aligned - truth) / np.linalg.norm(truth))


def shift_errors(estimate: Any, truth: Any, length: int) -> Array:
    """The circular distance of each shift from the truth, after removing the most common offset.

    Parameters
    ----------
    estimate, truth : array-like of shape (rows,)
        The estimated and the true shifts, in samples.
    length : int
        The length of a row.

    Returns
    -------
    errors : array of shape (rows,)
        The absolute errors, in samples.

    Examples
    --------
    >>> shift_errors([1, 3, 0, 5], [0, 2, 7, 3], length=8).tolist()
    [0.0, 0.0, 0.0, 1.0]
    """
    offsets = numbers(estimate, "estimate") - numbers(truth, "truth")
    modal_offset = np.bincount(offsets.round().astype(int) % length).argmax()
    offsets = (offsets - modal_offset + length / 2) % length - length / 2
    return np.abs(offsets - np.median(offsets[np.abs(offsets) < 1]))
