"""Sliding: damped Newton on the weights and the parameters of the atoms together.

The variables are each weight's magnitude, its phase if it is complex, and the atom's parameters
(Denoyelle, Duval, Peyré and Soubies, *The sliding Frank-Wolfe algorithm*, 2019).
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.atoms.corrective import add_and_refit, build_real_system
from lowrank_sdp.atoms.parametric import ParametricAtoms
from lowrank_sdp.atoms.problem import PenalizedProblem
from lowrank_sdp.atoms.protocol import Combination, Found, Products
from lowrank_sdp.linalg.dense import inner
from lowrank_sdp.linalg.factorization import cholesky_solver

_MIN_DAMPING = 1e-13
_MAX_TRIALS = 20
_OBJECTIVE_RESOLUTION = 1e-12  # relative; a smaller change is rounding error
_MIN_SENSITIVITY = 1e-13  # a variable's relative squared effect on Φx
_MERGING_RADIUS = 0.2  # in widths


class Point(NamedTuple):
    combination: Combination
    residual: Array
    objective: float
    is_stationary: bool = False


class _QuadraticModel(NamedTuple):
    """The quadratic model in the free variables, each multiplied by its entry of ``scales``."""

    hessian: Array
    negative_gradient: Array
    scales: Array
    is_free: Array
    atom_norm: float


def _evaluate_point(problem: PenalizedProblem, combination: Combination) -> Point:
    residual = problem.compute_residual(combination)
    return Point(combination, residual, problem.compute_objective(residual, combination.l1_norm))


def slide_atoms(
    problem: PenalizedProblem,
    start: Combination,
    *,
    tol: float = 0.0,
    precision: float = 0.0,
    max_iter: int = 30,
) -> Point:
    """Descend to a local minimum, dropping atoms whose weight vanishes and merging close ones.

    Ends once a step would move Φx by less than ``precision``, or the alignments by less than
    ``tol`` times α.
    """
    point, damping = _evaluate_point(problem, start), 1e-6
    rounding = 1e-15 * np.sqrt(inner(problem.y, problem.y))
    for _ in range(max_iter):
        point = _merge_close_atoms(problem, point)
        if not len(point.combination.weights):
            return point._replace(is_stationary=True)
        model = _build_model(problem, point)
        min_change = max(precision, tol * problem.alpha / model.atom_norm, rounding)
        next_point, damping = _take_damped_step(problem, point, model, damping, min_change)
        if next_point is None:
            return point._replace(is_stationary=True)
        point = next_point
    return point


def _take_damped_step(
    problem: PenalizedProblem,
    point: Point,
    model: _QuadraticModel,
    damping: float,
    min_change: float,
) -> tuple[Point | None, float]:
    identity = np.eye(len(model.negative_gradient))
    resolution = _OBJECTIVE_RESOLUTION * point.objective
    for _ in range(_MAX_TRIALS):
        if solver := cholesky_solver(model.hessian + damping * identity):
            step = solver(model.negative_gradient)
            decrease = step @ model.negative_gradient
            if decrease <= min_change**2:
                break
            change = np.zeros(len(model.is_free))
            change[model.is_free] = step / model.scales
            trial = _evaluate_point(problem, _apply_step(problem, point.combination, change))
            if trial.objective < point.objective + (resolution if decrease < resolution else 0.0):
                return trial, max(damping / 30, _MIN_DAMPING)
            if (trial := _refit_weights(problem, trial)).objective < point.objective:
                return trial, max(damping / 5, _MIN_DAMPING)
        damping = max(10 * damping, 1e-9)
    return None, damping


def _refit_weights(problem: PenalizedProblem, point: Point) -> Point:
    """Correct a step along the curved valley of close atoms by refitting their weights."""
    no_atoms = Found(point.combination.parameters[:0], np.zeros(0), 0.0)
    refitted = add_and_refit(problem, point.combination, no_atoms, point.residual)
    return _evaluate_point(problem, refitted)


def _build_model(problem: PenalizedProblem, point: Point) -> _QuadraticModel:
    parameters, weights = point.combination
    count, signs = len(weights), np.sign(weights)
    parameter_count = parameters.shape[1] if isinstance(problem.atoms, ParametricAtoms) else 0
    products = problem.compute_products(parameters, point.residual, derivatives=parameter_count > 0)
    weight_dimension = 2 if np.iscomplexobj(weights) else 1
    blocks = np.array([0] * weight_dimension + list(range(1, parameter_count + 1)))
    index = (count * blocks[:, None] + np.arange(count)).ravel()
    # The chain rule's factors for the magnitudes, the phases and the parameters.
    phase_factors = [1j * weights] if weight_dimension == 2 else []
    factors = np.concatenate([signs, *phase_factors, *[weights] * parameter_count])
    hessian, negative_gradient = build_real_system(products, index, factors)
    negative_gradient[:count] -= problem.alpha
    squared_norms = products.gram.diagonal().real[index] * np.abs(factors) ** 2
    is_free = hessian.diagonal() > _MIN_SENSITIVITY * squared_norms
    if isinstance(problem.atoms, ParametricAtoms) and not problem.atoms.periodic:
        low, high = problem.atoms.box
        outward = negative_gradient[weight_dimension * count :].reshape(-1, count).T
        is_at_bound = np.where(outward > 0, parameters >= high, parameters <= low)
        is_free[weight_dimension * count :] &= ~is_at_bound.T.ravel()
    variables = np.arange(len(index)).reshape(-1, count).T
    second_order_terms = _compute_second_order_terms(products, weights, parameter_count)
    hessian[variables[:, :, None], variables[:, None]] -= second_order_terms
    scales = np.sqrt(squared_norms[is_free])
    hessian = hessian[is_free][:, is_free] / scales / scales[:, None]
    return _QuadraticModel(
        hessian,
        negative_gradient[is_free] / scales,
        scales,
        is_free,
        np.sqrt(squared_norms[:count].max()),
    )


def _compute_second_order_terms(products: Products, weights: Array, parameter_count: int) -> Array:
    """For each atom, the residual's inner products with the second derivatives of weight·atom."""
    count = len(weights)
    weight_dimension = 2 if np.iscomplexobj(weights) else 1
    aligned = products.first.reshape(-1, count).T * np.sign(weights).conj()[:, None]
    magnitudes = np.abs(weights)
    block_size = weight_dimension + parameter_count
    blocks = np.zeros((count, block_size, block_size))
    blocks[:, 0, weight_dimension:] = aligned[:, 1:].real
    if weight_dimension == 2:
        blocks[:, 0, 1] = aligned[:, 0].imag
        blocks[:, 1, 1] = -magnitudes * aligned[:, 0].real / 2
        blocks[:, 1, 2:] = magnitudes[:, None] * aligned[:, 1:].imag
    if parameter_count and products.second is not None:
        curvatures = (weights.conj()[:, None, None] * products.second).real
        blocks[:, weight_dimension:, weight_dimension:] = curvatures / 2
    return blocks + blocks.swapaxes(1, 2)


