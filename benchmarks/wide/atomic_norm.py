"""Line spectra, sparse and group recovery, and completion, each beside a specialized peer."""

from functools import partial

import celer
import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.signal import lfilter
from sklearn.linear_model import Lasso

from benchmarks import atomic_norm_peers as peers
from benchmarks.wide import SIZES, Case
from lowrank_sdp.apps import atomic_norm as an

GROUP_SIZE = 5


def select_by_size(size, *choices):
    return choices[SIZES.index(size)]


def make_line_spectrum_case(size, rng, directory):
    """A star seen ten times a night, on one night in five."""
    nights, count, band = select_by_size(size, 12, 200, 2000), 6, 20.0
    t = rng.choice(5 * nights, (nights, 1), replace=False) + rng.uniform(0, 0.3, (nights, 10))
    t = np.sort(t.ravel())
    angles = 2 * np.pi * (np.outer(t, rng.uniform(0.5, band, count)) + rng.random(count))
    y = np.cos(angles) @ 0.75 ** np.arange(count) + 0.15 * rng.standard_normal(len(t))
    np.savetxt(directory / "star.csv", np.c_[t, y], delimiter=",", header="t,y", comments="")
    return Case(
        "Line spectrum",
        f"{count} lines, {len(t):,} samples in nightly bursts",
        {"estimator": lambda: an.LineSpectrum(max_frequency=band).fit(t, y)},
        "nifty-ls prewhitening, told the count",
        partial(peers.run_prewhitening, t, y, count, band),
        ["line-spectrum", directory / "star.csv", "--max-frequency", band],
        "nifty_ls, scipy.optimize",
    )


def make_regression(size, rng, width):
    """Correlated columns, with 1 in 50 groups of ``width`` active, and α at 3% of α_max."""
    m, n = select_by_size(size, (60, 200), (500, 2500), (1500, 8000))
    A = np.asfortranarray(lfilter([1], [1, -0.6], rng.standard_normal((m, n))))
    is_used = np.repeat(rng.permutation(n // width) <= n // width // 50, width)
    y = A @ (is_used * rng.standard_normal(n))
    y += 0.1 * y.std() * rng.standard_normal(m)
    return A, y, 0.03 * np.linalg.norm((y @ A).reshape(-1, width), axis=1).max()


def make_penalized_case(size, rng, width):
    """Each peer stops at our duality gap."""
    A, y, alpha = make_regression(size, rng, width)
    m, n = A.shape
    groups = np.arange(n).reshape(-1, width)

    def run_recover():
        return an.recover(
            A, y, an.Subspaces(n, groups) if width > 1 else an.SparseVectors(n), alpha
        )

    options = {
        "alpha": alpha / m,
        "fit_intercept": False,
        "tol": 1e-6 * run_recover().objective / (y @ y),
    }
    if width > 1:
        feature = "Group Lasso"
        name = "celer"
        model = celer.GroupLasso(width, **options)
    elif size == "small":
        feature = "Lasso"
        name = "scikit-learn"
        model = Lasso(**options, max_iter=10**5)
    else:
        feature, name, model = "Lasso", "celer", celer.Lasso(**options)
    description = f"{m:,} × {n:,}, correlated"
    return Case(feature, description, {"function": run_recover}, name, partial(model.fit, A, y))


def make_exact_low_rank_case(size, rng):
    rows, columns, rank = select_by_size(size, (5, 6, 1), (15, 24, 2), (30, 48, 2))
    A = rng.choice([-1.0, 1.0], (7 * rank * (rows + columns) // 3, rows * columns))
    y = A @ (rng.random((rows, rank)) @ rng.standard_normal((rank, columns))).ravel()

    def run_peer():
        X = cp.Variable((rows, columns))
        return cp.Problem(cp.Minimize(cp.normNuc(X)), [A @ cp.vec(X, "C") == y]).solve("SCS")

    run_recover = partial(an.recover, A, y, an.LowRank((rows, columns)), tol=1e-5)
    description = f"{rows} × {columns} from {len(y)} sums with signs"
    return Case("Exact low rank", description, {"function": run_recover}, "SCS", run_peer)


def make_completion_case(size, rng, directory):
    """Ratings, with popular columns. The peer is given the rank and the target objective."""
    m, n, fraction = select_by_size(size, (40, 25, 0.5), (800, 300, 0.1), (4000, 1200, 0.05))
    rank = 6
    X = rng.standard_normal((m, rank)) * 0.8 ** np.arange(rank) @ rng.standard_normal((rank, n))
    X += 0.5 * rng.standard_normal(X.shape)
    i, j = np.nonzero(rng.random(X.shape) < fraction * rng.lognormal(-0.125, 0.5, n))
    observed = sp.coo_array((X[i, j], (i, j)), X.shape)
    alpha = 0.7 * np.sqrt(fraction) * (np.sqrt(m) + np.sqrt(n))
    table = {"delimiter": ",", "header": "row,column,value", "comments": ""}
    np.savetxt(directory / "ratings.csv", np.c_[i, j, observed.data], ["%d", "%d", "%.8g"], **table)
    model = an.LowRankImputer(alpha, center=False).fit(observed)
    known = len(model.singular_values_) + 2, (1 + 1e-6) * model.objective_
    return Case(
        "Completion",
        f"{m:,} × {n:,}, {fraction:.0%} seen",
        {"estimator": partial(model.fit, observed)},
        "softImpute-ALS, told the rank",
        partial(peers.run_soft_impute_als, observed, alpha, *known),
        ["complete", directory / "ratings.csv", "--long", "--alpha", alpha, "--no-center"],
        "scipy.sparse",
    )


def cases(size, rng, directory):
    yield make_line_spectrum_case(size, rng, directory)
    yield make_penalized_case(size, rng, 1)
    yield make_penalized_case(size, rng, GROUP_SIZE)
    yield make_exact_low_rank_case(size, rng)
    yield make_completion_case(size, rng, directory)
