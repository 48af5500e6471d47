"""The Fourier transform q(f) = Σ v·exp(−2πi·f·t) of samples at any times, and its peaks."""

import math

import numpy as np
import scipy.fft

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

OVERSAMPLING = 4  # cells of the table to a Fourier bin
_TAPS = 24  # of Lagrange interpolation in the table
_PAD = _TAPS // 2
_BARYCENTRIC = np.array([(-1.0) ** j * math.comb(_TAPS - 1, j) for j in range(_TAPS)])
_SPREAD_VARIANCE, _SPREAD_RADIUS = 2.6, 13  # Gaussian gridding, in cells
_GAUSSIAN = np.exp(-(np.arange(-_SPREAD_RADIUS, _SPREAD_RADIUS + 1) ** 2) / (2 * _SPREAD_VARIANCE))
#: Interpolation and gridding are each within a third of this, relative to Σ|v|.
_TABLE_ERROR = 1e-10
#: A band with far more nodes than samples is split into segments whose FFTs fit in cache.
_MIN_SEGMENT_SIZE, _NODES_PER_SAMPLE, _SEGMENT_BATCH_SIZE = 2**12, 4, 4
_MAX_CELLS = 4000  # that one search bisects
_MAX_INTERVALS = 400_000  # per bisection level, over all cells; a flat |q| would exceed it


class Spectrum:
    """q on a grid that covers ±``max_frequency``, in time near-linear in its size.

    Times are counted from ``center``, which changes the phase of q and makes it smoothest.
    With ``is_real`` the negative frequencies, which mirror the others, are left out.
    """

    def __init__(
        self, times: Array, max_frequency: float, is_periodic: bool, is_real: bool = False
    ) -> None:
        self.center = (times.min() + times.max()) / 2
        if is_periodic:
            self.center = np.floor(self.center)
        self.times, self.is_periodic = times - self.center, is_periodic
        self.half_span = max(np.abs(self.times).max(), 0.5 / max_frequency)
        self.half_size = scipy.fft.next_fast_len(
            math.ceil(2 * OVERSAMPLING * self.half_span * max_frequency)
        )
        self.grid_spacing = max_frequency / self.half_size
        self._first_index = 0 if is_real else -self.half_size

    def compute_table(self, v: Array) -> Array:
        """q at every node, up to index ``half_size``."""
        return self._compute_padded_table(v)[_PAD:-_PAD]

    def find_peaks(self, v: Array, threshold: float) -> tuple[Array, Array, float]:
        """The frequencies and q of the strongest peaks, and a bound on |q| over the whole band.

        Within a cell of width h, |q| exceeds its endpoints by at most h²/8·max|q″|. Cells that
        could exceed ``threshold`` are bisected until the margin is negligible.
        """
        table = self._compute_padded_table(v)
        nodes = np.abs(table[_PAD:-_PAD])
        max_value, error = nodes.max(), _TABLE_ERROR * np.abs(v).sum()
        margin = self._bound_interpolation_error(table, v, max_value)
        floor = min(max(threshold, max_value / 2), max_value)
        ends = np.maximum(nodes[:-1], nodes[1:])
        cells = np.flatnonzero(ends >= floor - margin)
        unexplored_bound = floor
        if len(cells) > _MAX_CELLS:
            order = np.argpartition(-ends[cells], _MAX_CELLS)
            unexplored_bound = ends[cells[order[_MAX_CELLS]]] + margin
            cells = np.sort(cells[order[:_MAX_CELLS]])
        positions = np.zeros(len(cells))
        values = np.zeros(len(cells), complex)
        bound = _bisect_cells(table, cells, margin, floor, 1e-10 * max_value, positions, values)
        heights, is_separated = np.abs(values), np.diff(cells) > 1
        is_rising = np.diff(heights) >= 0
        is_peak = np.append(True, is_separated | is_rising) & np.append(
            is_separated | ~is_rising, True
        )
        frequencies = (cells + positions + self._first_index)[is_peak] * self.grid_spacing
        values = values[is_peak] * np.exp(-2j * np.pi * frequencies * self.center)
        return frequencies, values, max(bound, unexplored_bound) + error

    def _bound_interpolation_error(self, table: Array, v: Array, max_value: float) -> float:
        """A bound on cell²/8·max|q″|."""
        if self.is_periodic:  # Bernstein's inequality
            fraction = (2 * np.pi * self.half_span * self.grid_spacing) ** 2 / 8
            return fraction * max_value / (1 - fraction)
        # Second differences miss q″ by 1/12 at a node, and 1/8 more between, of cell²·max|q⁗|.
        fourth_derivative_bound = np.abs(v) @ np.square(
            np.square(2 * np.pi * self.grid_spacing * self.times)
        )
        return (np.abs(np.diff(table, 2)).max() + (1 / 12 + 1 / 8) * fourth_derivative_bound) / 8

    def _compute_padded_table(self, v: Array) -> Array:
        first, stop = self._first_index - _PAD, self.half_size + _PAD + 1
        segment_size = max(_MIN_SEGMENT_SIZE, _NODES_PER_SAMPLE * len(v))
        if self.is_periodic and stop - first <= _SEGMENT_BATCH_SIZE * segment_size:
            return compute_periodic_transform(
                self.times, v, 2 * self.half_size, np.arange(first, stop)
            )
        return _compute_gridded_transform(
            self.times * self.grid_spacing, v, first, stop - first, segment_size
        )


