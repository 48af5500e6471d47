"""From a point that passes the residual tests to a verified one of low rank."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Literal, NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import adjoint
from lowrank_sdp.model.form import Form, Point, block_factors, compute_face_dimension, join_factors
from lowrank_sdp.model.solution import BoundKind
from lowrank_sdp.model.verifier import Assessment, KKTVerifier
from lowrank_sdp.rank_reduction.pipeline import (
    MIN_TRUNCATED_DIMENSION,
    purify,
    reduce_optimal_point,
)
from lowrank_sdp.rank_reduction.truncation import FeasibilityRestoration
from lowrank_sdp.solvers.engine import Candidate

RankPolicy = bool | Literal["auto"]

#: With at most this many constraints, ``"auto"`` always reaches the rank bound.
MAX_CHEAP_CONSTRAINT_COUNT = 300
# With more, it only removes eigenvalues whose removal leaves this residual, in a few steps.
_MAX_CHEAP_RESIDUAL, _MAX_CHEAP_STEPS = 1e-4, 2
# Eigenvalues below one of these fractions of the point's size may be a solver's residual error.
_TRUNCATION_LEVELS = np.array([1e-4, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10, 1e-11, 1e-14])
_CORRECTED_LEVELS = np.array([1e-5, 1e-8])
_MAX_CORRECTED_RESIDUAL, _MAX_CORRECTED_GAP_RATIO = 1e-3, 100
_EXACT_FIT_FRACTION = 1e-10  # of the size of the objective's terms
_MAX_DISTANCE_TESTS = 3  # for one point, since each costs a factorization
_RESTORED_FRACTION = 0.1  # of tol: the residual that rank reduction may add


class AssessedPoint(NamedTuple):
    point: Point
    assessment: Assessment


class _Spectrum(NamedTuple):
    factor: Array
    axes: Array
    eigenvalues: Array  # of factor·factorᴴ, descending

    @classmethod
    def of(cls, factor: Array) -> "_Spectrum":
        eigenvalues, axes = np.linalg.eigh(adjoint(factor) @ factor)
        largest = slice(-1, -1 - min(factor.shape), -1)
        return cls(factor, axes[:, largest], eigenvalues[largest])

    def truncate(self, threshold: float, below_identity: bool) -> Array:
        """Drop the eigenvalues up to ``threshold``. If X ≼ I, those as near to 1 become 1."""
        is_kept = self.eigenvalues > threshold
        if np.count_nonzero(is_kept) == self.factor.shape[1] and not below_identity:
            return self.factor
        eigenvalues = self.eigenvalues[is_kept]
        is_unit = below_identity & (eigenvalues > 1 - threshold)
        return self.factor @ (self.axes[:, is_kept] / np.sqrt(np.where(is_unit, eigenvalues, 1.0)))


def postsolve(verifier: KKTVerifier, start: AssessedPoint, policy: RankPolicy) -> AssessedPoint:
    """The result has had all of the verifier's tests. Its error may exceed ``tol``."""
    result = truncate_eigenvalues(verifier, start)
    form = verifier.form
    if policy is False or result.assessment.error > verifier.tol:
        return result
    if compute_face_dimension(form, result.point) <= form.n_rows:
        return result
    is_thorough = policy is True or form.n_rows <= MAX_CHEAP_CONSTRAINT_COUNT
    points = _generate_cheap_truncations(verifier, result)
    if is_thorough:
        points = _generate_reduced_points(verifier, start, result)
    # A verified point is worth more than a low rank.
    with suppress(MemoryError, np.linalg.LinAlgError):
        for point in points:
            primal = verifier.compute_primal_residuals(point)
            assessment = _update_bound(
                verifier, point, verifier.compute_kkt_error(primal, result.assessment.dual)
            )
            if assessment.error <= verifier.tol:
                reduced = truncate_eigenvalues(verifier, AssessedPoint(point, assessment))
                if reduced.assessment.error <= verifier.tol:
                    return reduced
    return result


def _generate_reduced_points(
    verifier: KKTVerifier, start: AssessedPoint, truncated: AssessedPoint
) -> Iterator[Point]:
    form, deadline = verifier.form, verifier.deadline

    def accept(point: Point, residual: float) -> bool:
        if residual > _RESTORED_FRACTION * verifier.tol:
            return False
        primal = verifier.compute_primal_residuals(point)
        return verifier.compute_kkt_error(primal, start.assessment.dual).error <= verifier.tol

    # The residual eigenvalues of the solver's point keep the Gauss-Newton system nonsingular.
    if compute_face_dimension(form, truncated.point) >= MIN_TRUNCATED_DIMENSION:
        yield reduce_optimal_point(form, start.point, accept, deadline)
    yield purify(form, truncated.point, form.n_rows, deadline)


