"""The penalized problem ½‖y − Φx‖² + α·‖x‖, to which every form is reduced, and its gap."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.atoms.measurement import MeasurementOperator
from lowrank_sdp.atoms.parametric import ParametricAtoms
from lowrank_sdp.atoms.protocol import (
    AtomicSet,
    Combination,
    Found,
    Products,
    Query,
    compute_row_keys,
)
from lowrank_sdp.linalg.dense import inner
from lowrank_sdp.linalg.hermitian import to_dense
from lowrank_sdp.progress import Deadline, Progress

_MIN_CACHED_OPERATOR_SIZE = 200_000  # entries; below it, applying Φ is faster than caching


class ResidualState(NamedTuple):
    """An iterate's residual y − Φx and Σ|weights|, and a bound on the dual norm of Φᴴ·residual."""

    residual: Array
    l1_norm: float
    dual_norm: float
    failure_probability: float = 0.0


@dataclass
class WorkLimit:
    """The iteration and time limits, shared by all stages of one recovery."""

    max_iter: int
    deadline: Deadline = field(default_factory=Deadline)
    progress: Progress = field(default_factory=lambda: Progress("recover", verbose=False))
    n_iter: int = 0

    @property
    def is_exhausted(self) -> bool:
        return self.n_iter >= self.max_iter or self.deadline.expired

    def record_steps(self, steps: int, gap: float) -> None:
        self.n_iter += steps
        self.progress.advance(steps, gap=gap)


@dataclass(frozen=True)
class PenalizedProblem:
    """Minimize ½‖y − Φx‖² + alpha·‖x‖, where ‖x‖ is the atomic norm of ``atoms``."""

    atoms: AtomicSet
    measurement: MeasurementOperator
    y: Array
    alpha: float
    rng: np.random.Generator
    #: Φa for the active atoms, keyed by their parameters. Shared by the stages of a solve.
    column_cache: dict[bytes, Array] = field(default_factory=dict)

    def compute_residual(self, combination: Combination) -> Array:
        if not len(combination.weights):
            return self.y
        return self.y - self.atoms.measure_signal(self.measurement, combination)

    def compute_objective(self, residual: Array, l1_norm: float) -> float:
        return inner(residual, residual) / 2 + self.alpha * l1_norm

    def search_atoms(self, residual: Array, current: Combination) -> Found:
        v = self.atoms.apply_adjoint(self.measurement, residual)
        return self.atoms.search(v, Query(self.alpha, current, self.rng))

    def compute_max_alpha(self) -> float:
        """The dual norm of Φᴴy, which is the smallest α at which x = 0 is optimal."""
        return replace(self, alpha=np.inf).search_atoms(self.y, Combination.empty()).bound

    def compute_dual_scale(self, state: ResidualState) -> float:
        """The factor that takes the residual into the dual ball of radius α."""
        return self.alpha / max(state.dual_norm, self.alpha)

    def compute_gap(self, state: ResidualState) -> float:
        """The relative duality gap, in a form that avoids cancellation."""
        residual, scale = state.residual, self.compute_dual_scale(state)
        excess = self.alpha * state.l1_norm - scale * inner(residual, self.y - residual)
        gap = (1 - scale) ** 2 * inner(residual, residual) / 2 + excess
        return max(gap, 0.0) / (self.compute_objective(residual, state.l1_norm) or 1.0)

    def compute_products(self, parameters: Array, residual: Array, derivatives: bool) -> Products:
        atoms, measurement = self.atoms, self.measurement
        if measurement.operator is None and (
            family_products := atoms.products(parameters, residual, derivatives)
        ):
            return family_products
        if derivatives and isinstance(atoms, ParametricAtoms):
            blocks = [atoms.vectors(parameters), *atoms.derivatives(parameters)]
            columns = measurement.apply(
                (sp.hstack if sp.issparse(blocks[0]) else np.hstack)(blocks)
            )
            second = atoms.curvatures(parameters, measurement.adjoint(residual))
        else:
            columns, second = self.measure_columns(parameters), None
        adjoint = columns.conj().T if columns.dtype.kind == "c" else columns.T
        return Products(to_dense(adjoint @ columns), adjoint @ residual, second)

    def measure_columns(self, parameters: Array) -> MatrixLike:
        """Φa for each atom. Columns of atoms that remain active are cached."""
        operator = self.measurement.operator
        if (
            operator is None
            or sp.issparse(operator)
            or len(self.y) * self.measurement.size < _MIN_CACHED_OPERATOR_SIZE
        ):
            return self.atoms.measure_atoms(self.measurement, parameters)
        keys = compute_row_keys(parameters)
        if missing := [j for j, key in enumerate(keys) if key not in self.column_cache]:
            new_columns = self.atoms.measure_atoms(self.measurement, parameters[missing])
            self.column_cache.update(
                (keys[j], new_columns[:, i].copy()) for i, j in enumerate(missing)
            )
        for key in self.column_cache.keys() - set(keys):
            del self.column_cache[key]
        return np.array([self.column_cache[key] for key in keys]).T
