"""Low-rank matrices: the atomic norm is the nuclear norm."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from lowrank_sdp.arrays import Array, MatrixLike, Sparse
from lowrank_sdp.atoms.corrective import CustomCorrection
from lowrank_sdp.atoms.families.factored import slide_factors
from lowrank_sdp.atoms.families.outer import Matrices
from lowrank_sdp.atoms.measurement import Entries, MeasurementOperator
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import Combination, Found, Query, Shrinkage
from lowrank_sdp.linalg.dense import adjoint, inner
from lowrank_sdp.linalg.eigen import DIRECT_ORDER, lowest_eigenpairs
from lowrank_sdp.linalg.eigenvalue_bounds import FAILURE_PROBABILITY, lanczos_brackets
from lowrank_sdp.linalg.hermitian import to_dense
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.sampled import sampled_product

_SLIDING_STEPS = 30
_MIN_CANDIDATE_COUNT = 8  # per search
_INITIAL_LOBPCG_STEPS, _MAX_LOBPCG_STEPS = 3, 60
_MAX_CHECKPOINTS = 22  # about 2,600 Lanczos steps
_MAX_DENSE_SEARCH_RATIO = 30  # all entries / observed entries, for a narrow matrix
_MAX_GRAM_RATIO = 1e3  # ‖M‖ / threshold, up to which MᴴM is accurate enough
_SMALL_ORDER = 40  # up to this order a full SVD is faster than factored updates


class LowRank(Matrices, CustomCorrection):
    """The matrices u·vᵀ with unit u and v.

    ``factors(parameters)`` gives the singular vectors. With an `Entries` operator on real data,
    no large matrix is formed.

    Parameters
    ----------
    shape : (int, int)
        The shape of the matrix.
    """

    def search(self, v: Any, query: Query) -> Found:
        if not abs(v).max():
            return Found(np.zeros((1, sum(self.shape))), np.zeros(1), 0.0)
        if self.shape[0] >= self.shape[1]:
            return _search_deflated(v, self._compute_bases(query.current), query)
        parameters, *rest = _search_deflated(v.T, self._compute_bases(query.current)[::-1], query)
        return Found(np.roll(parameters, self.shape[0], axis=1), *rest)  # type: ignore[arg-type]

    def apply_adjoint(self, measurement: MeasurementOperator, residual: Array) -> Any:
        is_dense = min(
            self.shape
        ) <= DIRECT_ORDER and measurement.size <= _MAX_DENSE_SEARCH_RATIO * len(residual)
        if isinstance(measurement.operator, Entries) and np.isrealobj(residual) and not is_dense:
            return measurement.operator.scatter(residual)
        return super().apply_adjoint(measurement, residual)

    def measure_factors(self, measurement: MeasurementOperator, factors: Sequence[Array]) -> Array:
        if isinstance(measurement.operator, Entries):
            rows, columns = measurement.operator.indices
            return sampled_product(rows, columns, factors[0], factors[1].conj())
        return super().measure_factors(measurement, factors)

    def compute_loss_change(
        self, measurement: MeasurementOperator, residual: Array, start: Array, change: Array
    ) -> tuple[float, Array]:
        if not isinstance(measurement.operator, Entries):
            return super().compute_loss_change(measurement, residual, start, change)
        rows, columns = measurement.operator.indices
        gradient = np.zeros_like(start)
        arrays = map(np.ascontiguousarray, (rows, columns, residual, change, start + change))
        return _compute_entry_loss_change(*arrays, self.shape[0], gradient), gradient

    def run_corrective_step(
        self, problem: PenalizedProblem, current: Combination, found: Found, tol: float
    ) -> Combination:
        """Slide, then take the SVD, which minimizes Σ|weights| over all decompositions."""
        parameters, weights = slide_factors(self, problem, current, found, tol, _SLIDING_STEPS)
        if not len(weights):
            return Combination(parameters, weights)
        (left, upper), (right, lower) = map(np.linalg.qr, self.factors(parameters))
        u, values, vt = np.linalg.svd(upper * weights @ lower.T, full_matrices=False)
        rows = np.hstack([u.T @ left.T, vt @ right.T])
        return Combination(rows, values).take(values > 1e-14 * values[0])

    def shrinkage(self) -> Shrinkage:
        return _SingularValueThreshold(self.shape)

    def prefers_shrinkage(self, measurement: MeasurementOperator) -> bool:
        is_small = max(self.shape) <= _SMALL_ORDER
        return is_small or measurement.is_complex or not isinstance(measurement.operator, Entries)

    def _compute_bases(self, current: Combination) -> list[Array]:
        if not len(current.weights):
            return [np.zeros((size, 0)) for size in self.shape]
        return [np.linalg.qr(factor)[0] for factor in self.factors(current.parameters)]


@kernel
def _compute_entry_loss_change(
    rows: Array,
    columns: Array,
    residual: Array,
    change: Array,
    new: Array,
    row_count: int,
    gradient: Array,
) -> float:
    """`compute_loss_change` for `Entries`, in one pass over the observed entries."""
    value = 0.0
    for entry in range(len(residual)):
        i = np.uint64(rows[entry])
        j = np.uint64(row_count + columns[entry])
        entry_change = 0.0
        for k in range(new.shape[1]):
            entry_change += change[i, k] * (new[j, k] - change[j, k]) + new[i, k] * change[j, k]
        value += entry_change * (entry_change / 2 - residual[entry])
        excess = entry_change - residual[entry]
        for k in range(new.shape[1]):
            gradient[i, k] += excess * new[j, k]
        for k in range(new.shape[1]):
            gradient[j, k] += excess * new[i, k]
    return value


class _SingularValueThreshold(Shrinkage):
    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape

    def shrink(self, latent: Array, threshold: float) -> tuple[Array, float]:
        matrix = latent.reshape(self._shape)
        if inner(latent, latent) < (_MAX_GRAM_RATIO * threshold) ** 2:
            is_wide = self._shape[0] < self._shape[1]
            shrunk, l1_norm = _shrink_via_gram(matrix.T if is_wide else matrix, threshold)
            return (shrunk.T if is_wide else shrunk).ravel(), l1_norm
        u, values, vt = np.linalg.svd(matrix, full_matrices=False)
        kept = values[values > threshold] - threshold
        return (u[:, : len(kept)] * kept @ vt[: len(kept)]).ravel(), float(kept.sum())

    def decompose(self, latent: Array) -> Combination:
        u, values, vt = np.linalg.svd(latent.reshape(self._shape), full_matrices=False)
        return Combination(np.hstack([u.T, vt]), values).take(values > 1e-13 * values[0])


def _shrink_via_gram(tall: Array, threshold: float) -> tuple[Array, float]:
    """The same shrinkage in about two thirds of the SVD's time."""
    scaled = tall / threshold
    squares, vectors = np.linalg.eigh(adjoint(scaled) @ scaled)
    first = np.searchsorted(squares, 1.0)
    values, vectors = np.sqrt(squares[first:]), vectors[:, first:]
    return tall @ (vectors * (1 - 1 / values)) @ adjoint(vectors), threshold * (values - 1).sum()


