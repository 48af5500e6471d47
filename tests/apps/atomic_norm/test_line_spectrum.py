import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.base import clone

import lowrank_sdp as sdp
from lowrank_sdp.apps.atomic_norm import LineSpectrum, toeplitz_problem
from lowrank_sdp.datasets.atomic_norm import make_lines

FREQUENCIES, AMPLITUDES = np.array([-0.31, 0.052, 0.2]), np.array([1j, 2.0, -0.7 + 0.2j])


def synthesize_lines(t, frequencies=FREQUENCIES, amplitudes=AMPLITUDES):
    return np.exp(2j * np.pi * np.outer(t, frequencies)) @ amplitudes


@pytest.mark.parametrize("part", [np.real, np.asarray])
@pytest.mark.parametrize("missing", [0.0, 0.3])
def test_objective_matches_toeplitz_sdp(part, missing):
    data = make_lines(20, 2, missing=missing, random_state=0)
    y = part(data.y)
    model = LineSpectrum(2.0, refit=False).fit(data.t, y)
    expected_objective = (
        np.linalg.norm(y - model.predict(data.t)) ** 2 / 2 + 2 * np.abs(model.amplitudes_).sum()
    )
    assert model.status_ == "optimal"
    assert model.objective_ == pytest.approx(expected_objective)
    assert expected_objective == pytest.approx(
        sdp.solve(toeplitz_problem(data.t, y, 2.0)).objective, rel=1e-5
    )


@pytest.mark.parametrize(("n", "missing"), [(128, 0.0), (1024, 2 / 3)])
def test_frequencies_reach_cramer_rao_bound(n, missing):
    ratios = []
    for seed in range(30):
        data = make_lines(n, 6, missing=missing, random_state=seed)
        estimated = LineSpectrum().fit(data.t, data.y).frequencies_
        if len(estimated) == 6:
            errors = (estimated[:, None] - data.frequencies + 0.5) % 1 - 0.5
            ratios.append((errors**2).min(axis=0) / data.cramer_rao())
    assert len(ratios) >= 29
    assert 0.7 < np.mean(ratios) < 1.3


def test_cramer_rao_matches_closed_form():
    data = make_lines(50, 1, noise=0.2, random_state=0)
    expected = 6 * 0.2**2 / np.abs(data.amplitudes) ** 2 / (50 * (50**2 - 1)) / (2 * np.pi) ** 2
    np.testing.assert_allclose(data.cramer_rao(), expected)


SAMPLINGS = {
    "even": lambda rng: np.arange(60.0),
    "shuffled, repeated": lambda rng: rng.integers(100, size=70).astype(float),
    "no unit spacing": lambda rng: np.cumsum(rng.integers(2, 6, size=60)).astype(float),
    "jittered": lambda rng: np.arange(60) + rng.uniform(-0.3, 0.3, 60),
    "random": lambda rng: rng.uniform(0, 90, 60),
    "two bursts": lambda rng: np.r_[:40, 200:240].astype(float),
}


@pytest.mark.parametrize(("step", "amplitude_scale"), [(1, 1), (1e-9, 1e9), (3e9, 1e-9)])
@pytest.mark.parametrize("sampling", SAMPLINGS)
def test_fit_recovers_noiseless_lines_at_any_scale(sampling, step, amplitude_scale, rng):
    t = SAMPLINGS[sampling](rng) + 17
    model = LineSpectrum().fit(step * t[:, None], amplitude_scale * synthesize_lines(t))
    np.testing.assert_allclose(model.frequencies_ * step, FREQUENCIES, atol=1e-9)
    np.testing.assert_allclose(model.amplitudes_ / amplitude_scale, AMPLITUDES, atol=1e-6)
    np.testing.assert_allclose(
        model.predict(step * (t + 0.4)) / amplitude_scale, synthesize_lines(t + 0.4), atol=1e-6
    )


@pytest.mark.parametrize("mean", [0.0, 5.0, 1e9])
@pytest.mark.parametrize("sampling", ["even", "random"])
def test_real_data_gives_conjugate_pairs_and_mean(mean, sampling, rng):
    t = SAMPLINGS[sampling](rng)
    y = mean + synthesize_lines(t).real + 0.02 * rng.standard_normal(60)
    model = LineSpectrum().fit(pd.DataFrame({"t": t}), pd.Series(y))
    expected = np.sort([*FREQUENCIES, *-FREQUENCIES, *[0.0] * bool(mean)])
    np.testing.assert_allclose(model.frequencies_, expected, atol=5e-4)
    np.testing.assert_allclose(model.amplitudes_, model.amplitudes_[::-1].conj())
    assert model.predict(t).dtype == float
    assert model.noise_ == pytest.approx(0.02, rel=0.3)
    assert model.score(t, y) > 0.999


def test_fit_recovers_nyquist_line(rng):
    t = np.arange(64)
    y = (-1.0) ** t + 0.01 * rng.standard_normal(64)
    for data in (y, y + 0.01j * rng.standard_normal(64)):
        model = LineSpectrum().fit(t, data)
        np.testing.assert_allclose(np.abs(model.frequencies_), 0.5, atol=1e-4)
        assert np.abs(model.amplitudes_).sum() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("n", "bins", "amplitudes", "noise"),
    [
        (128, [10.3, 10.6], [1, 1j], 0.01),
        (256, [20.2, 23.7, -50.1], [1, 1e-4, 1e-6], 1e-7),
        (128, 6.1 * np.arange(-10, 10), np.exp(1j * np.arange(20) ** 2), 0.05),
        (2048, 100 + 2.1 * np.arange(40), np.exp(1j * np.arange(40) ** 2), 0.1),
    ],
    ids=["within a bin", "120 dB apart", "crowded", "side by side"],
)
def test_fit_resolves_difficult_spectra(n, bins, amplitudes, noise, rng):
    t, frequencies = np.arange(n), np.array(bins) / n
    y = synthesize_lines(t, frequencies, amplitudes) + noise * (
        rng.normal(size=n) + 1j * rng.normal(size=n)
    )
    np.testing.assert_allclose(n * LineSpectrum().fit(t, y).frequencies_, np.sort(bins), atol=0.05)


