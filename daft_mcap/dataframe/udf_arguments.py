"""Checks a UDF's arguments at the call, where Daft would fail only once the query runs."""

from __future__ import annotations

import math
from numbers import Real

from daft import Expression


def check_column(name: str, value: object) -> Expression:
    if not isinstance(value, Expression):
        example = value if isinstance(value, str) else name
        raise TypeError(f"{name} must be a column, such as daft.col({example!r}), not {type(value).__name__}.")
    return value


def check_number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """A number from `low` to `high`, as a plain float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {allowed}, not {value!r}.")
    return float(value)
