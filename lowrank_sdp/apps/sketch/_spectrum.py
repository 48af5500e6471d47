"""Principal axes of a sample of unit vectors, and the energy (mean square) along each."""

import numpy as np
from scipy.optimize import isotonic_regression

from lowrank_sdp.apps.sketch._axes import PrincipalAxes
from lowrank_sdp.arrays import Array

_MIN_SAMPLE_SIZE = 20
_HELD_OUT_FRACTION = 0.2
_POWER_ITERATIONS = 2
_MAX_LOG_MEAN_INCREASE = 0.005
_MIN_ENERGY = 1e-16
#: If d times the mean squared cosine is below this, axes would reduce the error by under 5%.
_ANISOTROPY_THRESHOLD = 1.1


def compute_mean_squared_cosine(sample: Array) -> float:
    """Estimated over distinct pairs. The population minimum is 1/d, for isotropic data."""
    first, second = sample[:256], sample[256:512]
    if len(second) < len(first):
        first, second = np.array_split(sample, 2)
    squares = np.square(first @ second.T)
    return max(float(squares.sum()) / max(squares.size, 1), 1 / sample.shape[1])


def is_anisotropic(sample: Array) -> bool:
    sample_size, dimension = sample.shape
    return (
        sample_size >= _MIN_SAMPLE_SIZE
        and dimension * compute_mean_squared_cosine(sample) > _ANISOTROPY_THRESHOLD
    )


def fit_axes(sample: Array, max_axes: int, rng: np.random.Generator) -> tuple[PrincipalAxes, Array]:
    """Return the principal axes of a shuffled sample, and the energy of each coordinate.

    Energies are measured on held-out rows. The training rows overestimate the leading ones, which
    would give new vectors a larger error than with no axes.
    """
    held_out, training = np.split(sample, [int(_HELD_OUT_FRACTION * len(sample))])
    axes = PrincipalAxes.from_columns(
        _compute_principal_axes(training.astype(float), max_axes, rng)
    )
    energies = np.square(axes.transform(held_out), dtype=float).mean(axis=0)
    energies = isotonic_regression(_pool_tail(energies, axes.axis_count), increasing=False).x
    axis_count = min(_select_axis_count(energies), axes.axis_count)
    return PrincipalAxes(axes.reflectors[:, :axis_count].copy()), _pool_tail(energies, axis_count)


def _pool_tail(energies: Array, axis_count: int) -> Array:
    """Replace the energies from index ``axis_count`` on by their mean."""
    head, tail = np.split(energies, [axis_count])
    return np.concatenate([head, np.full(len(tail), tail.sum() / max(len(tail), 1))])


def _select_axis_count(energies: Array) -> int:
    """The fewest axes that nearly preserve the energies' geometric mean, which sets the error."""
    ascending, sizes = energies[::-1] + _MIN_ENERGY, np.arange(1, len(energies) + 1)
    log_increases = sizes * np.log(ascending.cumsum() / sizes) - np.log(ascending).cumsum()
    return max(int(np.count_nonzero(log_increases > _MAX_LOG_MEAN_INCREASE * len(energies))), 1)


def _compute_principal_axes(rows: Array, max_axes: int, rng: np.random.Generator) -> Array:
    dimension, axis_count = rows.shape[1], min(max_axes, *rows.shape)
    if dimension <= 3 * axis_count:
        return np.linalg.eigh(rows.T @ rows)[1][:, ::-1][:, :axis_count]
    basis = rng.standard_normal((dimension, axis_count))
    for _ in range(_POWER_ITERATIONS):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    projected = rows @ basis
    return basis @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1]
