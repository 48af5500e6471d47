"""FairPCA as a scikit-learn transformer, and what it says of bad input."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import config_context
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lowrank_sdp.apps.fair_pca import FairPCA, GroupMoments, SmallGroupWarning, group_report
from lowrank_sdp.datasets.fair_pca import make_groups

X, GROUPS = make_groups(300, 8, 3, random_state=0)
X = X + GROUPS[:, None] / 3


def fit(X=X, groups=GROUPS, sample_weight=None, **options):
    model = FairPCA(**{"n_components": 3, "random_state": 0, **options})
    return model.fit(X, sensitive_features=groups, sample_weight=sample_weight)


def assert_same_fit(model, expected):
    assert model.bound_ == pytest.approx(expected.bound_, rel=2e-6)
    np.testing.assert_allclose(model.transform(X), expected.transform(X), atol=1e-3)
    np.testing.assert_allclose(model.explained_variance_, expected.explained_variance_, rtol=1e-4)


@parametrize_with_checks([FairPCA()])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_without_routing():
    pipeline = make_pipeline(StandardScaler(), FairPCA(3), LogisticRegression())
    pipeline.fit(X, X[:, 0] > 0, fairpca__sensitive_features=GROUPS)
    assert pipeline[1].bound_ == pytest.approx(fit(StandardScaler().fit_transform(X)).bound_)


def test_search_with_routing_scores_the_groups():
    pipeline = make_pipeline(StandardScaler(), FairPCA(3, random_state=0))
    split = [(np.arange(200), np.arange(200, 300))]
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(pipeline, {"fairpca__center": ["global"]}, cv=split)
        search.fit(X, sensitive_features=GROUPS)
    scaled = StandardScaler().fit(X[:200]).transform(X)
    held_out = group_report(fit(scaled[:200], GROUPS[:200]), scaled[200:], GROUPS[200:])
    assert search.best_score_ == pytest.approx(-held_out["loss"].max())


def test_search_without_routing_warns_that_it_scores_the_pooled_data():
    search = GridSearchCV(FairPCA(objective="variance"), {"n_components": [1, 3]}, cv=2)
    with pytest.warns(UserWarning, match="pooled"):
        search.fit(X, sensitive_features=GROUPS)
    assert search.best_estimator_.groups_.tolist() == [0, 1, 2]
    with pytest.warns(UserWarning, match="pooled"):
        assert search.score(X) == pytest.approx(search.transform(X).var(axis=0).sum())


@pytest.mark.parametrize("center", ["global", "group", False])
@pytest.mark.parametrize(("name", "sign"), [("loss", -1), ("error", -1), ("nash", 1)])
def test_the_score_of_the_training_data_is_the_objective(name, sign, center):
    model = fit(objective=name, center=center)
    assert model.score(X, sensitive_features=GROUPS) == pytest.approx(sign * model.objective_)


def test_the_reported_error_is_that_of_transform_and_its_inverse():
    model = pickle.loads(pickle.dumps(fit()))
    squares = ((model.inverse_transform(model.transform(X)) - X) ** 2).sum(axis=1)
    np.testing.assert_allclose(model.group_errors_, pd.Series(squares).groupby(GROUPS).mean())


def test_report_compares_with_pca():
    plain, fair = (group_report(model, X, GROUPS) for model in (PCA(3).fit(X), fit()))
    assert fair["loss"].max() < plain["loss"].max()
    np.testing.assert_allclose(fair["loss"], fit().group_losses_)
    assert fair["rows"].tolist() == np.bincount(GROUPS).tolist()


@pytest.mark.parametrize("method", ["covariance", "matrix_free"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array, sp.csc_matrix])
def test_weights_are_repeated_rows(rng, container, method):
    weights = rng.integers(0, 4, len(X))
    repeated = fit(X.repeat(weights, axis=0), GROUPS.repeat(weights))
    assert_same_fit(fit(container(X), sample_weight=weights, method=method), repeated)


def test_a_group_with_no_weight_is_absent():
    model = fit(sample_weight=GROUPS != 1)
    assert model.groups_.tolist() == [0, 2]
    assert_same_fit(model, fit(X[GROUPS != 1], GROUPS[GROUPS != 1]))


@pytest.mark.parametrize("center", ["global", "group"])
def test_batches_give_the_fit_of_all_rows_whichever_groups_come_first(center):
    batches = np.split(np.argsort(-GROUPS), [90, 200, 201])
    model = FairPCA(3, center=center).fit(X[batches[0]], sensitive_features=GROUPS[batches[0]])
    for batch in batches[1:]:
        model.partial_fit(X[batch], sensitive_features=GROUPS[batch])
    first, *others = (GroupMoments.of(X[batch], GROUPS[batch]) for batch in batches)
    assert model.n_samples_seen_ == len(X)
    assert_same_fit(model, fit(center=center))
    assert_same_fit(FairPCA(3, center=center).fit_moments(sum(others, first)), model)


def test_a_refused_batch_loses_nothing():
    model = FairPCA(3).partial_fit(X[:150], sensitive_features=GROUPS[:150])
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(X * np.nan, sensitive_features=GROUPS)
    with pytest.raises(ValueError, match="every batch"):
        model.partial_fit(X)
    assert_same_fit(model.partial_fit(X[150:], sensitive_features=GROUPS[150:]), fit())
    with pytest.raises(ValueError, match="from the first batch"):
        fit(method="matrix_free").partial_fit(X, sensitive_features=GROUPS)


@pytest.mark.parametrize(
    "convert", [list, np.array, pd.Series, pd.Categorical, pd.DataFrame, lambda x: np.array([x]).T]
)
def test_text_labels(convert):
    model = fit(groups=convert([["007", "nan", "é"][k] for k in GROUPS]))
    assert model.groups_.tolist() == ["007", "nan", "é"]
    assert_same_fit(model, fit())


def test_several_columns_give_their_intersections():
    columns = pd.DataFrame({"sex": np.where(GROUPS == 2, "m", "f"), "old": GROUPS > 0})
    for given in (columns, columns.to_numpy(), columns.to_numpy().tolist()):
        model = fit(groups=given)
        assert model.groups_.tolist() == [("f", False), ("f", True), ("m", True)]
        assert_same_fit(model, fit())
    assert group_report(model, X, columns).loc[("f", True), "rows"] == (GROUPS == 1).sum()


def test_data_frames_in_and_out():
    frame = pd.DataFrame(X.astype(np.float32), columns=list("abcdefgh"), index=np.arange(300) + 7)
    model = FairPCA(2).set_output(transform="pandas")
    result = model.fit_transform(frame, sensitive_features=GROUPS)
    assert result.columns.tolist() == ["fairpca0", "fairpca1"]
    assert result.index.equals(frame.index)
    assert (result.dtypes == np.float32).all()
    with pytest.raises(ValueError, match="columns"):
        group_report(model, frame.iloc[:, ::-1], GROUPS)


@pytest.mark.parametrize("method", ["covariance", "matrix_free"])
@pytest.mark.parametrize("container", [np.array, sp.csr_array])
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "NaN"), (np.inf, "inf"), (1e200, "Rescale")]
)
def test_bad_values_are_named(value, message, container, method):
    spoilt = X.copy()
    spoilt[5, 2] = value
    with pytest.raises(ValueError, match=message):
        fit(container(spoilt), method=method)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"groups": GROUPS[1:]}, "299 rows, but X has 300"),
        ({"groups": ["a"] * 299 + [np.nan]}, "missing labels.*row 299"),
        ({"groups": pd.DataFrame({"a": GROUPS, "b": [None, *"x" * 299]})}, "missing labels"),
        ({"groups": "sex"}, "not its name"),
        ({"X": np.ones((2000, 3)), "groups": np.arange(2000)}, "2000 groups"),
        ({"n_components": 9}, "n_components=9 must be at most n_features=8"),
        ({"X": X[:2], "groups": None}, "n_samples=2"),
        ({"n_components": 0.9}, "n_components must be an integer of at least 1"),
        ({"objective": "fair"}, "objective must be"),
        ({"objective": np.sum}, "value, supergradient"),
        ({"objective": lambda v: (v @ v, 2 * v)}, "not concave"),
        ({"center": True}, "center must be"),
        ({"tol": 0}, "tol must"),
        ({"sample_weight": -np.ones(300)}, "negative"),
        ({"sample_weight": np.ones(3)}, "sample_weight has shape"),
        (
            {"X": X * (GROUPS != 1)[:, None], "objective": "nash", "center": "group"},
            "Group 1 has no",
        ),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        fit(**arguments)


@pytest.mark.parametrize("method", ["auto", "covariance"])
def test_too_many_features_for_the_memory_are_refused(method):
    huge = sp.csr_array((np.ones(300), (np.arange(300), np.arange(300))), (300, 10**12))
    with pytest.raises(ValueError, match="GB of memory"):
        fit(huge, method=method)


def test_batches_keep_the_order_of_categories():
    level = pd.Categorical.from_codes(GROUPS, ["low", "mid", "high"])
    model = FairPCA(3)
    for batch in np.split(np.argsort(-GROUPS), 2):
        model.partial_fit(X[batch], sensitive_features=level[batch])
    assert model.groups_.tolist() == fit(groups=level).groups_.tolist() == ["low", "mid", "high"]


@pytest.mark.parametrize("labels", [[0, 1, 2], [3, 7, 999], [-1, 0, 1000], [False, True, True]])
def test_whole_numbers_as_labels(labels):
    model = fit(groups=np.array(labels)[GROUPS])
    assert repr(model.groups_.tolist()) == repr(sorted(set(labels)))
    assert_same_fit(model, fit(groups=np.array(labels, float)[GROUPS]))


def test_a_small_group_is_named():
    with pytest.warns(SmallGroupWarning, match=r"'rare' \(4\)"):
        fit(groups=["rare"] * 4 + ["common"] * 296)


def test_a_time_limit_leaves_a_valid_bound():
    wide, groups = make_groups(100, 600, 2, random_state=0)
    with pytest.warns(ConvergenceWarning, match="time_limit"):
        hurried = fit(wide, groups, time_limit=0)
    assert hurried.bound_ <= fit(wide, groups).objective_


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_memory_stays_near_the_input_and_the_input_is_unchanged(rng, kind):
    if kind == "dense":
        data, groups = make_groups(2500, 1000, 2, random_state=0)
        limit = data.nbytes
    else:
        columns = (100_000 ** rng.random(8000)).astype(int) - 1
        data = sp.csr_array((np.ones(8000), (np.arange(8000) % 400, columns)), (400, 100_000))
        groups, limit = np.arange(400) % 2, 2e8
    before = data.copy()
    tracemalloc.start()
    model = fit(data, groups, n_components=1, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < limit
    assert (data != before).sum() == 0
    assert model.objective_ == pytest.approx(model.bound_, rel=1e-5)


@pytest.mark.parametrize("objective", ["loss", "error"])
def test_rounding_makes_no_loss_or_error_negative(objective):
    for seed in range(10):
        data = X * 10 ** np.random.default_rng(seed).uniform(0, 3, X.shape[1])
        model = fit(data, n_components=X.shape[1], objective=objective)
        figures = [model.objective_, model.bound_, *model.group_losses_, *model.group_errors_]
        assert 0 <= min(figures) <= max(figures) < 1e-13 * data.var(axis=0).sum()
