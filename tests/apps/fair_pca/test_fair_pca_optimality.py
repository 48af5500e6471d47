"""The answers, against cvxpy, brute force, theorems and published values."""

import warnings

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.optimize import linprog
from sklearn.decomposition import PCA

from lowrank_sdp.apps.fair_pca import FairPCA, group_report
from lowrank_sdp.datasets.fair_pca import load_credit, load_digit_groups, make_groups

OBJECTIVES = ["loss", "error", "variance", "nash"]


def fit(X, groups, d, objective="loss", **options):
    return FairPCA(d, objective, random_state=0, **options).fit(X, sensitive_features=groups)


def second_moments(X, groups, center="global"):
    parts = [X[groups == k] for k in np.unique(groups)]
    parts = [
        p - {"global": X.mean(axis=0), "group": p.mean(axis=0), False: 0}[center] for p in parts
    ]
    return np.array([part.T @ part / len(part) for part in parts])


def objective_of(name, B, d, kept, xp=np):
    if name in ("variance", "nash"):
        if name == "variance":
            return xp.min(kept)
        return cp.geo_mean(kept, approx=False) if xp is cp else np.exp(np.log(kept).mean())
    return xp.max(np.linalg.eigvalsh(B)[:, -d if name == "loss" else 0 :].sum(axis=1) - kept)


def kept_by(components, B):
    return np.einsum("ji,kil,jl->k", components, B, components, optimize=True)


def relaxation(B, d, goal):
    P = cp.Variable(B.shape[1:], symmetric=True)
    kept = B.reshape(len(B), -1) @ cp.vec(P, order="C")
    constraints = [P >> 0, P << np.eye(len(B[0])), cp.trace(P) == d]
    with warnings.catch_warnings(action="ignore"):
        return cp.Problem(goal(kept), constraints).solve(solver="CLARABEL")


def axis_aligned(diagonals):
    """Rows whose groups have these diagonal covariances."""
    n = diagonals.shape[1]
    rows = [sign * np.diag(np.sqrt(n * row)) for row in diagonals for sign in (1, -1)]
    return np.vstack(rows), np.repeat(np.arange(len(diagonals)), 2 * n)


@pytest.mark.parametrize(("k", "center"), [(2, "global"), (4, "group"), (8, False)])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_bound_is_the_relaxation_and_the_objective_is_reached(name, k, center):
    X, groups = make_groups(400, 7, k, difference=2.0, random_state=k)
    X += 0.2 * groups[:, None]
    model, B = fit(X, groups, 2, name, center=center), second_moments(X, groups, center)
    sense = cp.Minimize if name in ("loss", "error") else cp.Maximize
    optimum = relaxation(B, 2, lambda kept: sense(objective_of(name, B, 2, kept, cp)))
    kept = kept_by(model.components_, B)
    assert model.bound_ == pytest.approx(optimum, rel=2e-6)
    assert model.objective_ == pytest.approx(objective_of(name, B, 2, kept), rel=1e-12)
    assert model.objective_ == pytest.approx(optimum, rel=2e-6 if k == 2 else 0.05)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(2), atol=1e-12)
    np.testing.assert_allclose(model.group_variances_, kept)
    np.testing.assert_allclose(model.group_errors_, np.einsum("kii->k", B) - kept)
    np.testing.assert_allclose(model.group_losses_, np.linalg.eigvalsh(B)[:, -2:].sum(1) - kept)


