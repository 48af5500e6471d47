"""Large neighborhood search over the mirror choices of a sparse graph with precise distances.

A build-up resolves local choices, and annealing those that only distant edges determine.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree

from lowrank_sdp.apps.localization._graph_cuts import reflect_side
from lowrank_sdp.apps.localization._network import MIN_NOISE, Fit, Network, estimate_noise
from lowrank_sdp.apps.localization._noise import Noise
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.annealing import anneal_layout
from lowrank_sdp.graphs.buildup import build_up_layout
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.ordering import order_by_cardinality
from lowrank_sdp.graphs.partial_stress import refit_layout
from lowrank_sdp.progress import Progress

#: The unit of work is one node of a build-up, which costs as much as this many annealed
#: node-stages. The search ends at the limit, or after this much work per node without a gain.
_NODE_STAGES_PER_UNIT, _WORK_LIMIT, _MAX_STALLED_WORK_PER_NODE = 1000, 3000, 4.0
#: Each annealing stage takes time quadratic in the nodes.
_MAX_ANNEALED_NODES = 2000
#: The first penalty and the stage count for annealing all nodes, and for annealing a region.
_GLOBAL_SCHEDULE, _REGION_SCHEDULE = (2e-3, 250), (2e-3, 50)
#: The fraction of moves that are build-ups, and the fraction of those that rebuild all nodes.
_BUILD_UP_PROBABILITY, _RESTART_PROBABILITY = 0.25, 0.1
#: The search begins with this many restarts, or as many as half of the work limit allows.
_INITIAL_RESTART_COUNT = 4
_MIN_REGION_SIZE = 15
#: Nodes within this path length of a region, in typical edges, are annealed with it.
_REGION_MARGIN = 2.0
#: In χ²: the squared scale of the Cauchy loss, the least gain that prolongs the search, and the
#: residual above which an edge may be an outlier.
_CAUCHY_SCALE, _MIN_GAIN, _OUTLIER_THRESHOLD = 25.0, 3.0, 64.0
#: The quantile of the readings that estimates a cutoff radius from below.
_RADIUS_QUANTILE = 0.96


@dataclass(frozen=True)
class CutoffObjective:
    """The Cauchy χ² of the edges, and of the non-edges that are shorter than ``radius``."""

    graph: DistanceGraph
    noise: Noise
    radius: float

    @classmethod
    def from_layout(cls, network: Network, points: Array) -> "CutoffObjective":
        """Estimate the noise and the cutoff radius from a fitted layout."""
        noise = estimate_noise(network, Fit.from_points(network, points)).noise
        noise = noise._replace(level=max(noise.level, MIN_NOISE))
        return cls(network.graph, noise, _estimate_cutoff_radius(network.graph, points))

    @cached_property
    def weighted_graph(self) -> DistanceGraph:
        return weight_by_noise(self.graph, self.noise)

    def compute_node_costs(self, points: Array) -> Array:
        """Half of the cost of each pair, summed at each of its nodes."""
        costs = np.zeros(self.graph.n_nodes)
        for pairs in (self.graph, _find_close_non_edges(self.graph, points, self.radius)):
            losses = _CAUCHY_SCALE * np.log1p(self._square_scores(pairs, points) / _CAUCHY_SCALE)
            costs += pairs.sum_at_nodes(losses) / 2
        return costs

    def compute_cost(self, points: Array) -> float:
        return float(self.compute_node_costs(points).sum())

    def drop_outliers(self, points: Array) -> DistanceGraph:
        """`weighted_graph` without the edges that ``points`` violates, if it stays connected."""
        is_inlier = self._square_scores(self.graph, points) < _OUTLIER_THRESHOLD
        inliers = self.weighted_graph.with_edges(is_inlier)
        return self.weighted_graph if inliers.compute_component_labels().any() else inliers

    def refit(self, graph: DistanceGraph, points: Array, target_cost: float = np.inf) -> Array:
        """Least squares on ``graph``, abandoned if it is unlikely to reach ``target_cost``."""
        variance = self.noise.level**2
        return refit_layout(graph, points, self.radius, 0.01 * variance, target_cost * variance)

    def _square_scores(self, pairs: DistanceGraph, points: Array) -> Array:
        residuals = pairs.lengths(points) - pairs.distance
        return self.noise.compute_precision(pairs, pairs.distance) * residuals**2


def weight_by_noise(graph: DistanceGraph, noise: Noise) -> DistanceGraph:
    """The graph with inverse variances as weights, relative to the noise level."""
    return replace(graph, weight=noise._replace(level=1.0).compute_precision(graph, graph.distance))


def search_neighborhoods(
    network: Network, points: Array, rng: np.random.Generator, progress: Progress
) -> Array:
    """The best layout found by rebuilding or annealing all nodes, then regions of high cost."""
    node_count = network.graph.n_nodes
    objective = CutoffObjective.from_layout(network, points)
    costs = objective.compute_node_costs(points)
    work, last_gain_work, move_count = 0.0, 0.0, 0
    initial_layout = objective.refit(objective.drop_outliers(points), points)
    stalled_work_limit = _MAX_STALLED_WORK_PER_NODE * node_count
    while work < min(_WORK_LIMIT, last_gain_work + stalled_work_limit):
        # The moves use least squares. An edge of large residual may be an outlier that misleads
        # them, or the evidence against a wrong fold, so alternate between the two assumptions.
        is_robust = network.is_robust and move_count % 2 == 1
        graph = objective.drop_outliers(points) if is_robust else objective.weighted_graph
        is_build_up = node_count > _MAX_ANNEALED_NODES or rng.random() < _BUILD_UP_PROBABILITY
        is_restart = is_build_up and rng.random() < _RESTART_PROBABILITY
        is_initial = move_count < _INITIAL_RESTART_COUNT and work < _WORK_LIMIT / 2
        if is_restart or is_initial:
            trial, move_work = _restart(objective, graph, network.dimension, rng)
        else:
            move = _rebuild_region if is_build_up else _anneal_region
            trial, move_work = move(objective, graph, points, costs, rng)
        work, move_count = work + move_work, move_count + 1
        last_gain_work = work if is_initial else last_gain_work
        gain = costs.sum() - objective.compute_cost(trial)
        if gain > 0:
            points = trial
            if gain > _MIN_GAIN:  # a wrong fold distorts the noise estimate
                objective, last_gain_work = CutoffObjective.from_layout(network, points), work
                points = objective.refit(objective.drop_outliers(points), points)
            costs = objective.compute_node_costs(points)
        progress.advance(stress=costs.sum())
        if is_initial:  # stop if an independent start confirms the initial layout
            initial_cost = objective.compute_cost(initial_layout)
            differences = np.array([costs.sum(), objective.compute_cost(trial)]) - initial_cost
            if np.abs(differences).max() < _MIN_GAIN:
                break
    return points


def _restart(
    objective: CutoffObjective, graph: DistanceGraph, dimension: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """A build-up of all nodes, annealed if that lowers its cost; and the work used."""
    points = build_up_layout(graph, dimension, rng, objective.radius)
    if graph.n_nodes > _MAX_ANNEALED_NODES:
        return points, graph.n_nodes
    is_lifted = np.ones(graph.n_nodes, bool)
    annealed = anneal_layout(graph, points, is_lifted, objective.radius, *_GLOBAL_SCHEDULE, rng)
    best = min(points, objective.refit(graph, annealed), key=objective.compute_cost)
    return best, graph.n_nodes * (1 + _GLOBAL_SCHEDULE[1] / _NODE_STAGES_PER_UNIT)


def _rebuild_region(
    objective: CutoffObjective,
    graph: DistanceGraph,
    points: Array,
    costs: Array,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """Remove a ball of nodes, and build up from the largest connected set that remains."""
    center, size = _sample_region(graph, costs, rng)
    is_kept = np.ones(graph.n_nodes, bool)
    is_kept[np.argsort(dijkstra(graph.adjacency(graph.distance), indices=center))[:size]] = False
    labels = graph.among(is_kept).compute_component_labels()
    is_kept[np.flatnonzero(is_kept)] = labels == np.bincount(labels).argmax()
    partial_layout = np.where(is_kept[:, None], points, np.nan)
    trial = build_up_layout(graph, points.shape[1], rng, objective.radius, partial_layout)
    return trial, float((~is_kept).sum())


def _anneal_region(
    objective: CutoffObjective,
    graph: DistanceGraph,
    points: Array,
    costs: Array,
    rng: np.random.Generator,
) -> tuple[Array, float]:
    """Anneal a cluster of nodes: as it is, mirrored in place, or mirrored in its boundary."""
    in_region = _grow_cluster(graph, *_sample_region(graph, costs, rng), rng)
    variant = rng.integers(3)
    if variant == 1:
        points = _mirror_in_place(points, in_region, rng)
    elif variant == 2:
        points = reflect_side(graph, points, in_region)
    adjacency = graph.adjacency(graph.distance)
    path_lengths = dijkstra(adjacency, indices=np.flatnonzero(in_region), min_only=True)
    is_lifted = path_lengths <= _REGION_MARGIN
    annealed = anneal_layout(graph, points, is_lifted, objective.radius, *_REGION_SCHEDULE, rng)
    work = graph.n_nodes * _REGION_SCHEDULE[1] / _NODE_STAGES_PER_UNIT
    return objective.refit(graph, annealed, costs.sum()), work


def _sample_region(graph: DistanceGraph, costs: Array, rng: np.random.Generator) -> tuple[int, int]:
    """A center, probably of high cost, and a log-uniform size of up to half the nodes."""
    weight = costs**2 / graph.degree + 1e-12
    center = rng.choice(graph.n_nodes, p=weight / weight.sum())
    max_size = graph.n_nodes / 2
    log_size = rng.uniform(np.log(min(_MIN_REGION_SIZE, max_size / 2)), np.log(max_size))
    return int(center), max(int(np.exp(log_size)), 1)


def _grow_cluster(graph: DistanceGraph, center: int, size: int, rng: np.random.Generator) -> Array:
    """A mask of between size / 2 and ``size`` nodes around ``center`` that few edges leave."""
    rank = np.argsort(order_by_cardinality(graph, rng, np.arange(graph.n_nodes) == center))
    cut_sizes = graph.count_cut_edges(rank)
    return rank <= size // 2 + cut_sizes[size // 2 : size].argmin()


def _mirror_in_place(points: Array, in_region: Array, rng: np.random.Generator) -> Array:
    """Reflect the region in a random hyperplane that contains its longest axis."""
    offsets = points - points[in_region].mean(axis=0)
    axes = np.linalg.eigh(offsets[in_region].T @ offsets[in_region])[1]
    minor_axes = axes[:, : max(len(axes) - 1, 1)]
    normal = minor_axes @ rng.standard_normal(minor_axes.shape[1])
    normal /= np.linalg.norm(normal)
    return points - 2 * np.outer(in_region * (offsets @ normal), normal)


def _estimate_cutoff_radius(graph: DistanceGraph, points: Array) -> float:
    """The distance within which all pairs were measured, or zero if there is none.

    ``points`` may be wrongly folded, which brings unrelated nodes close. So only unmeasured pairs
    with a common neighbor count, and some nodes may have such pairs.
    """
    radius = float(np.quantile(graph.distance, _RADIUS_QUANTILE))
    close = _find_close_non_edges(graph, points, 0.9 * radius)
    adjacency = graph.adjacency(np.ones(graph.n_edges))
    has_common_neighbor = adjacency[close.i].multiply(adjacency[close.j]).sum(axis=1) > 0
    return radius if np.mean(close.with_edges(has_common_neighbor).degree > 0) < 0.5 else 0.0


def _find_close_non_edges(graph: DistanceGraph, points: Array, radius: float) -> DistanceGraph:
    """The unmeasured pairs within ``radius``, as edges of that length."""
    i, j = KDTree(points).query_pairs(radius, output_type="ndarray").T
    close = DistanceGraph(graph.n_nodes, i, j, np.full(len(i), radius), np.ones(len(i)))
    return close.with_edges(~np.isin(i * graph.n_nodes + j, graph.i * graph.n_nodes + graph.j))
