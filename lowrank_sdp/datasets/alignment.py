"""Noisy, circularly shifted copies of one signal."""

from typing import Any, NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.model.inputs import numbers


class ShiftedSignals(NamedTuple):
    """``rows[i]`` is ``np.roll(signal, shifts[i], axis=-1)`` plus noise."""

    rows: Array
    signal: Array
    shifts: Array


def make_shifted_signals(
    n_rows: int = 100,
    signal: Any = 32,
    noise: Any = 1.0,
    *,
    max_shift: float | None = None,
    fractional: bool = False,
    random_state: Seed = None,
) -> ShiftedSignals:
    """The experiment of Bandeira, Charikar, Singer and Zhu (2014), with uniform shifts.

    Parameters
    ----------
    n_rows : int, default=100
        The number of copies.
    signal : int or array, default=32
        A length, for a signal of independent standard normal samples; or the signal itself,
        of shape (length,) or (channels, length).
    noise : float or array of shape (n_rows,), default=1.0
        The standard deviation of the Gaussian noise.
    max_shift : float, optional
        The maximum absolute shift, in samples.
    fractional : bool, default=False
        Whether to draw non-integer shifts.
    random_state : int, Generator or None, default=None
        Seed for the signal, the shifts and the noise.

    Returns
    -------
    ShiftedSignals
        The named tuple ``(rows, signal, shifts)``.

    Examples
    --------
    >>> make_shifted_signals(20, 10, noise=0.5, random_state=0).rows.shape
    (20, 10)
    """
    rng = np.random.default_rng(random_state)
    signal = rng.standard_normal(signal) if np.ndim(signal) == 0 else numbers(signal, "signal")
    length = signal.shape[-1]
    if fractional:
        low, high = (0, length) if max_shift is None else (-max_shift, max_shift)
        shifts: Array = rng.uniform(low, high, n_rows)
        phase_factors = np.exp(-2j * np.pi * np.outer(shifts, np.fft.rfftfreq(length)))
        copies = np.fft.irfft(np.fft.rfft(signal)[..., None, :] * phase_factors, length)
    else:
        low, high = (0, length - 1) if max_shift is None else (-int(max_shift), int(max_shift))
        shifts = rng.integers(low, high, n_rows, endpoint=True)
        copies = signal[..., (np.arange(length) - shifts[:, None]) % length]
    copies = np.moveaxis(copies, -2, 0)
    noise_levels = numbers(noise, "noise").reshape(-1, *[1] * signal.ndim)
    return ShiftedSignals(noise_levels * rng.standard_normal(copies.shape) + copies, signal, shifts)
