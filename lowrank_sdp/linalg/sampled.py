"""Chosen entries of a product of two factors, without forming the product."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel


@kernel
def _fill(rows: Array, columns: Array, left: Array, right: Array, out: Array) -> None:
    for entry in range(len(out)):
        i, j = np.uint64(rows[entry]), np.uint64(columns[entry])
        total = out[entry]
        for k in range(left.shape[1]):
            total += left[i, k] * np.conj(right[j, k])
        out[entry] = total


def sampled_product(rows: Array, columns: Array, left: Array, right: Array) -> Array:
    """``(left @ rightᴴ)[rows, columns]``."""
    dtype = np.result_type(left, right)
    out = np.zeros(len(rows), dtype)
    _fill(rows, columns, np.ascontiguousarray(left, dtype), np.ascontiguousarray(right, dtype), out)
    return out
