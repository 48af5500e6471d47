"""Theorem 1.2: dimension reduction that preserves the inner products between two vector sets."""

import math
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_scalar

from lowrank_sdp.apps.sketch._vectors import split_into_chunks
from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.linalg import lbfgs
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.progress import Deadline, Progress

#: Each stage minimizes the p-norm of the errors, for p = 2 to these powers.
_DOUBLINGS = (2, 3, 5, 7, 9)
#: The initial point mixes in this much of the discarded SVD terms: the SVD can be a saddle point.
_PERTURBATION_SCALE = 0.5
_ROUNDING_TOLERANCE = 1e-13  # relative errors below this are due to rounding


def validate_matrix(value: Any, name: str) -> Array:
    if hasattr(value, "shape"):
        require_memory(8 * math.prod(value.shape), f"{name}, as a dense matrix,")
    array = numbers(value.toarray() if sp.issparse(value) else value, name)
    if array.ndim != 2 or not array.size:
        raise ValueError(f"{name} must be a nonempty matrix, got shape {array.shape}.")
    return array


def _validate_pair(A: Any, B: Any, names: str) -> tuple[Array, Array]:
    A, B = validate_matrix(A, names[0]), validate_matrix(B, names[1])
    if A.shape[1] != B.shape[1]:
        raise ValueError(
            f"{names[0]} has {A.shape[1]} columns and {names[1]} has {B.shape[1]}: their rows "
            "must have the same dimension."
        )
    return A, B


def bipartite_error(A: Any, B: Any, P: Any, Q: Any) -> float:
    """The maximum of |⟨P[i], Q[j]⟩ − ⟨A[i], B[j]⟩| over all i and j.

    Parameters
    ----------
    A, B : arrays of shapes (m, d) and (n, d)
        The original vectors.
    P, Q : arrays of shapes (m, n_components) and (n, n_components)
        The reduced vectors, such as from `bipartite_reduction`.

    Returns
    -------
    float
    """
    (A, B), (P, Q) = _validate_pair(A, B, "AB"), _validate_pair(P, Q, "PQ")
    if (len(P), len(Q)) != (len(A), len(B)):
        raise ValueError(
            f"P and Q must have {len(A)} and {len(B)} rows, as A and B do; got "
            f"{len(P)} and {len(Q)}."
        )
    chunks = split_into_chunks(len(A), len(B))
    return max(float(np.abs(P[rows] @ Q.T - A[rows] @ B.T).max()) for rows in chunks)


def bipartite_reduction(
    A: Any,
    B: Any,
    n_components: int,
    random_state: Seed = None,
    *,
    max_iter: int = 300,
    time_limit: float | None = None,
    verbose: bool | None = None,
) -> tuple[Array, Array]:
    """Vectors P and Q in ``n_components`` dimensions with P·Qᵀ close to A·Bᵀ in every entry.

    Theorem 1.2 of Alon and Klartag: for n vectors a side, of norm at most 1, an error of ε needs
    only O(log(2 + ε²n)/ε²) dimensions. Its proof projects one side at random and fits the other.
    Here both sides are fitted, by L-BFGS on the p-norm of the errors for increasing p. The result
    is never worse than a truncated SVD of A·Bᵀ. Inner products within a side are not preserved.

    Parameters
    ----------
    A, B : arrays of shapes (m, d) and (n, d)
    n_components : int
        The reduced dimension.
    random_state : int, Generator or None
        Seed of the perturbation of the initial point.
    max_iter : int, default=300
        Total number of iterations. Each takes O(m·n·n_components) time.
    time_limit : float, optional
        Seconds, after which the best result so far is returned. The SVD is always completed.
    verbose : bool, optional
        Whether to show progress.

    Returns
    -------
    P, Q : arrays of shapes (m, n_components) and (n, n_components)
        `bipartite_error` gives their error.

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps import sketch
    >>> basis = np.eye(100)
    >>> P, Q = sketch.bipartite_reduction(basis, basis, 30, random_state=0)
    >>> sketch.bipartite_error(basis, basis, P, Q) < 0.16
    True
    """
    deadline, (A, B) = Deadline(time_limit), _validate_pair(A, B, "AB")
    check_scalar(n_components, "n_components", Integral, min_val=1)
    check_scalar(max_iter, "max_iter", Integral, min_val=1)
    bytes_per_row = 200 * n_components + 40 * min(*A.shape, len(B))  # for L-BFGS and the SVD
    required_bytes = 8 * len(A) * len(B) + (len(A) + len(B)) * bytes_per_row
    require_memory(
        required_bytes, f"Reducing {len(A)} × {len(B)} products to {n_components} dimensions"
    )
    left, right, values = _compute_balanced_svd(A, B, n_components)
    truncated = left[:, :n_components], right[:, :n_components]
    error = bipartite_error(A, B, *truncated)
    if len(values) <= n_components or error <= _ROUNDING_TOLERANCE * values[0]:
        return truncated[0].copy(), truncated[1].copy()
    # For a correction to the SVD, scaled by the SVD's error, float32 is sufficient.
    scale = np.sqrt(error)
    factors = np.vstack([left, right]) / scale
    minimizer = _MaxErrorMinimizer(factors, len(A), n_components)
    with Progress("bipartite reduction", max_iter, verbose=verbose) as progress:
        stacked = scale * minimizer.minimize(
            np.random.default_rng(random_state), max_iter, deadline, progress
        )
    fitted = stacked[: len(A)], stacked[len(A) :]
    return fitted if bipartite_error(A, B, *fitted) < error else truncated


