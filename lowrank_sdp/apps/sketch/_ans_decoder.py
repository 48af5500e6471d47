"""Decoder for the rANS codes of `_ans`. It dominates the time of a query.

All lanes advance together. A 48-bit state is split into its upper 32 and lower 16 bits, so that
all arithmetic uses 32-bit lanes. Table lookups do not vectorize, so they have separate loops.
"""

import numpy as np
from numpy import int32, uint32

from lowrank_sdp.apps.sketch._ans import ESCAPE_HALF_BITS, FREQUENCY_BITS, SYMBOL_COUNT
from lowrank_sdp.apps.sketch._trellis import LANE_COUNT, PARITY_CHECKS
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

# Row offsets into the flat scratch array.
_UPPER, _LOWER, _POSITION, _WORD, _INTERVAL, _RAW, _HIGH, _TRELLIS_STATE, _OFFSET, _SCRATCH_SIZE = (
    range(0, 10 * LANE_COUNT, LANE_COUNT)
)

#: Precedes the first lane's code, so that underflow is detected as in the other lanes.
PADDING_WORDS = 2


@kernel
def _pop_intervals(scratch: Array, source: int, bits: int, words: Array) -> None:
    """Remove the intervals in scratch row ``source``, out of 2**bits slots, from each lane's state.

    A corrupt code may exhaust its words. It then reads arbitrary words within the array's bounds.
    """
    bits &= 15  # a known range lets the shifts use 32-bit lanes
    for lane in range(LANE_COUNT):
        scratch[_WORD + lane] = words[scratch[_POSITION + lane]]
    for lane in range(LANE_COUNT):
        upper, lower = scratch[_UPPER + lane], scratch[_LOWER + lane]
        interval = scratch[source + lane]
        start, frequency = uint32(interval >> 16), uint32(interval & 0xFFFF)
        # The new state is frequency·(state >> bits) + slot − start, by long multiplication.
        digit = uint32((uint32(upper << (16 - bits)) | uint32(lower >> bits)) & 0xFFFF)
        lower = uint32(frequency * digit + uint32(lower & ((1 << bits) - 1)) - start)
        upper = uint32(frequency * uint32(upper >> bits) + uint32(lower >> 16))
        lower = uint32(lower & 0xFFFF)
        must_refill, word = upper < uint32(1 << 16), scratch[_WORD + lane]
        scratch[_UPPER + lane] = uint32(uint32(upper << 16) | lower) if must_refill else upper
        scratch[_LOWER + lane] = word if must_refill else lower
        scratch[_POSITION + lane] = max(int32(scratch[_POSITION + lane] - must_refill), int32(0))


@kernel
def _pop_escapes(scratch: Array, words: Array) -> None:
    for half in range(2):
        for lane in range(LANE_COUNT):
            raw = int32(scratch[_LOWER + lane] & (2**ESCAPE_HALF_BITS - 1))
            scratch[_RAW + lane] = 2**ESCAPE_HALF_BITS
            if scratch[_INTERVAL + lane] < 1 << 16:
                sign_extension = -(raw >> (ESCAPE_HALF_BITS - 1))
                upper_bits = int32(scratch[_HIGH + lane]) if half else sign_extension
                scratch[_HIGH + lane] = upper_bits << ESCAPE_HALF_BITS | raw
                scratch[_RAW + lane] = raw << 16 | 1
        _pop_intervals(scratch, np.int64(_RAW), np.int64(ESCAPE_HALF_BITS), words)


