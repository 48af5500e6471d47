"""Sparse matrices applied to thin dense blocks, several times faster than scipy does it."""

import numpy as np

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.linalg.jit import kernel


def compressed(matrix: Sparse) -> tuple[Array, Array, Array]:
    """The arrays of a CSR or CSC matrix. Unsigned indices of one width compile once and skip
    the check for negative ones."""
    return matrix.indptr.astype(np.uint32), matrix.indices.astype(np.uint32), matrix.data


@kernel
def multiply(starts: Array, columns: Array, values: Array, block: Array) -> Array:
    """A square CSR matrix times a C-ordered block of the same dtype."""
    product = np.zeros_like(block)
    for i in range(len(block)):
        for entry in range(starts[i], starts[i + 1]):
            j, value = columns[entry], values[entry]
            for k in range(block.shape[1]):
                product[i, k] += value * block[j, k]
    return product


@kernel
def solve_ldl(starts: Array, rows: Array, values: Array, pivots: Array, block: Array) -> None:
    """Overwrite ``block`` with (L·D·Lᵀ)⁻¹·block, given L below its unit diagonal as CSC."""
    line = np.empty(block.shape[1])
    for j in range(len(block)):
        for k in range(len(line)):
            line[k] = block[j, k]
        for entry in range(starts[j], starts[j + 1]):
            i, value = rows[entry], values[entry]
            for k in range(len(line)):
                block[i, k] -= value * line[k]
    for j in range(len(block) - 1, -1, -1):
        for k in range(len(line)):
            line[k] = block[j, k] / pivots[j]
        for entry in range(starts[j], starts[j + 1]):
            i, value = rows[entry], values[entry]
            for k in range(len(line)):
                line[k] -= value * block[i, k]
        for k in range(len(line)):
            block[j, k] = line[k]
