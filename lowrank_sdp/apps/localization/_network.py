"""One connected network, and the local refinement of its layout."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.localization._noise import (
    Noise,
    Residuals,
    compute_inlier_probability,
    compute_residuals,
    count_redundant_edges,
    fit_noise,
)
from lowrank_sdp.apps.localization._non_edge_penalty import estimate_sensing_range
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph
from lowrank_sdp.graphs.geometry import align
from lowrank_sdp.graphs.multilevel import Multilevel
from lowrank_sdp.graphs.stiffness import select_preconditioner
from lowrank_sdp.graphs.stress import Stress, minimize_stress

#: With fewer redundant edges, outliers are indistinguishable from noise.
MIN_REDUNDANCY = 4
#: The noise floor for outlier detection, in units of a typical edge.
MIN_NOISE = 1e-4
_MAX_REWEIGHTING_ROUNDS = 12
#: The limit on the transverse error, in local edge lengths. Above it the bias correction diverges.
_MAX_TRANSVERSE_ERROR = 0.5


@dataclass(frozen=True)
class Network:
    """A connected graph in units of a typical edge. Nodes in ``is_anchor`` are at ``anchors``."""

    graph: DistanceGraph
    dimension: int
    is_anchor: Array
    anchors: Array
    proportional_fractions: tuple[float, ...]
    robust: bool

    @cached_property
    def redundancy(self) -> int:
        return count_redundant_edges(self.graph, self.is_anchor, self.dimension)

    @property
    def is_trivial(self) -> bool:
        return self.graph.n_nodes == 1 or bool(self.is_anchor.all())

    @property
    def is_robust(self) -> bool:
        return self.robust and self.redundancy >= MIN_REDUNDANCY

    @cached_property
    def sensing_range(self) -> Array:
        return estimate_sensing_range(self.graph)

    @cached_property
    def free_preconditioner(self) -> Multilevel:
        return Multilevel(self.graph.laplacian(self.graph.weight))

    @cached_property
    def anchored_preconditioner(self) -> Multilevel:
        is_free = not self.is_anchor.any()
        return self.free_preconditioner if is_free else self.build_preconditioner(self.graph.weight)

    def build_preconditioner(self, weight: Array) -> Multilevel:
        return Multilevel(self.graph.laplacian(weight), self.is_anchor)

    def align_to_anchors(self, points: Array) -> Array:
        """The layout aligned to the anchors, then deformed harmonically to match them."""
        if not self.is_anchor.any():
            return points
        points = align(points, self.anchors, self.is_anchor)
        return points + self.interpolate(self.anchors - points[self.is_anchor])

    def interpolate(self, anchor_values: Array) -> Array:
        """Roughly the harmonic function on all nodes that has these values at the anchors."""
        values = np.zeros((self.graph.n_nodes, self.dimension))
        values[self.is_anchor] = anchor_values
        zero_length_graph = self.graph.with_distance(np.zeros(self.graph.n_edges))
        dirichlet_energy = Stress(zero_length_graph, self.graph.weight)
        return minimize_stress(
            dirichlet_energy, values, self.anchored_preconditioner, max_iter=20, tol=1e-2
        ).x


class Fit(NamedTuple):
    """A layout, with the inverse variance and the inlier probability of each edge."""

    points: Array
    noise: Noise
    precision: Array
    inlier_weight: Array

    @classmethod
    def from_points(cls, network: Network, points: Array) -> "Fit":
        return cls(points, Noise(1.0, 0.0), network.graph.weight, np.ones(network.graph.n_edges))


def estimate_noise(network: Network, fit: Fit) -> Fit:
    """The same points, with the noise model and inlier weights estimated from the residuals."""
    return _update_weights(network, fit, MIN_NOISE)[0] if network.graph.n_edges else fit


def _update_weights(network: Network, fit: Fit, min_noise: float) -> tuple[Fit, Residuals]:
    """Update the noise model and the weights. Variances depend on the fitted lengths.

    Variances from the measured lengths would overweight short readings and shrink the layout.
    """
    graph = network.graph
    studentized = compute_residuals(
        graph, fit.points, network.is_anchor, fit.precision, fit.inlier_weight
    )
    noise = fit_noise(graph, studentized, network.proportional_fractions)
    precision = noise.compute_precision(graph, studentized.lengths)
    inlier_weight = np.ones(graph.n_edges)
    if network.is_robust:
        scores = studentized.residual * np.sqrt(precision) * min(noise.level / min_noise, 1)
        inlier_weight = compute_inlier_probability(scores, network.redundancy) + 1e-12
    return Fit(fit.points, noise, precision, inlier_weight), studentized


def build_weighted_stress(network: Network, fit: Fit) -> Stress:
    """The χ² that `refine_fit` would minimize next."""
    return _build_stress(network, *_update_weights(network, fit, MIN_NOISE))


def _build_stress(network: Network, fit: Fit, studentized: Residuals) -> Stress:
    graph = network.graph
    # Transverse error increases the expected length. Without this correction the layout shrinks.
    is_corrected = studentized.is_redundant & (network.redundancy > 0)
    variance = (network.dimension - 1) * is_corrected * studentized.variance_ratio / fit.precision
    variance = np.minimum(variance, (_MAX_TRANSVERSE_ERROR * graph.local_unit) ** 2)
    expected = graph.distance + np.sqrt(studentized.lengths**2 + variance) - studentized.lengths
    return Stress(graph.with_distance(expected), fit.precision * fit.inlier_weight)


def refine_fit(network: Network, fit: Fit) -> Fit:
    """Iteratively reweighted least squares, estimating the noise and outliers in each round."""
    graph, precondition, min_noise = network.graph, None, fit.noise.level
    for _ in range(_MAX_REWEIGHTING_ROUNDS):
        # Lower the noise floor gradually, so that slowly converging edges are not rejected.
        min_noise = max(min_noise / 3, MIN_NOISE)
        fit, studentized = _update_weights(network, fit, min_noise)
        if precondition is None:
            weight = fit.precision * np.maximum(fit.inlier_weight, 1e-3)
            precondition = select_preconditioner(graph, fit.points, weight, network.is_anchor)
        stress = _build_stress(network, fit, studentized)
        result = minimize_stress(
            stress, fit.points, precondition, max_iter=200, negligible=0.02, tol=1e-6
        )
        gain, fit = stress(fit.points)[0] - result.value, fit._replace(points=result.x)
        is_tight = min_noise <= max(fit.noise.level, MIN_NOISE)
        if is_tight and gain < 0.05 + 1e-3 * result.value:
            break
    return fit