@pytest.mark.parametrize("name", OBJECTIVES)
@pytest.mark.parametrize("seed", range(12))
def test_two_groups_are_exact_with_tied_eigenvalues(seed, name):
    rng = np.random.default_rng(seed)
    diagonals = rng.integers(1, 4, (2, 8)) if seed % 2 else rng.random((2, 8))
    d = 1 + seed % 5
    model = fit(*axis_aligned(diagonals), d, name)
    assert model.components_.shape == (d, 8)
    assert model.objective_ == pytest.approx(model.bound_, rel=1e-6, abs=1e-9)
    if name == "variance":
        rows, bounds = np.c_[-diagonals, [1, 1]], [(0, 1)] * 8 + [(0, None)]
        linear = linprog(-np.eye(9)[8], rows, [0, 0], [[1] * 8 + [0]], [d], bounds)
        assert model.objective_ == pytest.approx(-linear.fun, rel=1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_rounding_matches_brute_force_in_three_dimensions(seed):
    X, groups = make_groups(600, 3, 9, decay=3.0, difference=5.0, random_state=seed)
    lines = np.random.default_rng(0).standard_normal((50_000, 3))
    kept = np.einsum("si,kij,sj->sk", lines, second_moments(X, groups), lines, optimize=True)
    best = (kept.min(axis=1) / (lines**2).sum(axis=1)).max()
    model = fit(X, groups, 1, "variance")
    assert 0.99 * best <= model.objective_ <= model.bound_


@pytest.mark.parametrize("k", [2, 3, 6, 10])
def test_extra_dimensions_are_few_and_lose_nothing(rng, k):
    X, groups = axis_aligned(rng.random((k, 12)))
    model = fit(X, groups, 3, extra_dimensions=True)
    assert 3 <= model.n_components_ <= 3 + int(np.sqrt(2 * k + 0.25) - 1.5)
    assert model.transform(X).shape[1] == model.n_components_
    assert model.objective_ <= model.bound_ * (1 + 1e-6)
    assert model.score(X, sensitive_features=groups) == pytest.approx(-model.objective_)


@pytest.mark.parametrize(("k", "method"), [(2, "covariance"), (2, "matrix_free"), (3, "auto")])
@pytest.mark.parametrize(
    ("function", "expression"),
    [
        (lambda v: (np.sqrt(v).sum(), 0.5 / np.sqrt(v)), lambda v: cp.sum(cp.sqrt(v))),
        (lambda v: (np.log(v).sum(), 1 / v), lambda v: cp.sum(cp.log(v))),
        (lambda v: (v.min(), np.eye(len(v))[v.argmin()]), cp.min),
        (lambda v: (-((v - 1) ** 2).sum() - 1, 2 - 2 * v), lambda v: -cp.sum_squares(v - 1) - 1),
    ],
    ids=["roots", "logarithms", "least", "not monotone"],
)
def test_any_concave_function(function, expression, k, method):
    X, groups = make_groups(400, 7, k, difference=2.0, random_state=1)
    model, B = fit(X, groups, 2, function, method=method), second_moments(X, groups)
    optimum = relaxation(B, 2, lambda kept: cp.Maximize(expression(kept)))
    assert model.bound_ == pytest.approx(optimum, rel=3e-6)
    assert model.objective_ == pytest.approx(function(kept_by(model.components_, B))[0])
    assert model.objective_ == pytest.approx(optimum, rel=1e-4 if k == 2 else 0.03)
    assert model.score(X, sensitive_features=groups) == pytest.approx(model.objective_)


def test_a_logarithm_survives_a_group_that_a_trial_leaves_nothing_of():
    X, groups = axis_aligned(np.array([[9.0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0]]))
    model = fit(X, groups, 1, lambda v: (np.log(v).sum(), 1 / v))
    assert model.objective_ == pytest.approx(np.log(4.5 * 0.5), rel=1e-5)


@pytest.mark.parametrize("method", ["covariance", "matrix_free"])
def test_without_groups_it_is_pca(method):
    X, _ = load_digit_groups()
    model, pca = FairPCA(5, method=method, random_state=0).fit(X), PCA(5, svd_solver="full").fit(X)
    np.testing.assert_allclose(model.components_, pca.components_, atol=1e-4)
    np.testing.assert_allclose(model.explained_variance_, pca.explained_variance_)
    np.testing.assert_allclose(model.explained_variance_ratio_, pca.explained_variance_ratio_)


@pytest.mark.parametrize("method", ["covariance", "matrix_free"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(("dtype", "mean"), [(np.float64, 1e9), (np.float32, 1e5)])
def test_a_large_mean_costs_no_accuracy(dtype, mean, container, method):
    X = np.repeat([[3, 4], [-3, -4], [0.8, -0.6], [-0.8, 0.6]], 10, axis=0) + mean
    model = FairPCA(2, method=method, random_state=0).fit(container(X.astype(dtype)))
    np.testing.assert_allclose(model.explained_variance_, [12.82, 0.513], rtol=5e-3)
    np.testing.assert_allclose(model.components_[0], [0.6, 0.8], atol=1e-3)


@pytest.mark.parametrize("method", ["covariance", "matrix_free"])
@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1e9, 1e30])
@pytest.mark.parametrize("name", ["loss", "nash"])
def test_units_do_not_matter(name, unit, method):
    X, groups = make_groups(200, 30, 2, random_state=0)
    scaled = fit(unit * X, groups, 3, name, method=method)
    assert scaled.objective_ / unit**2 == pytest.approx(fit(X, groups, 3, name).bound_, rel=2e-6)


@pytest.mark.parametrize("kind", ["formed", "float64", "float32", "uint8", "fortran", "sparse"])
@pytest.mark.parametrize(("name", "k", "center"), [("loss", 2, "global"), ("variance", 5, "group")])
def test_many_features_give_the_answer_of_whole_eigendecompositions(name, k, center, kind):
    X, groups = make_groups(400, 510, k, random_state=0)
    X = np.round(100 * X + 100)
    given = {"fortran": np.asfortranarray, "sparse": sp.csr_array, "formed": np.array}.get(
        kind, lambda X: X.astype(kind)
    )(X)
    method = "covariance" if kind == "formed" else "auto"
    model = fit(given, groups, 4, name, center=center, method=method, n_jobs=2)
    B, weights = second_moments(X, groups, center), model.group_weights_
    best = (
        np.array([np.linalg.eigvalsh(b)[-4:].sum() for b in B]) if name == "loss" else 0 * weights
    )
    sign = -1 if name == "loss" else 1
    exact_bound = np.linalg.eigvalsh(np.tensordot(weights, B, 1))[-4:].sum() - weights @ best
    reached = (kept_by(np.linalg.qr(model.components_.T.astype(float))[0].T, B) - best).min()
    assert exact_bound <= sign * model.bound_ <= exact_bound + 2e-6 * abs(exact_bound)
    assert sign * model.objective_ == pytest.approx(reached, rel=2e-6)
    assert model.objective_ == pytest.approx(model.bound_, rel=1e-6 if k == 2 else 0.01)
    assert model.bound_kind_ == ("proved" if kind == "formed" else "probabilistic")


@pytest.mark.parametrize("method", ["covariance", "matrix_free"])
@pytest.mark.parametrize("rank", [0, 2])
def test_data_of_lower_rank_than_asked_for(rng, rank, method):
    X = rng.standard_normal((60, rank)) @ rng.standard_normal((rank, 170))
    model = fit(X, np.arange(60) % 2, 4, "error", method=method)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(4), atol=1e-12)
    assert [model.objective_, model.bound_] == pytest.approx([0, 0], abs=1e-9)


