"""Positions of sensors from noisy distances between neighbors."""

from lowrank_sdp.apps.localization._estimator import SensorLocalization
from lowrank_sdp.graphs.distance_graph import DisconnectedGraphWarning
from lowrank_sdp.graphs.geometry import align, aligned_rmse

__all__ = ["DisconnectedGraphWarning", "SensorLocalization", "align", "aligned_rmse"]
