"""Rank reduction: from any feasible point to an extreme one."""

from lowrank_sdp.rank_reduction.pipeline import extreme_point
from lowrank_sdp.rank_reduction.reduce import reduce_rank, reduce_weights

__all__ = ["extreme_point", "reduce_rank", "reduce_weights"]
