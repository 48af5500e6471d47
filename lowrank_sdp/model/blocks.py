"""The blocks of a problem, and their assembly into one form."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.model.form import Form
from lowrank_sdp.model.inputs import numbers, order_of, real_rows, stack_of
from lowrank_sdp.model.stack import Entries, Stack

Cone = Literal["psd", "nonnegative", "free"]


@dataclass(frozen=True)
class Block:
    """One variable of a problem with several, and its coefficients in every row.

    A ``"psd"`` block takes the arguments of `Problem`, with None for a zero matrix. A
    ``"nonnegative"`` or ``"free"`` block is a vector: ``C`` is a vector, and each of ``A_eq``,
    ``A_ub`` and ``A_sq`` is a matrix with one row per constraint. One that is left out is zero.
    """

    C: Any
    A_eq: Any = None
    A_ub: Any = None
    _: KW_ONLY
    A_sq: Any = None
    cone: Cone = "psd"
    diagonal: Any = None
    identity_blocks: int | None = None


class BlockShape(NamedTuple):
    cone: Cone
    size: int


def assemble(
    blocks: Sequence[Block], b_eq: Any, b_ub: Any, b_sq: Any, below_identity: bool, maximize: bool
) -> tuple[Form, tuple[BlockShape, ...]]:
    """Rows come in the order A_eq, A_ub, A_sq, then each block's fixed entries."""
    if not blocks:
        raise ValueError("A problem needs at least one block.")
    given = {"eq": b_eq, "ub": b_ub, "sq": b_sq}
    rhs = {k: numbers([] if b is None else b, f"b_{k}").ravel() for k, b in given.items()}
    counts = {kind: len(b) for kind, b in rhs.items()}
    for kind, count in counts.items():
        if count and all(getattr(block, f"A_{kind}") is None for block in blocks):
            raise ValueError(f"b_{kind} is given without A_{kind}.")
    labels = [f"blocks[{k}]." if len(blocks) > 1 else "" for k in range(len(blocks))]
    shapes = tuple(map(_shape, blocks, labels))
    labelled = list(zip(blocks, shapes, labels, strict=True))
    matrices, fixed_values = _matrix_rows([x for x in labelled if x[1].cone == "psd"], counts)
    vectors = [x for x in labelled if x[1].cone != "psd"]
    kinds = np.repeat([*counts, "fixed"], [*counts.values(), len(fixed_values)])
    form = Form(
        matrices=matrices,
        linear=_vector_rows(vectors, counts, len(fixed_values)),
        rhs=np.concatenate([*rhs.values(), fixed_values]),
        inequality=kinds == "ub",
        softness=(kinds == "sq").astype(float),
        block_sizes=tuple(size for cone, size in shapes if cone == "psd"),
        free=np.repeat(
            np.array([shape.cone == "free" for _, shape, _ in vectors], bool),
            np.array([shape.size for _, shape, _ in vectors], int),
        ),
        below_identity=below_identity,
    )
    return form.with_cost_times(-1.0) if maximize else form, shapes


def _shape(block: Block, label: str) -> BlockShape:
    if block.cone == "psd":
        return BlockShape("psd", order_of(block.C, f"{label}C"))
    if block.cone not in ("nonnegative", "free"):
        raise ValueError(f"{label}cone must be 'psd', 'nonnegative' or 'free', got {block.cone!r}.")
    if block.diagonal is not None or block.identity_blocks is not None:
        raise ValueError(f"{label}diagonal and identity_blocks need a 'psd' block.")
    return BlockShape(block.cone, numbers(block.C, f"{label}C").size)


def _require_count(found: int, count: int, label: str, kind: str) -> None:
    if found != count:
        raise ValueError(f"{label}A_{kind} has {found} rows, but b_{kind} has {count}.")


