"""Regression on randomly sampled atoms (random features)."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import sklearn  # submodules load lazily, and the other estimators do not need them
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from lowrank_sdp.apps.atomic_norm._column_scales import compute_column_scales
from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.atoms.protocol import validate_shape
from lowrank_sdp.linalg.hermitian import to_dense
from lowrank_sdp.linalg.quiet import ignored_warnings
from lowrank_sdp.memory import require_memory
from lowrank_sdp.parameters import positive

_DEFAULT_COMPONENTS = 500
_SAMPLE_BATCH_SIZE = 2048
_RELATIVE_ALPHAS = np.logspace(-12, 1, 53)  # relative to the Gram matrix's largest eigenvalue


class RandomFeatureRegressor(RegressorMixin, BaseEstimator):
    """Ridge regression on random features, or on a few of them chosen greedily.

    With n features the error falls at least as 1/√n (Rahimi and Recht, 2008). The features are
    computed in batches of samples, so memory does not grow with the number of samples.

    Parameters
    ----------
    sampler : transformer, optional
        Any of ``sklearn.kernel_approximation``. By default ``RBFSampler(gamma="scale")`` with
        500 components, on X with centered and rescaled columns.
    n_selected : int, optional
        Keep this many features, by orthogonal matching pursuit.
    alpha : float, optional
        The ridge penalty. By default, generalized cross-validation chooses it.
    random_state : int, Generator or None
        Seeds a sampler that has no seed of its own.

    Attributes
    ----------
    sampler_ : transformer
        The fitted sampler.
    selected_ : array of int
        The indices of the selected features.
    coef_ : array
        One weight per selected feature.
    intercept_ : float
        The constant term, which is not penalized.
    alpha_ : float
        The ridge penalty that was used.

    Examples
    --------
    >>> import numpy as np
    >>> from lowrank_sdp.apps.atomic_norm import RandomFeatureRegressor
    >>> X = np.linspace(-3, 3, 200)[:, None]
    >>> model = RandomFeatureRegressor(n_selected=10, random_state=0).fit(X, np.sin(X[:, 0]))
    >>> len(model.coef_), model.score(X, np.sin(X[:, 0])) > 0.999
    (10, True)
    """

    def __init__(
        self,
        sampler: Any = None,
        n_selected: int | None = None,
        *,
        alpha: float | None = None,
        random_state: Seed = None,
    ) -> None:
        self.sampler = sampler
        self.n_selected = n_selected
        self.alpha = alpha
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the features and fit their weights.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        y : array of shape (n_samples,)

        Returns
        -------
        self
        """
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True)
        if self.alpha is not None:
            positive("alpha", self.alpha)
        # gamma="scale" would take a difference between the columns' means for variance.
        self._offset = X.mean(axis=0) if self.sampler is None else 0.0
        is_varying = np.ptp(X, axis=0) > 0  # the std of a constant column is rounding error
        self._scales = (
            compute_column_scales(X.std(axis=0) * is_varying) if self.sampler is None else 1.0
        )
        self.sampler_ = self._create_sampler().fit((X - self._offset) / self._scales)
        centered = y - np.mean(y, dtype=float)
        mean, gram, right_hand_side = self._accumulate_statistics(X, centered)
        self.selected_ = np.arange(len(gram))
        self.alpha_, self.coef_ = _solve_ridge(gram, right_hand_side, centered, self.alpha)
        if self.n_selected is not None:
            selected = self.selected_ = _select_features(
                gram, right_hand_side, self.alpha_, self.n_selected
            )
            selected_gram = gram[np.ix_(selected, selected)]
            self.alpha_, self.coef_ = _solve_ridge(
                selected_gram, right_hand_side[selected], centered, self.alpha
            )
        self.intercept_ = float(np.mean(y, dtype=float) - mean[self.selected_] @ self.coef_)
        return self

    def predict(self, X: Any) -> Array:
        """Predict the target.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,)
        """
        check_is_fitted(self)
        X = validate_data(self, X, dtype=float, reset=False)
        parts = [
            features[:, self.selected_] @ self.coef_
            for _, features in self._generate_feature_batches(X)
        ]
        return np.concatenate(parts) + self.intercept_

    def _create_sampler(self) -> Any:
        default = sklearn.kernel_approximation.RBFSampler(
            gamma="scale", n_components=_DEFAULT_COMPONENTS
        )
        sampler = clone(default if self.sampler is None else self.sampler)
        if sampler.get_params().get("random_state", 0) is None:
            seed = self.random_state
            if isinstance(seed, np.random.Generator):  # not accepted by scikit-learn
                seed = int(seed.integers(2**32))
            sampler.set_params(random_state=seed)
        return sampler

    def _generate_feature_batches(self, X: Array) -> Iterator[tuple[slice, Array]]:
        for rows in gen_batches(len(X), _SAMPLE_BATCH_SIZE):
            features = self.sampler_.transform((X[rows] - self._offset) / self._scales)
            yield rows, features.to_numpy() if hasattr(features, "iloc") else to_dense(features)

    def _accumulate_statistics(self, X: Array, centered: Array) -> tuple[Array, Array, Array]:
        """The features' mean, their centered Gram matrix, and their products with the target."""
        feature_count = next(self._generate_feature_batches(X[:1]))[1].shape[1]
        require_memory(32.0 * feature_count**2, f"Regression on {feature_count:,} features")
        # Shifting by the first batch's mean avoids cancellation.
        shift = next(self._generate_feature_batches(X))[1].mean(axis=0)
        total = np.zeros(feature_count)
        gram = np.zeros((feature_count, feature_count))
        right_hand_side = np.zeros(feature_count)
        for rows, features in self._generate_feature_batches(X):
            features = features - shift
            total += features.sum(axis=0)
            gram += features.T @ features
            right_hand_side += centered[rows] @ features
        return shift + total / len(X), gram - np.outer(total, total) / len(X), right_hand_side


