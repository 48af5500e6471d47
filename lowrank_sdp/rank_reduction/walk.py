"""The walk to an extreme point (Barvinok 1995, Pataki 1998).

Write a part of X as G·Gᴴ. If G has enough columns, some Hermitian D has ⟨GᴴAₖG, D⟩ = 0 for
every tight row k. Then G·(I + t·D)·Gᴴ keeps those rows, and t grows, in the direction that does
not raise the cost, until an eigenvalue reaches 0 (or 1, below the identity) or an inequality
becomes tight. Scalars take part as blocks of order one. This file picks the parts, a window at
a time; window.py takes the steps.
"""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import hermitian_dimension, principal_columns, to_coordinates
from lowrank_sdp.memory import total_bytes
from lowrank_sdp.model.form import ACTIVE_TOLERANCE, Form, Point, block_factors, join_factors
from lowrank_sdp.model.schur.groups import BLAS_RATE
from lowrank_sdp.progress import Deadline
from lowrank_sdp.rank_reduction.window import Cone, Window, null_basis

# A window has this many coordinates for each row it must hold, which balances the cost of its
# null basis against the cost of its steps.
_WIDTH = 1.8
_BYTES_PER_ENTRY = 80


class Walk:
    def __init__(
        self, form: Form, point: Point, rng: np.random.Generator, deadline: Deadline
    ) -> None:
        self.form, self.rng, self.deadline = form, rng, deadline
        self.is_complex = form.is_complex or np.iscomplexobj(point.factor)
        factors = [
            f.astype(complex if self.is_complex else float) for f in block_factors(form, point)
        ]
        self.loose = [factor[:, :0] for factor in factors]
        self.full = list(self.loose)  # eigenvalue one, below the identity
        for block, factor in enumerate(factors):
            self._put_back(block, factor)
        self.stacks = [form.matrices.within(span) for span in form.spans]
        self.scalars = point.scalars.copy()
        self.movable = np.where(form.free, self.scalars != 0, self.scalars > 0)
        self.columns = form.linear.tocsc()
        values = form.values(point)
        self.size = float(np.vdot(point.factor, point.factor).real + np.abs(self.scalars).sum())
        self.free_cost = 1e-10 * (abs(values[-1]) + 1e-3 * self.size)
        self.slack = np.append(form.rhs - values[:-1], np.inf)
        is_tight = self.slack[:-1] <= ACTIVE_TOLERANCE * (np.abs(form.rhs) + 1e-3 * self.size)
        self.held = np.append(~form.inequality | is_tight, False)

    def point(self) -> Point:
        factors = [np.hstack(parts) for parts in zip(self.full, self.loose, strict=True)]
        return Point(join_factors(factors), self.scalars)

    def dimension(self) -> int:
        """Of the face of the cone that the point lies in. The theorem bounds it by the rows."""
        blocks = sum(hermitian_dimension(f.shape[1], self.is_complex) for f in self.loose)
        return blocks + int(self.movable.sum())

    def advance(self) -> bool:
        """Move to a smaller face, or return False at an extreme point."""
        before = self.dimension() - self.held.sum()
        widths, scalars = self._choose_window()
        if not self._is_affordable(widths, scalars):
            return False
        units = np.where(self.form.free[scalars], self.size or 1.0, self.scalars[scalars])
        parts = [
            to_coordinates(self.stacks[b].project(self.loose[b][:, -w:])) for b, w in widths.items()
        ]
        effects = np.hstack([*parts, self.columns[:, scalars].toarray() * units])
        is_touched = effects.any(axis=1)
        basis = null_basis(effects[self.held & is_touched])
        if not basis.size:
            return False
        open_rows = np.flatnonzero((~self.held & is_touched)[:-1])
        bounded = np.flatnonzero(~self.form.free[scalars])
        first_scalar = effects.shape[1] - len(scalars)
        signs = -np.eye(len(scalars), effects.shape[1], first_scalar)[bounded]
        limits = np.vstack([signs, effects[open_rows]])
        room = np.append(np.ones(len(bounded)), self.slack[open_rows])
        window = Window(basis, self._cones(widths), limits, room, self.is_complex)
        self.held[-1] |= window.walk(
            None if self.held[-1] else effects[-1], self.free_cost, self.rng, self.deadline
        )

        for k, (block, width) in enumerate(widths.items()):
            self.loose[block], moved = np.hsplit(self.loose[block], [-width])
            self._put_back(block, moved @ window.factor(k))
        self.movable[scalars[bounded]], still_open = np.split(window.is_open, [len(bounded)])
        self.scalars[scalars] += units * (basis[first_scalar:] @ window.change)
        self.scalars[scalars[bounded]] = (
            units[bounded] * window.room[: len(bounded)]
        ) * self.movable[scalars[bounded]]
        self.held[open_rows], self.slack[open_rows] = ~still_open, window.room[len(bounded) :]
        if self.dimension() - self.held.sum() == before:
            return self._fix_a_free_scalar(scalars, basis[first_scalar:])
        return True

    def _is_affordable(self, widths: dict[int, int], scalars: Array) -> bool:
        """The null basis is dense, and its factorization cannot be interrupted."""
        size = len(scalars) + sum(hermitian_dimension(w, self.is_complex) for w in widths.values())
        if _BYTES_PER_ENTRY * size * max(size, len(self.held)) > total_bytes():
            raise MemoryError(f"Rank reduction needs a dense matrix of order {size}.")
        return size**3 / BLAS_RATE <= self.deadline.with_grace().remaining

    def _fix_a_free_scalar(self, scalars: Array, directions: Array) -> bool:
        """Nothing bounded any direction, so some free scalar is redundant."""
        freedom = np.abs(directions).max(axis=1) * self.form.free[scalars]
        if freedom.any():
            self.movable[scalars[freedom.argmax()]] = False
        return bool(freedom.any())

    def _choose_window(self) -> tuple[dict[int, int], Array]:
        """How many of each block's last columns, and which scalars: the free ones, then the
        blocks of highest rank, until they well outnumber the held rows that they touch."""
        free = np.flatnonzero(self.movable & self.form.free)
        touched = np.zeros(len(self.held), bool)
        touched[self.columns[:, free].indices] = True
        widths, size = {}, len(free)
        for block in sorted(range(len(self.loose)), key=lambda b: -self.loose[b].shape[1]):
            if not (rank := self.loose[block].shape[1]):
                break
            touched[self.stacks[block].used_rows] = True
            missing = max(self._wanted_size(touched) - size, 1)
            widths[block] = min(int(np.sqrt(missing * (1 if self.is_complex else 2))) + 1, rank)
            size += hermitian_dimension(widths[block], self.is_complex)
            if size >= self._wanted_size(touched):
                return widths, free
        bounded = np.flatnonzero(self.movable & ~self.form.free)
        return widths, np.append(free, bounded[: max(self._wanted_size(self.held) - size, 1)])

    def _wanted_size(self, touched: Array) -> int:
        return int(_WIDTH * np.count_nonzero(touched & self.held)) + 30

    def _cones(self, widths: dict[int, int]) -> list[Cone]:
        """Y ≽ 0 for each block; then, below the identity, Λ⁻¹ − Y ≽ 0, where Λ = Gᴴ·G."""
        floors, ceilings, offset = [], [], 0
        for block, width in widths.items():
            floors.append(Cone(offset, np.ones(width), 1.0))
            if self.form.below_identity:
                weights = np.linalg.norm(self.loose[block][:, -width:], axis=0) ** 2
                ceilings.append(Cone(offset, 1 / weights - 1, -1.0))
            offset += hermitian_dimension(width, self.is_complex)
        return floors + ceilings

    def _put_back(self, block: int, columns: Array) -> None:
        columns, weights = principal_columns(columns)
        is_full = (weights >= 1 - ACTIVE_TOLERANCE) & self.form.below_identity
        is_loose = ~is_full & (weights > 1e-28 * weights.max(initial=0.0))
        self.full[block] = np.hstack([self.full[block], columns[:, is_full]])
        self.loose[block] = np.hstack([self.loose[block], columns[:, is_loose]])
