"""Multireference alignment beside cvxpy, SCS and EM.

python -m benchmarks.alignment [exactness] [scs] [certificates] [accuracy] [speed] [memory] [real]
[heartbeats] [calibration]
``scs:40`` runs one size of that section.
"""

import sys
import tracemalloc
import warnings
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import alignment_peers as peers
from benchmarks.alignment_recordings import (
    SAMPLING_RATE,
    add_sinusoid,
    cut_heartbeats,
    measure_amplitude,
)
from benchmarks.harness import Table, geometric_mean, get_data_directory, timed
from lowrank_sdp.apps.alignment import MultireferenceAlignment, shift_errors, signal_error
from lowrank_sdp.datasets.alignment import make_shifted_signals

#: SCS is stopped at this multiple of our time, or after 3 s if that is later.
SCS_TIME_FACTOR = 6


def fit_model(Y, method="auto", **options):
    return MultireferenceAlignment(method, random_state=0, **options).fit(Y)


def make_centered_rows(row_count, length, noise, seed=0):
    """Rows without their means, which would add a constant to the objective and reduce the gap."""
    Y = make_shifted_signals(row_count, length, noise, random_state=seed).rows
    return Y - Y.mean(axis=1, keepdims=True)


def measure_exactness():
    table = Table("N", "L", "σ", "certified", "bound vs cvxpy", "phase correlation vs cvxpy")
    for row_count, length, noise in [
        (4, 5, 0.3),
        (5, 6, 1),
        (6, 5, 2),
        (8, 4, 3),
        (6, 7, 3),
        (7, 6, 3),
    ]:
        Y = make_centered_rows(row_count, length, noise, seed=row_count)
        model, full_value = fit_model(Y, "sdp"), peers.solve_unreduced_sdp(Y)[0]
        phases_aligned = (np.abs(np.fft.fft(Y)).sum(axis=0) ** 2).sum() / length
        relaxed_value = peers.solve_unreduced_sdp(Y, nonnegative=False)[0]
        errors = abs(model.bound_ / full_value - 1), abs(phases_aligned / relaxed_value - 1)
        table.row(row_count, length, noise, model.certified_, *errors)
    rng, certified, contradicted = np.random.default_rng(0), 0, 0
    for seed in range(500):
        Y = make_centered_rows(rng.integers(2, 7), rng.integers(3, 8), rng.uniform(0.1, 2), seed)
        model, best = fit_model(Y, "sdp"), peers.solve_by_enumeration(Y) * (1 - 1e-10)
        certified += model.certified_
        contradicted += best > (model.objective_ if model.certified_ else model.bound_)
    print(f"\nBrute force, 500 inputs: {certified} certified, {contradicted} contradicted.")


def compare_with_scs(*counts):
    """SCS runs at the loosest tolerance that reaches 1e-4. Modeling time is excluded."""
    table, ratios = Table("N", "L", "σ", "certified", "ours, s", "SCS, s", "its error", "ratio"), []
    for row_count in map(int, counts or (40, 70, 100)):
        for noise in (0.3, 0.7, 1.2, 2.0):
            Y = make_centered_rows(row_count, 16, noise, seed=1)
            our_result, model = timed(partial(fit_model, Y, "sdp"), budget=1)
            for eps in (1e-3, 1e-4, 1e-5):
                time_limit = max(SCS_TIME_FACTOR * our_result, 3)
                value, peer_result, finished = peers.solve_reduced_sdp_with_scs(Y, eps, time_limit)
                # The optimum is within 1e-4 below our bound, so this allows for both errors.
                error = value / model.bound_ - 1
                if not finished or -2e-4 <= error <= 1e-4:
                    break
            ratios.append(peer_result / our_result)
            ratio = f"{'' if finished else '> '}{ratios[-1]:.1f}"
            table.row(
                row_count, 16, noise, model.certified_, our_result, peer_result, abs(error), ratio
            )
    print(f"\nGeometric mean at least {geometric_mean(ratios):.3g}, least {min(ratios):.3g}.")


def measure_certificates():
    table = Table("N", "L", "σ", "certified", "relative gap", "seconds")
    for row_count, length, noise in [(1000, 32, 0.7), (1000, 64, 1.0), (100_000, 32, 0.2)]:
        Y = make_centered_rows(row_count, length, noise)
        seconds, model = timed(partial(fit_model, Y, "sdp"), repeats=1)
        gap = model.bound_ / model.objective_ - 1
        table.row(row_count, length, noise, model.certified_, gap, seconds)


def make_signal(shape, length):
    """A signal of unit variance, or the length for a new random one in each trial."""
    t = np.arange(length) / length
    shapes = {"bump": np.exp(-200 * (t - 0.5) ** 2), "box": 1.0 * (t < 0.3), "saw": t}
    return length if shape == "random" else shapes[shape] / shapes[shape].std()


