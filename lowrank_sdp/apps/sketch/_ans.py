"""Encoder for range asymmetric numeral systems (rANS; Duda, 2013). See also `_ans_decoder`.

A code is one little-endian integer. The coder's state is initialized to the header and grows by
log₂(1/probability) bits per coordinate, so there is no framing overhead. The top 33 to 48 bits of
a code are the final state, and the rest are 16-bit words emitted by renormalization.

An integer k is decomposed as parity + 2·(low + 2^shift·high). The trellis implies the parity,
``low`` is coded uniformly, and ``high`` with the coordinate's frequency table for that parity.
"""

import numpy as np
from numpy import int32, uint32

from lowrank_sdp.apps.sketch._trellis import LANE_COUNT
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

FREQUENCY_BITS = 14  # a table's frequencies sum to 2**14
#: The symbol is high + 64. Symbol 0 is the escape: ``high`` follows in two uniformly coded halves.
SYMBOL_COUNT = 128
ESCAPE_HALF_BITS = 12
_WORD_RADIX, _STATE_LIMIT = 2.0**16, 2.0**48

# All lanes advance together, so that the loops vectorize. States are integers stored in float64,
# where they are exact and division is faster. These are row offsets into the integer scratch array,
# which is flat so that the compiler can prove that rows do not alias.
_INTERVAL, _RAW, _POSITION, _WORDS, _INDEX, _SCRATCH_SIZE = range(0, 6 * LANE_COUNT, LANE_COUNT)


@kernel
def _is_escape(interval: int) -> bool:
    return interval < 1 << 16  # the escape has the first slot


@kernel
def _push_intervals(
    states: Array, scratch: Array, source: int, slot_count: float, words: Array
) -> None:
    """Encode the intervals in scratch row ``source``, out of ``slot_count`` slots, in each lane."""
    for lane in range(LANE_COUNT):
        interval = scratch[source + lane]
        start, frequency = int32(interval >> 16), int32(interval & 0xFFFF)
        state, upper = states[lane], np.floor(states[lane] / _WORD_RADIX)
        must_emit = state >= frequency * (_STATE_LIMIT / slot_count)
        scratch[_WORDS + lane] = int32(state - upper * _WORD_RADIX)
        scratch[_INDEX + lane] = scratch[_POSITION + lane]
        scratch[_POSITION + lane] += must_emit
        state = upper if must_emit else state
        quotient = np.floor((state + 0.5) / frequency)
        states[lane] = state + start + quotient * (slot_count - frequency)
    for lane in range(LANE_COUNT):  # a word that was not emitted is overwritten later
        words[uint32(scratch[_INDEX + lane])] = scratch[_WORDS + lane]


@kernel
def _push_escapes(points: Array, shift: int, states: Array, scratch: Array, words: Array) -> None:
    """Lanes without an escape encode the full interval, which leaves their state unchanged."""
    for half in range(2):
        for lane in range(LANE_COUNT):
            raw = (points[lane] >> (shift + 1 + half * ESCAPE_HALF_BITS)) & (
                2**ESCAPE_HALF_BITS - 1
            )
            is_escape = _is_escape(scratch[_INTERVAL + lane])
            scratch[_RAW + lane] = raw << 16 | 1 if is_escape else 2**ESCAPE_HALF_BITS
        _push_intervals(states, scratch, _RAW, 2.0**ESCAPE_HALF_BITS, words)


@kernel
def _look_up_intervals(
    tile: Array, i: int, shift: int, intervals: Array, table: int, scratch: Array
) -> bool:
    """Write coordinate i's intervals to row ``_INTERVAL``. Return whether any is an escape."""
    has_escape = False
    for lane in range(LANE_COUNT):
        symbol = uint32(int32(tile[i, lane] >> (shift + 1)) + SYMBOL_COUNT // 2)
        scratch[_INDEX + lane] = symbol * (symbol < SYMBOL_COUNT) + SYMBOL_COUNT * (
            tile[i, lane] & 1
        )
    for lane in range(LANE_COUNT):
        scratch[_INTERVAL + lane] = intervals[table, uint32(scratch[_INDEX + lane])]
    for lane in range(LANE_COUNT):
        has_escape |= _is_escape(scratch[_INTERVAL + lane])
    return has_escape


@kernel
def _encode_tile(
    tile: Array, table_indices: Array, shifts: Array, intervals: Array, states: Array, words: Array
) -> Array:
    """Encode a tile into ``states``, last coordinate first. Return each lane's word count."""
    width, scratch = len(words) // LANE_COUNT, np.empty(_SCRATCH_SIZE, int32)
    for lane in range(LANE_COUNT):
        scratch[_POSITION + lane] = lane * width
    for step in range(len(tile)):
        i = uint32(len(tile) - 1 - step)
        table = uint32(table_indices[i])
        shift = shifts[table] & 15  # a known range lets the shifts below use 32-bit lanes
        if shift:
            for lane in range(LANE_COUNT):
                scratch[_RAW + lane] = (((tile[i, lane] >> 1) & ((1 << shift) - 1)) << 16) | 1
            _push_intervals(states, scratch, _RAW, float(1 << shift), words)
        if _look_up_intervals(tile, i, shift, intervals, table, scratch):
            _push_escapes(tile[i], shift, states, scratch, words)
        _push_intervals(states, scratch, _INTERVAL, 2.0**FREQUENCY_BITS, words)
        for lane in range(LANE_COUNT):  # an overlong code must not overwrite the next lane
            scratch[_POSITION + lane] = min(
                scratch[_POSITION + lane], int32((lane + 1) * width - 4)
            )
    for lane in range(LANE_COUNT):
        for k in range(3):
            words[scratch[_POSITION + lane] + k] = np.int64(states[lane]) >> (16 * k)
        scratch[_POSITION + lane] -= lane * width
    return scratch[_POSITION : _POSITION + LANE_COUNT]


@kernel
def encode_tiles(
    points: Array,
    table_indices: Array,
    shifts: Array,
    intervals: Array,
    states: Array,
    words: Array,
) -> Array:
    """Encode each tile of ``points`` into ``words``. Return the word counts by tile and lane."""
    word_counts = np.empty((len(points), LANE_COUNT), int32)
    for tile_index in range(len(points)):
        tile_word_counts = _encode_tile(
            points[tile_index],
            table_indices,
            shifts,
            intervals,
            states[tile_index],
            words[tile_index],
        )
        for lane in range(LANE_COUNT):
            word_counts[tile_index, lane] = tile_word_counts[lane]
    return word_counts
