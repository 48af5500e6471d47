"""Random problems, and cvxpy as an independent judge of them."""

import warnings

import cvxpy as cp
import numpy as np


def hermitian(rng, n, is_complex=False, density=1.0):
    matrix = rng.standard_normal((n, n))
    if is_complex:
        matrix = matrix + 1j * rng.standard_normal((n, n))
    matrix = matrix * (rng.random((n, n)) < density)
    return (matrix + matrix.conj().T) / 2


def gram(factor):
    return factor @ factor.conj().T


def inner(A, X):
    return float(np.vdot(A, X).real)


def random_problem(rng, n, n_eq, n_ub=0, is_complex=False, density=1.0, below_identity=False):
    """The arguments of a bounded Problem, and a strictly feasible X."""
    X = gram(hermitian(rng, n, is_complex)) + np.eye(n)
    X /= 1.5 * np.linalg.norm(X, 2)
    A_eq = [np.eye(n), *(hermitian(rng, n, is_complex, density) for _ in range(n_eq - 1))]
    A_ub = [hermitian(rng, n, is_complex, density) for _ in range(n_ub)]
    arguments = {
        "C": hermitian(rng, n, is_complex),
        "A_eq": A_eq,
        "b_eq": [inner(A, X) for A in A_eq],
        "A_ub": A_ub,
        "b_ub": [inner(A, X) + 0.1 * rng.random() for A in A_ub],
        "below_identity": below_identity,
    }
    return arguments, X


def cvxpy_optimum(C, A_eq=(), b_eq=(), A_ub=(), b_ub=(), A_sq=(), b_sq=(), below_identity=False):
    n, is_complex = len(C), np.iscomplexobj(C)
    X = cp.Variable((n, n), hermitian=True) if is_complex else cp.Variable((n, n), symmetric=True)

    def value(A):
        total = cp.sum(cp.multiply(np.conj(A), X))
        return cp.real(total) if is_complex else total

    constraints = [X >> 0, *([X << np.eye(n)] if below_identity else [])]
    constraints += [value(A) == b for A, b in zip(A_eq, b_eq, strict=True)]
    constraints += [value(A) <= b for A, b in zip(A_ub, b_ub, strict=True)]
    squares = sum(cp.square(value(A) - b) for A, b in zip(A_sq, b_sq, strict=True))
    with warnings.catch_warnings(action="ignore"):
        return cp.Problem(cp.Minimize(value(C) + squares / 2), constraints).solve(solver="CLARABEL")