def _apply_step(problem: PenalizedProblem, combination: Combination, change: Array) -> Combination:
    parameters, weights = combination
    rows = change.reshape(-1, len(weights))
    magnitudes, signs = np.abs(weights) + rows[0], np.sign(weights)
    if np.iscomplexobj(weights):
        signs = signs * np.exp(1j * rows[1])
    if isinstance(problem.atoms, ParametricAtoms):
        parameters = problem.atoms.clip_parameters(parameters + rows[-parameters.shape[1] :].T)
    return Combination(parameters, signs * magnitudes).take(magnitudes > 0)


def _merge_close_atoms(problem: PenalizedProblem, point: Point) -> Point:
    """Merge close atoms if the objective does not increase. Newton merges them slowly."""
    atoms, (parameters, weights) = problem.atoms, point.combination
    if not isinstance(atoms, ParametricAtoms) or len(weights) < 2:
        return point
    offsets = parameters - parameters[:, None]
    if atoms.periodic:
        period = atoms.box[1] - atoms.box[0]
        offsets -= period * np.rint(offsets / period)
    distances = np.abs(offsets / atoms.width).max(axis=2)
    np.fill_diagonal(distances, np.inf)
    if distances.min() > _MERGING_RADIUS:
        return point
    nearest, indices = distances.argmin(axis=1), np.arange(len(weights))
    is_pair = (nearest[nearest] == indices) & (indices < nearest)
    first = np.flatnonzero(is_pair & (distances[indices, nearest] <= _MERGING_RADIUS))
    first = first[np.argsort(distances[first, nearest[first]])]
    while len(first):
        second = nearest[first]
        moved = parameters.copy()
        summed = weights.copy()
        fraction = np.abs(weights[second]) / (np.abs(weights[first]) + np.abs(weights[second]))
        moved[first] += fraction[:, None] * offsets[first, second]
        summed[first] += weights[second]
        summed[second] = 0
        merged = Combination(atoms.clip_parameters(moved), summed).take(summed != 0)
        trial = _evaluate_point(problem, merged)
        if trial.objective <= point.objective * (1 + _OBJECTIVE_RESOLUTION):
            return trial
        first = first[: len(first) // 2]
    return point
