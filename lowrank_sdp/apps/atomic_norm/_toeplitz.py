"""Line spectra as a semidefinite program: a slow, independent check of `LineSpectrum`."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.apps.atomic_norm._sampling import find_sampling_grid, validate_samples
from lowrank_sdp.model.inputs import sparse_rows
from lowrank_sdp.model.problem import Problem
from lowrank_sdp.parameters import positive

_MAX_ORDER = 2000


def toeplitz_problem(t: Any, y: Any, alpha: float) -> Problem:
    """The `Problem` whose optimum is ``LineSpectrum(alpha).fit(t, y).objective_``.

    Its variable is [[Q, q], [qᴴ, 1]] ≽ 0, where the diagonals of Q sum to α², 0, 0, …. That says
    |Σ q·exp(−2πi·f·t)| ≤ α for every f, and the multipliers of those sums form the Toeplitz
    matrix of Bhaskar, Tang and Recht (2013).

    Parameters
    ----------
    t : array of shape (n,) or (n, 1)
        Distinct times on a lattice of at most 2000 steps. Gaps are allowed.
    y : array of shape (n,)
        Real or complex samples.
    alpha : float
        The weight of the atomic norm.

    Returns
    -------
    Problem

    Examples
    --------
    >>> import numpy as np
    >>> import lowrank_sdp as sdp
    >>> from lowrank_sdp.apps import atomic_norm
    >>> t = np.arange(8)
    >>> problem = atomic_norm.toeplitz_problem(t, np.exp(1j * t), alpha=4.0)
    >>> round(sdp.solve(problem).objective, 3)
    3.0
    """
    t, y = validate_samples(t, y)
    alpha = positive("alpha", alpha)
    grid = find_sampling_grid(t)
    if not grid.is_lattice or len(np.unique(t)) < len(t):
        raise ValueError("toeplitz_problem requires distinct times on a lattice; gaps are allowed.")
    observed = (grid.positions - grid.positions.min()).astype(int)
    if (n := int(observed.max()) + 1) > _MAX_ORDER:
        raise ValueError(f"t spans {n} steps; toeplitz_problem supports at most {_MAX_ORDER}.")
    parts = [0.5, 0.5j] if np.iscomplexobj(y) else [0.5]
    gaps = np.setdiff1d(np.arange(n), observed)
    i, j = np.triu_indices(n, 1)
    # The real and imaginary parts each have a constraint per off-diagonal, then one per gap.
    constraints_per_part = n - 1 + len(gaps)
    constraint_indices = np.append(j - i - 1, n - 1 + np.arange(len(gaps)))
    i, j = np.append(i, gaps), np.append(j, np.full(len(gaps), n))
    diagonal = np.arange(n + 1)
    entries = [(diagonal // n, diagonal, diagonal, np.ones(n + 1))]
    entries += [
        (
            2 + k * constraints_per_part + constraint_indices,
            i,
            j,
            np.full(len(constraint_indices), part),
        )
        for k, part in enumerate(parts)
    ]
    b_eq = np.append([alpha**2, 1.0], np.zeros(len(parts) * constraints_per_part))
    A_eq = sparse_rows((len(b_eq), n + 1), *map(np.concatenate, zip(*entries, strict=True)))
    squared_term_indices = np.arange(len(parts) * len(y)).reshape(len(parts), -1)
    A_sq = sparse_rows(
        (squared_term_indices.size, n + 1),
        squared_term_indices,
        observed,
        np.array(n),
        np.array(parts)[:, None],
    )
    upper_cost = sp.coo_array((y / 2, (observed, np.full(len(y), n))), (n + 1, n + 1))
    C = upper_cost + upper_cost.conj().T
    return Problem(
        C, A_eq, b_eq, A_sq=A_sq, b_sq=np.zeros(squared_term_indices.size), maximize=True
    )
