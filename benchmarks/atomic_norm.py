"""Atomic-norm recovery beside its peers.

python -m benchmarks.atomic_norm [SECTION ...], where SECTION is a function of SECTIONS without its
benchmark_ prefix.
"""

import contextlib
import os
import sys
import time
import warnings
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
import scipy.linalg as la
import scipy.sparse as sp
from scipy.signal import lfilter
from scipy.sparse.linalg import svds
from sklearn.linear_model import Lasso

import lowrank_sdp as sdp
from benchmarks.harness import Table, get_data_directory, peak_gigabytes, timed
from lowrank_sdp.apps import atomic_norm as an
from lowrank_sdp.datasets.atomic_norm import make_lines, make_ratings, make_sparse


def solve_with_cvxpy(build_problem, solver, limit=10.0):
    """Seconds from the model to the answer, at the solver's own tolerances, and the objective.

    That is NaN if the solver failed or ran out of time.
    """
    options = {"SCS": {"time_limit_secs": limit}}.get(solver, {"time_limit": limit})

    def run():
        problem = build_problem()
        with warnings.catch_warnings(action="ignore"), contextlib.suppress(cp.SolverError):
            problem.solve(solver=solver, **options)
        return problem.value if problem.status == cp.OPTIMAL else np.nan

    return timed(run, budget=0.5)


def benchmark_toeplitz():
    table = Table("n", "ours, ms", "SCS, s", "speed-up", "objective, relative difference")
    for seed in range(3):
        data = make_lines(100, 5, random_state=seed)
        n, alpha = 100, data.noise * np.sqrt(100 * np.log(100))
        ours, model = timed(lambda: an.LineSpectrum(alpha, refit=False).fit(data.t, data.y), 9)  # noqa: B023

        def build_problem(y=data.y, n=n, alpha=alpha):
            Z = cp.Variable((n + 1, n + 1), hermitian=True)
            cost = cp.sum_squares(Z[:n, n] - y) / 2 + alpha * cp.real(Z[0, 0] + Z[n, n]) / 2
            is_toeplitz = Z[: n - 1, : n - 1] == Z[1:n, 1:n]
            return cp.Problem(cp.Minimize(cost), [Z >> 0, is_toeplitz])

        peer, objective = solve_with_cvxpy(build_problem, "SCS", 30.0)
        table.row(n, 1e3 * ours, peer, round(peer / ours), abs(model.objective_ / objective - 1))


def run_esprit(y, n_lines):
    """Forward-backward ESPRIT, given the number of lines."""
    rows = len(y) // 3
    hankel = la.hankel(y[:rows], y[rows - 1 :])
    both = np.hstack([hankel, hankel[::-1, ::-1].conj()])
    basis = svds(both, n_lines, random_state=0)[0]
    return np.angle(la.eigvals(la.lstsq(basis[:-1], basis[1:])[0])) / (2 * np.pi)


def compute_squared_errors(found, true):
    return (((found[:, None] - true + 0.5) % 1 - 0.5) ** 2).min(axis=0)


def benchmark_cramer_rao():
    """Every trial counts towards the error, each true line against the nearest one found."""
    table = Table("samples", "missing", "trials", "right count", "MSE / CRB", "ESPRIT's")
    cases = [(128, 0, 400), (512, 0, 200), (1024, 0, 200), (4096, 0, 100)]
    for n, missing, trials in [*cases, (1024, 2 / 3, 200), (4096, 2 / 3, 200)]:
        correct_count, ours, peer = 0, [], []
        for seed in range(trials):
            data = make_lines(n, 3 + seed % 8, missing=missing, random_state=(1, n, seed))
            found = an.LineSpectrum().fit(data.t, data.y).frequencies_
            bound = data.cramer_rao()
            correct_count += len(found) == len(bound)
            ours.extend(compute_squared_errors(found, data.frequencies) / bound)
            if not missing and seed < 100_000 / n:
                peer.extend(
                    compute_squared_errors(run_esprit(data.y, len(bound)), data.frequencies) / bound
                )
        peer_ratio = np.mean(peer) if peer else "takes no gaps"
        table.row(n, round(missing, 2), trials, correct_count / trials, np.mean(ours), peer_ratio)


