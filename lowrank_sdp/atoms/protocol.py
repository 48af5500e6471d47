"""The interface between the solvers and a set of atoms."""

from typing import Any, NamedTuple, Self

import numpy as np

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.atoms.measurement import MeasurementOperator
from lowrank_sdp.model.inputs import numbers


class Combination(NamedTuple):
    """Σ weights[j]·(the atom described by the row parameters[j])."""

    parameters: Array
    weights: Array

    @classmethod
    def empty(cls) -> Self:
        return cls(np.zeros((0, 0)), np.zeros(0))

    @property
    def l1_norm(self) -> float:
        """Σ|weights|: at least the atomic norm, and equal to it at an optimum."""
        return float(np.abs(self.weights).sum())

    def take(self, index: Array) -> "Combination":
        return Combination(self.parameters[index], self.weights[index])

    def concatenate(self, parameters: Array, weights: Array) -> "Combination":
        if not len(self.weights):
            return Combination(parameters, weights)
        return Combination(
            np.concatenate([self.parameters, parameters]), np.concatenate([self.weights, weights])
        )


class Query(NamedTuple):
    """The arguments of a search. Only atoms that score above ``threshold`` improve ``current``."""

    threshold: float
    current: Combination
    rng: np.random.Generator


class Found(NamedTuple):
    """The result of a search.

    Attributes
    ----------
    parameters : array with k rows
        The candidate atoms.
    alignments : array of shape (k,)
        aᴴv for each candidate a.
    bound : float
        An upper bound on the score of every atom in the set: the dual norm of v.
    failure_probability : float
        The probability that ``bound`` is wrong.
    """

    parameters: Array
    alignments: Array
    bound: float
    failure_probability: float = 0.0


class Products(NamedTuple):
    """Inner products of the columns B = [atoms, ∂₁ atoms, …, ∂ₚ atoms] and a residual r.

    ``gram`` is BᴴB and ``first`` is Bᴴr. ``second`` holds (∂ᵢ∂ⱼa)ᴴr, with shape (k, p, p).
    A family whose signal is the real part of its combination gives BᵀB as ``pseudo_gram``.
    """

    gram: Array
    first: Array
    second: Array | None = None
    pseudo_gram: Array | None = None


class Shrinkage:
    """The proximal map of a norm, for one run of proximal gradient.

    It may act on latent variables z, of which the signal is a linear image.
    """

    def shrink(self, latent: Array, threshold: float) -> tuple[Array, float]:
        """The z that minimizes ½‖z − latent‖² + threshold·‖z‖, and ‖z‖."""
        raise NotImplementedError

    def decompose(self, latent: Array) -> Combination:
        """The atoms in a result of `shrink`."""
        raise NotImplementedError

    def to_signal(self, latent: Array) -> Array:
        return latent

    def to_latent(self, signal: Array) -> Array:
        """The adjoint of `to_signal`."""
        return signal