@pytest.mark.parametrize("correlation", [0.0, 0.4, 0.9])
def test_noise_gives_no_false_lines(correlation, rng):
    t, noise = np.arange(4000), lfilter([1], [1, -correlation], rng.standard_normal(4000))
    assert len(LineSpectrum().fit(t, noise).frequencies_) == 0
    model = LineSpectrum().fit(t, noise + 0.3 * np.cos(2 * np.pi * 0.4 * t))
    np.testing.assert_allclose(model.frequencies_, [-0.4, 0.4], atol=1e-4)


def test_rounding_error_gives_no_false_lines():
    t = np.arange(500)
    y = np.sin(2 * np.pi * t / 10)
    timestamps = 1.7e9 + t / 1000
    for times, values, rate in [
        (t, y.astype("f4"), 1),
        (np.float32(t / 10), y, 10),
        (timestamps, y, 1e3),
    ]:
        np.testing.assert_allclose(
            LineSpectrum().fit(times, values).frequencies_, [-rate / 10, rate / 10], 1e-5
        )


@pytest.mark.parametrize("n", [6, 50])
def test_fit_handles_constant_data(n):
    assert len(LineSpectrum().fit(range(n), np.zeros(n)).frequencies_) == 0
    model = LineSpectrum().fit(range(n), np.full(n, 7))
    assert model.frequencies_.tolist() == [0]
    np.testing.assert_allclose(model.predict([0.5, 100]), 7)


def test_fixed_alpha_model_refits_and_pickles():
    data = make_lines(100, 3, random_state=1)
    model = clone(LineSpectrum(alpha=4.0)).fit(data.t, data.y)
    assert len(LineSpectrum(4.0, refit=False).fit(data.t, data.y).frequencies_) > 6
    np.testing.assert_allclose(model.frequencies_, data.frequencies, atol=1e-3)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict([3]), model.predict([3])
    )


def test_max_frequency_extends_band_for_uneven_times(rng):
    t = rng.uniform(0, 50, 60)
    model = LineSpectrum(max_frequency=10).fit(t, np.cos(2 * np.pi * 7.3 * t))
    np.testing.assert_allclose(model.frequencies_, [-7.3, 7.3])


@pytest.mark.parametrize("part", [np.real, np.asarray])
@pytest.mark.parametrize("seed", [1, 3, 17, 23, 24])
def test_fit_resolves_daily_aliases(seed, part):
    rng = np.random.default_rng(seed)
    t = np.sort((rng.choice(200, (40, 1), replace=False) + rng.uniform(0, 0.3, (40, 10))).ravel())
    frequencies, phases = rng.uniform(0.5, 20, 6), np.exp(2j * np.pi * rng.random(6))
    noise = 0.15 * (rng.standard_normal(400) + 1j * rng.standard_normal(400))
    y = part(synthesize_lines(t, frequencies, phases * 0.75 ** np.arange(6)) + noise)
    estimated = LineSpectrum(max_frequency=20).fit(t, y).frequencies_
    np.testing.assert_allclose(estimated[estimated >= 0], np.sort(frequencies), atol=1e-3)


def test_fit_finds_honolulu_tidal_constituents(data_directory):
    data = np.load(data_directory / "atomic" / "honolulu_2010_tide.npz")
    model = LineSpectrum().fit(24 * data["t_days_since_1700"][:, None], data["height_mm"])
    bins = 8760 * np.abs(model.frequencies_[:, None] - data["freq_cph"][:10]).min(axis=0)
    assert np.count_nonzero(bins < 0.1) >= 9


@pytest.mark.parametrize(
    ("options", "t", "y", "message"),
    [
        ({}, [0, 1, 2], [1, 2], "each of 3 times"),
        ({}, [0, 1, 2], [1, np.nan, 2], "Remove missing samples"),
        ({}, [0, np.inf], [1, 2], "t contains"),
        ({}, np.ones((3, 2)), [1, 2, 3], r"shape \(n, 1\)"),
        ({}, [1, 1], [1, 2], "two different times"),
        ({}, np.arange(3).astype("datetime64[D]"), [1, 2, 3], "datetime dtype"),
        ({}, [0, 1, 2, 3, 1e9], [1, 2, 3, 4, 5], "Lower max_frequency"),
        ({"alpha": -1}, [0, 1], [1, 2], "alpha must be a positive"),
        ({"max_frequency": 0.7}, [0, 1], [1, 2], "alias"),
    ],
)
def test_fit_rejects_invalid_input(options, t, y, message):
    with pytest.raises(ValueError, match=message):
        LineSpectrum(**options).fit(t, y)


def test_nanosecond_timestamps_keep_precision():
    t, y = 1_700_000_000_000_000_000 + 1000 * np.arange(200), np.cos(np.arange(200))
    model = LineSpectrum().fit(t, y)
    np.testing.assert_allclose(2000 * np.pi * model.frequencies_, [-1, 1])
    np.testing.assert_allclose(model.predict(t), y, atol=1e-6)


def test_fit_ignores_masked_samples():
    t = np.arange(200)
    y = np.ma.masked_equal(np.where(t % 7, np.cos(t), -999), -999)
    np.testing.assert_allclose(2 * np.pi * LineSpectrum().fit(t, y).frequencies_, [-1, 1])
