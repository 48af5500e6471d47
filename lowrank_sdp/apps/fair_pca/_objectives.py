"""What is maximised: a concave function f of the variances vₖ = ⟨Bₖ,X⟩, and its dual.

Each objective is a `Goal` for the core's growing subspace, and hands the core's Newton method its
`Prices`: weights for the groups, such that ⟨W,X⟩ + cost bounds f (or a function that rises with f).
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.progress import Deadline
from lowrank_sdp.solvers.fantope.matrices import DenseMatrices
from lowrank_sdp.solvers.fantope.newton import MAX_STEPS, Iterate, Program, State, minimize_dual
from lowrank_sdp.solvers.fantope.prices import Prices
from lowrank_sdp.solvers.fantope.spectrum import Trace

NAMES = ("loss", "error", "variance", "nash")

_TOL_SHARE = 0.25  # for each of: the small problem, the subspace, and (twice) the bound outside it
_ROUGH = 1e-3  # the relative error of a solve that is given unlimited slack
_ROUNDING = 5e-15
_WIDE_GAP = 10.0  # a ratio of consecutive eigenvalues


class Objective(ABC):
    #: The objective that users see, over f.
    sign = 1.0
    prices: Prices
    matrix_type: type[DenseMatrices] = DenseMatrices

    def __init__(self, rank: int, tol: float) -> None:
        self.rank, self.tol = rank, tol
        self.deadline, self._noise = Deadline(), 0.0

    @contextmanager
    def blurred(self, noise: float) -> Iterator[None]:
        """For products with this relative error: ask no more than they can give."""
        self._noise = noise
        try:
            yield
        finally:
            self._noise = 0.0

    @abstractmethod
    def value(self, variances: Array) -> Any:
        """f, along the last axis."""

    def model(self, variances: Array) -> float:
        """f, or the function rising with f that is in the units of ⟨W,X⟩."""
        return float(self.value(variances))

    def _priced(self, variances: Array) -> float:
        """The function whose dual the prices are."""
        return self.model(variances)

    def bound(self, iterate: Iterate, support: float) -> float:
        """An upper bound on f, from one on the maximum of ⟨W,X⟩."""
        return support + iterate.cost

    def _size(self, iterate: Iterate) -> float:
        return abs(iterate.support + iterate.cost)

    def _get_loss_scale(self, iterate: Iterate) -> float:
        """The last eigenvalue kept. After a wide gap, losses are on the scale of the next one."""
        last, *following = np.abs(iterate.eigenvalues[self.rank - 1 : self.rank + 1])
        return min([last, *(_WIDE_GAP * value for value in following)])

    def first_state(self) -> State:
        count = len(self.prices.linear)
        return State.at(np.full(count, 1 / count), self.prices)

    def allowed_error(self, iterate: Iterate) -> float:
        """``tol`` of the objective, but so that even the last component is found."""
        last = abs(iterate.eigenvalues[self.rank - 1])
        size = max(self._size(iterate), 1e-3 * self._get_loss_scale(iterate))
        allowed = _TOL_SHARE * self.tol * min(size, self.rank * last)
        if blur := self._noise * iterate.size:
            # A little less than usual, so that the check in double precision passes.
            allowed = max(0.8 * allowed, self.rank * blur**2 / max(last, blur))
        return max(allowed, self.estimate_rounding_error(iterate))

    def estimate_rounding_error(self, iterate: Iterate) -> float:
        """Of a sum of ``rank`` eigenvalues of W."""
        return _ROUNDING * np.sqrt(self.rank) * iterate.size

    def solve(
        self,
        matrices: Array,
        start: State | None,
        slack: float,
        pull: Array | None = None,
        max_steps: int = MAX_STEPS,
    ) -> Iterate:
        """Maximise the model, plus ⟨pull,X⟩, over the Fantope."""
        count, prices = len(matrices), self.prices
        if pull is not None:
            matrices = np.concatenate([matrices, pull[None]])
            mixing = np.vstack([prices.mixing, np.zeros(len(prices.linear))])
            prices = replace(prices, mixing=mixing, offset=np.eye(count + 1)[-1])

        def error(iterate: Iterate) -> float:
            if self.deadline.expired:
                return 0.0
            reached = self._priced(iterate.values[:count]) + iterate.values[count:].sum()
            rough = _ROUGH * iterate.size if slack == np.inf else slack
            return (iterate.support + iterate.cost - reached) / max(
                self.allowed_error(iterate), rough
            )

        program = Program(self.matrix_type(matrices), prices, Trace(self.rank, self.rank))
        return minimize_dual(program, start or self.first_state(), error, max_steps)


class Worst(Objective):
    """f = min (vₖ − targetsₖ)."""

    def __init__(self, targets: Array, sign: float, rank: int, tol: float) -> None:
        super().__init__(rank, tol)
        self.targets, self.sign = targets, sign
        self.prices = Prices.on_simplex(np.eye(len(targets)), -targets)

    def value(self, variances: Array) -> Any:
        return (variances - self.targets).min(axis=-1)


class Nash(Objective):
    """f = the geometric mean. The model is Σ (1 + log(vₖ/bestₖ)), so the prices are near one."""

    def __init__(self, best: Array, rank: int, tol: float) -> None:
        super().__init__(rank, tol)
        count, self.best = len(best), np.maximum(best, 1e-300)
        self.prices = Prices(
            mixing=np.diag(1 / self.best),
            linear=np.zeros(count),
            signed=np.ones(count, bool),
            equations=np.zeros((0, count)),
            totals=np.zeros(0),
            logarithmic=True,
        )

    def value(self, variances: Array) -> Any:
        with np.errstate(divide="ignore"):
            return np.exp(np.log(np.maximum(variances, 0)).mean(axis=-1))

    def model(self, variances: Array) -> float:
        return float((1 + np.log(np.maximum(variances / self.best, 1e-300))).sum())

    def bound(self, iterate: Iterate, support: float) -> float:
        """By the inequality of the arithmetic and geometric means."""
        return support / len(self.best) / self.value(iterate.weights)

    def _size(self, iterate: Iterate) -> float:
        return float(len(self.best))

    def first_state(self) -> State:
        return State.at(np.ones(len(self.best)), self.prices)


def named_objective(objective: str, best: Array, traces: Array, rank: int, tol: float) -> Objective:
    """``best`` is the most variance that ``rank`` dimensions can keep of each group."""
    if objective == "nash":
        return Nash(best, rank, tol)
    if objective == "variance":
        return Worst(np.zeros(len(best)), 1.0, rank, tol)
    return Worst(best if objective == "loss" else traces, -1.0, rank, tol)