def benchmark_scaling():
    table = Table("samples", "seconds", "lines of 10", "two thirds missing", "uneven", "ESPRIT")
    for n in (128, 4096, 10**4, 10**5, 10**6):
        full, gaps = (
            make_lines(n, 10, missing=fraction, random_state=0) for fraction in (0, 2 / 3)
        )
        rng = np.random.default_rng(0)
        t = full.t + rng.uniform(-0.3, 0.3, full.t.shape)
        y = np.exp(2j * np.pi * t * full.frequencies) @ full.amplitudes + rng.normal(0, 0.3, n)
        (seconds, model), (with_gaps, _), (uneven, _) = (
            timed(lambda data=data: an.LineSpectrum().fit(*data), budget=0.5)
            for data in (full[:2], gaps[:2], (t, y))
        )
        peer = timed(lambda y=full.y: run_esprit(y, 10), budget=0.5)[0] if n <= 4096 else "not run"
        table.row(n, seconds, len(model.frequencies_), with_gaps, uneven, peer)


def benchmark_tides():
    data = np.load(get_data_directory() / "atomic" / "honolulu_2010_tide.npz")
    hours = 24 * data["t_days_since_1700"][:, None]
    heights = data["height_mm"]
    seconds, model = timed(lambda: an.LineSpectrum().fit(hours, heights))
    bins = np.abs(model.frequencies_[:, None] - data["freq_cph"][:10]).min(axis=0) * len(hours)
    table = Table("within 0.1 bin", "seconds", *data["constituent"][:10])
    table.row(int((bins < 0.1).sum()), seconds, *bins.round(3))


def benchmark_variable_stars():
    """A period is right if the strongest line drifts by under half a cycle over the record."""
    curves = pd.read_csv(get_data_directory() / "atomic" / "rrlyrae_150.csv.gz").groupby("star")
    table = Table("max_frequency", "median band", "right periods", "stars", "seconds a star")
    for max_frequency in (None, 5.0):
        correct_count, bands, start = 0, [], time.perf_counter()
        for _, curve in curves:
            model = an.LineSpectrum(max_frequency=max_frequency).fit(curve["mjd"], curve["g"])
            strengths = np.abs(model.amplitudes_) * (
                model.frequencies_ > model.frequency_resolution_
            )
            error = model.frequencies_[strengths.argmax()] - 1 / curve["period"].iloc[0]
            correct_count += abs(error) < model.frequency_resolution_ / 2
            bands.append(model.max_frequency_)
        seconds = (time.perf_counter() - start) / len(curves)
        table.row(max_frequency or "default", np.median(bands), correct_count, len(curves), seconds)


NOISE_DENOMINATORS = {
    "white": [1],
    "AR(1), 0.8": [1, -0.8],
    "AR(1), -0.8": [1, 0.8],
    "AR(1), 0.97": [1, -0.97],
    "AR(2)": [1, -1.2, 0.72],
    "random walk": [1, -1],
}


def benchmark_colored_noise(trial_count=50):
    """Series with a false line, and series in which a line at 30 times the local level is found."""
    table = Table("noise", "samples", "trials", "with a false line", "line found")
    for name, denominator in NOISE_DENOMINATORS.items():
        for n in (50, 150, 1000):
            false_count, found_count, t = 0, 0, np.arange(n)
            for seed in range(trial_count):
                rng = np.random.default_rng((n, seed))
                noise = lfilter([1], denominator, rng.standard_normal(n + 300))[300:]
                false_count += (an.LineSpectrum().fit(t, noise).frequencies_ > 0).any()
                frequency = rng.uniform(0.05, 0.45)
                gain = 1 / abs(np.polyval(denominator, np.exp(2j * np.pi * frequency)))
                line = np.sqrt(120 / n) * gain * np.cos(2 * np.pi * (frequency * t + rng.random()))
                found = an.LineSpectrum().fit(t, noise + line).frequencies_
                found_count += (np.abs(found - frequency) < 0.5 / n).any()
            table.row(name, n, trial_count, false_count, found_count)


