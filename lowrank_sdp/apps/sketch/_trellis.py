"""The nearest point of a trellis lattice, by the Viterbi algorithm.

The lattice is the set of integer sequences that label a path from state 0 of Ungerboeck's 8-state
trellis: the state determines the next integer's parity, and that integer modulo 4 determines the
next state. At equal density its mean squared error is 22% below that of scalar rounding.

A seed dithers the lattice by a pseudorandom vector of zeros and ones. This adds no bits to the
coordinates, and makes the errors of two nearly equal vectors independent.

The kernels process tiles of shape (d, LANE_COUNT), one vector per lane, so that they vectorize.
"""

import numpy as np
from numpy import float32, int32, uint32

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

LANE_COUNT = 64  # after a change, clear numba's cache: it is compiled into the entropy coder
#: The mean squared error per coordinate, measured.
NOISE_VARIANCE = 0.26
#: The parity-check polynomials. Integer k leads from state s to
#: (s ^ PARITY_CHECKS[0]·(k & 1) ^ PARITY_CHECKS[1]·(k >> 1 & 1)) >> 1.
PARITY_CHECKS = (0o13, 0o04)


@kernel
def _compute_dither(word: int, multiplier: int) -> int32:
    return int32(uint32(word * multiplier) >> uint32(31))


@kernel
def _compute_coset_distance(value: float) -> float:
    """The distance to the nearest multiple of 4."""
    return abs(value - float32(4) * np.rint(value * float32(0.25)))


@kernel
def _select_survivor(first: float, second: float) -> tuple[float, bool]:
    return second if second < first else first, second < first


@kernel
def _run_forward_pass(tile: Array, words: Array, multipliers: Array, choices: Array) -> Array:
    """Return each final state's path cost. Bit s of ``choices`` selects state s's predecessor."""
    cost = np.empty((8, LANE_COUNT), float32)
    for state in range(8):
        for lane in range(LANE_COUNT):
            cost[state, lane] = 1e9 * state
    for i in range(len(tile)):
        word = words[i]
        for lane in range(LANE_COUNT):
            value = tile[i, lane] - float32(_compute_dither(word, multipliers[lane]))
            e0, e1 = _compute_coset_distance(value), _compute_coset_distance(value - float32(1))
            e2, e3 = float32(2) - e0, float32(2) - e1
            e0, e1, e2, e3 = e0 * e0, e1 * e1, e2 * e2, e3 * e3
            c0, c1, c2, c3 = cost[0, lane], cost[1, lane], cost[2, lane], cost[3, lane]
            c4, c5, c6, c7 = cost[4, lane], cost[5, lane], cost[6, lane], cost[7, lane]
            cost[0, lane], b0 = _select_survivor(c0 + e0, c4 + e2)
            cost[1, lane], b1 = _select_survivor(c2 + e0, c6 + e2)
            cost[2, lane], b2 = _select_survivor(c4 + e0, c0 + e2)
            cost[3, lane], b3 = _select_survivor(c6 + e0, c2 + e2)
            cost[4, lane], b4 = _select_survivor(c3 + e1, c7 + e3)
            cost[5, lane], b5 = _select_survivor(c1 + e1, c5 + e3)
            cost[6, lane], b6 = _select_survivor(c7 + e1, c3 + e3)
            cost[7, lane], b7 = _select_survivor(c5 + e1, c1 + e3)
            lower = b0 | b1 << 1 | b2 << 2 | b3 << 3
            choices[i, lane] = lower | b4 << 4 | b5 << 5 | b6 << 6 | b7 << 7
        if i % 256 == 255:  # renormalize the costs to preserve float32 precision
            for state in range(7, -1, -1):
                for lane in range(LANE_COUNT):
                    cost[state, lane] -= cost[0, lane]
    return cost


