"""Synthetic and sample vectors for inner-product sketches."""

import numpy as np
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

from lowrank_sdp.arrays import Array, Seed


def make_unit_vectors(
    n_points: int, dimension: int, skew: float = 0.0, random_state: Seed = None
) -> Array:
    """Generate normalized Gaussian vectors.

    Parameters
    ----------
    n_points, dimension : int
    skew : float, default=0
        Before normalization, axis k of a random orthonormal basis has variance k^−skew.
    random_state : int, Generator or None

    Returns
    -------
    array of shape (n_points, dimension)

    Examples
    --------
    >>> make_unit_vectors(5, 3, skew=1.0, random_state=0).shape
    (5, 3)
    """
    rng = np.random.default_rng(random_state)
    vectors = rng.standard_normal((n_points, dimension))
    if skew:
        basis = np.linalg.qr(rng.standard_normal((dimension, dimension)))[0]
        vectors = vectors * np.arange(1.0, dimension + 1) ** (-skew / 2) @ basis
    return _normalize_rows(vectors)


def make_neighbors(X: Array, cosine: float, random_state: Seed = None) -> Array:
    """Generate a random vector of the same norm at a given angle to each row of X.

    Parameters
    ----------
    X : array of shape (n_points, dimension)
    cosine : float in [-1, 1]
    random_state : int, Generator or None

    Returns
    -------
    array of shape (n_points, dimension)

    Examples
    --------
    >>> X = make_unit_vectors(2, 10, random_state=0)
    >>> (X * make_neighbors(X, 0.7, random_state=1)).sum(axis=1).round(6).tolist()
    [0.7, 0.7]
    """
    X = np.asarray(X, float)
    if X.ndim != 2 or X.shape[1] < 2 or not X.any(axis=1).all() or not -1 <= cosine <= 1:
        raise ValueError(
            "X must have at least two columns and no zero row, and cosine must be in [-1, 1]; got "
            f"shape {X.shape} and {cosine=}."
        )
    # Derive a separate stream: the seed that generated X would generate X again.
    rng = np.random.default_rng(np.random.default_rng(random_state).integers(2**63))
    directions, orthogonal = _normalize_rows(X), rng.standard_normal(X.shape)
    orthogonal = _normalize_rows(
        orthogonal - directions * np.vecdot(orthogonal, directions)[:, None]
    )
    return (
        cosine * X + np.sqrt(1 - cosine**2) * np.linalg.norm(X, axis=1, keepdims=True) * orthogonal
    )


def load_photo_patches(n_points: int, side: int = 16, random_state: Seed = None) -> Array:
    """Sample zero-mean grayscale patches from scikit-learn's two sample photographs.

    Parameters
    ----------
    n_points : int
    side : int, default=16
        Width and height of a patch, in pixels.
    random_state : int, Generator or None

    Returns
    -------
    array of shape (n_points, side * side)
    """
    rng = np.random.default_rng(random_state)
    count, shape = n_points // 2 + 1, (side, side)
    patches = [
        extract_patches_2d(photo.mean(axis=2), shape, max_patches=count, random_state=seed)
        for photo, seed in zip(
            load_sample_images().images, rng.integers(2**31, size=2), strict=True
        )
    ]
    vectors = rng.permutation(np.vstack(patches).reshape(-1, side * side))[:n_points]
    return vectors - vectors.mean(axis=1, keepdims=True)


def _normalize_rows(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
