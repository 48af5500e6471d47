"""Problems over the Fantope, 0 ≼ X ≼ I, with few rows.

`claims` is the engine that `solve` runs. The dual Newton method and the growing subspace behind
it also serve callers that bring their own objective or their own way to multiply.
"""

from lowrank_sdp.solvers.fantope.engine import claims, estimated_seconds

__all__ = ["claims", "estimated_seconds"]
