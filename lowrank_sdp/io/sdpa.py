"""The sparse SDPA format: maximise ⟨F₀,X⟩ subject to ⟨Fₖ,X⟩ = cₖ and X ≽ 0."""

import gzip
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array
from lowrank_sdp.io.atomic import atomic_path
from lowrank_sdp.io.bounded import read_bytes
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.blocks import BlockShape
from lowrank_sdp.model.form import Form
from lowrank_sdp.model.inputs import LARGEST_ENTRY
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.stack import Entries, Stack

_BYTES_PER_INDEX = 1000  # the least that a solve needs for each row of X: a few thin factors
_PUNCTUATION = bytes.maketrans(b"{}(),dD", b"     ee")  # Fortran writes exponents with D
_COMMENT = re.compile(rb'["*#%=][^\r\n]*')
#: SCIP-SDP's extensions. They look like comments, but add constraints.
_SECTION = re.compile(rb"\*[ \t]*(INTEGER|RANK1)[^a-z\r\n]*(?![^\r\n])", re.IGNORECASE)
_SECTION_MEANINGS = {"INTEGER": "integer variables", "RANK1": "rank-one blocks"}
_LEADING_NUMBER = re.compile(r"\s*[-+]?\.?\d[\d.]*([eE][-+]?\d+)?")

_Line = tuple[int, str]


def read_sdpa(path: str | os.PathLike[str]) -> Problem:
    """Read a sparse SDPA file (``.dat-s``), which may be compressed with gzip.

    Entries may come from either triangle. Blocks of negative size become non-negative vectors.

    Raises
    ------
    ValueError
        With the line number, if the file is malformed, gives a position twice, or has an
        ``*INTEGER`` or ``*RANK1`` section.
    """
    try:
        data = read_bytes(path)
        if b"\0" in data:
            line = data.count(b"\n", 0, data.index(b"\0")) + 1
            raise ValueError(f"line {line}: this is not UTF-8 text.")
        _reject_extension_sections(data)
        data = _COMMENT.sub(b"", data).translate(_PUNCTUATION)
        rhs, sizes = _header(_content(_text(data)))
        return _problem(rhs, sizes, _checked_entries(data, len(rhs), sizes))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _reject_extension_sections(data: bytes) -> None:
    if section := _SECTION.search(data):
        line, name = len(data[: section.end()].splitlines()), section[1].decode().upper()
        raise ValueError(
            f"line {line}: the *{name} section declares {_SECTION_MEANINGS[name]}, which are not "
            "supported. Delete the section to solve the relaxation."
        )


def _text(data: bytes) -> IO[str]:
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", errors="replace")


def _content(file: IO[str]) -> Iterator[_Line]:
    return ((number, line) for number, line in enumerate(file, start=1) if line.strip())


def _body(data: bytes) -> Iterator[_Line]:
    _header(lines := _content(_text(data)))
    return lines


def _header(lines: Iterator[_Line]) -> tuple[Array, Array]:
    count_lines = map(_strip_trailing_text, lines)
    _, (n_rows,) = _take(count_lines, 1, "the number of constraints", least=0)
    _, (n_blocks,) = _take(count_lines, 1, "the number of blocks", least=1)
    number, sizes = _take(lines, int(n_blocks), "block sizes", least=-np.inf)
    if not sizes.all():
        raise ValueError(f"line {number}: a block has size 0.")
    order = np.abs(sizes).sum()
    require_memory(order * _BYTES_PER_INDEX, f"line {number}: a matrix of order {order:.0f}")
    return _take(lines, int(n_rows), "right-hand sides")[1], sizes.astype(np.int64)


def _strip_trailing_text(line: _Line) -> _Line:
    """The format ignores whatever follows the counts on the first two lines."""
    number, text = line
    return number, match[0] if (match := _LEADING_NUMBER.match(text)) else text


def _take(
    lines: Iterator[_Line], count: int, what: str, least: float | None = None
) -> tuple[int, Array]:
    """The next ``count`` numbers, which end a line; integers if there is a ``least``."""
    values: list[float] = []
    number = 0
    while len(values) < count:
        number, text = next(lines, (number, ""))
        if not text:
            place = f"line {number}: " if number else ""
            raise ValueError(f"{place}the file ends before {what} ({len(values)} of {count} read).")
        words = text.split()
        # Text such as "bLOCKsTRUCT" may follow the last number.
        missing = count - len(values)
        if len(words) > missing and _LEADING_NUMBER.match(words[missing]):
            raise ValueError(f"line {number}: more numbers than the {count} expected for {what}.")
        values += [_number(word, number, what, least) for word in words[:missing]]
    return number, np.array(values)


def _number(word: str, line: int, what: str, least: float | None = None) -> float:
    try:
        value = float(word)
    except ValueError:
        value = np.nan
    if not abs(value) <= LARGEST_ENTRY:
        raise ValueError(f"line {line}: expected a finite number for {what}.")
    if least is not None and (value != int(value) or value < least):
        raise ValueError(f"line {line}: {word} is not valid for {what}.")
    return value


def _table(data: bytes) -> Array:
    if first := next(_body(data), None):
        with suppress(ValueError):  # the slow way below finds the line
            if (table := np.loadtxt(_text(data), skiprows=first[0] - 1, ndmin=2)).shape[1] == 5:
                return table
    rows = []
    for number, text in _body(data):
        if len(words := text.split()) != 5:
            raise ValueError(
                f"line {number}: an entry has five numbers (matrix, block, row, column, value), "
                f"found {len(words)}. Only the sparse format is read."
            )
        rows.append([_number(word, number, "an entry") for word in words])
    return np.reshape(rows, (-1, 5))


