"""Scale factors for columns whose units differ."""

import numpy as np

from lowrank_sdp.arrays import Array

_MAX_UNSCALED_RATIO = 2.0  # to the median spread; a smaller ratio may be signal, not units


def compute_column_scales(spreads: Array) -> Array:
    """Divisors that bring each spread near the median. A spread of 0 (unknown) gives 1."""
    scales, is_known = np.ones(len(spreads)), spreads > 0
    if is_known.any():
        logs = np.log(spreads[is_known])
        ratios = np.exp(logs - np.median(logs))
        scales[is_known] = ratios / np.clip(ratios, 1 / _MAX_UNSCALED_RATIO, _MAX_UNSCALED_RATIO)
    return scales
