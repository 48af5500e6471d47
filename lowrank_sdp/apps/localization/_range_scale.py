"""A factor common to all readings, estimated from the distances between anchors.

Readings that are s times too long fit anchors that are s times farther apart. So each part keeps
its readings, and s is one more variable of the stress, which dilates the anchors.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from lowrank_sdp.apps.localization._network import Fit, Network, build_weighted_stress, refine_fit
from lowrank_sdp.apps.localization._objective import RobustStressObjective
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.stress import Stress, minimize_stress

#: The probability of reporting a scale where the readings are unbiased.
_SIGNIFICANCE = 1e-3
#: A smaller decrease in χ² under the first, robust fit cannot become significant.
_MIN_ROUGH_GAIN = 4.0
_REWEIGHTING_ROUNDS = 2


class ScaleEstimate(NamedTuple):
    """The factor, and the rise in χ² if it is fixed at one, with its degrees of freedom."""

    scale: float
    chi_squared: float
    degrees_of_freedom: int

    @property
    def is_significant(self) -> bool:
        """By a two-sided t-test, since the noise level is estimated too."""
        if self.degrees_of_freedom < 1:
            return False
        return self.chi_squared > stdtrit(self.degrees_of_freedom, _SIGNIFICANCE / 2) ** 2


def estimate_range_scale(parts: list[tuple[Network, Fit]]) -> ScaleEstimate:
    """From the parts with two or more distinct anchors, each fitted at a scale of one."""
    parts = [(network, fit) for network, fit in parts if network.anchors.any()]
    degrees_of_freedom = sum(network.redundancy for network, _ in parts) - 1
    if degrees_of_freedom < 1:
        return ScaleEstimate(1.0, 0.0, 0)
    networks, fits = [network for network, _ in parts], [fit for _, fit in parts]
    dilation = _Dilation(networks)
    # The fit may have rejected the anchors' readings as outliers, so begin with a wide loss.
    objectives = [RobustStressObjective(network, fit) for network, fit in parts]
    stresses = [objective.stress for objective in objectives]
    change, layouts, gain = dilation.minimize(stresses, [fit.points for fit in fits])
    widening = max(j.noise.level / fit.noise.level for j, fit in zip(objectives, fits, strict=True))
    # A wrong scale inflates the noise estimate, so the whole χ² is near the degrees of freedom.
    if gain * widening**2 < min(_MIN_ROUGH_GAIN, degrees_of_freedom / 8):
        return ScaleEstimate(1.0, 0.0, degrees_of_freedom)
    scale, fits = (
        1 + change,
        [objective.build_fit(x) for objective, x in zip(objectives, layouts, strict=True)],
    )
    for _ in range(_REWEIGHTING_ROUNDS):
        fits = [
            refine_fit(
                replace(network, anchors=scale * network.anchors), fit._replace(points=points)
            )
            for network, fit, points in zip(networks, fits, layouts, strict=True)
        ]
        stresses = [build_weighted_stress(*part) for part in zip(networks, fits, strict=True)]
        change, layouts, _ = dilation.minimize(stresses, [fit.points for fit in fits])
        scale += change
    if not scale > 0:  # the anchors collapsed: no positive factor explains the readings
        return ScaleEstimate(1.0, 0.0, degrees_of_freedom)
    chi_squared = dilation.compute_stress_increase(stresses, layouts, 1 - scale)
    return ScaleEstimate(float(scale), chi_squared, degrees_of_freedom)


class _Dilation:
    """The displacement of all nodes per unit of scale: the anchors', interpolated harmonically."""

    def __init__(self, networks: list[Network]) -> None:
        self._networks = networks
        self._fields = [network.interpolate(network.anchors) for network in networks]

    def minimize(
        self, stresses: list[Stress], layouts: list[Array]
    ) -> tuple[float, list[Array], float]:
        """Over positions and scale: the change in scale, the new layouts, and the stress gained."""
        dimension, fields = layouts[0].shape[1], self._fields
        splits = np.cumsum([len(points) for points in layouts])
        solvers, stiffness = [], 0.0
        for network, stress, field in zip(self._networks, stresses, fields, strict=True):
            solvers.append(
                network.build_preconditioner(stress.weight + 1e-3 * stress.weight.mean())
            )
            stiffness += stress.weight @ network.graph.lengths(field) ** 2

        def unpack(variables: Array) -> list[Array]:
            """The last row holds the change in scale, then zeros."""
            *parts, last_row = np.split(variables, splits)
            return [x + last_row[0, 0] * field for x, field in zip(parts, fields, strict=True)]

        def evaluate(variables: Array) -> tuple[float, Array]:
            terms = [stress(x) for stress, x in zip(stresses, unpack(variables), strict=True)]
            values, gradients = zip(*terms, strict=True)
            slope = sum(map(np.vdot, gradients, fields))
            return sum(values), np.vstack([*gradients, slope * np.eye(1, dimension)])

        def precondition(gradient: Array) -> Array:
            *parts, last_row = np.split(gradient, splits)
            steps = [solver(part) for solver, part in zip(solvers, parts, strict=True)]
            return np.vstack([*steps, last_row / stiffness])

        start = np.vstack([*layouts, np.zeros(dimension)])
        result = minimize_stress(
            evaluate, start, precondition, max_iter=300, negligible=1e-3, tol=1e-6
        )
        return result.x[-1, 0], unpack(result.x), evaluate(start)[0] - result.value

    def compute_stress_increase(
        self, stresses: list[Stress], layouts: list[Array], change: float
    ) -> float:
        """After the scale changes by this much, and the free nodes are refitted."""
        increase = 0.0
        for network, stress, points, field in zip(
            self._networks, stresses, layouts, self._fields, strict=True
        ):
            solver = network.build_preconditioner(stress.weight + 1e-3 * stress.weight.mean())
            refit = minimize_stress(
                stress, points + change * field, solver, max_iter=300, negligible=1e-2
            )
            increase += refit.value - stress(points)[0]
        return increase
