import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from benchmarks.alignment_peers import run_expectation_maximization, stack_all_shifts
from lowrank_sdp.apps.alignment import MultireferenceAlignment, shift_errors, signal_error
from lowrank_sdp.datasets.alignment import make_shifted_signals


def fit_model(Y, **options):
    return MultireferenceAlignment(random_state=0, **options).fit(Y)


def make_pulse(length):
    return 4 * np.exp(-200 * np.linspace(-0.5, 0.5, length) ** 2)


@pytest.mark.filterwarnings("ignore::lowrank_sdp.apps.alignment.PureNoiseWarning")
@pytest.mark.parametrize(
    ("row_count", "signal", "noise", "trial_count"),
    [(30, 16, 1, 15), (100, 31, 1.7, 10), (60, make_pulse(48), 1, 4), (6000, 16, 1.5, 2),
     (6000, make_pulse(32), 0.3, 1), (6000, make_pulse(24), 1.5, 1)],
)  # fmt: skip
def test_accuracy_matches_em_with_known_noise(rng, row_count, signal, noise, trial_count):
    total_error = em_total_error = 0
    for seed in range(trial_count):
        Y, truth, _ = make_shifted_signals(row_count, signal, noise, random_state=seed)
        model = fit_model(Y)
        total_error += signal_error(model.signal_, truth)
        em_total_error += signal_error(
            run_expectation_maximization(Y, noise, rng, max_iter=300), truth
        )
        assert model.noise_level_ == pytest.approx(noise, rel=0.15)
    assert total_error <= 1.05 * em_total_error


@pytest.mark.parametrize("offsets", ["removed", "scattered"])
def test_noise_level_ignores_uninformative_row_means(rng, offsets):
    Y = make_shifted_signals(400, [2.0, 0, -1, 3, -2, 0], 0.8, random_state=0).rows
    Y += -Y.mean(axis=1, keepdims=True) if offsets == "removed" else rng.normal(0, 0.6, (400, 1))
    assert fit_model(Y).noise_level_ == pytest.approx(0.8, rel=0.06)


@pytest.mark.parametrize("length", [9, 16, 300])
def test_posterior_matches_bayes_rule(length):
    Y = make_shifted_signals(150, length, 0.15 * length**0.5, random_state=1).rows
    model = fit_model(Y)
    distances = ((stack_all_shifts(Y) - model.signal_) ** 2).sum(axis=2)
    expected = softmax(-distances / (2 * model.noise_level_**2), axis=1)
    np.testing.assert_allclose(model.posterior_, expected, atol=1e-9)
    np.testing.assert_array_equal(model.shift_grid_[expected.argmax(axis=1)], model.shifts_)


def test_fit_weights_rows_by_noise_level(rng):
    noise = rng.uniform(0.2, 4, 300)
    Y, truth, _ = make_shifted_signals(300, 40, noise, random_state=1)
    model = fit_model(Y)
    assert signal_error(model.signal_, truth) < 1.6 * (noise**-2).sum() ** -0.5
    assert np.median(np.abs(model.row_noise_ / noise - 1)) < 0.12


def test_fit_recovers_wide_amplitude_range(rng):
    gains = 10 ** rng.uniform(-3, 3, 100)
    Y, _, shifts = make_shifted_signals(100, 40, 0.2, random_state=1)
    model = fit_model(gains[:, None] * Y)
    assert np.std(np.log(model.amplitudes_ / gains)) < 0.06
    assert not shift_errors(model.shifts_, shifts, 40).any()


