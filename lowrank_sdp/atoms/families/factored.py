"""Sliding for outer products of unit vectors: L-BFGS on all the factors at once.

With d axes, Σ‖factor‖ᵈ/d is at least the product of the lengths, with equality when they are
equal. So it replaces the weights, and the problem is smooth.
"""

from dataclasses import replace

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.families.outer import OuterProducts, contract_factors
from lowrank_sdp.atoms.measurement import Entries
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import Combination, Found
from lowrank_sdp.linalg import lbfgs
from lowrank_sdp.linalg.dense import inner

#: Starting at a small α admits atoms that fit the sampling pattern and vanish slowly.
#: So each round uses an α of at least this fraction of the best candidate's alignment.
_CONTINUATION = 0.6
_COARSE_STEPS = 6


def slide_factors(
    atoms: OuterProducts,
    problem: PenalizedProblem,
    current: Combination,
    found: Found,
    tol: float,
    max_iter: int,
) -> Combination:
    if problem.measurement.is_complex and not atoms.real:
        raise ValueError("Conditional gradient takes real matrices only: use proximal_gradient.")
    stage = replace(
        problem, alpha=max(problem.alpha, _CONTINUATION * found.alignments.max(initial=0.0))
    )
    new = found.parameters[found.alignments > stage.alpha]
    start, residual, squared_norms = _refit_weights(
        stage, current.concatenate(new, np.zeros(len(new)))
    )
    if not len(start.weights):
        return start
    steps = _COARSE_STEPS if stage.alpha > problem.alpha else max_iter
    return _FactorDescent(atoms, stage, start, residual).run(squared_norms, tol, steps)


def _refit_weights(
    problem: PenalizedProblem, combination: Combination
) -> tuple[Combination, Array, Array]:
    """One pass of coordinate descent on the weights: it initializes new atoms and drops zeros.

    Also returns the residual, and ‖Φa‖² for each remaining atom.
    """
    parameters, weights = combination.parameters, combination.weights.copy()
    residual = problem.compute_residual(combination)
    squared_norms = np.zeros(len(weights))
    for j in reversed(range(len(weights))):
        column = problem.atoms.measure_signal(
            problem.measurement, Combination(parameters[[j]], np.ones(1))
        )
        squared_norms[j] = inner(column, column)
        best = (
            weights[j] + (inner(column, residual) - problem.alpha) / squared_norms[j]
            if squared_norms[j]
            else 0.0
        )
        residual = residual - (max(best, 0.0) - weights[j]) * column
        weights[j] = max(best, 0.0)
    return Combination(parameters, weights).take(weights > 0), residual, squared_norms[weights > 0]


class _FactorDescent:
    """L-BFGS on the change in the stacked factors.

    It evaluates the change in the objective, which remains accurate below the objective's own
    rounding error.
    """

    def __init__(
        self, atoms: OuterProducts, problem: PenalizedProblem, start: Combination, residual: Array
    ) -> None:
        self.atoms = atoms
        self.problem = problem
        self.residual = residual
        self.order = len(atoms.shape)
        self.lengths = start.weights ** (1 / self.order)
        self.start = np.ascontiguousarray(start.parameters.T * self.lengths)

    def run(self, squared_norms: Array, tol: float, steps: int) -> Combination:
        gradient_tol = 0.3 * tol * self.problem.alpha * self.lengths ** (self.order - 1)
        curvature = self._estimate_hessian_diagonal(squared_norms)
        change = lbfgs.minimize(
            self._compute_objective_change,
            np.zeros_like(self.start),
            precondition=lambda gradient: gradient / curvature,
            tol=0.0,
            max_iter=steps,
            memory=5,
            first_step=0.7,
            stop=lambda iterate: bool(
                (np.linalg.norm(iterate.gradient, axis=0) <= gradient_tol).all()
            ),
        ).x
        factors = self._split_factors(self.start + change)
        lengths = [np.maximum(np.linalg.norm(factor, axis=0), 1e-300) for factor in factors]
        unit_factors = np.vstack(
            [factor / length for factor, length in zip(factors, lengths, strict=True)]
        )
        return Combination(unit_factors.T, np.prod(lengths, axis=0))

    def _split_factors(self, stacked: Array) -> list[Array]:
        return self.atoms.factors(stacked.T)

    def _estimate_hessian_diagonal(self, squared_norms: Array) -> Array:
        """The Hessian's diagonal: exact for entries of a matrix, where rows differ most."""
        penalty = self.problem.alpha * self.lengths ** (self.order - 2)
        operator = self.problem.measurement.operator
        if isinstance(operator, Entries) and self.order == 2:
            mask = operator.scatter(np.ones(len(self.residual)))
            squares = self._split_factors(self.start**2)
            return np.vstack([contract_factors(mask, squares, axis) for axis in range(2)]) + penalty
        return squared_norms * self.lengths ** (2 * self.order - 2) + penalty

    def _compute_objective_change(self, change: Array) -> tuple[float, Array]:
        problem, order, new = self.problem, self.order, self.start + change
        value, gradient = self.atoms.compute_loss_change(
            problem.measurement, self.residual, self.start, change
        )
        triples = zip(*map(self._split_factors, (change, self.start + new, new)), strict=True)
        for (step, factor_sum, factor), factor_gradient in zip(
            triples, self._split_factors(gradient), strict=True
        ):
            growth = np.einsum("ij,ij->j", step, factor_sum) / self.lengths**2
            log_ratio = np.log1p(np.maximum(growth, -1 + 1e-15)) / 2
            value += problem.alpha / order * self.lengths**order @ np.expm1(order * log_ratio)
            factor_gradient += (
                problem.alpha * (self.lengths * np.exp(log_ratio)) ** (order - 2) * factor
            )
        return value, gradient
