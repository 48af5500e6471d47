"""From ``sensitive_features`` and ``sample_weight`` to the rows of each group."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from lowrank_sdp.arrays import Array
from lowrank_sdp.chunked import is_chunked
from lowrank_sdp.model.inputs import numbers

#: Each Newton step solves a dense system with one unknown for each group.
MAX_GROUPS = 1000
#: The label of the one group that there is without ``sensitive_features``.
POOLED = "all"

#: For each sensitive column, its categories in their order, or None if its labels are sorted.
Categories: TypeAlias = tuple[list[Any] | None, ...]


class MissingLabelsError(ValueError):
    def __init__(self, count: int, first: int) -> None:
        super().__init__(count, first)
        self.count, self.first = count, first

    def __str__(self) -> str:
        return (
            f"sensitive_features has {self.count} missing labels (NaN or None), the first in "
            f"row {self.first}. Drop those rows, or give them a label of their own."
        )


@dataclass(frozen=True)
class Groups:
    """Row r belongs to the group ``labels[codes[r]]``. A label of several columns is a tuple."""

    labels: list[Any]
    codes: Array
    categories: Categories = (None,)
    weights: Array | None = None

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.labels))

    @cached_property
    def totals(self) -> Array:
        if self.weights is None:
            return self.sizes.astype(float)
        return np.bincount(self.codes, self.weights, len(self.labels))

    @cached_property
    def members(self) -> list[Array]:
        # A stable sort of short integers is a radix sort.
        ordering = np.argsort(self.codes.astype(np.int16), kind="stable")
        return np.split(ordering, np.cumsum(self.sizes)[:-1])

    @cached_property
    def shares(self) -> Array:
        """Each row's part of its group's weight."""
        return (1.0 if self.weights is None else self.weights) / self.totals[self.codes]


def grouped(X: Any, sensitive_features: Any, sample_weight: Any) -> tuple[Any, Groups]:
    """The rows of ``X`` that have any weight, and their groups in the order of the labels."""
    groups = groups_of(sensitive_features, X.shape[0])
    if sample_weight is not None:
        groups = replace(groups, weights=(weights := checked_weights(sample_weight, X.shape[0])))
        if not weights.all():
            kept = np.flatnonzero(weights)
            present, codes = np.unique(groups.codes[kept], return_inverse=True)
            labels = [groups.labels[k] for k in present]
            X, groups = X[kept], Groups(labels, codes, groups.categories, weights[kept])
    return X, groups


def groups_of(sensitive_features: Any, n_rows: int) -> Groups:
    if sensitive_features is None:
        return Groups([POOLED], np.zeros(n_rows, int))
    return _encoded(_columns(sensitive_features, n_rows))


def regrouped(labels: list[Any], first: Categories, second: Categories) -> Groups:
    """The labels of two sets of groups, as one column of rows, in the order of their union."""
    if len(first) != len(second):
        raise ValueError(f"One chunk has {len(first)} sensitive columns, another {len(second)}.")
    columns = [labels] if len(first) == 1 else map(list, zip(*labels, strict=True))
    return _encoded(
        [
            pd.Categorical(column, order) if order and order == other else label_array(column)
            for column, order, other in zip(columns, first, second, strict=True)
        ]
    )


def label_array(labels: list[Any]) -> Array:
    """Numbers of one type as such; any other labels, tuples among them, as objects."""
    is_numeric = {*map(type, labels)} in ({int}, {float}, {bool})
    return np.array(labels) if is_numeric else np.fromiter(labels, object, len(labels))


def _columns(features: Any, n_rows: int) -> list[Any]:
    if np.isscalar(features):
        raise ValueError(
            f"sensitive_features must hold a label for each row of X, got {features!r}. "
            "Pass the column itself, not its name."
        )
    if is_chunked(features):
        features = features.compute()
    if getattr(features, "ndim", None) == 1:
        columns = [features]
    else:
        # Through pandas, since numpy would turn a NaN among text into the label "nan".
        table = pd.DataFrame(
            features
            if isinstance(features, list | tuple | dict | pd.DataFrame)
            else np.asarray(features)
        )
        columns = [column for _, column in table.items()]
    require_rows("sensitive_features", len(columns[0]) if columns else 0, n_rows)
    return columns


def require_rows(name: str, found: int, n_rows: int) -> None:
    if found != n_rows:
        raise ValueError(f"{name} has {found} rows, but X has {n_rows}.")


def _encoded(columns: list[Any]) -> Groups:
    labels, codes = _encoded_column(columns[0])
    if len(columns) > 1:
        labels = [(label,) for label in labels]
    for values, digits in map(_encoded_column, columns[1:]):
        codes, pairs = pd.factorize(codes * len(values) + digits, sort=True)
        labels = [(*labels[pair // len(values)], values[pair % len(values)]) for pair in pairs]
    if len(labels) > MAX_GROUPS:
        raise ValueError(
            f"sensitive_features makes {len(labels)} groups, and the limit is {MAX_GROUPS}. "
            "Bin a continuous feature first, for example with pandas.qcut."
        )
    dtypes = [column.dtype for column in columns]
    orders = (t.categories.tolist() if isinstance(t, pd.CategoricalDtype) else None for t in dtypes)
    return Groups(labels, codes, tuple(orders))


def _encoded_column(column: Any) -> tuple[list[Any], Array]:
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biu" and len(column):
        column = np.asarray(column)
        if column.min() >= 0 and column.max() < MAX_GROUPS:  # counting is faster than hashing
            small = column.astype(np.intp, copy=False)
            is_present = np.bincount(small) > 0
            values = np.flatnonzero(is_present).astype(column.dtype)
            return values.tolist(), small if is_present.all() else is_present.cumsum()[small] - 1
    codes, values = pd.factorize(column, sort=True)
    if codes.min(initial=0) < 0:
        missing = np.flatnonzero(codes < 0)
        raise MissingLabelsError(len(missing), int(missing[0]))
    return values.tolist(), codes


def checked_weights(sample_weight: Any, n_rows: int) -> Array:
    weights = numbers(sample_weight, "sample_weight")
    if weights.shape not in ((), (n_rows,)):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    if weights.min() < 0:
        raise ValueError("sample_weight must not be negative.")
    require_weight(bool(weights.any()))
    return np.broadcast_to(weights, n_rows)


def require_weight(has_any: bool) -> None:
    if not has_any:
        raise ValueError("sample_weight is zero for every row; some weight must be non-zero.")