@pytest.mark.parametrize(
    ("kind", "row_count"),
    [
        (kind, 80)
        for kind in ("constant", "low_amplitude", "noise", "other_signal", "strong_noise", "spikes")
    ]
    + [("noise", 5100)],
)
def test_fit_tolerates_20_percent_outliers(rng, kind, row_count):
    Y, truth, shifts = make_shifted_signals(row_count, 32, 0.4, random_state=2)
    outlier_count = row_count // 5
    noise = rng.standard_normal((outlier_count, 32))
    other_signal = make_shifted_signals(outlier_count, 32, 0.01, random_state=9)
    Y[:outlier_count] = {
        "constant": 7.1,
        "low_amplitude": 1e-3 * other_signal.rows,
        "noise": Y.std() * noise,
        "other_signal": 5 * other_signal.rows,
        "strong_noise": 1e6 * noise,
        "spikes": Y[:outlier_count] + 1e3 * (noise == noise.max(axis=1, keepdims=True)),
    }[kind]
    model = fit_model(Y)
    assert signal_error(model.signal_, truth) < 2 * 0.4 / (row_count - outlier_count) ** 0.5 + 0.01
    assert not shift_errors(model.shifts_[outlier_count:], shifts[outlier_count:], 32).any()
    assert model.noise_level_ == pytest.approx(0.4, rel=0.1)
    if kind in ("constant", "low_amplitude", "noise"):  # high-energy rows may contain the signal
        assert (
            model.inlier_probability_[:outlier_count].mean()
            < 0.3
            < model.inlier_probability_[outlier_count:].min()
        )


@pytest.mark.parametrize("length", [31, 32, 200])
@pytest.mark.parametrize("max_shift", [None, 2.5])
def test_fit_recovers_fractional_shifts(length, max_shift):
    signal = make_pulse(length) + np.sin(np.arange(length) * 6 * np.pi / length)
    options = {"fractional": True, "max_shift": max_shift}
    Y, _, shifts = make_shifted_signals(60, signal, 0.005, random_state=0, **options)
    model = fit_model(Y, **options)
    assert shift_errors(model.shifts_, shifts, length).max() < 0.05
    assert signal_error(model.signal_, signal, fractional=True) < 0.005
    assert np.abs(model.transform(Y) - model.signal_).max() < 0.05


@pytest.mark.parametrize("max_shift", [3, 9])
def test_max_shift_fixes_signal_position(max_shift):
    Y, _, shifts = make_shifted_signals(100, 48, 0.7, max_shift=3, random_state=0)
    model = fit_model(Y, max_shift=max_shift)
    np.testing.assert_array_equal(model.shifts_, shifts)
    assert model.posterior_.shape == (100, 2 * max_shift + 1)


def test_max_shift_resolves_periodic_ambiguity():
    signal = np.sin(np.arange(40) * np.pi / 5)
    Y, _, shifts = make_shifted_signals(50, signal, 0.2, max_shift=2, random_state=0)
    np.testing.assert_array_equal(fit_model(Y, max_shift=2).shifts_, shifts)


def test_fit_is_invariant_to_channel_scales(rng):
    Y, _, shifts = make_shifted_signals(100, rng.standard_normal((4, 15)), 1.0, random_state=0)
    units = np.array([1e-6, 1, 1e6, 0])
    model = fit_model(Y * units[:, None])
    assert np.mean(shift_errors(model.shifts_, shifts, 15) == 0) > 0.97
    np.testing.assert_allclose(model.noise_level_, units, rtol=0.1)
    assert model.signal_.shape == (4, 15)


def test_fit_aligns_pulsar_with_constant_rows_and_interference(rng, data_directory):
    table = pd.read_csv(data_directory / "alignment/pulsar_channels.csv.gz", index_col=0)
    shifts = rng.integers(0, 256, 128)
    Y = [np.roll(row, shift) for row, shift in zip(table.to_numpy(), shifts, strict=True)]
    model = fit_model(Y)
    assert (shift_errors(model.shifts_, shifts, 256) <= 1).sum() >= 60
    np.testing.assert_array_equal(model.predict_shifts(Y), model.shifts_)


def test_fit_outperforms_cross_correlation_on_leaf_outlines(data_directory):
    leaves = pd.read_csv(data_directory / "alignment/osuleaf.csv.gz", index_col=0).loc[6]
    baseline = MultireferenceAlignment("cross_correlation").fit(leaves)
    assert fit_model(leaves).objective_ > 1.1 * baseline.objective_


def test_signal_mean_ignores_rows_with_offsets():
    Y, signal, _ = make_shifted_signals(60, 31, 0.4, random_state=0)
    Y[:3] += 1000
    assert signal_error(MultireferenceAlignment(random_state=0).fit(Y).signal_, signal) < 0.07
