"""Other SDP solvers, each in a subprocess under a cap on time and memory.

CSDP and DSDP are Debian's ``coinor-csdp`` and ``dsdp``, on ``libopenblas-dev``. Their times are
for the whole process, and they run to their own default tolerances.
"""

import re
import subprocess
import time
from typing import NamedTuple

import lowrank_sdp as sdp
from benchmarks.harness import capped

_OBJECTIVES = {
    "csdp": (r"Primal objective value:\s*(\S+)", 1.0),
    "dsdp5": (r"DSDP Solution:\s*(\S+)", -1.0),
}


class Run(NamedTuple):
    seconds: float
    objective: float | None  # None if it failed or passed a cap; then it needs more than this time

    def __str__(self):
        return f"{'> ' if self.objective is None else ''}{self.seconds:.3g}"


def _within(function, cap):
    return capped(function, cap) or Run(cap, None)


def program(name, path, cap):
    """``csdp`` or ``dsdp5`` on an SDPA file."""

    def run():
        start = time.perf_counter()
        output = subprocess.run([name, path], cwd=path.parent, capture_output=True, text=True)
        seconds, (pattern, sign) = time.perf_counter() - start, _OBJECTIVES[name]
        found = re.search(pattern, output.stdout)
        return Run(seconds, sign * float(found[1]) if found else None)

    return _within(run, cap)


def through_cvxpy(solver, problem, cap):
    """SCS or Clarabel on the problem's own data, asked for 1e-6. Only the solver is timed."""
    from lowrank_sdp.solvers.external.cvxpy_model import Model
    from lowrank_sdp.solvers.external.standard_form import StandardForm, by_columns

    def run():
        model = Model(StandardForm(problem.form, by_columns))
        if not model.optimise(solver=solver, **{"SCS": {"eps": 1e-6}}.get(solver, {})):
            return None
        value = problem.sign * model.problem.value if model.problem.status == "optimal" else None
        return Run(model.problem.solver_stats.solve_time, value)

    return _within(run, cap)


def warm_up():
    """Load the compiled kernels, which a process does once."""
    import numpy as np

    from benchmarks.graphs import geometric
    from lowrank_sdp.apps.maxcut import max_cut, relaxation

    rng = np.random.default_rng(0)
    max_cut(geometric(900, 10, rng), tol=1e-7)
    for method in ("interior_point", "augmented_lagrangian"):
        sdp.solve(relaxation(geometric(150, 6, rng)), method=method)
    ring = np.arange(300)
    rows = sdp.sparse_rows((300, 300), ring, ring, (ring + 1) % 300, 1.0)
    sdp.solve(sdp.Problem(geometric(300, 6, rng), rows, 0 * ring, diagonal=1), max_iter=2)
