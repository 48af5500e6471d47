"""Newton's method on the dual: minimise max ⟨W(u),X⟩ + cost(u), with X in the Fantope.

W(u) is a weighted sum of a few dense matrices, and each trial of u takes one eigendecomposition.
The maximum has a kink wherever eigenvalues tie at the threshold, so μ·‖X − X₀‖²/2 is taken off it.
With X₀ = 0 and μ below the gap at the threshold that changes nothing, and this is Newton's method
on a sum of eigenvalues. Where eigenvalues do tie, X₀ follows X, as in the semismooth Newton
augmented Lagrangian of Zhao, Sun and Toh (2010). So μ need not vanish, and X has exact zeros and
ones.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint, inner
from lowrank_sdp.solvers.fantope.matrices import GradedMatrices, Matrices, compute_graded_eigenpairs
from lowrank_sdp.solvers.fantope.prices import Prices, Step
from lowrank_sdp.solvers.fantope.spectrum import Maximiser, Trace, shares, support

MAX_STEPS = 300
_PATIENCE = 40  # steps without a smaller error, after which the method has stalled
_INNER_ACCURACY = 0.03  # X₀ moves once Newton has this little to gain, next to the move's worth
_SHARPEN = 0.2  # μ shrinks by this with each move of X₀ that came easily
_LOOSEN = 25  # and grows by this when the program changes
_RESCUE = 1e3
_EASY_STEPS = 4
_HARD_STEPS = 5  # this many shortened steps at one X₀ mean that μ is too small
_FLAT_ENOUGH = 0.6  # a line search ends where the slope has fallen to this share
_MAX_TRIALS = 12
_FIRST_SMOOTHING = 1e-3  # of the gap at the threshold, with one free multiplier
_MOST_SMOOTHING = 0.2
_FIRST_DAMPING = 1e-2
_TIED = 1e-5  # a relative gap too small to say anything about μ
_ROUNDING = 1e-14
_PIECE_ENTRIES = 2**21  # the Hessian is summed from pieces of this size


class Program(NamedTuple):
    matrices: Matrices
    prices: Prices
    trace: Trace


class State(NamedTuple):
    """Where the method stands. X₀ is centre·centreᴴ, and ``smoothing`` is μ, or 0 to choose it."""

    u: Array
    scalars: Array
    centre: Array | None = None
    smoothing: float = 0.0

    @classmethod
    def at(cls, u: Array, prices: Prices) -> "State":
        return cls(u, np.zeros(len(prices.totals)))

    @property
    def freedom(self) -> int:
        return max(len(self.u) - len(self.scalars), 0)

    def loosened(self, most: float = np.inf) -> "State":
        """As the start for a program that has changed a little, which needs a larger μ again."""
        smoothing = max(self.smoothing, min(_LOOSEN * self.smoothing, most))
        return self._replace(smoothing=0.0 if self.centre is None else smoothing)


@dataclass
class Iterate:
    """A state, with the maximiser X there."""

    program: Program
    state: State

    def __post_init__(self) -> None:
        (matrices, prices, trace), (u, _, centre, smoothing) = self.program, self.state
        self.weights = prices.mixing @ u + prices.offset
        self.matrix = matrices.combine(self.weights)
        pulled = self.matrix
        if centre is not None:
            pulled = pulled + smoothing * (centre @ adjoint(centre))
        self._is_graded = isinstance(matrices, GradedMatrices)
        decompose: Callable[[Array], tuple[Array, Array]] = (
            compute_graded_eigenpairs if self._is_graded else np.linalg.eigh
        )
        ascending, vectors = decompose(pulled)
        self.eigenvalues, self.vectors = ascending[::-1], np.ascontiguousarray(vectors[:, ::-1])
        self.size = float(max(-ascending[0], ascending[-1])) or 1.0
        if self._is_graded:  # eigenvalues outside the range of X contribute no rounding error
            selected = self.eigenvalues[: int(np.ceil(min(trace.high, len(ascending))))]
            self.size = float(np.abs(selected).max()) or self.size
        if not smoothing:
            self.state = self.state._replace(smoothing=self.fitting_smoothing())
        self.shares, self._held = shares(self.eigenvalues, trace, self.state.smoothing)
        self.rank = int(np.count_nonzero(self.shares))
        self.factor = self.vectors[:, : self.rank] * np.sqrt(self.shares[: self.rank])
        self.X = self.factor @ adjoint(self.factor)
        #: ⟨Aₖ,X⟩ for each matrix.
        self.values = matrices.values(self.X)
        self.cost = prices.cost(u)

    def fitting_smoothing(self) -> float:
        """A part of the usual gap near the threshold; more, the more multipliers can close it."""
        if not (freedom := self.state.freedom):
            return _ROUNDING * self.size
        edge = np.count_nonzero(self.eigenvalues > support(self.eigenvalues, self.program.trace)[1])
        near = self.eigenvalues[max(edge - 2, 0) : edge + 2]
        gaps = np.sort(near[:-1] - near[1:])
        gap = gaps[len(gaps) // 2] if gaps.size else 0.0
        height = float(np.abs(near).min())
        if gap <= _TIED * height + _ROUNDING * self.size:
            gap = height if height > _TIED**2 * self.size else self.size
        smoothing = _FIRST_SMOOTHING * gap * freedom * min(freedom, 30)
        # But far more eigenvalues must not become fractional than can be at an optimum.
        below = self.eigenvalues[edge:][: int(np.sqrt(2 * freedom)) + 2]
        spread = below[0] - below[-1] if below.size else 0.0
        return min(smoothing, _MOST_SMOOTHING * spread) if spread > _TIED * self.size else smoothing

    @cached_property
    def _support(self) -> tuple[float, float]:
        if self.state.centre is None:
            eigenvalues = self.eigenvalues
        elif self._is_graded:
            eigenvalues = compute_graded_eigenpairs(self.matrix)[0][::-1]
        else:
            eigenvalues = np.linalg.eigvalsh(self.matrix)[::-1]
        return support(eigenvalues, self.program.trace)

    @property
    def support(self) -> float:
        """The maximum of ⟨W,X⟩, with no smoothing. Plus ``cost``, it is the dual objective."""
        return self._support[0]

    @property
    def threshold(self) -> float:
        return self._support[1]

    @property
    def is_integral(self) -> bool:
        return self.rank == 0 or self.shares[self.rank - 1] == 1

    @property
    def smoothed(self) -> float:
        """The function that Newton's method lowers, up to a constant."""
        penalized = self.eigenvalues - self.state.smoothing * self.shares / 2
        return float(self.shares @ penalized + self.cost)

    @cached_property
    def gradient(self) -> Array:
        prices = self.program.prices
        return self.values @ prices.mixing + prices.gradient(self.state.u)

    def hessian(self) -> Array:
        matrices, prices, _ = self.program
        count, order, mixing = len(self.values), len(self.matrix), prices.mixing
        X = Maximiser(self.eigenvalues, self.vectors, self.shares, self.state.smoothing, self._held)
        roots = X.curvature_roots(matrices, _PIECE_ENTRIES // (count * order) + 1)
        if self.rank * order < count:  # the cheaper order of the products
            hessian = _gram((mixing.T @ root for root in roots), mixing.shape[1])
        else:
            hessian = mixing.T @ _gram(roots, count) @ mixing
        hessian.flat[:: len(hessian) + 1] += prices.curvature(self.state.u)
        return hessian

    def slope(self, step: Step) -> float:
        """Of the Lagrangian, so that the rounding of the equations does not drown it."""
        return float((self.gradient + step.scalars @ self.program.prices.equations) @ step.change)

    def squared_move(self) -> float:
        """‖X − X₀‖². Before there is an X₀, how far X is from a projection."""
        if (centre := self.state.centre) is None:
            return float(self.shares @ (1 - self.shares))
        difference = self.X - centre @ adjoint(centre)
        return inner(difference, difference)


def _gram(pieces: Iterator[Array], count: int) -> Array:
    return sum((piece @ piece.T for piece in pieces), np.zeros((count, count)))


def minimize_dual(
    program: Program, start: State, error: Callable[[Iterate], float], max_steps: int = MAX_STEPS
) -> Iterate:
    """The first iterate whose ``error`` is at most 1, or failing that the best."""
    iterates = _iterates(Iterate(program, start))
    best = next(iterates)
    least, idle, has_stalled = error(best), 0, False
    for _ in range(max_steps):
        if least <= 1 or (idle >= _PATIENCE and has_stalled):
            break
        if idle >= _PATIENCE:  # X is blurred by rounding over μ, so try once with much more
            iterates = _iterates(
                Iterate(program, best.state._replace(smoothing=_RESCUE * best.state.smoothing))
            )
            idle, has_stalled = 0, True
        iterate, idle = next(iterates), idle + 1
        if (found := error(iterate)) < least or least == np.inf:
            best, least, idle = iterate, found, 0 if found < 0.99 * least else idle
    return best


def _iterates(here: Iterate) -> Iterator[Iterate]:
    damping, steps, shortened = _Damping(), 0, 0
    while True:
        yield here
        step = damping.step(here)
        gain, state = -here.slope(step), here.state._replace(scalars=step.scalars)
        worth = state.smoothing * min(here.squared_move(), 1.0)
        if steps and gain <= _INNER_ACCURACY * worth:
            factor = _SHARPEN if steps <= _EASY_STEPS else 1.0
            smoothing = max(factor * state.smoothing, _ROUNDING * here.size)
            here = Iterate(here.program, state._replace(centre=here.factor, smoothing=smoothing))
            steps = shortened = 0
        elif shortened >= _HARD_STEPS:
            # The first μ was chosen at the start, where the spectrum may have been quite different.
            least = here.fitting_smoothing() if state.centre is None else 0.0
            here = Iterate(here.program, state._replace(smoothing=max(10 * state.smoothing, least)))
            shortened = 0
        else:
            here, length = _line_search(here, step)
            damping.adapt(length)
            steps, shortened = steps + 1, shortened + (length < 0.5)


class _Damping:
    """Levenberg and Marquardt's, for the directions in which the dual is flat."""

    def __init__(self) -> None:
        self._strength = _FIRST_DAMPING
        self._residual = 0.0

    def step(self, here: Iterate) -> Step:
        u, scalars, *_ = here.state
        if not len(u) or not here.gradient.any():
            return Step(np.zeros(len(u)), np.zeros(len(scalars)))
        hessian, steepest = here.hessian(), np.abs(here.gradient).max()
        residual = float(self._residual or np.ptp(here.gradient) or steepest)
        reach = max(float(np.abs(u).max()), 1.0)
        least = _ROUNDING * (hessian.diagonal() + steepest / reach)
        hessian.flat[:: len(u) + 1] += self._strength * residual / reach + least
        step = here.program.prices.step(u, here.gradient, hessian, scalars)
        self._residual = np.abs(hessian @ step.change).max()
        return step

    def adapt(self, length: float) -> None:
        factor = 0.3 if length == 1 else min(1 / length, 30.0)
        self._strength = min(max(factor * self._strength, 1e-3), 1e4)


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float


def _line_search(here: Iterate, step: Step) -> tuple[Iterate, float]:
    """Led by slopes, which keep their accuracy long after differences of values have lost it."""
    start = short = long = _Trial(0.0, here.smoothed, here.slope(step))
    noise = _ROUNDING * (here.size * max(here.rank, 1) + abs(here.cost))
    length, signed = 1.0, here.program.prices.signed
    for _ in range(_MAX_TRIALS):
        u = here.state.u + length * step.change
        u[signed & (u < 0)] = 0.0
        there = Iterate(here.program, here.state._replace(u=u, scalars=step.scalars))
        trial = _Trial(length, there.smoothed, there.slope(step))
        is_flat = abs(trial.slope) <= -_FLAT_ENOUGH * start.slope
        if (is_flat and trial.value <= start.value + noise) or start.slope >= 0:
            break
        if trial.slope > 0 or length == 1:
            long = trial
        else:
            short = trial
        if long.slope <= 0:
            break
        length = _between(short, long, noise)
    return there, trial.length


def _between(short: _Trial, long: _Trial, noise: float) -> float:
    """The minimum of a parabola if the two trials look like one, else of a kink."""
    width, turn = long.length - short.length, long.slope - short.slope
    parabola = -short.slope / turn
    if width * turn <= 100 * noise:
        return short.length + width * min(max(parabola, 0.05), 0.95)
    kink = (short.value - long.value + long.slope * width) / (width * turn)
    share = parabola if abs(kink - 0.5) < 0.05 else kink
    return short.length + width * min(max(share, 1e-6), 0.99)