class _MaxErrorMinimizer:
    """Minimizes max |P·Qᵀ − G| over the stacked matrix [P; Q]."""

    def __init__(self, factors: Array, left_count: int, n_components: int) -> None:
        self.left_count = left_count
        self.head, self.tail = factors[:, :n_components], factors[:, n_components:]
        self.head_float32 = self.head.astype(np.float32)
        tail = self.tail.astype(np.float32)
        self.remainder = tail[:left_count] @ tail[left_count:].T
        self.errors = np.empty_like(self.remainder)
        self.min_error, self.best_correction = np.inf, np.zeros_like(self.head_float32)

    def minimize(
        self, rng: np.random.Generator, max_iter: int, deadline: Deadline, progress: Progress
    ) -> Array:
        # The curvature in column k of P is the squared norm of column k of Q: singular value k.
        singular_values = np.square(self.head_float32[: self.left_count]).sum(axis=0)
        inverse_curvature = np.float32(1) / (singular_values + np.float32(1e-6))
        mixing = rng.standard_normal((self.tail.shape[1], len(singular_values)))
        mixing *= np.sqrt(singular_values[-1] * inverse_curvature / len(singular_values))
        correction = (_PERTURBATION_SCALE * self.tail @ mixing).astype(np.float32)

        def should_stop(iterate: lbfgs.Iterate) -> bool:
            progress.advance()
            return deadline.expired

        for doublings in _DOUBLINGS:
            correction = lbfgs.minimize(
                partial(self.evaluate_p_norm, doublings),
                correction,
                precondition=lambda gradient: gradient * inverse_curvature,
                tol=1e-6,
                max_iter=-(-max_iter // len(_DOUBLINGS)),
                memory=5,
                first_step=10.0,
                stop=should_stop,
            ).x
        return self.head + self.best_correction

    def evaluate_p_norm(self, doublings: int, correction: Array) -> tuple[float, Array]:
        """The p-norm of the errors at ``head + correction``, and its gradient."""
        left_count, point = self.left_count, self.head_float32 + correction
        left = np.hstack([correction[:left_count], self.head_float32[:left_count]])
        errors = np.matmul(
            left, np.hstack([point[left_count:], correction[left_count:]]).T, out=self.errors
        )
        errors -= self.remainder
        max_error = max(errors.max(), -errors.min())
        if max_error < self.min_error:
            self.min_error, self.best_correction = max_error, correction
        if not 0 < max_error < np.inf:
            return float(max_error), np.zeros_like(correction)
        total = _raise_to_power(errors, 1 / max_error, doublings)
        norm = float(max_error) * total ** (2.0**-doublings)
        gradient = np.vstack([errors @ point[left_count:], errors.T @ point[:left_count]])
        return norm, gradient * np.float32(norm / (max_error * total))


@kernel
def _raise_to_power(errors: Array, scale: float, doublings: int) -> float:
    """Replace each e by (scale·e)^(p − 1), for p = 2^doublings. Returns Σ (scale·e)^p."""
    # Powers below 2^-50 count as zero: subnormal numbers would slow every product.
    threshold, total = np.float32(2.0 ** (-50 / 2**doublings)), 0.0
    powers = np.empty(errors.shape[1], np.float32)
    for row in errors:
        for j in range(len(row)):
            value = row[j] * np.float32(scale)
            row[j] = powers[j] = value if abs(value) > threshold else np.float32(0)
        for _ in range(doublings - 1):
            for j in range(len(row)):
                powers[j] *= powers[j]
                row[j] *= powers[j]
        for j in range(len(row)):
            total += powers[j] * powers[j]
    return total


def _compute_balanced_svd(A: Array, B: Array, min_columns: int) -> tuple[Array, Array, Array]:
    """U·√S, V·√S and S of A·Bᵀ, the first two padded with zeros to ``min_columns``."""
    if A.shape[1] < min(len(A), len(B)):
        (basis_a, core_a), (basis_b, core_b) = np.linalg.qr(A), np.linalg.qr(B)
        U, values, Vt = np.linalg.svd(core_a @ core_b.T)
        U, V = basis_a @ U, basis_b @ Vt.T
    else:
        U, values, Vt = np.linalg.svd(A @ B.T, full_matrices=False)
        V = Vt.T
    padding = (0, 0), (0, max(min_columns - len(values), 0))
    return np.pad(U * np.sqrt(values), padding), np.pad(V * np.sqrt(values), padding), values
