"""The imputer, random features, and the application."""

import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.kernel_approximation import AdditiveChi2Sampler, Nystroem, RBFSampler
from sklearn.linear_model import Ridge
from sklearn.utils.estimator_checks import check_estimator

from lowrank_sdp.apps.atomic_norm import LowRankImputer, RandomFeatureRegressor


def make_incomplete_matrix(rng, noise=0.0, shape=(80, 50)):
    truth = rng.standard_normal((shape[0], 3)) @ rng.standard_normal((3, shape[1]))
    X = truth + noise * rng.standard_normal(shape)
    return truth, np.where(rng.random(shape) < 0.5, X, np.nan)


@pytest.mark.parametrize(
    "model", [LowRankImputer(), RandomFeatureRegressor(RBFSampler(gamma=0.05, n_components=150))]
)
def test_estimator_passes_scikit_learn_checks(model):
    with warnings.catch_warnings(action="ignore"):  # warnings about skipped checks
        results = check_estimator(model, on_fail=None)
    assert [result["check_name"] for result in results if result["status"] == "failed"] == []


@pytest.mark.parametrize(("scale", "mean"), [(1, 0), (1e-9, 0), (1e3, 1e9)])
def test_imputer_completes_training_and_new_rows(scale, mean, rng):
    truth, X = make_incomplete_matrix(rng)
    model = LowRankImputer().fit(mean + scale * X[:70])
    np.testing.assert_allclose((model.transform(mean + scale * X) - mean) / scale, truth, atol=1e-3)


def test_refit_reduces_error_and_preserves_observed_entries(rng):
    truth, X = make_incomplete_matrix(rng, noise=0.3)
    refitted, shrunken = (LowRankImputer(refit=refit).fit_transform(X) for refit in (True, False))
    is_missing = np.isnan(X)
    errors = [np.std((filled - truth)[is_missing]) for filled in (refitted, shrunken)]
    assert errors[0] < min(0.22, errors[1])
    np.testing.assert_array_equal(refitted[~is_missing], X[~is_missing])


def test_fixed_alpha_gives_soft_impute_fixed_point(rng):
    _, X = make_incomplete_matrix(rng, noise=0.3)
    X[0, :5] = 0.0
    observed = np.nonzero(~np.isnan(X))
    for matrix in (pd.DataFrame(X), sp.coo_array((X[observed], observed), X.shape)):
        model = LowRankImputer(4.0, center=False, tol=1e-8).fit(matrix)
        u, values, vt = np.linalg.svd(model.transform(matrix), full_matrices=False)
        fitted = u * np.maximum(values - 4, 0) @ vt
        np.testing.assert_allclose(model.row_factors_ @ model.components_, fitted, atol=1e-5)
        np.testing.assert_allclose(
            model.predict_entries([2, 3], [0, 9]), fitted[[2, 3], [0, 9]], 1e-4
        )


def test_imputer_handles_degenerate_input():
    np.testing.assert_allclose(LowRankImputer().fit_transform([[1, np.nan], [1, 2]]), [[1, 2]] * 2)
    with pytest.raises(ValueError, match="Every entry"):
        LowRankImputer().fit(np.full((3, 3), np.nan))
    with pytest.raises(ValueError, match="infinity"):
        LowRankImputer().fit([[1, np.inf]])


@pytest.mark.parametrize(
    "sampler", [RBFSampler(n_components=30), Nystroem(n_components=30), AdditiveChi2Sampler()]
)
def test_random_features_match_ridge_regression(sampler, rng):
    X, y = rng.random((2500, 3)), rng.standard_normal(2500)
    model = RandomFeatureRegressor(sampler, alpha=0.3, random_state=0).fit(X, y)
    features = model.sampler_.transform(X)
    np.testing.assert_allclose(
        model.predict(X), Ridge(0.3).fit(features, y).predict(features), 1e-6, 1e-9
    )


def test_error_decreases_with_feature_count_and_selection(rng):
    X = rng.standard_normal((1200, 5))
    y = np.exp(-0.15 * (X**2).sum(axis=1))

    def compute_test_error(n_components, n_selected=None):
        sampler = RBFSampler(gamma=0.15, n_components=n_components, random_state=0)
        model = RandomFeatureRegressor(sampler, n_selected).fit(X[:900], y[:900])
        return np.std(model.predict(X[900:]) - y[900:])

    assert compute_test_error(256) < compute_test_error(16) / 4
    assert compute_test_error(256, n_selected=16) < compute_test_error(16) / 2


def test_application_prints_tables_and_saves_figure(tmp_path, monkeypatch, capsys):
    output = tmp_path / "figure.png"
    monkeypatch.setattr(sys, "argv", ["atomic_norm", "--trials", "1", "--output", str(output)])
    script = Path(__file__).parents[3] / "applications" / "atomic_norm.py"
    runpy.run_path(str(script), run_name="__main__")
    assert "level" in capsys.readouterr().out
    assert output.stat().st_size > 10_000


def test_imputer_rescales_columns(rng):
    truth, X = make_incomplete_matrix(rng, noise=0.1)
    units = np.append([1e6, 1e3, 1e-4], np.ones(47))
    model = LowRankImputer().fit(X * units)
    filled = model.transform(X * units)
    assert np.std(filled / units - truth, axis=0).max() < 0.2
    missing = np.nonzero(np.isnan(X))
    np.testing.assert_allclose(
        model.predict_entries(*missing) / units[missing[1]], truth[missing], atol=0.7
    )


def test_random_features_rescale_columns(rng):
    X = rng.uniform(-2, 2, (600, 2))
    y, X = np.sin(2 * X[:, 0]) + X[:, 1] ** 2, X * [1e-3, 1e3]
    model = RandomFeatureRegressor(random_state=rng).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.99


def test_imputer_fills_masked_entries():
    X = np.ma.masked_equal([[1, -999], [1, 2]], -999)
    np.testing.assert_allclose(LowRankImputer().fit_transform(X), [[1, 2]] * 2)
