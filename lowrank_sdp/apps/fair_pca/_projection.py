"""Rows to coordinates and back. Plain functions, so that a lazy result outlives a later fit."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, gen_batches

from lowrank_sdp.arrays import Array

TRANSFORM_RULES: dict[str, Any] = {"accept_sparse": ("csr", "csc"), "dtype": "numeric"}

_BATCH_ENTRIES = 2**18


def output_type(X: Any) -> type:
    return np.float32 if X.dtype == np.float32 else np.float64


def coordinates(components: Array, mean: Array, X: Any) -> Array:
    basis = components.T.astype(float)
    if sp.issparse(X):
        return (X @ basis - mean @ basis).astype(output_type(X))
    result: Array = np.empty((len(X), basis.shape[1]), output_type(X))
    for batch in gen_batches(len(X), _BATCH_ENTRIES // X.shape[1] + 16):
        result[batch] = (X[batch] - mean) @ basis
    return result


def block_coordinates(components: Array, mean: Array, block: Any) -> Array:
    """For a block that nothing has checked yet."""
    return coordinates(components, mean, check_array(block, input_name="X", **TRANSFORM_RULES))


def points(components: Array, mean: Array, X: Any) -> Array:
    X = check_array(X, dtype=[np.float64, np.float32])
    if X.shape[1] != len(components):
        raise ValueError(f"X has {X.shape[1]} columns, for {len(components)} components.")
    result = X @ components.astype(X.dtype)
    result += mean
    return result
