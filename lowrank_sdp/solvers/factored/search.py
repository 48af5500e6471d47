"""The state that both factored engines advance: a factor, how far from optimal, and its rank."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import LinearOperator

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint, gaussian, inner
from lowrank_sdp.linalg.eigen import lowest_eigenpairs
from lowrank_sdp.linalg.eigenvalue_bounds import lanczos_brackets
from lowrank_sdp.solvers.engine import Candidate, Settings
from lowrank_sdp.solvers.factored.lagrangian import Lagrangian, Local

_NEW_COLUMNS = 8
_EIGEN_STEPS = 15
# Eigenvalues of X, relative to the largest.
_NEGLIGIBLE, _MAIN, _IN_USE = 1e-9, 1e-4, 1e-2


class Errors(NamedTuple):
    """Each about as the checker will find it, to compare with tol."""

    primal: float
    gradient: float
    dual: float


def starting_rank(order: int, n_rows: int, is_complex: bool) -> int:
    """Optimal ranks tend to grow like log m. Multiples of 8 fill the vector registers."""
    usual = 8 * int(np.ceil(2.2 * np.log(n_rows + 2) / (16 if is_complex else 8)))
    return min(usual, sufficient_rank(order, n_rows, is_complex))


def sufficient_rank(order: int, n_rows: int, is_complex: bool) -> int:
    """One more than an extreme point can have."""
    return min(order, int(np.sqrt(n_rows if is_complex else 2 * n_rows)) + 2)


class Search:
    def __init__(self, lagrangian: Lagrangian, settings: Settings) -> None:
        self.lagrangian, self.settings = lagrangian, settings
        self.form = form = lagrangian.structure.form
        self.size = form.rhs_size
        self.eigenvectors: Array | None = None
        self.eigen_steps, self.gap_scale_floor = _EIGEN_STEPS, 0.0
        factor = self._first_factor()
        lagrangian.penalty = 1 / self.size
        lagrangian.null_dual = np.zeros((lagrangian.null.shape[1], factor.shape[1]))
        self.local = lagrangian.at(lagrangian.manifold.retract(factor))

    def _first_factor(self) -> Array:
        form, lagrangian, start = self.form, self.lagrangian, self.settings.start
        block = lagrangian.manifold.size
        if start is not None and start.point.factor.any():
            lagrangian.dual = start.dual[lagrangian.structure.general]
            factor = start.point.factor / lagrangian.units[:, None]
            factor = np.pad(factor, [(0, 0), (0, max(block - factor.shape[1], 0))])
            # A zero row could never move, and has no nearest point on the manifold.
            noise = gaussian(self.settings.rng, factor.shape, form.is_complex)
            return factor + 1e-7 * np.abs(factor).max() * noise
        rank = block + 3 if block > 1 else starting_rank(form.order, form.n_rows, form.is_complex)
        factor = gaussian(self.settings.rng, (form.order, min(rank, form.order)), form.is_complex)
        return factor * np.sqrt(self.size) / np.linalg.norm(factor)

    @property
    def rank(self) -> int:
        return self.local.factor.shape[1]

    @property
    def trace(self) -> float:
        return max(inner(self.local.factor, self.local.factor), self.size)

    @property
    def gap_scale(self) -> float:
        objective = self.lagrangian.form.objective(self.local.values)
        return max(self.form.estimate_gap_scale(objective, self.size), self.gap_scale_floor)

    def deficit_for(self, error: float) -> float:
        """How negative an eigenvalue of the slack makes this error."""
        return error * min(self.gap_scale / self.trace, 1.0)

    def gradient_for(self, error: float) -> float:
        return self.deficit_for(error) * np.sqrt(self.trace)

    def primal_error(self) -> float:
        local = self.local
        # Besides violations, this counts multipliers that are not yet right for their rows.
        misses = (local.dual - self.lagrangian.dual) / self.lagrangian.penalty
        gain = abs(local.dual @ misses) + 2 * np.linalg.norm(local.null_dual) * np.linalg.norm(
            local.null_images
        )
        null_miss = np.linalg.norm(local.null_images) / np.sqrt(self.trace)
        return float(max(np.linalg.norm(misses) / self.size, gain / self.gap_scale, null_miss))

    def gradient_error(self) -> float:
        return np.sqrt(inner(self.local.gradient, self.local.gradient)) / self.gradient_for(1.0)

    def error_in_span(self) -> float:
        """From the least Ritz value of the slack on the factor's columns. It costs no product,
        and columns that are dying out point to the eigenvectors that matter."""
        factor = self.local.factor
        weights, axes = np.linalg.eigh(adjoint(factor) @ factor)
        whitening = axes[:, weights > 1e-11 * weights[-1]] / np.sqrt(
            weights[weights > 1e-11 * weights[-1]]
        )
        ritz = np.linalg.eigvalsh(
            adjoint(whitening) @ (adjoint(factor) @ self.local.gradient) @ whitening
        )
        return max(-ritz.min(initial=0.0), 0.0) / self.deficit_for(1.0)

    def dual_error(self) -> float:
        """From a few hundred Lanczos steps."""
        *_, bracket = islice(lanczos_brackets(self.local.slack, self.settings.rng), 13)
        return -bracket.estimate / self.deficit_for(1.0)

    def spare_rank(self) -> int:
        """How many more columns could be of use: none while one is on its way out."""
        weights = np.linalg.eigvalsh(adjoint(self.local.factor) @ self.local.factor)
        if weights[0] < _IN_USE * weights[-1]:
            return 0
        most = sufficient_rank(self.form.order, self.form.n_rows, self.form.is_complex)
        return max(most - self.rank, 0)

    def lowest_slack(
        self, precondition: Callable[[Array], Array] | None = None
    ) -> tuple[Array, Array]:
        """Ritz pairs of the slack, orthogonally to the null vectors and to the factor's main
        columns, whose eigenvalues of nearly zero would hold the eigensolver up."""
        local, height = self.local, self.lagrangian.cost_row_norms.mean() or 1.0
        weights, axes = np.linalg.eigh(adjoint(local.factor) @ local.factor)
        is_main = weights > _MAIN * weights[-1]
        known = local.factor @ (axes[:, is_main] / np.sqrt(weights[is_main]))
        if self.lagrangian.null.size:
            known = np.linalg.qr(np.hstack([known, self.lagrangian.null])).Q

        def apply(block: Array) -> Array:
            inside = adjoint(known) @ block
            image = local.apply_slack(block - known @ inside)
            return image + known @ (height * inside - adjoint(known) @ image)

        shape = (self.form.order,) * 2
        operator = LinearOperator(
            shape, lambda v: apply(v.reshape(-1, 1)), matmat=apply, dtype=local.factor.dtype
        )
        values, self.eigenvectors = lowest_eigenpairs(
            operator,
            max(_NEW_COLUMNS, local.factor.shape[1] // 5),
            self.settings.rng,
            start=self.eigenvectors,
            precondition=precondition,
            tol=self.deficit_for(0.01 * self.settings.tol),
            max_iter=self.eigen_steps,
        )
        return values, self.eigenvectors

    def look_harder(self) -> None:
        """After a refused claim, which shows that `lowest_slack` misses an eigenvector."""
        self.eigenvectors, self.eigen_steps = None, min(3 * self.eigen_steps, 30 * _EIGEN_STEPS)

    def change_rank(self, descents: Array) -> None:
        """Drop negligible columns, and add these directions of negative curvature."""
        lagrangian, factor = self.lagrangian, self.local.factor
        weights, axes = np.linalg.eigh(adjoint(factor) @ factor)
        kept = weights > _NEGLIGIBLE * weights[-1]
        kept[-max(lagrangian.manifold.size, 1) :] = True
        descents = descents[:, : self.form.order - kept.sum()]
        lagrangian.null_dual = np.pad(
            lagrangian.null_dual @ axes[:, kept], [(0, 0), (0, descents.shape[1])]
        )
        base = factor @ axes[:, kept]

        def widened(length: float) -> Local:
            return lagrangian.at(lagrangian.manifold.retract(np.hstack([base, length * descents])))

        self.local = widened(0.0)
        if descents.size:
            # Along new columns the Lagrangian is about −a·t² + b·t⁴.
            length, start = np.sqrt(self.trace / factor.shape[1]), self.local.value
            best = widened(length)
            for _ in range(12):
                length /= 3
                trial = widened(length)
                if best.value < start and trial.value >= best.value:
                    break
                best = trial
            self.local = best

    def candidate(self) -> Candidate:
        return self.local.candidate(self.deficit_for(self.settings.tol))
