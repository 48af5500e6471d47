"""Clarabel, SCS and MOSEK as engines. Their answers are checked like those of the others."""

from lowrank_sdp.solvers.external.costs import clarabel_seconds, scs_iteration_seconds
from lowrank_sdp.solvers.external.engines import LIBRARIES, claims

__all__ = ["LIBRARIES", "claims", "clarabel_seconds", "scs_iteration_seconds"]
