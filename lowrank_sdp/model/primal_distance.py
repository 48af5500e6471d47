"""A test that a point with a small residual is near a feasible point of the same objective.

With nearly parallel constraints, or no interior point, a residual of 1e-9 can hide an error of
order one. So the point is corrected until it is feasible up to rounding, and the objective is
compared. Where that would cost too much, only the distance to the affine set is tested.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.linalg.factorization import Solver, factorization_seconds, factorize
from lowrank_sdp.model.error_scales import MAX_RESIDUAL_TIMES_SIZE, ROUNDING, ErrorScales
from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.model.gauss_newton import GaussNewton, SlackForm
from lowrank_sdp.model.residuals import PrimalResiduals, compute_variable_sizes
from lowrank_sdp.model.terms import DenseTerms
from lowrank_sdp.progress import Deadline

# Limits on the estimated time of one Gauss-Newton step: for any point, and for one that is
# suspiciously large. They are functions of the data, so the verdict is reproducible.
_MAX_SECONDS, _MAX_SECONDS_IF_DIVERGING = 0.02, 10.0
_MAX_CORRECTION_STEPS = 7
# The Gram matrix may take this many products, and this many more for each sparse coefficient.
_MAX_GRAM_PRODUCTS, _MAX_PRODUCTS_PER_ENTRY = 1e6, 20
_MAX_SECONDS_PER_ENTRY = 1e-6
_BLAS_SPEEDUP = 2000  # dense products count less, also because solving such a problem costs more
_PADDING_FRACTION = 0.1  # of the relative residual
_FEASIBLE_RESIDUAL = 1e-12
_PERTURBATION, _PERTURBATION_COUNT = 2e-12, 2
_MARGIN = 5.0  # a least-norm correction is not the cheapest, so its cost may exceed tol


@dataclass(frozen=True)
class PrimalDistanceTest:
    error_scales: ErrorScales

    @property
    def form(self) -> Form:
        return self.error_scales.form

    @cached_property
    def is_step_cheap(self) -> bool:
        return self._slack_form.estimate_factorization_seconds(_MAX_SECONDS) < np.inf

    def compute_error(
        self, point: Point, primal: PrimalResiduals, multipliers: Array | None, gap_scale: float
    ) -> float:
        """An error to compare with tol. Without ``multipliers``, only feasibility is tested."""
        scales = primal.scales.floored_magnitudes
        is_diverging = self._is_diverging(primal)
        is_feasible = (np.abs(primal.violations) <= _FEASIBLE_RESIDUAL * scales).all()
        if self._is_separable or (is_feasible and not is_diverging):
            return 0.0
        if not (is_diverging or self.is_step_cheap):
            return 0.0 if self._is_near_affine_set(primal, scales) else np.inf
        if self._slack_form.estimate_factorization_seconds(_MAX_SECONDS_IF_DIVERGING) == np.inf:
            return np.inf
        metric = self._build_metric(primal, scales, np.inf if multipliers is None else gap_scale)
        start = self._pad_point(point, primal, scales, metric)
        if (feasible := self._restore_feasibility(start, primal, scales, metric)) is None:
            return np.inf
        if is_diverging and not self._has_feasible_margin(start, scales, metric):
            return np.inf
        if multipliers is None:
            return 0.0
        # The padding raises the Lagrangian, which is not an error of the point.
        padding = self.form.values(self._slack_form.remove_slacks(start)) - primal.values
        objective = self.form.objective(self.form.values(feasible))
        increase = objective - primal.objective - padding @ np.append(-multipliers, 1.0)
        return float(increase) / gap_scale / _MARGIN

    def correct_point(
        self, point: Point, primal: PrimalResiduals, gap_scale: float, deadline: Deadline
    ) -> Point:
        """``point`` after the Gauss-Newton steps that reduce its residual, if affordable."""
        time_limit = min(_MAX_SECONDS_IF_DIVERGING, deadline.remaining)
        if self._slack_form.estimate_factorization_seconds(time_limit) == np.inf:
            return point
        scales = primal.scales.floored_magnitudes
        metric = self._build_metric(primal, scales, gap_scale)
        start = self._append_slacks(point, primal)
        for corrected, residual in islice(
            self._generate_iterates(start, scales, metric), _MAX_CORRECTION_STEPS
        ):
            point = corrected
            if residual <= ROUNDING or deadline.expired:
                break
        return point

    def _append_slacks(self, point: Point, primal: PrimalResiduals) -> Point:
        hard_values = primal.values[np.append(~self.form.soft, True)]
        return self._slack_form.append_slacks(point, hard_values)

    def _generate_iterates(
        self, start: Point, scales: Array, metric: Point, relative_shift: Array | float = 0.0
    ) -> Iterator[tuple[Point, float]]:
        hard_scales = scales[~self.form.soft]
        target = self._slack_form.form.rhs + relative_shift * hard_scales
        return GaussNewton(self._slack_form, target, hard_scales, metric).generate_iterates(start)

    def _has_feasible_margin(self, start: Point, scales: Array, metric: Point) -> bool:
        """Whether the right-hand sides can move by a little more than rounding error, both ways.
        They cannot if the point is large only because it approaches a problem with no solution."""
        rng = np.random.default_rng(0)
        for direction in rng.standard_normal((_PERTURBATION_COUNT, self._slack_form.form.n_rows)):
            for shift in (_PERTURBATION * direction, -_PERTURBATION * direction):
                iterates = self._generate_iterates(start, scales, metric, shift)
                if not any(residual <= _PERTURBATION / 20 for _, residual in iterates):
                    return False
        return True

    def _is_diverging(self, primal: PrimalResiduals) -> bool:
        data_norm = np.linalg.norm(self.form.rhs)
        if not data_norm or self.form.below_identity:
            return False
        rounding_errors = np.finfo(float).eps * primal.scales.magnitudes
        residual = (
            np.linalg.norm(np.maximum(np.abs(primal.violations), rounding_errors)) / data_norm
        )
        size = np.linalg.norm(primal.variable_sizes) / data_norm
        return bool(residual * size > MAX_RESIDUAL_TIMES_SIZE)

    @cached_property
    def _slack_form(self) -> SlackForm:
        hard_rows = np.flatnonzero(~self.form.soft)
        return SlackForm(self.form.take_rows(hard_rows) if self.form.soft.any() else self.form)

    @cached_property
    def _is_separable(self) -> bool:
        """Whether each constraint has diagonal entries of its own, which a rescaling corrects."""
        form = self.form
        row, i, j, _ = form.matrices.entries.select(form.matrices.entries.row < form.n_rows)
        has_terms = any((terms.rows < form.n_rows).any() for terms in form.matrices.terms)
        if has_terms or len(form.free) or (i != j).any():
            return False
        return bool(np.bincount(i).max(initial=0) <= 1 and (form.rhs[row] != 0).all())

    def _build_metric(self, primal: PrimalResiduals, scales: Array, gap_scale: float) -> Point:
        """The diagonal of X and the scalars, with slacks. A variable that vanishes gets the least
        scale of the constraints, or less if it would then cost more than the objective."""
        form, n = self.form, self.form.order
        costs = np.maximum(self.error_scales.scaling.cost_norms, 1e-100)
        floors = np.minimum(primal.scales.floor, gap_scale / costs)
        sizes = np.append(np.maximum(primal.variable_sizes, floors), scales[form.inequality])
        factor, index = np.zeros((n, max(form.block_sizes, default=0))), np.arange(n)
        factor[index, index - form.block_starts[form.block_of_index]] = np.sqrt(sizes[:n])
        return Point(factor, sizes[n:])

    def _pad_point(
        self, point: Point, primal: PrimalResiduals, scales: Array, metric: Point
    ) -> Point:
        """X + ε·diag(X), since a zero eigenvalue could not grow under Gauss-Newton steps."""
        padding = _PADDING_FRACTION * np.abs(primal.violations / scales).max()
        scalars = self._append_slacks(point, primal).scalars
        padded = np.where(
            self._slack_form.free, scalars, np.abs(scalars) + padding * metric.scalars
        )
        return Point(np.hstack([point.factor, np.sqrt(padding) * metric.factor]), padded)

    def _restore_feasibility(
        self, start: Point, primal: PrimalResiduals, scales: Array, metric: Point
    ) -> Point | None:
        """A point that is feasible up to rounding; None if Gauss-Newton finds none nearby."""
        for point, residual in self._generate_iterates(start, scales, metric):
            if residual <= _FEASIBLE_RESIDUAL:
                size_change = compute_variable_sizes(point) - primal.variable_sizes
                limits = np.maximum(primal.variable_sizes, primal.scales.floor)
                return point if (np.abs(size_change) <= limits).all() else None
        return None

    def _is_near_affine_set(self, primal: PrimalResiduals, scales: Array) -> bool:
        """For a problem too large for Gauss-Newton steps: the test ignores the cone."""
        size = np.linalg.norm(primal.variable_sizes)
        if self._equality_gram is None:
            return True
        rows, gram, solver = self._equality_gram
        violations = primal.violations[rows]
        weights = solver(violations)
        weights += solver(violations - gram @ weights)
        # What remains lies along a near dependency of the constraints.
        is_solved = (np.abs(violations - gram @ weights) <= ROUNDING * scales[rows]).all()
        return bool(is_solved and weights @ violations <= self.error_scales.tol * size**2)

    @cached_property
    def _equality_gram(self) -> tuple[Array, Sparse, Solver] | None:
        """The equalities held as entries or arrays, their Gram matrix and its factorization."""
        form = self.form
        is_included = np.append(form.equality, False)
        for terms in form.matrices.terms:
            is_included[terms.rows] &= isinstance(terms, DenseTerms)
        rows = np.flatnonzero(is_included)
        if len(rows) < 2 or (gram := _compute_gram(form, rows)) is None:
            return None
        entry_count = len(form.matrices.entries.row) + form.linear.nnz
        if factorization_seconds(gram) > _MAX_SECONDS + _MAX_SECONDS_PER_ENTRY * entry_count:
            return None
        solvers = (factorize(gram, shift) for shift in (1e-15, 1e-13, 1e-11))
        return (rows, gram, solver) if (solver := next(filter(None, solvers), None)) else None


def _compute_gram(form: Form, rows: Array) -> Sparse | None:
    """The inner products of these constraints; None if that takes too many operations."""
    stack, linear = form.matrices.take(rows), form.linear[rows]
    by_position = sp.vstack([stack.pattern.by_position, linear.T], format="csr")
    dense_terms = [terms for terms in stack.terms if isinstance(terms, DenseTerms)]
    product_count = np.square(np.diff(by_position.indptr), dtype=float).sum()
    product_count += (
        sum(len(terms.rows) * terms.matrices.size for terms in dense_terms) / _BLAS_SPEEDUP
    )
    if product_count > _MAX_GRAM_PRODUCTS + _MAX_PRODUCTS_PER_ENTRY * by_position.nnz:
        return None
    gram = (by_position.T @ by_position.conj()).real
    for terms in dense_terms:
        order, count = terms.span.stop - terms.span.start, len(terms.rows)
        flat = terms.matrices.reshape(count, -1)
        row, i, j, value = stack.within(terms.span).entries
        entries = sp.csr_array((value, (row, i * order + j)), (len(rows), order**2))
        selection = sp.eye_array(len(rows), format="csr")[terms.rows]
        products = (entries @ flat.conj().T).real + selection.T @ (flat @ flat.conj().T).real / 2
        half = sp.csr_array(products) @ selection
        gram = gram + half + half.T
    return sp.csr_array(gram)
