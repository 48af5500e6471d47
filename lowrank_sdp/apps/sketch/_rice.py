"""Unbiased randomized rounding to integers, and their Rice code.

Integer k is zigzag-mapped to z = 2k if k ≥ 0 and −2k − 1 otherwise. A code holds bit 0 of every z,
then bit 1, and so on for ``low_bits`` planes; then, for each z, z >> low_bits zeros and a one. The
kernels use one byte per bit, and numpy packs them.
"""

import numpy as np
from numpy import int32, uint32, uint64

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel


@kernel
def _hash_word(word: uint32) -> uint32:
    word = uint32(uint32(word ^ (word >> uint32(16))) * uint32(0x7FEB352D))
    return uint32(uint32(word ^ (word >> uint32(15))) * uint32(0x846CA68B))


@kernel
def _round_randomly(values: Array, scale: float, seed: int, out: Array) -> None:
    """Round up with probability equal to the fractional part, and zigzag-map the result.

    The random numbers are hashes of ``seed`` and the coordinate index.
    """
    low_seed, high_seed = uint32(seed), uint32(seed >> uint64(32))
    for i in range(len(out)):
        out[i] = _hash_word(uint32(_hash_word(uint32(uint32(i) + low_seed)) ^ high_seed))
    for i in range(len(out)):
        k = int32(np.floor(values[i] * scale + (out[i] * 2.0**-32 + 0.5)))
        out[i] = (k << 1) ^ (k >> 31)


@kernel
def _write_planes(integers: Array, low_bits: int, plane_bytes: Array, bits: Array) -> None:
    for plane in range(low_bits):
        if plane % 8 == 0:  # SIMD processes four times as many uint8 as int32
            for i in range(len(integers)):
                plane_bytes[i] = uint32(integers[i]) >> uint32(plane & 31)
        start, mask = uint64(plane * len(integers)), np.uint8(1 << plane % 8)
        for i in range(len(integers)):
            bits[start + uint64(i)] = np.uint8(plane_bytes[i] & mask) != 0


@kernel
def _write_unary(integers: Array, low_bits: int, bits: Array) -> bool:
    """Return whether the unary parts fit in ``bits``. Overwrites ``integers``."""
    start, length = low_bits * len(integers), uint32(0)
    for i in range(start, len(bits)):
        bits[uint64(i)] = 0
    for i in range(len(integers)):
        integers[i] = (uint32(integers[i]) >> uint32(low_bits & 31)) + uint32(1)
        length = uint32(length + uint32(integers[i]))
    fits, end = bool(start + length <= len(bits)), start - 1
    for i in range(len(integers) * fits):
        end += integers[i]
        bits[uint64(end)] = 1
    return fits


@kernel
def _encode_rows(values: Array, scales: Array, seeds: Array, low_bits: int, bits: Array) -> Array:
    integers, plane_bytes = np.empty(values.shape[1], int32), np.empty(values.shape[1], np.uint8)
    fits = np.empty(len(values), np.bool_)
    for row in range(len(values)):
        _round_randomly(values[row], scales[row], seeds[row], integers)
        _write_planes(integers, low_bits, plane_bytes, bits[row])
        fits[row] = _write_unary(integers, low_bits, bits[row])
    return fits


def encode(
    values: Array, scales: Array, seeds: Array, low_bits: int, n_bytes: int
) -> tuple[Array, Array]:
    """Encode each row times its scale. Return the codes and a mask of those that fit."""
    bits = np.empty((len(values), 8 * n_bytes), np.uint8)
    fits = _encode_rows(values, scales, seeds, low_bits, bits)
    return np.packbits(bits).reshape(-1, n_bytes), fits


@kernel
def _decode_rows(bits: Array, low_bits: int, out: Array) -> Array:
    count, is_complete = out.shape[1], np.empty(len(bits), np.bool_)
    terminators, integers = np.full(count + 2, -1, int32), np.empty(count, int32)
    for row in range(len(bits)):
        unary, terminator_count = bits[row, low_bits * count :], 1
        for position in range(len(unary)):
            terminators[uint64(min(terminator_count, count + 1))] = position
            terminator_count += unary[position]
        is_complete[row] = terminator_count == count + 1
        for i in range(count):
            integers[i] = (terminators[i + 1] - terminators[i] - 1) << low_bits
        for plane in range(low_bits):
            source = bits[row, plane * count :]
            for i in range(count):
                integers[i] |= source[i] << plane
        for i in range(count):
            out[row, i] = int32((integers[i] >> 1) ^ -(integers[i] & 1))
    return is_complete


def decode(codes: Array, count: int, low_bits: int) -> tuple[Array, Array]:
    """Return ``count`` integers per code, as floats, and a mask of codes with exactly that many."""
    out = np.empty((len(codes), count))
    return out, _decode_rows(np.unpackbits(codes).reshape(len(codes), -1), low_bits, out)
