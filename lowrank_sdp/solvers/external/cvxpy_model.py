"""A standard form in cvxpy, which is the interface to MOSEK. Importing this loads cvxpy."""

from contextlib import suppress
from typing import Any

import cvxpy as cp
import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.quiet import ignored_warnings
from lowrank_sdp.solvers.external.standard_form import Answer, StandardForm


class Model:
    """Minimize ``objective`` subject to ``slack`` ∈ K, for an expression in the multipliers y.

    cvxpy dualizes every model for MOSEK, which therefore receives one constraint per entry of y.
    """

    def __init__(self, form: StandardForm, objective: Any, slack: Any, *others: Any) -> None:
        self.form = form
        lengths = [form.n_zero, form.n_nonnegative, *form.second_order]
        lengths += [order * (order + 1) // 2 for order in form.semidefinite]
        stops = np.cumsum(lengths)
        parts = (
            slack[stop - n : stop] if n else None for n, stop in zip(lengths, stops, strict=True)
        )
        zero, nonnegative = next(parts), next(parts)
        self.linear = [] if zero is None else [-zero == 0]
        self.linear += [] if nonnegative is None else [nonnegative >= 0]
        vectors = [next(parts) for _ in form.second_order]
        self.second_order = [cp.SOC(vector[0], vector[1:]) for vector in vectors]  # type: ignore[index]
        self.semidefinite = [self._to_matrix(next(parts), n) >> 0 for n in form.semidefinite]
        constraints = [*self.linear, *self.second_order, *self.semidefinite, *others]
        self.problem = cp.Problem(cp.Minimize(objective), constraints)

    def solve(self, options: dict[str, Any]) -> str | None:
        """cvxpy's status. The accuracy of a point is for the verifier to test."""
        with suppress(cp.SolverError), ignored_warnings():
            self.problem.solve(**options)
        return self.problem.status

    def get_cone_multipliers(self) -> Array:
        parts = [constraint.dual_value for constraint in self.linear]
        parts += [np.append(*constraint.dual_value) for constraint in self.second_order]
        for constraint, order in zip(self.semidefinite, self.form.semidefinite, strict=True):
            index, weights = self.form.compute_triangle_layout(order)
            parts.append(np.bincount(index.ravel(), (weights * constraint.dual_value).ravel()))
        return np.concatenate(parts)

    def _to_matrix(self, triangle: Any, order: int) -> Any:
        index, weights = self.form.compute_triangle_layout(order)
        return cp.multiply(weights, cp.reshape(triangle[index.ravel()], index.shape, order="C"))


def build_model(form: StandardForm, y: cp.Variable) -> Model:
    squared = np.flatnonzero(form.P.diagonal())
    squares = form.P.diagonal()[squared] @ cp.square(y[squared]) / 2 if len(squared) else 0
    return Model(form, form.q @ y + squares, form.b - form.A @ y)


def solve_with_cvxpy(form: StandardForm, options: dict[str, Any]) -> Answer:
    """cvxpy does not pass on every solver's certificates, so each is the optimum of a model."""
    y: Any = cp.Variable(len(form.q))
    model = build_model(form, y)
    status, outcome = model.solve(options), "solved"
    if status in (cp.UNBOUNDED, cp.UNBOUNDED_INACCURATE):
        model = Model(form, form.q @ y, -form.A @ y, form.q @ y >= -1, form.P @ y == 0)
        status, outcome = model.solve(options), "unbounded"
    elif status in (cp.INFEASIBLE, cp.INFEASIBLE_INACCURATE):
        # At the optimum t = 1, the multipliers have Aᵀ·z = 0 and b·z ≤ −1.
        t = cp.Variable(nonneg=True)
        model = Model(form, t, (1 - t) * form.b - form.A @ y)
        status, outcome = model.solve(options), "infeasible"
    if status not in cp.settings.SOLUTION_PRESENT:
        return Answer("failed", form.q, form.b)
    return Answer(outcome, y.value, model.get_cone_multipliers())  # type: ignore[arg-type]
