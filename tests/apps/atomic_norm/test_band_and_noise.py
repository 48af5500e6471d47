"""LineSpectrum's default band, its models of colored noise, and repeated times."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy.signal import lfilter

from lowrank_sdp.apps.atomic_norm import LineSpectrum
from lowrank_sdp.apps.atomic_norm._noise_model import (
    _build_predictors,
    _whiten_kalman,
    _whiten_resonance,
    _whiten_runs,
)
from lowrank_sdp.datasets.atomic_norm import make_lines
from lowrank_sdp.plotting.atomic_norm import plot_fit, plot_lines


def find_positive_frequencies(t, y):
    frequencies = LineSpectrum().fit(t, y).frequencies_
    return frequencies[frequencies > 0]


def make_noise(rng, denominator, sample_count):
    return lfilter([1], denominator, rng.standard_normal(sample_count + 200))[200:]


@pytest.mark.parametrize("frequency", [0.07, 2.06, 3.71])
def test_nightly_samples_resolve_frequencies_above_their_spacing(frequency, rng):
    t = rng.choice(300, 60, replace=False) + rng.normal(0, 0.05, 60)
    model = LineSpectrum().fit(t, 17 + np.cos(2 * np.pi * frequency * t) + rng.normal(0, 0.1, 60))
    assert model.max_frequency_ > 5
    np.testing.assert_allclose(model.frequencies_, [-frequency, 0, frequency], atol=1e-3)


def test_random_times_resolve_weak_line_beyond_core_band(rng):
    t = rng.uniform(0, 80, 80)
    y = 3 * np.cos(2 * np.pi * 0.2 * t) + np.cos(2 * np.pi * 31.7 * t) + rng.normal(0, 0.2, 80)
    np.testing.assert_allclose(find_positive_frequencies(t, y), [0.2, 31.7], atol=2e-3)


def test_band_ends_at_nyquist_frequency_of_exact_or_approximate_lattice(rng):
    y = rng.standard_normal(60)
    assert LineSpectrum().fit(np.arange(60) / 4, y).max_frequency_ == pytest.approx(2)
    jittered = np.arange(60) / 4 + rng.normal(0, 1e-3, 60)
    assert LineSpectrum().fit(jittered, y).max_frequency_ == pytest.approx(2, rel=0.02)
    assert LineSpectrum(max_frequency=7).fit(jittered, y).max_frequency_ == pytest.approx(7)


def test_indistinguishable_aliases_resolve_to_lowest_frequency(rng):
    for _ in range(5):
        t = np.arange(100) + rng.normal(0, 0.02, 100)
        y = np.cos(2 * np.pi * 0.21 * t) + rng.normal(0, 0.8, 100)
        np.testing.assert_allclose(find_positive_frequencies(t, y), [0.21], atol=3e-3)


def test_rr_lyrae_periods(data_directory):
    curves = list(pd.read_csv(data_directory / "atomic" / "rrlyrae_150.csv.gz").groupby("star"))
    errors = []
    for _, curve in curves[::19]:
        model = LineSpectrum().fit(curve["mjd"], curve["g"])
        strongest = (np.abs(model.amplitudes_) * (model.frequencies_ > 0)).argmax()
        errors.append(model.frequencies_[strongest] * curve["period"].iloc[0] - 1)
    assert np.count_nonzero(np.abs(errors) < 1e-4) >= 5


@pytest.mark.parametrize(
    ("denominator", "sample_count", "kept_count"),
    [
        ([1, -0.8], 100, 100),
        ([1, 0.8], 50, 50),
        ([1, -1], 60, 60),
        ([1, -0.9], 150, 60),
        ([1, 0.9], 160, 80),
        ([1, -1, 0.85], 160, 80),
    ],
    ids=["red", "blue", "random walk", "red with gaps", "blue with gaps", "resonant with gaps"],
)
def test_short_colored_noise_rarely_gives_lines(denominator, sample_count, kept_count, rng):
    false_count = 0
    for _ in range(10):
        t = np.sort(rng.permutation(sample_count)[:kept_count])
        y = 50 + make_noise(rng, denominator, sample_count)[t]
        false_count += bool(len(find_positive_frequencies(t, y)))
    assert false_count <= 1


def test_steep_power_law_noise_rarely_gives_lines(rng):
    amplitudes, false_count = np.append(0, np.arange(1.0, 601) ** -1.5), 0
    for _ in range(8):
        y = np.fft.irfft(amplitudes * ([1, 1j] @ rng.standard_normal((2, 601))))[:150]
        false_count += bool(len(find_positive_frequencies(np.arange(150), y)))
    assert false_count <= 1


def test_resonance_filter_inverts_cholesky_factor(rng):
    t, exponent, whitener = np.sort(rng.uniform(0, 9, 12)), -0.3 + 1.7j, np.eye(12)
    covariance = 0.8 * np.exp(exponent * np.abs(t - t[:, None])).real + 0.2 * np.eye(12)
    log_determinant = _whiten_resonance(np.diff(t, prepend=t[0]), exponent, 0.2, whitener)
    np.testing.assert_allclose(whitener @ np.linalg.cholesky(covariance), np.eye(12), atol=1e-12)
    assert log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])


def test_lines_in_red_noise_are_found_even_below_its_peaks(rng):
    t, expected = np.arange(150), np.array([0.09, 0.21, 0.33, 0.44])
    amplitudes = 1.2 / np.abs(1 - 0.9 * np.exp(2j * np.pi * expected))
    y = make_noise(rng, [1, -0.9], 150) + np.cos(2 * np.pi * np.outer(t, expected)) @ amplitudes
    order = rng.permutation(150)
    np.testing.assert_allclose(find_positive_frequencies(t[order], y[order]), expected, atol=2e-3)


def test_kalman_filter_inverts_cholesky_factor(rng):
    t, timescales, variances = (
        np.sort(rng.uniform(0, 9, 12)),
        np.array([3, 0.5]),
        np.array([2, 1.0]),
    )
    covariance = np.exp(-np.abs(t - t[:, None])[..., None] / timescales) @ variances + np.eye(12)
    whitener = np.eye(12)
    log_determinant = _whiten_kalman(np.diff(t, prepend=t[0]), timescales, variances, 1.0, whitener)
    np.testing.assert_allclose(whitener @ np.linalg.cholesky(covariance), np.eye(12), atol=1e-12)
    assert log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])


def test_autoregression_filter_inverts_cholesky_factor():
    index, whitener = np.arange(8), np.eye(8, dtype=complex)
    covariance = 0.7 ** np.abs(index - index[:, None])
    log_determinant = _whiten_runs(_build_predictors(np.array([0.7])), index, whitener)
    np.testing.assert_allclose(whitener @ np.linalg.cholesky(covariance), np.eye(8), atol=1e-12)
    assert log_determinant == pytest.approx(np.linalg.slogdet(covariance)[1])


def test_repeated_times_are_accepted_only_as_replicates(rng):
    hours = np.arange(480)
    y = np.cos(2 * np.pi * hours / 12.42)
    for t in (hours // 24, hours % 24):
        with pytest.raises(ValueError, match="distinct times"):
            LineSpectrum().fit(t, y)
    days = hours // 12
    found = find_positive_frequencies(days, np.cos(days) + rng.standard_normal(480))
    np.testing.assert_allclose(2 * np.pi * found, [1], atol=0.02)


@pytest.mark.parametrize("span", [10, 400])
def test_figures_show_oscillation_beside_large_mean(span, rng):
    t = rng.uniform(0, span, 60)
    y = 1e4 + 2 * np.cos(2 * np.pi * 0.9 * t)
    model, (fit_ax, lines_ax) = LineSpectrum().fit(t, y), Figure().subplots(1, 2)
    assert plot_lines(model, ax=lines_ax).get_ylim() == pytest.approx((0, 1.25))
    data, fit = plot_fit(model, t, y, fit_ax).lines
    np.testing.assert_array_equal(data.get_ydata(), y)
    assert np.ptp(fit.get_ydata()) == pytest.approx(4, rel=0.05)
    assert fit_ax.get_xlabel() == ("phase" if span == 400 else "time")


def test_complex_line_near_zero_is_not_taken_for_mean_plus_red_noise():
    data = make_lines(128, 3, random_state=(1, 128, 56))  # one line lies 0.09 bins from zero
    errors = LineSpectrum().fit(data.t, data.y).frequencies_ - data.frequencies
    assert (errors**2 < 9 * data.cramer_rao()).all()
