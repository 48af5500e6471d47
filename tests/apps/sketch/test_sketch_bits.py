import numpy as np
import pandas as pd
import pytest

from lowrank_sdp.apps.sketch import InnerProductSketch
from lowrank_sdp.apps.sketch._entropy import EntropyCoder, FrequencyTables
from lowrank_sdp.apps.sketch._trellis import PARITY_CHECKS, find_nearest_points
from lowrank_sdp.datasets.sketch import make_neighbors, make_unit_vectors


def compute_rms_error(model, X):
    errors = model.inner_products(model.transform(X)) - X @ X.T
    return np.sqrt(np.mean(errors[np.triu_indices(len(X), 1)] ** 2))


def compute_shannon_limit(bits, d):
    """The minimum RMS error of any code for Gaussian vectors, from D = 4^-bits."""
    return np.sqrt((1 - (1 - 4.0**-bits) ** 2) / d)


@pytest.mark.parametrize(("d", "bits"), [(256, 2), (300, 3), (511, 4), (257, 1), (129, 7.5)])
def test_error_is_near_shannon_limit(d, bits):
    X = make_unit_vectors(300, d, random_state=0)
    model = InnerProductSketch(bits, shrink=True, random_state=0).fit(X)
    assert model.transform(X).shape == (300, int(d * bits / 8) + 8)
    assert (
        compute_shannon_limit(bits + 64 / d, d)
        < compute_rms_error(model, X)
        < 1.06 * compute_shannon_limit(bits, d)
    )
    # An unbiased code has noise D / (1 - D) on each side, which divides the limit by 1 - D.
    unbiased_limit = compute_shannon_limit(bits, d) / (1 - 4.0**-bits)
    assert compute_rms_error(model.set_params(shrink=False), X) < 1.06 * unbiased_limit


@pytest.mark.parametrize("d", [256, 383])
def test_structured_vectors_match_error_of_random_vectors(d):
    model = InnerProductSketch(3, max_axes=0, random_state=0).fit(np.eye(d))
    steps = np.tri(d) / np.sqrt(np.arange(1, d + 1))[:, None]
    for X in (np.eye(d), steps):
        assert compute_rms_error(model, X) < 1.1 * compute_shannon_limit(3, d)


@pytest.mark.parametrize("skew", [0, 1])
@pytest.mark.parametrize("cosine", [0.5, 0.99, 0.9999, -0.99])
def test_correlated_vectors_are_unbiased(skew, cosine):
    X = make_unit_vectors(400, 256, skew, random_state=0)
    model = InnerProductSketch(2, random_state=0).fit(X)
    neighbors = make_neighbors(X, cosine, random_state=0)
    estimates = model.inner_products(model.transform(X), model.transform(neighbors)).diagonal()
    assert abs(estimates.mean() - cosine) < 0.004


@pytest.mark.parametrize("bits", [1, 2])
@pytest.mark.parametrize("skew", [0, 0.5])
def test_small_products_are_unbiased_by_default(bits, skew):
    X = make_unit_vectors(600, 128, skew, random_state=0)
    model = InnerProductSketch(bits, random_state=0).fit(X)
    codes, exact = model.transform(X), X[:300] @ X[300:].T
    for estimates in (
        model.inner_products(codes[:300], codes[300:]),
        model.query_inner_products(X[:300], codes[300:]),
    ):
        assert np.vdot(exact, estimates) / np.vdot(exact, exact) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(("d", "max_axes"), [(100, 256), (300, 40)])
def test_axes_generalize_without_harming_out_of_distribution_data(d, max_axes):
    train, test = np.split(make_unit_vectors(1200, d, skew=1.5, random_state=0), [1000])
    model = InnerProductSketch(3, max_axes=max_axes, random_state=0).fit(train)
    assert compute_rms_error(model, test) < 0.3 * compute_shannon_limit(3, d)
    out_of_distribution = make_unit_vectors(200, d, skew=1.5, random_state=1)
    assert compute_rms_error(model, out_of_distribution) < 1.15 * compute_shannon_limit(3, d)
    cross_products = model.inner_products(
        model.transform(test), model.transform(out_of_distribution)
    )
    assert np.std(cross_products - test @ out_of_distribution.T) < 1.15 * compute_shannon_limit(
        3, d
    )


