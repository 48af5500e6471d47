"""Reported values against the returned projection, with unlike units and after a time limit."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.linalg.lapack import dgejsv
from sklearn.exceptions import ConvergenceWarning

from lowrank_sdp.apps.fair_pca import FairPCA, group_report
from lowrank_sdp.datasets.fair_pca import make_groups


def fit_model(X, groups, rank, objective="loss", **options):
    return FairPCA(rank, objective, random_state=0, **options).fit(X, sensitive_features=groups)


def compute_errors_and_losses(X, groups, components, rank):
    """From explicit residuals and a Jacobi SVD, which is accurate for any column scaling."""
    errors, best_errors = [], []
    for label in np.unique(groups):
        samples = (X - X.mean(axis=0))[groups == label]
        residuals = samples - samples @ components.T @ components
        tall = samples if len(samples) >= X.shape[1] else samples.T
        singular_values = dgejsv(tall, joba=0, jobu=3, jobv=3)[0]
        errors.append((residuals**2).sum() / len(samples))
        best_errors.append((singular_values[rank:] ** 2).sum() / len(samples))
    return np.array(errors), np.subtract(errors, best_errors)


@pytest.mark.parametrize("objective", ["loss", "error", "variance", "nash"])
@pytest.mark.parametrize(
    ("scales", "rank"), [([1e3], 1), ([1e8], 1), ([1e8], 3), ([1e7, 1e5, 1e3], 4)]
)
def test_group_metrics_match_projection_with_unlike_units(scales, rank, objective):
    X, groups = make_groups(400, 30, 2, difference=1.0, random_state=1)
    X[:, 5 : 5 + len(scales)] *= scales
    model = fit_model(X, groups, rank, objective)
    errors, losses = compute_errors_and_losses(X, groups, model.components_, rank)
    np.testing.assert_allclose(model.group_errors_, errors, rtol=1e-6)
    np.testing.assert_allclose(model.group_losses_, losses, atol=1e-6 * losses.max())
    report = group_report(model, X, groups)
    np.testing.assert_allclose(report["loss"], losses, atol=1e-6 * losses.max())
    np.testing.assert_allclose(
        model.explained_variance_, model.transform(X).var(axis=0, ddof=1), rtol=1e-6
    )
    if objective in ("loss", "error"):
        expected = (losses if objective == "loss" else errors).max()
        assert model.objective_ == pytest.approx(expected, rel=1e-6)
        assert model.score(X, sensitive_features=groups) == pytest.approx(-expected, rel=1e-6)
        assert expected * (1 - 2e-6) <= model.bound_ <= expected


@pytest.mark.parametrize("extra_dimensions", [False, True])
def test_bound_converges_as_one_feature_grows(extra_dimensions):
    """The problem has a limit, which a scale of 1e3 approximates to 1e-6 with no cancellation."""
    X, groups = make_groups(900, 8, 7, difference=3.0, random_state=2)
    moderate, extreme = (
        fit_model(X * np.r_[scale, np.ones(7)], groups, 3, extra_dimensions=extra_dimensions)
        for scale in (1e3, 1e8)
    )
    assert extreme.bound_ == pytest.approx(moderate.bound_, rel=1e-5)
    assert extreme.objective_ <= extreme.bound_ * (1 + 1e-6 if extra_dimensions else 1.1)
    assert extreme.n_components_ <= 3 + 2 * extra_dimensions


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_matrix_free_fit_resolves_unlike_units(container):
    X, groups = make_groups(500, 60, 2, random_state=0)
    X[:, 7] *= 1e8
    X[:, 40:] = 0
    model = fit_model(container(X), groups, 3, method="matrix_free")
    expected = compute_errors_and_losses(X, groups, model.components_, 3)[1].max()
    assert [model.objective_, model.bound_] == pytest.approx([expected] * 2, rel=2e-6)


def test_dominant_feature_does_not_hide_large_mean():
    X, groups = make_groups(400, 6, 2, random_state=0)
    X[:, 0] *= 1e8
    shifted = fit_model(X + 1e7 * np.eye(6)[1], groups, 3)
    assert shifted.objective_ == pytest.approx(fit_model(X, groups, 3).objective_, rel=2e-6)


def test_unresolvable_loss_raises_with_feature_name():
    X, groups = make_groups(300, 4, 2, random_state=0)
    with pytest.raises(ValueError, match=r"feature 'income'.*tol=1e-06"):
        fit_model(pd.DataFrame(X * [1, 1, 1e13, 1], columns=["a", "b", "income", "d"]), groups, 2)
    X[:, 1] *= 1e8
    X[:, 3] += 0.5 * X[:, 1]  # the covariance matrices lose the difference of these features
    with pytest.raises(ValueError, match="feature 1 has"):
        fit_model(X, groups, 2)


@pytest.mark.parametrize("method", ["covariance", "matrix_free"])
def test_objective_matches_projection_after_time_limit(method):
    X, groups = make_groups(450, 200, 3, decay=0.3, random_state=0)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        model = fit_model(X, groups, 5, method=method, time_limit=0)
    losses = compute_errors_and_losses(X, groups, model.components_, 5)[1]
    np.testing.assert_allclose(model.group_losses_, losses, rtol=1e-5)
    assert model.objective_ == pytest.approx(losses.max(), rel=1e-5)
    assert model.bound_ <= fit_model(X, groups, 5).objective_
