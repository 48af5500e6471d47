"""Gaussian frequency tables, and the entropy coder for lattice points."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from lowrank_sdp.apps.sketch._ans import FREQUENCY_BITS, SYMBOL_COUNT, encode_tiles
from lowrank_sdp.apps.sketch._ans_decoder import PADDING_WORDS, decode_tiles
from lowrank_sdp.apps.sketch._trellis import LANE_COUNT, compute_seed_multipliers, split_into_tiles
from lowrank_sdp.arrays import Array

_MAX_DEVIATIONS = 8.0  # beyond this, an escape takes fewer bits than a Gaussian symbol


class FrequencyTables(NamedTuple):
    """Coordinate i uses ``frequencies[k, parity]`` and ``shifts[k]``, for k = table_indices[i]."""

    table_indices: Array
    shifts: Array
    frequencies: Array

    @classmethod
    def from_deviations(cls, deviations: Array) -> Self:
        """Four tables per octave of standard deviation; one is exact for the last coordinate."""
        scale_levels = np.rint(4 * np.log2(deviations / deviations[-1]))
        scale_levels, table_indices = np.unique(scale_levels, return_inverse=True)
        sigma = (deviations[-1] * 2 ** (scale_levels / 4))[:, None, None]
        shifts = np.maximum(np.floor(np.log2(sigma / 8)), 0)
        high = np.arange(SYMBOL_COUNT) - SYMBOL_COUNT // 2
        centers = np.arange(2)[:, None] + 2**shifts * (2 * high + 1) - 1
        density = np.exp(-0.5 * np.minimum((centers / sigma) ** 2, 1000))
        has_slots = (np.abs(centers) <= _MAX_DEVIATIONS * sigma) | (high == high[0])
        probabilities = density / density.sum(axis=2, keepdims=True)
        counts = np.maximum(np.rint(probabilities * 2**FREQUENCY_BITS), 1) * has_slots
        is_mode = np.arange(SYMBOL_COUNT) == counts.argmax(axis=2, keepdims=True)
        counts += is_mode * (2**FREQUENCY_BITS - counts.sum(axis=2, keepdims=True))
        return cls(table_indices, shifts.ravel().astype(np.int64), counts.astype(np.uint16))

    def compute_intervals(self) -> Array:
        """Each symbol's first slot in the upper 16 bits, and its frequency in the lower.

        A symbol with zero frequency gets the interval of the escape.
        """
        counts = self.frequencies.astype(np.int32)
        intervals = ((counts.cumsum(axis=2, dtype=np.int32) - counts) << 16) | counts
        return np.where(counts, intervals, intervals[..., :1]).reshape(len(counts), -1)

    def compute_slot_symbols(self) -> Array:
        """The symbol of each slot, as a column index into `compute_intervals`."""
        symbols = np.resize(np.arange(2 * SYMBOL_COUNT, dtype=np.uint8), self.frequencies.size)
        return np.repeat(symbols, self.frequencies.ravel()).reshape(-1, 2 << FREQUENCY_BITS)


class EntropyCoder:
    def __init__(self, tables: FrequencyTables) -> None:
        self._tables = tables
        self._lookup = tables.table_indices, tables.shifts, tables.compute_intervals()

    @cached_property
    def _symbols(self) -> Array:
        return self._tables.compute_slot_symbols()

    def encode(self, points: Array, headers: Array, n_bytes: int) -> tuple[Array, Array]:
        """Return the codes of tiled ``points`` and their lengths in bits.

        A code longer than ``n_bytes`` is invalid. ``headers`` must lie between 2³² and 2⁴⁸.
        """
        code_count, width = len(headers), n_bytes // 2 + 6
        states, words = (
            split_into_tiles(headers, float),
            np.zeros((len(points), LANE_COUNT * width), np.uint16),
        )
        word_counts = encode_tiles(points, *self._lookup, states, words)
        codes = words.astype("<u2", copy=False).view(np.uint8).reshape(-1, 2 * width)
        bit_lengths = (16 * word_counts + np.log2(states + 0.5)).ravel()
        return codes[:code_count, :n_bytes], bit_lengths[:code_count]

    def decode(
        self, codes: Array, offset_words: Array, seeds: Array, steps: Array
    ) -> tuple[Array, Array, Array]:
        """Return the points times ``steps`` (column-major), their squared norms and the headers.

        A header is zero if decoding did not consume exactly the whole code.
        """
        (code_count, n_bytes), multipliers = codes.shape, compute_seed_multipliers(seeds)
        tile_count, width = len(multipliers), -(-n_bytes // 2)
        padded = np.zeros((multipliers.size, 2 * width), np.uint8)
        padded[:code_count, :n_bytes] = codes
        words = np.zeros((tile_count, PADDING_WORDS + LANE_COUNT * width), np.uint16)
        words[:, PADDING_WORDS:] = padded.view("<u2").reshape(tile_count, -1)
        # Pad the rows: a power-of-two stride would cause cache conflict misses.
        points = np.empty((len(steps), multipliers.size + 16), np.float32)
        squared_norms, headers = np.empty(multipliers.shape), np.empty(multipliers.shape, np.uint64)
        table_indices, *tables = *self._lookup, self._symbols
        coordinates, outputs = (
            (table_indices, offset_words, steps),
            (points, squared_norms, headers),
        )
        decode_tiles(words, coordinates, multipliers, tuple(tables), outputs)
        return (
            points.T[:code_count],
            squared_norms.ravel()[:code_count],
            headers.ravel()[:code_count],
        )