@kernel
def _pop_coordinate(scratch: Array, table: int, tables: tuple, words: Array) -> None:
    """Read each lane's integer, without its parity, into row ``_HIGH``."""
    shifts, intervals, symbols = tables
    for lane in range(LANE_COUNT):
        parity = (scratch[_TRELLIS_STATE + lane] ^ scratch[_OFFSET + lane]) & 1
        scratch[_HIGH + lane] = (
            scratch[_LOWER + lane] & (2**FREQUENCY_BITS - 1) | parity << FREQUENCY_BITS
        )
    for lane in range(LANE_COUNT):
        symbol = symbols[table, scratch[_HIGH + lane]]
        scratch[_HIGH + lane], scratch[_INTERVAL + lane] = symbol, intervals[table, symbol]
    _pop_intervals(scratch, _INTERVAL, FREQUENCY_BITS, words)
    has_escape = False
    for lane in range(LANE_COUNT):
        has_escape |= scratch[_INTERVAL + lane] < uint32(1 << 16)  # the escape has the first slot
        scratch[_HIGH + lane] = (scratch[_HIGH + lane] & (SYMBOL_COUNT - 1)) - SYMBOL_COUNT // 2
    if has_escape:
        _pop_escapes(scratch, words)
    shift = shifts[table] & 15
    if shift:
        for lane in range(LANE_COUNT):
            raw = uint32(scratch[_LOWER + lane] & ((1 << shift) - 1))
            scratch[_HIGH + lane] = scratch[_HIGH + lane] << shift | raw
            scratch[_RAW + lane] = raw << 16 | 1
        _pop_intervals(scratch, np.int64(_RAW), shift, words)


@kernel
def _get_last_word_index(lane: int, width: int) -> int:
    return PADDING_WORDS + (lane + 1) * width - 1


@kernel
def _initialize_scratch(words: Array, width: int) -> Array:
    """The scratch array, with each lane's state and the position of its next word."""
    scratch = np.zeros(_SCRATCH_SIZE, uint32)
    for lane in range(LANE_COUNT):
        position, state = _get_last_word_index(lane, width), 0
        while position > _get_last_word_index(lane - 1, width) and state < 1 << 32:
            state, position = state << 16 | words[position], position - 1
        scratch[_UPPER + lane], scratch[_LOWER + lane] = state >> 16, state & 0xFFFF
        scratch[_POSITION + lane] = position
    return scratch


@kernel
def decode_tiles(
    words: Array, coordinates: tuple, multipliers: Array, tables: tuple, out: tuple
) -> None:
    """Decode tiles of codes. Each row of ``words`` is `PADDING_WORDS`, then one tile's codes.

    ``coordinates`` holds each coordinate's table index, offset word and step. ``out`` receives the
    points times the steps, one per column, and their squared norms and headers by tile and lane.
    """
    (table_indices, offset_words, steps), (points, squared_norms, headers) = coordinates, out
    width = words.shape[1] // LANE_COUNT
    for tile_index in range(len(words)):
        tile = words[tile_index]
        scratch, sums = _initialize_scratch(tile, width), np.zeros(LANE_COUNT)
        first_column = np.uint64(tile_index * LANE_COUNT)
        for i in range(len(table_indices)):
            word, step = offset_words[i], steps[i]
            for lane in range(LANE_COUNT):
                scratch[_OFFSET + lane] = uint32(word * multipliers[tile_index, lane]) >> uint32(31)
            _pop_coordinate(scratch, uint32(table_indices[i]), tables, tile)
            for lane in range(LANE_COUNT):
                trellis_state, offset = scratch[_TRELLIS_STATE + lane], scratch[_OFFSET + lane]
                point = int32(2 * scratch[_HIGH + lane] + ((trellis_state ^ offset) & 1))
                odd, upper = trellis_state & 1, ((point - offset) >> 1) & 1
                feedback = odd * PARITY_CHECKS[0] ^ upper * PARITY_CHECKS[1]
                scratch[_TRELLIS_STATE + lane] = (trellis_state ^ feedback) >> 1
                points[i, first_column + np.uint64(lane)] = np.float32(point) * step
            for lane in range(LANE_COUNT):
                sums[lane] += np.float64(points[i, first_column + np.uint64(lane)]) ** 2
        for lane in range(LANE_COUNT):
            is_fully_consumed = scratch[_POSITION + lane] == _get_last_word_index(lane - 1, width)
            state = scratch[_UPPER + lane] << 16 | scratch[_LOWER + lane]
            headers[tile_index, lane] = state * is_fully_consumed
            squared_norms[tile_index, lane] = sums[lane]
