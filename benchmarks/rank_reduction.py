"""The cost of `solve(reduce_rank=...)` on problems with a large optimal face.

python -m benchmarks.rank_reduction [NAME ...]
"""

import itertools
import sys
import tracemalloc
from functools import partial

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

import lowrank_sdp as sdp
from benchmarks.harness import Table, get_data_directory, timed

FILES = {"truss8": "sdplib", "trto3": "benchmark", "tru9": "benchmark", "mater-4": "benchmark"}


def solve_file(name, policy):
    problem = sdp.read_sdpa(get_data_directory() / FILES[name] / f"{name}.dat-s.gz")
    return timed(lambda: sdp.solve(problem, reduce_rank=policy), budget=3.0)


def build_moment_relaxation(variable_count):
    """Order 2, of a random quartic on the unit ball. Index 0 stands for the constant 1."""
    indices = range(variable_count + 1)
    quartics = itertools.combinations_with_replacement(indices, 4)
    position = {monomial: k for k, monomial in enumerate(quartics)}
    moments = cp.Variable(len(position))

    def build_matrix(basis, shift=()):
        table = np.array([[position[tuple(sorted(a + b + shift))] for b in basis] for a in basis])
        return cp.reshape(moments[table.ravel()], table.shape, order="C")

    linear = [(index,) for index in indices]
    ball = build_matrix(linear, (0, 0)) - sum(build_matrix(linear, (k, k)) for k in indices[1:])
    quadratic = list(itertools.combinations_with_replacement(indices, 2))
    cost = np.random.default_rng(0).standard_normal(len(position)) @ moments
    return cp.Problem(cp.Minimize(cost), [build_matrix(quadratic) >> 0, ball >> 0, moments[0] == 1])


def solve_moments(policy):
    model = build_moment_relaxation(15)
    seconds, _ = timed(lambda: model.solve(solver=sdp.CvxpySolver(reduce_rank=policy)), budget=3.0)
    return seconds, model.solver_stats.extra_stats


def report_policies(cases):
    table = Table("problem", "False, s", "auto / False", "at bound", "True / False", "at bound")
    for name, solve in cases.items():
        (base, _), *runs = [solve(policy) for policy in (False, "auto", True)]
        assert all(solution.status == "optimal" for _, solution in runs)
        table.row(name, base, *(cell for t, s in runs for cell in (t / base, s.meets_rank_bound)))


def report_banded_memory():
    table = Table("variables", "status", "at bound", "peak MB")
    for variable_count in (12_500, 12_500, 50_000, 200_000):  # the first run loads the kernels
        rng, count = np.random.default_rng(0), variable_count // 2
        shape = (count, variable_count)
        A = sp.diags_array(rng.uniform(0.2, 1, (3, count)), offsets=[0, 1, count], shape=shape)
        block = sdp.Block(rng.uniform(0.1, 1, variable_count), A.tocsr(), cone="nonnegative")
        problem = sdp.Problem.from_blocks([block], A @ rng.random(variable_count))
        tracemalloc.start()
        solution = sdp.solve(problem, reduce_rank=True)
        peak_megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        table.row(variable_count, solution.status, solution.meets_rank_bound, peak_megabytes)


def main():
    cases = {name: partial(solve_file, name) for name in FILES} | {"moments": solve_moments}
    names = sys.argv[1:] or [*cases, "banded"]
    report_policies({name: cases[name] for name in names if name != "banded"})
    if "banded" in names:
        report_banded_memory()


if __name__ == "__main__":
    main()
