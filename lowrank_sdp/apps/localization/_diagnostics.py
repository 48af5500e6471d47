"""Signs that a fit is a local minimum, so that its residuals are no fault of the readings."""

import numpy as np
from scipy.special import bdtrc

from lowrank_sdp.apps.localization._network import Fit, Network
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import DistanceGraph

#: Roughly the probability that independent outliers look like a misfit region anywhere.
_FALSE_ALARM_PROBABILITY = 1e-3
#: Obstacles cause clusters of outliers too, but only of readings that are too long.
_MIN_SHORT_FRACTION = 0.15
#: Nodes below this p-value are excluded from the background rate, in this many rounds.
_CLIPPING_P_VALUE, _CLIPPING_ROUNDS = 0.02, 6


def find_misfit_nodes(network: Network, fit: Fit) -> Array:
    """A mask of the nodes in regions that the layout fits far worse than the rest.

    Faulty readings are scattered, or share one faulty node, or are all too long. A wrongly folded
    region instead has adjacent nodes with many rejected readings, some of them too short.
    """
    graph, is_rejected = network.graph, fit.inlier_weight < 0.5
    if not is_rejected.any():
        return np.zeros(graph.n_nodes, bool)
    # A node that loses most of its readings is faulty itself, and says nothing of its neighbors.
    is_faulty = graph.sum_at_nodes(is_rejected) > 0.75 * graph.degree
    is_rejected &= ~(is_faulty[graph.i] | is_faulty[graph.j])
    p_value = _compute_p_values(graph, is_rejected)
    is_suspect = p_value < np.sqrt(_FALSE_ALARM_PROBABILITY / graph.n_edges)
    is_misfit = is_suspect & (graph.sum_at_nodes(is_suspect[graph.i] & is_suspect[graph.j]) > 0)
    in_region = is_rejected & (is_misfit[graph.i] | is_misfit[graph.j])
    is_short = graph.distance < graph.lengths(fit.points)
    return is_misfit & ((in_region & is_short).sum() > _MIN_SHORT_FRACTION * in_region.sum())


def _compute_p_values(graph: DistanceGraph, is_rejected: Array) -> Array:
    """The binomial tail of each node's rejected edges, at the rate outside the clusters."""
    rejected_count, degree = graph.sum_at_nodes(is_rejected).astype(int), graph.degree.astype(int)
    p_value = np.ones(graph.n_nodes)
    for _ in range(_CLIPPING_ROUNDS):
        is_background = np.minimum(p_value[graph.i], p_value[graph.j]) >= _CLIPPING_P_VALUE
        rate = (is_rejected[is_background].sum() + 1) / (is_background.sum() + 2)
        p_value = bdtrc(rejected_count - 1, degree, rate)
    return p_value
