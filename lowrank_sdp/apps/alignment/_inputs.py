"""Input validation, and the spectra of the validated rows."""

from collections.abc import Callable
from copy import copy
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from lowrank_sdp.apps.alignment._fourier import ShiftGrid, compute_energies, to_spectra
from lowrank_sdp.apps.alignment._noise_model import NoiseModel
from lowrank_sdp.arrays import Array
from lowrank_sdp.model.inputs import LARGEST_ENTRY

_ROUNDING_ERROR = 32 * np.finfo(float).eps


def validate_rows(estimator: BaseEstimator, Y: Any, is_fitting: bool) -> Array:
    """Convert ``Y`` to a finite float64 array of shape (row, sample) or (row, channel, sample)."""
    _require_rectangular(Y)
    if getattr(getattr(Y, "dtype", None), "kind", "") == "c":
        raise ValueError(
            "Complex data not supported. Pass the real and imaginary parts as two channels: "
            "np.stack([Y.real, Y.imag], axis=1)."
        )
    if is_fitting and np.asarray(Y).ndim == 1 and np.asarray(Y).dtype != object:
        Y = np.atleast_2d(Y)  # rejected below as a single row
    if np.ma.is_masked(Y):
        Y = Y.astype(float).filled(np.nan)
    array = validate_data(
        estimator, Y, reset=is_fitting, dtype=np.float64, allow_nd=True, ensure_all_finite=False
    )
    if array.ndim > 3 or array.size == 0:
        raise ValueError(
            f"Y must have shape (rows, length) or (rows, channels, length), got {array.shape}."
        )
    if not max(array.max(), -array.min()) <= LARGEST_ENTRY:
        is_valid = (np.abs(array) <= LARGEST_ENTRY).reshape(len(array), -1).all(axis=1)
        invalid_rows = np.flatnonzero(~is_valid)
        raise ValueError(
            f"Y contains NaN, infinity or a number beyond {LARGEST_ENTRY:g} in {len(invalid_rows)} "
            f"row(s), first in row {invalid_rows[0]}. Drop those rows or interpolate the gaps."
        )
    if is_fitting and len(array) < 2:
        raise ValueError(
            "Alignment needs at least 2 rows, got a single row (1 sample). Stack the signals as "
            "rows; to align one row to a known signal, fit to both."
        )
    if is_fitting and array.shape[-1] < 2:
        raise ValueError(
            "Rows of length 1 (1 feature(s)) cannot be shifted. Each row must be one signal: "
            "transpose Y if its signals are columns."
        )
    return array


def _require_rectangular(Y: Any) -> None:
    is_list = isinstance(Y, list | tuple) or (getattr(Y, "ndim", 0) == 1 and Y.dtype == object)
    if not is_list:
        return
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in Y]
    _require_equal_lengths(lengths, "row {}".format)
    first_row = next(iter(Y), None)
    if isinstance(first_row, list | tuple) and first_row and np.ndim(first_row[0]):
        channel_lengths = [np.size(channel) for row in Y for channel in row]
        _require_equal_lengths(
            channel_lengths, lambda k: "row {}, channel {}".format(*divmod(k, lengths[0]))
        )


def _require_equal_lengths(lengths: list[int], format_location: Callable[[int], str]) -> None:
    for index, length in enumerate(lengths):
        if length != lengths[0]:
            raise ValueError(
                f"Y is ragged: {format_location(index)} has length {length}, but "
                f"{format_location(0)} has length {lengths[0]}. Resample or pad "
                "the rows to one length."
            )


def add_channel_axis(array: Array) -> Array:
    return array if array.ndim == 3 else array[:, None]


class RowSpectra:
    """The means of the rows, and their spectra divided by ``scale``. Constant rows get zeros."""

    def __init__(self, rows: Array, fractional: bool) -> None:
        length = rows.shape[-1]
        self.scale = float(max(rows.max(), -rows.min())) or 1.0
        self.means = rows @ np.full(length, 1 / length)
        self.values = to_spectra(rows, self.scale)
        if fractional and length % 2 == 0:  # a fractional shift does not preserve Nyquist
            self.values[..., -1] = 0
        channel_spectra = self.values.reshape(-1, length // 2)
        channel_energies = compute_energies(channel_spectra).reshape(rows.shape[:2])
        rounding_energies = length * (_ROUNDING_ERROR * self.means / self.scale) ** 2 + 1e-200
        is_constant = channel_energies <= rounding_energies
        self.values[is_constant] = 0
        self.is_nonconstant = ~is_constant.all(axis=1)

    def remove_interference(self, model: NoiseModel | None, grid: ShiftGrid) -> "RowSpectra":
        """A copy without the interference that ``model`` finds in each row."""
        if model is None or not len(model.axes):
            return self
        cleaned = copy(self)
        cleaned.values = model.remove_interference(self.values, grid)[0]
        return cleaned

    @property
    def nonconstant_values(self) -> Array:
        return self.values if self.is_nonconstant.all() else self.values[self.is_nonconstant]
