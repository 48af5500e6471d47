"""The symmetry-reduced relaxation, by Douglas-Rachford splitting with Anderson acceleration.

Each pair of rows has a distribution p over its relative shift. The k-th Fourier coefficients of
all those distributions, with a unit diagonal, must form a matrix Xₖ ≽ 0. The iteration
alternates between the simplices and the cones. The core's solvers would treat the N²·L/2
nonnegativity constraints as general inequalities; here they cost one projection.
"""

import numpy as np

from lowrank_sdp.apps.alignment._certificates import AlignedPairs, DualPoint
from lowrank_sdp.apps.alignment._fourier import compute_frequency_weights
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.anderson import Anderson
from lowrank_sdp.linalg.dense import inner

# In units of a row's energy. A small penalty moves away from the integral start quickly, and a
# large one then reaches feasibility quickly. If the start is nearly optimal, the penalty stays
# small for longer, so that the dual converges.
_INITIAL_PENALTY = 0.5
_DOUBLING_ITERATIONS, _LATE_DOUBLING_ITERATIONS = (9, 18, 27, 36), (9, 18, 180, 240)
_OVER_RELAXATION = 1.7  # over-relaxation saves about 10% of the iterations
_ANDERSON_MEMORY = 8
_SINGLE_PRECISION_TOL = 2e-5  # minimum tol for float32; the bound always uses float64


def estimate_splitting_bytes(row_count: int, length: int) -> int:
    """Peak memory of the solver: the Anderson history and about 16 arrays of the state's size."""
    return 8 * (2 * _ANDERSON_MEMORY + 16) * row_count**2 * length // 2


