"""Inner-product sketches, the bipartite reduction and the γ₂ norm.

After Alon and Klartag, *Optimal compression of approximate inner products*.
"""

from lowrank_sdp.apps.sketch._bipartite import bipartite_error, bipartite_reduction
from lowrank_sdp.apps.sketch._estimator import InnerProductSketch
from lowrank_sdp.apps.sketch._gamma2 import (
    EntrywiseApproximation,
    Gamma2,
    entrywise_approximation,
    gamma2_norm,
)
from lowrank_sdp.apps.sketch._guarantee import optimal_bits
from lowrank_sdp.apps.sketch._index import SketchIndex

__all__ = [
    "EntrywiseApproximation",
    "Gamma2",
    "InnerProductSketch",
    "SketchIndex",
    "bipartite_error",
    "bipartite_reduction",
    "entrywise_approximation",
    "gamma2_norm",
    "optimal_bits",
]
