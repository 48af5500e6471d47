"""Data with groups, for Fair PCA."""

from os import PathLike
from typing import NamedTuple

import numpy as np
from scipy.fft import dct
from sklearn.datasets import load_digits

from lowrank_sdp.arrays import Array, Seed
from lowrank_sdp.io.tables import load_table


class GroupedData(NamedTuple):
    X: Array
    groups: Array


def load_digit_groups() -> GroupedData:
    """The 1,797 handwritten digits that scikit-learn ships, 8 × 8 pixels, grouped by digit."""
    return GroupedData(*load_digits(return_X_y=True))


def load_credit(path: str | PathLike[str], n_groups: int = 2) -> GroupedData:
    """Default of Credit Card Clients (Yeh and Lien, 2009), as Tantipongpipat et al. (2019) use it.

    ``path`` is their table: EDUCATION, SEX, three more single columns, and three blocks of six
    months. Each column or block is scaled to unit variance. The groups are two or three levels of
    education, crossed with sex if ``n_groups`` is 4 or 6.
    """
    if n_groups not in (2, 3, 4, 6):
        raise ValueError(f"n_groups must be 2, 3, 4 or 6, got {n_groups!r}.")
    table = load_table(path)
    first = [table.find_first("education"), table.find_first("sex")]
    if len(table.columns) != 23 or [column and column.position for column in first] != [1, 2]:
        raise ValueError(f"{path} must have 23 columns, beginning with EDUCATION and SEX.")
    X = np.column_stack([column.to_numbers() for column in table.columns])
    education = np.clip(X[:, 0] - 2, 0, 1 if n_groups in (2, 4) else 2)
    groups = education if n_groups <= 3 else 2 * education + X[:, 1] - 1
    for block in np.split(X, [1, 2, 3, 4, 5, 11, 17], axis=1):
        block /= block.std(ddof=1)
    return GroupedData(X, groups.astype(int))


def make_groups(
    n_samples: int = 1000,
    n_features: int = 50,
    n_groups: int = 2,
    *,
    decay: float = 1.0,
    difference: float = 0.5,
    random_state: Seed = None,
) -> GroupedData:
    """Gaussian groups of unequal size, each with variance about 1/j^``decay`` along its j-th axis.

    The groups share their axes, but each turns the leading ones: not at all if
    ``difference`` is 0, and beyond recognition if it is well above 1.
    """
    if not 1 <= n_groups <= n_samples or n_features < 1:
        raise ValueError("Need at least one feature, one group, and a sample for each group.")
    rng = np.random.default_rng(random_state)
    odds = np.linspace(3, 1, n_groups)
    groups = rng.choice(n_groups, n_samples, p=odds / odds.sum())
    groups[:n_groups] = np.arange(n_groups)
    X = rng.standard_normal((n_samples, n_features)) / np.arange(1, n_features + 1) ** (decay / 2)
    leading = min(n_features, 40)
    for k in range(n_groups):
        noise = rng.standard_normal((leading, leading)) / np.sqrt(leading)
        turn = np.linalg.qr(np.eye(leading) + difference * noise)[0]
        X[groups == k, :leading] = X[groups == k, :leading] @ turn.T
    return GroupedData(dct(X, norm="ortho", overwrite_x=True), groups)
