"""Lower bounds on the least eigenvalue, proved up to rounding or with a stated risk."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg as la
from scipy.sparse.linalg import LinearOperator

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import adjoint, gaussian, inner
from lowrank_sdp.linalg.eigen import lanczos
from lowrank_sdp.linalg.factorization import factorization_seconds, factorize
from lowrank_sdp.linalg.hermitian import is_complex, to_dense
from lowrank_sdp.progress import Deadline

#: The chance that a randomized bound is wrong.
FAILURE_PROBABILITY = 1e-6

_EXACT_ORDER = 150  # up to here the eigenvalue itself costs no more than testing a shift
_FACTORIZATION_SECONDS = 5.0  # a factorization cannot be interrupted, so it must be short
_MAX_PEAKS, _POWER_STEPS = 10, 8
_CHECKPOINTS = [round(24 * 1.25**k) for k in range(40)]  # Lanczos steps; they share the risk


class Bound(NamedTuple):
    value: float
    failure_probability: float = 0.0


class Bracket(NamedTuple):
    """The least eigenvalue is at most ``estimate`` and, but for the risk, at least ``lower``."""

    lower: float
    estimate: float


def least_eigenvalue_bound(
    matrix: MatrixLike,
    targets: tuple[float, ...],
    rng: np.random.Generator,
    deadline: Deadline,
    require_finite_bound: bool = True,
) -> Bound:
    """A lower bound on the least eigenvalue of a Hermitian matrix.

    Tries to show each of the descending values in ``targets``. If the last is out of reach it
    finds a weaker bound if ``require_finite_bound``, and otherwise returns −∞.
    """
    if matrix.shape[0] <= _EXACT_ORDER:
        return Bound(np.linalg.eigvalsh(to_dense(matrix)).min(initial=np.inf))
    if not can_factorize(matrix, deadline):
        return _randomized_bound(
            matrix, targets[-1], rng, deadline.with_grace(), require_finite_bound
        )
    for value in targets:
        if factorize(matrix, -value):
            return Bound(value)
    return _search_shifts(matrix, targets[-1], rng) if require_finite_bound else Bound(-np.inf)


def can_factorize(matrix: MatrixLike, deadline: Deadline) -> bool:
    time_limit = min(_FACTORIZATION_SECONDS, deadline.with_grace().remaining)
    return factorization_seconds(matrix) <= time_limit


def _search_shifts(matrix: MatrixLike, too_high: float, rng: np.random.Generator) -> Bound:
    *_, bracket = itertools.islice(lanczos_brackets(matrix, rng), 8)
    value = 1.5 * min(too_high, bracket.estimate, 1e-10 * min(bracket.lower, 0.0), -1e-300)
    while np.isfinite(value) and not factorize(matrix, -value):
        value *= 4
    return Bound(value)


def _randomized_bound(
    matrix: MatrixLike,
    target: float,
    rng: np.random.Generator,
    deadline: Deadline,
    require_finite_bound: bool,
) -> Bound:
    matrix, loss = _without_peaks(matrix, 0.05 * abs(target), rng)
    for bracket in lanczos_brackets(matrix, rng):
        lower, estimate = bracket.lower - loss, bracket.estimate - loss
        # The steps needed grow without end as the margin closes, so a thin one counts as none.
        out_of_reach = estimate < target + 0.2 * abs(target)
        if out_of_reach and not require_finite_bound:
            return Bound(-np.inf)
        if lower >= target or (out_of_reach and lower >= 2 * estimate) or deadline.expired:
            break
    return Bound(lower, FAILURE_PROBABILITY)


def _without_peaks(
    matrix: MatrixLike, allowed_loss: float, rng: np.random.Generator
) -> tuple[MatrixLike, float]:
    """The matrix with a few huge eigenvalues set to zero, and a loss: its least eigenvalue less
    the loss is below the original's. A huge multiplier would otherwise blunt every bracket.

    If M·U = U·Θ + R for orthonormal U and Θ ≻ 0, the loss is ‖R‖²/λ_min(Θ).
    """
    peaks = np.zeros((matrix.shape[0], 0), matrix.dtype)
    while peaks.shape[1] < _MAX_PEAKS:
        if (peak := _dominant_vector(_deflated(matrix, peaks), rng)) is None:
            break
        peaks = np.linalg.qr(np.column_stack([peaks, peak])).Q
    if peaks.size:
        images = matrix @ peaks
        core = adjoint(peaks) @ images
        lowest, coupling = np.linalg.eigvalsh(core)[0], np.linalg.norm(images - peaks @ core) ** 2
        if coupling < allowed_loss * lowest:
            return _deflated(matrix, peaks), coupling / lowest
    return matrix, 0.0


def _deflated(matrix: MatrixLike, basis: Array) -> MatrixLike:
    def outside(vector: Array) -> Array:
        return vector - basis @ (adjoint(basis) @ vector)

    return LinearOperator(matrix.shape, lambda v: outside(matrix @ outside(v)), dtype=matrix.dtype)


def _dominant_vector(matrix: MatrixLike, rng: np.random.Generator) -> Array | None:
    """An eigenvector, if its eigenvalue is so far above the rest that a few products find it."""
    image = gaussian(rng, (matrix.shape[0],), is_complex(matrix))
    for _ in range(_POWER_STEPS):
        vector = image / (np.linalg.norm(image) or 1.0)
        image = matrix @ vector
    value = inner(vector, image)
    return vector if np.linalg.norm(image - value * vector) < 1e-3 * value else None


def lanczos_brackets(matrix: MatrixLike, rng: np.random.Generator) -> Iterator[Bracket]:
    """Ever tighter brackets of the least eigenvalue, all valid but for `FAILURE_PROBABILITY`.

    After k steps from a random start, an extreme Ritz value is off by more than ε times the
    width of the spectrum with probability at most 1.648·√n·exp(−√ε·(2k − 1)) (Kuczyński and
    Woźniakowski, 1992). Used at both ends, that bounds the width too.
    """
    order = matrix.shape[0]
    events = 2 * len(_CHECKPOINTS)
    exponent = np.log(1.648 * np.sqrt(2 * order) * events / FAILURE_PROBABILITY)
    steps = lanczos(matrix, gaussian(rng, (order,), is_complex(matrix)))
    tridiagonal: list[tuple[float, float]] = []
    for size in _CHECKPOINTS:
        tridiagonal += [step[1:] for step in itertools.islice(steps, size - len(tridiagonal))]
        diagonal, coupling = np.transpose(tridiagonal)
        low, high = (
            la.eigvalsh_tridiagonal(diagonal, coupling[:-1], select="i", select_range=(k, k))[0]
            for k in (0, len(diagonal) - 1)
        )
        if len(diagonal) < size:  # the Krylov space ended, so the Ritz values are exact
            yield Bracket(low, low)
            return
        epsilon = (exponent / (2 * size - 1)) ** 2
        yield Bracket(low - epsilon * (high - low) / (1 - 2 * epsilon), low)