def benchmark_ratings():
    """Held-out RMSE. LOWRANK_SDP_RATINGS may name a table of user, item and rating."""
    cases = {"simulated": make_ratings(1000, 1700, 120_000, random_state=0)}
    if path := os.environ.get("LOWRANK_SDP_RATINGS"):
        users, items, values = sdp.read_table(path).iloc[:, :3].to_numpy().T
        cases["file"] = pd.factorize(users)[0], pd.factorize(items)[0], values.astype(float)
    table = Table("ratings", "count", "offsets", "RMSE", "rank", "seconds")
    for name, (users, items, values) in cases.items():
        is_train = np.random.default_rng(0).random(len(values)) >= 0.1
        X = sp.coo_array((values[is_train], (users[is_train], items[is_train])))
        is_test = ~is_train & np.isin(users, users[is_train]) & np.isin(items, items[is_train])
        for offsets in (None, False):
            seconds, model = timed(partial(an.LowRankImputer(offsets=offsets).fit, X), 1)
            errors = model.predict_entries(users[is_test], items[is_test]) - values[is_test]
            setting = "default" if offsets is None else "none"
            rank = len(model.singular_values_)
            table.row(name, len(values), setting, np.sqrt(np.mean(errors**2)), rank, seconds)


def make_planted_entries(order, rank, count, noise):
    rng = np.random.default_rng(0)
    left, right = rng.standard_normal((2, order, rank))
    rows, columns = np.divmod(np.unique(rng.integers(order**2, size=count)), order)
    values = sum(left[rows, k] * right[columns, k] for k in range(rank))
    return rows, columns, values + noise * rng.standard_normal(len(rows)), left, right


def run_soft_impute(rows, columns, values, order, alpha, tol, limit):
    """Mazumder, Hastie and Tibshirani's iteration. Checking its gap is not timed."""
    Z, seconds, count = np.zeros((order, order)), 0.0, 0
    while True:
        start = time.perf_counter()
        for _ in range(10):
            Z[rows, columns] = values
            u, s, vt = np.linalg.svd(Z)
            s = s[s > alpha] - alpha
            Z = u[:, : len(s)] * s @ vt[: len(s)]
        seconds, count = seconds + time.perf_counter() - start, count + 10
        residual = values - Z[rows, columns]
        spectral_norm = la.svdvals(sp.coo_array((residual, (rows, columns)), Z.shape).toarray())[0]
        dual = residual * min(1, alpha / spectral_norm)
        objective = residual @ residual / 2 + alpha * s.sum()
        if (gap := 1 - dual @ (values - dual / 2) / objective) <= tol or seconds > limit:
            return seconds, count, gap


def benchmark_completion():
    rows, columns, values, *_ = make_planted_entries(1000, 10, 105_400, 0.1)
    entries = an.Entries((rows, columns), (1000, 1000))
    family = an.LowRank((1000, 1000))
    alpha = 20
    peer, count, gap = run_soft_impute(rows, columns, values, 1000, alpha, 1e-4, limit=45)
    ours, result = timed(lambda: an.recover(entries, values, family, alpha, tol=min(gap, 1e-4)))
    table = Table("ours, s", "gap", "rank", "soft-impute, s", "its SVDs", "its gap", "speed-up")
    table.row(ours, result.gap, len(result.weights), peer, count, gap, round(peer / ours))


def benchmark_large_completion():
    order = 20_000
    rows, columns, values, left, right = make_planted_entries(order, 10, 4_000_000, 0.1)
    X = sp.coo_array((values, (rows, columns)), (order, order))
    seconds, model = timed(lambda: an.LowRankImputer(5.0, center=False).fit(X), 1)
    i, j = np.random.default_rng(1).integers(order, size=(2, 10**5))
    truth = np.einsum("ij,ij->i", left[i], right[j])
    error = la.norm(model.predict_entries(i, j) - truth) / la.norm(truth)
    table = Table("order", "entries", "seconds", "gap", "rank", "error", "peak GB")
    rank = len(model.singular_values_)
    table.row(order, len(values), seconds, model.gap_, rank, error, peak_gigabytes())


