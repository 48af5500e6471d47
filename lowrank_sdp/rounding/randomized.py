"""Signs from a factor: random hyperplanes (Goemans and Williamson, 1995), then local search."""

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.arrays import Array, MatrixLike
from lowrank_sdp.linalg.jit import kernel
from lowrank_sdp.linalg.sparse_kernels import compressed

_HYPERPLANES = 64
_BATCH = 2**21  # signs held at once
_SEARCHED = 4  # the best roundings, which go on to local search
_ANNEALING_SWEEPS = 60
_FIRST_TEMPERATURE = 0.25  # of the mean gain of a flip; low enough to keep what the rounding found


def round_to_signs(cost: MatrixLike, factor: Array, rng: np.random.Generator) -> Array:
    """A vector s of ±1 with a low sᵀ·cost·s, from the factor of the relaxation diag X = 1.

    It is no worse than the best of the hyperplanes tried, and no single flip improves it.
    """
    matrix = sp.csr_array(cost, dtype=float)
    if (diagonal := matrix.diagonal()).any():
        matrix = matrix - sp.diags_array(diagonal, format="csr")

    def value(signs: Array) -> Array:
        return np.einsum("i...,i...->...", signs, matrix @ signs)

    def rounded(normal: Array) -> Array:
        return np.where(factor @ normal < 0, -1.0, 1.0)

    normals = rng.standard_normal((_HYPERPLANES, factor.shape[1]))
    batches = np.array_split(normals, min(1 + _HYPERPLANES * len(factor) // _BATCH, _HYPERPLANES))
    values = np.concatenate([value(rounded(batch.T)) for batch in batches])
    normals = normals[np.argsort(values, kind="stable")]
    arrays, found = compressed(matrix), []
    for k, normal in enumerate(normals[:_SEARCHED]):
        signs = rounded(normal)
        pulls = matrix @ signs
        heat = _FIRST_TEMPERATURE * np.abs(pulls).mean()
        # The first is only descended from, which is what keeps the promise above.
        temperatures = np.linspace(heat, 0.0, _ANNEALING_SWEEPS if k else 0)
        _anneal(*arrays, signs, pulls, temperatures, 1e-12 * heat, rng)
        found.append(signs)
    return min(found, key=lambda signs: float(value(signs)))


@kernel
def _anneal(
    starts: Array,
    columns: Array,
    values: Array,
    signs: Array,
    pulls: Array,
    temperatures: Array,
    negligible: float,
    rng: np.random.Generator,
) -> None:
    """Metropolis sweeps, then descent until no flip gains. ``pulls`` stays equal to cost·signs."""
    sweep, has_moved = 0, True
    while sweep < len(temperatures) or has_moved:
        temperature = temperatures[sweep] if sweep < len(temperatures) else 0.0
        sweep, has_moved = sweep + 1, False
        for i in range(len(signs)):
            gain = signs[i] * pulls[i]
            if gain > negligible or (
                gain > -8 * temperature
                and temperature > 0
                and rng.random() < np.exp(gain / temperature)
            ):
                signs[i], has_moved = -signs[i], True
                for entry in range(starts[i], starts[i + 1]):
                    pulls[columns[entry]] += 2 * values[entry] * signs[i]
