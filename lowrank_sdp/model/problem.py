"""A semidefinite program as its user states it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.blocks import Block, BlockShape, assemble
from lowrank_sdp.model.form import Form, Point, block_factors, join_factors
from lowrank_sdp.model.scaling import Scaling, equilibrate


class Problem:
    """Minimise ⟨C,X⟩ + ½·Σ(⟨A_sq[k],X⟩ − b_sq[k])² over X ≽ 0, subject to
    ⟨A_eq[k],X⟩ = b_eq[k] and ⟨A_ub[k],X⟩ ≤ b_ub[k].

    Parameters
    ----------
    C : matrix
        Real symmetric or complex Hermitian: an array, a sparse array, a `Factored` matrix or a
        ``LinearOperator``.
    A_eq, A_ub, A_sq : lists of such matrices, or the result of `sparse_rows` or `rank_one_rows`
    b_eq, b_ub, b_sq : real vectors
    diagonal : float or vector, optional
        Fixes the diagonal of X.
    identity_blocks : int, optional
        Fixes the consecutive diagonal blocks of this order to the identity.
    below_identity : bool
        Adds X ≼ I.
    maximize : bool
        Maximise instead. The squares are then subtracted, so that the problem stays convex.

    Examples
    --------
    >>> import lowrank_sdp as sdp
    >>> problem = sdp.Problem([[0, 1, 1], [1, 0, 1], [1, 1, 0]], diagonal=1.0)
    >>> round(sdp.solve(problem).objective, 4)
    -3.0
    """

    form: Form
    blocks: tuple[BlockShape, ...]
    maximize: bool

    def __init__(
        self,
        C: Any,
        A_eq: Any = None,
        b_eq: Any = None,
        A_ub: Any = None,
        b_ub: Any = None,
        *,
        A_sq: Any = None,
        b_sq: Any = None,
        diagonal: Any = None,
        identity_blocks: int | None = None,
        below_identity: bool = False,
        maximize: bool = False,
    ) -> None:
        block = Block(C, A_eq, A_ub, A_sq=A_sq, diagonal=diagonal, identity_blocks=identity_blocks)
        self.form, self.blocks = assemble([block], b_eq, b_ub, b_sq, below_identity, maximize)
        self.maximize = maximize

    @classmethod
    def from_blocks(
        cls,
        blocks: Sequence[Block],
        b_eq: Any = None,
        b_ub: Any = None,
        *,
        b_sq: Any = None,
        below_identity: bool = False,
        maximize: bool = False,
    ) -> Self:
        """A problem in several variables: the cost and each row are sums over the blocks."""
        form, shapes = assemble(blocks, b_eq, b_ub, b_sq, below_identity, maximize)
        return cls.from_form(form, shapes, maximize)

    @classmethod
    def from_form(cls, form: Form, blocks: Sequence[BlockShape], maximize: bool = False) -> Self:
        """Wrap checked data. If ``maximize``, the form minimises the negated objective."""
        problem = cls.__new__(cls)
        problem.form, problem.blocks, problem.maximize = form, tuple(blocks), maximize
        return problem

    @property
    def sign(self) -> float:
        """The user's objective over the form's."""
        return -1.0 if self.maximize else 1.0

    @cached_property
    def scaling(self) -> Scaling:
        return equilibrate(self.form)

    def split(self, point: Point) -> tuple[Array, ...]:
        """One array per block: a factor for a matrix, the values for a vector."""
        factors, arrays, start = iter(block_factors(self.form, point)), [], 0
        for cone, size in self.blocks:
            arrays.append(next(factors) if cone == "psd" else point.scalars[start : start + size])
            start += 0 if cone == "psd" else size
        return tuple(arrays)

    def join(self, arrays: Sequence[Array]) -> Point:
        """The inverse of `split`."""
        expected = [(2 if cone == "psd" else 1, size) for cone, size in self.blocks]
        if [(array.ndim, len(array)) for array in arrays] != expected:
            shapes = [array.shape for array in arrays]
            raise ValueError(f"Arrays of shapes {shapes} do not fit the blocks of {self!r}.")
        scalars = np.concatenate([np.zeros(0), *(array for array in arrays if array.ndim == 1)])
        return Point(join_factors([array for array in arrays if array.ndim == 2]), scalars)

    def __repr__(self) -> str:
        shown = [f"{cone} {size}" for cone, size in self.blocks[:5]]
        blocks = ", ".join(shown + ["…"] * (len(self.blocks) > 5))
        sense = "maximize" if self.maximize else "minimize"
        return f"<Problem: {sense} over {blocks}; {self.form.n_rows} rows>"
