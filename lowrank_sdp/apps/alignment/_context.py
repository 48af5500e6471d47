"""The limits, random generator and progress display shared by all stages of one fit."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.progress import Deadline, Progress


class FitContext(NamedTuple):
    tol: float
    deadline: Deadline
    max_iter: int | None
    rng: np.random.Generator
    progress: Progress

    @property
    def expired(self) -> bool:
        return self.deadline.expired

    def sample_indices(self, row_count: int, sample_size: int) -> Array | slice:
        """An index that selects at most ``sample_size`` of ``row_count`` rows at random."""
        if row_count <= sample_size:
            return slice(None)
        return self.rng.choice(row_count, sample_size, replace=False)
