"""Unions of subspaces: the atomic norm is that of the latent group lasso."""

from collections.abc import Sequence, Set
from typing import Any

import numpy as np
import scipy.linalg as la
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike, Sparse
from lowrank_sdp.atoms.block_descent import run_block_descent, select_tolerance
from lowrank_sdp.atoms.corrective import CustomCorrection
from lowrank_sdp.atoms.measurement import MeasurementOperator
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import (
    AtomicSet,
    Combination,
    Found,
    Query,
    Shrinkage,
    validate_shape,
)
from lowrank_sdp.model.inputs import numbers

_INITIAL_BATCH_SIZE = 20  # groups; later rounds double the number in use
_MAX_DESCENT_GROUP_SIZE = 32  # the curvature bound of a larger group is slow and loose
_MAX_GAP_CHECKS = 40


class Subspaces(AtomicSet, Shrinkage, CustomCorrection):
    """The unit vectors that lie in one of several subspaces, which may overlap.

    A row of ``parameters`` is a subspace's index, then the atom's coordinates in it.

    Parameters
    ----------
    shape : int or tuple of int
        The shape of the signal.
    groups : sequence
        Each a list of indices into the flattened signal, or a matrix whose columns span it.
    """

    signed = True

    def __init__(self, shape: int | tuple[int, ...], groups: Sequence[Any]) -> None:
        self.shape = validate_shape(shape)
        size = int(np.prod(self.shape))
        if not len(groups):
            raise ValueError("groups is empty.")
        bases = [_build_basis(group, size, f"groups[{g}]") for g, group in enumerate(groups)]
        rows, values, entry_counts = (np.concatenate(part) for part in zip(*bases, strict=True))
        columns = (values, rows, np.append(0, np.cumsum(entry_counts)))
        self._bases = sp.csc_array(columns, (size, len(entry_counts)))
        self._adjoint = self._bases.conj().T
        self._dimensions = np.array([len(basis[2]) for basis in bases])
        self._starts = np.cumsum(self._dimensions) - self._dimensions
        self._is_coordinates = bool((values == 1).all())

    def search(self, v: Array, query: Query) -> Found:
        latent = self.to_latent(v.ravel())
        norms = self._compute_group_norms(latent)
        limit = max(_INITIAL_BATCH_SIZE, 2 * len(query.current.weights))
        found = self.select_best(np.arange(len(norms)), norms, query.threshold, limit)
        return found._replace(
            parameters=self._build_parameters(latent, found.parameters, found.alignments)
        )

    def vectors(self, parameters: Array) -> Sparse:
        groups = parameters[:, 0].real.astype(int)
        atom, offset = np.nonzero(parameters[:, 1:])
        entries = (parameters[atom, 1 + offset], (self._starts[groups[atom]] + offset, atom))
        return self._bases @ sp.csc_array(entries, (self._bases.shape[1], len(groups)))

    def combine(self, parameters: Array, weights: Array) -> Array:
        return self.to_signal(self._build_latent(parameters, weights))

    def measure_atoms(self, measurement: MeasurementOperator, parameters: Array) -> MatrixLike:
        if not (self._is_coordinates and isinstance(measurement.operator, np.ndarray)):
            return super().measure_atoms(measurement, parameters)
        indices, is_valid = self._get_latent_indices(parameters[:, 0])
        terms = measurement.operator.T[self._bases.indices[indices[is_valid]]]
        offsets = np.append(0, np.cumsum(is_valid.sum(axis=1)))
        return (
            sp.csr_array((parameters[:, 1:][is_valid], np.arange(offsets[-1]), offsets)) @ terms
        ).T

    def run_corrective_step(
        self, problem: PenalizedProblem, current: Combination, found: Found, tol: float
    ) -> Combination | None:
        """Block coordinate descent on the active and new groups, which also rotates their atoms."""
        if self.prefers_shrinkage(problem.measurement) or np.iscomplexobj(current.parameters):
            return None
        latent = self._build_latent(*current) if current.l1_norm else np.zeros(self._bases.shape[1])
        groups = np.unique(
            current.concatenate(found.parameters, found.alignments).parameters[:, :1]
        )
        indices, is_valid = self._get_latent_indices(groups)
        indices = indices[is_valid]
        offsets = np.append(0, np.cumsum(is_valid.sum(axis=1)))
        columns = problem.measurement.operator[:, self._bases.indices[indices]]
        tolerance = select_tolerance(problem, found.bound, len(groups) > len(current.weights), tol)
        latent[indices] = run_block_descent(
            problem, columns, offsets, latent[indices], tolerance, _MAX_GAP_CHECKS
        )[0]
        return self.decompose(latent)

    def prefers_shrinkage(self, measurement: MeasurementOperator) -> bool:
        is_narrow = self._is_coordinates and self._dimensions.max() <= _MAX_DESCENT_GROUP_SIZE
        return not (is_narrow and measurement.is_real_matrix)

    def shrinkage(self) -> Shrinkage:
        return self

    def shrink(self, latent: Array, threshold: float) -> tuple[Array, float]:
        norms = self._compute_group_norms(latent)
        kept = np.maximum(norms - threshold, 0.0)
        factors = kept / np.maximum(norms, threshold)
        return latent * np.repeat(factors, self._dimensions), float(kept.sum())

    def decompose(self, latent: Array) -> Combination:
        norms = self._compute_group_norms(latent)
        used = np.flatnonzero(norms)
        return Combination(self._build_parameters(latent, used, norms[used]), norms[used])

    def to_signal(self, latent: Array) -> Array:
        return self._bases @ latent

    def to_latent(self, signal: Array) -> Array:
        return self._adjoint @ signal

    def _compute_group_norms(self, latent: Array) -> Array:
        return np.sqrt(np.add.reduceat(np.abs(latent) ** 2, self._starts))

    def _get_latent_indices(self, groups: Array) -> tuple[Array, Array]:
        """Each group's latent indices, padded to equal length, and the mask of valid ones."""
        groups = groups.real.astype(int)[:, None]
        offsets = np.arange(self._dimensions.max())
        is_valid = offsets < self._dimensions[groups]
        return is_valid * (self._starts[groups] + offsets), is_valid

    def _build_parameters(self, latent: Array, groups: Array, norms: Array) -> Array:
        indices, is_valid = self._get_latent_indices(groups)
        unit_vectors = is_valid * latent[indices] / np.where(norms > 0, norms, 1)[:, None]
        return np.column_stack([groups, unit_vectors])

    def _build_latent(self, parameters: Array, weights: Array) -> Array:
        latent = np.zeros(self._bases.shape[1], np.result_type(parameters, weights))
        np.add.at(
            latent,
            self._get_latent_indices(parameters[:, 0])[0],
            weights[:, None] * parameters[:, 1:],
        )
        return latent


def _build_basis(group: Any, size: int, name: str) -> tuple[Array, Array, Array]:
    """An orthonormal basis, column by column: its rows, its values and each column's count."""
    array = np.asarray(list(group) if isinstance(group, Set) else group)
    if not array.ndim:
        raise ValueError(
            f"{name} is not a list of indices. From one label per entry, make the groups with "
            "[np.flatnonzero(labels == label) for label in np.unique(labels)]."
        )
    if array.ndim == 2:
        if len(array) != size:
            raise ValueError(f"{name} must have {size} rows, got shape {array.shape}.")
        basis = la.orth(numbers(array, name, True))
        if not (rank := basis.shape[1]):
            raise ValueError(f"{name} is zero.")
        return np.tile(np.arange(size), rank), basis.T.ravel(), np.full(rank, size)
    rows = np.unique(array)
    if rows.dtype.kind not in "iu" or not len(rows) or rows[0] < 0 or rows[-1] >= size:
        raise ValueError(f"{name} must be a matrix, or a list of integers from 0 to {size - 1}.")
    return rows.astype(int), np.ones(len(rows)), np.ones(len(rows), int)
