"""How often something is sent, and so how long each of its values counts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from daft_mcap.timeline.units import SECOND

StaleAfter = Callable[[int, str], int]
"""From a period and a field's `match` to its staleness, in nanoseconds. It never falls as the period grows."""

FEWEST_MESSAGES = 20
FEWEST_STREAMED = 200
_STREAMED_PERIOD_NS = SECOND // 20
_FEWEST_SILENCES = 3


def stale_after(period_ns: int, match: str = "previous") -> int:
    return max(10 * period_ns, SECOND // 2)


@dataclass(frozen=True)
class Cadence:
    """`times` are distinct and ascending, and `period_ns` is their median interval.

    What is `held` never goes stale: it is sent when it changes, and not at a rate.
    """

    times: np.ndarray
    period_ns: int
    held: bool
    latched: bool = False

    @staticmethod
    def of(times: np.ndarray, latched: bool = False) -> Cadence:
        intervals = np.diff(times)
        period = int(np.median(intervals)) if len(intervals) else 0
        silences = intervals[intervals > stale_after(period)]
        bursts = len(silences) >= _FEWEST_SILENCES and 5 * int(silences.sum()) > int(times[-1] - times[0])
        # With some middleware, ros2_control offers /joint_states as transient local, though it streams.
        latched = latched and not (len(times) >= FEWEST_STREAMED and period <= _STREAMED_PERIOD_NS)
        return Cadence(times, period, latched or bursts or len(times) < FEWEST_MESSAGES, latched)


def least_period(starts: np.ndarray, lasts: np.ndarray, count: int) -> int:
    """A lower bound on the median interval of `count` messages, where each `[start, last]` holds one or more."""
    order = np.argsort(starts, kind="stable")
    gaps = np.sort(starts[order][1:] - np.maximum.accumulate(lasts[order])[:-1])[::-1]
    return max(int(gaps[half]), 0) if (half := (count - 1) // 2) < len(gaps) else 0
