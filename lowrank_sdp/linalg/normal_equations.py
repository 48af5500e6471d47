"""Positive semidefinite systems that may be singular, as normal equations often are."""

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.factorization import Solver, cholesky_solver

_REGULARIZATIONS = (1e-15, 1e-13, 1e-11, 1e-9, 1e-6)  # relative to the diagonal


def factorize_normal_matrix(matrix: Array, min_regularization: float) -> Solver:
    """Cholesky factorization, with the least relative increase of the diagonal that lets it
    succeed. Reads the upper triangle."""
    if not matrix.size:
        return lambda rhs: rhs
    diagonal = matrix.diagonal()
    scale = np.where(diagonal > 0, diagonal, diagonal.max() or 1.0)
    larger = [value for value in _REGULARIZATIONS if value > min_regularization]
    for regularization in (min_regularization, *larger):
        shifted = matrix.copy()
        np.fill_diagonal(shifted, diagonal + regularization * scale)
        if solver := cholesky_solver(shifted):
            return solver
    raise np.linalg.LinAlgError("The normal matrix is not positive semidefinite.")
