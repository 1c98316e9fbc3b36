"""Times and durations as users type them, turned into exact nanoseconds."""

from __future__ import annotations

import math
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from numbers import Integral, Real

SECOND = 1_000_000_000
FOREVER = (1 << 63) - 1
"""Past every message's time. Its negative is before them all."""

_EPOCH = datetime.fromtimestamp(0, UTC)


def exact(name: str, value: object) -> Fraction:
    """The number that was typed: 3.2 is 16/5, and not the nearest binary fraction."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value!r}.")
    return Fraction(str(value))


def duration_ns(name: str, seconds: object, allow_zero: bool = False) -> int:
    nanoseconds = round(exact(name, seconds) * SECOND)
    if nanoseconds < (0 if allow_zero else 1):
        raise ValueError(f"{name} must be {'zero or more' if allow_zero else 'over zero'} seconds, not {seconds!r}.")
    if nanoseconds > FOREVER // 4:
        raise ValueError(f"{name} is in seconds, and {seconds!r} is over 70 years.")
    return nanoseconds


def time_ns(name: str, value: object) -> int:
    """Nanoseconds from the epoch, given as such or as an aware datetime."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError(f"{name} has no time zone: {value!r}. Give it one, such as tzinfo=datetime.UTC.")
        return (value - _EPOCH) // timedelta(microseconds=1) * 1000 + getattr(value, "nanosecond", 0)
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be whole nanoseconds from the epoch or an aware datetime, not {value!r}.")
    return max(-FOREVER, min(int(value), FOREVER))
