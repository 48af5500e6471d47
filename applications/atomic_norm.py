"""Atomic norms: a line spectrum, a phase transition, and three ways to approximate a norm.

These are relaxation, discretization and randomization, after B. Recht, *The algorithmic
frontiers of atomic norm minimization*.
"""

import itertools

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.kernel_approximation import RBFSampler
from sklearn.metrics.pairwise import rbf_kernel

from lowrank_sdp import cli
from lowrank_sdp.apps import atomic_norm
from lowrank_sdp.datasets.atomic_norm import make_lines, make_sparse
from lowrank_sdp.plotting import atomic_norm as plots


def print_table(title, columns):
    print(f"\n{title}\n{pd.DataFrame(columns).to_string(index=False)}")


def run_line_spectrum(ax):
    data = make_lines(128, 6, noise=0.2, separation=1.0, missing=0.4, random_state=3)
    model = atomic_norm.LineSpectrum().fit(data.t, data.y)
    nearest = np.abs(model.frequencies_[:, None] - data.frequencies).argmin(axis=0)
    columns = {"true": data.frequencies, "found": model.frequencies_[nearest]}
    print_table("Frequencies", columns | {"Cramér-Rao deviation": np.sqrt(data.cramer_rao())})
    plots.plot_lines(model, (data.frequencies, data.amplitudes), ax)
    ax.set_title(f"Lines from {len(data.y)} of 128 noisy samples")


def is_recovered(size, n_nonzero, n_measurements, trial):
    operator, y, x = make_sparse(size, n_nonzero, n_measurements, (trial, n_measurements))
    result = atomic_norm.recover(operator, y, atomic_norm.SparseVectors(size), tol=1e-4)
    return np.linalg.norm(result.signal - x) < 1e-2 * np.linalg.norm(x)


def run_phase_transition(ax, trials, size=60):
    nonzeros, counts = np.arange(3, 31, 3), np.arange(5, size, 5)
    success = [
        [np.mean([is_recovered(size, k, m, trial) for trial in range(trials)]) for k in nonzeros]
        for m in counts
    ]
    required_counts = counts[np.argmax(np.array(success) >= 0.5, axis=0)]
    print_table(
        f"Recovery of {size} unknowns",
        {"non-zeros": nonzeros, "measurements needed": required_counts},
    )
    plots.plot_phase_transition(nonzeros / size, counts / size, success, ax)
    ax.set_title("Sparse recovery")


def run_relaxation(ax, n=6):
    """The atoms are the products sᵢ·sⱼ of n signs, few enough to list for the true norm."""
    i, j = np.triu_indices(n, 1)
    signs = np.array(list(itertools.product([1, -1], repeat=n)))
    s, levels = np.array(atomic_norm.variables(n)), [1, 2, 3]
    x = np.where(j < n - 1, -1.0, 0.0) + 0.8 * ((i == 0) & (j == 1))
    listed = atomic_norm.SparseVectors(len(signs), signed=False)
    truth = atomic_norm.recover((signs[:, i] * signs[:, j]).T, x, listed).objective
    bodies = (
        atomic_norm.ThetaBody(s**2 - 1, level, signed=False, coordinates=s[i] * s[j])
        for level in levels
    )
    bounds = [atomic_norm.norm(x, body) for body in bodies]
    print_table("Relaxation", {"level": levels, "bound": bounds, "atomic norm": truth})
    plots.plot_bounds(levels, bounds, truth, ax).set_title("Relaxation")


def run_discretization(ax):
    y = make_lines(32, 4, random_state=0).y
    lines = atomic_norm.Lines(32)
    sizes = 2 ** np.r_[5:14]
    families = [lines, *(atomic_norm.Grid(lines, size) for size in sizes)]
    gridless, *grids = (atomic_norm.recover(None, y, f, 4.0, tol=1e-8).objective for f in families)
    excess = {"grid's excess": np.array(grids) / gridless - 1}
    print_table("Discretization", {"points": sizes} | excess)
    plots.plot_rates(sizes, excess, -2, ax)
    ax.set(title="Discretization", xlabel="grid points n", ylabel="over the gridless objective")


def run_randomization(ax, trials, gamma=0.05):
    """The target is a Gaussian bump, which is the mean of infinitely many random features."""
    X = np.random.default_rng(0).standard_normal((1500, 12))
    sizes = 2 ** np.r_[3:9]
    y = rbf_kernel(X, X[:1], gamma=gamma)[:, 0]
    train = slice(1000)
    test = slice(1000, None)

    def compute_errors(n, seed):
        sampler, pool = (
            RBFSampler(gamma=gamma, n_components=k, random_state=seed) for k in (n, 512)
        )
        features = sampler.fit_transform(X)
        models = (
            atomic_norm.RandomFeatureRegressor(sampler),
            atomic_norm.RandomFeatureRegressor(pool, n),
        )
        predictions = [
            features[test] @ features[0],
            *(m.fit(X[train], y[train]).predict(X[test]) for m in models),
        ]
        return np.sqrt(np.mean((np.array(predictions) - y[test]) ** 2, axis=1))

    means = np.mean([[compute_errors(n, seed) for n in sizes] for seed in range(trials)], axis=0)
    columns = dict(zip(["plain mean", "fitted weights", "greedy, of 512"], means.T, strict=True))
    print_table("Randomization", {"features": sizes} | columns)
    plots.plot_rates(sizes, columns, -0.5, ax)
    ax.set_ylim(bottom=means.min() / 4)
    ax.set(title="Randomization", xlabel="features n", ylabel="test error")


def main(*, trials=10, output="atomic_norm.png"):
    figure, axes = plt.subplot_mosaic("aaabbb;ccddee", figsize=(11, 6.5), layout="constrained")
    run_line_spectrum(axes["a"])
    run_phase_transition(axes["b"], trials)
    run_relaxation(axes["c"])
    run_discretization(axes["d"])
    run_randomization(axes["e"], trials)
    cli.save_figure(figure, output, dpi=100)
    print(f"Saved {output}")


if __name__ == "__main__":
    cli.run_script(main)
