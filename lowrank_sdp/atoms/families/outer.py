"""Atoms that are outer products, stored as their factors."""

import warnings
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.atoms.measurement import Entries, MeasurementOperator
from lowrank_sdp.atoms.protocol import AtomicSet, Combination, validate_shape
from lowrank_sdp.linalg.dense import inner


class OuterProducts(AtomicSet):
    """A row of ``parameters`` is the concatenation of the atom's factors."""

    shape: tuple[int, ...]
    signed = True

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = validate_shape(shape)
        if len(self.shape) < 2:
            raise ValueError(f"shape must have at least two axes, got {shape!r}.")

    def factors(self, parameters: Array) -> list[Array]:
        """One matrix for each axis, with a column for each atom."""
        return [parameters.T[a:b] for a, b in pairwise(accumulate(self.shape, initial=0))]

    def check_coverage(self, operator: Any) -> None:
        """Only the norm determines a row or column that no measurement reads."""
        if not isinstance(operator, Entries):
            return
        for axis, size in enumerate(operator.signal_shape):
            entry_counts = np.bincount(operator.indices[axis].astype(np.intp, copy=False))
            if empty_count := size - np.count_nonzero(entry_counts):
                warnings.warn(
                    f"{empty_count} of the {size} indices on axis {axis} have no entry. The signal "
                    "there only minimizes the norm, and is not an estimate.",
                    stacklevel=3,
                )

    def vectors(self, parameters: Array) -> Array:
        return compute_khatri_rao(self.factors(parameters))

    def combine(self, parameters: Array, weights: Array) -> Array:
        first, *others = self.factors(parameters)
        return ((first * weights) @ compute_khatri_rao(others).T).ravel()

    def measure_atoms(self, measurement: MeasurementOperator, parameters: Array) -> MatrixLike:
        if (
            not isinstance(measurement.operator, Entries)
            or measurement.operator.signal_shape != self.shape
        ):
            return super().measure_atoms(measurement, parameters)
        pairs = zip(self.factors(parameters), measurement.operator.indices, strict=True)
        return reduce(np.multiply, (factor[index] for factor, index in pairs))

    def measure_signal(self, measurement: MeasurementOperator, combination: Combination) -> Array:
        first, *others = self.factors(combination.parameters)
        return self.measure_factors(measurement, [first * combination.weights, *others])

    def measure_factors(self, measurement: MeasurementOperator, factors: Sequence[Array]) -> Array:
        return measurement.apply((factors[0] @ compute_khatri_rao(factors[1:]).T).ravel())

    def compute_loss_change(
        self, measurement: MeasurementOperator, residual: Array, start: Array, change: Array
    ) -> tuple[float, Array]:
        """The change in ½‖residual‖² from a change in the stacked factors, and its gradient."""
        old, steps, new = (self.factors(stacked.T) for stacked in (start, change, start + change))
        # The difference of two products telescopes into one term for each axis.
        terms = [[*new[:axis], steps[axis], *old[axis + 1 :]] for axis in range(len(old))]
        signal_change = self.measure_factors(
            measurement, list(map(np.hstack, zip(*terms, strict=True)))
        )
        v = self.apply_adjoint(measurement, signal_change - residual)
        gradient = np.vstack([contract_factors(v, new, axis) for axis in range(len(old))])
        return inner(signal_change, signal_change) / 2 - inner(signal_change, residual), gradient


class Matrices(OuterProducts):
    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__(shape)
        if len(self.shape) != 2:
            raise ValueError(f"shape must have two axes, got {shape!r}.")


def compute_khatri_rao(factors: Sequence[Array]) -> Array:
    """The flattened outer product of each factor's jth column, for each j."""
    return reduce(lambda a, b: (a[:, None] * b).reshape(len(a) * len(b), -1), factors)


def contract_factors(v: Any, factors: Sequence[Array], axis: int) -> Array:
    """Contract v with the factors of all axes except ``axis``. A matrix v may be sparse."""
    if len(factors) == 2:
        return v.T @ factors[0] if axis else v @ factors[1]
    others = compute_khatri_rao([*factors[:axis], *factors[axis + 1 :]])
    return np.moveaxis(v, axis, 0).reshape(v.shape[axis], -1) @ others
