"""The band of frequencies that a set of sample times supports.

Times on a lattice support half the lattice's rate. Uneven times have no such limit at their
typical spacing: aliases are distinguishable up to half the first frequency at which all spacings
are integer numbers of cycles (Eyer and Bartholdi, 1999). Frequencies are in cycles per grid step.
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.atomic_norm._sampling import SamplingGrid
from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.families.spectrum import Spectrum
from lowrank_sdp.parameters import positive

_NYQUIST = 0.5
#: The extension beyond the typical spacing's Nyquist frequency is capped, to bound its cost:
#: as a factor, and in Fourier bins between the band's two ends.
_MAX_EXTENSION, _MAX_BINS = 64, 2**16
#: Mean of cos(2π·F·spacing) above which a shift by F is an exact alias, and a strong one.
_EXACT_ALIAS, _STRONG_ALIAS = 0.995, 0.5
_MAX_SPACING, _MAX_SPACING_COUNT = 16.0, 500  # the spacings used to find aliases, in steps
_CORE_ODDS = 4.0  # prior odds that a line lies in the core band and not in the extension


class Band(NamedTuple):
    """Lines are searched up to ``limit``. Beyond ``core`` the detection threshold is higher."""

    core: float
    limit: float
    has_strong_aliases: bool = False

    def compute_prior_penalty(self, frequencies: Array) -> Array:
        """−log of the prior density relative to the core's; log-uniform in the extension.

        It resolves near-aliases that fit equally well toward the lower frequency.
        """
        ratios = np.abs(frequencies) / self.core
        scale = max(_CORE_ODDS * np.log(self.limit / self.core), 1.0)
        return np.log(np.where((ratios > 1) & (self.limit > self.core), scale * ratios, 1.0))


def find_band(grid: SamplingGrid, max_frequency: float | None, is_real: bool) -> Band:
    """The band up to ``max_frequency``, in cycles per unit of t, or else the default band."""
    if max_frequency is not None:
        limit = positive("max_frequency", max_frequency) * grid.step
        if grid.is_lattice and limit > _NYQUIST * (1 + 1e-9):
            raise ValueError(
                f"max_frequency is above half the sampling rate, {_NYQUIST / grid.step:g}, where "
                "a line cannot be distinguished from its alias."
            )
        limit = _NYQUIST if abs(limit - _NYQUIST) < 1e-9 else limit
        return Band(limit, limit)
    max_affordable_limit = _MAX_BINS / float(np.ptp(grid.positions)) / (1 if is_real else 2)
    limit = min(_MAX_EXTENSION * _NYQUIST, max_affordable_limit)
    if grid.is_lattice or limit <= _NYQUIST:
        return Band(_NYQUIST, _NYQUIST)
    shifts, heights = _find_aliases(grid.positions, 2 * limit)
    limit = max(shifts[heights > _EXACT_ALIAS].min(initial=2 * limit) / 2, _NYQUIST)
    has_strong_aliases = bool((heights > _STRONG_ALIAS).any())
    if not has_strong_aliases:  # an out-of-band line then has no in-band alias
        limit = max(min(limit, max_affordable_limit / 4), _NYQUIST)
    return Band(_NYQUIST, float(limit), has_strong_aliases)


def _find_aliases(positions: Array, max_shift: float) -> tuple[Array, Array]:
    """The peaks of mean cos(2π·F·spacing) for 0 < F ≤ ``max_shift``, and their heights."""
    spacings = np.diff(np.unique(positions))
    spacings = spacings[spacings <= _MAX_SPACING]
    spacings = spacings[:: 1 + len(spacings) // _MAX_SPACING_COUNT]
    lags = np.append(spacings, -spacings)
    spectrum = Spectrum(lags, max_shift, is_periodic=False, is_real=True)
    shifts, values, _ = spectrum.find_peaks(np.full(len(lags), 1 / len(lags)), _STRONG_ALIAS)
    is_alias = shifts > _NYQUIST / 2
    return shifts[is_alias], values.real[is_alias]
