"""Slower starts for precise readings whose mirror choices local search does not resolve.

Chains such as protein backbones have a local minimum for every combination of mirrored segments.
"""

import numpy as np

from lowrank_sdp.apps.localization._diagnostics import find_misfit_nodes
from lowrank_sdp.apps.localization._neighborhood_search import (
    CutoffObjective,
    search_neighborhoods,
    weight_by_noise,
)
from lowrank_sdp.apps.localization._network import (
    MIN_NOISE,
    MIN_REDUNDANCY,
    Fit,
    Network,
    estimate_noise,
    refine_fit,
)
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.buildup import build_up_layout
from lowrank_sdp.graphs.ordering import count_mirror_choices
from lowrank_sdp.graphs.unreduced_sdp import solve_unreduced_sdp
from lowrank_sdp.progress import Progress

#: Above this noise level, in typical edges, trilateration is too imprecise for a build-up.
_MAX_NOISE = 0.035
#: Below this one, as for rounded exact distances, a single build-up resolves the mirror choices.
_NEARLY_EXACT_NOISE = 1e-3
#: The build-up takes time quadratic in the nodes.
_MAX_BUILD_UP_NODES, _MAX_BUILD_UP_EDGES = 10_000, 150_000
#: The SDP takes time cubic in the edges, and noise raises the rank of its solution.
_MAX_SDP_EDGES, _MAX_NOISY_SDP_EDGES = 3500, 1500
#: In a chain, more than this fraction of the nodes has a mirror choice.
_MIN_MIRROR_FRACTION = 0.05


def is_chain_like(network: Network) -> bool:
    """Local search resolves mirror choices on a line or in the plane, but seldom in space."""
    graph = network.graph
    if network.dimension < 3 or not _supports_build_up(network):
        return False
    return count_mirror_choices(graph, network.dimension) > _MIN_MIRROR_FRACTION * graph.n_nodes


def _supports_build_up(network: Network) -> bool:
    """A build-up ignores anchors, so it needs most edges to join other nodes."""
    graph, is_anchor = network.graph, network.is_anchor
    is_small = graph.n_nodes <= _MAX_BUILD_UP_NODES and graph.n_edges <= _MAX_BUILD_UP_EDGES
    if not is_small or graph.is_dense or network.redundancy < MIN_REDUNDANCY:
        return False
    return bool(np.mean(is_anchor[graph.i] | is_anchor[graph.j]) < 0.5)


def is_precise(network: Network, rough_fit: Fit) -> bool:
    """Whether the residuals are small enough for `improve_fit` to apply."""
    return estimate_noise(network, rough_fit).noise.level <= _MAX_NOISE


def _is_exact(fit: Fit) -> bool:
    """Whether every reading is satisfied, so that no other layout can be better."""
    return fit.noise.level <= MIN_NOISE and bool((fit.inlier_weight > 0.5).all())


def fit_from_start(network: Network, start: Array) -> Fit:
    return refine_fit(
        network, estimate_noise(network, Fit.from_points(network, network.align_to_anchors(start)))
    )


def fit_precise_chain(network: Network, rough_fit: Fit, rng: np.random.Generator) -> Fit | None:
    """One build-up, if it shows the readings to be nearly exact."""
    noise = estimate_noise(network, rough_fit).noise
    if noise.level > 2 * _MAX_NOISE:  # the rough fit overstates the noise
        return None
    graph = weight_by_noise(network.graph, noise)
    points = build_up_layout(graph, network.dimension, rng, max_noise=_NEARLY_EXACT_NOISE)
    if np.std(graph.lengths(points) - graph.distance) > _NEARLY_EXACT_NOISE:
        return None
    return fit_from_start(network, points)


def improve_fit(network: Network, fit: Fit, rng: np.random.Generator, progress: Progress) -> Fit:
    """The best of ``fit``, of build-ups, and of the SDP if a region still does not fit."""
    graph = network.graph
    if _is_exact(fit) or fit.noise.level > _MAX_NOISE or not _supports_build_up(network):
        return fit
    points = search_neighborhoods(network, fit.points, rng, progress)
    objective = CutoffObjective.from_layout(network, points)

    def select_better(incumbent: Fit, start: Array) -> Fit:
        # The final fit ignores non-edges, so a flexible part may overlap the others after it.
        unrefined = estimate_noise(
            network, Fit.from_points(network, network.align_to_anchors(start))
        )
        fits = [incumbent, refine_fit(network, unrefined)]
        if objective.radius > 0:
            fits.append(unrefined)
        return min(fits, key=lambda fit: objective.compute_cost(fit.points))

    if points is not fit.points:
        fit = select_better(fit, points)
    is_nearly_exact = fit.noise.level <= _NEARLY_EXACT_NOISE
    max_edge_count = _MAX_SDP_EDGES if is_nearly_exact else _MAX_NOISY_SDP_EDGES
    if graph.n_edges <= max_edge_count and find_misfit_nodes(network, fit).any():
        fit = select_better(fit, solve_unreduced_sdp(graph, network.dimension))
    return fit
