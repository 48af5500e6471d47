"""Maximum variance unfolding: manifold learning by semidefinite programming."""

from lowrank_sdp.apps.mvu._estimator import MaximumVarianceUnfolding
from lowrank_sdp.apps.mvu._reduction import reduce_dimension
from lowrank_sdp.graphs.distance_graph import DisconnectedGraphWarning

__all__ = ["DisconnectedGraphWarning", "MaximumVarianceUnfolding", "reduce_dimension"]
