"""The localization of one connected component, and conversion to and from the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lowrank_sdp.apps.localization._ambiguity import find_mirrorable_nodes, find_non_rigid_nodes
from lowrank_sdp.apps.localization._diagnostics import find_misfit_nodes
from lowrank_sdp.apps.localization._fallback import fit_from_start, improve_fit
from lowrank_sdp.apps.localization._initialization import run_laplacian_pipeline
from lowrank_sdp.apps.localization._network import MIN_REDUNDANCY, Fit, Network, estimate_noise
from lowrank_sdp.apps.localization._noise import PROPORTIONAL_FRACTIONS
from lowrank_sdp.apps.localization._search import search_layout
from lowrank_sdp.apps.localization._uncertainty import compute_covariances
from lowrank_sdp.arrays import Array
from lowrank_sdp.graphs.distance_graph import ConnectedComponent
from lowrank_sdp.graphs.geometry import principal_axes
from lowrank_sdp.graphs.unreduced_sdp import solve_unreduced_sdp
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.progress import Progress


class Options(NamedTuple):
    method: str
    n_eigenvectors: int
    noise: str
    robust: bool
    #: None estimates it.
    range_scale: float | None


@dataclass(frozen=True)
class Component:
    """A located component. ``fit`` is in units of its typical edge.

    ``anchor_positions`` has one row per node, which is NaN unless the node is an anchor.
    """

    part: ConnectedComponent
    anchor_positions: Array
    network: Network
    fit: Fit
    has_noise_estimate: bool
    #: Whether the fit came from a search that may have missed the global minimum.
    is_unconfirmed: bool

    @property
    def unit(self) -> float:
        return self.part.graph.unit

    @property
    def is_anchored(self) -> bool:
        return bool(self.network.is_anchor.any())

    def get_positions(self) -> Array:
        is_anchor = self.network.is_anchor
        origin = self.anchor_positions[is_anchor].mean(axis=0) if self.is_anchored else 0.0
        return np.where(
            is_anchor[:, None], self.anchor_positions, origin + self.unit * self.fit.points
        )

    def get_deviations(self) -> Array:
        return self.unit / np.sqrt(self.fit.precision) * (1 if self.has_noise_estimate else np.nan)

    def inherit_noise(self, other: "Component") -> "Component":
        """Use the noise model of ``other`` if this component has too few redundant edges."""
        if self.network.redundancy >= MIN_REDUNDANCY or other.network.redundancy < MIN_REDUNDANCY:
            return self
        noise = other.fit.noise.rescale(other.unit / self.unit)
        precision = noise.compute_precision(self.network.graph, self.network.graph.distance)
        return replace(
            self, fit=self.fit._replace(noise=noise, precision=precision), has_noise_estimate=True
        )

    @cached_property
    def is_misfit(self) -> Array:
        """For each node, whether it lies in a region for which no consistent layout was found."""
        return find_misfit_nodes(self.network, self.fit)

    @cached_property
    def _is_non_rigid(self) -> Array:
        return find_non_rigid_nodes(self.network, self.fit)

    @one_blas_thread()
    def find_ambiguous_nodes(self) -> Array:
        if self.network.is_trivial:
            return ~self.network.is_anchor
        is_mirrorable = find_mirrorable_nodes(replace(self.network), self.fit)
        return self._is_non_rigid | self.is_misfit | is_mirrorable

    @one_blas_thread()
    def compute_covariances(self) -> Array:
        if self.network.is_trivial or not self.has_noise_estimate:
            unknown = np.where(self.network.is_anchor, 0, np.nan)
            return unknown[:, None, None] * np.ones((self.network.dimension,) * 2)
        return self.unit**2 * compute_covariances(self.network, self.fit, self._is_non_rigid)


def locate_component(
    part: ConnectedComponent,
    anchor_positions: Array,
    options: Options,
    rng: np.random.Generator,
    progress: Progress,
) -> Component:
    is_anchor = ~np.isnan(anchor_positions[:, 0])
    anchors = anchor_positions[is_anchor]
    if is_anchor.any():
        anchors = (anchors - anchors.mean(axis=0)) / part.graph.unit
    proportional_fractions = PROPORTIONAL_FRACTIONS[options.noise]
    network = Network(
        part.graph.normalized(),
        anchor_positions.shape[1],
        is_anchor,
        anchors,
        proportional_fractions,
        options.robust,
    )
    is_unconfirmed = False
    if network.is_trivial:
        points = anchors if is_anchor.any() else np.zeros_like(anchor_positions)
        fit = estimate_noise(network, Fit.from_points(network, points))
    elif len(is_anchor) == 2 and not is_anchor.any():  # fragmented networks hold many such pairs
        fit = Fit.from_points(network, np.outer([0, 1.0], np.eye(network.dimension)[0]))
    elif options.method == "laplacian":
        points = run_laplacian_pipeline(network, options.n_eigenvectors, rng)
        fit = estimate_noise(network, Fit.from_points(network, points))
    elif options.method == "exact":
        fit = fit_from_start(network, solve_unreduced_sdp(network.graph, network.dimension))
    else:
        fit, is_unconfirmed = search_layout(network, options.n_eigenvectors, rng, progress)
        is_unconfirmed = is_unconfirmed or bool(find_misfit_nodes(network, fit).any())
    return _build_component(part, anchor_positions, network, fit, is_unconfirmed)


def improve_component(
    component: Component, rng: np.random.Generator, progress: Progress
) -> Component:
    """Apply the fallback searches if the first fit is unconfirmed."""
    if not component.is_unconfirmed:
        return component
    fit = improve_fit(component.network, component.fit, rng, progress)
    return _build_component(
        component.part, component.anchor_positions, component.network, fit, False
    )


def _build_component(
    part: ConnectedComponent,
    anchor_positions: Array,
    network: Network,
    fit: Fit,
    is_unconfirmed: bool,
) -> Component:
    if not network.is_anchor.any():
        fit = fit._replace(points=fit.points * part.graph.distance.any())  # or all nodes coincide
        fit = fit._replace(points=principal_axes(fit.points, network.dimension))
    # A copy of the network drops its cached factorizations, which are large and do not pickle.
    return Component(
        part, anchor_positions, replace(network), fit, network.redundancy > 0, is_unconfirmed
    )
