"""Planted models for atomic-norm recovery."""

from typing import NamedTuple

import numpy as np

from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.linalg.dense import gaussian


class LineSamples(NamedTuple):
    """Samples ``y`` at times ``t`` of shape (n, 1), and the lines and noise that made them."""

    t: Array
    y: Array
    frequencies: Array
    amplitudes: Array
    noise: float

    def cramer_rao(self) -> Array:
        """The Cramér-Rao lower bound on the variance of each frequency."""
        t = self.t - self.t.mean()
        sinusoids = np.exp(2j * np.pi * self.t * self.frequencies) * self.amplitudes
        jacobian = np.hstack([2j * np.pi * t * sinusoids, sinusoids, 1j * sinusoids])
        information = 2 * (jacobian.conj().T @ jacobian).real / self.noise**2
        return np.linalg.inv(information).diagonal()[: len(self.frequencies)]


def make_lines(
    n_samples: int = 128,
    n_lines: int = 5,
    *,
    noise: float = 0.3,
    separation: float = 2.0,
    missing: float = 0.0,
    random_state: Seed = None,
) -> LineSamples:
    """Generate complex sinusoids with amplitudes in [0.5, 1.5], in white noise, at t = 0, 1, ….

    Parameters
    ----------
    n_samples : int, default=128
        The length of the record, including missing samples.
    n_lines : int, default=5
    noise : float, default=0.3
        The standard deviation of the noise.
    separation : float, default=2.0
        The minimum distance between frequencies, in Fourier bins.
    missing : float, default=0.0
        The fraction of samples to drop at random.
    random_state : int, Generator or None

    Returns
    -------
    LineSamples
    """
    rng = np.random.default_rng(random_state)
    min_separation = separation / n_samples
    if n_lines * min_separation > 1:
        raise ValueError(
            f"{n_lines} lines {separation} bins apart require more than {n_samples} bins."
        )
    offsets = np.sort(
        rng.uniform(0, 1 - n_lines * min_separation, n_lines)
    ) + min_separation * np.arange(n_lines)
    frequencies = np.sort((offsets + rng.random()) % 1 - 0.5)
    amplitudes = rng.uniform(0.5, 1.5, n_lines) * np.exp(2j * np.pi * rng.random(n_lines))
    t = np.sort(rng.permutation(n_samples)[: round(n_samples * (1 - missing))]).astype(float)
    y = noise * gaussian(rng, t.shape, is_complex=True)
    for frequency, amplitude in zip(frequencies, amplitudes, strict=True):
        y += amplitude * np.exp(2j * np.pi * frequency * t)
    return LineSamples(t[:, None], y, frequencies, amplitudes, noise)


def make_ratings(
    user_count: int = 300,
    item_count: int = 500,
    rating_count: int = 12_000,
    random_state: Seed = None,
) -> tuple[Array, Array, Array]:
    """Generate ratings from 1 to 5, with long-tailed counts per user and per item.

    A rating is 3.5 plus a user offset, an item offset, a rank-3 interaction and noise, rounded.

    Parameters
    ----------
    user_count, item_count : int
    rating_count : int, default=12000
        The number of draws. Duplicate pairs are dropped, so the result is somewhat smaller.
    random_state : int, Generator or None

    Returns
    -------
    users, items, ratings : arrays of equal length
    """
    rng, shape = np.random.default_rng(random_state), (user_count, item_count)
    activity = rng.lognormal(0, 1.0, user_count)
    popularity = rng.lognormal(0, 1.5, item_count)
    draws = [rng.choice(len(p), rating_count, p=p / p.sum()) for p in (activity, popularity)]
    users, items = np.unravel_index(np.unique(np.ravel_multi_index(draws, shape)), shape)
    user_factors, item_factors = (rng.standard_normal((count, 4)) for count in shape)
    offsets = 0.4 * user_factors[users, 0] + 0.45 * item_factors[items, 0]
    interaction = 0.25 * np.sum(user_factors[users, 1:] * item_factors[items, 1:], axis=1)
    ratings = 3.5 + offsets + interaction + 0.7 * rng.standard_normal(len(users))
    return users, items, np.clip(np.rint(ratings), 1, 5)


def make_sparse(
    size: int, n_nonzero: int, n_measurements: int, random_state: Seed = None
) -> tuple[Array, Array, Array]:
    """Generate a compressed sensing problem with a Gaussian operator.

    Parameters
    ----------
    size : int
        The length of x.
    n_nonzero : int
        The number of non-zero entries of x, which are standard normal.
    n_measurements : int
    random_state : int, Generator or None

    Returns
    -------
    operator : array of shape (n_measurements, size)
    y : array of shape (n_measurements,)
        Equal to ``operator @ x``.
    x : array of shape (size,)
    """
    rng, x = np.random.default_rng(random_state), np.zeros(size)
    x[rng.permutation(size)[:n_nonzero]] = rng.standard_normal(n_nonzero)
    operator = rng.standard_normal((n_measurements, size)) / np.sqrt(n_measurements)
    return operator, operator @ x, x