def generate_lasso_cases():
    rng = np.random.default_rng(0)
    for m, n, k in [(100, 400, 10), (500, 5000, 50), (2000, 10_000, 200), (10_000, 500, 100)]:
        operator, _, x = make_sparse(n, k, m, random_state=0)
        yield f"{m} × {n}", operator, x
    operator, _, x = make_sparse(2000, 30, 500, random_state=0)
    for j in range(1, 2000):
        operator[:, j] += 0.9 * operator[:, j - 1]
    yield "500 × 2000, correlated", operator, x
    operator = sp.random_array((20_000, 100_000), density=1e-3, format="csc", rng=rng)
    operator.data = rng.standard_normal(operator.nnz)
    yield (
        "20000 × 100000, sparse",
        operator,
        rng.standard_normal(10**5) * (rng.random(10**5) < 0.02),
    )


def benchmark_lasso():
    """Both stop at the same duality gap, 1e-6 of the objective."""
    table = Table("operator", "α / α_max", "non-zeros", "ours, ms", "Lasso, ms", "speed-up")
    for name, operator, x in generate_lasso_cases():
        y = operator @ x
        y += 0.05 * y.std() * np.random.default_rng(1).standard_normal(len(y))
        for fraction in (0.1, 0.01):
            table.row(
                name, fraction, *compare_lasso(operator, y, fraction * np.abs(y @ operator).max())
            )


def compare_lasso(operator, y, alpha):
    family = an.SparseVectors(operator.shape[1])
    ours, result = timed(lambda: an.recover(operator, y, family, alpha), 5, 0.5)
    tol = 1e-6 * result.objective / (y @ y)
    model = Lasso(alpha / len(y), fit_intercept=False, tol=tol, max_iter=10**5)
    peer, _ = timed(lambda: model.fit(operator, y), 5, 0.5)
    return len(result.weights), 1e3 * ours, 1e3 * peer, peer / ours


def make_group_case(rng):
    groups = [np.arange(start, start + 10) for start in range(0, 1991, 5)]
    x = np.zeros(2000)
    for g in rng.choice(len(groups), 10):
        x[groups[g]] += rng.standard_normal(10)
    lift = sp.eye_array(2000, format="csc")[:, np.concatenate(groups)]
    latent = cp.Variable((len(groups), 10))
    model = lift @ cp.vec(latent, "C"), cp.sum(cp.norm(latent, 2, axis=1)), []
    return an.Subspaces(2000, groups), x, 500, model


def make_low_rank_case(rng):
    X = cp.Variable((50, 50))
    x = rng.standard_normal((50, 3)) @ rng.standard_normal((3, 50))
    return an.LowRank((50, 50)), x, 900, (cp.vec(X, "C"), cp.normNuc(X), [])


def make_permutation_case(rng):
    X, norm = cp.Variable((40, 40), nonneg=True), cp.Variable()
    x = sum(weight * np.eye(40)[rng.permutation(40)] for weight in (1.0, 0.7, 0.4))
    sums = [cp.sum(X, axis=0) == norm, cp.sum(X, axis=1) == norm]
    return an.Permutations(40), x, 600, (cp.vec(X, "C"), norm, sums)


