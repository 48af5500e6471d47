"""Low-rank semidefinite programming, with certificates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lowrank_sdp.io.sdpa import read_sdpa, write_sdpa
    from lowrank_sdp.io.solutions import load_solution, save_solution
    from lowrank_sdp.io.tables import read_table, write_table
    from lowrank_sdp.model.blocks import Block
    from lowrank_sdp.model.inputs import rank_one_rows, sparse_rows
    from lowrank_sdp.model.problem import Problem
    from lowrank_sdp.model.solution import BoundKind, Report, Solution, Status
    from lowrank_sdp.model.terms import Factored
    from lowrank_sdp.model.verification import verify
    from lowrank_sdp.rank_reduction import reduce_rank, reduce_weights
    from lowrank_sdp.rounding.iterative import Rounded, iterative_round
    from lowrank_sdp.rounding.s_lemma import Implication, s_lemma
    from lowrank_sdp.solvers.cvxpy_plugin import CvxpySolver, get_cvxpy_bound
    from lowrank_sdp.solvers.driver import solve

# Each name is imported on first use, so that a command pays only for the libraries it needs.
_HOMES = {
    "Block": "model.blocks",
    "BoundKind": "model.solution",
    "CvxpySolver": "solvers.cvxpy_plugin",
    "Factored": "model.terms",
    "Implication": "rounding.s_lemma",
    "Problem": "model.problem",
    "Report": "model.solution",
    "Rounded": "rounding.iterative",
    "Solution": "model.solution",
    "Status": "model.solution",
    "get_cvxpy_bound": "solvers.cvxpy_plugin",
    "iterative_round": "rounding.iterative",
    "load_solution": "io.solutions",
    "rank_one_rows": "model.inputs",
    "read_sdpa": "io.sdpa",
    "read_table": "io.tables",
    "reduce_rank": "rank_reduction",
    "reduce_weights": "rank_reduction",
    "s_lemma": "rounding.s_lemma",
    "save_solution": "io.solutions",
    "solve": "solvers.driver",
    "sparse_rows": "model.inputs",
    "verify": "model.verification",
    "write_sdpa": "io.sdpa",
    "write_table": "io.tables",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*globals(), *_HOMES]
