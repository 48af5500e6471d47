"""Saved solutions. docs/files.md describes the format."""

import os
from dataclasses import fields

import numpy as np

from lowrank_sdp.io.archive import read_archive, write_archive
from lowrank_sdp.model.solution import BoundKind, Solution, Status

_KIND, _VERSION = "solution", 2
_SCALARS = [field.name for field in fields(Solution) if field.repr]


def save_solution(solution: Solution, path: str | os.PathLike[str]) -> None:
    """Write a solution to a versioned ``.npz`` file, which `numpy.load` opens too."""
    arrays = {name: getattr(solution, name) for name in [*_SCALARS, "dual"]}
    arrays["n_blocks"] = len(solution.factors)
    arrays |= {f"factor_{k}": factor for k, factor in enumerate(solution.factors)}
    arrays |= {f"ray_{k}": factor for k, factor in enumerate(solution.ray or ())}
    write_archive(path, _KIND, _VERSION, arrays)


def load_solution(path: str | os.PathLike[str]) -> Solution:
    """Read what `save_solution` wrote. `verify` checks it against a problem."""
    archive = read_archive(path, _KIND, _VERSION)
    if archive["version"] == 1:
        # Its writer reduced every optimal point to the rank bound, and recorded no counters.
        is_optimal = archive["status"] == Status.OPTIMAL
        added = {"meets_rank_bound": is_optimal, "iteration_count": 0, "solve_time": np.nan}
        archive.update({name: np.asarray(value) for name, value in added.items()})
    scalars = {name: archive[name].item() for name in _SCALARS}
    scalars |= {"status": Status(scalars["status"]), "bound_kind": BoundKind(scalars["bound_kind"])}
    blocks = range(archive["n_blocks"])
    return Solution(
        **scalars,
        dual=archive["dual"],
        factors=tuple(archive[f"factor_{k}"] for k in blocks),
        ray=tuple(archive[f"ray_{k}"] for k in blocks) if "ray_0" in archive else None,
    )
