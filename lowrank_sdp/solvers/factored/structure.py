"""Recognising rows that the factor can meet directly, however the user wrote them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.linalg.factorization import square_solver
from lowrank_sdp.model.form import Form

_AGREEMENT = 1e-11  # how closely a redundant row must follow from the others
_MAX_NULL_VECTORS = 10


class FixedBlocks(NamedTuple):
    """X has diagonal blocks of this ``size`` that are fixed to diag(``diagonal``)."""

    size: int
    diagonal: Array
    rows: Array  # a mask of the rows that this accounts for, the redundant ones too
    #: The multipliers y of those rows for which Σ yₖ·Aₖ has given diagonal blocks.
    multipliers: Callable[[Array], Array]


class NullVectors(NamedTuple):
    """Rows ±⟨a·aᴴ,X⟩ = 0. They leave no interior point, but aᴴ·R = 0 is harmless."""

    rows: Array
    signs: Array
    vectors: Array  # of norm one, as the rows are


@dataclass(frozen=True)
class Structure:
    """A form without scalars, its rows sorted by how they are met."""

    form: Form
    fixed: FixedBlocks | None
    null: NullVectors
    general: Array  # the rows left to the augmented Lagrangian

    @classmethod
    def of(cls, form: Form) -> "Structure":
        fixed = _fixed_diagonal(form)
        fixed = fixed and (_fixed_blocks(form, fixed) or fixed)
        is_general = np.ones(form.n_rows, bool) if fixed is None else ~fixed.rows
        null = _null_vectors(form, is_general)
        is_general[null.rows] = False
        return cls(form, fixed, null, np.flatnonzero(is_general))

    @property
    def is_only_fixed(self) -> bool:
        return self.fixed is not None and bool(self.fixed.rows.all())


def _confined_rows(form: Form, size: int) -> Array:
    """A mask of the hard rows whose entries all lie in the diagonal blocks of this size."""
    row, i, j, _ = form.matrices.entries
    confined = np.append(~form.soft, False)
    confined[row[i != j] if size == 1 else row[i // size != j // size]] = False
    for terms in form.matrices.terms:
        confined[terms.rows] = False
    return confined


def _satisfied(form: Form, values: Array) -> Array:
    violations = np.abs(form.violations(np.append(values, 0.0)))
    return violations <= _AGREEMENT * np.abs(form.rhs).max(initial=0.0)


def _fixed_diagonal(form: Form) -> FixedBlocks | None:
    n, confined = form.order, _confined_rows(form, 1)
    if np.count_nonzero(confined) < n:
        return None
    row, i, _, value = form.matrices.entries.select(confined[form.matrices.entries.row])
    system = sp.csr_array((value.real, (row, i)), (form.n_rows, n))
    if (solver := _diagonal_solver(form, system)) is None:
        return None
    rows, solve = solver
    diagonal = solve(form.rhs[rows], "N")
    if not (diagonal > 0).all():
        return None

    def multipliers(blocks: Array) -> Array:
        dual = np.zeros(form.n_rows)
        dual[rows] = solve(blocks.real.ravel(), "T")
        return dual

    return FixedBlocks(
        1, diagonal, confined[:-1] & _satisfied(form, system @ diagonal), multipliers
    )


def _diagonal_solver(
    form: Form, system: Sparse
) -> tuple[Array, Callable[[Array, str], Array]] | None:
    """Rows that determine the diagonal, and a solver for their matrix ("N") or its transpose."""
    counts = np.diff(system.indptr)
    single = np.flatnonzero((counts == 1) & (form.equality | _binding_limits(form, system)))
    covered, first = np.unique(system.indices[system.indptr[single]], return_index=True)
    if len(covered) == form.order:
        coefficients = system.data[system.indptr[single[first]]]
        return single[first], lambda rhs, transpose: rhs / coefficients
    rows = np.flatnonzero((counts > 0) & form.equality)
    solve = square_solver(system[rows], 1e-9) if len(rows) == form.order else None
    return (rows, solve) if solve else None


def _binding_limits(form: Form, system: Sparse) -> Array:
    """The inequalities Xᵢᵢ ≤ b that some optimum meets exactly, because raising Xᵢᵢ keeps X ≽ 0,
    costs nothing and disturbs no other row."""
    entries = form.matrices.entries
    if not form.inequality.any() or any((t.rows < form.n_rows).any() for t in form.matrices.terms):
        return np.zeros(form.n_rows, bool)
    uses = np.bincount(
        entries.i[(entries.i == entries.j) & (entries.row < form.n_rows)], minlength=form.order
    )
    cost = form.slack(np.zeros(form.n_rows))[0]
    can_rise = (uses == 1) & (cost.diagonal().real <= 0)
    return form.inequality & (system @ can_rise.astype(float) > 0)


def _fixed_blocks(form: Form, diagonal: FixedBlocks) -> FixedBlocks | None:
    """If further rows each set one entry to zero, and so fill consecutive diagonal blocks."""
    n, entries = form.order, form.matrices.entries
    if form.inequality[diagonal.rows].any() or diagonal.rows.all():
        return None
    is_pair = np.append(form.equality & (form.rhs == 0), False)
    is_pair &= np.bincount(entries.row, minlength=len(is_pair)) == 2
    row, i, j, value = entries.select(is_pair[entries.row] & (entries.i < entries.j))
    size = 1 + len(np.unique(j[i == 0]))
    if size == 1 or n % size:
        return None
    confined = _confined_rows(form, size)
    kept = confined[row] & ((value.real == 0) | (value.imag == 0))
    _, first = np.unique((i[kept] * n + j[kept]) * 2 + (value[kept].real == 0), return_index=True)
    if len(first) != n * (size - 1) // (1 if form.is_complex else 2):
        return None
    row, i, j, value = (field[kept][first] for field in (row, i, j, value))

    def multipliers(blocks: Array) -> Array:
        dual = diagonal.multipliers(np.einsum("kii->ki", blocks))
        dual[row] = (blocks[i // size, i % size, j % size] / value).real
        return dual

    rows = diagonal.rows.copy()
    rows[row] = True
    return FixedBlocks(size, diagonal.diagonal, rows, multipliers)


def _null_vectors(form: Form, is_general: Array) -> NullVectors:
    """A matrix A of norm one is ±a·aᴴ exactly if |aᴴ·A·a| = 1 for some unit vector a."""
    stack, found = form.matrices, []
    suspects = is_general & (form.rhs == 0) & ~form.soft
    if suspects.any():
        suspects &= np.abs(np.abs(stack.traces()[:-1]) - 1) < 1e-9
    probe = np.random.default_rng(0).standard_normal(form.order)
    for row in np.flatnonzero(suspects)[:_MAX_NULL_VECTORS]:
        matrix = stack.take(row[None]).combine(np.ones(1))
        vector = matrix @ probe
        vector /= np.linalg.norm(vector)
        value = np.vdot(vector, matrix @ vector).real
        is_rank_one = np.allclose(
            matrix @ probe[::-1], value * vector * np.vdot(vector, probe[::-1]), 0, 1e-10
        )
        if is_rank_one and (value > 0 or form.equality[row]):
            found.append((row, np.sign(value), vector))
    rows, signs, vectors = zip(*found, strict=True) if found else ((), (), ())
    return NullVectors(
        np.array(rows, int), np.array(signs), np.reshape(vectors, (len(found), form.order)).T
    )
