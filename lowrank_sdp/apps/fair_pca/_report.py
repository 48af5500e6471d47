"""How well a projection, fair or not, serves each group of some data."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.linalg
from sklearn.utils import check_array

from lowrank_sdp.apps.fair_pca._data import prepared
from lowrank_sdp.apps.fair_pca._fitting import Fitter
from lowrank_sdp.apps.fair_pca._metrics import GroupMetrics
from lowrank_sdp.apps.fair_pca._moments import INPUT_RULES, Center
from lowrank_sdp.apps.fair_pca._precision import PrecisionCheck
from lowrank_sdp.arrays import Array
from lowrank_sdp.chunked import is_chunked, stand_in
from lowrank_sdp.progress import Deadline, Progress

_TOL = 1e-6


class Evaluation(NamedTuple):
    labels: list[Any]
    sizes: Array
    metrics: GroupMetrics


def evaluate_model(model: Any, X: Any, sensitive_features: Any, sample_weight: Any) -> Evaluation:
    """For checked data, centred as the model's `transform` does unless it centres each group."""
    # float32 components are orthonormal to 1e-7 only, which would show in the losses.
    basis = scipy.linalg.orth(np.asarray(model.components_, float).T)
    has_extra_dimensions = getattr(model, "extra_dimensions", False)
    rank = model.n_components if has_extra_dimensions else len(model.components_)
    center: Center = np.asarray(getattr(model, "mean_", np.zeros(len(basis))), float)
    if getattr(model, "center", None) == "group":
        center = "group"
    with prepared(X, sensitive_features, sample_weight, center, rank) as data:
        rng, quiet = np.random.default_rng(0), Progress("", verbose=False)
        fitter = Fitter(data.stages, rank, _TOL, rng, Deadline(), quiet)
        best, exact, used_rows = fitter.best_variances(), data.stages[-1], basis[data.columns]
        variances = np.array([exact.variance(k, used_rows) for k in range(len(best))])
        metrics = GroupMetrics.from_variances(variances, best, exact.traces)
        tol = max(_TOL, model.tol) if hasattr(model, "group_losses_") else _TOL
        check = PrecisionCheck(data, tol, len(basis), getattr(model, "feature_names_in_", None))
        if check.needs_graded_solver(metrics):
            # The triangular factor stands for the rows of all the empty columns of sparse data.
            unused_rows = np.linalg.qr(np.delete(basis, data.columns, axis=0), mode="r")
            problem = check.make_graded_problem(rank)
            metrics = problem.compute_metrics(np.vstack([used_rows, unused_rows]))
            check.require_resolved(metrics)
    return Evaluation(data.labels, data.sizes, metrics)


def group_report(
    model: Any, X: Any, sensitive_features: Any, sample_weight: Any = None
) -> pd.DataFrame:
    """Each group's rows, and its variance kept, reconstruction error and loss, per sample.

    The loss is the variance that the group's own best subspace would keep beyond the model's.

    Parameters
    ----------
    model : a fitted `FairPCA`, scikit-learn's ``PCA``, or anything with their ``components_``
    X, sensitive_features, sample_weight
        As for `FairPCA.fit`. They need not be the data that the model was fitted on.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.decomposition import PCA
    >>> X, cultivar = load_wine(return_X_y=True)
    >>> group_report(PCA(2).fit(X), X, cultivar).columns.tolist()
    ['rows', 'variance', 'error', 'loss']
    """
    if not hasattr(model, "components_"):
        raise ValueError(f"{type(model).__name__} has no components_: pass a fitted model.")
    fitted_names, names = getattr(model, "feature_names_in_", None), getattr(X, "columns", None)
    if fitted_names is not None and names is not None and list(names) != list(fitted_names):
        raise ValueError("X must have the columns that the model was fitted on, in that order.")
    X = X if is_chunked(X) else check_array(X, **INPUT_RULES)
    found = (stand_in(X) if is_chunked(X) else X).shape[1]
    if found != (order := model.components_.shape[1]):
        raise ValueError(f"X has {found} features, but the model was fitted on {order}.")
    labels, sizes, (variances, errors, losses, _) = evaluate_model(
        model, X, sensitive_features, sample_weight
    )
    columns = {"rows": sizes, "variance": variances, "error": errors, "loss": losses}
    return pd.DataFrame(columns, pd.Index(labels))
