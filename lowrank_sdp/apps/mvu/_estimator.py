"""The maximum variance unfolding estimator."""

from typing import Any, NamedTuple, Self

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_array, check_is_fitted, check_non_negative, validate_data

from lowrank_sdp.apps.mvu._exact import MAX_POINT_COUNT, unfold_exactly
from lowrank_sdp.apps.mvu._laplacian import compute_embedding, unfold_laplacian
from lowrank_sdp.apps.mvu._neighbors import (
    build_neighbor_graph,
    compute_barycentric_weights,
    find_distinct_rows,
)
from lowrank_sdp.apps.mvu._outliers import detect_bridge_nodes, detect_outliers, place_outliers
from lowrank_sdp.apps.mvu._placement import place_components
from lowrank_sdp.apps.mvu._search import PointSearch, find_nearest_stored
from lowrank_sdp.apps.mvu._short_circuits import DistanceFunction, detect_short_circuits
from lowrank_sdp.arrays import Array, Seed, Sparse
from lowrank_sdp.graphs.distance_graph import DistanceGraph, label_components
from lowrank_sdp.graphs.geometry import principal_axes
from lowrank_sdp.graphs.laplacian import MAX_EIGENVECTORS
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.parameters import require_choice, require_integer
from lowrank_sdp.progress import Deadline

#: ``method="auto"`` solves exactly up to this size, which takes about a third of a second.
_MAX_EXACT_EDGE_COUNT, _MAX_EXACT_POINT_COUNT = 700, 120
_BYTES_PER_NEIGHBOR = 300
_TRANSFORM_BATCH_SIZE = 1024
#: In `transform`, a neighbour is on another layer of the manifold if it is unfolded this many times
#: farther from the nearest one than the triangle inequality allows in the input.
_MAX_NEIGHBOR_STRETCH = 3.0


class _UnfoldedComponent(NamedTuple):
    """A connected component's full coordinates, its embedding, and a bound on its variance."""

    points: Array
    embedding: Array
    bound: float


