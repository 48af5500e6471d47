"""`solve`: check the arguments, run the solvers, and refine a result that barely passes."""

import time
from dataclasses import replace

import numpy as np

from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.model.solution import Solution
from lowrank_sdp.model.verification import scaled_dual, scaled_point
from lowrank_sdp.parameters import check_max_iter, fraction, require_choice
from lowrank_sdp.progress import Deadline, Progress
from lowrank_sdp.solvers.choice import METHODS
from lowrank_sdp.solvers.engine import Candidate, Settings
from lowrank_sdp.solvers.postsolve import RankPolicy
from lowrank_sdp.solvers.verified_run import solve_and_verify


def solve(
    problem: Problem,
    tol: float = 1e-6,
    time_limit: float | None = None,
    method: str = "auto",
    random_state: Seed = 0,
    *,
    max_iter: int | None = None,
    warm_start: Solution | Array | None = None,
    reduce_rank: RankPolicy = "auto",
    verbose: bool | None = None,
) -> Solution:
    """Solve a semidefinite program, and verify the answer against its data.

    Parameters
    ----------
    problem : Problem
    tol : float
        The upper limit on the relative residuals and gap of an ``optimal`` result.
    time_limit : float, optional
        Seconds, after which the best point so far is returned.
    method : str
        ``"auto"`` selects solvers by their estimated cost, and switches when one stalls.
        docs/solvers.md lists the others.
    random_state : int, Generator or None
    max_iter : int, optional
        The iteration limit of each solver.
    warm_start : Solution or array, optional
        A solution of a problem with the same blocks and constraints, or a factor of X.
    reduce_rank : "auto", True or False
        Whether to reduce an optimal point to the rank bound that `reduce_rank` states: always,
        never, or where that is cheap, as it is with few constraints.
    verbose : bool, optional
        Whether to show progress. By default, long solves at a terminal do.

    Returns
    -------
    Solution

    Raises
    ------
    ValueError
        If an argument is invalid, or the problem does not fit in memory.
    """
    start_time, deadline = time.perf_counter(), Deadline(time_limit)
    if not isinstance(problem, Problem):
        raise TypeError(f"solve takes a Problem, got {type(problem).__name__}.")
    require_choice("method", method, METHODS)
    check_max_iter(max_iter)
    policy = _validate_rank_policy(reduce_rank)
    with one_blas_thread(), Progress("solve", verbose=verbose) as progress:
        try:
            start = None if warm_start is None else _scale_warm_start(problem, warm_start)
            rng = np.random.default_rng(random_state)
            settings = Settings(fraction("tol", tol), deadline, rng, progress, start, max_iter)
            solution = solve_and_verify(problem, method, settings, policy)
        except MemoryError as error:
            raise ValueError(f"{problem!r} does not fit in memory. {error}".rstrip()) from None
    elapsed = time.perf_counter() - start_time
    return replace(solution, iteration_count=progress.step_count, solve_time=elapsed)


def _validate_rank_policy(value: object) -> RankPolicy:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) and value == "auto":
        return "auto"
    raise ValueError(f"reduce_rank must be 'auto', True or False; got {value!r}.")


def _scale_warm_start(problem: Problem, start: Solution | Array) -> Candidate:
    if isinstance(start, Solution):
        return Candidate(scaled_point(problem, start.factors), scaled_dual(problem, start.dual))
    return Candidate(scaled_point(problem, (start,)), np.zeros(problem.form.n_rows))