def measure_accuracy():
    """EM is given σ, and up to N = 1,000 keeps the most likely of three starts."""
    table = Table("signal", "N", "L", "σ", "trials", "ours", "EM", "ratio")
    for shape, row_count, length, noise, trials in [
        ("random", 30, 10, 1.0, 100),
        ("random", 30, 32, 1.5, 100),
        ("random", 100, 32, 2.0, 60),
        ("bump", 100, 64, 1.5, 20),
        ("random", 300, 15, 2.0, 60),
        ("box", 1000, 41, 2.0, 10),
        ("random", 1000, 32, 3.0, 20),
        ("saw", 10_000, 21, 2.0, 5),
        ("random", 10_000, 32, 3.0, 5),
        ("random", 100_000, 32, 2.0, 2),
    ]:
        errors, starts = [], 3 if row_count <= 1000 else 1
        for seed in range(1000, 1000 + trials):
            rng = np.random.default_rng(seed)
            Y, truth, _ = make_shifted_signals(
                row_count, make_signal(shape, length), noise, random_state=rng
            )
            estimates = (
                fit_model(Y).signal_,
                peers.run_expectation_maximization(Y, noise, rng, starts),
            )
            errors.append([signal_error(estimate, truth) for estimate in estimates])
        our_result, peer_result = np.mean(errors, axis=0)
        table.row(
            shape,
            row_count,
            length,
            noise,
            trials,
            our_result,
            peer_result,
            our_result / peer_result,
        )


def measure_speed():
    table = Table("N", "L", "σ", "ours, s", "EM, s", "speed-up", "error ratio")
    for row_count, length, noise in [
        *[(20_000, 32, noise) for noise in (0.3, 1.0, 2.0, 3.0)],
        (20_000, 11, 1.0),
        (20_000, 256, 3.0),
        (100_000, 32, 0.3),
        (100_000, 32, 2.0),
    ]:
        Y, truth, _ = make_shifted_signals(row_count, length, noise, random_state=7)
        our_result, model = timed(partial(fit_model, Y), repeats=5, budget=1)
        em = partial(peers.run_expectation_maximization, Y, noise, np.random.default_rng(0))
        peer_result, signal = timed(em, repeats=5, budget=1)
        errors = signal_error(model.signal_, truth) / signal_error(signal, truth)
        table.row(
            row_count, length, noise, our_result, peer_result, peer_result / our_result, errors
        )


def measure_memory():
    table = Table("N", "L", "peak / size of Y")
    for row_count, length in [(10_000, 32), (100_000, 32), (100, 32_768)]:
        Y = make_shifted_signals(row_count, length, 1.0, random_state=0).rows
        tracemalloc.start()
        fit_model(Y)
        table.row(row_count, length, tracemalloc.get_traced_memory()[1] / Y.nbytes)
        tracemalloc.stop()


def measure_real_data():
    channels = pd.read_csv(get_data_directory() / "alignment/pulsar_channels.csv.gz", index_col=0)
    table = Table("pulsar: method", "channels of 128 within one bin, 5 draws of shifts")
    for method in ("auto", "cross_correlation", "phase_correlation"):
        counts = []
        for seed in range(5):
            shifts = np.random.default_rng(seed).integers(0, 256, 128)
            Y = [np.roll(row, s) for row, s in zip(channels.to_numpy(), shifts, strict=True)]
            model = MultireferenceAlignment(method, random_state=seed).fit(Y)
            counts.append(int((shift_errors(model.shifts_, shifts, 256) <= 1).sum()))
        table.row(method, counts)
    leaves = pd.read_csv(get_data_directory() / "alignment/osuleaf.csv.gz", index_col=0)
    table = Table("leaf species", "N", "energy in the mean: before", "auto", "cross_correlation")
    for species, Y in leaves.groupby(level=0):
        Y = Y.to_numpy()
        sums = [
            (Y.sum(axis=0) ** 2).sum(),
            fit_model(Y).objective_,
            fit_model(Y, "cross_correlation").objective_,
        ]
        table.row(species, len(Y), *(total / (len(Y) * (Y**2).sum()) for total in sums))


def measure_heartbeats():
    """500 beats of 256 samples, cut up to 20 samples off their annotations."""
    table = Table("added Hz", "mV", "shift error, samples", "60 Hz in signal_, mV", "seconds")
    for hertz, millivolts in [(60, 0.0), (60, 0.2), (60, 1.0), (50, 0.2), (0.3, 2.0)]:
        rng = np.random.default_rng(0)
        Y, shifts = cut_heartbeats(get_data_directory(), 500, 256, 20, rng)
        Y = add_sinusoid(Y, hertz / SAMPLING_RATE, millivolts, rng)
        seconds, model = timed(partial(fit_model, Y), repeats=1)
        error = ((model.shifts_ - shifts + 128) % 256).std()
        table.row(
            hertz, millivolts, error, measure_amplitude(model.signal_, 60 / SAMPLING_RATE), seconds
        )


def measure_calibration():
    """Poisson counts plus Gaussian noise of 0.1, in 36 rows of 64 with no signal; 200 trials."""
    table = Table("counts a row", "fraction with p < 0.05", "least p")
    for rate in (0.2, 1.0, 3.0, 64.0):
        p_values = []
        for rng in map(np.random.default_rng, range(200)):
            Y = rng.poisson(rate / 64, (36, 64)) + 0.1 * rng.standard_normal((36, 64))
            p_values.append(
                MultireferenceAlignment("cross_correlation", random_state=rng).fit(Y).p_value_
            )
        table.row(rate, np.mean(np.array(p_values) < 0.05), min(p_values))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sections = {
        "exactness": measure_exactness,
        "scs": compare_with_scs,
        "certificates": measure_certificates,
        "accuracy": measure_accuracy,
        "speed": measure_speed,
        "memory": measure_memory,
        "real": measure_real_data,
        "heartbeats": measure_heartbeats,
        "calibration": measure_calibration,
    }
    fit_model(make_centered_rows(12, 8, 3), "sdp")  # compiles
    for argument in sys.argv[1:] or sections:
        name, *options = argument.split(":")
        sections[name](*options)
