"""`FairPCA`, the scikit-learn transformer."""

import warnings
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from lowrank_sdp.apps.fair_pca._checks import (
    check_parameters,
    check_rank,
    require_variance,
    warn_of_small_groups,
)
from lowrank_sdp.apps.fair_pca._concave import ConcaveFunction, make_objective
from lowrank_sdp.apps.fair_pca._data import Data, formed, prepared
from lowrank_sdp.apps.fair_pca._fitting import Fit, Fitter
from lowrank_sdp.apps.fair_pca._groups import POOLED, label_array
from lowrank_sdp.apps.fair_pca._moments import INPUT_RULES, GroupMoments, pooled_mean
from lowrank_sdp.apps.fair_pca._precision import PrecisionCheck
from lowrank_sdp.apps.fair_pca._projection import (
    TRANSFORM_RULES,
    block_coordinates,
    coordinates,
    output_type,
    points,
)
from lowrank_sdp.apps.fair_pca._report import evaluate_model
from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.chunked import is_chunked, map_rows, stand_in
from lowrank_sdp.model.solution import BoundKind
from lowrank_sdp.progress import Deadline, Progress
from lowrank_sdp.solvers.fantope.matrices import compute_graded_eigenpairs

_KEPT_BYTES = 2**24  # `fit` keeps statistics up to this size, for `partial_fit` to go on from


class FairPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """One projection that serves every group well, with a bound on the best that any could do.

    It solves the semidefinite relaxation of Tantipongpipat et al. (2019), which is exact for two
    groups, and rounds its optimum where there are more. Without groups it is plain PCA.

    Parameters
    ----------
    n_components : int
    objective : {"loss", "error", "variance", "nash"} or callable
        Minimise the largest loss (what a group's own best subspace would keep beyond this one) or
        the largest reconstruction error; maximise the least variance kept or its geometric mean.
        A callable is a concave ``f(variances) -> (value, supergradient)`` to maximise, with the
        variances in the order of ``groups_``.
    center : {"global", "group", False}
        `transform` knows no groups and subtracts the global mean, so only ``"global"`` and False
        optimise what it does. ``"group"`` centres each group by itself, as the papers do.
    tol : float
        The relative accuracy of the relaxation and of its bound.
    random_state : int, Generator, RandomState or None
        For the rounding, and for the starts and the bound on large data.
    extra_dimensions : bool
        Instead of rounding, keep up to ⌊√(2k + ¼) − 3/2⌋ more components for k groups. The
        objective is then at least as good as ``bound_``.
    method : {"auto", "covariance", "matrix_free"}
        Whether to form each group's covariance matrix, or only multiply by the data.
    time_limit : float, optional
        Seconds, after which a large fit returns what it has, with a warning and a weaker bound.
        The groups' best variances, which define the losses, are computed regardless.
    n_jobs : int, optional
        Threads for the passes over large data. By default as many as BLAS has.
    verbose : bool, optional
        Whether to show progress. By default, long fits at a terminal do.

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features)
        Orthonormal rows, ordered by the variance of the pooled data.
    objective_, bound_ : float
        Per sample. No projection of rank ``n_components`` does better than ``bound_``.
    bound_kind_, failure_probability_
        ``proved`` up to rounding, or ``probabilistic`` and wrong with this probability at most.
    groups_ : array
        The labels, sorted; tuples if there are several sensitive columns.
    group_losses_, group_errors_, group_variances_ : arrays
        Per sample, in the order of ``groups_``.
    group_weights_ : array
        The multipliers behind ``bound_``. A group with none does not hold the objective back.
    explained_variance_, explained_variance_ratio_, mean_, n_components_, n_samples_seen_
        As in scikit-learn's ``PCA``.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, digit = load_digits(return_X_y=True)
    >>> model = FairPCA(5).fit(X, sensitive_features=digit == 0)
    >>> model.transform(X).shape
    (1797, 5)
    >>> bool(abs(model.objective_ - model.bound_) < 1e-6 * model.objective_)
    True
    """

    # With metadata routing enabled, the groups arrive without being asked for.
    __metadata_request__fit: ClassVar = {"sensitive_features": True}
    __metadata_request__partial_fit: ClassVar = {"sensitive_features": True}
    __metadata_request__score: ClassVar = {"sensitive_features": True}

    def __init__(
        self,
        n_components: int = 2,
        objective: str | ConcaveFunction = "loss",
        center: Any = "global",
        tol: float = 1e-6,
        random_state: Seed = None,
        *,
        extra_dimensions: bool = False,
        method: str = "auto",
        time_limit: float | None = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.n_components = n_components
        self.objective = objective
        self.center = center
        self.tol = tol
        self.random_state = random_state
        self.extra_dimensions = extra_dimensions
        self.method = method
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(
        self, X: Any, y: Any = None, sensitive_features: Any = None, sample_weight: Any = None
    ) -> Self:
        """Find the projection.

        Parameters
        ----------
        X : array, sparse array or DataFrame of shape (n_samples, n_features)
            A Dask array or data frame stays on the workers, which send back statistics alone.
        y : ignored
        sensitive_features : array or DataFrame of shape (n_samples,) or (n_samples, n_columns)
            Each row's group. With several columns, the groups are their intersections.
        sample_weight : array of shape (n_samples,), optional
        """
        deadline = Deadline(self.time_limit)
        check_parameters(self)
        X, dtype = self._validated(X, INPUT_RULES, reset=True)
        check_rank(self.n_components, self.n_features_in_, np.inf if is_chunked(X) else X.shape[0])
        options = self.center, self.n_components, self.method, self.n_jobs
        with prepared(X, sensitive_features, sample_weight, *options) as data:
            check_rank(self.n_components, self.n_features_in_, data.sizes.sum())
            self._fit(data, dtype, deadline)
        is_small = data.moments is not None and data.moments.scatters.nbytes <= _KEPT_BYTES
        self._moments = data.moments if is_small else None
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sensitive_features: Any = None, sample_weight: Any = None
    ) -> Self:
        """Add a batch, and fit as if on all the rows so far. A batch may lack or bring groups.

        Holds one features × features matrix for each group.
        """
        check_parameters(self)
        is_first = not hasattr(self, "_moments")
        X, dtype = self._validated(X, INPUT_RULES, reset=is_first)
        check_rank(self.n_components, self.n_features_in_)
        if not is_first and self._moments is None:
            raise ValueError(
                "fit kept no covariance matrices of so many features, so partial_fit cannot go on "
                "from it. Call partial_fit from the first batch."
            )
        if not is_first and self._has_groups != (sensitive_features is not None):
            raise ValueError("Give sensitive_features with every batch, or with none.")
        moments = GroupMoments.of(X, sensitive_features, sample_weight)
        if not is_first and self._moments is not None:
            moments = self._moments + moments
        return self._fit_moments(moments, dtype)

    def fit_moments(self, moments: GroupMoments) -> Self:
        """Fit on the sum of the `GroupMoments` of some chunks, wherever they were computed."""
        check_parameters(self)
        check_rank(self.n_components, moments.means.shape[1], moments.sizes.sum())
        validate_data(self, moments.means)
        return self._fit_moments(moments, np.float64)

    def _validated(self, X: Any, rules: dict[str, Any], reset: bool = False) -> tuple[Any, type]:
        """X, and the type of what is made from it. Dask's values are checked as they are read."""
        checked = validate_data(self, stand_in(X) if is_chunked(X) else X, reset=reset, **rules)
        return X if is_chunked(X) else checked, output_type(checked)

    def _fit_moments(self, moments: GroupMoments, dtype: type) -> Self:
        with formed(moments, self.center) as data:
            self._fit(data, dtype, Deadline(self.time_limit))
        self._moments = moments
        return self

    def _fit(self, data: Data, dtype: type, deadline: Deadline) -> None:
        traces, rng = data.stages[-1].traces, np.random.default_rng(self.random_state)
        if self.objective == "nash":
            require_variance(data.labels, traces)
        with Progress("FairPCA", unit="pass", verbose=self.verbose) as progress:
            fitter = Fitter(data.stages, self.n_components, self.tol, rng, deadline, progress)
            fit = fitter.fit(self.objective, self.extra_dimensions)
        names = getattr(self, "feature_names_in_", None)
        check = PrecisionCheck(data, self.tol, self.n_features_in_, names)
        if check.needs_graded_solver(fit.metrics):
            problem = check.make_graded_problem(self.n_components)
            fit = problem.fit(self.objective, self.extra_dimensions, self.tol, rng, deadline)
            check.require_resolved(fit.metrics)
        self._store_components(fit, data, dtype)
        # Rounding must not make an error negative, nor a loss unless extra dimensions earn it.
        least_loss = 0.0 if self.n_components_ == self.n_components else -np.inf
        least = least_loss if self.objective == "loss" else -np.inf
        least = 0.0 if self.objective == "error" else least
        self.objective_, self.bound_ = np.maximum([fit.objective, fit.bound], least).tolist()
        self.failure_probability_ = fit.failure_probability
        self.bound_kind_ = BoundKind.PROBABILISTIC if fit.failure_probability else BoundKind.PROVED
        self.groups_, self.group_weights_ = label_array(data.labels), fit.weights
        self.group_variances_ = fit.metrics.variances
        self.group_losses_ = np.maximum(fit.metrics.losses, least_loss)
        self.group_errors_ = np.maximum(fit.metrics.errors, 0.0)
        warn_of_small_groups(data.labels, data.sizes, self.n_components)
        if not fit.converged:
            cause = "time_limit ran out" if deadline.expired else "The solver stalled"
            message = f"{cause} before tol was reached. bound_ is valid, but may be loose."
            warnings.warn(message, ConvergenceWarning, stacklevel=3)

    def _store_components(self, fit: Fit, data: Data, dtype: type) -> None:
        shares = data.totals / data.totals.sum()
        variances, axes = compute_graded_eigenpairs(np.tensordot(shares, fit.projected, 1))
        variances, components = np.maximum(variances[::-1], 0.0), (fit.basis @ axes[:, ::-1]).T
        largest = components[np.arange(len(components)), np.abs(components).argmax(axis=1)]
        self.components_: Array = np.zeros((len(components), self.n_features_in_), dtype)
        self.components_[:, data.columns] = components * np.sign(largest)[:, None]
        self.n_components_ = self._n_features_out = len(components)
        self.mean_ = np.zeros(self.n_features_in_)
        if self.center:
            self.mean_[data.columns] = pooled_mean(data.means, data.totals)
        self.n_samples_seen_ = int(data.sizes.sum())
        # Whole weights count as repeated rows; weights that sum to less are only proportions.
        count = max(data.totals.sum(), self.n_samples_seen_)
        self.explained_variance_ = variances * count / max(count - 1, 1)
        self.explained_variance_ratio_ = variances / (shares @ data.stages[-1].traces or 1.0)

    @property
    def _has_groups(self) -> bool:
        return self.groups_.tolist() != [POOLED]

    def transform(self, X: Any) -> Any:
        """The coordinates of the centred rows along the components. Needs no groups.

        Dask data gives a Dask array, and nothing is computed yet.
        """
        check_is_fitted(self, "components_")
        X, dtype = self._validated(X, TRANSFORM_RULES)
        if not is_chunked(X):
            return coordinates(self.components_, self.mean_, X)
        project = partial(block_coordinates, self.components_, self.mean_)
        return map_rows(project, X, self.n_components_, dtype)

    def inverse_transform(self, X: Any) -> Any:
        """The points of the original space that have these coordinates."""
        check_is_fitted(self, "components_")
        restore = partial(points, self.components_, self.mean_)
        if not is_chunked(X):
            return restore(X)
        return map_rows(restore, X, len(self.mean_), restore(stand_in(X)).dtype)

    def score(
        self, X: Any, y: Any = None, sensitive_features: Any = None, sample_weight: Any = None
    ) -> float:
        """The objective on this data; negated for "loss" and "error", so that higher is better."""
        check_is_fitted(self, "components_")
        X, _ = self._validated(X, INPUT_RULES)
        if sensitive_features is None and self._has_groups:
            warnings.warn(
                "score got no sensitive_features, so it scores the pooled data, which says nothing "
                "about fairness. For a search or a pipeline to pass the groups on, call "
                "sklearn.set_config(enable_metadata_routing=True).",
                stacklevel=2,
            )
        labels, _, metrics = evaluate_model(self, X, sensitive_features, sample_weight)
        if (costs := metrics.get_costs(self.objective)) is not None:
            return -float(costs.max())
        kept, best = metrics.variances, metrics.variances + metrics.losses
        if callable(self.objective) and sensitive_features is None:
            kept, best = (np.repeat(array, len(self.groups_)) for array in (kept, best))
        elif callable(self.objective) and labels != self.groups_.tolist():
            raise ValueError(f"objective expects the groups {self.groups_.tolist()}, got {labels}.")
        traces = metrics.variances + metrics.errors
        return float(
            make_objective(self.objective, best, traces, self.n_components, self.tol).value(kept)
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
