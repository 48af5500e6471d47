"""Fits and group metrics where a few features dominate the variance.

The error tr B − tr(VᵀBV) cancels to an absolute accuracy of ε·‖B‖. The equal quantity tr(NᵀBN),
with N the orthogonal complement of V, never forms the dominant variance. So the "loss" and
"error" objectives are solved for N, as the same program with matrices −Bₖ and rank n − d.
"""

import numpy as np

from lowrank_sdp.apps.fair_pca._concave import ConcaveFunction, make_objective
from lowrank_sdp.apps.fair_pca._fitting import Fit, assemble_fit
from lowrank_sdp.apps.fair_pca._metrics import GroupMetrics
from lowrank_sdp.apps.fair_pca._objectives import Objective, Worst
from lowrank_sdp.apps.fair_pca._rounding import Rounder, variances
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.eigenvalue_bounds import Bound
from lowrank_sdp.progress import Deadline
from lowrank_sdp.solvers.fantope.matrices import GradedMatrices, compute_graded_eigenpairs

_EPSILON = np.finfo(float).eps
_ENTRY_ERROR = 8 * _EPSILON  # of Bᵢⱼ, relative to √(Bᵢᵢ·Bⱼⱼ)
_BASIS_ERROR = 2 * _EPSILON  # the angle between a computed subspace and the exact one
_UNIT_EIGENVALUE = 1 - 1e-9


class GradedProblem:
    """The groups' dense covariance ``matrices``, for projections of the given ``rank``."""

    def __init__(self, matrices: Array, rank: int) -> None:
        self._matrices, self._rank = matrices, rank
        self._feature_variances = np.einsum("kii->ki", matrices)
        spectra = [compute_graded_eigenpairs(matrix) for matrix in matrices]
        self._best_variances = np.array([values[-rank:].sum() for values, _ in spectra])
        self._best_errors = np.array([values[:-rank].sum() for values, _ in spectra])
        self._best_exposures = np.array([_sum_squares(axes[:, :-rank]) for _, axes in spectra])

    def compute_metrics(self, basis: Array) -> GroupMetrics:
        """Of an orthonormal basis. Rows beyond the matrices' order are features of no variance."""
        order = self._matrices.shape[-1]
        complement = _compute_complement(basis)[:order]
        errors = variances(self._matrices, complement)
        losses = errors - self._best_errors
        rounding = self._estimate_rounding(complement, losses)
        return GroupMetrics(variances(self._matrices, basis[:order]), errors, losses, rounding)

    def _estimate_rounding(self, complement: Array, losses: Array) -> float:
        """The largest rounding error of a group's loss, from the matrix and from the basis."""
        exposures = _sum_squares(complement) + self._best_exposures
        entry_errors = _ENTRY_ERROR * (exposures * self._feature_variances).sum(axis=1)
        # The loss is a quadratic form in the angle to the group's own best subspace.
        displacements = _BASIS_ERROR * np.sqrt(self._feature_variances.sum(axis=1))
        basis_errors = displacements * (2 * np.sqrt(np.abs(losses)) + displacements)
        return float((entry_errors + basis_errors).max())

    def fit(
        self,
        goal: str | ConcaveFunction,
        extra_dimensions: bool,
        tol: float,
        rng: np.random.Generator,
        deadline: Deadline,
    ) -> Fit:
        is_complement = goal in ("loss", "error") and self._rank < self._matrices.shape[-1]
        matrices = -self._matrices if is_complement else self._matrices
        objective = self._make_objective(goal, is_complement, tol)
        objective.deadline, objective.matrix_type = deadline, GradedMatrices
        relaxed = objective.solve(matrices, None, 0.0)
        rounder = Rounder(objective, relaxed, matrices)
        if extra_dimensions:
            axes, eigenvalues = rounder.extreme_eigenpairs()
            chosen = rounder.at(axes[:, eigenvalues > _UNIT_EIGENVALUE] if is_complement else axes)
        else:
            chosen = rounder.best(rng)
        basis = _compute_complement(chosen.basis) if is_complement else chosen.basis
        # Separate the dominant directions, so that the projected matrices are graded too.
        basis = compute_graded_eigenpairs(self._matrices.sum(axis=0), basis)[1]
        metrics = self.compute_metrics(basis)
        support = Bound(relaxed.support + metrics.rounding_error * is_complement)
        projected = basis.T @ self._matrices @ basis
        return assemble_fit(goal, objective, relaxed, support, basis, projected, metrics)

    def _make_objective(
        self, goal: str | ConcaveFunction, is_complement: bool, tol: float
    ) -> Objective:
        if not is_complement:
            traces = self._feature_variances.sum(axis=1)
            return make_objective(goal, self._best_variances, traces, self._rank, tol)
        targets = -self._best_errors if goal == "loss" else np.zeros(len(self._matrices))
        return Worst(targets, -1.0, self._matrices.shape[-1] - self._rank, tol)


def _compute_complement(basis: Array) -> Array:
    return np.linalg.qr(basis, mode="complete")[0][:, basis.shape[1] :]


def _sum_squares(basis: Array) -> Array:
    """The diagonal of the projector onto ``basis``."""
    return np.einsum("ij,ij->i", basis, basis)
