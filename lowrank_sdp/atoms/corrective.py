"""The fully corrective step: the best weights for a fixed set of atoms."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.linalg.lapack import dtrtrs
from scipy.optimize import nnls

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import Combination, Found, Products, compute_row_keys
from lowrank_sdp.linalg.factorization import cholesky, cholesky_solver

#: A proximal term that regularizes dependent atoms. Its effect vanishes at convergence.
_RIDGE = 1e-12
_MAX_LAWSON_HANSON_SIZE = 24  # up to this size it is fastest, despite its cold start
_PIVOTING_PASSES = 4


class CustomCorrection(ABC):
    """Mixin for a family that has a faster corrective step than `add_and_refit` and sliding."""

    @abstractmethod
    def run_corrective_step(
        self, problem: PenalizedProblem, current: Combination, found: Found, tol: float
    ) -> Combination | None:
        """Add the atoms ``found`` to ``current`` and refit. None selects the generic step."""


def add_and_refit(
    problem: PenalizedProblem, current: Combination, found: Found, residual: Array
) -> Combination:
    """Optimize the magnitudes of the active and new atoms, with their signs or phases fixed."""
    parameters, alignments = select_new_atoms(current, found)
    signs = np.sign(alignments) if problem.atoms.signed else np.ones(len(alignments))
    extended = current.concatenate(parameters, signs)
    if not len(extended.weights):
        return current
    signs = np.sign(extended.weights)
    start = np.concatenate([np.abs(current.weights), np.zeros(len(parameters))])
    products = problem.compute_products(extended.parameters, residual, derivatives=False)
    gram, linear_term = build_real_system(products, slice(None), signs)
    magnitudes = solve_nonnegative_quadratic(gram, linear_term - problem.alpha, start)
    return Combination(extended.parameters, signs * magnitudes).take(magnitudes > 0)


def select_new_atoms(current: Combination, found: Found) -> tuple[Array, Array]:
    """The parameters and alignments of the atoms in ``found`` that are not in ``current``."""
    in_use = set(compute_row_keys(current.parameters))
    is_new = np.array([key not in in_use for key in compute_row_keys(found.parameters)], bool)
    return found.parameters[is_new], found.alignments[is_new]


def build_real_system(
    products: Products, index: Array | slice, scales: Array
) -> tuple[Array, Array]:
    """JᵀJ and Jᵀr in the real inner product, for the columns J = B[:, index]·scales."""
    conjugates = scales.conj()
    gram = (conjugates[:, None] * products.gram[index][:, index] * scales).real
    if products.pseudo_gram is not None:
        gram = (gram + (scales[:, None] * products.pseudo_gram[index][:, index] * scales).real) / 2
    return gram, (conjugates * products.first[index]).real


def solve_nonnegative_quadratic(gram: Array, linear_term: Array, start: Array) -> Array:
    """The x ≥ 0 that minimizes ½·dᵀ·gram·d − linear_termᵀ·d, where d = x − start."""
    column_norms = np.sqrt(np.maximum(gram.diagonal(), 1e-30 * gram.diagonal().max()))
    gram = gram / column_norms / column_norms[:, None]
    gram.flat[:: len(gram) + 1] += _RIDGE
    linear_term, start = linear_term / column_norms, start * column_norms
    x = (
        _solve_block_pivoting(gram, linear_term, start)
        if len(start) > _MAX_LAWSON_HANSON_SIZE
        else None
    )
    return (_solve_lawson_hanson(gram, linear_term, start) if x is None else x) / column_norms


def _solve_lawson_hanson(gram: Array, linear_term: Array, start: Array) -> Array:
    ridge = _RIDGE
    while (cholesky_factor := cholesky(gram)) is None:  # rounding has left the matrix indefinite
        ridge *= 100
        gram = gram + ridge * np.eye(len(gram))
    target = start @ cholesky_factor + dtrtrs(cholesky_factor, linear_term, lower=True)[0]
    scale = np.abs(target).max() or 1.0
    return scale * nnls(cholesky_factor.T, target / scale, maxiter=30 * len(start))[0]


def _solve_block_pivoting(gram: Array, linear_term: Array, start: Array) -> Array | None:
    """Exchange many atoms per pass. Return the best point, or None if none improves on start."""
    best, min_value = None, 0.0
    free = (start > 0) | (linear_term > 0)
    for _ in range(_PIVOTING_PASSES):
        x = _solve_on_positive_subset(gram, linear_term, start, free)
        negative_gradient = linear_term - gram @ (x - start)
        value = -(x - start) @ (linear_term + negative_gradient) / 2
        if value >= min_value:
            break
        best, min_value = x, value
        free = (x > 0) | (negative_gradient > 0)
        if not free[x == 0].any():
            break
    return best


def _solve_on_positive_subset(gram: Array, linear_term: Array, start: Array, free: Array) -> Array:
    index = np.flatnonzero(free)
    while len(index):
        rows, x = gram.take(index, axis=0), start.copy()
        x[index] = 0  # the rest is the weight of the atoms fixed at zero
        if (solver := cholesky_solver(rows.take(index, axis=1))) is None:
            break
        if (values := start[index] + solver(linear_term[index] + rows @ x)).min() > 0:
            x[:], x[index] = 0, values
            return x
        index = index[values > 0]
    return start
