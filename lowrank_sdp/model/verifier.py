"""The verifier: the only code that awards a status. It works on equilibrated data.

docs/certificates.md defines the residuals and derives the bounds.
"""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.model.dual_bound import DualBound, DualBounder
from lowrank_sdp.model.dual_distance import compute_dual_distance
from lowrank_sdp.model.error_scales import ErrorScales
from lowrank_sdp.model.form import ZERO_OBJECTIVE_FRACTION, Point
from lowrank_sdp.model.primal_distance import PrimalDistanceTest
from lowrank_sdp.model.ray_verification import (
    Evidence,
    verify_farkas_certificate,
    verify_recession_direction,
)
from lowrank_sdp.model.residuals import PrimalResiduals, compute_primal_residuals
from lowrank_sdp.model.scaling import Scaling
from lowrank_sdp.progress import Deadline


class Assessment(NamedTuple):
    primal: PrimalResiduals
    dual: DualBound
    gap: float
    gap_scale: float
    error: float  # the largest of the tests made so far, to compare with tol


class KKTVerifier:
    """A point is optimal if the error of `assess_point` is at most ``tol``.

    ``is_strict`` disallows errors that are small only in the user's own units.
    """

    def __init__(
        self,
        scaling: Scaling,
        tol: float,
        deadline: Deadline | None = None,
        is_strict: bool = False,
    ) -> None:
        self.scaling, self.form, self.tol = scaling, scaling.form, tol
        self.deadline = deadline or Deadline()
        self.error_scales = ErrorScales(scaling, tol, is_strict)
        self.primal_distance = PrimalDistanceTest(self.error_scales)
        # A separate stream keeps the start of a randomized bound independent of the solvers.
        self._rng = np.random.default_rng([1, 2, 3])

    def assess_point(self, point: Point, multipliers: Array) -> Assessment:
        """All tests: the residuals and the gap, then the distances to the feasible sets."""
        return self.test_distances(point, self.compute_residuals(point, multipliers))

    def compute_residuals(
        self, point: Point, multipliers: Array, require_finite_bound: bool = True
    ) -> Assessment:
        """Without ``require_finite_bound``, a bound that cannot show optimality may be −∞."""
        primal = self.compute_primal_residuals(point)
        bounder = DualBounder(
            self.error_scales, point, primal, self.deadline, self._rng, require_finite_bound
        )
        return self.compute_kkt_error(primal, bounder.compute_bound(multipliers))

    def compute_primal_residuals(self, point: Point) -> PrimalResiduals:
        return compute_primal_residuals(self.error_scales, point)

    def compute_kkt_error(self, primal: PrimalResiduals, dual: DualBound) -> Assessment:
        scale = self.error_scales.compute_gap_scale(
            primal.objective, dual.bound, primal.objective_size
        )
        scale = max(scale, dual.zero_level / self.tol)
        gap = abs(primal.objective - dual.bound) / scale
        # To first order, the violations lower the objective by the sum of these terms. Without an
        # interior point the terms are large and cancel, so their norm must be small too.
        gains = dual.multipliers * primal.violations
        gain = max(abs(gains.sum()), np.linalg.norm(gains)) / scale
        dual_gap = abs(primal.objective - dual.dual_objective) / scale
        error = float(np.max([primal.residual, dual.residual, gap, gain, dual_gap]))
        return Assessment(primal, dual, gap, scale, np.inf if np.isnan(error) else error)

    def test_distances(self, point: Point, assessment: Assessment) -> Assessment:
        """Adds the tests that cost a factorization, if the others have passed."""
        primal, dual, _, scale, error = assessment
        if error > self.tol:
            return assessment
        multipliers = dual.multipliers if self.scaling.cost_norm else None
        distance = self.primal_distance.compute_error(point, primal, multipliers, scale)
        if distance <= self.tol:
            dual_scale = max(scale, min(primal.objective_size, self.form.objective_unit))
            distance = compute_dual_distance(self.error_scales, primal, dual, dual_scale)
        return assessment._replace(error=np.inf if np.isnan(distance) else max(error, distance))

    def uses_user_units(self, assessment: Assessment) -> bool:
        """Whether a strict verifier could reject the point."""
        primal, dual = assessment.primal, assessment.dual
        value = min(abs(primal.objective), abs(primal.objective + self.form.offset))
        is_small = value < ZERO_OBJECTIVE_FRACTION * primal.objective_size
        return primal.scales.uses_units or dual.uses_units or is_small

    def is_feasible(self, point: Point, primal: PrimalResiduals) -> bool:
        if not primal.residual <= self.tol:
            return False
        return self.primal_distance.compute_error(point, primal, None, 1.0) <= self.tol

    def verify_farkas_certificate(self, multipliers: Array) -> Evidence | None:
        return verify_farkas_certificate(self.scaling, multipliers, self._rng, self.deadline)

    def verify_recession_direction(self, ray: Point) -> Evidence | None:
        return verify_recession_direction(self.scaling, ray)
