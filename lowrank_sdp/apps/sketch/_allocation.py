"""Allocation of a bit budget to coordinates.

With energy λᵢ and independent quantization noise Nᵢ on coordinate i, the inner product of two
codes has variance Σ 2λᵢNᵢ + Nᵢ², and a code takes about Σ ½·log₂(1 + λᵢ/Nᵢ) bits. Minimizing that
variance assigns less noise to high-energy coordinates, unlike reverse water-filling.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.optimize import brentq
from scipy.special import entr

from lowrank_sdp.apps.sketch._entropy import EntropyCoder, FrequencyTables
from lowrank_sdp.apps.sketch._trellis import NOISE_VARIANCE
from lowrank_sdp.arrays import Array

#: This fraction of the mean energy is added to each weight, for out-of-distribution queries.
_ENERGY_FLOOR_FRACTION = 0.1
#: Limits of float32: the standard deviation in lattice steps, and the noise variance.
_MAX_DEVIATION = 2.0**18
_MIN_NOISE = 1e-16
_MIN_LOG_LEVEL, _MAX_LOG_LEVEL = -80.0, 10.0
#: Derivative of the code length, in bits, with respect to the whitened squared norm.
BITS_PER_SQUARED_NORM = 0.5 / np.log(2)


@dataclass(frozen=True)
class BitAllocation:
    """Coordinate i is multiplied by ``gains[i]``, quantized, and entropy-coded with ``tables``.

    A code's length depends on the vector's whitened squared norm, Σ (coordinate/deviation)². Each
    vector is scaled so that this is about ``target_squared_norm``, which fills the bit budget.
    """

    energies: Array
    gains: Array
    tables: FrequencyTables
    target_squared_norm: float

    @classmethod
    def from_bit_budget(cls, energies: Array, bit_count: float) -> Self:
        # The mean excludes the first axis, which may be a large offset.
        weights = energies + _ENERGY_FLOOR_FRACTION * energies[min(1, len(energies) - 1) :].mean()
        min_noise = np.maximum(NOISE_VARIANCE * energies / _MAX_DEVIATION**2, _MIN_NOISE)

        def compute_noise(log_level: float) -> Array:
            level = np.exp(log_level)  # N² + weight·N, the same on every coordinate
            return np.maximum(2 * level / (weights + np.sqrt(weights**2 + 4 * level)), min_noise)

        def compute_deviations(log_level: float) -> Array:
            return np.sqrt(NOISE_VARIANCE * (1 + energies / compute_noise(log_level)))

        def compute_excess_bits(log_level: float) -> float:
            return _compute_expected_bits(compute_deviations(log_level)) - bit_count

        log_level = _MIN_LOG_LEVEL
        if compute_excess_bits(log_level) > 0:
            log_level = brentq(compute_excess_bits, _MIN_LOG_LEVEL, _MAX_LOG_LEVEL, xtol=1e-6)
        gains = np.sqrt(NOISE_VARIANCE / compute_noise(log_level))
        sigma = compute_deviations(log_level)
        target_squared_norm = float(np.sum(1 - NOISE_VARIANCE / sigma**2))
        return cls(
            energies,
            gains.astype(np.float32),
            FrequencyTables.from_deviations(sigma),
            target_squared_norm,
        )

    @cached_property
    def coder(self) -> EntropyCoder:
        return EntropyCoder(self.tables)

    @cached_property
    def noise(self) -> Array:
        return NOISE_VARIANCE / self.gains.astype(float) ** 2

    @cached_property
    def precisions(self) -> Array:
        """Inverse variances: the weights of the whitened squared norm."""
        return 1 / (self.energies + self.noise)

    @cached_property
    def length_deviation(self) -> float:
        """Standard deviation of a code's length, in bits, due to quantization."""
        noise_fraction = self.noise * self.precisions
        return float(
            BITS_PER_SQUARED_NORM * np.sqrt(np.sum(4 * noise_fraction * (1 - noise_fraction)))
        )

    def predict_variance(
        self, weighted_noise: Array | None = None, noise_scale: Array | float = 1.0
    ) -> Array:
        """Variance of the inner product of two codes, with the noise times ``noise_scale``.

        ``weighted_noise`` is Σ xᵢ²·Nᵢ for one vector x, by default its mean over the fitted data.
        The other vector is assumed to have the larger of that value and the mean.
        """
        typical = self.energies @ self.noise
        linear = (
            2 * typical
            if weighted_noise is None
            else weighted_noise + np.maximum(weighted_noise, typical)
        )
        return noise_scale * linear + noise_scale**2 * (self.noise @ self.noise)

    def to_arrays(self, prefix: str, axis_count: int) -> dict[str, Any]:
        """Coordinates from ``axis_count`` on share their values, which are stored once."""
        stored = slice(axis_count + 1)
        arrays = {
            "energies": self.energies[stored],
            "gains": self.gains[stored],
            "index": self.tables.table_indices[stored].astype(np.uint8),
            "shifts": self.tables.shifts.astype(np.uint8),
            "frequencies": self.tables.frequencies,
            "reach": self.target_squared_norm,
        }
        return {prefix + name: array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array], prefix: str, dimension: int) -> Self:
        energies, gains, index = (
            np.pad(arrays[prefix + name], (0, dimension - len(arrays[prefix + name])), "edge")
            for name in ("energies", "gains", "index")
        )
        shifts, frequencies = arrays[prefix + "shifts"], arrays[prefix + "frequencies"]
        tables = FrequencyTables(index.astype(np.int64), shifts.astype(np.int64), frequencies)
        return cls(energies, gains, tables, float(arrays[prefix + "reach"]))


def _compute_expected_bits(deviations: Array) -> float:
    """Total entropy of discretized Gaussians, conditional on their parities."""
    values, counts = np.unique(deviations, return_counts=True)
    bits = np.log2(values * np.sqrt(np.pi * np.exp(1) / 2))
    is_narrow, integers = values < 2, np.arange(-12, 13)
    mass = np.exp(-0.5 * (integers / values[is_narrow, None]) ** 2)
    mass /= mass.sum(axis=1, keepdims=True)
    even_mass = mass[:, ::2].sum(axis=1)
    bits[is_narrow] = (entr(mass).sum(axis=1) - entr(even_mass) - entr(1 - even_mass)) / np.log(2)
    return float(bits @ counts)
