"""`SensorLocalization`."""

import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from lowrank_sdp.apps.localization._anchors import parse_anchors, warn_on_unit_mismatch
from lowrank_sdp.apps.localization._component import Options
from lowrank_sdp.apps.localization._edge_table import build_edge_table
from lowrank_sdp.apps.localization._failed_readings import drop_failed_readings
from lowrank_sdp.apps.localization._noise import PROPORTIONAL_FRACTIONS
from lowrank_sdp.apps.localization._solution import locate_graph
from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.graphs.distance_graph import DistanceGraph, label_components
from lowrank_sdp.graphs.laplacian import MAX_EIGENVECTORS
from lowrank_sdp.graphs.measurements import merge_readings, read_distances
from lowrank_sdp.graphs.unreduced_sdp import MAX_SDP_EDGES
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.memory import require_memory
from lowrank_sdp.parameters import positive, require_choice, require_integer
from lowrank_sdp.progress import Progress

METHODS = ("auto", "laplacian", "exact")
_BYTES_PER_NODE, _BYTES_PER_READING = 2000, 250


class SensorLocalization(BaseEstimator):
    """Positions from noisy distances between some pairs of nodes.

    Parameters
    ----------
    n_components : {1, 2, 3}
    method : {"auto", "laplacian", "exact"}
        ``"laplacian"`` is the pipeline of Weinberger, Sha, Zhu and Saul (2006) alone, and
        ``"exact"`` fits from their unreduced SDP, for up to 6,000 pairs. ``"auto"`` tries several
        starts, searches for mirrored regions, and weighs each reading by its noise.
    n_eigenvectors : int
        The size of the Laplacian basis.
    noise : {"auto", "additive", "proportional"}
        Whether errors grow with distance. ``"auto"`` estimates the mixture of the two.
    robust : bool
        Whether to look for outliers. ``method="laplacian"`` reports them but does not resist them.
    range_scale : "auto" or float
        The ratio of readings to true distances. ``"auto"`` estimates it where anchors identify
        it and it differs significantly from one.
    random_state : int, Generator or None
    verbose : bool, optional
        Whether to show progress. By default, long fits at a terminal do.

    Attributes
    ----------
    nodes_ : pandas.Index
        The node labels. Every array below has one row per node, in this order.
    embedding_ : array of shape (n_nodes, n_components)
        A part without anchors is centered, and rotated to its principal axes.
    component_labels_ : array of int
        The connected part of each node, the largest being 0.
    n_connected_components_ : int
    edges_ : pandas.DataFrame
        One row per measured pair: ``i``, ``j``, the merged ``distance``, the ``fitted`` one, the
        reading's estimated standard deviation ``sigma``, whether it is an ``outlier``, and the
        ``failed_count`` of its readings. A pair whose readings all failed is an outlier.
    range_scale_ : float
        The factor by which the readings were divided.
    converged_ : bool
        False, with a ``ConvergenceWarning``, if the residuals indicate a local minimum.
    covariances_ : array of shape (n_nodes, n_components, n_components)
    ambiguous_ : array of bool

    Examples
    --------
    >>> readings = [("a", "d", 5), ("b", "d", 3), ("c", "d", 4)]
    >>> anchors = {"a": (0, 0), "b": (4, 0), "c": (0, 3)}
    >>> positions = SensorLocalization().fit_transform(readings, anchors=anchors)
    >>> positions.loc["d"].round(3).tolist()
    [4.0, 3.0]
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        method: str = "auto",
        n_eigenvectors: int = 10,
        noise: str = "auto",
        robust: bool = True,
        range_scale: str | float = "auto",
        random_state: Seed = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.n_eigenvectors = n_eigenvectors
        self.noise = noise
        self.robust = robust
        self.range_scale = range_scale
        self.random_state = random_state
        self.verbose = verbose

    def fit(
        self, distances: Any, y: None = None, *, anchors: Any = None, weights: Any = None
    ) -> Self:
        """Locate the nodes.

        Parameters
        ----------
        distances : sparse matrix, networkx graph, or table of (i, j, distance)
            Every stored entry is a reading, zeros too. A pair may have any number of readings,
            in either direction. A graph's edges hold theirs as ``distance``, or else ``weight``.
            A negative reading, or a zero that other readings contradict, counts as failed.
        y : ignored
        anchors : dict from node to position, DataFrame indexed by node, or rows of (node, x, y)
            Nodes whose positions are known exactly.
        weights : one number per row or edge, or a matrix like ``distances``
            Relative precisions (inverse variances); zero drops a reading. By default, the
            ``weight`` given with ``distance`` in a table or graph.

        Returns
        -------
        self
        """
        options = self._validate_options()
        readings = read_distances(distances, weights, allow_negative=True)
        n_nodes, n_readings = len(readings.nodes), len(readings.distance)
        subject = f"Locating {n_nodes:,} nodes from {n_readings:,} readings"
        require_memory(_BYTES_PER_NODE * n_nodes + _BYTES_PER_READING * n_readings, subject)
        anchor_positions = parse_anchors(anchors, readings.nodes, self.n_components)
        graph = merge_readings(drop_failed_readings(readings))
        if self.method == "exact":
            _require_sdp_size(graph)
        warn_on_unit_mismatch(
            graph.with_distance(graph.distance / (options.range_scale or 1)), anchor_positions
        )
        rng = np.random.default_rng(self.random_state)
        with one_blas_thread(), Progress("localize", verbose=self.verbose) as progress:
            self._solution = solution = locate_graph(
                graph, anchor_positions, options, rng, progress
            )
        for cached_name in ("covariances_", "ambiguous_"):
            self.__dict__.pop(cached_name, None)
        self.nodes_, self._has_labels = readings.nodes, readings.has_labels
        self.embedding_, self.range_scale_ = solution.get_positions(), solution.range_scale
        self.n_connected_components_ = len(solution.components)
        is_anchored = np.array([component.is_anchored for component in solution.components])
        advice = "Each part without anchors is centred on the origin of a frame of its own."
        parts = [component.part for component in solution.components]
        self.component_labels_ = labels = label_components(
            parts, None if is_anchored.all() else advice
        )
        frame_labels = np.where(is_anchored[labels], -1, labels)
        self.edges_ = build_edge_table(readings, solution, frame_labels, self.method != "laplacian")
        self.converged_ = not any(component.is_misfit.any() for component in solution.components)
        if not self.converged_:
            self._warn_on_misfit()
        return self

    def fit_transform(
        self, distances: Any, y: None = None, *, anchors: Any = None, weights: Any = None
    ) -> Array | pd.DataFrame:
        """`fit`, then the positions: an array for a matrix, else a DataFrame indexed by node."""
        self.fit(distances, anchors=anchors, weights=weights)
        if not self._has_labels:
            return self.embedding_
        return pd.DataFrame(self.embedding_, self.nodes_, list("xyz"[: self.n_components]))

    @cached_property
    def covariances_(self) -> Array:
        """The covariance of each node's error, computed on first use.

        Without anchors, it is of the error left after rigid alignment. It does not describe the
        other positions where an `ambiguous_` node may be, and is NaN where no reading is redundant.
        """
        check_is_fitted(self, "embedding_")
        return self._solution.gather_by_node(
            [component.compute_covariances() for component in self._solution.components]
        )

    @cached_property
    def ambiguous_(self) -> Array:
        """Whether each node could be elsewhere and fit the readings, computed on first use."""
        check_is_fitted(self, "embedding_")
        has_anchors = any(component.is_anchored for component in self._solution.components)
        lacks_anchors = [
            has_anchors and not component.is_anchored for component in self._solution.components
        ]
        return self._solution.gather_by_node(
            [
                c.find_ambiguous_nodes() | a
                for c, a in zip(self._solution.components, lacks_anchors, strict=True)
            ]
        )

    def _validate_options(self) -> Options:
        require_integer("n_components", self.n_components, 1, 3)
        require_integer("n_eigenvectors", self.n_eigenvectors, self.n_components, MAX_EIGENVECTORS)
        require_choice("method", self.method, METHODS)
        require_choice("noise", self.noise, PROPORTIONAL_FRACTIONS)
        scale = None
        if not (isinstance(self.range_scale, str) and self.range_scale == "auto"):
            scale = positive('range_scale, unless "auto",', self.range_scale)
        return Options(self.method, self.n_eigenvectors, self.noise, bool(self.robust), scale)

    def _warn_on_misfit(self) -> None:
        is_misfit = self._solution.gather_by_node([c.is_misfit for c in self._solution.components])
        examples = ", ".join(map(repr, self.nodes_[is_misfit][:5].tolist()))
        warnings.warn(
            f"No layout was found that fits the readings around {is_misfit.sum()} nodes, such as "
            f"{examples}. The result is probably a local minimum, whose residuals do not show "
            "which readings are faulty. Try another random_state or method.",
            ConvergenceWarning,
            stacklevel=3,
        )


def _require_sdp_size(graph: DistanceGraph) -> None:
    edge_count = np.bincount(graph.compute_component_labels()[graph.i]).max(initial=0)
    if edge_count > MAX_SDP_EDGES:
        raise ValueError(
            f"method='exact' takes at most {MAX_SDP_EDGES:,} measured pairs in a connected part; "
            f"got {edge_count:,}. Use method='auto'."
        )
