"""`solve` as a solver for cvxpy. Importing this loads cvxpy."""

from lowrank_sdp.solvers.cvxpy_plugin.solver import CvxpySolver, get_cvxpy_bound

__all__ = ["CvxpySolver", "get_cvxpy_bound"]
