"""X ≽ 0 beside I − X ≽ 0 is ``below_identity``, for which there is a far faster engine."""

from dataclasses import replace

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import from_coordinates, psd_factor
from lowrank_sdp.model.solution import Solution
from lowrank_sdp.solvers.cvxpy_plugin.cones import Hermitian
from lowrank_sdp.solvers.cvxpy_plugin.conic import Conic
from lowrank_sdp.solvers.cvxpy_plugin.routes import PrimalRoute

_Pair = tuple[Hermitian, Array, Array]  # with the rows of X, and those of I − X


class CeilingRoute(PrimalRoute):
    """The primal route without the cones I − X."""

    def __init__(self, conic: Conic, pairs: list[_Pair]) -> None:
        self.pairs, self.n_rows = pairs, len(conic.b)
        self.kept = np.concatenate([np.arange(conic.first_cone_row), *(p[1] for p in pairs)])
        label = np.full(self.n_rows, -1)
        label[self.kept] = np.arange(len(self.kept))
        A = conic.A._replace(row=label[conic.A.row])
        floors = {"A": A.select(A.row >= 0), "b": conic.b[self.kept]}
        super().__init__(replace(conic, **floors, cones=[p[0] for p in pairs], below_identity=True))

    def multipliers(self, solution: Solution) -> Array:
        """The slack is the multiplier of X ≽ 0 less that of X ≼ I, and they are orthogonal."""
        multipliers = np.zeros(self.n_rows)
        multipliers[self.kept] = super().multipliers(solution)
        for cone, floor, ceiling in self.pairs:
            slack = from_coordinates(multipliers[floor], cone.order)
            multipliers[ceiling] = cone.coordinates(psd_factor(-slack))
            multipliers[floor] += multipliers[ceiling]
        return multipliers


def paired_cones(conic: Conic) -> list[_Pair]:
    """None at all unless every cone has a partner, since ``below_identity`` binds every block."""
    if len(conic.cones) % 2 or not all(isinstance(cone, Hermitian) for cone in conic.cones):
        return []
    prints = conic.A.apply(np.random.default_rng(0).standard_normal(len(conic.c)), len(conic.b))
    waiting: dict[bytes, Array] = {}
    pairs, start = [], conic.first_cone_row
    for cone in conic.cones:
        assert isinstance(cone, Hermitian)
        rows, identity = start + np.arange(cone.size), np.arange(cone.size) < cone.order
        start += cone.size
        partner = waiting.pop((0.0 - prints[rows]).tobytes(), None)
        if partner is None:
            waiting[(0.0 + prints[rows]).tobytes()] = rows
        elif np.array_equal(conic.b[rows] + conic.b[partner], identity):
            # The one without a constant is the one that the user expects to be of low rank.
            floor, ceiling = sorted((partner, rows), key=lambda r: np.abs(conic.b[r]).sum())
            pairs.append((cone, floor, ceiling))
    return pairs if 2 * len(pairs) == len(conic.cones) else []
