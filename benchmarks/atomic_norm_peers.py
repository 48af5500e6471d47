"""The specialized peers of atomic-norm recovery, as their users would call or write them."""

import nifty_ls
import numpy as np
import scipy.sparse as sp
from scipy.optimize import least_squares


def run_prewhitening(t, y, count, max_frequency):
    """Take the highest peak of nifty-ls's Lomb-Scargle periodogram, refit all lines, and repeat.

    It is given the number of lines, and certifies nothing.
    """
    t = t - t.mean()
    nodes = int(4 * np.ptp(t) * max_frequency)
    found = np.zeros(0)
    residual = y

    def build_design(frequencies):
        angles = 2 * np.pi * np.outer(t, frequencies)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def compute_residual(point):
        frequencies, *amplitudes = point.reshape(3, -1)
        return build_design(frequencies) @ np.concatenate(amplitudes) - y

    def compute_jacobian(point):
        frequencies, a, b = point.reshape(3, -1)
        cosines, sines = np.hsplit(build_design(frequencies), 2)
        return np.hstack([2 * np.pi * t[:, None] * (b * cosines - a * sines), cosines, sines])

    for _ in range(count):
        band = {"fmin": max_frequency / nodes, "fmax": max_frequency, "Nf": nodes}
        periodogram = nifty_ls.lombscargle(t, residual, **band, nthreads=1, fit_mean=False)
        found = np.append(found, periodogram.freq()[np.nanargmax(periodogram.power)])
        start = np.append(found, np.linalg.lstsq(build_design(found), y)[0])
        fit = least_squares(
            compute_residual, start, compute_jacobian, method="lm", x_scale="jac", ftol=1e-5
        )
        found, residual = fit.x[: len(found)], -fit.fun
    return np.sort(found)


def run_soft_impute_als(observed, alpha, rank, objective):
    """Hastie, Mazumder, Lee and Zadeh's softImpute-ALS, on a sparse matrix of observed entries.

    It is given a rank, and stops at the given objective, so that it needs no bound.
    """
    observed, rng = sp.csr_array(observed), np.random.default_rng(0)
    rows, columns = observed.tocoo().coords
    left = np.linalg.qr(rng.standard_normal((observed.shape[0], rank))).Q
    values = np.ones(rank)
    right, residual = np.zeros((observed.shape[1], rank)), observed.copy()

    def update_factor(fixed, updated, values, residual):
        ridged = (residual @ fixed + updated * values) * (values / (values + alpha))
        updated, values, rotation = np.linalg.svd(ridged, full_matrices=False)
        return fixed @ rotation.T, updated, values

    def update_residual():
        fitted = np.einsum("ij,ij->i", (left * values).take(rows, 0), right.take(columns, 0))
        residual.data = observed.data - fitted
        return residual.data @ residual.data / 2 + alpha * values.sum()

    while True:
        left, right, values = update_factor(left, right, values, residual.T)
        update_residual()
        right, left, values = update_factor(right, left, values, residual)
        if update_residual() <= objective:
            return left * values, right
