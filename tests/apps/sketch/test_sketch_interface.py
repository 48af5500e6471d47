import doctest
import importlib
import pickle
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from lowrank_sdp.apps.sketch import InnerProductSketch, _estimates, _vectors
from lowrank_sdp.datasets.sketch import load_photo_patches, make_unit_vectors

SETTINGS = {"plain": {"bits": 6, "max_axes": 0}, "axes": {"bits": 6}, "grid": {"eps": 0.05}}


@pytest.fixture(params=SETTINGS)
def fitted(request, rng):
    X = make_unit_vectors(300, 75, skew=1, random_state=0) * rng.uniform(0.5, 1, (300, 1))
    X[3], X[5] = 0, X[4]
    model = InnerProductSketch(**SETTINGS[request.param], random_state=0).fit(X)
    return model, X, model.transform(X)


def test_estimates_match_exact_values(fitted):
    model, X, codes = fitted
    products, distances = X @ X.T, np.square(X[:, None] - X).sum(axis=2)
    assert np.abs(model.inner_products(codes) - products).max() < 0.025
    assert np.abs(model.query_inner_products(X, codes) - products).max() < 0.025
    assert np.abs(model.squared_distances(codes) - distances).max() < 0.05
    assert np.abs(model.query_squared_distances(X, codes) - distances).max() < 0.05
    assert np.abs(model.inverse_transform(codes) - X).max() < 0.02


def test_self_and_zero_products_are_exact(fitted):
    model, X, codes = fitted
    products = model.inner_products(codes, codes.copy())
    assert products.diagonal() == pytest.approx(np.vecdot(X, X), rel=1e-6)
    assert products[4, 5] == products[4, 4]
    assert not products[3].any()
    assert not model.squared_distances(codes).diagonal().any()


@pytest.mark.parametrize("use_small_chunks", [False, True])
def test_pairs_and_top_k_match_full_matrix(fitted, rng, monkeypatch, use_small_chunks):
    model, X, codes = fitted
    products = model.inner_products(codes[:70], codes)
    distances = model.query_squared_distances(X[:70], codes)
    if use_small_chunks:
        monkeypatch.setattr(_estimates, "_MAX_RESIDENT_ENTRIES", 1)
        monkeypatch.setattr(_vectors, "_CHUNK_ENTRIES", 1)
    i, j = pairs = rng.integers(70, size=(2, 200))
    tolerance = {"abs": 2e-6}
    assert model.inner_products(codes, pairs=pairs.T) == pytest.approx(products[i, j], **tolerance)
    selected = model.query_squared_distances(X, codes, pairs=pairs.T)
    assert selected == pytest.approx(distances[i, j], **tolerance)
    for matrix, sign, (indices, values) in [
        (products, -1, model.top_k(codes[:70], codes, k=40)),
        (distances, 1, model.query_top_k(X[:70], codes, k=40, metric="squared_distance")),
    ]:
        assert np.allclose(values, sign * np.sort(sign * matrix)[:, :40], atol=2e-6)
        assert np.allclose(values, np.take_along_axis(matrix, indices, 1), atol=2e-6)


def test_top_k_breaks_ties_by_lower_index(fitted):
    model, _, codes = fitted
    repeated = codes[[0, 3] * 5000]
    indices, _ = model.top_k(codes[3], repeated, k=4, metric="squared_distance")
    assert indices.tolist() == [[1, 3, 5, 7]]


@pytest.mark.parametrize("metric", ["inner_product", "squared_distance"])
@pytest.mark.parametrize("query_count", [1, 3, 20, 70])
def test_index_matches_full_scan(fitted, rng, metric, query_count):
    model, X, _ = fitted
    # Tight clusters, with equal vectors and zeros, need more candidates than the first few.
    clusters = X[rng.integers(20, size=2001)] + 0.003 * rng.standard_normal((2001, 75))
    Y = np.vstack([X, clusters, X[[7] * 100], make_unit_vectors(600, 75, random_state=1)])
    codes = np.vstack([model.transform(part) for part in np.array_split(Y, 11)])
    queries = (
        X[::-1][:query_count] if query_count == 20 else X[[7, 3, *range(10, 78)]][:query_count]
    )
    index = model.index(codes)
    matrix = getattr(model, f"query_{metric}s")(queries, codes)
    expected = model.query_top_k(queries, codes, k=5, metric=metric)[1]
    model.fit(2 * X), codes.fill(0)  # the index has its own copies
    indices, values = index.query_top_k(queries, k=5, metric=metric)
    assert np.allclose(values, expected, atol=1e-6)
    assert np.allclose(values, np.take_along_axis(matrix, indices, 1), atol=1e-6)
    assert all(len(set(row)) == 5 for row in indices)


def test_index_decodes_few_codes(monkeypatch):
    X = make_unit_vectors(5000, 64, random_state=0)
    model = InnerProductSketch(random_state=0).fit(X)
    index, counts, decode = model.index(model.transform(X)), [], type(model._codec).decode
    monkeypatch.setattr(
        type(model._codec), "decode", lambda self, c: counts.append(len(c)) or decode(self, c)
    )
    assert index.query_top_k(X[17])[0][0, 0] == 17
    assert sum(counts) < 100


