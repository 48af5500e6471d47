"""Validation of warm starts. An atom from outside the family would give a false certificate."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from lowrank_sdp.atoms.parametric import ParametricAtoms
from lowrank_sdp.atoms.protocol import AtomicSet, Combination
from lowrank_sdp.atoms.result import Recovery


def validate_warm_start(start: Any, atoms: AtomicSet, shape: tuple[int, ...]) -> Combination:
    if start is None:
        return Combination.empty()
    if not isinstance(start, Recovery | Combination):
        raise TypeError(f"warm_start must be a result of recover, got {type(start).__name__}.")
    if isinstance(start, Recovery) and not (
        start.shape == shape and _are_equal(start.family, atoms)
    ):
        raise ValueError(
            "warm_start comes from another family of atoms, or another shape. If its atoms do "
            "belong to this one, pass Combination(start.parameters, start.weights)."
        )
    combination = Combination(start.parameters, start.weights).take(start.weights != 0)
    parameters, weights = combination
    if not atoms.signed and (weights != np.abs(weights)).any():
        raise ValueError("warm_start has weights that are not positive, but atoms.signed is False.")
    if isinstance(atoms, ParametricAtoms) and len(weights):
        return Combination(atoms.clip_parameters(parameters), weights)
    return combination


def _are_equal(a: Any, b: Any) -> bool:
    """Compare the attributes that both objects have; either may have cached additional ones."""
    if a is b or type(a) is not type(b):
        return a is b or (np.isscalar(a) and np.isscalar(b) and a == b)
    if sp.issparse(a):
        return a.shape == b.shape and not (a != b).nnz
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_are_equal, a, b))
    if isinstance(a, dict):
        return all(_are_equal(a[key], b[key]) for key in a.keys() & b.keys())
    if hasattr(a, "__dict__") and not callable(a) and not hasattr(a, "__array__"):
        return _are_equal(vars(a), vars(b))
    return np.array_equal(a, b)
