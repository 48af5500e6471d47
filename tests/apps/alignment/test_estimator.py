import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.utils.estimator_checks import parametrize_with_checks

from benchmarks.alignment_peers import stack_all_shifts
from lowrank_sdp.apps.alignment import (
    METHODS,
    MultireferenceAlignment,
    PureNoiseWarning,
    shift_errors,
    signal_error,
)
from lowrank_sdp.datasets.alignment import make_shifted_signals

ignore_noise_warning = pytest.mark.filterwarnings(
    "ignore::lowrank_sdp.apps.alignment.PureNoiseWarning"
)
parametrize_methods = pytest.mark.parametrize("method", METHODS)


def fit_model(Y, method="auto", **options):
    return MultireferenceAlignment(method, random_state=0, **options).fit(Y)


@ignore_noise_warning
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@parametrize_with_checks([MultireferenceAlignment(max_iter=20)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@parametrize_methods
@pytest.mark.parametrize("shape", [(11,), (12,), (2, 9), (150,)])
@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_fit_reproduces_noiseless_rows(rng, method, shape, scale):
    Y, signal, shifts = make_shifted_signals(8, scale * rng.normal(3, 1, shape), 0, random_state=1)
    model = fit_model(Y, method)
    np.testing.assert_array_equal(model.shifts_, (shifts - shifts[0]) % shape[-1])
    np.testing.assert_allclose(model.signal_, Y[0], atol=1e-4 * scale)
    np.testing.assert_array_equal(model.transform(Y[::-1]), [Y[0]] * 8)
    assert model.objective_ == pytest.approx(64 * (signal**2).sum())
    assert model.certified_ == (method == "sdp") == (model.bound_ is not None)


@parametrize_methods
def test_fit_respects_max_shift(method):
    Y, _, shifts = make_shifted_signals(15, 24, 0.2, max_shift=2, random_state=0)
    Y[-1] = np.roll(Y[-1], 10)
    model = fit_model(Y, method, max_shift=2)
    assert np.abs(model.shifts_).max() <= 2
    assert not shift_errors(model.shifts_[:-1], shifts[:-1], 24).any()


@pytest.mark.parametrize("method", [method for method in METHODS if method != "sdp"])
def test_fit_refines_fractional_shifts(method):
    signal = np.exp(-((np.arange(33) - 9) ** 2) / 4) + 0.5 * np.exp(
        -((np.arange(33) - 20) ** 2) / 3
    )
    Y, _, shifts = make_shifted_signals(20, signal, 1e-3, fractional=True, random_state=0)
    assert shift_errors(fit_model(Y, method, fractional=True).shifts_, shifts, 33).max() < 0.05


@ignore_noise_warning
def test_baselines_match_definitions():
    Y = make_shifted_signals(9, 7, 1.5, random_state=0).rows
    shifted_rows = stack_all_shifts(Y)
    np.testing.assert_array_equal(
        fit_model(Y, "cross_correlation").shifts_, (shifted_rows @ Y[0]).argmax(1)
    )
    eigenvectors = np.linalg.svd(shifted_rows.reshape(63, 7), full_matrices=False)[0]
    np.testing.assert_array_equal(
        fit_model(Y, "spectral").shifts_, (eigenvectors @ eigenvectors[0]).reshape(9, 7).argmax(1)
    )


@pytest.mark.parametrize("is_centered", [False, True])
def test_bispectrum_recovers_signal_in_high_noise(is_centered):
    Y, signal, _ = make_shifted_signals(20_000, 9, 1.2, random_state=0)
    Y, signal = (
        values - is_centered * values.mean(axis=-1, keepdims=True) for values in (Y, signal)
    )
    assert signal_error(fit_model(Y, "bispectrum").signal_, signal) < 0.15


@ignore_noise_warning
@parametrize_methods
@pytest.mark.parametrize(
    "options", [{}, {"max_shift": 0}, {"max_shift": 99}, {"time_limit": 0}, {"fractional": True}]
)
def test_fit_is_finite_on_degenerate_rows(rng, method, options):
    if method == "sdp" and "fractional" in options:
        options = {"max_iter": 1}
    spike = np.zeros((3, 6))
    spike[1, 2] = 1
    for Y in (
        np.zeros((3, 5)), np.full((3, 2, 7), 0.1), spike, np.eye(4, dtype=bool), [[0, 1], [1, 0]],
        rng.normal(size=(2, 3)), np.tile([1, -1], (4, 3)), [[1, 0, -1, 0], [1, -1, 1, -1]],
        np.eye(5) * [[1], [1e-60], [1e60], [1], [0]],
    ):  # fmt: skip
        model = fit_model(Y, method, **options)
        for values in model.signal_, model.noise_level_, model.amplitudes_, model.transform(Y):
            assert np.isfinite(values).all()
        np.testing.assert_allclose(model.posterior_.sum(axis=1), 1)
        assert 0 <= model.p_value_ <= 1


def test_fit_warns_on_pure_noise(rng):
    Y = rng.standard_normal((60, 24))
    with pytest.warns(PureNoiseWarning, match="pure noise"):
        model = fit_model(Y, "cross_correlation")
    assert model.p_value_ > 0.05
    np.testing.assert_allclose(
        model.signal_, stack_all_shifts(Y)[np.arange(60), model.shifts_].mean(0)
    )


@ignore_noise_warning
@pytest.mark.parametrize(
    ("row_count", "correlation", "log_scale_deviation"),
    [(3, 0, 0), (40, 0, 0), (40, 0.8, 0), (40, 0, 1)],
)
def test_p_value_is_calibrated_on_gaussian_noise(rng, row_count, correlation, log_scale_deviation):
    def compute_p_value():
        noise = lfilter([1], [1, -correlation], rng.standard_normal((row_count, 60)))[:, -20:]
        return fit_model(
            noise * rng.lognormal(0, log_scale_deviation, (row_count, 1)), "cross_correlation"
        ).p_value_

    assert np.mean([compute_p_value() < 0.05 for _ in range(100)]) <= 0.09


NOISE_GENERATORS = {
    "counts": lambda rng, shape: rng.poisson(2, shape),
    "rare counts": lambda rng, shape: rng.poisson(0.05, shape),
    "per-row rates": lambda rng, shape: rng.poisson(rng.lognormal(0, 1, (shape[0], 1)), shape),
    "smoothed counts": lambda rng, shape: lfilter([1.0, 2, 1], [1], rng.poisson(1, shape))[:, 2:],
    "skewed": lambda rng, shape: rng.lognormal(0, 1, shape),
    "heavy tails": lambda rng, shape: rng.standard_cauchy(shape),
    "two values": lambda rng, shape: rng.integers(2, size=shape),
}


@ignore_noise_warning
@pytest.mark.parametrize("kind", NOISE_GENERATORS)
def test_p_value_is_calibrated_on_non_gaussian_noise(rng, kind):
    shapes = [(60, 32)] * 20 + [(1500, 10)] * 10
    p_values = [
        fit_model(NOISE_GENERATORS[kind](rng, shape), "cross_correlation").p_value_
        for shape in shapes
    ]
    assert np.count_nonzero(np.array(p_values) < 0.05) <= 4


@pytest.mark.parametrize(("width", "background"), [(1, 1.0), (3, 1.0), (3, 0.0)])
def test_p_value_detects_pulse_in_counts(rng, width, background):
    pulse = background + 20 / width * (np.arange(64) < width)
    rates = make_shifted_signals(40, pulse, 0, random_state=0).rows
    assert fit_model(rng.poisson(rates), "cross_correlation").p_value_ < 1e-3


def test_p_value_detects_spikes_of_varying_amplitude(rng):
    spikes = make_shifted_signals(30, np.eye(64)[0], 0, random_state=0).rows
    Y = rng.uniform(6, 60, (30, 1)) * spikes + rng.standard_normal(spikes.shape)
    assert fit_model(Y, "cross_correlation").p_value_ < 1e-6


@pytest.mark.parametrize(
    ("row_count", "signal", "noise", "max_shift"),
    [(2, 32, 0.1, None), (30, np.sin(np.arange(24) * np.pi / 4), 0.4, None),
     (30, np.repeat([1.0, -1], 12), 0.5, None), (5000, 32, 3, None), (2000, 32, 8, 1)],
)  # fmt: skip
def test_p_value_detects_varied_signal_shapes(row_count, signal, noise, max_shift):
    Y = make_shifted_signals(row_count, signal, noise, max_shift=max_shift, random_state=0).rows
    assert fit_model(Y, "cross_correlation", max_shift=max_shift).p_value_ < 1e-3


def test_p_value_detects_long_signal_at_low_snr():
    assert fit_model(make_shifted_signals(100, 512, 4, random_state=0).rows).p_value_ < 1e-9


@pytest.mark.parametrize(
    ("Y", "message"),
    [
        ([[1, 2, 3], [1, np.nan, 2]], "NaN.*row 1.*Drop"),
        (np.ma.masked_equal([[1, 2], [3, 4]], 3), "NaN.*row 1"),
        ([[1, 2, 3], [1, 2]], "ragged: row 1 has length 2.*Resample"),
        (pd.Series([[1, 2, 3], [1, 2]]), "ragged"),
        ([[1, 2, 3]], "single row"),
        ([1, 2, 3], "single row"),
        ([[1], [2]], "transpose"),
        (np.ones((2, 2, 2, 2)), "channels"),
        (np.ones((3, 4), complex), "two channels"),
    ],
)
def test_fit_rejects_invalid_rows(Y, message):
    with pytest.raises(ValueError, match=message):
        fit_model(Y)


@pytest.mark.parametrize(
    "options",
    [{"method": "em"}, {"tol": 0}, {"max_shift": -1}, {"max_iter": 0}, {"time_limit": -1},
     {"fractional": True, "method": "sdp"}],
)  # fmt: skip
def test_fit_rejects_invalid_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        fit_model(np.eye(3), **options)


@pytest.mark.parametrize(
    ("method", "shape"), [("synchronization", (5001, 4)), ("bispectrum", (2, 5001))]
)
def test_quadratic_methods_reject_large_inputs(rng, method, shape):
    with pytest.raises(ValueError, match="too many"):
        fit_model(rng.standard_normal(shape), method)


def test_pickled_model_fitted_on_read_only_input_predicts_shifts():
    Y = make_shifted_signals(30, 16, 0.3, random_state=0).rows.astype(np.float32)
    Y.flags.writeable = False
    with warnings.catch_warnings(action="error"):
        model = pickle.loads(pickle.dumps(fit_model(Y)))
    assert model.predict_shifts([np.roll(model.signal_, 5)]).tolist() == [5]
    with pytest.raises(ValueError, match="fitted shape"):
        model.transform(np.ones((2, 16, 3)))


def test_fit_rejects_ragged_channels():
    with pytest.raises(ValueError, match="ragged: row 1, channel 0 has length 2"):
        MultireferenceAlignment().fit([[[1, 2, 3], [1, 2, 3]], [[1, 2], [1, 2, 3]]])


@pytest.mark.parametrize("stop_options", [{"time_limit": 0}, {"max_iter": 1}])
def test_bispectrum_respects_time_limit_and_max_iter(stop_options):
    Y, signal, _ = make_shifted_signals(2000, 15, 0.7, random_state=0)
    stopped_error = signal_error(fit_model(Y, "bispectrum", **stop_options).signal_, signal)
    converged_error = signal_error(fit_model(Y, "bispectrum").signal_, signal)
    assert stopped_error > 1.5 * converged_error
