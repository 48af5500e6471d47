"""Rigid motions of point sets."""

from typing import Any

import numpy as np

from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.dense import principal_columns


def centered(points: Array) -> Array:
    return points - np.ones(len(points)) @ points / len(points)  # mean(axis=0) is slow when thin


def nearest_orthogonal(matrices: Array) -> Array:
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return left @ right


def align(points: Any, target: Any, rows: Any = slice(None)) -> Array:
    """``points`` under the rigid motion that best maps ``points[rows]`` to ``target``.

    Examples
    --------
    >>> align([[0, 0], [0, 2]], [[1, 1], [3, 1]]).round(9).tolist()
    [[1.0, 1.0], [3.0, 1.0]]
    """
    points, target = np.asarray(points, float), np.asarray(target, float)
    shifted, center = points - points[rows].mean(axis=0), target.mean(axis=0)
    return shifted @ nearest_orthogonal(shifted[rows].T @ (target - center)) + center


def aligned_rmse(points: Any, truth: Any) -> float:
    """The root mean squared distance from ``truth`` after `align`, which does not rescale."""
    errors = align(points, truth) - np.asarray(truth)
    return float(np.sqrt((errors**2).sum() / len(errors)))


def principal_axes(points: Array, count: int) -> Array:
    """The ``count`` centered coordinates of most variance, padded with zeros; signs are fixed."""
    columns = principal_columns(centered(points))[0][:, :count]
    extreme = columns[np.abs(columns).argmax(axis=0), np.arange(columns.shape[1])]
    padded = np.zeros((len(points), count))
    padded[:, : columns.shape[1]] = np.where(extreme < 0, -columns, columns)
    return padded