@pytest.mark.parametrize("k", [3, 4, 6])
def test_published_optima_on_credit(data_directory, k):
    X, groups = load_credit(data_directory / "fair_pca" / "credit.csv.gz", k)
    published = pd.read_csv(data_directory / "fair_pca" / "credit_published.csv.gz")
    for row in published[published.k == k].itertuples():
        name = {"nsw": "nash", "var": "variance", "loss": "loss"}[row.objective]
        model = fit(X, groups, row.d, name, center="group")
        assert model.bound_ == pytest.approx(abs(row.obj), abs=1e-6)
        assert model.objective_ == pytest.approx(model.bound_, rel=0.02, abs=1e-12)


@pytest.mark.parametrize("method", ["covariance", "matrix_free"])
def test_directions_that_no_group_puts_first_are_found(rng, method):
    """Diagonal matrices leave every span of axes invariant, so residuals do not lead to them."""
    diagonals = 0.1 * rng.random((2, 200))
    diagonals[0, :30], diagonals[1, 30:60] = 1 + rng.random((2, 30))
    diagonals[:, -2:] = 1.2
    model = fit(*axis_aligned(diagonals), 2, "variance", method=method)
    assert [model.objective_, model.bound_] == pytest.approx([2.4, 2.4], rel=1e-6)


def test_a_direction_that_two_rows_alone_have_is_found():
    X, groups = make_groups(4000, 40, 2, random_state=0)
    rare = np.zeros((4000, 5))
    rare[np.arange(10), np.arange(10) // 2] = 30 * (-1) ** np.arange(10)
    X[:10], groups[:10] = 0, 0
    X = np.hstack([X, rare])
    models = [fit(X, groups, 3, center=False, method=m) for m in ("covariance", "matrix_free")]
    assert models[1].objective_ == pytest.approx(models[0].objective_, rel=2e-6)


@pytest.mark.parametrize("d", [2, 9])
def test_empty_columns_change_nothing(d):
    X, groups = make_groups(60, 7, 2, random_state=0)
    X, places = np.abs(X), 40 * np.arange(7) + 3
    wide, later = np.zeros((2, 60, 300))
    wide[:, places], later[:, places + (places > 100)] = X, X
    model, dense = fit(sp.csr_array(wide), groups, d), fit(wide, groups, d, method="covariance")
    assert model.objective_ == pytest.approx(dense.objective_, rel=2e-6, abs=1e-12)
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(d), atol=1e-12)
    np.testing.assert_allclose(model.mean_, wide.mean(axis=0))
    pd.testing.assert_frame_equal(
        group_report(model, sp.csr_array(later), groups), group_report(model, later, groups)
    )


@pytest.mark.parametrize("layout", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.float64, np.int16])
def test_threads_share_the_rows_of_a_large_group(rng, dtype, layout):
    X = np.array(rng.integers(1000, 1020, (110_003, 20)), dtype, order=layout)
    weights, groups = rng.random(len(X)), np.arange(len(X)) % 50 == 0
    model = FairPCA(20, center="group", n_jobs=2)
    model.fit(X, sensitive_features=groups, sample_weight=weights)
    spreads = [np.cov(X[g].T, aweights=weights[g], ddof=0).trace() for g in (~groups, groups)]
    np.testing.assert_allclose(model.group_variances_, spreads, rtol=1e-12)
    np.testing.assert_allclose(model.mean_, weights @ X / weights.sum(), rtol=1e-13)


def test_hundreds_of_groups():
    X, groups = make_groups(9000, 6, 200, random_state=0)
    model, B = fit(X, groups, 2, "variance"), second_moments(X, groups)
    assert model.bound_ == pytest.approx(
        relaxation(B, 2, lambda v: cp.Maximize(cp.min(v))), rel=2e-6
    )
