"""Theta bodies: semidefinite relaxations of atoms that are given by polynomial equations.

At level k, "τ − ⟨v,a⟩ ≥ 0 on the atoms" becomes "τ − ⟨v,a⟩ is a sum of squares of degree 2k,
modulo the equations" (Gouveia, Parrilo and Thomas, 2010).
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.atoms.measurement import MeasurementOperator
from lowrank_sdp.atoms.polynomials import (
    Monomial,
    Quotient,
    as_polynomial,
    generate_monomials,
    multiply_monomials,
    variables,
)
from lowrank_sdp.atoms.protocol import validate_shape
from lowrank_sdp.model.blocks import Block
from lowrank_sdp.model.inputs import numbers, sparse_rows
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import Solution, Status
from lowrank_sdp.solvers.driver import solve


@dataclass(frozen=True, kw_only=True)
class Relaxation:
    """The optimum over a theta body. Its ``objective`` is at most that over the atoms themselves.

    ``status`` and ``gap`` are those of ``solution``, the semidefinite program's.
    """

    status: Status
    message: str
    objective: float
    gap: float
    signal: Array = field(repr=False)
    solution: Solution = field(repr=False)


class ThetaBody:
    """A convex set that contains the atoms, and shrinks as the level rises.

    Parameters
    ----------
    equations : list of polynomials in `variables`
        The atoms are the real points at which they all vanish.
    level : int, default=1
        Half the degree of the sums of squares.
    signed : bool, default=True
        Whether weights may be negative.
    coordinates : array of polynomials, optional
        If given, the atoms are the values of these polynomials at those points.

    Examples
    --------
    >>> from lowrank_sdp.apps import atomic_norm
    >>> x, y = atomic_norm.variables(2)
    >>> square = atomic_norm.ThetaBody([x**2 - 1, y**2 - 1], level=1)
    >>> round(atomic_norm.norm([3.0, -1.0], square), 4)
    3.0
    """

    def __init__(
        self, equations: Any, level: int = 1, *, signed: bool = True, coordinates: Any = None
    ) -> None:
        (self.level,), self.signed = validate_shape(level, "level"), signed
        polynomials = list(map(as_polynomial, np.ravel(equations)))
        outputs = list(map(as_polynomial, [] if coordinates is None else np.ravel(coordinates)))
        count = 1 + max((m[-1] for p in polynomials + outputs for m in p.terms if m), default=-1)
        if not count:
            raise ValueError("equations must be polynomials in at least one variable.")
        if (degree := max(p.degree for p in polynomials + outputs)) > 2 * level:
            raise ValueError(f"Degree {degree} requires a level of at least {(degree + 1) // 2}.")
        self.shape = (count,) if coordinates is None else np.shape(coordinates)
        quotient = Quotient(polynomials, count, 2 * level)
        if not quotient.is_standard(()):
            raise ValueError("The equations contradict each other, so there are no atoms.")
        basis = list(filter(quotient.is_standard, generate_monomials(count, level)))
        # One constraint per standard monomial, in order of appearance. The constant has index 0.
        constraint_indices: dict[Monomial, int] = defaultdict(itertools.count().__next__)
        self._order = len(basis)
        self._gram_entries = _compute_gram_entries(quotient, basis, constraint_indices)
        reduced = [quotient.reduce(p.terms) for p in outputs or variables(count)]
        entries = [
            (k, constraint_indices[m], c)
            for k, terms in enumerate(reduced)
            for m, c in terms.items()
        ]
        k, row, value = zip(*entries, strict=True) if entries else ((), (), ())
        coefficients = sp.csr_array((value, (k, row)), (len(reduced), len(constraint_indices)))
        self._sign_count = 2 if signed else 1
        self._coordinates = sp.hstack(
            [coefficients, -coefficients][: self._sign_count], format="csc"
        )
        self._constant = np.tile(np.eye(1, len(constraint_indices))[0], self._sign_count)

    def dual_norm(self, v: Array, **options: Any) -> float:
        """An upper bound on the maximum of ⟨v,a⟩, or of |⟨v,a⟩| if signed."""
        blocks = [*self._build_gram_blocks(), Block([1.0], -self._constant[:, None], cone="free")]
        right_hand_side = -(self._coordinates.T @ numbers(v, "v").ravel())
        solution = solve(Problem.from_blocks(blocks, right_hand_side), **options)
        if solution.status == Status.UNBOUNDED:
            raise ValueError("The equations have no real solution, so there are no atoms.")
        if solution.status not in (Status.OPTIMAL, Status.INFEASIBLE):
            raise RuntimeError(
                f"The relaxation ended as {solution.status}. {solution.status.advice}"
            )
        return solution.objective if solution.status == Status.OPTIMAL else np.inf

    def recover(
        self, operator: Any, y: Array, alpha: float | None, radius: float | None, **options: Any
    ) -> Relaxation:
        """Solve the dual of `recover`'s problem. Its multipliers are the signal's moments."""
        measurement = MeasurementOperator(operator, y, self.shape)
        if measurement.is_complex:
            raise ValueError(
                "ThetaBody requires real measurements: stack real and imaginary parts."
            )
        measured = measurement.apply(self._coordinates).T
        solution = solve(self._build_dual_problem(measured, y.ravel(), alpha, radius), **options)
        if solution.status == Status.UNBOUNDED:
            status = Status.INFEASIBLE
            objective = np.inf
            signal = np.zeros(self.shape)
            message = "No point of the relaxation gives y, so no combination of atoms does."
        else:
            status, message = solution.status, solution.status.advice
            objective = solution.objective
            moments = solution.dual[: len(self._constant)]
            signal = (self._coordinates @ moments).reshape(self.shape)
        return Relaxation(
            status=status,
            message=message,
            objective=objective,
            gap=solution.gap,
            signal=signal,
            solution=solution,
        )

    def _build_dual_problem(
        self, measured: MatrixLike, y: Array, alpha: float | None, radius: float | None
    ) -> Problem:
        """Maximize ⟨q,y⟩, minus ½‖q‖² unless exact, with τ ∓ ⟨Φᵀq,a⟩ a sum of squares."""
        is_exact = alpha is None and radius is None
        squares = None if is_exact else sp.eye_array(len(y))
        blocks = [*self._build_gram_blocks(), Block(y, measured, A_sq=squares, cone="free")]
        if radius is not None:
            blocks.append(Block([-radius], -self._constant[:, None], cone="nonnegative"))
        level = 1.0 if is_exact else alpha or 0.0
        b_sq = None if is_exact else np.zeros(len(y))
        return Problem.from_blocks(blocks, level * self._constant, b_sq=b_sq, maximize=True)

    def _build_gram_blocks(self) -> list[Block]:
        row, i, j, value = self._gram_entries
        shape = (len(self._constant), self._order)
        zero = sp.csr_array((self._order,) * 2)
        starts = range(0, shape[0], shape[0] // self._sign_count)
        return [Block(zero, sparse_rows(shape, row + start, i, j, value)) for start in starts]


def _compute_gram_entries(
    quotient: Quotient, basis: list[Monomial], constraint_indices: dict[Monomial, int]
) -> list[Array]:
    """How each entry of a Gram matrix on ``basis`` adds to each monomial's coefficient."""
    entries = [
        (constraint_indices[monomial], i, j, coefficient)
        for i, j in itertools.combinations_with_replacement(range(len(basis)), 2)
        for monomial, coefficient in quotient.reduce(
            {multiply_monomials(basis[i], basis[j]): 1.0}
        ).items()
    ]
    return list(map(np.array, zip(*entries, strict=True)))
