"""Reference implementations for alignment: EM, enumeration, and the two SDPs in cvxpy."""

import itertools

import cvxpy as cp
import numpy as np
import scipy.sparse as sp
from scipy.linalg import circulant


def run_expectation_maximization(Y, sigma, rng, start_count=1, tol=1e-5, max_iter=3000):
    """The most likely of ``start_count`` EM runs from random starts, with known ``sigma``."""
    row_count, length = Y.shape
    diagonals = (np.arange(length) + np.arange(length)[:, None]) % length
    runs = []
    for _ in range(start_count):
        signal = Y.std() * rng.standard_normal(length)
        for _ in range(max_iter):
            weights = Y @ (circulant(signal) / sigma**2)
            maxima = weights.max(axis=1, keepdims=True)
            weights -= maxima
            np.exp(weights, out=weights)
            totals = weights.sum(axis=1, keepdims=True)
            weights /= totals
            likelihood = (maxima + np.log(totals)).mean() - signal @ signal / (2 * sigma**2)
            previous = signal
            signal = np.take_along_axis(weights.T @ Y, diagonals, 1).sum(0) / row_count
            if np.linalg.norm(signal - previous) < tol * np.linalg.norm(signal):
                break
        runs.append((likelihood, signal))
    return max(runs, key=lambda run: run[0])[1]


def stack_all_shifts(Y):
    """Entry [i, k] is row i shifted by −k, flattened."""
    shifted_rows = [np.roll(Y, -k, axis=-1).reshape(len(Y), -1) for k in range(Y.shape[-1])]
    return np.stack(shifted_rows, axis=1)


def solve_by_enumeration(Y, max_shift=None):
    """The maximum of the alignment objective over all combinations of shifts."""
    choices = [[0]] + [range(Y.shape[-1])] * (len(Y) - 1)
    if max_shift is not None:
        choices = [range(-max_shift, max_shift + 1)] * len(Y)
    shifts = np.array(list(itertools.product(*choices)))
    return (stack_all_shifts(Y)[np.arange(len(Y)), shifts].sum(axis=1) ** 2).sum(axis=1).max()


def solve_unreduced_sdp(Y, nonnegative=True):
    """The value and solution of the NL × NL relaxation, by Clarabel."""
    row_count, length = len(Y), Y.shape[-1]
    shifted_rows = stack_all_shifts(Y).reshape(row_count * length, -1)
    V = cp.Variable((row_count * length,) * 2, PSD=True)
    membership = np.kron(np.eye(row_count), np.ones(length))
    within_rows = np.nonzero(np.triu(membership.T @ membership, 1))
    constraints = [membership @ V @ membership.T == 1, V[within_rows] == 0]
    if nonnegative:
        constraints.append(V >= 0)
    problem = cp.Problem(cp.Maximize(cp.trace(shifted_rows @ shifted_rows.T @ V)), constraints)
    return problem.solve(solver="CLARABEL"), V.value


def solve_reduced_sdp_with_scs(Y, eps, time_limit):
    """The value of the Fourier-reduced relaxation, the time in SCS, and whether it converged."""
    row_count, length = Y.shape
    spectra, (i, j) = np.fft.rfft(Y), np.tril_indices(row_count, -1)
    lower_selector = sp.eye_array(row_count**2, format="csr")[i * row_count + j]
    parts, fourier_basis, constraints = [], [], []
    for k in range(1, length // 2 + 1):
        angles, is_real = 2 * np.pi * k * np.arange(length) / length, 2 * k == length
        X = cp.Variable((row_count, row_count), symmetric=is_real, hermitian=not is_real)
        entries = lower_selector @ cp.vec(X, order="C")
        constraints += [X >> 0, (cp.diag(X) if is_real else cp.real(cp.diag(X))) == 1]
        parts += [entries] if is_real else [cp.real(entries), cp.imag(entries)]
        fourier_basis += [np.cos(angles)] if is_real else [2 * np.cos(angles), -2 * np.sin(angles)]
    distributions = (1 + np.transpose(fourier_basis) @ cp.vstack(parts)) / length
    scale = (Y**2).sum() / row_count
    correlations = np.fft.irfft(spectra[i] * spectra[j].conj(), length).T / scale
    objective = cp.sum(cp.multiply(correlations, distributions))
    problem = cp.Problem(cp.Maximize(objective), [*constraints, distributions >= 0])
    problem.solve(solver="SCS", eps_abs=eps, eps_rel=eps, time_limit_secs=time_limit)
    stats = problem.solver_stats
    value = np.nan if problem.value is None else scale * (row_count + 2 * problem.value)
    return value, stats.setup_time + stats.solve_time, problem.status == cp.OPTIMAL
