"""Solve a semidefinite program: maximise <F0,X> with <Fk,X> = ck and X positive
semidefinite.

    lowrank-sdp solve maxG11.dat-s -o solution.npz

Exit codes: 0 optimal, 2 bad input, 3 infeasible, 4 unbounded, 5 inaccurate, 6
time limit.
"""

import argparse
from typing import Any

import lowrank_sdp as sdp
from lowrank_sdp.cli.files import ArchiveFile, InputFile
from lowrank_sdp.cli.parameters import add_parameters, get_parameters
from lowrank_sdp.solvers.choice import METHODS

_SHOWN = (
    "status",
    "objective",
    "bound",
    "bound_kind",
    "gap",
    "rank",
    "meets_rank_bound",
    "violation",
    "method",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=InputFile, metavar="FILE", help="a sparse SDPA file: .dat-s or .dat-s.gz")
    add("-o", "--output", type=ArchiveFile, metavar="NPZ", help="save the solution")
    add("--warm-start", type=InputFile, metavar="NPZ", help="go on from a saved solution")
    add_parameters(
        parser,
        sdp.solve,
        method=(METHODS, "the solver"),
        reduce_rank=(bool, "reach the rank bound always, or never"),
    )


def run(options: argparse.Namespace) -> dict[str, Any]:
    start = sdp.load_solution(options.warm_start) if options.warm_start else None
    solution = sdp.solve(sdp.read_sdpa(options.file), warm_start=start, **get_parameters(options))
    if options.output:
        sdp.save_solution(solution, options.output)
    summary = {name: getattr(solution, name) for name in _SHOWN}
    if solution.failure_probability:
        summary["failure_probability"] = solution.failure_probability
    if solution.status in (sdp.Status.INACCURATE, sdp.Status.TIME_LIMIT):
        summary["advice"] = solution.status.advice
    return summary
