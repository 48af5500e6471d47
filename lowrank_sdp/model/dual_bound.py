"""The bound of weak duality: every feasible point has an objective of at least
b·y + ⟨S,X⟩ + s·x, where S and s are the dual slacks of the multipliers y.

If S + δ·diag(a) ≽ 0 for positive weights a, then ⟨S,X⟩ ≥ −δ·Σ aᵢ·Xᵢᵢ. The weights give each index
its own tolerance, so one eigenvalue bound tests all blocks, however different their sizes.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.dense import gaussian, principal_columns
from lowrank_sdp.linalg.eigenvalue_bounds import Bound, can_factorize, least_eigenvalue_bound
from lowrank_sdp.linalg.hermitian import scale_symmetrically
from lowrank_sdp.linalg.ky_fan import negative_sum_bound
from lowrank_sdp.model.diagonal_rows import Ceilings, trace_bound
from lowrank_sdp.model.error_scales import ROUNDING, ErrorScales, Scales
from lowrank_sdp.model.form import Form, Point
from lowrank_sdp.model.residuals import PrimalResiduals
from lowrank_sdp.model.solution import BoundKind
from lowrank_sdp.progress import Deadline

# An implied upper bound this many times the point's size is a big-M, and gives no useful bound.
_MAX_BOUND_RATIO = 1e3
_EPSILON = float(np.finfo(float).eps)
_PROBE_COUNT = 4
_SQUARED_ROUNDING = 1e-26
_FINE_GAP = 2e-9  # of the objective's terms; a gap that plain Lanczos steps cannot resolve
_RANGE_FRACTION = 1e-4  # of the largest eigenvalue of X


class DualBound(NamedTuple):
    multipliers: Array
    bound: float
    kind: BoundKind
    failure_probability: float
    residual: float
    infeasibility: float = 0.0  # of the slack, without scaling, where nothing bounds the variable
    dual_objective: float = 0.0  # the bound without the term for that infeasibility
    uses_units: bool = False  # as in `Scales`
    zero_level: float = 0.0  # below it, an objective is zero up to rounding


class _MatrixTerm(NamedTuple):
    loss: float  # an upper bound on −⟨S,X⟩
    is_proved: bool
    failure_probability: float
    residual: float = 0.0
    infeasibility: float = 0.0


def project_multipliers(form: Form, multipliers: Array) -> Array:
    """The multiplier of an inequality is at most zero."""
    return np.where(form.inequality, np.minimum(multipliers, 0.0), multipliers)


def compute_scalar_infeasibility(form: Form, scalar_slack: Array) -> Array:
    return np.where(form.free, np.abs(scalar_slack), np.maximum(-scalar_slack, 0.0))


def select_bound_kind(is_proved: bool, failure_probability: float) -> BoundKind:
    if not is_proved:
        return BoundKind.APPROXIMATE
    return BoundKind.PROBABILISTIC if failure_probability else BoundKind.PROVED


@dataclass(frozen=True)
class DualBounder:
    """Without ``require_finite_bound``, a bound that cannot show optimality may be left at −∞."""

    error_scales: ErrorScales
    point: Point
    primal: PrimalResiduals
    deadline: Deadline
    rng: np.random.Generator
    require_finite_bound: bool

    @property
    def form(self) -> Form:
        return self.error_scales.form

    def compute_bound(self, multipliers: Array) -> DualBound:
        form, primal, n = self.form, self.primal, self.form.order
        if not self.error_scales.scaling.cost_norm:
            return DualBound(np.zeros(form.n_rows), 0.0, BoundKind.PROVED, 0.0, 0.0)
        multipliers = project_multipliers(form, multipliers)
        slack, scalar_slack = form.slack(multipliers)
        scales = self.error_scales.compute_slack_scales(multipliers)
        infeasibility = compute_scalar_infeasibility(form, scalar_slack)
        scalar_loss, scalars_proved = self._bound_scalar_term(infeasibility, scales)
        rounding_error = _EPSILON * (
            primal.cost_terms + np.abs(multipliers) @ primal.scales.magnitudes
        )
        dual_objective = form.dual_objective(multipliers)
        bound = dual_objective - scalar_loss - rounding_error
        zero_level = self._compute_zero_level(slack, scalar_slack)
        allowed_gap = max(self._compute_allowed_gap(bound), zero_level)
        if form.below_identity:
            least = negative_sum_bound(slack, self.point.factor, allowed_gap, self.rng)
            term = _MatrixTerm(-least.value, True, least.failure_probability)
            dual_objective -= term.loss
        else:
            allowed_loss = allowed_gap - (primal.objective - bound)
            term = self._bound_matrix_term(slack, scales, allowed_gap, allowed_loss)
        # The slack of a free scalar has no margin to absorb its rounding error.
        uncertainties = np.maximum(infeasibility, form.free * _EPSILON * scales.magnitudes[n:])
        is_bounded = np.isfinite(self.error_scales.scaling.ceilings.limit[n:])
        scalar_residual = (infeasibility / scales.denominators[n:]).max(initial=0.0)
        return DualBound(
            multipliers=multipliers,
            bound=float(bound - term.loss),
            kind=select_bound_kind(term.is_proved and scalars_proved, term.failure_probability),
            failure_probability=term.failure_probability,
            residual=float(max(term.residual, scalar_residual)),
            infeasibility=float(uncertainties[~is_bounded].max(initial=term.infeasibility)),
            dual_objective=dual_objective,
            uses_units=scales.uses_units,
            zero_level=zero_level,
        )

    def _compute_allowed_gap(self, bound: float) -> float:
        primal, scales = self.primal, self.error_scales
        return scales.tol * scales.compute_gap_scale(primal.objective, bound, primal.objective_size)

    def _compute_zero_level(self, slack: MatrixLike, scalar_slack: Array) -> float:
        """The rounding error of ⟨S,X⟩, if the objective is no larger; otherwise zero.

        S takes the place of C here, so that a multiple of a constraint in C does not count.
        """
        form, primal = self.form, self.primal
        value = abs(primal.objective + form.offset)
        if value > ROUNDING * primal.objective_size:
            return 0.0
        probes = gaussian(np.random.default_rng(0), (form.order, _PROBE_COUNT))
        row_norms = np.linalg.norm(slack @ probes, axis=1) / np.sqrt(_PROBE_COUNT)
        terms = np.append(row_norms, np.abs(scalar_slack)) @ primal.variable_sizes
        # The rounding error of a residual enters a least-squares term squared.
        squared_data = np.sum(form.rhs[form.soft] ** 2 / form.softness[form.soft])
        terms += _SQUARED_ROUNDING / ROUNDING * squared_data
        level = ROUNDING * min(float(terms), primal.objective_size)
        # If the least cost is lost in that error, the objective is unknown rather than zero.
        allowed_cost_error = self.error_scales.tol * self.error_scales.least_gradient_norm
        if level > allowed_cost_error * primal.variable_sizes.sum():
            return 0.0
        return level if value <= level else 0.0

    def _bound_scalar_term(self, infeasibility: Array, scales: Scales) -> tuple[float, bool]:
        """An upper bound on −s·x, and whether the constraints prove it."""
        n = self.form.order
        sizes, limit = self.primal.variable_sizes[n:], self.error_scales.scaling.ceilings.limit[n:]
        is_bounded = limit <= _MAX_BOUND_RATIO * np.maximum(sizes, self.primal.scales.floor)
        # The slack of a free scalar can be no nearer to zero than rounding allows.
        is_proved = is_bounded | (infeasibility <= ROUNDING * scales.magnitudes[n:])
        return float(infeasibility @ np.where(is_bounded, limit, sizes)), bool(is_proved.all())

    def _bound_matrix_term(
        self, slack: MatrixLike, scales: Scales, allowed_gap: float, allowed_loss: float
    ) -> _MatrixTerm:
        form, tol = self.form, self.error_scales.tol
        if not form.order:
            return _MatrixTerm(0.0, True, 0.0)
        ceilings, is_bounded = self._bound_diagonal()
        denominators = scales.denominators[: form.order]
        # A bounded index is in the bound with its full weight, so its block's scale suffices.
        block_scales = np.maximum.reduceat(denominators, form.block_starts)[form.block_of_index]
        denominators = np.where(is_bounded, block_scales, denominators)
        group_count = np.count_nonzero(np.bincount(ceilings.row))
        weights = np.minimum(tol * denominators, allowed_gap / group_count / ceilings.limit)
        weighted_trace = trace_bound(ceilings._replace(limit=weights * ceilings.limit), slice(None))
        target = -0.9 * np.clip(allowed_loss / weighted_trace, 1e-6, 1.0)
        # Without a bound on the trace, only a slack that is semidefinite gives a proof.
        targets = np.array([target] if is_bounded.all() else [0.0, target])
        least = self._bound_weighted_eigenvalue(slack, weights, targets)
        shift = max(-least.value, 0.0)
        return _MatrixTerm(
            loss=shift * weighted_trace,
            is_proved=bool(is_bounded.all() or shift == 0),
            failure_probability=least.failure_probability,
            residual=shift * (weights / denominators).max(),
            infeasibility=(shift * weights[~is_bounded]).max(initial=0.0),
        )

    def _bound_diagonal(self) -> tuple[Ceilings, Array]:
        """Upper bounds on the diagonal of an optimal X, and the mask of those that are proved.

        Elsewhere the point's own entry takes the place of the bound, in a group of its own.
        """
        n, implied = self.form.order, self.error_scales.scaling.ceilings
        limit, row = np.maximum(implied.limit[:n], 1e-150), implied.row[:n]
        sizes = self.primal.variable_sizes[:n] + self.primal.scales.floor / n
        usage = np.bincount(row + 1, sizes / limit)[row + 1]
        is_bounded = (row >= 0) & (usage * _MAX_BOUND_RATIO >= 1)
        groups = np.where(is_bounded, row, self.form.n_rows + np.arange(n))
        return Ceilings(np.where(is_bounded, limit, sizes), groups), is_bounded

    def _bound_weighted_eigenvalue(
        self, slack: MatrixLike, weights: Array, targets: Array
    ) -> Bound:
        """A lower bound on the least eigenvalue of the pencil (S, diag(weights))."""
        unit, factor = weights.max(), self.point.factor
        if weights.min() < (1 - 1e-9) * unit:
            diagonal = np.sqrt(unit / weights)
            slack, factor = scale_symmetrically(slack, diagonal), factor / diagonal[:, None]
        accuracy = -unit * targets[-1]
        is_fine = accuracy * np.vdot(factor, factor).real < _FINE_GAP * self.primal.objective_size
        if is_fine and not self.deadline.expired and not can_factorize(slack, self.deadline):
            # Lanczos needs about 1/√accuracy steps, unless the range of X is split off first.
            columns, eigenvalues = principal_columns(factor)
            basis = columns[:, eigenvalues > _RANGE_FRACTION * eigenvalues.max(initial=0.0)]
            least = negative_sum_bound(slack, basis, accuracy, self.rng)
        else:
            least = least_eigenvalue_bound(
                slack, tuple(unit * targets), self.rng, self.deadline, self.require_finite_bound
            )
        return least._replace(value=least.value / unit)
