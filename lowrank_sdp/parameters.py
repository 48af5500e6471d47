"""Checks of users' scalar parameters. Each error names the parameter and what it may be."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np


def require_integer(name: str, value: Any, least: int, most: float = math.inf) -> None:
    if not (_is_number(value, "iu") and least <= value <= most):
        limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be an integer {limits}, got {value!r}.")


def require_between(name: str, value: Any, least: float, most: float) -> None:
    if not (_is_number(value) and least <= value <= most):
        limits = f"of at least {least:g}" if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{name} must be a number {limits}, got {value!r}.")


def require_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def positive(name: str, value: Any, or_zero: bool = False) -> float:
    if not (_is_number(value) and 0 <= value < math.inf and (value or or_zero)):
        sign = "nonnegative" if or_zero else "positive"
        raise ValueError(f"{name} must be a {sign} finite number, got {value!r}.")
    return float(value)


def fraction(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 < value < 1):
        raise ValueError(f"{name} must lie between 0 and 1, got {value!r}.")
    return float(value)


def check_max_iter(max_iter: Any) -> None:
    if max_iter is not None:
        require_integer("max_iter", max_iter, 1)


def _is_number(value: Any, kinds: str = "iuf") -> bool:
    is_single = np.isscalar(value) or getattr(value, "ndim", None) == 0
    return is_single and np.asarray(value).dtype.kind in kinds
