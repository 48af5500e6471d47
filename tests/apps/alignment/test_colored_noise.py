"""Alignment in hum, baseline wander and autoregressive noise, and p-values of count noise."""

import itertools

import numpy as np
import pytest
from scipy.signal import lfilter

from benchmarks.alignment_recordings import add_sinusoid, cut_heartbeats, measure_amplitude
from lowrank_sdp.apps.alignment import MultireferenceAlignment, shift_errors, signal_error
from lowrank_sdp.apps.alignment._normality import _compute_occupancies
from lowrank_sdp.datasets.alignment import make_shifted_signals

PULSE = 4 * np.exp(-((np.arange(60) - 30) ** 2) / 5)


def fit_model(Y, method="auto", **options):
    return MultireferenceAlignment(method, random_state=0, **options).fit(Y)


def make_autoregressive_noise(rng, shape, correlation):
    innovations = rng.standard_normal((*shape[:-1], shape[-1] + 200))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations)[..., 200:]


@pytest.mark.parametrize("options", [{}, {"max_shift": 4}, {"fractional": True}])
@pytest.mark.parametrize("frequency", [0.004, 1 / 6, 0.139, 0.41])
def test_sinusoid_is_excluded_from_signal(rng, frequency, options):
    Y, _, shifts = make_shifted_signals(120, PULSE, 0.3, random_state=rng, **options)
    Y = add_sinusoid(Y, frequency, 2.0, rng)
    model = fit_model(Y, **options)
    assert shift_errors(model.shifts_, shifts, 60).mean() < 0.2
    centered = model.signal_ - model.signal_.mean()
    assert signal_error(centered, PULSE - PULSE.mean(), fractional=True) < 0.2
    np.testing.assert_allclose(model.predict_shifts(Y)[1:], model.shifts_[1:], atol=1e-6)


@pytest.mark.parametrize("correlation", [0.95, -0.8])
def test_autoregressive_noise_is_whitened_for_new_rows(rng, correlation):
    Y, _, shifts = make_shifted_signals(250, 64, 0.4, random_state=rng)
    Y += 2 * make_autoregressive_noise(rng, Y.shape, correlation)
    model = fit_model(Y[:200])
    assert np.mean(shift_errors(model.predict_shifts(Y), shifts, 64) == 0) > 0.98
    noise = Y - np.array([np.roll(model.signal_, shift) for shift in model.predict_shifts(Y)])
    assert model.noise_level_ == pytest.approx(noise.std(axis=1, ddof=1).mean(), rel=0.1)


def test_hum_is_modeled_with_channels_gains_and_dead_rows(rng):
    Y, _, shifts = make_shifted_signals(100, rng.standard_normal((3, 40)), 0.4, random_state=rng)
    gains = rng.lognormal(0, 0.5, (100, 1, 1))
    Y = gains * add_sinusoid(Y, 0.139, 3.0, rng) * np.array([1e-3, 1e3, 0])[:, None]
    Y[:3] = 0
    model = fit_model(Y)
    assert not shift_errors(model.shifts_[3:], shifts[3:], 40).any()
    assert np.std(np.log(model.amplitudes_[3:] / gains.ravel()[3:])) < 0.15
    assert model.noise_level_[2] == 0


def test_sinusoidal_signal_survives_colored_noise(rng):
    signal = np.sin(np.arange(48) * np.pi / 4)
    Y = make_shifted_signals(150, signal, 0.2, random_state=rng).rows
    Y += 0.5 * make_autoregressive_noise(rng, Y.shape, 0.9)
    assert measure_amplitude(fit_model(Y).signal_, 1 / 8) == pytest.approx(1, rel=0.1)


def test_heartbeats_align_despite_mains_hum(rng, data_directory):
    Y, shifts = cut_heartbeats(data_directory, 200, 200, 10, rng)
    model = fit_model(add_sinusoid(Y, 60 / 360, 0.2, rng))
    assert np.sqrt(np.mean(shift_errors(model.shifts_, shifts, 200) ** 2)) < 0.8
    assert measure_amplitude(model.signal_, 60 / 360) < 0.03


@pytest.mark.filterwarnings("ignore::lowrank_sdp.apps.alignment.PureNoiseWarning")
@pytest.mark.parametrize("events_per_row", [0.2, 1.0, 2.0])
def test_p_value_is_calibrated_on_sparse_counts(rng, events_per_row):
    def compute_p_value():
        Y = rng.poisson(events_per_row / 40, (24, 40)) + 0.1 * rng.standard_normal((24, 40))
        return fit_model(Y, "cross_correlation").p_value_

    p_values = np.array([compute_p_value() for _ in range(40)])
    assert np.count_nonzero(p_values < 0.05) <= 5
    assert p_values.min() > 1e-4


@pytest.mark.filterwarnings("ignore::lowrank_sdp.apps.alignment.PureNoiseWarning")
@pytest.mark.parametrize(
    ("numerator", "denominator"), [(np.hanning(9), [1.0]), ([1.0], [1.0, -0.8])]
)
def test_p_value_is_not_small_on_filtered_counts(rng, numerator, denominator):
    for row_count, events_per_row in itertools.product([40, 200], [1.0, 4.0]):
        counts = rng.poisson(events_per_row / 40, (row_count, 80)).astype(float)
        Y = lfilter(numerator, denominator, counts)[:, 40:] + rng.normal(0, 0.1, (row_count, 40))
        assert fit_model(Y, "cross_correlation").p_value_ > 0.005


def test_one_pulse_per_row_is_significant(rng):
    Y = make_shifted_signals(200, np.pad(np.hanning(9), (0, 31)), 0.3, random_state=rng).rows
    assert fit_model(Y, "cross_correlation").p_value_ < 1e-4


@pytest.mark.parametrize("options", [{}, {"max_shift": 6}])
@pytest.mark.parametrize("amplitude", [4.0, 30.0])
def test_hum_stronger_than_signal_is_removed(rng, amplitude, options):
    Y = make_shifted_signals(100, PULSE, 0.1, random_state=rng, **options).rows
    model = fit_model(add_sinusoid(Y, 0.139, amplitude, rng), **options)
    assert signal_error(model.signal_ - model.signal_.mean(), PULSE - PULSE.mean()) < 0.06


def test_occupancy_distribution_matches_enumeration():
    counts = [len({i // 3 for i in draw}) for draw in itertools.combinations(range(12), 4)]
    np.testing.assert_allclose(_compute_occupancies(4, 3), np.bincount(counts) / len(counts))
