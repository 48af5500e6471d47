"""`recover`: select the form and the solver, remove redundant atoms, and verify the result."""

from dataclasses import replace
from typing import Any, overload

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.atoms import forms
from lowrank_sdp.atoms.conditional_gradient import ConditionalGradient
from lowrank_sdp.atoms.corrective import build_real_system
from lowrank_sdp.atoms.measurement import MeasurementOperator, require_dense_signals
from lowrank_sdp.atoms.problem import PenalizedProblem, WorkLimit
from lowrank_sdp.atoms.protocol import AtomicSet, Combination
from lowrank_sdp.atoms.proximal_gradient import ProximalGradient
from lowrank_sdp.atoms.result import Recovery
from lowrank_sdp.atoms.theta import Relaxation, ThetaBody
from lowrank_sdp.atoms.warm_start import validate_warm_start
from lowrank_sdp.linalg.dense import inner
from lowrank_sdp.linalg.factorization import cholesky
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.model.inputs import LARGEST_ENTRY, numbers
from lowrank_sdp.model.solution import BoundKind, Status
from lowrank_sdp.parameters import check_max_iter, fraction, positive, require_choice
from lowrank_sdp.progress import Deadline, Progress
from lowrank_sdp.rank_reduction import reduce_weights

METHODS = ("auto", ConditionalGradient.name, ProximalGradient.name)

#: Above these sizes, the dependence test would cost more than the solve.
_MAX_CHECKED_ATOMS, _MAX_CHECKED_ENTRIES = 300, 2_000_000


@overload
def recover(
    operator: Any, y: Any, atoms: AtomicSet, alpha: float | None = None, **options: Any
) -> Recovery: ...
@overload
def recover(
    operator: Any, y: Any, atoms: ThetaBody, alpha: float | None = None, **options: Any
) -> Relaxation: ...
def recover(  # type: ignore[misc]
    operator: Any,
    y: Any,
    atoms: AtomicSet | ThetaBody,
    alpha: float | None = None,
    *,
    radius: float | None = None,
    tol: float = 1e-6,
    time_limit: float | None = None,
    max_iter: int | None = None,
    method: str = "auto",
    warm_start: Recovery | Combination | None = None,
    random_state: Seed = 0,
    verbose: bool | None = None,
) -> Recovery | Relaxation:
    """Find a combination of few atoms that explains the measurements y ≈ Φx.

    With ‖x‖ the atomic norm, this minimizes

    - ‖x‖ subject to Φx = y, by default;
    - ½‖y − Φx‖² + alpha·‖x‖, given ``alpha``;
    - ½‖y − Φx‖² subject to ‖x‖ ≤ radius, given ``radius``.

    Parameters
    ----------
    operator : array, sparse matrix, LinearOperator or None
        Φ, acting on ``x.ravel()``. None is the identity.
    y : array
        The measurements, real or complex.
    atoms : AtomicSet or ThetaBody
        The family of atoms, or a relaxation of it.
    alpha, radius : float, optional
        The weight of the norm, or its upper bound. At most one may be given.
    tol : float, default=1e-6
        The tolerance on the relative gap, and in the exact form on the relative residual.
    time_limit : float, optional
        Seconds, after which the current point is returned.
    max_iter : int, optional
        By default 5,000 for conditional gradient, and 100,000 for proximal gradient.
    method : {"auto", "conditional_gradient", "proximal_gradient"}
        Proximal gradient requires a family that defines ``shrinkage``.
    warm_start : Recovery or Combination, optional
        A result with the same family of atoms, or atoms that you know to belong to it.
    random_state : int, Generator or None, default=0
        Seeds randomized searches and bounds.
    verbose : bool, optional
        Whether to show progress. By default, long solves at a terminal do.

    Returns
    -------
    Recovery or Relaxation
        A `Relaxation` if ``atoms`` is a `ThetaBody`.

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps import atomic_norm
    >>> operator = np.random.default_rng(0).standard_normal((20, 60))
    >>> y = 2 * operator[:, 7] - operator[:, 41]
    >>> result = atomic_norm.recover(operator, y, atomic_norm.SparseVectors(60))
    >>> result.parameters.ravel().tolist(), result.weights.round(4).tolist(), result.certified
    ([7, 41], [2.0, -1.0], True)
    """
    deadline, tol = Deadline(time_limit), fraction("tol", tol)
    alpha, radius = _validate_form(alpha, radius)
    check_max_iter(max_iter)
    y = _validate_measurements(y)
    if isinstance(atoms, ThetaBody):
        options = {"max_iter": max_iter, "random_state": random_state, "verbose": verbose}
        return atoms.recover(
            operator, y, alpha, radius, tol=tol, time_limit=time_limit, method=method, **options
        )
    validate_family(atoms)
    measurement = MeasurementOperator(operator, y, atoms.shape)
    atoms.validate_size(measurement.size)
    atoms.check_coverage(operator)
    problem = PenalizedProblem(
        atoms, measurement, y.ravel(), alpha or 0.0, np.random.default_rng(random_state)
    )
    solver = _create_solver(problem, method, warm_start)
    # Φx = y is invariant under row scaling. Equilibrate, so that tol applies to every row.
    scales = (
        measurement.compute_row_scales(atoms.magnitudes)
        if alpha is None and radius is None
        else None
    )
    if scales is not None:
        equilibrated = measurement.premultiply(sp.diags_array(scales, format="csc"))
        problem = replace(problem, measurement=equilibrated, y=scales * problem.y)
    with one_blas_thread(), Progress("recover", verbose=verbose) as progress:
        work_limit = WorkLimit(max_iter or solver.max_iter, deadline, progress)
        if alpha is not None:
            solver_result = forms.solve_penalized(solver, problem, tol, work_limit)
        elif radius is not None:
            solver_result = forms.solve_constrained(solver, problem, radius, tol, work_limit)
        else:
            solver_result = forms.solve_exact(solver, problem, tol, work_limit)
        result = _build_sparsest_result(
            problem, solver_result, radius, tol, work_limit, solver.name
        )
    return result if scales is None else replace(result, dual=scales * result.dual)