class SplittingSolver:
    """Starts at the integral point that ``pairs`` is aligned to.

    The state lists each pair's p − 1/L and then the diagonals, scaled so that its Euclidean
    norm is that of the unreduced matrix.
    """

    def __init__(self, pairs: AlignedPairs, tol: float, nearly_tight: bool) -> None:
        row_count, length = pairs.row_count, pairs.grid.length
        self.pairs, self._grid = pairs, pairs.grid.unrestricted
        self._dtype: type = np.float32 if tol >= _SINGLE_PRECISION_TOL else np.float64
        self._frequency_fractions: Array = (compute_frequency_weights(length) / length).astype(
            self._dtype
        )
        self._diagonal_scale = np.sqrt(self._frequency_fractions / 2)[:, None]
        self._first_indices, self._second_indices = np.tril_indices(row_count, -1)
        self._diagonal_energy = inner(pairs.aligned, pairs.aligned)
        self._penalty = _INITIAL_PENALTY * self._diagonal_energy / row_count
        scores = pairs.compute_correlations(
            pairs.stack_columns(), slice(0, row_count), self._first_indices, self._second_indices
        )
        self._cost: Array = np.ascontiguousarray(scores / self._penalty, self._dtype)

        self.distributions: Array = np.zeros(self._cost.shape, self._dtype)
        self.distributions[:, 0] = 1
        self._state = self._pack_state(self.distributions - 1 / length, np.ones((1, row_count)))
        self._doubling_iterations = (
            _LATE_DOUBLING_ITERATIONS if nearly_tight else _DOUBLING_ITERATIONS
        )
        self._anderson = Anderson(self._state, _ANDERSON_MEMORY)
        self._negative_factors: list[Array] = []
        self._infeasibility_cost, self._n_iter = 0.0, 0

    def step(self) -> None:
        # Imported here because it loads numba.
        from lowrank_sdp.linalg.projections import project_simplex, split_semidefinite

        projections, self._negative_factors = split_semidefinite(
            self._state_to_matrices(self._state)
        )
        cone_projection = self._matrices_to_state(projections)
        slack = cone_projection - self._state
        reflected = (cone_projection + slack)[: self._cost.size].reshape(self._cost.shape)
        self.distributions = project_simplex(reflected + self._cost)
        unit_diagonal = np.ones((1, self.pairs.row_count))
        residual = self._pack_state(self.distributions - 1 / self._grid.length, unit_diagonal)
        residual -= cone_projection
        self._infeasibility_cost = abs(inner(slack, residual)) + inner(residual, residual)
        self._state = self._anderson.step(self._state, _OVER_RELAXATION * residual)
        self._n_iter += 1
        if self._n_iter in self._doubling_iterations:
            self._double_penalty(cone_projection + residual, slack)

    def _double_penalty(self, primal: Array, slack: Array) -> None:
        self._penalty *= 2
        self._cost /= 2
        self._negative_factors = [factor / 2**0.5 for factor in self._negative_factors]
        self._state = primal - slack / 2
        self._anderson = Anderson(self._state, _ANDERSON_MEMORY)

    def compute_dual(self) -> DualPoint:
        rank = max(factor.shape[1] for factor in self._negative_factors)
        factors = np.zeros((len(self._frequency_fractions), self.pairs.row_count, rank), complex)
        for padded, factor in zip(factors, self._negative_factors, strict=True):
            padded[:, : factor.shape[1]] = factor
        factors *= np.sqrt(self._penalty * self._frequency_fractions.astype(float))[:, None, None]
        return DualPoint(self.pairs.compute_bound(factors), factors)

    def estimate_objective(self) -> float:
        """The objective of the distributions, minus twice the cost of their cone infeasibility.

        It is used only in the stopping criterion, and is not a bound.
        """
        is_positive = self.distributions > 0
        value = (self._cost[is_positive] * self.distributions[is_positive]).sum(dtype=float)
        return self._diagonal_energy + 2 * self._penalty * (value - 2 * self._infeasibility_cost)

    def round_distributions(self, reference_count: int) -> list[Array]:
        """Shifts relative to each of the ``reference_count`` rows of highest confidence."""
        row_count = self.pairs.row_count
        pair_indices = self._first_indices, self._second_indices
        relative_shifts, max_probabilities = np.zeros((2, row_count, row_count))
        relative_shifts[pair_indices] = self.distributions.argmax(axis=1)
        max_probabilities[pair_indices] = self.distributions.max(axis=1)
        confidences = (max_probabilities + max_probabilities.T).sum(axis=0)
        references = np.argsort(-confidences)[:reference_count]
        shift_matrix = (relative_shifts - relative_shifts.T).astype(int)
        return list(self.pairs.shifts + shift_matrix[:, references].T)

    def compute_integrality_distance(self, shifts: Array) -> float:
        """The mean over pairs of the probability that p assigns to shifts other than ``shifts``."""
        shift_changes = shifts - self.pairs.shifts
        differences = shift_changes[self._first_indices] - shift_changes[self._second_indices]
        relative_shifts = differences % self._grid.length
        probabilities = self.distributions[np.arange(len(relative_shifts)), relative_shifts]
        return float(1 - probabilities.mean(dtype=float))

    def _pack_state(self, pair_values: Array, diagonals: Array) -> Array:
        scaled = diagonals * self._diagonal_scale
        return np.concatenate([pair_values.ravel(), scaled.ravel()], dtype=self._dtype)

    def _matrices_to_state(self, matrices: Array) -> Array:
        lower_entries = matrices[:, self._first_indices, self._second_indices]
        cross_spectra = lower_entries.T * self._frequency_fractions
        diagonals = np.einsum("kii->ki", matrices).real
        return self._pack_state(self._grid.synthesize_correlations(cross_spectra), diagonals)

    def _state_to_matrices(self, state: Array) -> Array:
        """The lower triangles of the Xₖ."""
        row_count, (pairs, diagonals) = self.pairs.row_count, np.split(state, [self._cost.size])
        lower_entries = self._grid.compute_inverse_phases(pairs.reshape(self._cost.shape)).conj()
        shape = (len(self._frequency_fractions), row_count, row_count)
        matrices = np.zeros(shape, lower_entries.dtype)
        matrices[:, self._first_indices, self._second_indices] = lower_entries.T
        np.einsum("kii->ki", matrices)[:] = diagonals.reshape(-1, row_count) / self._diagonal_scale
        return matrices
