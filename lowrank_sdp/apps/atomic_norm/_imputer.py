"""Matrix completion as a scikit-learn imputer."""

import warnings
from itertools import pairwise
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from lowrank_sdp.apps.atomic_norm._column_scales import compute_column_scales
from lowrank_sdp.apps.atomic_norm._completion import PenaltyChoice
from lowrank_sdp.apps.atomic_norm._model_selection import (
    OffsetModel,
    create_completion,
    select_model,
)
from lowrank_sdp.apps.atomic_norm._offsets import (
    Observations,
    fit_column_means,
    fit_no_offsets,
    fit_shrunk_offsets,
)
from lowrank_sdp.arrays import Array, Seed, Sparse
from lowrank_sdp.atoms.measurement import Entries
from lowrank_sdp.atoms.norms import warn_unless_converged
from lowrank_sdp.atoms.protocol import Combination
from lowrank_sdp.linalg.sampled import sampled_product
from lowrank_sdp.linalg.threads import one_blas_thread
from lowrank_sdp.memory import require_memory
from lowrank_sdp.model.inputs import numbers
from lowrank_sdp.progress import Deadline

_BYTES_PER_INDEX = 1000.0  # per row and per column: the L-BFGS history at the minimum rank
_MAX_LISTED_COLUMNS = 5  # in a warning
_MIN_SCALE_ENTRIES = 10  # required to estimate a column's scale


class LowRankImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill in missing values from a matrix of low nuclear norm.

    Minimizes ½·Σ (X − Z)² over the observed entries, plus alpha·‖Z‖_*. Missing entries are
    the NaN of a dense X, the entries that a sparse X does not store, and the masked entries of a
    masked array. A column with no known entry stays NaN, and a row with none takes the column
    means; both give a warning.

    Parameters
    ----------
    alpha : float, optional
        The weight of the nuclear norm. By default, columns are divided by ``scale_``, and alpha is
        halved while that reduces the error on a held-out 10% of the entries.
    refit : bool, default=True
        With ``alpha=None``, refit the solution at its own rank with less shrinkage, if that
        reduces the held-out error. A given ``alpha`` is never refitted.
    center : bool, default=True
        Subtract each column's mean first.
    offsets : bool, optional
        Center with row and column offsets, each shrunk by its number of entries, in place of the
        column means. By default the held-out entries decide, and a given ``alpha`` implies False.
    fill_empty_columns : bool, default=False
        Fill a column with no known entry with the mean of the column means plus each row's
        offset. This prior suits columns of one kind, such as the items of a rating matrix.
    tol : float, default=1e-4
        The relative duality gap to reach.
    time_limit : float, optional
        In seconds. When it expires, the current estimate is returned.
    random_state : int, Generator or None, default=0
        Seeds the held-out split and the eigensolver.
    verbose : bool, optional
        Whether to show progress. By default, only long solves in a terminal do.

    Attributes
    ----------
    components_ : array of shape (rank, n_features)
        The right singular vectors.
    singular_values_ : array of shape (rank,)
        In descending order.
    row_factors_ : array of shape (n_samples, rank)
        The fitted matrix is ``mean_ + row_factors_ @ components_ * scale_``.
    mean_ : array of shape (n_features,)
        The column offsets. For a column with no entry NaN, or the prior if one was requested.
    row_offsets_ : array of shape (n_samples,)
        Zero without offsets. The factors above include them, as one more component.
    empty_columns_ : array of int
        The indices of the columns with no entry.
    scale_ : array of shape (n_features,)
        The column divisors: 1 for a column near the median scale, and if ``alpha`` is given.
        With row offsets, 0 for a constant column.
    alpha_, objective_, bound_, gap_ : float
        Of the penalized problem, before any refit.
    refitted_ : bool
        Whether the solution was refitted.
    status_ : Status
        The termination status of the penalized problem.

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps.atomic_norm import LowRankImputer
    >>> X = np.outer(np.arange(1.0, 9), np.arange(1.0, 7))
    >>> X[2, 3] = np.nan
    >>> float(LowRankImputer(0.01, center=False).fit_transform(X)[2, 3].round(1))
    12.0
    """

    def __init__(
        self,
        alpha: float | None = None,
        *,
        refit: bool = True,
        center: bool = True,
        offsets: bool | None = None,
        fill_empty_columns: bool = False,
        tol: float = 1e-4,
        time_limit: float | None = None,
        random_state: Seed = 0,
        verbose: bool | None = None,
    ) -> None:
        self.alpha = alpha
        self.refit = refit
        self.center = center
        self.offsets = offsets
        self.fill_empty_columns = fill_empty_columns
        self.tol = tol
        self.time_limit = time_limit
        self.random_state = random_state
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    @one_blas_thread()
    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the low-rank model to the observed entries.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        self
        """
        deadline = Deadline(self.time_limit)
        rng = np.random.default_rng(self.random_state)
        observed = self._extract_observed(X, reset=True)
        if not observed.nnz:
            raise ValueError("Every entry of X is missing.")
        self._has_row, self._has_column = map(_find_nonempty, observed.coords, observed.shape)
        known = _compress_observed(
            observed, self._has_row, self._has_column, np.ones(observed.shape[1])
        )
        models = self._get_offset_models()
        if self.alpha is None:
            known = known._replace(scales=_estimate_scales(known, self.center))
            fit_offsets, choice = select_model(known, models, self.refit, rng, deadline)
        else:
            fit_offsets, choice = models[0], PenaltyChoice(self.alpha)
        self._offsets = fit_offsets(known)
        completion = create_completion(known, self._offsets.compute_residuals(known), rng, deadline)
        result = completion.solve(choice.alpha, choice.start, tol=self.tol, verbose=self.verbose)
        warn_unless_converged(result)
        solution = Combination(result.parameters.reshape(-1, sum(known.shape)), result.weights)
        self.alpha_ = ridge = choice.alpha
        if choice.refit_rank is not None:
            leading = solution.take(np.arange(len(solution.weights)) < choice.refit_rank)
            solution, ridge = completion.refit(leading, choice.alpha)
        self.refitted_, self.status_ = ridge != self.alpha_, result.status
        self.objective_ = result.objective
        self.bound_ = result.bound
        self.gap_ = result.gap
        left, self._loadings = completion.family.factors(solution.parameters)
        self._ridges = ridge / solution.weights
        self._store_factors(known, left, solution.weights)
        return self

    def transform(self, X: Any) -> Array:
        """Fill the missing entries of X. The rows may differ from those given to `fit`.

        Parameters
        ----------
        X : array or sparse matrix of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_features)
            Dense, with the observed entries unchanged.
        """
        check_is_fitted(self)
        observed = self._extract_observed(X, reset=False)
        require_memory(8.0 * np.prod(observed.shape), "The filled matrix", "Use predict_entries.")
        known = _compress_observed(
            observed, np.ones(observed.shape[0], bool), self._has_column, self._divisors
        )
        row_offsets = self._offsets.compute_row_offsets(known)
        factors = self._regress_rows(known, self._offsets.compute_residuals(known, row_offsets))
        loadings = _expand_rows(self._loadings, self._has_column, 0.0)
        filled = factors @ (loadings.T * self.scale_)
        if row_offsets.any():
            filled += np.outer(row_offsets, self.scale_)
        filled += self.mean_
        is_empty_row = ~_find_nonempty(known.rows, len(filled))
        filled[is_empty_row] = self._empty_row
        filled[observed.coords] = observed.data
        is_incomplete = np.bincount(observed.col, minlength=observed.shape[1]) < len(filled)
        self._warn_of_empty(is_empty_row.sum(), np.flatnonzero(is_incomplete & ~self._has_column))
        return filled

    def predict_entries(self, rows: Any, columns: Any) -> Array:
        """Evaluate entries of the fitted matrix without forming it.

        Parameters
        ----------
        rows, columns : integer arrays of shape (k,)
            Indices into the X that was given to `fit`.

        Returns
        -------
        array of shape (k,)
        """
        check_is_fitted(self)
        shape = (len(self.row_factors_), self.n_features_in_)
        rows, columns = Entries((rows, columns), shape).indices
        fitted = sampled_product(rows, columns, self.row_factors_, self.components_.T)
        fitted = self.mean_[columns] + self.scale_[columns] * fitted
        is_empty_row = ~self._has_row[rows]
        fitted[is_empty_row] = self._empty_row[columns[is_empty_row]]
        empty_columns = np.unique(columns[~self._has_column[columns]])
        self._warn_of_empty(len(np.unique(rows[is_empty_row])), empty_columns)
        return fitted

    def _get_offset_models(self) -> list[OffsetModel]:
        if not self.center:
            if self.offsets:
                raise ValueError("offsets=True requires center=True.")
            return [fit_no_offsets]
        if self.offsets is None:
            return [fit_column_means, fit_shrunk_offsets]
        return [fit_shrunk_offsets if self.offsets else fit_column_means]

    def _store_factors(self, known: Observations, left: Array, values: Array) -> None:
        """The public attributes, in the shape of X, with the row offsets as one more component."""
        right = _expand_rows(self._loadings, self._has_column, 0.0)
        row_offsets = self._offsets.compute_row_offsets(known)
        if row_offsets.any():
            left, upper = np.linalg.qr(np.column_stack([left * values, row_offsets]))
            right, lower = np.linalg.qr(np.column_stack([right, np.ones(len(right))]))
            u, values, vt = np.linalg.svd(upper @ lower.T, full_matrices=False)
            left, right = left @ u, right @ vt.T
        self.row_factors_ = _expand_rows(left * values, self._has_row, 0.0)
        self.components_, self.singular_values_ = right.T, values
        self.row_offsets_ = _expand_rows(row_offsets, self._has_row, 0.0)
        means = self._offsets.columns if self.center else fit_column_means(known).columns
        prior = means.mean() if self.fill_empty_columns else np.nan
        self._empty_row = _expand_rows(means, self._has_column, prior)
        self.mean_ = _expand_rows(self._offsets.columns, self._has_column, prior)
        self.scale_ = _expand_rows(known.scales, self._has_column, 1.0)
        self._divisors = self.scale_.copy()
        self.empty_columns_ = np.flatnonzero(~self._has_column)
        if row_offsets.any():
            self._exempt_constant_columns(known)

    def _exempt_constant_columns(self, known: Observations) -> None:
        """Row offsets and shrinkage do not apply to a column whose entries are all equal."""
        values = np.zeros(known.shape[1])
        values[known.columns] = known.values
        has_variation = known.average_columns(known.values != values[known.columns]) > 0
        is_constant = ~has_variation & (np.bincount(known.columns) >= _MIN_SCALE_ENTRIES)
        columns = np.flatnonzero(self._has_column)[is_constant]
        self.mean_[columns] = self._empty_row[columns] = values[is_constant]
        self.scale_[columns] = 0.0

    def _warn_of_empty(self, row_count: int, columns: Array) -> None:
        if row_count:
            message = f"Rows with no known entry take the column means: {row_count} here."
            warnings.warn(message, stacklevel=3)
        if len(columns) and not self.fill_empty_columns:
            names = getattr(self, "feature_names_in_", np.arange(self.n_features_in_))[columns]
            listed = ", ".join(map(str, names[:_MAX_LISTED_COLUMNS]))
            if len(names) > _MAX_LISTED_COLUMNS:
                listed += ", …"
            warnings.warn(
                f"Columns with no known entry in fit stay NaN: {listed}. With "
                "fill_empty_columns=True they take the mean of the other columns.",
                stacklevel=3,
            )

    def _extract_observed(self, X: Any, reset: bool) -> Sparse:
        if np.ma.isMaskedArray(X):
            X = np.ma.filled(X.astype(float), np.nan)
        if sp.issparse(X):
            require_memory(
                _BYTES_PER_INDEX * sum(X.shape), f"Factoring a matrix of shape {X.shape}"
            )
        X = validate_data(
            self, X, accept_sparse="csr", dtype=float, ensure_all_finite="allow-nan", reset=reset
        )
        if not sp.issparse(X):
            known = np.nonzero(~np.isnan(X))
            return sp.coo_array((numbers(X[known], "The observed part of X"), known), X.shape)
        stored = sp.coo_array(X)
        if not X.has_canonical_format:
            stored.sum_duplicates()
        is_known = ~np.isnan(stored.data)
        values = numbers(stored.data[is_known], "The observed part of X")
        return sp.coo_array((values, (stored.row[is_known], stored.col[is_known])), X.shape)

    def _regress_rows(self, known: Observations, residuals: Array) -> Array:
        """Row factors by ridge regression on the components, which is the optimality condition."""
        matrix = sp.csr_array((residuals, (known.rows, known.columns)), known.shape)
        loadings = np.ascontiguousarray(self._loadings)
        ridge = np.diag(self._ridges)
        factors = np.zeros((known.shape[0], len(ridge)))
        right_hand_sides = matrix @ loadings
        batch_size = max(2**20 // (ridge.size + 1), 1)
        for start in range(0, len(factors), batch_size):
            ends = matrix.indptr[start : start + batch_size + 1]
            rows = (loadings[matrix.indices[a:b]] for a, b in pairwise(ends))
            grams = np.array([row.T @ row for row in rows]) + ridge
            block = slice(start, start + batch_size)
            factors[block] = np.linalg.solve(grams, right_hand_sides[block, :, None])[..., 0]
        return factors


def _find_nonempty(indices: Array, size: int) -> Array:
    return np.bincount(indices, minlength=size) > 0


def _compress_observed(
    observed: Sparse, has_row: Array, has_column: Array, scales: Array
) -> Observations:
    """The entries of the submatrix of the marked rows and columns, which holds all known rows."""
    rows, columns, values = observed.row, observed.col, observed.data
    if not has_column.all():
        is_kept = has_column[columns]
        rows, values = rows[is_kept], values[is_kept]
        columns = (has_column.cumsum() - 1)[columns[is_kept]]
    if not has_row.all():
        rows = (has_row.cumsum() - 1)[rows]
    shape = int(has_row.sum()), int(has_column.sum())
    return Observations(rows, columns, values, shape, scales[has_column])


def _expand_rows(values: Array, is_present: Array, fill_value: float) -> Array:
    """The inverse of ``values[is_present]``."""
    expanded = np.full((len(is_present), *values.shape[1:]), fill_value)
    expanded[is_present] = values
    return expanded


def _estimate_scales(known: Observations, is_centered: bool) -> Array:
    """Scales from each column's RMS. Columns that are nearly empty or constant get 1."""
    means = (fit_column_means if is_centered else fit_no_offsets)(known).columns
    spreads = np.sqrt(known.average_columns((known.values - means[known.columns]) ** 2))
    is_known = (np.bincount(known.columns) >= _MIN_SCALE_ENTRIES) & (
        spreads > 1e-12 * np.abs(means)
    )
    return compute_column_scales(spreads * is_known)
