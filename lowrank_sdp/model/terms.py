"""The ways to hold constraint matrices that are not sparse: dense, rank one, and implicit.

A group of terms lives on the diagonal block ``span``; its k-th term belongs to row ``rows[k]``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse.linalg import LinearOperator

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import adjoint, gaussian, inner
from lowrank_sdp.linalg.hermitian import to_dense


@dataclass(frozen=True)
class Terms(ABC):
    rows: Array
    span: slice

    @property
    @abstractmethod
    def dtype(self) -> np.dtype: ...

    @abstractmethod
    def values(self, left: Array, right: Array) -> Array:
        """Re⟨Aₖ, left·rightᴴ⟩ for each term."""

    @abstractmethod
    def traces(self) -> Array: ...

    @abstractmethod
    def operations(self, rank: int) -> float:
        """About how many `values` and `combine` take with a factor of this rank."""

    @abstractmethod
    def combine(self, weights: Array) -> MatrixLike:
        """Σ weightsₖ·Aₖ."""

    @abstractmethod
    def project(self, basis: Array) -> Array:
        """basisᴴ·Aₖ·basis for each term."""

    @abstractmethod
    def scaled(self, weights: Array, diagonal: Array) -> Self:
        """The terms weightsₖ·D·Aₖ·D."""

    @abstractmethod
    def select(self, kept: Array) -> Self:
        """The terms that a mask keeps."""

    @abstractmethod
    def map_entries(self, function: Callable[[Array], Array]) -> "Terms":
        """Apply a multiplicative function, such as |·|², to every entry."""

    def moved(self, indices: int, rows: int = 0) -> Self:
        """The same terms, further along the diagonal and further down the rows."""
        span = slice(self.span.start + indices, self.span.stop + indices)
        return replace(self, rows=self.rows + rows, span=span)

    def by_row(self) -> tuple[Array, Array]:
        """The distinct rows, and their dense matrices."""
        rows = np.unique(self.rows)
        parts = (self.select(self.rows == row) for row in rows)
        return rows, np.array([to_dense(part.combine(np.ones(len(part.rows)))) for part in parts])


@dataclass(frozen=True)
class DenseTerms(Terms):
    matrices: Array

    @property
    def dtype(self) -> np.dtype:
        return self.matrices.dtype

    def values(self, left: Array, right: Array) -> Array:
        flat = self.matrices.reshape(len(self.rows), -1)
        return (flat @ (left.conj() @ right.T).ravel()).real

    def traces(self) -> Array:
        return np.einsum("kii->k", self.matrices).real

    def operations(self, rank: int) -> float:
        return self.matrices[0].size * (3 * rank + 10 * len(self.rows))

    def combine(self, weights: Array) -> Array:
        return (weights @ self.matrices.reshape(len(weights), -1)).reshape(self.matrices.shape[1:])

    def project(self, basis: Array) -> Array:
        return adjoint(basis) @ (self.matrices @ basis)

    def scaled(self, weights: Array, diagonal: Array) -> Self:
        matrices = self.matrices * np.outer(diagonal, diagonal)
        matrices *= weights[:, None, None]
        return replace(self, matrices=matrices)

    def select(self, kept: Array) -> Self:
        return replace(self, rows=self.rows[kept], matrices=self.matrices[kept])

    def map_entries(self, function: Callable[[Array], Array]) -> Self:
        return replace(self, matrices=function(self.matrices))

    def by_row(self) -> tuple[Array, Array]:
        return self.rows, self.matrices


@dataclass(frozen=True)
class RankOneTerms(Terms):
    """The k-th term is weightsₖ·vₖ·vₖᴴ, with vₖ the k-th column of ``vectors``."""

    vectors: Array
    weights: Array

    @property
    def dtype(self) -> np.dtype:
        return self.vectors.dtype

    def values(self, left: Array, right: Array) -> Array:
        seen_left = adjoint(left) @ self.vectors
        seen_right = seen_left if right is left else adjoint(right) @ self.vectors
        return self.weights * np.einsum("ij,ij->j", seen_left.conj(), seen_right).real

    def traces(self) -> Array:
        return self.weights * np.linalg.norm(self.vectors, axis=0) ** 2

    def operations(self, rank: int) -> float:
        return self.vectors.size * (6 * rank + 20)

    def combine(self, weights: Array) -> "Factored":
        return Factored(self.vectors, weights * self.weights)

    def project(self, basis: Array) -> Array:
        seen = self.vectors.T @ basis.conj()
        return (seen * self.weights[:, None])[:, :, None] * seen.conj()[:, None, :]

    def scaled(self, weights: Array, diagonal: Array) -> Self:
        vectors = diagonal[:, None] * self.vectors
        return replace(self, vectors=vectors, weights=weights * self.weights)

    def select(self, kept: Array) -> Self:
        vectors, weights = self.vectors[:, kept], self.weights[kept]
        return replace(self, rows=self.rows[kept], vectors=vectors, weights=weights)

    def map_entries(self, function: Callable[[Array], Array]) -> Self:
        return replace(self, vectors=function(self.vectors), weights=function(self.weights))


@dataclass(frozen=True)
class OperatorTerms(Terms):
    """The k-th term is weightsₖ·D·operatorsₖ·D, with D the matrix of ``diagonal``."""

    operators: tuple[LinearOperator, ...]
    weights: Array
    diagonal: Array

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(float, *(operator.dtype for operator in self.operators))

    def _apply(self, k: int, vectors: Array) -> Array:
        if not vectors.size:
            return vectors
        scaled = (self.diagonal * vectors.T).T
        return (self.weights[k] * self.diagonal * (self.operators[k] @ scaled).T).T

    def values(self, left: Array, right: Array) -> Array:
        return np.array([inner(left, self._apply(k, right)) for k in range(len(self.rows))])

    def traces(self) -> Array:
        return np.full(len(self.rows), np.nan)

    def operations(self, rank: int) -> float:
        return len(self.rows) * len(self.diagonal) * rank * 200

    def combine(self, weights: Array) -> LinearOperator:
        def apply(vectors: Array) -> Array:
            products = (w * self._apply(k, vectors) for k, w in enumerate(weights) if w)
            return sum(products, np.zeros(vectors.shape, self.dtype))

        return LinearOperator(self.operators[0].shape, apply, matmat=apply, dtype=self.dtype)

    def project(self, basis: Array) -> Array:
        return np.array([adjoint(basis) @ self._apply(k, basis) for k in range(len(self.rows))])

    def scaled(self, weights: Array, diagonal: Array) -> Self:
        return replace(self, weights=weights * self.weights, diagonal=diagonal * self.diagonal)

    def select(self, kept: Array) -> Self:
        operators = tuple(self.operators[k] for k in np.flatnonzero(kept))
        return replace(self, rows=self.rows[kept], operators=operators, weights=self.weights[kept])

    def map_entries(self, function: Callable[[Array], Array]) -> RankOneTerms:
        """Entries are hidden, so all count as their root mean square, found by random probes."""
        order = len(self.diagonal)
        probes = gaussian(np.random.default_rng(0), (order, 4))
        norms = [np.linalg.norm(self._apply(k, probes)) for k in range(len(self.rows))]
        typical = np.array(norms) / np.linalg.norm(probes) / np.sqrt(order)
        return RankOneTerms(self.rows, self.span, np.ones((order, len(norms))), function(typical))


class Factored(LinearOperator):
    """The Hermitian matrix V·diag(weights)·Vᴴ, never formed.

    Parameters
    ----------
    vectors : array of shape (n,) or (n, k)
        The columns of V.
    weights : real array of shape (k,), default 1
    """

    def __init__(self, vectors: Array, weights: Array | float = 1.0) -> None:
        vectors = np.asarray(vectors)
        self.vectors = vectors.reshape(len(vectors), -1)
        self.weights = np.broadcast_to(weights, self.vectors.shape[1:])
        super().__init__(np.result_type(float, vectors), (len(vectors), len(vectors)))

    def _matmat(self, columns: Array) -> Array:
        return self.vectors @ (self.weights[:, None] * adjoint(adjoint(columns) @ self.vectors))

    def _adjoint(self) -> Self:
        return self