def compute_periodic_transform(times: Array, v: Array, size: int, index: Array) -> Array:
    """q at the frequencies index/size, for integer times."""
    folded = np.zeros(size, v.dtype)
    np.add.at(folded, times.astype(int) % size, v)
    return scipy.fft.fft(folded, overwrite_x=True).take(index, mode="wrap")


def _compute_gridded_transform(
    cycles: Array, v: Array, first: int, count: int, segment_size: int
) -> Array:
    """Σ v·exp(−2πi·k·cycles) for ``count`` integers k from ``first``, in segments.

    Gaussian gridding (Greengard and Lee, 2004), with each segment shifted to frequency zero.
    """
    half = scipy.fft.next_fast_len(max(math.ceil(min(count, segment_size) / 2), _SPREAD_RADIUS))
    size = 4 * half
    centers = np.arange(first + half, first + count + half, 2 * half)
    gain = np.exp(2 * _SPREAD_VARIANCE * (np.pi * np.arange(-half, half) / size) ** 2)
    gain /= np.sqrt(2 * np.pi * _SPREAD_VARIANCE)
    table, v = np.empty((len(centers), 2 * half), complex), v.astype(complex)
    for start in range(0, len(centers), _SEGMENT_BATCH_SIZE):
        segments = slice(start, start + _SEGMENT_BATCH_SIZE)
        grids = np.zeros((len(centers[segments]), size), complex)
        _spread_samples(cycles, v, centers[segments], grids)
        grids = scipy.fft.fft(grids, overwrite_x=True)
        np.multiply(grids[:, -half:], gain[:half], out=table[segments, :half])
        np.multiply(grids[:, :half], gain[half:], out=table[segments, half:])
    return table.ravel()[:count]


@kernel
def _spread_samples(cycles: Array, values: Array, centers: Array, grids: Array) -> None:
    weights = np.empty(len(_GAUSSIAN))
    for j in range(len(cycles)):
        position = cycles[j] * grids.shape[1]
        nearest = round(position)
        # Two exponentials give all the weights, as the square in a Gaussian's exponent expands.
        slope = (position - nearest) / _SPREAD_VARIANCE
        factor = math.exp(-slope * (_SPREAD_RADIUS + (position - nearest) / 2))
        ratio = math.exp(slope)
        for tap in range(len(weights)):
            weights[tap], factor = factor * _GAUSSIAN[tap], factor * ratio
        for segment in range(len(centers)):
            angle = -2 * math.pi * (centers[segment] * cycles[j] % 1)
            value = values[j] * complex(math.cos(angle), math.sin(angle))
            for tap in range(len(weights)):  # negative indices wrap, as the FFT requires
                grids[segment, nearest - _SPREAD_RADIUS + tap] += weights[tap] * value


@kernel
def _interpolate_table(table: Array, cell: int, position: float) -> complex:
    total, norm = 0j, 0.0
    for tap in range(_TAPS):
        weight = _BARYCENTRIC[tap] / (position + (_PAD - 1 - tap))
        total += weight * table[cell + 1 + tap]
        norm += weight
    return total / norm


@kernel
def _bisect_cells(
    table: Array,
    cells: Array,
    margin: float,
    floor: float,
    accuracy: float,
    positions: Array,
    values: Array,
) -> float:
    """Store the position and value of each cell's maximum |q|. Return a bound over all cells."""
    bound = floor
    for c in range(len(cells)):
        left, right = table[cells[c] + _PAD], table[cells[c] + _PAD + 1]
        positions[c], values[c] = (0.0, left) if abs(left) > abs(right) else (1.0, right)
        active, best = [(0.0, abs(left), abs(right))], abs(values[c])
        length, excess = 1.0, margin
        while 0 < len(active) <= _MAX_INTERVALS // len(cells) and excess > accuracy:
            parents, active = active, active[:0]
            length, excess = length / 2, excess / 4
            for start, at_start, at_end in parents:
                value = _interpolate_table(table, cells[c], start + length)
                middle = abs(value)
                if middle > best:
                    best = middle
                    positions[c] = start + length
                    values[c] = value
                for half in ((start, at_start, middle), (start + length, middle, at_end)):
                    if max(half[1], half[2]) + excess > max(best, floor):
                        active.append(half)
        bound = max(bound, best + (excess if len(active) else 0.0))
    return bound
