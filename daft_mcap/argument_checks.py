"""Checks of single arguments, with errors that quote the value."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral, Real


def check_count(name: str, value: object, minimum: int = 1) -> int:
    """A whole-number argument, as a plain int."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if int(value) < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {value!r}.")
    return int(value)


def check_number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """A number from `low` to `high`, as a plain float."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not low <= float(value) <= high:
        allowed = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {allowed}, not {value!r}.")
    return float(value)


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        quoted = [f'"{choice}"' for choice in choices]
        raise ValueError(f"{name} must be {', '.join(quoted[:-1])} or {quoted[-1]}, not {value!r}.")