class _DeflatedMatrix:
    """W: a tall matrix, scaled, without its part in the spans of ``left`` and ``right``."""

    def __init__(self, matrix: MatrixLike, left: Array, right: Array) -> None:
        self.matrix, self.left, self.right = matrix, left, right
        self._adjoint = matrix.conj().T if matrix.dtype.kind == "c" else matrix.T
        order, apply = matrix.shape[1], self._apply_negated_gram
        self.negated_gram = LinearOperator((order, order), apply, matmat=apply, dtype=matrix.dtype)

    def __matmul__(self, vectors: Array) -> Array:
        return _project_out(self.left, self.matrix @ _project_out(self.right, vectors))

    def _apply_negated_gram(self, vectors: Array) -> Array:
        return -_project_out(self.right, self._adjoint @ (self @ vectors))

    def compute_dense_gram(self) -> Array:
        """WᴴW, without a dense array of the matrix's own size."""
        inside = self._adjoint @ self.left
        gram = to_dense(self._adjoint @ self.matrix) - inside @ adjoint(inside)
        return _project_out(self.right, adjoint(_project_out(self.right, gram)))

    def compute_block_norms(self) -> Array:
        """The norms of the blocks in the bases [left, rest] and [right, rest], with 0 for W."""
        if not self.left.shape[1]:
            return np.zeros((2, 2))
        forward = self.matrix @ self.right
        backward = self._adjoint @ self.left
        core = adjoint(self.left) @ forward
        blocks = core, _project_out(self.right, backward), _project_out(self.left, forward)
        return np.append([_compute_spectral_norm(block) for block in blocks], 0.0).reshape(2, 2)

    def extract_atoms(self, vectors: Array) -> tuple[Array, Array]:
        """Rows of parameters, and their alignments, from approximate right singular vectors."""
        vectors = _project_out(self.right, vectors)
        vectors /= np.maximum(np.linalg.norm(vectors, axis=0), 1e-300)
        images = self @ vectors
        values = np.linalg.norm(images, axis=0)
        return np.vstack([images / np.maximum(values, 1e-300), vectors.conj()]).T, values


