"""Alignment of heartbeat-like pulses beside EM, and its relaxation beside SCS."""

import warnings
from functools import partial

import numpy as np

from benchmarks import alignment_peers as peers
from benchmarks.wide import Case
from lowrank_sdp.apps.alignment import MultireferenceAlignment, PureNoiseWarning
from lowrank_sdp.datasets.alignment import make_shifted_signals

SHAPES = {"small": (40, 24), "usual": (5000, 96), "large": (50_000, 96)}
SDP_SHAPES = {"small": (6, 8), "usual": (30, 12), "large": (95, 12)}  # the SDP grows as rows²


def make_pulses(length, rng):
    """Three Gaussian pulses of different widths, scaled to unit variance."""
    t = np.arange(length)[:, None] / length
    signal = np.exp(-(((t - [0.25, 0.45, 0.7]) / [0.06, 0.025, 0.1]) ** 2)) @ rng.uniform(1, 3, 3)
    return (signal - signal.mean()) / signal.std()


def fit_model(Y, method):
    with warnings.catch_warnings(action="ignore", category=PureNoiseWarning):
        return MultireferenceAlignment(method, random_state=0).fit(Y)


def cases(size, rng, output_directory):
    (row_count, length), noise = SHAPES[size], 1.0
    Y = make_shifted_signals(row_count, make_pulses(length, rng), noise, random_state=rng).rows
    np.save(output_directory / "pulses.npy", Y)
    yield Case(
        "Alignment",
        f"{row_count:,} pulses of {length}, σ = {noise:g}",
        {"estimator": partial(fit_model, Y, "auto")},
        "EM, told σ",
        lambda: peers.run_expectation_maximization(Y, noise, np.random.default_rng(0)),
        ["align", output_directory / "pulses.npy"],
        "scipy.linalg",
    )

    row_count, length = SDP_SHAPES[size]
    rows = make_shifted_signals(row_count, make_pulses(length, rng), noise, random_state=rng).rows
    rows -= rows.mean(axis=1, keepdims=True)
    np.save(output_directory / "few_pulses.npy", rows)
    yield Case(
        "Alignment's SDP",
        f"{row_count} pulses of {length}, σ = {noise:g}",
        {"estimator": partial(fit_model, rows, "sdp")},
        "SCS, reduced model",
        partial(peers.solve_reduced_sdp_with_scs, rows, 1e-4, 60),
        ["align", output_directory / "few_pulses.npy", "--method", "sdp"],
    )
