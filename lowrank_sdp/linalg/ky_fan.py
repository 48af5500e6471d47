"""Bounds on sums of extreme eigenvalues: the dual side of 0 ≼ X ≼ I.

Let U be orthonormal, Θ = UᴴSU, and SU − UΘ = Q·T with Q orthonormal. If S ≽ β on the complement
of U, then S is at least [[Θ, Tᴴ], [T, β]] on the span of U and Q, and at least β elsewhere. That
small matrix bounds every eigenvalue of S, with an error of second order in the residual T.
What remains is to show S ≽ β: by one Cholesky factorization, or by a few Lanczos steps.
"""

from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads `special` on first use
from scipy.sparse.linalg import LinearOperator

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import adjoint, gaussian, hermitian_part
from lowrank_sdp.linalg.eigen import lanczos, lowest_eigenpairs
from lowrank_sdp.linalg.eigenvalue_bounds import FAILURE_PROBABILITY, Bound, lanczos_brackets
from lowrank_sdp.linalg.factorization import DENSE_LIMIT, cholesky_solver
from lowrank_sdp.linalg.hermitian import HermitianSum, is_complex, to_dense

_EXACT_ORDER = 200  # up to here, all the eigenvalues cost no more than the bound
_IMPLICIT_ORDER = 500  # the largest operator that is turned into an array
_ATTEMPTS = 4  # each with better eigenvectors than the last
_RISK = FAILURE_PROBABILITY / (_ATTEMPTS + 1)  # of each test
_PROBES = 8  # with this many, a test looks for nothing as faint as single precision's rounding
_MAX_LANCZOS_STEPS = 5000
_ERROR_SHARE = 0.4  # of the allowed error; the rest is left to the caller's point


class Approximation(NamedTuple):
    """A matrix that is cheaper to multiply by, and a bound on the norm of its ``error``."""

    matrix: MatrixLike
    error: float


def negative_sum_bound(
    matrix: MatrixLike,
    hint: Array,
    allowed_error: float,
    rng: np.random.Generator,
    images: Array | None = None,
    cheaper: Approximation | None = None,
) -> Bound:
    """A lower bound on min ⟨S,X⟩ over 0 ≼ X ≼ I, the sum of the negative eigenvalues of S.

    The columns of ``hint`` roughly span their eigenvectors. A poor hint costs time, or for a
    matrix too large to form, tightness; the bound holds regardless. If ``images`` is given, it
    is S·hint and the hint is orthonormal.
    """
    order = matrix.shape[0]
    if is_formed := _can_form(matrix):
        matrix = to_dense(matrix)
        if order <= max(_EXACT_ORDER, 8 * hint.shape[1]):
            return _exact(matrix)
    split = _Split(matrix, hint if images is not None else np.linalg.qr(hint)[0], images)
    for attempt in range(1 if is_formed else _ATTEMPTS):
        if attempt:
            count = min(int(1.5 * split.basis.shape[1]) + 8, order)
            options = {"tol": allowed_error / count, "max_iter": 50 * 2**attempt}
            vectors = lowest_eigenpairs(matrix, count, rng, start=split.basis, **options)[1]
            split = _Split(matrix, np.linalg.qr(vectors)[0])
        if (floor := split.needed_floor(_ERROR_SHARE * allowed_error)) is None:
            continue
        if is_formed and cholesky_solver(split.dense_rest(floor)):
            return Bound(split.bound(floor))
        if not is_formed and _rest_is_above(split, floor, rng, None if attempt else cheaper):
            return Bound(split.bound(floor), FAILURE_PROBABILITY)
    if is_formed:
        return _exact(matrix)
    *_, bracket = islice(lanczos_brackets(split.rest(matrix, 0.0), rng), 16)
    return Bound(split.bound(bracket.lower), 2 * FAILURE_PROBABILITY)


def _can_form(matrix: MatrixLike) -> bool:
    parts = [block for _, block in matrix.blocks] if isinstance(matrix, HermitianSum) else [matrix]
    is_implicit = any(isinstance(part, LinearOperator) for part in parts)
    limit = _IMPLICIT_ORDER if is_implicit else DENSE_LIMIT
    return isinstance(matrix, np.ndarray) or matrix.shape[0] <= limit


def _exact(matrix: Array) -> Bound:
    return Bound(_negative_sum(matrix))


def _negative_sum(matrix: Array) -> float:
    return float(np.minimum(np.linalg.eigvalsh(matrix), 0).sum())


