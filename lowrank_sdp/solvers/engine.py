"""What `solve` and an engine expect of each other.

An engine is a generator. It is given an equilibrated `Form` and yields a claim whenever it
believes one. `solve` checks the claim, and resumes the engine if it fails, so an engine goes on
to higher accuracy after each yield. One that stalls or runs out of time yields its best and ends.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.form import Point
from lowrank_sdp.progress import Deadline, Progress


class Candidate(NamedTuple):
    """A point and multipliers, claimed to be optimal."""

    point: Point
    dual: Array


class Infeasible(NamedTuple):
    """Multipliers with b·y > 0 and Σ yₖ·Aₖ ≼ 0."""

    dual: Array


class Unbounded(NamedTuple):
    """A direction in the cone that lowers the cost and that no row objects to."""

    ray: Point


Claim = Candidate | Infeasible | Unbounded


@dataclass(frozen=True)
class Settings:
    tol: float
    deadline: Deadline
    rng: np.random.Generator
    progress: Progress
    start: Candidate | None = None
    max_iter: int | None = None


#: An engine with its problem already bound.
Engine = Callable[[Settings], Iterator[Claim]]
