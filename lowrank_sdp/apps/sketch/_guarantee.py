"""The grid step and projection dimension for which the bound of Theorem 4.1 holds.

The theorem has no explicit constants, so they come from the Chernoff bounds below. Unbiased
rounding to a grid of step δ adds independent errors that are sub-Gaussian with σ = δ/2 (Hoeffding's
lemma). For two vectors of m coordinates and squared norm at most R, and a = t·σ² < 1,

    log E exp(t·error of their product) ≤ t·a·R/(1 − a) − (m/2)·log(1 − a²).

The projection keeps m random coordinates of the rotated vectors. If each of those, as z with mean
square 1, has mean(exp(s·z²) − 1 − s·z²) ≤ Φ, then at t = s·m it adds m·Φ to that bound. The
encoder checks this on every vector, so nothing is assumed of the rotation.
"""

import math
from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array

MIN_EPS = 1e-5
_NORM_ERROR = 2e-6  # bound on the error of a squared distance due to the two stored norms


class Plan(NamedTuple):
    """Round ``n_coordinates`` to multiples of ``step``, and Rice-code them in ``n_bytes``.

    The field names are keys of the file format.
    """

    n_coordinates: int
    step: float
    low_bits: int
    n_bytes: int
    tilt: float = 0.0  # s; zero if all coordinates are kept
    unevenness: float = 0.0  # Φ


def optimal_bits(n_points: int, dimension: int, eps: float) -> float:
    """The bits per point that Alon and Klartag prove necessary and sufficient, up to a constant.

    With n points in d dimensions, Theorem 1.1 gives d·log(1/ε) for d ≤ log n, then
    d·log(2 + log n/(ε²d)) up to d = log n/ε², and log n/ε² from there on. The constants here
    make it continuous, and the last case ln n/ε². It is proved for n^−0.49 ≤ ε ≤ 0.1.

    Parameters
    ----------
    n_points : int
        The number of vectors, n ≥ 1.
    dimension : int
        Their dimension, d ≥ 1.
    eps : float
        The additive error ε of inner products of unit vectors, in (0, 1).

    Returns
    -------
    float

    Examples
    --------
    >>> from lowrank_sdp.apps import sketch
    >>> round(sketch.optimal_bits(10**6, 10**5, 0.1))
    1382
    """
    if not (n_points >= 1 and dimension >= 1 and 0 < eps < 1):
        raise ValueError(
            "optimal_bits requires n_points ≥ 1, dimension ≥ 1 and 0 < eps < 1; got "
            f"{n_points=}, {dimension=} and {eps=}."
        )
    log_n = math.log(max(n_points, 2))
    effective_dimension = min(dimension, log_n / eps**2)
    return effective_dimension / 2 * math.log2(3 + min(log_n / effective_dimension, 1) / eps**2)


def select_shortest_plan(
    n_points: int, dimension: int, eps: float, failure_probability: float
) -> Plan:
    # The guarantee includes squared distances, whose error is twice that of an inner product.
    error = (eps - _NORM_ERROR) / 2
    # Union bound over two tails per pair and a few events per point.
    exponent = math.log(2 * max(n_points, 4) ** 2) - math.log(failure_probability)
    plans = [
        _plan_rounding(dimension, error, exponent),
        _plan_projection(dimension, error, exponent),
    ]
    return min(filter(None, plans), key=lambda plan: plan.n_bytes)


def _plan_rounding(dimension: int, error: float, exponent: float) -> Plan:
    a = error * np.geomspace(1e-4, 0.7, 200)
    variances = a * (error - a / (1 - a)) / (exponent - dimension / 2 * np.log1p(-(a**2)))
    # In very low dimension the worst-case error, 2·δ·√d + d·δ², allows a coarser grid.
    worst_case_step = (math.sqrt(1 + error) - 1) / math.sqrt(dimension)
    step = max(2 * math.sqrt(variances.max()), worst_case_step)
    return Plan(dimension, step, *_size_rice_code(dimension, 1 / step, exponent))


def _plan_projection(dimension: int, error: float, exponent: float) -> Plan | None:
    s, a = (error * grid.ravel() for grid in np.meshgrid(*[np.geomspace(0.02, 0.4, 40)] * 2))
    squared_norm = 1 + error
    # Φ is the Gaussian moment, plus seven standard deviations and one entry of size 7.5.
    gaussian_moment = (1 - 2 * s) ** -0.5 - 1 - s
    moment_limits = (
        gaussian_moment * (1 + 11 / math.sqrt(dimension))
        + compute_exp_remainder(56 * s) / dimension
    )
    rates = s * (error - a * squared_norm / (1 - a)) + np.log1p(-(a**2)) / 2 - moment_limits
    if not (feasible := np.flatnonzero(rates > exponent / dimension)).size:
        return None
    cost_per_coordinate = 1 + np.sqrt(squared_norm * s / a)
    best = feasible[np.argmin(cost_per_coordinate[feasible] / rates[feasible])]
    coordinate_count = math.ceil(exponent / rates[best])
    step = 2 * math.sqrt(a[best] / (s[best] * coordinate_count))
    code = _size_rice_code(coordinate_count, math.sqrt(squared_norm) / step, exponent)
    return Plan(coordinate_count, step, *code, float(s[best]), float(moment_limits[best]))


def compute_exp_remainder(x: Array) -> Array:
    return np.expm1(x) - x


def _size_rice_code(count: int, length: float, exponent: float) -> tuple[int, int]:
    """The optimal number of low bits, and the byte count, for a norm of ``length`` grid steps.

    Integer k takes at most low_bits + 1 + 2·|k|/2^low_bits bits. Randomized rounding preserves Σ|k|
    in expectation, and Hoeffding's inequality bounds the deviation.
    """
    total = math.sqrt(count) * length + min(count, math.sqrt(count * exponent / 2))
    sizes = [count * (low_bits + 1) + 2 * total / 2**low_bits for low_bits in range(24)]
    return int(np.argmin(sizes)), math.ceil(min(sizes) / 8)
