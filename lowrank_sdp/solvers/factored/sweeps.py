"""Over-relaxed row sweeps for min ⟨C,R·Rᴴ⟩ with unit rows (Wang, Chang and Kolter, 2017)."""

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, Sparse
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.sparse_kernels import compressed
from lowrank_sdp.progress import Deadline

_BURST = 3e8  # multiplications between looks at the clock


class Sweeper:
    def __init__(self, cost: Sparse, deadline: Deadline) -> None:
        cost = cost - sp.diags_array(cost.diagonal(), format="csr")
        self.starts, self.columns, values = compressed(cost)
        self.values, self.deadline = values / (np.abs(values).max(initial=0.0) or 1.0), deadline

    def __call__(
        self, factor: Array, times: int, omega: float = 1.0, single: bool = False
    ) -> Array:
        """The factor after some sweeps, in ``single`` precision or double."""
        real = np.float32 if single else np.float64
        dtype = np.result_type(real, np.complex64) if np.iscomplexobj(factor) else real
        factor, values = factor.astype(dtype, order="C"), self.values.astype(dtype, copy=False)
        weights = np.array([1 - omega, omega], real)
        burst = max(int(_BURST / (factor.shape[1] * (len(values) + len(factor)))), 1)
        while times > 0 and not self.deadline.expired:
            _sweep(self.starts, self.columns, values, factor, weights, min(burst, times))
            times -= burst
        return factor


@kernel
def _sweep(
    starts: Array, columns: Array, values: Array, factor: Array, weights: Array, times: int
) -> None:
    """Move each row in turn past its best position, which is opposite to its row of C·R.

    C is in CSR form with no diagonal. ``weights`` holds 1 − ω and ω in the factor's precision.
    """
    pull, zero = np.empty(factor.shape[1], factor.dtype), weights[0] - weights[0]
    for _ in range(times):
        for i in range(len(factor)):
            for k in range(len(pull)):
                pull[k] = 0
            for entry in range(starts[i], starts[i + 1]):
                j, value = columns[entry], values[entry]
                for k in range(len(pull)):
                    pull[k] += value * factor[j, k]
            squares = zero
            for k in range(len(pull)):
                squares += (pull[k] * np.conj(pull[k])).real
            if squares < 1e-30:
                continue
            scale, squares = weights[1] / np.sqrt(squares), zero
            for k in range(len(pull)):
                pull[k] = weights[0] * factor[i, k] - scale * pull[k]
                squares += (pull[k] * np.conj(pull[k])).real
            scale = (weights[0] + weights[1]) / np.sqrt(squares)
            for k in range(len(pull)):
                factor[i, k] = scale * pull[k]
