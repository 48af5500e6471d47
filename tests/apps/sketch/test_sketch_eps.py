import numpy as np
import pytest

from lowrank_sdp.apps.sketch import InnerProductSketch, optimal_bits
from lowrank_sdp.datasets.sketch import make_neighbors, make_unit_vectors

# One case for each regime of Theorem 1.1, and the minimum eps.
CASES = [(3, 0.05), (200, 0.1), (9001, 0.5), (40, 1e-5)]


def make_adversarial_points(d, seed):
    random = make_unit_vectors(10, d, random_state=seed)
    near_duplicates = make_neighbors(random[[0] * 10], 0.9999, seed)
    return np.vstack([random, near_duplicates, np.eye(min(d, 10), d), np.sign(random) / np.sqrt(d)])


@pytest.mark.parametrize(("d", "eps"), CASES)
def test_every_pair_is_within_eps(d, eps):
    for seed in range(10):
        X = 7 * make_adversarial_points(d, seed)
        X[1] /= 100
        model = InnerProductSketch(eps=eps, random_state=seed).fit(X)
        codes, exact = model.transform(X), X @ X.T
        distances = exact.diagonal()[:, None] + exact.diagonal() - 2 * exact
        assert np.abs(model.inner_products(codes) - exact).max() <= 49 * eps
        assert np.abs(model.query_inner_products(X, codes) - exact).max() <= 49 * eps
        assert np.abs(model.squared_distances(codes) - distances).max() <= 49 * eps


@pytest.mark.parametrize(("d", "eps"), [(2, 0.5), (50, 0.5), (2000, 0.9)])
def test_products_are_unbiased_even_for_near_duplicates(d, eps):
    x = make_unit_vectors(1, d, random_state=0)
    X = np.vstack([x, make_neighbors(x, 0.99999, 0), make_neighbors(x, 0.3, 1)])
    errors = []
    for seed in range(80):
        model = InnerProductSketch(eps=eps, failure_probability=0.5, random_state=seed).fit(X)
        errors.append(model.inner_products(model.transform(X))[0, 1:] - X[1:] @ X[0])
    assert (np.abs(np.mean(errors, axis=0)) < 4 * np.std(errors, axis=0) / np.sqrt(80)).all()


def test_bits_follow_optimal_order_in_every_regime():
    def compute_bit_ratio(d, eps):
        model = InnerProductSketch(eps=eps, n_points=10**6).fit(np.ones((1, d)))
        assert model.optimal_bits_ == optimal_bits(10**6, d, eps)
        return (model.bits_per_point_ - 64) / model.optimal_bits_

    assert all(1 < compute_bit_ratio(d, eps) < 4 for d in (2, 10, 200) for eps in (0.1, 0.002))
    assert compute_bit_ratio(2 * 10**6, 0.1) <= compute_bit_ratio(2 * 10**5, 0.1) < 300


def test_inverse_transform_of_projection_preserves_inner_products():
    X = make_unit_vectors(4, 9001, random_state=0)
    model = InnerProductSketch(eps=0.5, random_state=0).fit(X)
    assert model.bits_per_point_ < 9001
    assert np.abs(model.inverse_transform(model.transform(X)) @ X.T - X @ X.T).max() < 0.25


def test_transform_rejects_vector_aligned_with_rotation():
    model = InnerProductSketch(eps=0.5, random_state=0).fit(np.ones((4, 9001)))
    with pytest.raises(ValueError, match="another random_state"):
        model.transform(model._codec._rotation.invert(np.eye(1, 9001)))


def test_transform_warns_above_n_points():
    X = make_unit_vectors(20, 5, random_state=0)
    with pytest.warns(UserWarning, match="n_points=20"):
        InnerProductSketch(eps=0.1).fit(X[:5]).transform(X)
    assert InnerProductSketch(eps=0.1, n_points=20).fit(X[:5]).transform(X).shape[0] == 20
