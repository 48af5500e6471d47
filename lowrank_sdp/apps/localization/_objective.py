"""The objective that compares the layouts of a network, and the moves that decrease it."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.localization._graph_cuts import reflect_side
from lowrank_sdp.apps.localization._network import Fit, Network
from lowrank_sdp.apps.localization._noise import compute_residuals, fit_noise
from lowrank_sdp.apps.localization._non_edge_penalty import (
    INNER_RADIUS,
    OUTER_RADIUS,
    NonEdgePenalty,
    compute_non_edge_penalty,
)
from lowrank_sdp.apps.localization._repair import RepairProblem, repair_regions
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.stress import Stress, minimize_stress

#: The scale of the Cauchy loss, in standard deviations.
_CAUCHY_SCALE = 3.0
#: A lower noise level, in units of a typical edge, would create too many local minima.
MIN_SEARCH_NOISE = 0.03
#: Variances follow the fitted lengths only to within this factor of the readings.
_MAX_LENGTH_RATIO = 1.4
_MAX_REGION_SIZE = 128
#: Two folded layouts both give a penalty near zero. Still prefer fewer close non-edges.
_MIN_PENALTY = 1.0


class ScoredLayout(NamedTuple):
    points: Array
    stress: float
    non_edges: NonEdgePenalty

    @property
    def is_unfolded(self) -> bool:
        return self.non_edges.penalty > 3 and self.non_edges.non_neighbor_counts.mean() < 0.01

    def compute_improvement(self, other: "ScoredLayout") -> float:
        """The objective of ``other`` minus that of this layout: about twice the log-odds."""
        penalty = max(self.non_edges.penalty, other.non_edges.penalty, _MIN_PENALTY)
        own_count = self.non_edges.non_neighbor_counts.sum()
        other_count = other.non_edges.non_neighbor_counts.sum()
        return other.stress - self.stress + penalty * (other_count - own_count) / 2


class RobustStressObjective:
    """The Cauchy stress at the noise level of ``fit``, plus the penalty on close non-edges."""

    def __init__(self, network: Network, fit: Fit, min_noise: float = MIN_SEARCH_NOISE) -> None:
        self.network, graph = network, network.graph
        residuals = compute_residuals(
            graph, fit.points, network.is_anchor, fit.precision, fit.inlier_weight
        )
        noise = fit_noise(graph, residuals, network.proportional_fractions)
        self.noise = noise._replace(level=max(noise.level, min_noise))
        limits = graph.distance / _MAX_LENGTH_RATIO, graph.distance * _MAX_LENGTH_RATIO
        lengths = np.clip(residuals.lengths, *limits)
        weight = self.noise.compute_precision(graph, lengths)
        self.stress = Stress(graph, weight, _CAUCHY_SCALE if network.is_robust else 100.0)
        self.precondition = network.build_preconditioner(weight)
        #: Differences in the objective below this are within the solver tolerance.
        self.resolution = 2 + 2e-4 * graph.n_edges

    def minimize_from(self, points: Array, max_iter: int = 100) -> ScoredLayout:
        negligible = self.resolution / 10
        result = minimize_stress(
            self.stress, points, self.precondition, max_iter=max_iter, negligible=negligible
        )
        graph, sensing_range = self.network.graph, self.network.sensing_range
        non_edges = compute_non_edge_penalty(graph, result.x, sensing_range)
        return ScoredLayout(result.x, result.value, non_edges)

    def build_fit(self, points: Array) -> Fit:
        inlier_weight = 1 / (1 + self._compute_squared_scores(points) / self.stress.cutoff**2)
        return Fit(points, self.noise, self.stress.weight, inlier_weight)

    def try_reflection(self, layout: ScoredLayout, side: Array) -> ScoredLayout:
        points = reflect_side(self.network.graph, layout.points, side)
        preview = self.minimize_from(points, max_iter=10)
        is_rejected = layout.compute_improvement(preview) > 100 + self.resolution
        return preview if is_rejected else self.minimize_from(preview.points)

    def repair_layout(self, layout: ScoredLayout, rng: np.random.Generator) -> ScoredLayout:
        network, stress = self.network, self.stress
        start, node, edge = network.graph.neighbors
        problem = RepairProblem(
            start.view(np.uint32),
            node.view(np.uint32),
            network.graph.distance[edge],
            stress.weight[edge],
            network.is_anchor,
            network.sensing_range,
            stress.cutoff,
            layout.non_edges.penalty,
            INNER_RADIUS,
            OUTER_RADIUS,
        )
        seeds, sizes = _sample_regions(network, self._compute_priorities(layout), rng)
        padding = ((0, 0), (0, 3 - network.dimension))
        points = np.pad(layout.points, padding)
        uniform = rng.random((len(seeds), 2))
        random_numbers = np.c_[uniform, rng.normal(size=(len(seeds), network.dimension))]
        repair_regions(points, problem, seeds, sizes, np.pad(random_numbers, padding))
        return self.minimize_from(points[:, : network.dimension])

    def _compute_squared_scores(self, points: Array) -> Array:
        graph = self.network.graph
        return self.stress.weight * (graph.lengths(points) - graph.distance) ** 2

    def _compute_priorities(self, layout: ScoredLayout) -> Array:
        """Sampling priorities: high for large residuals, close non-neighbors or low degree."""
        graph = self.network.graph
        scores = np.minimum(self._compute_squared_scores(layout.points), _CAUCHY_SCALE**2)
        excess = graph.sum_at_nodes(scores - scores.mean()) / np.sqrt(graph.degree)
        non_edge_cost = layout.non_edges.penalty * layout.non_edges.non_neighbor_counts / 3
        return 0.5 + np.maximum(excess / (scores.std() + 0.1), 0) + non_edge_cost + 4 / graph.degree


def _sample_regions(
    network: Network, priorities: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Seed nodes and region sizes, largest first, with equal work for each size."""
    free_count = int((~network.is_anchor).sum())
    sampling_weight = np.where(network.is_anchor, 0, priorities**3)
    degree_factor = min(25 / network.graph.degree.mean(), 1)
    nodes_per_size = int((min(8 * free_count, 800) + free_count / 30) * degree_factor)
    sizes = 2 ** np.arange(int(np.log2(np.clip(free_count, 1, _MAX_REGION_SIZE))), -1, -1)
    sizes = np.repeat(sizes, nodes_per_size // (sizes + 1) + 1)
    probability = sampling_weight / sampling_weight.sum()
    return rng.choice(len(probability), len(sizes), p=probability), sizes