def _search_deflated(v: MatrixLike, bases: list[Array], query: Query) -> Found:
    """Search the complement of the active atoms' span; sliding optimizes within the span."""
    scale = float(abs(v).max())
    deflated = _DeflatedMatrix(v / scale, *bases)
    count = min(
        max(_MIN_CANDIDATE_COUNT, bases[0].shape[1] // 2), max(v.shape[1] - bases[0].shape[1], 1)
    )
    if sp.issparse(v) and v.shape[1] > DIRECT_ORDER:
        parameters, values, bound = _search_sparse(deflated, count, query.threshold / scale, query)
        return Found(parameters, scale * values, scale * bound, FAILURE_PROBABILITY)
    gram = deflated.compute_dense_gram()
    if _SMALL_ORDER < len(gram) <= DIRECT_ORDER:
        vectors = lowest_eigenpairs(-gram, count, query.rng)[1]
    else:  # the bound requires exact eigenvalues
        vectors = np.linalg.eigh(gram)[1][:, -count:]
    parameters, values = deflated.extract_atoms(vectors)
    bound = _compute_spectral_norm(deflated.matrix) if bases[0].shape[1] else values.max()
    return Found(parameters, scale * values, scale * bound)


def _search_sparse(
    deflated: _DeflatedMatrix, count: int, threshold: float, query: Query
) -> tuple[Array, Array, float]:
    """Find candidates and a probabilistic bound by Lanczos iteration.

    At an optimum the matrix is α·UVᵀ + W with ‖W‖ < α. A block matrix's norm is at most that of
    the matrix of its blocks' norms, so a loose bound on ‖W‖ gives a tight bound on the whole.
    """
    norms, corner = deflated.compute_block_norms(), np.diag([0.0, 1.0])
    brackets = lanczos_brackets(deflated.negated_gram, query.rng)
    for _, bracket in zip(range(_MAX_CHECKPOINTS), brackets, strict=False):
        upper_bound, lower_bound = np.sqrt(np.abs(bracket))
        bound, estimate = (
            _compute_spectral_norm(norms + w * corner) for w in (upper_bound, lower_bound)
        )
        if bound - threshold <= 3 * max(estimate - threshold, 1e-10 * threshold):
            break
    if lower_bound <= threshold < np.inf:
        return np.zeros((0, sum(deflated.matrix.shape))), np.zeros(0), bound
    vectors = None
    for steps in (_INITIAL_LOBPCG_STEPS, _MAX_LOBPCG_STEPS):
        vectors = lowest_eigenpairs(
            deflated.negated_gram, count, query.rng, start=vectors, max_iter=steps
        )[1]
        parameters, values = deflated.extract_atoms(vectors)
        if values.max() > threshold or threshold == np.inf:
            break
    return parameters, values, bound


def _project_out(basis: Array, vectors: Array) -> Array:
    return vectors - basis @ (adjoint(basis) @ vectors)


def _compute_spectral_norm(tall: Array | Sparse) -> float:
    return float(np.sqrt(abs(np.linalg.eigvalsh(to_dense(tall.conj().T @ tall))[-1])))
