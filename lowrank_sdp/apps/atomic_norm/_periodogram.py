"""The periodogram of a residual, its local noise level, and the detection threshold."""

import numpy as np
from scipy.ndimage import maximum_filter1d

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.families.lines import Lines
from lowrank_sdp.atoms.families.spectrum import OVERSAMPLING

FALSE_ALARM_PROBABILITY = 0.005  # that white noise yields at least one line
_BINS_PER_BLOCK = 48  # independent bins; their median power estimates the local noise level
_LOG_MEDIAN_STD = 0.19  # the standard deviation of that median's logarithm, in white noise
_MIN_BLOCK_COUNT = 4


def compute_detection_threshold(times: Array, bandwidth: float) -> float:
    """The normalized power that white noise exceeds with `FALSE_ALARM_PROBABILITY`.

    By Rice's formula, the periodogram crosses T about bandwidth·std(t)·√(4πT)·exp(−T) times.
    """
    threshold = 10.0
    for _ in range(3):
        crossings = bandwidth * times.std() * np.sqrt(4 * np.pi * threshold)
        threshold = np.log((1 + crossings) / FALSE_ALARM_PROBABILITY)
    return float(threshold)


class Periodogram:
    """The decrease in the residual sum of squares from adding a line, at each frequency.

    Parameters
    ----------
    level : float
        The expected decrease if the residual is white noise.
    min_level : float
        The level below which the residual is rounding error.
    """

    def __init__(self, lines: Lines, residual: Array, level: float, min_level: float) -> None:
        spectrum, is_real = lines.spectrum, np.isrealobj(residual)
        table = spectrum.compute_table(residual)
        self._min_frequency = lines.bounds[0, 0]
        self._grid_spacing = spectrum.grid_spacing
        self._power = (table.real**2 + table.imag**2) * ((1 + is_real) / len(residual))
        # Gaps correlate adjacent bins, so a block requires more of them.
        cells_per_block = _BINS_PER_BLOCK * max(
            OVERSAMPLING, 2 * spectrum.half_size / len(residual)
        )
        block_count = int(len(table) / cells_per_block)
        self._levels = np.array([level])
        #: Whether the record has enough bins to measure the noise level block by block.
        self.has_blocks = block_count >= _MIN_BLOCK_COUNT
        self.block_width = cells_per_block * self._grid_spacing
        if self.has_blocks:
            blocks = self._power[: len(table) // block_count * block_count].reshape(block_count, -1)
            block_levels = np.median(blocks[:, :: OVERSAMPLING // 2], axis=1) / np.log(2)
            if _detect_colored_noise(block_levels := np.maximum(block_levels, min_level)):
                # On a steep spectrum, the edge of a block reaches the adjacent block's level.
                self._levels = maximum_filter1d(block_levels, 3)

    @property
    def is_colored(self) -> bool:
        return len(self._levels) > 1

    def get_level(self, frequencies: Array) -> Array:
        band_fraction = (frequencies - self._min_frequency) / (
            self._grid_spacing * len(self._power)
        )
        block_indices = (band_fraction * len(self._levels)).astype(int)
        return self._levels[np.clip(block_indices, 0, len(self._levels) - 1)]

    def find_peaks(self, min_height: float, is_local: bool = True) -> tuple[Array, Array]:
        """The frequencies and powers of peaks above ``min_height`` times the level, descending.

        The level is the one at the peak if ``is_local``, and otherwise the minimum over the band.
        """
        power = np.concatenate([self._power[1:2], self._power, self._power[-2:-1]])
        left, center, right = power[:-2], self._power, power[2:]
        is_peak = (center >= left) & (center > right)
        index = np.flatnonzero(is_peak & (center > min_height * self._levels.min()))
        left, center, right = left[index], center[index], right[index]
        offsets = (right - left) / (2 * (2 * center - left - right))
        frequencies = self._min_frequency + self._grid_spacing * (index + offsets)
        powers = center + (right - left) * offsets / 4
        order = np.argsort(-powers)
        if is_local:
            order = order[powers[order] > min_height * self.get_level(frequencies[order])]
        return frequencies[order], powers[order]


def _detect_colored_noise(levels: Array) -> bool:
    """Whether one block, or a run of blocks, deviates significantly from the median level."""
    deviations = np.log(levels / np.median(levels)) / _LOG_MEDIAN_STD
    runs = np.convolve(deviations, np.ones(_MIN_BLOCK_COUNT), "valid") / np.sqrt(_MIN_BLOCK_COUNT)
    critical_value = np.sqrt(2 * np.log(len(levels)) + 12)
    return max(np.abs(deviations).max(), np.abs(runs).max()) > critical_value
