"""A primal-dual interior-point method, for small or ill-conditioned problems."""

from lowrank_sdp.solvers.interior_point.method import claims, estimated_seconds

__all__ = ["claims", "estimated_seconds"]
