"""The errors and warnings about parameters and groups."""

import warnings
from typing import Any

import numpy as np

from lowrank_sdp.apps.fair_pca._data import METHODS
from lowrank_sdp.apps.fair_pca._objectives import NAMES
from lowrank_sdp.arrays import Array
from lowrank_sdp.linalg.parallel import thread_count
from lowrank_sdp.parameters import fraction, require_choice, require_integer

#: Groups of about this many rows were served worse than by PCA on held-out data.
_FEW_ROWS = 10
_NAMED_GROUPS = 10


class SmallGroupWarning(UserWarning):
    """A group has too few rows for its covariance to be estimated."""


def check_parameters(model: Any) -> None:
    if not (callable(model.objective) or _is_one_of(model.objective, NAMES)):
        raise ValueError(
            f"objective must be one of {NAMES} or a function, got {model.objective!r}."
        )
    if not (model.center is False or _is_one_of(model.center, ("global", "group"))):
        raise ValueError(f"center must be 'global', 'group' or False, got {model.center!r}.")
    require_choice("method", model.method, METHODS)
    fraction("tol", model.tol)
    if model.n_jobs is not None:
        thread_count(model.n_jobs)  # a small fit would never look at it
    if not isinstance(model.extra_dimensions, bool | np.bool_):
        raise ValueError(f"extra_dimensions must be True or False, got {model.extra_dimensions!r}.")


def _is_one_of(value: Any, names: tuple[str, ...]) -> bool:
    return isinstance(value, str) and value in names


def check_rank(rank: Any, n_features: int, n_samples: float = np.inf) -> None:
    require_integer("n_components", rank, 1)
    for name, limit in [("n_features", n_features), ("n_samples", n_samples)]:
        if int(rank) > limit:
            raise ValueError(f"n_components={rank} must be at most {name}={limit}.")


def require_variance(labels: list[Any], traces: Array) -> None:
    if (flat := np.flatnonzero(traces <= 1e-28 * traces.max())).size:
        raise ValueError(
            f"Group {labels[flat[0]]!r} has no variance, so objective='nash' is zero for every "
            "projection. Drop the group, or choose another objective."
        )


def warn_of_small_groups(labels: list[Any], sizes: Array, rank: int) -> None:
    small = np.flatnonzero(sizes <= max(rank, _FEW_ROWS))
    if len(labels) > 1 and small.size:
        named = ", ".join(f"{labels[k]!r} ({sizes[k]})" for k in small[:_NAMED_GROUPS])
        others = f" and {len(small) - _NAMED_GROUPS} more" * (len(small) > _NAMED_GROUPS)
        warnings.warn(
            f"Too few rows to estimate {rank} components in the groups {named}{others}. "
            "The projection will overfit them; merge small groups, or drop them.",
            SmallGroupWarning,
            stacklevel=4,
        )