def test_small_isotropic_sample_fits_no_axes():
    X = make_unit_vectors(60, 500, random_state=0)
    assert InnerProductSketch(2, random_state=0).fit(X).model_size_ < 1000


def test_axes_size_is_bounded_by_codes_size():
    X = make_unit_vectors(200, 600, skew=2, random_state=0)
    model = InnerProductSketch(4, random_state=0).fit(X)
    assert model.model_size_ < model.transform(X).nbytes + 15_000


def test_distances_are_accurate_with_large_offset(rng):
    X = rng.standard_normal((400, 64)) + 100
    model = InnerProductSketch(4, random_state=0).fit(X)
    exact = np.square(X[:, None] - X).sum(axis=2)
    assert np.abs(model.squared_distances(model.transform(X)) - exact).max() < 0.1 * exact.mean()


@pytest.mark.parametrize("bits", [1, 4, 16])
@pytest.mark.parametrize("d", [1, 2, 3, 7, 33])
def test_extreme_norms_round_trip_in_low_dimensions(rng, d, bits):
    directions = make_unit_vectors(200, d, skew=2, random_state=0)
    norms = 10.0 ** rng.uniform(-130, 99, 200)
    model = InnerProductSketch(bits, random_state=0).fit(directions * norms[0])
    codes = model.transform(directions * norms[:, None])
    assert model.norms(codes) == pytest.approx(norms, rel=3e-7, abs=0)
    errors = model.inverse_transform(codes) / norms[:, None] - directions
    assert np.sqrt(np.mean(errors**2) * d) < 3 * 2.0**-bits


def test_leaf_outlines_error_is_far_below_isotropic_limit(data_directory):
    X = pd.read_csv(data_directory / "alignment/osuleaf.csv.gz").to_numpy(float)[:, 1:]
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    model = InnerProductSketch(2, random_state=0).fit(X[:300])
    assert compute_rms_error(model, X[300:]) < 0.1 * compute_shannon_limit(2, X.shape[1])


def test_viterbi_matches_brute_force(rng):
    vectors = (3 * rng.standard_normal((5, 7))).astype(np.float32)
    arguments = vectors, np.arange(5), np.ones(5), np.ones(7, np.float32)
    points = find_nearest_points(*arguments, np.zeros(7, np.uint32), np.zeros(5, int))[0][0].T

    def compute_min_error(values, state):
        if not len(values):
            return 0.0
        candidates = [k for k in range(-20, 20) if k % 2 == state % 2 and abs(k - values[0]) <= 2]
        next_states = [
            (state ^ PARITY_CHECKS[0] * (k & 1) ^ PARITY_CHECKS[1] * (k >> 1 & 1)) >> 1
            for k in candidates
        ]
        return min(
            (k - values[0]) ** 2 + compute_min_error(values[1:], s)
            for k, s in zip(candidates, next_states, strict=True)
        )

    for vector, point in zip(vectors, points[:5], strict=True):
        assert np.sum((vector - point) ** 2) == pytest.approx(
            compute_min_error(vector, 0), rel=1e-5
        )


def test_entropy_coding_is_lossless_for_heavy_tails(rng):
    deviations = np.geomspace(2.0**18, 0.51, 90)
    vectors = (deviations * rng.standard_cauchy((40, 90)).clip(-50, 50)).astype(np.float32)
    words, seeds = rng.integers(2**32, size=90, dtype=np.uint32), np.arange(40)
    tiles, _ = find_nearest_points(
        vectors, seeds, np.ones(40), np.ones(90, np.float32), words, seeds
    )
    coder, headers = (
        EntropyCoder(FrequencyTables.from_deviations(deviations)),
        rng.integers(2**32, 2**48, 40),
    )
    codes, lengths = coder.encode(tiles, headers, 301)
    assert lengths.max() < 8 * 301
    points, _, decoded_headers = coder.decode(codes, words, seeds, np.ones(90, np.float32))
    assert np.array_equal(points, np.hstack(tiles).T[:40])
    assert np.array_equal(decoded_headers, headers)