def _matrix_rows(
    blocks: list[tuple[Block, BlockShape, str]], counts: dict[str, int]
) -> tuple[Stack, Array]:
    """The stack of all matrix blocks, and the right-hand sides of their fixed entries."""
    parts, costs, fixed_values = [], [], [np.zeros(0)]
    start, next_fixed_row = 0, sum(counts.values())
    for block, (_, order), label in blocks:
        first_row = 0
        for kind, count in counts.items():
            if (matrices := getattr(block, f"A_{kind}")) is not None:
                stack = stack_of(matrices, order, f"{label}A_{kind}[{{}}]")
                _require_count(stack.count, count, label, kind)
                parts.append((first_row, start, stack))
            first_row += count
        costs.append((start, stack_of([block.C], order, f"{label}C")))
        fixed, values = _fixed_entries(block, order, label)
        parts.append((next_fixed_row, start, Stack(len(values), order, fixed)))
        fixed_values.append(values)
        start, next_fixed_row = start + order, next_fixed_row + len(values)
    parts += [(next_fixed_row, *cost) for cost in costs]
    dtype = np.result_type(float, *{part.dtype for *_, part in parts})
    stack = Stack.assembled(next_fixed_row + 1, start, parts)
    return _fix_imaginary_parts(stack, blocks, np.concatenate(fixed_values), dtype)


def _fixed_entries(block: Block, order: int, label: str) -> tuple[Entries, Array]:
    """The rows that ``diagonal`` or ``identity_blocks`` stand for, and their right-hand sides."""
    if block.diagonal is not None:
        if block.identity_blocks is not None:
            raise ValueError(f"Give {label}diagonal or {label}identity_blocks, not both.")
        diagonal = numbers(block.diagonal, f"{label}diagonal")
        if diagonal.shape not in ((), (order,)):
            raise ValueError(f"{label}diagonal must be a number or {order} numbers.")
        index = np.arange(order)
        return Entries(index, index, index, np.ones(order)), np.broadcast_to(diagonal, order)
    if block.identity_blocks is None:
        return Entries.none(), np.zeros(0)
    i, j = _within_blocks(order, block.identity_blocks, label, offset=0)
    entries = Entries(np.arange(len(i)), i, j, np.where(i == j, 1.0, 0.5))
    return entries.mirrored(), (i == j).astype(float)


def _within_blocks(order: int, size: int, label: str, offset: int) -> tuple[Array, Array]:
    if not isinstance(size, int | np.integer) or size < 1 or order % size:
        raise ValueError(f"{label}identity_blocks must be an integer that divides {order}.")
    i, j = (np.add.outer(np.arange(0, order, size), k) for k in np.triu_indices(size, offset))
    return i.ravel(), j.ravel()


def _fix_imaginary_parts(
    stack: Stack, blocks: list[tuple[Block, BlockShape, str]], values: Array, dtype: np.dtype
) -> tuple[Stack, Array]:
    """With complex data, an identity block also has no imaginary part: add those rows."""
    start, pairs = 0, [np.zeros((2, 0), int)]
    for block, (_, order), label in blocks:
        if block.identity_blocks is not None and dtype.kind == "c":
            pairs.append(start + np.array(_within_blocks(order, block.identity_blocks, label, 1)))
        start += order
    i, j = np.hstack(pairs)
    if not len(i):
        return stack, values
    extra = Stack(len(i), start, Entries(np.arange(len(i)), i, j, np.full(len(i), 0.5j)).mirrored())
    joined = Stack.assembled(len(stack) + len(i), start, [(0, 0, stack), (len(stack), 0, extra)])
    cost = len(stack) - 1
    cost_last = np.append(np.delete(np.arange(len(joined)), cost), cost)
    return joined.take(cost_last), np.append(values, np.zeros(len(i)))


def _vector_rows(
    blocks: list[tuple[Block, BlockShape, str]], counts: dict[str, int], n_fixed: int
) -> Sparse:
    if not blocks:
        return sp.csr_array((sum(counts.values()) + n_fixed + 1, 0))
    columns = []
    for block, (_, size), label in blocks:
        rows = []
        for kind, count in counts.items():
            matrix = getattr(block, f"A_{kind}")
            given = sp.csr_array((count, size)) if matrix is None else matrix
            rows.append(real_rows(given, size, f"{label}A_{kind}"))
            _require_count(rows[-1].shape[0], count, label, kind)
        cost = real_rows(np.ravel(block.C), size, f"{label}C")
        columns.append(sp.vstack([*rows, sp.csr_array((n_fixed, size)), cost]))
    linear = sp.hstack(columns, format="csr")
    linear.eliminate_zeros()
    return linear