def test_requests_beyond_memory_are_rejected():
    with pytest.raises(ValueError, match="dimensions needs"):
        InnerProductSketch().fit(sp.csr_array((5, 2**31 - 1)))
    model = InnerProductSketch(random_state=0).fit(np.eye(64))
    with pytest.raises(ValueError, match="Dask"):
        model.transform(np.broadcast_to(np.ones(64), (10**11, 64)))
    codes = np.broadcast_to(model.transform(np.eye(64)[:1]), (10**11, model.code_size_))
    for call in (model.inverse_transform, model.index, model.inner_products):
        with pytest.raises(ValueError, match="memory"):
            call(codes)


def test_codes_are_independent_of_batch_and_input_type(fitted):
    model, X, _ = fitted
    X = X.astype(np.float32)
    codes = model.transform(X)
    assert np.array_equal(np.vstack([model.transform(p) for p in np.split(X, [1, 8, 111])]), codes)
    assert np.array_equal(model.transform(X[::-1]), codes[::-1])
    for equivalent in (
        X.astype(float),
        np.asfortranarray(X),
        sp.coo_array(X),
        X.astype(">f4"),
        X.tolist(),
    ):
        assert np.array_equal(pickle.loads(pickle.dumps(model)).transform(equivalent), codes)


@pytest.mark.parametrize(("d", "max_axes"), [(75, 256), (601, 50), (70, 0)])
def test_high_precision_codes_are_independent_of_row_index(d, max_axes):
    """At 14 bits, one rounding error anywhere changes a code."""
    X = make_unit_vectors(400, d, skew=2, random_state=0)
    model = InnerProductSketch(14, max_axes=max_axes, random_state=0).fit(X)
    batches = [model.transform(batch) for batch in np.split(X[::-1], [1, 8, 111])]
    assert np.array_equal(np.vstack(batches)[::-1], model.transform(X))


def test_threads_do_not_change_codes():
    X = make_unit_vectors(2500, 500, random_state=0)
    model = InnerProductSketch(2, random_state=0, n_jobs=1).fit(X)
    assert np.array_equal(model.transform(X), model.set_params(n_jobs=3).transform(X))


def test_empty_input_gives_empty_output(fitted):
    model, X, codes = fitted
    assert model.transform(X[:0]).shape == (0, model.code_size_)
    assert model.inner_products(codes[:0], codes).shape == (0, 300)
    assert model.inner_products(codes, pairs=[]).shape == (0,)


@pytest.mark.parametrize("X", [np.zeros((30, 9)), np.ones((30, 9)), np.ones((1, 9))])
def test_fit_accepts_degenerate_data(X):
    model = InnerProductSketch(random_state=0).fit(X)
    Y = np.vstack([X, np.eye(9)])
    assert np.abs(model.inverse_transform(model.transform(Y)) - Y).max() < 0.15


def test_corrupt_codes_and_codes_of_another_sketch_are_rejected(fitted, rng):
    model, X, codes = fitted
    other = InnerProductSketch(**{**model.get_params(), "random_state": 1}).fit(X)
    random_bytes = rng.integers(256, size=codes.shape, dtype=np.uint8)
    for invalid_codes in (
        other.transform(X[:3]),
        random_bytes,
        np.full_like(codes, 255),
        codes[:, 1:],
    ):
        with pytest.raises(ValueError, match="another sketch"):
            model.inner_products(codes, invalid_codes)


def test_invalid_input_error_names_cause(fitted):
    model, X, codes = fitted
    for call, message in [
        (lambda: model.transform(X * np.nan), "NaN"),
        (lambda: model.transform(X * 1e200), "norm above"),
        (lambda: model.transform(X[:, 1:]), "74 features"),
        (lambda: model.inner_products(X, codes), "query_ methods"),
        (lambda: model.inner_products(codes, pairs=[(0, 300)]), "outside"),
        (lambda: model.inner_products(codes, pairs=[0, 1]), r"shape \(m, 2\)"),
        (lambda: model.top_k(codes, k=301), "from 1 to 300"),
        (lambda: model.top_k(codes, metric="cosine"), "metric must"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(NotFittedError):
        InnerProductSketch().inner_products(codes)


@pytest.mark.parametrize(
    "setting",
    [
        {"bits": 4, "eps": 0.1},
        {"bits": 0},
        {"bits": np.nan},
        {"eps": 0},
        {"eps": 1},
        {"n_points": 0},
    ],
)
def test_fit_rejects_invalid_parameters(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        InnerProductSketch(**setting).fit(np.eye(3))


@parametrize_with_checks([InnerProductSketch(), InnerProductSketch(eps=0.1, n_points=1000)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", ["_estimator", "_guarantee", "_bipartite", "_gamma2"])
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(f"lowrank_sdp.apps.sketch.{name}"))
    assert result.attempted and not result.failed


def test_photo_patches_are_centered():
    patches = load_photo_patches(11, side=4, random_state=0)
    assert patches.shape == (11, 16)
    assert np.allclose(patches.mean(axis=1), 0)


def test_application_runs(tmp_path, monkeypatch, capsys):
    figure = tmp_path / "figure.png"
    sizes = ["--points", "60", "--dimension", "32", "--nodes", "60"]
    monkeypatch.setattr(sys, "argv", ["sketch.py", *sizes, "--output", str(figure)])
    runpy.run_path(str(Path(__file__).parents[3] / "applications/sketch.py"), run_name="__main__")
    plt.close("all")
    assert "Max-Cut factor, 60" in capsys.readouterr().out
    assert figure.stat().st_size > 10_000
