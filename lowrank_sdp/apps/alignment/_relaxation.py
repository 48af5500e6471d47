"""``method="sdp"``: local search, then certificates of increasing cost, then the full SDP."""

import math
from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.alignment._certificates import CERTIFICATE_TOL, AlignedPairs, LowRankSearch
from lowrank_sdp.apps.alignment._context import FitContext
from lowrank_sdp.apps.alignment._fourier import ShiftGrid, compute_phase_factors
from lowrank_sdp.apps.alignment._local_search import LocalSearch
from lowrank_sdp.apps.alignment._splitting import SplittingSolver, estimate_splitting_bytes
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import inner

MEMORY_LIMIT = 2**31
_MAX_PAIRWISE_COST = 2**28  # of N²·L; a larger pass over the pairs takes seconds
_TRIAL_ROWS = 100  # a gap on this many rows does not close with more rows
_MAX_TRIAL_COST, _TRIAL_STARTS = 2**19, 12  # the cost is N²·L
_MAX_TRIAL_GAP, _NEARLY_TIGHT_GAP = 1e-3, 1e-2
_MAX_ITER = 5000
_ROUNDING_ERROR = 1e-12  # relative, of a bound summed over all pairs
_CHECK_INTERVAL, _ROUNDING_INTERVAL = 5, 40


class RelaxationResult(NamedTuple):
    """``gap`` is the bound minus the objective. ``distance`` is NaN if the SDP was not solved."""

    shifts: Array
    gap: float
    certified: bool
    distance: float
    converged: bool
    n_iter: int = 0


def solve_relaxation(spectra: Array, grid: ShiftGrid, context: FitContext) -> RelaxationResult:
    row_count, length = len(spectra), grid.length
    if grid.size == 1:
        return RelaxationResult(np.zeros(row_count, int), 0.0, True, 0.0, True)
    fits_in_memory = estimate_splitting_bytes(row_count, length) <= MEMORY_LIMIT
    if not fits_in_memory:
        _require_certifiable_sample(spectra, grid, context)
    local_search = LocalSearch(spectra, grid, context)
    pairs = AlignedPairs(spectra, grid, local_search.search_shifts())
    bound = _compute_certificate_bound(pairs, context)
    gap_tol = CERTIFICATE_TOL if row_count <= _TRIAL_ROWS else context.tol
    if bound <= (1 + gap_tol) * pairs.objective:
        return _build_result(pairs, bound, distance=0.0, converged=True)
    if row_count**2 * length > _MAX_PAIRWISE_COST and not context.expired:
        raise _make_size_error(row_count, length)
    if not fits_in_memory or context.expired:
        return _build_result(pairs, bound, distance=np.nan, converged=False)
    return _solve_full_relaxation(pairs, bound, local_search, context)


def _build_result(
    pairs: AlignedPairs, bound: float, distance: float, converged: bool
) -> RelaxationResult:
    certified = bool(bound - pairs.objective <= CERTIFICATE_TOL * pairs.objective)
    energy = inner(pairs.aligned, pairs.aligned)
    gap = bound + _ROUNDING_ERROR * (abs(bound) + energy) - pairs.objective
    if gap < 0:
        raise ArithmeticError(
            f"The dual bound {bound!r} is invalid: shifts attain the objective {pairs.objective!r}."
        )
    return RelaxationResult(pairs.shifts, gap, certified, 0.0 if certified else distance, converged)


def _compute_certificate_bound(pairs: AlignedPairs, context: FitContext) -> float:
    tight_bound, bound = (1 + CERTIFICATE_TOL) * pairs.objective, pairs.compute_closed_form_bound()
    if bound <= tight_bound or pairs.row_count**2 * pairs.grid.length > _MAX_PAIRWISE_COST:
        return bound
    if not context.expired:
        bound = min(bound, pairs.compute_bound())
    return bound if bound <= tight_bound else min(bound, LowRankSearch(pairs, context).run().bound)


def _require_certifiable_sample(spectra: Array, grid: ShiftGrid, context: FitContext) -> None:
    """Raise early if a sample of the rows shows that the full relaxation would be required."""
    size = min(_TRIAL_ROWS, len(spectra) // 4 + 2, math.isqrt(_MAX_TRIAL_COST // grid.length) + 3)
    sample = spectra[context.sample_indices(len(spectra), size)]
    shifts = LocalSearch(sample, grid, context).search_shifts(_TRIAL_STARTS)
    pairs = AlignedPairs(sample, grid, shifts)
    bound = _compute_certificate_bound(pairs, context._replace(max_iter=None))
    if bound > (1 + max(context.tol, _MAX_TRIAL_GAP)) * pairs.objective and not context.expired:
        raise _make_size_error(len(spectra), grid.length)


def _make_size_error(row_count: int, length: int) -> ValueError:
    max_row_count = int(np.sqrt(MEMORY_LIMIT / estimate_splitting_bytes(1, length)))
    return ValueError(
        f"The SDP for {row_count} rows of length {length} is too large: it needs "
        f"{estimate_splitting_bytes(row_count, length) / 2**30:.3g} GB of memory, the limit is "
        f"{MEMORY_LIMIT / 2**30:g} GB, and the rows are too noisy for the cheaper certificates. "
        f'Use method="auto", or at most {max_row_count} rows.'
    )


def _solve_full_relaxation(
    pairs: AlignedPairs, bound: float, local_search: LocalSearch, context: FitContext
) -> RelaxationResult:
    shifts, objective, max_iter = pairs.shifts, pairs.objective, context.max_iter or _MAX_ITER
    nearly_tight = bound < (1 + _NEARLY_TIGHT_GAP) * objective
    splitting = SplittingSolver(pairs, context.tol, nearly_tight)
    for n_iter in range(1, max_iter + 1):
        splitting.step()
        is_last = n_iter == max_iter or context.expired
        if n_iter % _CHECK_INTERVAL and not is_last:
            continue
        dual = splitting.compute_dual()
        bound = min(bound, dual.bound)
        estimated_gap = abs(dual.bound - splitting.estimate_objective())
        gap = min(dual.bound - objective, estimated_gap) / bound
        context.progress.advance(_CHECK_INTERVAL, gap=gap)
        is_last |= gap <= context.tol / 2  # a margin, because the gap is an estimate
        if is_last or n_iter % _ROUNDING_INTERVAL == 0:
            candidates = splitting.round_distributions(16 if is_last else 3)
            rounded = map(local_search.polish_shifts, candidates)
            shifts = max([shifts, *rounded], key=local_search.compute_objective)
            objective = local_search.compute_objective(shifts)
        if is_last:
            break
    final_pairs = AlignedPairs(local_search.spectra, pairs.grid, shifts)
    if bound <= (1 + 10 * context.tol) * objective:  # the shifts may be optimal
        phase_factors = compute_phase_factors(pairs.shifts - shifts, pairs.grid.length)
        start = phase_factors.T[:, :, None] * dual.factors
        bound = min(bound, LowRankSearch(final_pairs, context).run(start).bound)
    distance = splitting.compute_integrality_distance(shifts)
    result = _build_result(final_pairs, bound, distance, gap <= context.tol)
    return result._replace(n_iter=n_iter, converged=result.converged or result.certified)