@kernel
def _trace_back(tile: Array, words: Array, multipliers: Array, cost: Array, points: Array) -> None:
    """Trace back the minimum-cost path, replacing the choices in ``points`` by its integers."""
    states = np.zeros(LANE_COUNT, int32)
    for end in range(8):
        for lane in range(LANE_COUNT):
            if cost[end, lane] < cost[states[lane], lane]:
                states[lane] = end
    for step in range(len(tile)):
        i = uint32(len(tile) - 1 - step)  # LLVM does not vectorize inside a descending loop
        word = words[i]
        for lane in range(LANE_COUNT):
            state = uint32(states[lane] & 7)
            odd = uint32(state >> 2)
            upper = uint32(uint32(uint32(points[i, lane]) >> state) & 1)
            residue = int32(odd + 2 * upper + _compute_dither(word, multipliers[lane]))
            quotient = int32(np.rint((tile[i, lane] - float32(residue)) * float32(0.25)))
            points[i, lane] = 4 * quotient + residue
            states[lane] = (state << 1) ^ (odd * PARITY_CHECKS[0]) ^ (upper * PARITY_CHECKS[1])


@kernel
def _compute_moments(tile: Array, points: Array, gains: Array, moments: Array) -> None:
    """Σ x², Σ x·e and Σ e² of the vectors x and their errors e, with the gains undone."""
    sums = np.zeros((3, LANE_COUNT), float32)
    for i in range(len(tile)):
        step = float32(1) / gains[i]
        for lane in range(LANE_COUNT):
            x = tile[i, lane] * step
            e = (float32(points[i, lane]) - tile[i, lane]) * step
            sums[0, lane] += x * x
            sums[1, lane] += x * e
            sums[2, lane] += e * e
    for k in range(3):
        for lane in range(LANE_COUNT):
            moments[lane, k] = sums[k, lane]


@kernel
def _load_tile(vectors: Array, rows: Array, scales: Array, gains: Array, tile: Array) -> None:
    for start in range(0, len(tile), 64):  # a blocked transpose stays in the cache
        block = tile[start : start + 64]
        for lane in range(LANE_COUNT):
            segment = vectors[rows[lane], start:]
            for i in range(len(block)):
                block[i, lane] = segment[i]
    for i in range(len(tile)):
        gain = gains[i]
        for lane in range(LANE_COUNT):
            tile[i, lane] *= gain * scales[lane]


@kernel
def _quantize_tiles(
    vectors: Array,
    rows: Array,
    scales: Array,
    gains: Array,
    words: Array,
    multipliers: Array,
    points: Array,
    moments: Array,
) -> None:
    tile = np.empty((len(gains), LANE_COUNT), float32)
    for tile_index in range(len(points)):
        _load_tile(vectors, rows[tile_index], scales[tile_index], gains, tile)
        cost = _run_forward_pass(tile, words, multipliers[tile_index], points[tile_index])
        _trace_back(tile, words, multipliers[tile_index], cost, points[tile_index])
        _compute_moments(tile, points[tile_index], gains, moments[tile_index])


def split_into_tiles(values: Array, dtype: type) -> Array:
    """Reshape to LANE_COUNT columns, padding with the last value."""
    out: Array = np.full(len(values) + -len(values) % LANE_COUNT, values[-1], dtype)
    out[: len(values)] = values
    return out.reshape(-1, LANE_COUNT)


def compute_seed_multipliers(seeds: Array) -> Array:
    """Coordinate i is shifted by the top bit of the 32-bit product of word i and this number."""
    return 2 * split_into_tiles(seeds, uint32) + 1


def find_nearest_points(
    vectors: Array, rows: Array, scales: Array, gains: Array, words: Array, seeds: Array
) -> tuple[Array, Array]:
    """Quantize ``vectors[rows]·scales·gains``.

    Returns the lattice points in tiles, and for each row the squared tangent of the angle between
    the vector and its lattice point divided by ``gains``.
    """
    multipliers = compute_seed_multipliers(seeds)
    points = np.empty((len(multipliers), len(gains), LANE_COUNT), int32)
    moments = np.empty((*multipliers.shape, 3))
    tiled_rows, tiled_scales = split_into_tiles(rows, np.int64), split_into_tiles(scales, float32)
    _quantize_tiles(vectors, tiled_rows, tiled_scales, gains, words, multipliers, points, moments)
    xx, xe, ee = moments.reshape(-1, 3)[: len(rows)].T
    return points, (xx * ee - xe**2) / np.maximum((xx + xe) ** 2, 1e-100)