def _checked_entries(data: bytes, n_rows: int, sizes: Array) -> tuple[Array, Entries]:
    """Each entry's block, and the entries in the upper triangle; all numbered from zero."""

    def refuse(faulty: Any, reason: str) -> None:
        if faulty.any():
            number, _ = next(islice(_body(data), faulty.argmax(), None))
            raise ValueError(f"line {number}: {reason}.")

    table = _table(data)
    refuse(~(np.abs(table) <= LARGEST_ENTRY).all(axis=1), "expected a finite number for an entry")
    refuse((table[:, :4] % 1).any(axis=1), "matrix, block, row and column must be integers")
    matrix, block, i, j = table[:, :4].clip(-1, 2**40).astype(np.int64).T
    refuse((matrix < 0) | (matrix > n_rows), f"the matrix must be from 0 to {n_rows}")
    refuse((block < 1) | (block > len(sizes)), f"the block must be from 1 to {len(sizes)}")
    block, i, j = block - 1, np.minimum(i, j) - 1, np.maximum(i, j) - 1
    refuse((i < 0) | (j >= np.abs(sizes[block])), "the position lies outside its block")
    refuse((sizes[block] < 0) & (i != j), "a diagonal block has an entry off its diagonal")
    ordering = np.lexsort((j, i, block, matrix))
    is_repeat = np.zeros(len(table), bool)
    is_repeat[ordering[1:]] = ~np.diff(np.array([matrix, block, i, j])[:, ordering]).any(axis=0)
    refuse(is_repeat, "this position, or its mirror image, is given twice")
    # F₀ is maximised, and a form minimises its last row.
    row, value = (matrix - 1) % (n_rows + 1), np.where(matrix == 0, -table[:, 4], table[:, 4])
    return block[value != 0], Entries(row, i, j, value).select(value != 0)


def _problem(rhs: Array, sizes: Array, listed: tuple[Array, Entries]) -> Problem:
    block, (row, i, j, value) = listed
    orders, lengths = np.maximum(sizes, 0), np.maximum(-sizes, 0)
    start = np.where(sizes > 0, np.cumsum(orders) - orders, np.cumsum(lengths) - lengths)[block]
    entries, in_matrix = Entries(row, i + start, j + start, value), sizes[block] > 0
    scalars, count = entries.select(~in_matrix), len(rhs) + 1
    form = Form(
        matrices=Stack(count, int(orders.sum()), entries.select(in_matrix).mirrored()),
        linear=sp.csr_array((scalars.value, (scalars.row, scalars.i)), (count, lengths.sum())),
        rhs=rhs,
        inequality=np.zeros(len(rhs), bool),
        softness=np.zeros(len(rhs)),
        block_sizes=tuple(sizes[sizes > 0].tolist()),
        free=np.zeros(lengths.sum(), bool),
    )
    shapes = [BlockShape("psd" if n > 0 else "nonnegative", abs(n)) for n in sizes.tolist()]
    return Problem.from_form(form, shapes, maximize=True)


def write_sdpa(problem: Problem, path: str | os.PathLike[str]) -> None:
    """Write a sparse SDPA file, compressed if the name ends in ``.gz``.

    The format maximises, so a minimisation is written with its cost negated. Inequalities and
    free variables are written with one more diagonal block: their slacks and negative parts.
    """
    form = problem.form
    lacking = {
        "complex data": form.is_complex,
        "a quadratic term": form.soft.any(),
        "below_identity": form.below_identity,
    }
    if present := [name for name, is_present in lacking.items() if is_present]:
        raise ValueError(f"The SDPA format cannot hold {' or '.join(present)}.")
    sizes, rows = [], []
    for block, (size, (row, i, j, value)) in enumerate(_blocks(problem), start=1):
        matrix = (row + 1) % (form.n_rows + 1)
        value = np.where(matrix == 0, -value, value)
        rows.append(np.column_stack([matrix, np.full(len(i), block), i + 1, j + 1, value]))
        sizes.append(size)
    table = np.vstack(rows)
    opener: Callable[..., Any] = gzip.open if Path(path).suffix.lower() == ".gz" else open
    with atomic_path(path) as temporary, opener(temporary, "wt", encoding="ascii") as file:
        for values in ([form.n_rows], [len(sizes)], sizes, form.rhs.tolist()):
            print(*values, file=file)
        np.savetxt(file, table[np.lexsort(table.T[3::-1])], fmt="%d %d %d %d %.17g")


def _blocks(problem: Problem) -> Iterator[tuple[int, Entries]]:
    """Each block's size in the file, and its upper triangle."""
    form, spans, start = problem.form, iter(problem.form.spans), 0
    for cone, size in problem.blocks:
        if cone == "psd":
            entries = form.matrices.within(next(spans)).listed()
            yield size, entries.select(entries.i <= entries.j)
        else:
            yield _diagonal_block(form.linear[:, start : start + size])
            start += size
    extra = sp.hstack([form.slack_columns(), -form.linear[:, form.free]])
    if extra.shape[1]:
        yield _diagonal_block(extra)


def _diagonal_block(columns: Any) -> tuple[int, Entries]:
    listed = columns.tocoo()
    return -columns.shape[1], Entries(listed.row, listed.col, listed.col, listed.data)