class AtomicSet:
    """A bounded set of atoms. A subclass sets ``signed`` and defines `best_atom`.

    All other methods have defaults, and can be overridden for speed.

    Attributes
    ----------
    signed : bool
        Whether weights take any sign (any phase, with complex data) or are non-negative.
    shape : tuple of int, optional
        The shape of an atom. By default it is taken from the problem.
    exact : bool
        False if the search can miss the best atom. Results are then not certified.
    real : bool
        True if the signal is real even when the measurements are complex.
    magnitudes : array, optional
        The maximum size of each entry of an atom, if these differ by orders of magnitude.
    least_gap : float
        With an approximate search, an estimated gap below this counts as converged.

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps import atomic_norm
    >>> class SignVectors(atomic_norm.AtomicSet):
    ...     signed = True
    ...     def best_atom(self, v):
    ...         return np.where(v >= 0, 1.0, -1.0)
    >>> round(atomic_norm.norm([3.0, -1.0, 2.0], SignVectors()), 4)
    3.0
    """

    signed: bool
    shape: tuple[int, ...] | None = None
    exact: bool = True
    real: bool = False
    magnitudes: Array | None = None
    least_gap: float = 0.0

    def best_atom(self, v: Array) -> Array:
        """The atom that maximizes ⟨v, a⟩, or its modulus if weights are signed."""
        if type(self).search is AtomicSet.search:
            raise NotImplementedError(f"{type(self).__name__} must define best_atom or search.")
        v = np.asarray(v)
        found = self.search(v, Query(-np.inf, Combination.empty(), np.random.default_rng(0)))
        best = found.parameters[[np.argmax(self.compute_scores(found.alignments))]]
        return self.combine(best, np.ones(1)).reshape(v.shape)

    def validate_size(self, size: int) -> None:
        """Raise if the family is ill-defined, or its atoms do not have ``size`` entries."""

    def check_coverage(self, operator: Any) -> None:
        """Warn if ``operator`` leaves a part of the signal undetermined."""

    def search(self, v: Any, query: Query) -> Found:
        """Find the best atom, other candidates to add, and a bound on the dual norm of v.

        By default an atom is its own row of parameters.
        """
        # Querying −v keeps the bound valid if best_atom ignores the absolute value.
        directions = (v, -v) if self.signed else (v,)
        atoms = [numbers(self.best_atom(w), "The result of best_atom", True) for w in directions]
        if atoms[0].size != v.size:
            raise ValueError(f"best_atom returned shape {atoms[0].shape} for v of {v.shape}.")
        rows = np.array([atom.ravel() for atom in atoms])
        alignments = rows.conj() @ v.ravel()
        return self.select_best(rows, alignments, np.inf)

    def vectors(self, parameters: Array) -> MatrixLike:
        """The flattened atoms as columns, dense or sparse."""
        return parameters.T

    def combine(self, parameters: Array, weights: Array) -> Array:
        """The flattened signal."""
        return self.vectors(parameters) @ weights

    def measure_atoms(self, measurement: MeasurementOperator, parameters: Array) -> MatrixLike:
        """Φ times each atom, as columns."""
        return measurement.apply(self.vectors(parameters))

    def measure_signal(self, measurement: MeasurementOperator, combination: Combination) -> Array:
        """Φ times the signal."""
        return measurement.apply(self.combine(*combination))

    def apply_adjoint(self, measurement: MeasurementOperator, residual: Array) -> Any:
        """Φᴴ·residual, as `search` takes it."""
        v = measurement.adjoint(residual).reshape(measurement.signal_shape)
        return v.real if self.real else v

    def products(self, parameters: Array, residual: Array, derivatives: bool) -> Products | None:
        """Fast inner products for Φ = I, or None. Without ``derivatives``, B is only the atoms."""
        return None

    def shrinkage(self) -> Shrinkage | None:
        """The proximal map that proximal gradient requires, or None if it is unknown."""
        return None

    def prefers_shrinkage(self, measurement: MeasurementOperator) -> bool:
        """Whether proximal gradient, if available, is faster than conditional gradient."""
        return True

    def compute_scores(self, alignments: Array) -> Array:
        """The quantity whose maximum over the atoms is the dual norm."""
        return np.abs(alignments) if self.signed else alignments.real

    def select_best(
        self, parameters: Array, alignments: Array, threshold: float, limit: int = 100
    ) -> Found:
        """Select the best candidate, and up to ``limit`` that score above ``threshold``."""
        scores = self.compute_scores(alignments)
        count = min(max(int(np.count_nonzero(scores > threshold)), 1), limit)
        chosen = np.argpartition(-scores, count - 1)[:count]
        return Found(parameters[chosen], alignments[chosen], float(scores.max()))


def compute_row_keys(parameters: Array) -> list[bytes]:
    """A hashable key for each atom."""
    if not parameters.size:
        return []
    rows = np.ascontiguousarray(parameters)
    return rows.view(f"V{rows[0].nbytes}").ravel().tolist()


def validate_shape(shape: Any, name: str = "shape") -> tuple[int, ...]:
    sizes = np.atleast_1d(shape)
    if sizes.ndim != 1 or sizes.dtype.kind not in "iu" or (sizes < 1).any():
        raise ValueError(f"{name} must consist of positive integers, got {shape!r}.")
    return tuple(map(int, sizes))
