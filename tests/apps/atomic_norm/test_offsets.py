"""Completion with shrunk offsets, and rows and columns with no known entry."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from lowrank_sdp.apps.atomic_norm import Entries, LowRank, LowRankImputer, recover
from lowrank_sdp.apps.atomic_norm._offsets import Observations, fit_shrunk_offsets
from lowrank_sdp.datasets.atomic_norm import make_ratings


def test_offsets_recover_variance_ratio_of_random_effects(rng):
    rows, columns = np.nonzero(rng.random((1500, 200)) < 0.04)
    effects = 0.5 * rng.standard_normal(1500)[rows] + rng.standard_normal(200)[columns]
    values = 3 + effects + rng.standard_normal(len(rows))
    offsets = fit_shrunk_offsets(Observations(rows, columns, values, (1500, 200), np.ones(200)))
    assert offsets.row_ridge == pytest.approx(1 / 0.5**2, rel=0.2)


@pytest.mark.filterwarnings("ignore:Rows with no known entry")
def test_offsets_predict_ratings_better_than_column_means(rng):
    users, items, values = make_ratings(120, 200, 4000, random_state=0)
    is_train = rng.random(len(values)) < 0.8
    X = sp.coo_array((values[is_train], (users[is_train], items[is_train])), (120, 200))
    default, unshrunk = (
        LowRankImputer(offsets=offsets, fill_empty_columns=True).fit(X) for offsets in (None, False)
    )
    test = users[~is_train], items[~is_train]
    errors = [np.std(m.predict_entries(*test) - values[~is_train]) for m in (default, unshrunk)]
    assert errors[0] < 0.96 * errors[1]
    predicted = default.predict_entries(*test)
    documented = default.mean_ + default.row_factors_ @ default.components_ * default.scale_
    np.testing.assert_allclose(documented[test], predicted)
    np.testing.assert_allclose(default.transform(X)[test], predicted, atol=0.01)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.01, "center": False}, {"offsets": True}])
def test_empty_column_stays_nan(options):
    truth = 100 + np.outer(np.arange(1.0, 21), np.arange(1.0, 7))
    X = pd.DataFrame(truth.copy(), columns=list("abcdef"))
    X["d"] = X.iloc[2, 0] = np.nan
    model = LowRankImputer(**options).fit(X)
    assert model.empty_columns_.tolist() == [3]
    with pytest.warns(UserWarning, match="stay NaN: d"):
        filled, entries = model.transform(X), model.predict_entries([0, 0], [3, 4])
    assert np.isnan(filled).sum(axis=0).tolist() == [0, 0, 0, 20, 0, 0]
    assert np.isnan(entries).tolist() == [True, False]
    with_values = model.transform(X.assign(d=-5.0))
    np.testing.assert_array_equal(with_values, np.nan_to_num(filled, nan=-5.0))


@pytest.mark.parametrize("center", [True, False])
def test_empty_row_and_requested_column_take_stated_priors(center, rng):
    X = rng.normal(10, 1, (12, 5))
    X[4] = X[:, 1] = np.nan
    model = LowRankImputer(center=center, offsets=False, fill_empty_columns=True).fit(X)
    with pytest.warns(UserWarning, match="take the column means: 1"):
        filled, entries = model.transform(X), model.predict_entries([4] * 5, range(5))
    np.testing.assert_allclose(np.delete(filled[4], 1), np.nanmean(np.delete(X, 1, 1), axis=0))
    np.testing.assert_allclose(filled[:, 1], np.nanmean(X))
    np.testing.assert_allclose(entries, filled[4])


def test_row_offsets_do_not_apply_to_constant_column(rng):
    truth = rng.standard_normal((40, 1)) + 0.3 * rng.standard_normal((40, 8))
    truth[:, 2] = 1e-6
    X = np.where(rng.random(truth.shape) < 0.3, np.nan, truth)
    model = LowRankImputer(offsets=True).fit(X)
    np.testing.assert_array_equal(model.transform(X)[:, 2], 1e-6)
    np.testing.assert_array_equal(model.predict_entries(range(40), [2] * 40), 1e-6)


def test_recover_warns_of_unobserved_column():
    with pytest.warns(UserWarning, match="1 of the 3 indices on axis 1"):
        recover(Entries(([0, 1], [0, 1]), (2, 3)), [1.0, 2.0], LowRank((2, 3)), 0.1)