def _validate_form(alpha: Any, radius: Any) -> tuple[float | None, float | None]:
    if alpha is not None and radius is not None:
        raise ValueError("Give alpha or radius, not both.")
    return (
        None if alpha is None else positive("alpha", alpha),
        None if radius is None else positive("radius", radius, or_zero=True),
    )


def _validate_measurements(y: Any) -> Array:
    y = np.atleast_1d(numbers(y, "y", True))
    if not y.size:
        raise ValueError("y is empty.")
    if 0 < np.abs(y).max() < 1 / LARGEST_ENTRY:
        raise ValueError(f"All entries of y are below {1 / LARGEST_ENTRY:g}: use smaller units.")
    return y


def validate_family(atoms: Any) -> None:
    if not isinstance(atoms, AtomicSet):
        raise TypeError(f"atoms must be an instance of a subclass of AtomicSet, got {atoms!r}.")
    if not isinstance(getattr(atoms, "signed", None), bool | np.bool_):
        raise TypeError(
            f"{type(atoms).__name__} must set signed: True if weights may be negative, else False."
        )


def _create_solver(
    problem: PenalizedProblem, method: str, warm_start: Recovery | Combination | None
) -> forms.Solver:
    require_choice("method", method, METHODS)
    atoms = problem.atoms
    start = validate_warm_start(warm_start, problem.atoms, problem.measurement.signal_shape)
    if method == ProximalGradient.name or (
        method == "auto" and atoms.prefers_shrinkage(problem.measurement)
    ):
        if shrinkage := atoms.shrinkage():
            require_dense_signals(problem.measurement.size)
            signal = atoms.combine(*start) if start.l1_norm else np.zeros(problem.measurement.size)
            return ProximalGradient(shrinkage, signal)
        if method != "auto":
            raise ValueError(f"{type(atoms).__name__} has no shrinkage, which {method} requires.")
    return ConditionalGradient(start)


def _remove_dependent_atoms(problem: PenalizedProblem, combination: Combination) -> Combination:
    """Carathéodory: linearly independent Φa with the same Φx and no larger Σ|weights|."""
    parameters, weights = combination
    count, signs = len(weights), np.sign(weights)
    if count <= 2 * len(problem.y) and (count <= len(problem.y) or np.iscomplexobj(weights)):
        if not 1 < count <= min(_MAX_CHECKED_ATOMS, _MAX_CHECKED_ENTRIES / len(problem.y)):
            return combination
        products = problem.compute_products(parameters, problem.y, derivatives=False)
        gram = build_real_system(products, slice(None), signs)[0]
        squared_norms = gram.diagonal()
        if not squared_norms.all() or cholesky(gram - np.diag(1e-13 * squared_norms)) is not None:
            return combination
    columns = problem.measure_columns(parameters) * signs
    if columns.dtype.kind == "c":
        columns = (sp.vstack if sp.issparse(columns) else np.vstack)([columns.real, columns.imag])
    magnitudes = reduce_weights(columns, np.abs(weights))
    return Combination(parameters, signs * magnitudes).take(magnitudes > 0)


