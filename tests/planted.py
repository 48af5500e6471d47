"""Seeded problems with exactly known optima, and three ways to state each of them.

All data is dyadic, so the transformations below are exact in double precision.
"""

import warnings
from dataclasses import dataclass, replace

import cvxpy as cp
import numpy as np
import scipy.linalg as la

import lowrank_sdp as sdp


@dataclass(frozen=True)
class Instance:
    """Minimize Σ⟨costs[j], X[j]⟩ subject to Σ⟨constraints[j][k], X[j]⟩ = rhs[k], or ≤ rhs[k] for
    the last ``inequality_count``. A block with a vector cost is a nonnegative vector."""

    costs: list
    constraints: list
    rhs: np.ndarray
    optimum: float
    inequality_count: int = 0

    def append_constraint(self, matrix, value):
        """An equality on the first block."""
        first, *others = self.constraints
        stacks = [np.concatenate([first, [matrix]])]
        stacks += [np.concatenate([stack, np.zeros_like(stack[:1])]) for stack in others]
        return replace(self, constraints=stacks, rhs=np.append(self.rhs, value))

    def append_vector(self, cost, columns):
        return replace(self, costs=[*self.costs, cost], constraints=[*self.constraints, columns])

    def rotate(self, rng):
        rotation = draw_rotation(rng, len(self.costs[0]))
        cost, stack = (rotation @ M @ rotation.T for M in (self.costs[0], self.constraints[0]))
        return replace(self, costs=[cost], constraints=[stack])


def draw_rotation(rng, order):
    """An exactly orthogonal matrix: Hadamard blocks of order 4 on random indices."""
    rotation = np.eye(order)
    for _ in range(3):
        indices = rng.choice(order, 4, replace=False)
        rotation[indices] = la.hadamard(4) / 2 @ rotation[indices]
    return rotation


def draw_planted(rng, order=None, has_trace=True):
    """From a strictly complementary pair X, S and integer multipliers."""
    order = order or rng.integers(4, 9)
    constraint_count, rank = rng.integers(2, 8), rng.integers(1, 4)
    rotation, eigenvalues = draw_rotation(rng, order), rng.integers(1, 9, order)
    X = rotation * (eigenvalues * (np.arange(order) < rank)) @ rotation.T
    S = rotation * (eigenvalues * (np.arange(order) >= rank)) @ rotation.T
    halves = rng.integers(-3, 4, (constraint_count, order, order))
    stack = 1.0 * (halves + halves.swapaxes(1, 2))
    if has_trace:
        stack[0] = np.eye(order)
    cost = S + np.tensordot(rng.integers(-2, 3, constraint_count), stack, 1)
    return Instance([cost], [stack], np.tensordot(stack, X), np.vdot(cost, X))


def solve_natively(instance):
    split = len(instance.rhs) - instance.inequality_count
    blocks = [
        sdp.Block(
            cost,
            stack[:split],
            stack[split:] if instance.inequality_count else None,
            cone="psd" if cost.ndim == 2 else "nonnegative",
        )
        for cost, stack in zip(instance.costs, instance.constraints, strict=True)
    ]
    problem = sdp.Problem.from_blocks(blocks, instance.rhs[:split], instance.rhs[split:])
    solution = sdp.solve(problem)
    assert sdp.verify(problem, solution).status == solution.status
    return solution.status, solution.objective, solution.bound


def solve_model(model):
    try:
        with warnings.catch_warnings(action="ignore"):
            model.solve(solver=sdp.CvxpySolver())
    except cp.SolverError:
        return "inaccurate", np.nan, np.nan
    return model.status, model.value, sdp.get_cvxpy_bound(model)


def solve_primal_model(instance):
    objective, values = 0, 0
    for cost, stack in zip(instance.costs, instance.constraints, strict=True):
        attribute = "PSD" if cost.ndim == 2 else "nonneg"
        entries = cp.vec(cp.Variable(cost.shape, **{attribute: True}), order="C")
        objective += cost.ravel() @ entries
        values += stack.reshape(len(stack), -1) @ entries
    split = len(instance.rhs) - instance.inequality_count
    constraints = [values[:split] == instance.rhs[:split]]
    if instance.inequality_count:
        constraints.append(values[split:] <= instance.rhs[split:])
    return solve_model(cp.Problem(cp.Minimize(objective), constraints))


def solve_lmi_model(instance):
    """The dual, which has the same optimum under strong duality."""
    y = cp.Variable(len(instance.rhs))
    constraints = [y[-instance.inequality_count :] <= 0] if instance.inequality_count else []
    for cost, stack in zip(instance.costs, instance.constraints, strict=True):
        slack = cost - cp.reshape(stack.reshape(len(stack), -1).T @ y, cost.shape, order="C")
        constraints.append(slack >> 0 if cost.ndim == 2 else slack >= 0)
    return solve_model(cp.Problem(cp.Maximize(instance.rhs @ y), constraints))


INTERFACES = [solve_natively, solve_primal_model, solve_lmi_model]
