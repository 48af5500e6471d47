"""Large problems, solved in a subspace that grows along the residuals of the eigenvectors.

With X = V·Y·Vᴴ the problem in Y is small and dense. Its multipliers give a matrix W, and what W
does to the range of X outside V both estimates the error and says where V must grow. For one
fixed matrix this is Davidson's method.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import adjoint, hermitian_part
from lowrank_sdp.linalg.eigen import lowest_eigenpairs
from lowrank_sdp.solvers.fantope.matrices import DenseMatrices
from lowrank_sdp.solvers.fantope.newton import Iterate, State

_GUARDS = 3
_MAX_PROBES = 50
_PROBE_STEPS = 60
_LANES = 4  # BLAS multiplies 16 columns faster than 14
# The basis is cut back at this many blocks of eigenvectors, and more for each free multiplier:
# it must hold how the eigenvectors move with them, or the multipliers wander for ever.
_MAX_BLOCKS = 7
_BLOCKS_PER_MULTIPLIER = 0.7
_SLACK = 1e-3  # the small problem is solved to this share of the subspace's own error,
_LAST_ROUNDS = 1e4  # and fully once that is within this many times the allowed error


def block_width(rank: int) -> int:
    """How many eigenvectors to follow. Those not in use speed up the last ones, and stand guard."""
    return _LANES * math.ceil((rank + max(_GUARDS, rank // 5)) / _LANES)


class Subspace(ABC):
    """An orthonormal ``basis`` V, and the ``matrices`` Vᴴ·Aₖ·V."""

    def __init__(self, count: int, order: int, dtype: np.dtype | type = float) -> None:
        self.basis = np.zeros((order, 0), dtype)
        self.matrices = np.zeros((count, 0, 0), dtype)

    @abstractmethod
    def _extend(self, new: Array) -> Array:
        """Vᴴ·Aₖ·new for each k, where V already ends with the columns ``new``."""

    @abstractmethod
    def images(self, weights: Array, coordinates: Array) -> Array:
        """(Σ weightsₖ·Aₖ)·V·coordinates."""

    def directions(self, found: "Round", wanted: slice) -> Array:
        """Where to grow, for the ``wanted`` eigenvectors."""
        return found.residuals[:, wanted]

    def add(self, directions: Array) -> int:
        """Grow to span these too, and return by how many dimensions."""
        new = _orthonormal_outside(self.basis, directions)
        if added := new.shape[1]:
            self.basis = np.hstack([self.basis, new])
            cross = self._extend(new)
            self.matrices = np.pad(self.matrices, [(0, 0), (0, added), (0, added)])
            self.matrices[:, :, -added:] = cross
            self.matrices[:, -added:, :] = adjoint(cross)
            self.matrices[:, -added:, -added:] = hermitian_part(cross[:, -added:])
        return added

    def keep(self, coordinates: Array) -> None:
        """Shrink to V·coordinates, whose columns are orthonormal."""
        self.basis = self.basis @ coordinates
        self.matrices = hermitian_part(adjoint(coordinates) @ self.matrices @ coordinates)


class ImageSubspace(Subspace):
    """For matrices known by ``multiply(vectors)``, the stack of their products. Keeps each Aₖ·V."""

    def __init__(self, multiply: Callable[[Array], Array], count: int, order: int) -> None:
        super().__init__(count, order)
        self._multiply, self._images = multiply, np.zeros((count, order, 0))

    def _extend(self, new: Array) -> Array:
        images = self._multiply(new)
        self._images = np.concatenate([self._images, images], axis=2)
        return adjoint(self.basis) @ images

    def images(self, weights: Array, coordinates: Array) -> Array:
        combined = weights @ self._images.reshape(len(weights), -1)
        return combined.reshape(self.basis.shape) @ coordinates

    def keep(self, coordinates: Array) -> None:
        super().keep(coordinates)
        self._images = self._images @ coordinates


class Goal(Protocol):
    """The problem to solve in each subspace."""

    def solve(self, matrices: Array, start: State | None, slack: float) -> Iterate:
        """Solve to within the allowed error, or ``slack`` if that is more."""

    def allowed_error(self, iterate: Iterate) -> float:
        """How far the optimum may be missed, in the units of ⟨W,X⟩."""


class Round(NamedTuple):
    """A solution in the subspace, and the leading eigenvectors of its W in the whole space."""

    iterate: Iterate
    vectors: Array
    images: Array
    residuals: Array
    errors: Array  # estimates of what each eigenvector could yet add to ⟨W,X⟩
    converged: bool


def solve_in_subspace(
    space: Subspace,
    goal: Goal,
    start: State | None = None,
    stop: Callable[[Round], bool] = lambda found: False,
    max_rounds: int = 1000,
) -> Round:
    """Grow ``space`` until the estimated error is allowed. The estimate proves nothing."""
    slack, previous = np.inf if start is None else 0.0, space.matrices[0, :, :0]
    for rounds_left in reversed(range(max_rounds)):
        iterate = goal.solve(space.matrices, start, slack)
        allowed = goal.allowed_error(iterate)
        found = _examine(space, iterate, allowed, is_final=slack <= allowed)
        if found.converged or not rounds_left or stop(found):
            break
        error = found.errors.sum()
        start, slack = iterate.state, _SLACK * error if error > _LAST_ROUNDS * allowed else 0.0
        if error <= allowed:  # only the small problem is still rough
            continue
        start, block = _loosened(iterate), len(found.errors)
        first = int(np.searchsorted(np.cumsum(found.errors), allowed / 4, side="right"))
        directions = space.directions(found, slice(first - first % _LANES, block))
        leading = iterate.vectors[:, :block]
        limit = int(block * (_MAX_BLOCKS + _BLOCKS_PER_MULTIPLIER * start.freedom))
        if len(leading) + directions.shape[1] > limit:
            # The last round's eigenvectors carry the momentum of a conjugate gradient method.
            best = iterate.vectors[:, : limit // 2]
            kept = np.hstack([best, _orthonormal_outside(best, previous)])
            space.keep(kept)
            start, leading = _mapped(start, adjoint(kept).__matmul__), adjoint(kept) @ leading
        added = space.add(directions) or space.add(found.residuals)
        if not added and len(leading) == len(iterate.vectors):
            break
        start, previous = _padded(start, added), np.pad(leading, [(0, added), (0, 0)])
    return found


def solve_with_probes(
    space: Subspace,
    goal: Goal,
    found: Round,
    negated: Callable[[Array], MatrixLike],
    rng: np.random.Generator,
    stop: Callable[[Round], bool],
) -> Round:
    """Go on from ``found``, until a search from a random start finds no eigenvector missing.

    No residual points out of a subspace that all the matrices leave invariant, as diagonal ones
    may. ``negated(weights)`` is −Σ weightsₖ·Aₖ.
    """
    for _ in range(_MAX_PROBES):
        before, allowed = found.iterate, goal.allowed_error(found.iterate)
        count, tol = 2 * len(found.errors), 0.1 * np.sqrt(allowed / before.size)
        matrix = negated(before.weights / before.size)
        vectors = lowest_eigenpairs(matrix, count, rng, tol=tol, max_iter=_PROBE_STEPS)[1]
        start = _padded(_loosened(before), space.add(vectors))
        after = Iterate(before.program._replace(matrices=DenseMatrices(space.matrices)), start)
        found = solve_in_subspace(space, goal, start, stop)
        if after.support <= before.support + 2 * allowed or stop(found):
            break
    return found


def _loosened(iterate: Iterate) -> State:
    """Not beyond the size of W, or round after round of this would freeze X."""
    return iterate.state.loosened(most=float(np.abs(iterate.matrix).max(initial=0.0)))


def _padded(state: State, added: int) -> State:
    """The same state, in a subspace that has grown."""
    return _mapped(state, lambda centre: np.pad(centre, [(0, added), (0, 0)]))


def _mapped(state: State, change: Callable[[Array], Array]) -> State:
    return state if state.centre is None else state._replace(centre=change(state.centre))


def _examine(space: Subspace, iterate: Iterate, allowed: float, is_final: bool) -> Round:
    coordinates = iterate.vectors[:, : block_width(iterate.rank)]
    inside = iterate.matrix @ coordinates
    images = space.images(iterate.weights, coordinates)
    residuals = _less(images, space.basis, inside)
    values = np.einsum("ij,ij->j", coordinates.conj(), inside).real
    # Each vector is coupled by its residual to one outside, taken to be as good as the last guard.
    norms, half_gaps = _lengths(residuals), np.maximum(values - values[-1], 0) / 2
    rises = np.hypot(half_gaps, norms) - half_gaps
    cut = max(values[iterate.rank - 1] if iterate.rank else -np.inf, iterate.threshold)
    errors = np.maximum(rises - np.maximum(cut - values, 0), 0)
    converged = bool(is_final and errors.sum() <= allowed)
    return Round(iterate, space.basis @ coordinates, images, residuals, errors, converged)


def _orthonormal_outside(basis: Array, directions: Array) -> Array:
    """What ``directions`` add to the span of ``basis``, leaving out what is only rounding."""
    new = _less(directions, basis, adjoint(basis) @ directions)
    after = _lengths(new)
    scales = np.divide(1, after, np.zeros(len(after)), where=after > 1e-13 * _lengths(directions))
    new = _orthonormal(new, scales, 1e-12)
    # A second pass repairs what the first has magnified.
    return _orthonormal(_less(new, basis, adjoint(basis) @ new), np.ones(new.shape[1]), 0.25)


def _orthonormal(columns: Array, scales: Array, least: float) -> Array:
    weights, axes = np.linalg.eigh(scales[:, None] * (adjoint(columns) @ columns) * scales)
    return columns @ (
        scales[:, None] * axes[:, weights > least] / np.sqrt(weights[weights > least])
    )


# With 100,000 rows, a temporary array costs as much as a product. These two make none.
def _less(columns: Array, basis: Array, coordinates: Array) -> Array:
    difference = basis @ -coordinates
    difference += columns
    return difference


def _lengths(columns: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->j", columns.conj(), columns).real)
