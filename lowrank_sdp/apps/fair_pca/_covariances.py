"""The groups' matrices Bₖ, either formed or known only through the data."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator

from lowrank_sdp.apps.fair_pca._moments import (
    require_sane,
)
from lowrank_sdp.apps.fair_pca._samples import Samples
from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import hermitian_part
from lowrank_sdp.solvers.fantope.subspace import ImageSubspace, Round, Subspace

_START_ROWS = 400
_START_NOISE = 0.1
_COLUMN_BATCH_SIZE = 128


class Covariances(Protocol):
    order: int
    traces: Array

    def group_space(
        self, k: int, start: Array | None, width: int, rng: np.random.Generator
    ) -> Subspace:
        """A subspace for the eigenvalues of Bₖ, begun at ``start`` or with ``width`` columns."""

    def factor(self, k: int, found: Round) -> Array:
        """F with F·Fᵀ near Bₖ, from the leading eigenvectors found in its `group_space`."""

    def variance(self, k: int, basis: Array) -> float:
        """tr(basisᵀ·Bₖ·basis)."""

    def joint_space(self) -> Subspace:
        """An empty subspace for all the Bₖ."""

    def shifted(self, shift: float, weights: Array) -> MatrixLike:
        """shift·I − Σ weightsₖ·Bₖ."""

    def compute_feature_variances(self) -> Array:
        """The diagonal of each Bₖ."""

    def form_matrices(self) -> Array:
        """All the Bₖ, dense."""


class Formed:
    def __init__(self, matrices: Array) -> None:
        self.matrices, self.order = matrices, matrices.shape[-1]
        self.traces = np.einsum("kii->k", matrices)
        require_sane(None, self.traces)

    def group_space(
        self, k: int, start: Array | None, width: int, rng: np.random.Generator
    ) -> Subspace:
        space = ImageSubspace(self.matrices[k : k + 1].__matmul__, 1, self.order)
        if start is None:
            start = self.matrices[k] @ rng.standard_normal((self.order, width))
        return filled(space, start, width, rng)

    def factor(self, k: int, found: Round) -> Array:
        return _nystrom_factor(found)

    def variance(self, k: int, basis: Array) -> float:
        return float(np.vdot(basis, self.matrices[k] @ basis))

    def joint_space(self) -> Subspace:
        return ImageSubspace(self.matrices.__matmul__, len(self.matrices), self.order)

    def shifted(self, shift: float, weights: Array) -> Array:
        matrix = np.tensordot(-weights, self.matrices, 1)
        matrix.flat[:: self.order + 1] += shift
        return matrix

    def compute_feature_variances(self) -> Array:
        return np.einsum("kii->ki", self.matrices)

    def form_matrices(self) -> Array:
        return self.matrices


def _nystrom_factor(found: Round) -> Array:
    values = found.iterate.eigenvalues[: found.images.shape[1]]
    return found.images / np.sqrt(np.maximum(values, 1e-12 * found.iterate.size))


def filled(space: Subspace, start: Array, width: int, rng: np.random.Generator) -> Subspace:
    """``space`` grown by ``start``, and at random if that spans fewer than ``width`` dimensions."""
    if (missing := width - space.add(start)) > 0:
        space.add(rng.standard_normal((len(start), missing)))
    return space


@dataclass
class Implicit:
    """Bₖ = Dₖᵀ·diag(shares)·Dₖ, with Dₖ the centred rows of group k."""

    samples: Samples
    members: list[Array]
    traces: Array

    def __post_init__(self) -> None:
        self.order = self.samples.X.shape[1]

    def group_space(
        self, k: int, start: Array | None, width: int, rng: np.random.Generator
    ) -> Subspace:
        group = self.samples.group(self.members[k])
        space = ImageSubspace(lambda v: group.gram_times(group.shares, v)[None], 1, self.order)
        if not sp.issparse(group.X):
            return filled(space, _guess(group, width, rng) if start is None else start, width, rng)
        roots = np.sqrt(group.shares)[:, None]
        if width < len(roots) < self.order:  # the Gram matrix has the same eigenvalues
            group = group.narrowed()
            space = ImageSubspace(
                lambda v: (roots * group.scores(group.combined(roots * v)))[None], 1, len(roots)
            )
        if start is None:
            start = rng.standard_normal((len(space.basis), width))
        return filled(space, start, width, rng)

    def factor(self, k: int, found: Round) -> Array:
        if len(found.vectors) == self.order:
            return _nystrom_factor(found)
        group = self.samples.group(self.members[k])
        return group.combined(np.sqrt(group.shares)[:, None] * found.vectors)

    def variance(self, k: int, basis: Array) -> float:
        group = self.samples.group(self.members[k])
        return float(group.shares @ (group.scores(basis) ** 2).sum(axis=1))

    def joint_space(self) -> Subspace:
        return _ScoreSubspace(self.samples, self.members)

    def shifted(self, shift: float, weights: Array) -> LinearOperator:
        row_weights = weights[self.samples.codes] * self.samples.shares

        def multiply(vectors: Array) -> Array:
            columns = vectors.reshape(self.order, -1)
            return shift * columns - self.samples.gram_times(row_weights, columns)

        return LinearOperator((self.order,) * 2, multiply, matmat=multiply, dtype=float)

    def compute_feature_variances(self) -> Array:
        return np.array([self.samples.group(rows).sum_squares() for rows in self.members])

    def form_matrices(self) -> Array:
        blocks = np.array_split(np.eye(self.order), self.order // _COLUMN_BATCH_SIZE + 1, axis=1)
        matrices = np.empty((len(self.members), self.order, self.order))
        for matrix, rows in zip(matrices, self.members, strict=True):
            group = self.samples.group(rows)
            matrix[:] = np.hstack([group.gram_times(group.shares, block) for block in blocks])
        return hermitian_part(matrices)


def _guess(group: Samples, width: int, rng: np.random.Generator) -> Array:
    """The leading directions of a few rows, which cost a small part of one pass."""
    rows = group.some_rows(max(_START_ROWS, 2 * width), rng)
    rows /= np.abs(rows).max() or 1.0
    mixture = rng.standard_normal((len(rows), width)).astype(rows.dtype)
    for _ in range(2):
        mixture = np.linalg.qr(rows @ (rows.T @ mixture))[0]
    directions = np.linalg.qr((rows.T @ mixture).astype(float))[0]
    # A direction that only other rows have would stay hidden from every residual.
    return directions + _START_NOISE / np.sqrt(len(directions)) * rng.standard_normal(
        directions.shape
    )


class _ScoreSubspace(Subspace):
    """Keeps the scores D·V, so that neither memory nor work grows with the number of groups."""

    def __init__(self, samples: Samples, members: list[Array]) -> None:
        super().__init__(len(members), samples.X.shape[1])
        self._samples, self._members = samples, members
        self._roots = np.sqrt(samples.shares)[:, None]
        self._scores = [np.zeros((len(rows), 0)) for rows in members]

    def _extend(self, new: Array) -> Array:
        scores = self._roots * self._samples.scores(new)
        for k, rows in enumerate(self._members):
            self._scores[k] = np.hstack([self._scores[k], scores[rows]])
        return np.array([own.T @ own[:, -new.shape[1] :] for own in self._scores])

    def images(self, weights: Array, coordinates: Array) -> Array:
        coefficients = np.empty((len(self._roots), coordinates.shape[1]))
        for weight, rows, own in zip(weights, self._members, self._scores, strict=True):
            coefficients[rows] = own @ (weight * coordinates)
        return self._samples.combined(self._roots * coefficients)

    def keep(self, coordinates: Array) -> None:
        super().keep(coordinates)
        self._scores = [own @ coordinates for own in self._scores]
