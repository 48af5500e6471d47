"""Validation of sample times, and the sampling grid that they imply."""

from typing import Any, NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.inputs import numbers

_LATTICE_TOLERANCE = 1e-5  # in steps; the rounding error of t also counts as on the lattice
_MAX_ROUNDING_ERROR = 0.05  # in steps
_MAX_DIVISOR = 8  # the smallest spacing may span this many steps
_MAX_STEPS_PER_SAMPLE = 64  # a finer lattice only reflects the precision of uneven times


class SamplingGrid(NamedTuple):
    """t = origin + step·positions, with a central origin. On a lattice, positions are integers.

    Frequencies inside this package are in cycles per ``step``.
    """

    origin: float
    step: float
    positions: Array
    is_lattice: bool
    #: The offset that is subtracted from integer times; ``origin`` is relative to it.
    epoch: int = 0


def validate_times(t: Any) -> Array:
    """Convert ``t`` to a vector.

    float32 is preserved, because it determines the rounding error of the times. So are integers
    above 2⁵³, such as nanoseconds since 1970.
    """
    array = np.asarray(t)
    if array.dtype.kind in "mM":
        raise ValueError(
            "t has a datetime dtype; pass numbers, such as (t - t[0]) / np.timedelta64(1, 'h')."
        )
    if array.ndim == 0 or array.shape[1:] not in ((), (1,)):
        raise ValueError(f"t must have shape (n, 1) or (n,), got {array.shape}.")
    times = numbers(array, "t").ravel()
    exceeds_float_precision = array.dtype == np.int64 and np.abs(times).max(initial=0) > 2**53
    return array.ravel() if exceeds_float_precision or array.dtype == np.float32 else times


def subtract_epoch(t: Array, epoch: int) -> Array:
    """t − epoch, exactly for integers."""
    return t - epoch if t.dtype.kind == "i" or not epoch else t.astype(float) - epoch


def validate_samples(t: Any, y: Any) -> tuple[Array, Array]:
    """Convert ``t`` and ``y`` to vectors of equal length, without the masked samples."""
    t = validate_times(t)
    if np.ma.is_masked(y) and np.size(y) == len(t):
        t, y = t[~np.ma.getmaskarray(y).ravel()], y.compressed()
    try:
        y = numbers(y, "y", allow_complex=True)
    except ValueError as error:
        raise ValueError(f"{error} Remove missing samples from both t and y.") from None
    if y.shape not in ((len(t),), (len(t), 1)):
        raise ValueError(f"y must have one value for each of {len(t)} times, got shape {y.shape}.")
    if len(t) < 2 or not np.ptp(t):
        raise ValueError("t must contain at least two different times.")
    return t, y.ravel()


def find_sampling_grid(t: Array) -> SamplingGrid:
    """The lattice that contains the times, or else a grid whose step is a short spacing."""
    if t.dtype.kind == "i":
        return find_sampling_grid((t - t.min()).astype(float))._replace(epoch=int(t.min()))
    rounding_error = 2 * float(np.spacing(np.abs(t).max()))
    t = t.astype(float)
    spacings = np.diff(np.unique(t))
    if (spacings > rounding_error).any():
        spacings = spacings[spacings > rounding_error]
    span = float(np.ptp(t))
    decile, quartile = np.quantile(spacings, [0.1, 0.25])
    typical_step = float(np.clip(spacings.mean() / 4, decile, quartile))
    min_step = min(typical_step / 2, span / (_MAX_STEPS_PER_SAMPLE * len(t)))
    for step in spacings.min() / np.arange(1, _MAX_DIVISOR + 1):
        if step >= min_step and (grid := _fit_lattice(t, spacings, step, rounding_error)):
            return grid
    origin = float(t.min()) + span / 2
    return SamplingGrid(origin, typical_step, (t - origin) / typical_step, False)


def _fit_lattice(
    t: Array, spacings: Array, step: float, rounding_error: float
) -> SamplingGrid | None:
    """The lattice with approximately this ``step``, or None if a time is not on it."""
    # Refine the step on short spacings first, so that long ones round to the right multiple.
    for max_spacing in (1.5 * spacings.min(), 30 * spacings.min(), np.inf):
        short_spacings = spacings[spacings <= max_spacing]
        step = short_spacings.sum() / np.rint(short_spacings / step).sum()
    positions = np.rint((t - t.min()) / step)
    positions -= positions.max() // 2
    origin = float(t.min() - step * positions.min())
    tolerance = min(max(_LATTICE_TOLERANCE * step, rounding_error), _MAX_ROUNDING_ERROR * step)
    if np.abs(t - origin - step * positions).max() > tolerance:
        return None
    return SamplingGrid(origin, float(step), positions, True)
