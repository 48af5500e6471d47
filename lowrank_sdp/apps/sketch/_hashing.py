"""Hashes and pseudorandom streams of the file format: SplitMix64, independent of numpy's."""

from enum import IntEnum
from typing import Any

import numpy as np

from lowrank_sdp.arrays import Array


class Stream(IntEnum):
    """Independent streams derived from a sketch's key. The values are part of the file format."""

    SIGNS = 1
    COSETS = 2
    SAMPLE = 3
    PROBE = 4
    IDENTITY = 5


def mix_bits(words: Array) -> Array:
    """A bijection of uint64 in which every output bit depends on every input bit."""
    words = (words ^ (words >> 30)) * 0xBF58476D1CE4E5B9
    words = (words ^ (words >> 27)) * 0x94D049BB133111EB
    return words ^ (words >> 31)


def generate_random_words(key: int, stream: Stream, count: int) -> Array:
    start = mix_bits(np.array([key ^ stream], np.uint64))
    return mix_bits(start + np.arange(1, count + 1, dtype=np.uint64) * 0x9E3779B97F4A7C15)


def derive_key(key: int, parameters: Any) -> int:
    """Combine ``key`` with the ``parameters`` that determine decoding.

    Otherwise two sketches with the same seed would accept, and misread, each other's codes.
    """
    words = np.ravel(np.asarray(parameters, float)).view(np.uint64)
    return int(mix_bits(words ^ generate_random_words(key, Stream.IDENTITY, len(words))).sum()) >> 1


def compute_check_bits(key: int, headers: Array, bit_count: int) -> Array:
    """A keyed hash of each header, which identifies the sketch that made the code."""
    return mix_bits(headers ^ np.uint64(key)) >> (64 - bit_count)


def hash_codes(codes: Array) -> Array:
    """A 64-bit hash of each code."""
    word_count = -(-codes.shape[1] // 8)
    padded = np.zeros((len(codes), 8 * word_count), np.uint8)
    padded[:, : codes.shape[1]] = codes
    salts = generate_random_words(0, Stream.IDENTITY, word_count)
    return mix_bits(padded.view("<u8") ^ salts).sum(axis=1)
