"""One block's share of the Schur complement, Mₖₗ = Re tr(Aₖ·X·Aₗ·W), for sparse rows.

Rows are taken from the sparsest up. Row k meets only the rows before it, so U = X·Aₖ·W is needed
only at the positions that those fill: by a matrix product if they are many, else one by one
(Fujisawa, Kojima and Nakata, 1997).
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.model.stack import Entries

_BLAS_ADVANTAGE = 40  # multiplications that BLAS does in the time of one gathered by a loop


class Layout(NamedTuple):
    rows: Array  # in the order taken
    starts: Array  # of each row's entries in the upper triangle
    position: Array  # of each entry; positions are numbered by first use
    value: Array  # of each entry, halved on the diagonal
    i: Array  # of each position
    j: Array
    needed: Array  # how many positions each row and those before it fill


def lay_out(entries: Entries, order: int) -> Layout:
    row, i, j, value = entries.select(entries.i <= entries.j)
    # Among rows of like size a descending order keeps the writes to M contiguous.
    size_class = np.log2(np.bincount(row)[row]).astype(int) // 2
    ordering = np.lexsort((-row, size_class))
    row, i, j, value = row[ordering], i[ordering], j[ordering], value[ordering]
    starts = np.append(np.flatnonzero(np.diff(row, prepend=-1)), len(row))
    _, first, label = np.unique(i * order + j, return_index=True, return_inverse=True)
    position, first = np.argsort(np.argsort(first))[label], np.sort(first)
    return Layout(
        rows=row[starts[:-1]].astype(np.uint32),
        starts=starts.astype(np.uint32),
        position=position.astype(np.uint32),
        value=np.where(i == j, value / 2, value),
        i=i[first].astype(np.uint32),
        j=j[first].astype(np.uint32),
        needed=np.maximum.accumulate(position)[starts[1:] - 1] + 1,
    )


@kernel
def _half_product(layout: Layout, k: int, W: Array, slot: Array, lines: Array, AW: Array) -> int:
    """Put the non-zero rows of Aₖ·W in ``AW`` and their indices in ``lines``; count them."""
    count = 0
    for entry in range(layout.starts[k], layout.starts[k + 1]):
        i, j = layout.i[layout.position[entry]], layout.j[layout.position[entry]]
        value = layout.value[entry]
        for _ in range(2):  # the entry, then its mirror image
            if slot[i] < 0:
                slot[i], lines[count] = count, i
                for column in range(len(W)):
                    AW[count, column] = 0
                count += 1
            target, source = AW[slot[i]], W[j]
            for column in range(len(W)):
                target[column] += value * source[column]
            i, j, value = j, i, np.conj(value)
    for line in range(count):
        slot[lines[line]] = -1
    return count


@kernel
def _sample(layout: Layout, needed: int, X: Array, lines: Array, AW: Array, out: Array) -> None:
    """(U + Uᴴ)[i, j] at the first ``needed`` positions, where U = X[:, lines]·AW."""
    order, i, j = len(X), layout.i, layout.j
    if order * order * (len(lines) + 8) < 2 * _BLAS_ADVANTAGE * needed * (len(lines) - 1):
        columns = np.empty((len(lines), order), X.dtype)
        for line in range(len(lines)):
            for column in range(order):
                columns[line, column] = np.conj(X[lines[line], column])
        U = np.dot(columns.T, AW)
        for p in range(needed):
            out[p] = U[i[p], j[p]] + np.conj(U[j[p], i[p]])
        return
    for p in range(needed):
        out[p] = 0
    for line in range(len(lines)):
        x, w = X[lines[line]], AW[line]
        for p in range(needed):
            out[p] += np.conj(x[i[p]]) * w[j[p]] + x[j[p]] * np.conj(w[i[p]])


@kernel
def add_schur(layout: Layout, X: Array, W: Array, schur: Array) -> None:
    """Adds to the upper triangle of ``schur``."""
    rows, starts, position, value = layout.rows, layout.starts, layout.position, layout.value
    slot, lines = np.full(len(X), -1), np.empty(len(X), np.int64)
    AW, sampled = np.empty_like(X), np.empty(len(layout.i), X.dtype)
    for k in range(len(rows)):
        count = _half_product(layout, k, W, slot, lines, AW)
        _sample(layout, layout.needed[k], X, lines[:count], AW[:count], sampled)
        for earlier in range(k + 1):
            total = 0.0
            for entry in range(starts[earlier], starts[earlier + 1]):
                total += (np.conj(value[entry]) * sampled[position[entry]]).real
            schur[min(rows[k], rows[earlier]), max(rows[k], rows[earlier])] += total
