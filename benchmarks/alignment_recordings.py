"""Heartbeats from record 100 of the MIT-BIH Arrhythmia Database, with added interference."""

import numpy as np

SAMPLING_RATE = 360.0


def cut_heartbeats(data_directory, beat_count, length, max_jitter, rng):
    """Windows around the annotated beats, each with a random offset, and those offsets."""
    with np.load(data_directory / "alignment/ecg_100.npz") as record:
        millivolts, beats = record["millivolts"].astype(float), record["beats"][:beat_count]
    shifts = rng.integers(-max_jitter, max_jitter, beat_count, endpoint=True)
    return millivolts[(beats - length // 3 - shifts)[:, None] + np.arange(length)], shifts


def add_sinusoid(Y, frequency, amplitude, rng):
    """``frequency`` is in cycles per sample. Each row gets a phase of its own."""
    phases = rng.uniform(0, 2 * np.pi, (len(Y), *[1] * (Y.ndim - 1)))
    return Y + amplitude * np.sin(2 * np.pi * frequency * np.arange(Y.shape[-1]) + phases)


def measure_amplitude(signal, frequency):
    wave = np.exp(2j * np.pi * frequency * np.arange(len(signal)))
    return 2 * abs(np.mean((signal - signal.mean()) * wave))