def _generate_cheap_truncations(verifier: KKTVerifier, start: AssessedPoint) -> Iterator[Point]:
    if verifier.form.below_identity or verifier.deadline.expired:
        return
    restoration = FeasibilityRestoration(
        verifier.form, start.point, verifier.deadline, may_factorize=False
    )
    iterates = restoration.generate_iterates(restoration.truncate(verifier.form.n_rows))
    for point, residual in islice(iterates, 1 + _MAX_CHEAP_STEPS):
        if residual > _MAX_CHEAP_RESIDUAL:
            return
        yield point


def generate_corrected_candidates(
    verifier: KKTVerifier, start: AssessedPoint
) -> Iterator[Candidate]:
    """For a point that narrowly fails: Gauss-Newton corrections of it, which reduce the residual,
    and of its truncations, which reduce the gap too."""
    (primal, dual, gap, gap_scale, _), form = start.assessment, verifier.form
    multipliers, corrector = dual.multipliers, verifier.primal_distance
    if _is_exact_fit(verifier, start.assessment):
        # The squares become equalities, and y = 0 gives the bound 0, which no iterate reaches.
        scaling = replace(verifier.scaling, form=replace(form, softness=0 * form.softness))
        multipliers, corrector = 0 * multipliers, KKTVerifier(scaling, verifier.tol).primal_distance
    elif not max(gap, dual.residual) <= _MAX_CORRECTED_GAP_RATIO * verifier.tol:
        return
    if form.below_identity or not primal.residual <= _MAX_CORRECTED_RESIDUAL:
        return
    points = [start.point]
    if gap > verifier.tol / 2:
        points += _generate_truncated_points(form, start, _CORRECTED_LEVELS)
    for point in points:
        if not verifier.deadline.expired:
            corrected = corrector.correct_point(point, primal, gap_scale, verifier.deadline)
            yield Candidate(corrected, multipliers)


def _is_exact_fit(verifier: KKTVerifier, assessment: Assessment) -> bool:
    is_least_squares = verifier.form.soft.any() and not verifier.scaling.cost_norms.any()
    primal = assessment.primal
    return bool(
        is_least_squares and primal.objective <= _EXACT_FIT_FRACTION * primal.objective_size
    )


def truncate_eigenvalues(verifier: KKTVerifier, start: AssessedPoint) -> AssessedPoint:
    """Remove as many small eigenvalues as possible without changing the verdict."""
    allowed_error = max(start.assessment.error, verifier.tol)
    truncations = _generate_truncations(verifier, start, allowed_error)
    for truncated in islice(truncations, _MAX_DISTANCE_TESTS - 1):
        result = _complete_tests(verifier, truncated)
        if result.assessment.error <= allowed_error:
            return result
    return _complete_tests(verifier, start)


def _generate_truncations(
    verifier: KKTVerifier, start: AssessedPoint, allowed_error: float
) -> Iterator[AssessedPoint]:
    """Those that pass the residual tests, from the lowest rank up."""
    form, assessment = verifier.form, start.assessment
    allowed_residual = max(2 * assessment.primal.residual, verifier.tol / 2)
    # If the origin is feasible, the whole point may be residual error.
    origins = [] if form.violations(np.zeros(form.n_rows + 1)).any() else [form.origin()]
    for point in chain(origins, _generate_truncated_points(form, start, _TRUNCATION_LEVELS)):
        primal = verifier.compute_primal_residuals(point)
        result = verifier.compute_kkt_error(primal, assessment.dual)
        if primal.residual <= allowed_residual and result.error <= allowed_error:
            yield AssessedPoint(point, result)


def _generate_truncated_points(form: Form, start: AssessedPoint, levels: Array) -> Iterator[Point]:
    point = start.point
    spectra = [_Spectrum.of(factor) for factor in block_factors(form, point)]
    sizes = np.concatenate([np.abs(point.scalars), *(s.eigenvalues for s in spectra)])
    largest, least_scale = sizes.max(initial=0.0), start.assessment.primal.scales.floor
    # The largest variable may be the slack of a distant limit, so the least scale counts too.
    references = [largest, least_scale] if least_scale < 1e-3 * largest else [largest]
    thresholds = sorted(np.outer(references, levels).ravel(), reverse=True)
    for threshold in {int((sizes > value).sum()): value for value in thresholds}.values():
        factors = [spectrum.truncate(threshold, form.below_identity) for spectrum in spectra]
        yield Point(join_factors(factors), point.scalars * (np.abs(point.scalars) > threshold))


def _complete_tests(verifier: KKTVerifier, candidate: AssessedPoint) -> AssessedPoint:
    point, assessment = candidate
    if assessment.error > verifier.tol / 2:  # otherwise a truncation cannot change the verdict
        assessment = _update_bound(verifier, point, assessment)
    return AssessedPoint(point, verifier.test_distances(point, assessment))


def _update_bound(verifier: KKTVerifier, point: Point, assessment: Assessment) -> Assessment:
    """An approximate bound depends on the point, which has moved since it was computed."""
    if assessment.dual.kind != BoundKind.APPROXIMATE or assessment.error > verifier.tol:
        return assessment
    return verifier.compute_residuals(point, assessment.dual.multipliers, False)