def _build_sparsest_result(
    problem: PenalizedProblem,
    solver_result: forms.SolverResult,
    radius: float | None,
    tol: float,
    work_limit: WorkLimit,
    method: str,
) -> Recovery:
    """Remove dependent atoms, and negligible ones if the result remains converged."""
    combination = _remove_dependent_atoms(problem, solver_result.combination)
    if not combination.parameters.shape[1]:  # the row length is known only to the family
        rows = replace(problem, alpha=np.inf).search_atoms(problem.y, combination).parameters
        combination = combination._replace(parameters=rows[:0])
    solver_result = solver_result._replace(combination=combination)
    result = _verify_result(problem, solver_result, radius, tol, work_limit, method)
    magnitudes = np.abs(solver_result.combination.weights)
    for threshold in (10 * tol, tol):
        is_significant = magnitudes > threshold * magnitudes.max(initial=0)
        if result.converged and not is_significant.all():
            truncated = solver_result._replace(
                combination=solver_result.combination.take(is_significant)
            )
            truncated_result = _verify_result(problem, truncated, radius, tol, work_limit, method)
            if truncated_result.converged:
                return truncated_result
    return result


def _verify_result(
    problem: PenalizedProblem,
    solver_result: forms.SolverResult,
    radius: float | None,
    tol: float,
    work_limit: WorkLimit,
    method: str,
) -> Recovery:
    """Recompute the objective from the atoms, and the bound from the dual vector."""
    y, dual = problem.y, solver_result.dual
    combination = solver_result.combination.take(
        np.argsort(-np.abs(solver_result.combination.weights))
    )
    residual = problem.compute_residual(combination)
    l1_norm = combination.l1_norm
    floor = 0.0
    relative_residual = float(np.linalg.norm(residual) / (np.linalg.norm(y) or 1.0))
    is_exact_form = not problem.alpha and radius is None
    if is_exact_form:
        objective = np.inf if solver_result.is_infeasible else l1_norm
        trivial_bound = np.inf if solver_result.is_infeasible else 0.0
        bound = (
            inner(dual, y) / solver_result.dual_norm
            if solver_result.dual_norm > 0
            else trivial_bound
        )
    elif radius is None:
        objective = problem.compute_objective(residual, l1_norm)
        bound = inner(dual, y - dual / 2)
    else:
        objective = inner(residual, residual) / 2
        floor = forms.OBJECTIVE_FLOOR * inner(y, y) / 2
        bound = forms.compute_constrained_bound(y, dual, solver_result.dual_norm, radius)
    scale = max(objective, abs(bound), floor) or 1.0
    gap = np.inf if solver_result.is_infeasible else abs(objective - bound) / scale
    is_residual_large = is_exact_form and not relative_residual <= tol
    converged = bool(gap <= max(tol, problem.atoms.least_gap) and not is_residual_large)
    status, message = _determine_status(
        problem, solver_result, converged, work_limit, is_residual_large
    )
    kind = BoundKind.PROBABILISTIC if solver_result.failure_probability else BoundKind.PROVED
    return Recovery(
        status=status,
        message=message,
        converged=converged,
        objective=objective,
        bound=bound,
        bound_kind=kind if problem.atoms.exact else BoundKind.APPROXIMATE,
        failure_probability=solver_result.failure_probability,
        gap=gap,
        norm=l1_norm,
        residual=relative_residual,
        method=method,
        n_iter=work_limit.n_iter,
        weights=combination.weights,
        parameters=combination.parameters,
        dual=dual,
        family=problem.atoms,
        shape=problem.measurement.signal_shape,
    )


def _determine_status(
    problem: PenalizedProblem,
    solver_result: forms.SolverResult,
    converged: bool,
    work_limit: WorkLimit,
    is_residual_large: bool,
) -> tuple[Status, str]:
    caveat = "The search for atoms is approximate, so there is no certificate."
    if solver_result.is_infeasible:
        weights = "" if problem.atoms.signed else " with non-negative weights"
        message = (
            f"No combination of these atoms{weights} gives y, unless its norm is extremely "
            "large. For noisy measurements, give alpha or radius."
        )
        return Status.INFEASIBLE, message if problem.atoms.exact else f"{message} {caveat}"
    if converged and problem.atoms.exact:
        return Status.OPTIMAL, "The duality gap is within tol."
    if converged:
        return Status.INACCURATE, f"The estimated duality gap is negligible. {caveat}"
    if work_limit.deadline.expired:
        return Status.TIME_LIMIT, "time_limit expired; pass this result as warm_start to continue."
    cause = "max_iter was reached" if work_limit.is_exhausted else "Progress stalled"
    if is_residual_large:
        advice = "If y is noisy there may be no exact fit: give alpha or radius."
        return Status.INACCURATE, f"{cause} before Φx matched y. {advice}"
    return Status.INACCURATE, f"{cause} before the gap fell to tol."