class _Split:
    """A matrix S, split along an orthonormal basis U and its complement."""

    def __init__(self, matrix: MatrixLike, basis: Array, images: Array | None = None) -> None:
        self.matrix, self.basis = matrix, basis
        if images is None:
            images = matrix @ basis if basis.size else basis
        self.inside = hermitian_part(adjoint(basis) @ images)
        self.residuals = images - basis @ self.inside
        self.coupling: Any = np.linalg.qr(self.residuals, mode="r")
        self.values = np.linalg.eigvalsh(self.inside)

    def bound(self, floor: float) -> float:
        """The bound, if S is at least ``floor`` on the complement."""
        corner = floor * np.eye(len(self.coupling))
        small = np.block([[self.inside, adjoint(self.coupling)], [self.coupling, corner]])
        return _negative_sum(small) + max(len(self.basis) - len(small), 0) * min(floor, 0.0)

    def needed_floor(self, allowed_error: float) -> float | None:
        """About the lowest floor, and so the easiest to show, that gives a good enough bound."""
        wanted = np.minimum(self.values, 0).sum() - allowed_error
        least = 0.5 * allowed_error / len(self.basis)
        floors = np.append(-least, least * 1.5 ** np.arange(120))
        low, high = -1, len(floors)
        while high - low > 1:
            middle = 0 if low < 0 else (low + high) // 2
            low, high = (low, middle) if self.bound(floors[middle]) >= wanted else (middle, high)
        return float(floors[high]) if high < len(floors) else None

    def _correction(self, level: float) -> Array:
        """K such that S − U·Kᴴ − K·Uᴴ is S on the complement, and ``level`` on the basis."""
        return self.residuals + self.basis @ ((self.inside - level * np.eye(len(self.inside))) / 2)

    def dense_rest(self, floor: float) -> Array:
        """A matrix that is positive definite if S exceeds ``floor`` on the complement."""
        level = 2 * abs(floor) + np.abs(self.values).max(initial=0.0)
        pair = [self.basis, self._correction(level)]
        rest = self.matrix - np.hstack(pair) @ adjoint(np.hstack(pair[::-1]))
        rest.flat[:: len(rest) + 1] -= floor
        return rest

    def rest(self, matrix: MatrixLike, floor: float) -> LinearOperator:
        """An operator that exceeds ``floor`` if ``matrix``, S or nearly, does on the complement."""
        # A level far above the rest of the spectrum would slow Lanczos down.
        basis, correction = self.basis, self._correction(self.values.max(initial=2 * abs(floor)))
        basis_adjoint, correction_adjoint = adjoint(basis), adjoint(correction)

        def multiply(vectors: Array) -> Array:
            known = basis @ (correction_adjoint @ vectors)
            known += correction @ (basis_adjoint @ vectors)
            return matrix @ vectors - known

        dtype = np.result_type(matrix.dtype, correction)
        return LinearOperator(matrix.shape, multiply, matmat=multiply, dtype=dtype)


def _rest_is_above(
    split: _Split, floor: float, rng: np.random.Generator, cheaper: Approximation | None
) -> bool:
    # The complement can be expected to begin near the last Ritz value of the basis.
    if cheaper and floor + 2 * cheaper.error < split.values.max(initial=0.0):
        raised = floor + cheaper.error
        if _is_above(split.rest(cheaper.matrix, raised), raised, _PROBES, rng):
            return True
    return _is_above(split.rest(split.matrix, floor), floor, 1, rng)


def _is_above(matrix: MatrixLike, floor: float, probes: int, rng: np.random.Generator) -> bool:
    """Whether Lanczos shows that no eigenvalue lies below ``floor``, but for a stated risk.

    From Gaussian columns G, the j-th Lanczos vector is pⱼ(S)·G/‖G‖ and has norm one. So each
    eigenpair (λ, u) has |pⱼ(λ)| ≤ ‖G‖/‖uᴴG‖, and ‖uᴴG‖² is a χ² variable, seldom very small. Once
    pⱼ(floor) passes that limit with all its roots above, no λ is lower (van Dorsselaer,
    Hochstenbach and van der Vorst, 2000).
    """
    start = gaussian(rng, (matrix.shape[0], probes), is_complex(matrix))
    enough = np.linalg.norm(start) / np.sqrt(2 * scipy.special.gammaincinv(probes / 2, _RISK))
    value, behind = 1.0, 0.0
    for _, diagonal, coupling in islice(lanczos(matrix, start), _MAX_LANCZOS_STEPS):
        ahead = (diagonal - floor) * value - behind
        if ahead <= 0:  # a Ritz value lies below the floor
            return False
        if ahead >= enough * coupling:
            return True
        value, behind = ahead / coupling, coupling * value
    return False
