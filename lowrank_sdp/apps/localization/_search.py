"""The multistart search for the global minimum, with local repair of each start."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from lowrank_sdp.apps.localization._fallback import (
    fit_precise_chain,
    is_chain_like,
    is_precise,
)
from lowrank_sdp.apps.localization._graph_cuts import find_narrow_cuts
from lowrank_sdp.apps.localization._initialization import generate_starts
from lowrank_sdp.apps.localization._network import Fit, Network, refine_fit
from lowrank_sdp.apps.localization._objective import (
    MIN_SEARCH_NOISE,
    RobustStressObjective,
    ScoredLayout,
)
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.stress import Stress, minimize_stress
from lowrank_sdp.progress import Progress

#: In a graph with more edges, or a dense one, a first start without folds is accepted.
_LARGE_EDGE_COUNT = 60_000
_MAX_EXTRA_STARTS, _MAX_EXTRA_STARTS_IF_LARGE = 9, 3
_MAX_REPAIR_ROUNDS = 12


def search_layout(
    network: Network, n_eigenvectors: int, rng: np.random.Generator, progress: Progress
) -> tuple[Fit, bool]:
    """The best fit found, and whether it is unconfirmed as the global minimum."""
    graph = network.graph
    fits: Iterator[Fit] = (
        _fit_initial_layout(network, x, rng) for x in generate_starts(network, n_eigenvectors, rng)
    )
    first = next(fits)
    if graph.n_nodes <= network.dimension + 1:
        return refine_fit(network, first), False
    objective = RobustStressObjective(network, first)
    best = _repair_until_stalled(objective, objective.minimize_from(first.points), rng, progress)
    is_chain = is_chain_like(network)
    if is_chain:
        rough_fit = objective.build_fit(best.points)
        if chain_fit := fit_precise_chain(network, rough_fit, rng):
            return chain_fit, False
        if not network.is_anchor.any() and is_precise(network, rough_fit):
            fits = islice(fits, 1)  # the neighborhood search that follows is more effective
    fit, is_confirmed = _search_locally(objective, best, fits, rng, progress)
    return fit, is_chain or not is_confirmed


def _search_locally(
    objective: RobustStressObjective,
    best: ScoredLayout,
    fits: Iterator[Fit],
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[Fit, bool]:
    """The best repaired start, and whether it needs no confirmation by further ones."""
    network, graph, is_confirmed = objective.network, objective.network.graph, True
    if not (best.is_unfolded and (graph.n_edges > _LARGE_EDGE_COUNT or graph.is_dense)):
        best, is_confirmed = _compare_starts(objective, best, fits, rng, progress)
        # A better layout gives a better noise estimate.
        objective = RobustStressObjective(network, objective.build_fit(best.points))
        best = objective.minimize_from(best.points)
        best = _repair_until_stalled(
            objective, best, rng, progress, _MAX_REPAIR_ROUNDS, 1 if is_confirmed else 3
        )
    for side in find_narrow_cuts(network, rng):
        trial = objective.try_reflection(best, side)
        if trial.compute_improvement(best) > objective.resolution:
            best = _repair_until_stalled(objective, trial, rng, progress)
    fit = refine_fit(network, objective.build_fit(best.points))
    if fit.noise.level < MIN_SEARCH_NOISE / 5:  # resolve flips below the previous noise floor
        objective = RobustStressObjective(network, fit, MIN_SEARCH_NOISE / 10)
        best = objective.minimize_from(fit.points)
        repaired = _repair_until_stalled(objective, best, rng, progress, _MAX_REPAIR_ROUNDS)
        if repaired.compute_improvement(best) > 1:
            fit = refine_fit(network, objective.build_fit(repaired.points))
    return fit, is_confirmed


def _compare_starts(
    objective: RobustStressObjective,
    best: ScoredLayout,
    fits: Iterator[Fit],
    rng: np.random.Generator,
    progress: Progress,
) -> tuple[ScoredLayout, bool]:
    """The best layout once further starts stop improving it, and whether two starts agreed."""
    is_large, tie_count = objective.network.graph.n_edges > _LARGE_EDGE_COUNT, 0
    max_start_count = _MAX_EXTRA_STARTS_IF_LARGE if is_large else _MAX_EXTRA_STARTS
    for start_index, fit in enumerate(islice(fits, max_start_count)):
        candidate = objective.minimize_from(fit.points)
        is_new_minimum = abs(candidate.compute_improvement(best)) > objective.resolution
        if is_new_minimum:
            candidate = _repair_until_stalled(objective, candidate, rng, progress)
        improvement = candidate.compute_improvement(best)
        if abs(improvement) < 3 * objective.resolution:
            tie_count += 1
        elif improvement > 0:
            tie_count = 0
        best = candidate if improvement > 0 else best
        if tie_count >= 2 or (best.is_unfolded and (is_large or tie_count or start_index >= 3)):
            break
    return best, tie_count > 0


def _repair_until_stalled(
    objective: RobustStressObjective,
    layout: ScoredLayout,
    rng: np.random.Generator,
    progress: Progress,
    max_rounds: int = 2,
    max_stalled_rounds: int = 1,
) -> ScoredLayout:
    """Repair until ``max_stalled_rounds`` consecutive rounds give no significant improvement."""
    stalled_rounds = 0
    for _ in range(max_rounds):
        trial = objective.repair_layout(layout, rng)
        improvement = trial.compute_improvement(layout)
        layout = trial if improvement > 0 else layout
        progress.advance(stress=layout.stress)
        stalled_rounds = 0 if improvement > objective.resolution else stalled_rounds + 1
        if stalled_rounds == max_stalled_rounds:
            break
    return layout


def _fit_initial_layout(network: Network, start: Array, rng: np.random.Generator) -> Fit:
    """Fit without a noise model: equal variances, and a loss scaled to the initial residuals."""
    graph = network.graph
    points = network.align_to_anchors(start + 1e-4 * rng.standard_normal(start.shape))
    residual = np.sqrt(graph.weight) * np.abs(graph.lengths(points) - graph.distance)
    stress = Stress(graph, graph.weight, 6 * max(float(np.median(residual)), MIN_SEARCH_NOISE))
    points = minimize_stress(
        stress, points, network.anchored_preconditioner, max_iter=50, tol=3e-3
    ).x
    return Fit.from_points(network, points)
