"""Sparse vectors: the atomic norm is the ℓ₁ norm."""

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike, Sparse
from lowrank_sdp.atoms.block_descent import run_block_descent, select_tolerance
from lowrank_sdp.atoms.corrective import CustomCorrection, select_new_atoms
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

_INITIAL_BATCH_SIZE = 50  # atoms; later rounds double the number in use
_MIN_DESCENT_FLOPS = 1e6  # below it the exact step is as fast, and loads no compiled code
_MAX_GRAM_ORDER = 2500  # atoms
_MAX_GAP_CHECKS = 40  # more checks indicate coherent columns


class SparseVectors(AtomicSet, CustomCorrection):
    """The coordinate vectors. A row of ``parameters`` is an index into the flattened signal.

    Parameters
    ----------
    shape : int or tuple of int
        The shape of the signal.
    signed : bool, default=True
        False allows only non-negative entries.
    """

    def __init__(self, shape: int | tuple[int, ...], signed: bool = True) -> None:
        self.shape = validate_shape(shape)
        self.signed = signed
        self.real = not signed
        self._size = int(np.prod(self.shape))

    def search(self, v: Array, query: Query) -> Found:
        limit = max(_INITIAL_BATCH_SIZE, len(query.current.weights))
        return self.select_best(np.arange(self._size)[:, None], v.ravel(), query.threshold, limit)

    def vectors(self, parameters: Array) -> Sparse:
        count = len(parameters)
        csc_arrays = (np.ones(count), parameters[:, 0], np.arange(count + 1))
        return sp.csc_array(csc_arrays, (self._size, count))

    def combine(self, parameters: Array, weights: Array) -> Array:
        signal = np.zeros(self._size, weights.dtype)
        signal[parameters[:, 0]] = weights
        return signal

    def measure_atoms(self, measurement: MeasurementOperator, parameters: Array) -> MatrixLike:
        if measurement.is_explicit:
            return measurement.operator[:, parameters[:, 0]]
        return super().measure_atoms(measurement, parameters)

    def measure_signal(self, measurement: MeasurementOperator, combination: Combination) -> Array:
        if measurement.is_explicit and 30 * len(combination.weights) < self._size:
            return self.measure_atoms(measurement, combination.parameters) @ combination.weights
        return super().measure_signal(measurement, combination)

    def run_corrective_step(
        self, problem: PenalizedProblem, current: Combination, found: Found, tol: float
    ) -> Combination | None:
        """Coordinate descent on the working set, where it is faster than the exact step."""
        if not problem.measurement.is_real_matrix or np.iscomplexobj(current.weights):
            return None
        operator = problem.measurement.operator
        max_atom_count = len(current.weights) + len(found.alignments)
        if len(problem.y) * max_atom_count**2 < _MIN_DESCENT_FLOPS:
            return None
        new = select_new_atoms(current, found)[0]
        if (
            self._size <= len(problem.y) and len(new) > self._size / 10
        ):  # a working set saves little
            parameters = np.arange(self._size)[:, None]
            columns = operator
            new = new[:0]
            start = self.combine(*current) if current.l1_norm else np.zeros(self._size)
        else:
            parameters, start = current.concatenate(new, np.zeros(len(new)))
            columns = operator[:, parameters[:, 0]]
        tolerance = select_tolerance(problem, found.bound, bool(len(new)), tol)
        group_offsets = np.arange(len(start) + 1)
        weights, is_solved = run_block_descent(
            problem, columns, group_offsets, start, tolerance, _MAX_GAP_CHECKS
        )
        if not is_solved and len(start) <= _MAX_GRAM_ORDER:
            return None
        return Combination(parameters, weights).take(weights != 0)

    def shrinkage(self) -> Shrinkage:
        return _SoftThreshold(self.signed)

    def prefers_shrinkage(self, measurement: MeasurementOperator) -> bool:
        return not measurement.is_real_matrix


class _SoftThreshold(Shrinkage):
    def __init__(self, signed: bool) -> None:
        self._signed = signed

    def shrink(self, latent: Array, threshold: float) -> tuple[Array, float]:
        magnitudes = np.maximum((np.abs(latent) if self._signed else latent) - threshold, 0.0)
        return np.sign(latent) * magnitudes, float(magnitudes.sum())

    def decompose(self, latent: Array) -> Combination:
        support = np.flatnonzero(latent)
        return Combination(support[:, None], latent[support])