def make_moment_case(rng, degree=200):
    family, m = an.Moments(degree), cp.Variable(degree + 1)
    index = np.add.outer(*[range(degree // 2 + 1)] * 2)
    x = family.combine(np.array([[-0.97], [-0.6], [0.5], [0.95]]), rng.uniform(0.5, 1.5, 4))
    on_interval = [m[index] >> 0, m[index[1:, 1:] - 2] - m[index[1:, 1:]] >> 0]
    return family, x, 60, (m, m[0], on_interval)


def make_cut_case(rng, n=50):
    """cvxpy solves the max-norm relaxation, so its objective is lower."""
    left, right = rng.choice([-1.0, 1.0], (2, n, 3))
    Z, norm = cp.Variable((2 * n, 2 * n), PSD=True), cp.Variable()
    model = cp.vec(Z[:n, n:], "C"), norm, [cp.diag(Z) == norm]
    return an.CutMatrices((n, n)), left * [1.0, 0.8, 0.6] @ right.T, 15 * n, model


def make_tensor_case(rng):
    """cvxpy takes the mean nuclear norm of the unfoldings, so its objective is lower."""
    shape, X = (12, 12, 12), cp.Variable(12**3)
    index = np.arange(12**3).reshape(shape)
    norm = sum(cp.normNuc(X[np.moveaxis(index, axis, 0).reshape(12, -1)]) for axis in range(3)) / 3
    x = np.einsum("ir,jr,kr->ijk", *rng.standard_normal((3, 12, 3)))
    return an.LowRankTensors(shape), x, 700, (X, norm, [])


def compare_family(case, is_exact):
    rng = np.random.default_rng(0)
    family, x, count, (signal, norm, constraints) = case(rng)
    operator = rng.standard_normal((count, x.size)) / np.sqrt(count)
    y, alpha = operator @ x.ravel(), None
    if not is_exact:
        y += 0.02 * y.std() * rng.standard_normal(count)
        alpha = 0.02 * an.dual_norm((y @ operator).reshape(x.shape), family)

    def build_problem():
        if is_exact:
            return cp.Problem(cp.Minimize(norm), [*constraints, operator @ signal == y])
        cost = cp.sum_squares(operator @ signal - y) / 2 + alpha * norm
        return cp.Problem(cp.Minimize(cost), constraints)

    ours, result = timed(lambda: an.recover(operator, y, family, alpha), 5, 0.7)
    # Clarabel factors a dense matrix of order n²/2 for each n × n cone, too slow for the others.
    has_no_matrix_cone = case in (make_group_case, make_permutation_case)
    solvers = ["SCS", "CLARABEL"] if has_no_matrix_cone else ["SCS"]
    runs = {}
    for solver in solvers:  # the second need not run longer than the first did
        runs[solver] = solve_with_cvxpy(
            build_problem, solver, min([10.0, *(t for t, _ in runs.values())])
        )
    best = min(runs, key=lambda solver: (np.isnan(runs[solver][1]), runs[solver][0]))
    peer, objective = runs[best]
    name = f"{type(family).__name__} {' × '.join(map(str, x.shape))}"
    return name, count, 1e3 * ours, best, peer, round(peer / ours), objective / result.objective - 1


CASES = [
    make_group_case,
    make_low_rank_case,
    make_permutation_case,
    make_moment_case,
    make_cut_case,
    make_tensor_case,
]


def benchmark_families(is_exact=False, cases=CASES):
    table = Table("family", "rows", "ours, ms", "faster peer", "s", "speed-up", "its objective")
    for case in cases:
        table.row(*compare_family(case, is_exact))


def benchmark_exact_families():
    benchmark_families(is_exact=True)


def benchmark_small_families():
    benchmark_families(cases=[partial(make_moment_case, degree=100), partial(make_cut_case, n=30)])


SECTIONS = [
    benchmark_toeplitz,
    benchmark_cramer_rao,
    benchmark_scaling,
    benchmark_tides,
    benchmark_large_completion,
    benchmark_completion,
    benchmark_lasso,
    benchmark_families,
]
SECTIONS += [
    benchmark_exact_families,
    benchmark_small_families,
    benchmark_variable_stars,
    benchmark_colored_noise,
    benchmark_ratings,
]

if __name__ == "__main__":
    by_name = {section.__name__.removeprefix("benchmark_"): section for section in SECTIONS}
    an.LineSpectrum().fit([0, 1.1, 1.9, 3.3], [1, 2, 3j, 4])  # loads the compiled kernels
    for name in sys.argv[1:] or by_name:
        by_name[name]()
