"""Multireference alignment: error against noise for every method.

The comparison is that of Bandeira, Charikar, Singer and Zhu (2014). If a file is given, it is
passed to `lowrank-sdp align` instead, and --label selects its rows.
"""

import warnings

import numpy as np
import pandas as pd

from lowrank_sdp import cli
from lowrank_sdp.apps import alignment
from lowrank_sdp.datasets.alignment import make_shifted_signals
from lowrank_sdp.plotting.alignment import plot_error_against_noise

NOISE_LEVELS = [0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 2.0]


def compute_error(method, row_count, length, noise, trial):
    Y, signal, _ = make_shifted_signals(row_count, length, noise, random_state=trial)
    model = alignment.MultireferenceAlignment(method, tol=1e-3, random_state=0).fit(Y)
    return alignment.signal_error(model.signal_, signal)


def main(
    file=None, *, label: str | None = None, rows=20, length=10, trials=30, output="alignment.png"
):
    if file:
        return cli.main(["align", file, "--figure", output, *(["--only", label] if label else [])])
    warnings.simplefilter("ignore", alignment.PureNoiseWarning)  # expected in high noise
    errors = {
        method: [
            np.mean([compute_error(method, rows, length, noise, trial) for trial in range(trials)])
            for noise in NOISE_LEVELS
        ]
        for method in alignment.METHODS
    }
    print(pd.DataFrame(errors, pd.Index(NOISE_LEVELS, name="σ")).round(3).to_string())
    ax = plot_error_against_noise(NOISE_LEVELS, errors)
    ax.set_title(f"{rows} rows of length {length}, {trials} trials")
    ax.figure.tight_layout()
    cli.save_figure(ax.figure, output, dpi=100)
    print(f"Saved {output}")


if __name__ == "__main__":
    cli.run_script(main)
