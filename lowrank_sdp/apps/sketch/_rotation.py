"""A fast random rotation in any dimension.

Each stage pairs coordinate i with coordinate i + ⌊d/2⌋, negates the second at random, and
interleaves sums and differences. If d is odd, its last coordinate moves to the front. About
log₂ d stages spread any vector over all coordinates, as a Hadamard transform does, with no padding.
"""

import numpy as np

from lowrank_sdp.apps.sketch._hashing import Stream, generate_random_words
from lowrank_sdp.apps.sketch._vectors import VectorChunk, compute_reciprocal
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel

_SQRT_HALF = np.float32(np.sqrt(0.5))


@kernel
def _apply_stage(source: Array, weights: Array, target: Array) -> None:
    half, odd = len(source) // 2, len(source) % 2
    target[0] = source[-1]
    second, paired = source[half:], target[odd:]
    for i in range(half):
        a, b = source[i] * _SQRT_HALF, second[i] * weights[i]
        paired[2 * i], paired[2 * i + 1] = a + b, a - b


@kernel
def _rotate_rows(values: Array, scales: Array, weights: Array, out: Array) -> None:
    current, buffer = np.empty_like(out[0]), np.empty_like(out[0])
    for row in range(len(values)):
        for i in range(len(current)):
            current[i] = values[row, i] * scales[row]
        for stage in range(len(weights) - 1):
            _apply_stage(current, weights[stage], buffer)
            current, buffer = buffer, current
        _apply_stage(current, weights[-1], out[row])


class Rotation:
    def __init__(self, key: int, dimension: int, stage_count: int) -> None:
        half = dimension // 2
        flips = (
            generate_random_words(key, Stream.SIGNS, stage_count * half).reshape(stage_count, half)
            >> 63
        )
        self._weights = np.where(flips, -_SQRT_HALF, _SQRT_HALF)

    def rotate_directions(self, chunk: VectorChunk) -> Array:
        """Normalize and rotate the vectors, in float32."""
        out = np.empty(chunk.values.shape, np.float32)
        if len(out):
            _rotate_rows(chunk.values, compute_reciprocal(chunk.norms), self._weights, out)
        return out

    def invert(self, rotated: Array) -> Array:
        odd = rotated.shape[1] % 2
        for weights in self._weights[::-1]:
            sums, differences = rotated[:, odd::2], rotated[:, odd + 1 :: 2]
            halves = (sums + differences) * _SQRT_HALF, (sums - differences) * weights
            rotated = np.hstack([*halves, rotated[:, :odd]])
        return rotated
