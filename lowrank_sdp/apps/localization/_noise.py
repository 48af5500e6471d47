"""Estimation of the measurement noise and of the outliers from the residuals."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph

#: For each kind of noise, the candidate fractions of a typical edge's variance that scale
#: with its length. The first wins a tie.
PROPORTIONAL_FRACTIONS = {
    "auto": (0.5, 0.0, 0.2, 0.8, 0.95, 1.0),
    "additive": (0.0,),
    "proportional": (1.0,),
}
#: An edge much shorter than its neighbors gets no higher precision: its direction is unknown.
_MIN_RELATIVE_LENGTH = 0.25
#: Residuals below this, in units of a typical edge, are rounding.
_ROUNDING_ERROR = 1e-7
_MAX_SAMPLE_SIZE = 20_000
_MEDIAN_OF_NORMAL = 0.6745
#: Outliers are counted in this range of standard scores, just outside the inliers.
_TAIL_INTERVAL = (3.0, 4.5)
#: The least density of outliers assumed: the normal density at a score of 4.
_MIN_OUTLIER_DENSITY = 1.3e-4


class Noise(NamedTuple):
    """An edge of length r has variance level²·(1 − f + f·r²) / weight.

    f is ``proportional_fraction``.
    """

    level: float
    proportional_fraction: float

    def compute_precision(self, graph: DistanceGraph, lengths: Array) -> Array:
        squares = lengths**2 + (_MIN_RELATIVE_LENGTH * graph.local_unit) ** 2
        fraction = self.proportional_fraction
        return graph.weight / (self.level**2 * (1 - fraction + fraction * squares))

    def rescale(self, factor: float) -> "Noise":
        """The same model after every length is multiplied by ``factor``."""
        total = (1 - self.proportional_fraction) * factor**2 + self.proportional_fraction
        return Noise(self.level * np.sqrt(total), self.proportional_fraction / total)


class Residuals(NamedTuple):
    """Studentized residuals: measured minus fitted length, corrected for leverage.

    The correction is reliable only for the edges in ``is_redundant``.
    """

    lengths: Array
    residual: Array
    is_redundant: Array
    #: The variance of each fitted length over that of its reading.
    variance_ratio: Array


def count_redundant_edges(graph: DistanceGraph, is_anchor: Array, dimension: int) -> int:
    """The number of edges minus the number of identifiable coordinates."""
    affine_dimension = min(dimension, graph.n_nodes - 1)
    gauge = max(affine_dimension + 1 - int(is_anchor.sum()), 0)
    unknowns = affine_dimension * int((~is_anchor).sum()) - gauge * (gauge - 1) // 2
    # A node with fewer edges than coordinates has degrees of freedom that no edge determines.
    unknowns -= int(np.maximum(affine_dimension - graph.degree[~is_anchor], 0).sum())
    # With too few other nodes to fix the frame, some of those are a global rotation.
    constrained_count = int((is_anchor | (graph.degree >= affine_dimension)).sum())
    rotation_rank = max(affine_dimension + 1 - constrained_count, 0)
    return graph.n_edges - unknowns - rotation_rank * (rotation_rank - 1) // 2


def compute_residuals(
    graph: DistanceGraph, points: Array, is_anchor: Array, precision: Array, inlier_weight: Array
) -> Residuals:
    """Studentized residuals of a fit with the weights ``precision * inlier_weight``."""
    weight = precision * inlier_weight
    node_weight = np.where(is_anchor, np.inf, graph.sum_at_nodes(weight))
    # The variance of each length as the other edges predict it, over that of its reading.
    weight_at_i = np.maximum(node_weight[graph.i] - weight, 1e-6 * precision)
    weight_at_j = np.maximum(node_weight[graph.j] - weight, 1e-6 * precision)
    variance = points.shape[1] * precision * (1 / weight_at_i + 1 / weight_at_j)
    # That is local, so scale it until the leverages add up to the number of unknowns.
    unknowns = graph.n_edges - max(count_redundant_edges(graph, is_anchor, points.shape[1]), 1)
    for _ in range(4):
        total_leverage = graph.n_edges - (1 / (1 + inlier_weight * variance)).sum()
        variance *= unknowns / max(total_leverage, 0.1 * unknowns + 1e-9)
    lengths = graph.lengths(points)
    residual = (graph.distance - lengths) * (1 + inlier_weight * variance) / np.sqrt(1 + variance)
    is_redundant = variance <= max(4.0, 2 * np.median(variance))
    return Residuals(lengths, residual, is_redundant, variance / (1 + variance))


def fit_noise(
    graph: DistanceGraph, studentized: Residuals, proportional_fractions: tuple[float, ...]
) -> Noise:
    """Select the proportional fraction by a Student likelihood, and the level from inliers."""
    sample = np.flatnonzero(studentized.is_redundant)[:: graph.n_edges // _MAX_SAMPLE_SIZE + 1]
    residual = np.abs(studentized.residual[sample]) + _ROUNDING_ERROR
    min_lengths = _MIN_RELATIVE_LENGTH * graph.local_unit[sample]
    squares = studentized.lengths[sample] ** 2 + min_lengths**2
    best = (np.inf, Noise(1.0, 0.0))
    for fraction in proportional_fractions:
        shape = np.sqrt((1 - fraction + fraction * squares) / graph.weight[sample])
        level = _estimate_clipped_deviation(residual / shape)
        cost = (np.log(level * shape) + 2.5 * np.log1p((residual / shape / level) ** 2 / 4)).sum()
        default_bonus = 2 * (fraction == proportional_fractions[0])
        best = min(best, (cost - default_bonus, Noise(level, fraction)))
    return best[1]


def _estimate_clipped_deviation(magnitudes: Array) -> float:
    deviation = np.median(magnitudes) / _MEDIAN_OF_NORMAL
    for _ in range(3):
        deviation = np.sqrt(np.mean(magnitudes[magnitudes <= 3 * deviation] ** 2) / 0.973)
    return float(deviation)


def compute_inlier_probability(scores: Array, redundancy: int) -> Array:
    """The posterior under a Student-t inlier density and a flat outlier density on each side.

    Non-line-of-sight errors are positive, so a symmetric model would expand the layout. The
    ``redundancy`` degrees of freedom account for the uncertainty of the noise level.
    """
    low, high = _TAIL_INTERVAL
    counts = np.histogram(scores, [-high, -low, low, high])[0][::2]
    expected = len(scores) * (ndtr(high) - ndtr(low))
    excess = np.maximum(counts - expected - 2 * np.sqrt(expected + 1), 0)
    short, long = _MIN_OUTLIER_DENSITY + excess / (len(scores) * (high - low))
    log_density = -(redundancy + 1) / 2 * np.log1p(scores**2 / redundancy)
    inlier_density = np.exp(log_density) / np.sqrt(2 * np.pi)
    return inlier_density / (inlier_density + np.where(scores > 0, long, short))
