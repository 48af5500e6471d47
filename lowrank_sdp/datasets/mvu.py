"""Data that lies on a known manifold."""

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from sklearn.datasets import load_sample_image, make_swiss_roll

from lowrank_sdp.arrays import Array, Seed


def make_flat_swiss_roll(
    n_samples: int = 2000, noise: float = 0.0, hole: bool = False, random_state: Seed = None
) -> tuple[Array, Array]:
    """Generate scikit-learn's Swiss roll with its isometric coordinates.

    Parameters
    ----------
    n_samples : int, default=2000
        The number of points.
    noise : float, default=0.0
        The standard deviation of the Gaussian noise on the points.
    hole : bool, default=False
        Whether the sheet has a rectangular hole.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    points : ndarray of shape (n_samples, 3)
    flat : ndarray of shape (n_samples, 2)
        The arc length and the height of each noise-free point.
    """
    seed = int(np.random.default_rng(random_state).integers(2**32))
    points, angle = make_swiss_roll(n_samples, hole=hole, random_state=seed)
    arc_length = (angle * np.hypot(1, angle) + np.arcsinh(angle)) / 2
    noisy = points + noise * np.random.default_rng(seed).standard_normal(points.shape)
    return noisy, np.c_[arc_length, points[:, 1]]


def make_interlayer_points(count: int, random_state: Seed = None) -> Array:
    """Points midway between two layers of `make_flat_swiss_roll`, which short-circuit it."""
    rng = np.random.default_rng(random_state)
    angle, height = rng.uniform(1.5 * np.pi, 2.5 * np.pi, count), rng.uniform(0, 21, count)
    radius = angle + np.pi
    return np.c_[radius * np.cos(angle), height, radius * np.sin(angle)]


def make_turning_images(n_images: int = 400, size: int = 32) -> tuple[Array, Array]:
    """Generate circular crops of scikit-learn's sample photograph, rotated through 360°.

    Parameters
    ----------
    n_images : int, default=400
        The number of equally spaced angles.
    size : int, default=32
        The side of an image, in pixels.

    Returns
    -------
    images : ndarray of shape (n_images, size, size)
    angles : ndarray of shape (n_images,)
        In radians.
    """
    photograph = gaussian_filter(load_sample_image("china.jpg").mean(axis=2), 160 / size)
    angles = np.linspace(0, 2 * np.pi, n_images, endpoint=False)
    axis = np.linspace(-1, 1, size)
    pixels = axis + 1j * axis[:, None]
    rotated = 320 + 213j + 200 * pixels * np.exp(1j * angles)[:, None, None]
    images = map_coordinates(photograph, [rotated.imag, rotated.real], order=1)
    return images * (np.abs(pixels) <= 1), angles