def _solve_ridge(
    gram: Array, right_hand_side: Array, y: Array, alpha: float | None
) -> tuple[float, Array]:
    """α and the ridge coefficients. If ``alpha`` is None, generalized cross-validation sets α."""
    values, vectors = np.linalg.eigh(gram)
    values, projections = np.maximum(values, 0.0), right_hand_side @ vectors
    if alpha is None:
        alphas = _RELATIVE_ALPHAS[:, None] * (values.max(initial=0.0) or 1.0)
        explained = (projections**2 * (values + 2 * alphas) / (values + alphas) ** 2).sum(axis=1)
        # Counting each parameter 1.4 times guards against interpolation (Kim and Gu, 2004).
        degrees_of_freedom = len(y) - 1 - 1.4 * (values / (values + alphas)).sum(axis=1)
        scores = (
            np.maximum(y @ y - explained, 1e-14 * (y @ y))
            / np.maximum(degrees_of_freedom, 1e-9) ** 2
        )
        alpha = float(alphas[scores.argmin(), 0])
    return alpha, vectors @ (projections / (values + alpha))


def _select_features(gram: Array, right_hand_side: Array, alpha: float, n_selected: int) -> Array:
    """The indices of ``n_selected`` features, by orthogonal matching pursuit."""
    (feature_count,) = validate_shape(n_selected, "n_selected")
    if feature_count > len(gram):
        raise ValueError(
            f"n_selected is {feature_count}, but the sampler produces {len(gram)} features."
        )
    norms = np.sqrt(np.abs(gram.diagonal()) + alpha)
    cosines = (gram + alpha * np.eye(len(gram))) / norms / norms[:, None]
    target = right_hand_side / norms / (np.abs(right_hand_side / norms).max() or 1.0)
    with ignored_warnings():  # it warns when an exact fit ends it early
        return np.flatnonzero(
            sklearn.linear_model.orthogonal_mp_gram(cosines, target, n_nonzero_coefs=feature_count)
        )
