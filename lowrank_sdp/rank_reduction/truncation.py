"""Rank reduction in one step: truncate to the rank bound, then restore the constraints.

Let X = G·Gᴴ. Each truncated block stays of the form G·Y, so it remains in the face of X, on which
the objective is constant if X is optimal. A factor that meets the bound usually has many more
entries than there are constraints, and Gauss-Newton steps then converge in a few iterations.
Nothing depends on that: the caller verifies the result.
"""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import gaussian, principal_columns
from lowrank_sdp.model.error_scales import compute_magnitudes
from lowrank_sdp.model.form import Form, Point, block_factors, join_factors
from lowrank_sdp.model.gauss_newton import (
    GaussNewton,
    Linearization,
    SlackForm,
    solve_by_factorization,
)
from lowrank_sdp.model.residuals import compute_variable_sizes
from lowrank_sdp.model.units import Magnitudes
from lowrank_sdp.progress import Deadline

_MAX_CG_ITERATIONS, _MAX_CHEAP_CG_ITERATIONS = 500, 30
_MAX_FACTORIZATION_SECONDS = 30.0  # estimated
_CG_TOLERANCE = 0.03


class FeasibilityRestoration:
    """Truncates ``reference``, and moves the result within the face of ``reference`` until the
    constraints and the least-squares terms have their old values."""

    def __init__(
        self, form: Form, reference: Point, deadline: Deadline, may_factorize: bool = True
    ) -> None:
        self.form, self.slack_form, self.deadline = form, SlackForm(form), deadline
        self.spectra = [principal_columns(factor) for factor in block_factors(form, reference)]
        self.reference = self.slack_form.append_slacks(reference, form.values(reference))
        squares = Magnitudes.compute_squares(form)
        terms = np.sqrt(squares.row_sums(compute_variable_sizes(reference)))[:-1]
        self.scales = np.maximum(*compute_magnitudes(np.abs(form.rhs), terms))
        target = self.slack_form.compute_values(self.reference)
        self.newton = GaussNewton(self.slack_form, target, self.scales, self.reference, self._solve)
        self.may_factorize, self.use_factorization = may_factorize, False

    def list_truncations(self, dimension: int) -> list[Point]:
        """The plain truncation suits a decaying spectrum, and the mixed one a flat spectrum."""
        starts = [self.truncate(dimension), self.truncate(dimension, np.random.default_rng(0))]
        return sorted(
            starts, key=lambda start: self.newton.evaluate(self._append_slacks(start)).error
        )

    def truncate(self, dimension: int, rng: np.random.Generator | None = None) -> Point:
        """Keep the eigenvalues and scalars of most weight per dimension of the face.

        With ``rng``, the dropped columns are mixed into the others, which keeps X on average.
        """
        form, scalars = self.form, self.slack_form.remove_slacks(self.reference).scalars
        # The k-th eigenvalue of a block adds k real dimensions, or 2k − 1 if complex.
        ranks = [np.arange(1, len(eigenvalues) + 1) for _, eigenvalues in self.spectra]
        costs = [2 * rank - 1 if form.is_complex else rank for rank in ranks]
        all_costs = np.concatenate([np.ones(len(scalars)), *costs])
        weights = np.where(form.free & (scalars != 0), np.inf, np.abs(scalars))
        weights = np.concatenate([weights, *(eigenvalues for _, eigenvalues in self.spectra)])
        ordering = np.argsort(-weights / all_costs, kind="stable")
        is_kept = np.zeros(len(weights), bool)
        is_kept[ordering[all_costs[ordering].cumsum() <= dimension]] = True
        scalar_mask, *masks = np.split(is_kept, np.cumsum([len(scalars), *map(len, ranks)])[:-1])
        factors = [
            _truncate_columns(columns, mask, rng)
            for (columns, _), mask in zip(self.spectra, masks, strict=True)
        ]
        return Point(join_factors(factors), scalars * scalar_mask)

    def generate_iterates(self, start: Point) -> Iterator[tuple[Point, float]]:
        """``start``, then each iterate, with its largest relative residual."""
        iterates = self.newton.generate_iterates(self._append_slacks(start))
        return takewhile(lambda _: not self.deadline.expired, iterates)

    def _append_slacks(self, point: Point) -> Point:
        slacks = self.reference.scalars[len(point.scalars) :]
        return Point(point.factor, np.append(point.scalars, slacks))

    def _solve(self, linearization: Linearization, residual: Array) -> Array:
        """By conjugate gradients, until they have once cost more than a factorization."""
        if not self.may_factorize:
            return self._solve_by_cg(linearization, residual, _MAX_CHEAP_CG_ITERATIONS)[0]
        if not self.use_factorization:
            time_limit = min(self.deadline.remaining, _MAX_FACTORIZATION_SECONDS)
            seconds = self.slack_form.estimate_factorization_seconds(time_limit)
            equal_cost_count = seconds / linearization.estimate_product_seconds()
            iteration_count = int(min(equal_cost_count / 2, _MAX_CG_ITERATIONS))
            weights, is_converged = self._solve_by_cg(linearization, residual, iteration_count)
            if is_converged or seconds == np.inf:
                return weights
            self.use_factorization = True
        return solve_by_factorization(linearization, residual)

    def _solve_by_cg(
        self, linearization: Linearization, residual: Array, iteration_count: int
    ) -> tuple[Array, bool]:
        def apply_scaled(weights: Array) -> Array:
            if self.deadline.expired:
                raise TimeoutError
            return linearization.apply_normal_matrix(weights / self.scales) / self.scales

        if iteration_count < 10:
            return 0 * residual, False
        operator = LinearOperator((len(residual),) * 2, apply_scaled, dtype=float)
        try:
            with np.errstate(all="ignore"):  # the line search rejects a breakdown
                weights, failure = cg(
                    operator, residual / self.scales, rtol=_CG_TOLERANCE, maxiter=iteration_count
                )
        except TimeoutError:
            return 0 * residual, True
        return np.nan_to_num(weights / self.scales), not failure


def _truncate_columns(columns: Array, is_kept: Array, rng: np.random.Generator | None) -> Array:
    kept, dropped = columns[:, is_kept], columns[:, ~is_kept]
    if rng is None or not kept.size:
        return kept
    mixing = gaussian(rng, (dropped.shape[1], kept.shape[1]), np.iscomplexobj(columns))
    return kept + dropped @ mixing / np.sqrt(kept.shape[1])