class MaximumVarianceUnfolding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Manifold learning that maximises variance subject to the distances between neighbours.

    Maximises Σ‖yᵢ − ȳ‖² subject to ‖yᵢ − yⱼ‖ ≤ ‖xᵢ − xⱼ‖ on the edges of the symmetrised
    k-nearest-neighbour graph (Weinberger and Saul, 2006). Duplicate samples are merged.

    Parameters
    ----------
    n_components : int, default=2
        The dimension of the embedding.
    n_neighbors : int, default=10
        The number of nearest neighbours that each sample is connected to.
    method : {"auto", "exact", "laplacian"}, default="auto"
        ``"exact"`` solves that SDP, for up to 3,000 points. ``"laplacian"`` penalises changes of
        edge length instead, in a low-dimensional basis. ``"auto"`` is exact up to 120 points and
        700 edges. Only ``"exact"`` keeps outliers and short circuits, and does not refit a flat
        result.
    n_eigenvectors : int, default=10
        The number of Laplacian eigenvectors in the basis.
    metric : {"euclidean", "precomputed"}, default="euclidean"
        If precomputed, X is a dense distance matrix, or a sparse one whose stored entries are
        the edges.
    tol : float, default=1e-6
        The tolerance of the exact SDP, as in `solve`.
    time_limit : float, optional
        The time limit of the exact SDP, in seconds.
    random_state : int, Generator or None, default=0
        The seed of the solvers' initial points.
    n_jobs : int, optional
        The number of threads of the neighbour search.
    verbose : bool, optional
        Whether the exact SDP reports progress, as in `solve`.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_samples, n_components)
        The coordinates of the training samples.
    eigenvalues_ : ndarray
        The unfolded Gram matrix's spectrum, descending. It drops after the intrinsic dimension.
    explained_variance_ratio_ : ndarray
        ``eigenvalues_`` divided by their sum.
    objective_ : float
        The sum of ``eigenvalues_``.
    bound_ : float
        An upper bound on the SDP's optimal value; NaN for the Laplacian method.
    method_ : {"exact", "laplacian"}
        The method that was used.
    outliers_ : ndarray of bool, shape (n_samples,)
        The samples far off the manifold. They are positioned after the others are unfolded, and
        are excluded from the spectrum, the objective and the bound.
    short_circuits_ : ndarray of shape (n_edges, 2)
        The pairs of samples whose edge was removed because it cuts across the manifold.
    component_labels_ : ndarray of int, shape (n_samples,)
        The connected component of each sample, the largest being 0. Components are unfolded
        separately and positioned by the distances between them.
    n_connected_components_ : int
        The number of connected components, outliers excluded.

    Examples
    --------
    >>> angle = np.linspace(0, np.pi, 20)
    >>> arc = np.c_[np.cos(angle), np.sin(angle)]
    >>> model = MaximumVarianceUnfolding(n_components=1, n_neighbors=2).fit(arc)
    >>> round(float(np.ptp(model.embedding_)), 1)
    3.1
    """

    def __init__(
        self,
        n_components: int = 2,
        n_neighbors: int = 10,
        *,
        method: str = "auto",
        n_eigenvectors: int = 10,
        metric: str = "euclidean",
        tol: float = 1e-6,
        time_limit: float | None = None,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_neighbors = n_neighbors
        self.method = method
        self.n_eigenvectors = n_eigenvectors
        self.metric = metric
        self.tol = tol
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: Any, y: None = None) -> Self:
        """Compute the embedding of the training samples.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            The samples, or their square distance matrix if ``metric="precomputed"``.
        y : None
            Ignored.

        Returns
        -------
        self
        """
        require_integer("n_components", self.n_components, 1)
        require_integer("n_neighbors", self.n_neighbors, 1)
        require_integer("n_eigenvectors", self.n_eigenvectors, 1, MAX_EIGENVECTORS)
        require_choice("method", self.method, ("auto", "exact", "laplacian"))
        require_choice("metric", self.metric, ("euclidean", "precomputed"))
        deadline, rng = Deadline(self.time_limit), np.random.default_rng(self.random_state)
        X = self._validate_input(X, reset=True)
        self._check_size(X)
        distances, row_of_sample = self._compute_neighbor_distances(X)
        graph, self._node_of_row = build_neighbor_graph(distances)
        node_of_sample = self._node_of_row[row_of_sample]
        sample_of_node = np.unique(node_of_sample, return_index=True)[1]
        get_distances = self._make_distance_function(X, sample_of_node)
        is_outlier, is_cut = self._detect_defects(graph, get_distances)
        self.short_circuits_ = sample_of_node[np.column_stack([graph.i, graph.j])[is_cut]]
        graph = graph.with_edges(~is_cut) if is_cut.any() else graph
        inliers = np.flatnonzero(~is_outlier)
        components = list(graph.among(~is_outlier).parts())
        self.method_ = self._select_method(components[0].graph)
        self._part_of_node = np.full(graph.n_nodes, -1)
        placement = "by their distances" if get_distances else "side by side, at arbitrary offsets"
        advice = (
            f"They are unfolded separately and placed {placement}; more neighbours may join them."
        )
        self._part_of_node[inliers] = label_components(components, advice)
        with one_blas_thread():
            unfolded = [
                self._unfold_component(component.graph, deadline, rng) for component in components
            ]
        component_nodes = [inliers[component.nodes] for component in components]
        self._merge_components(graph.n_nodes, component_nodes, unfolded)
        place_outliers(graph, self._leading, self._part_of_node)
        self._points[is_outlier, : self.n_components] = self._leading[is_outlier]
        if len(components) > 1:
            with one_blas_thread():
                self._leading[:] = place_components(
                    self._leading, self._part_of_node, get_distances
                )
        self.embedding_ = self._leading[node_of_sample]
        self.component_labels_ = self._part_of_node[node_of_sample]
        self.outliers_ = is_outlier[node_of_sample]
        self.n_connected_components_ = len(components)
        self._n_features_out = self.n_components
        return self

    def fit_transform(self, X: Any, y: None = None) -> Array:
        """Fit to the samples and return their embedding.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            As in `fit`.
        y : None
            Ignored.

        Returns
        -------
        ndarray of shape (n_samples, n_components)
        """
        return self.fit(X).embedding_

    def transform(self, X: Any) -> Array:
        """Embed new samples by barycentric interpolation of their nearest training samples.

        Parameters
        ----------
        X : array-like of shape (n_queries, n_features)
            The samples, or their distances to the training samples if ``metric="precomputed"``.

        Returns
        -------
        ndarray of shape (n_queries, n_components)
        """
        check_is_fitted(self, "embedding_")
        X = self._validate_input(X, reset=False)
        batches = gen_batches(X.shape[0], _TRANSFORM_BATCH_SIZE)
        return np.vstack([self._transform_batch(X[batch]) for batch in batches])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.pairwise = inputs.sparse = inputs.positive_only = self.metric == "precomputed"
        return tags

    def _validate_input(self, X: Any, reset: bool) -> Any:
        is_precomputed = self.metric == "precomputed"
        validated = check_array(
            X,
            dtype=np.float64,
            accept_sparse="csr" if is_precomputed else False,
            ensure_min_samples=2 if reset else 1,
            ensure_all_finite=False,
        )
        numbers(validated.data if sp.issparse(validated) else validated, "X")
        validate_data(self, X, reset=reset, skip_check_array=True)
        X = validated
        if is_precomputed:
            check_non_negative(X, type(self).__name__)
            if reset and X.shape[0] != X.shape[1]:
                raise ValueError(f"Precomputed distances must be square, got shape {X.shape}.")
            if reset and X.diagonal().max() > 1e-6 * X.max():
                raise ValueError(
                    "Precomputed distances must be zero on the diagonal, got entries up to "
                    f"{X.diagonal().max():.3g}. Convert similarities to distances."
                )
        return X

    def _check_size(self, X: Any) -> None:
        sample_count = X.shape[0]
        if self.method == "exact" and sample_count > MAX_POINT_COUNT:
            raise ValueError(
                f"method='exact' takes at most {MAX_POINT_COUNT} points, got {sample_count}. "
                "Use method='laplacian'."
            )
        edge_count = X.nnz if sp.issparse(X) else sample_count * min(self.n_neighbors, sample_count)
        subject = f"Unfolding {sample_count:,} points with {edge_count:,} edges"
        require_memory(_BYTES_PER_NEIGHBOR * edge_count, subject, "Use fewer points or neighbours.")

    def _compute_neighbor_distances(self, X: Any) -> tuple[Sparse, Array]:
        """The distances between neighbours among the distinct rows, and each sample's row."""
        self._first_samples: Array | slice = slice(None)
        if sp.issparse(X):
            return X, np.arange(X.shape[0])
        first_samples, row_of_sample = find_distinct_rows(X)
        self._first_samples = first_samples
        row_count = len(first_samples)
        neighbor_count = min(self.n_neighbors + 1, row_count)  # the nearest is the point itself
        if self.metric == "precomputed":
            distances, indices = find_nearest_stored(
                X[np.ix_(first_samples, first_samples)], neighbor_count
            )
        else:
            self._search = PointSearch(X[first_samples], self.n_jobs)
            distances, indices = self._search.find_nearest(self._search.rows, neighbor_count)
        distances[indices == np.arange(row_count)[:, None]] = 0
        row_starts = neighbor_count * np.arange(row_count + 1)
        entries = distances.ravel(), indices.ravel(), row_starts
        return sp.csr_array(entries, (row_count, row_count)), row_of_sample

    def _make_distance_function(self, X: Any, sample_of_node: Array) -> DistanceFunction | None:
        """Distances between any nodes, which a sparse matrix does not hold."""
        if sp.issparse(X):
            return None
        if self.metric == "precomputed":
            return lambda first, second: X[np.ix_(sample_of_node[first], sample_of_node[second])]
        return lambda first, second: cdist(X[sample_of_node[first]], X[sample_of_node[second]])

    def _detect_defects(
        self, graph: DistanceGraph, get_distances: DistanceFunction | None
    ) -> tuple[Array, Array]:
        """Masks of the outlier nodes and of the short-circuit edges."""
        is_cut = np.zeros(graph.n_edges, bool)
        if self.method == "exact":
            return np.zeros(graph.n_nodes, bool), is_cut
        is_outlier = detect_outliers(graph, self.n_neighbors)
        is_inner = ~is_outlier[graph.i] & ~is_outlier[graph.j]
        inner = graph if is_inner.all() else graph.with_edges(is_inner)
        is_cut[is_inner] = detect_short_circuits(inner, get_distances)
        if is_cut.any():
            is_outlier |= detect_bridge_nodes(inner, is_cut[is_inner], self.n_neighbors)
        return is_outlier, is_cut

    def _select_method(self, largest: DistanceGraph) -> str:
        is_small = (
            largest.n_nodes <= _MAX_EXACT_POINT_COUNT and largest.n_edges <= _MAX_EXACT_EDGE_COUNT
        )
        if self.method == "exact" or (self.method == "auto" and is_small):
            return "exact"
        require_integer("n_components", self.n_components, 1, MAX_EIGENVECTORS)
        return "laplacian"

    def _unfold_component(
        self, graph: DistanceGraph, deadline: Deadline, rng: np.random.Generator
    ) -> _UnfoldedComponent:
        if graph.n_nodes == 1:
            return _UnfoldedComponent(np.zeros((1, 1)), np.zeros((1, self.n_components)), 0.0)
        unit, graph = graph.unit, graph.normalized()
        if self.method_ == "laplacian":
            points = unfold_laplacian(graph, self.n_components, self.n_eigenvectors, rng)
            bound = np.nan
        else:
            time_limit = None if self.time_limit is None else deadline.remaining
            points, bound = unfold_exactly(graph, self.tol, time_limit, rng, self.verbose)
        if self.method == "exact":
            embedding = principal_axes(points, self.n_components)
        else:
            embedding = compute_embedding(graph, points, self.n_components)
        return _UnfoldedComponent(unit * points, unit * embedding, unit**2 * bound)

    def _merge_components(
        self, node_count: int, component_nodes: list[Array], unfolded: list[_UnfoldedComponent]
    ) -> None:
        """Set the spectrum, the objective, the bound, and two arrays of coordinates by node.

        ``_points`` has every dimension of the unfolding; ``_leading`` is the embedding.
        """
        dimension = max(self.n_components + 1, *(result.points.shape[1] for result in unfolded))
        self._points = np.zeros((node_count, dimension))
        self._leading = np.zeros((node_count, self.n_components))
        for nodes, result in zip(component_nodes, unfolded, strict=True):
            self._points[nodes, : result.points.shape[1]] = result.points
            self._leading[nodes] = result.embedding
        self.eigenvalues_ = (self._points**2).sum(axis=0)
        self.objective_ = float(self.eigenvalues_.sum())
        self.bound_ = float(sum(result.bound for result in unfolded))
        self.explained_variance_ratio_ = self.eigenvalues_ / (self.objective_ or 1.0)

    def _transform_batch(self, X: Any) -> Array:
        neighbor_count = min(self.n_neighbors, len(self._node_of_row))
        if self.metric == "precomputed":
            distances, indices = find_nearest_stored(X[:, self._first_samples], neighbor_count)
            # Unfolding preserves local distances, so its coordinates can replace the input's.
            coordinates = self._points[self._node_of_row[indices]]
        else:
            distances, indices = self._search.find_nearest(X, neighbor_count)
            coordinates = self._search.rows[indices]
        nodes = self._node_of_row[indices]
        component = self._part_of_node[nodes]
        unfolded = self._leading[nodes]
        separation = np.linalg.norm(unfolded - unfolded[:, :1], axis=2)
        is_same_layer = separation <= _MAX_NEIGHBOR_STRETCH * (distances + distances[:, :1])
        is_usable = (component == component[:, :1]) & is_same_layer
        weights = compute_barycentric_weights(np.where(is_usable, distances, np.inf), coordinates)
        return np.einsum("pk,pkc->pc", weights, unfolded)
