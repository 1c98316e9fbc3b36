"""Evenly spaced times, by number: tick `k` of a rate is `floor(k / rate)`, in whole nanoseconds from the epoch."""

from __future__ import annotations

from bisect import bisect_right
from dataclasses import dataclass

import numpy as np

from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.spans import Spans
from daft_mcap.timeline.units import FOREVER


def tick_times(rate: Rate, numbers: np.ndarray) -> np.ndarray:
    whole, rest = np.divmod(numbers, rate.count)
    if rate.count * rate.span > FOREVER:
        rest = rest.astype(object)
    return whole * rate.span + (rest * rate.span // rate.count).astype(np.int64)


def tick_numbers(rate: Rate, times: np.ndarray) -> np.ndarray:
    """The number of the first tick at or after each time."""
    return rate.slots(times - 1) + 1


def _tick_number(rate: Rate, time_ns: int) -> int:
    return -(-int(time_ns) * rate.count // rate.span)


def indexes_in_runs(counts: np.ndarray) -> np.ndarray:
    """Each item's index within its run, where runs of these lengths lie end to end."""
    return np.asarray(np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts))


@dataclass(frozen=True, slots=True, eq=False)
class Runs:
    """Ascending times on a grid, kept as runs of consecutive numbers. It has a length and is indexed like an array."""

    rate: Rate
    origin: int
    firsts: np.ndarray
    """The number of each run's first time."""
    bounds: np.ndarray
    """The index of each run's first time, and then the length."""

    @staticmethod
    def within(rate: Rate, spans: Spans, origin: int = 0) -> Runs:
        """The ticks, counted from `origin`, that lie in some spans."""
        firsts, bounds = [], [0]
        for start, end in spans:
            if (first := _tick_number(rate, start - origin)) < (stop := _tick_number(rate, end - origin)):
                firsts.append(first)
                bounds.append(bounds[-1] + stop - first)
        return Runs(rate, origin, np.array(firsts, np.int64), np.array(bounds, np.int64))

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def __getitem__(self, which: slice | np.ndarray) -> np.ndarray:
        indexes = np.arange(*which.indices(len(self))) if isinstance(which, slice) else which
        runs = np.searchsorted(self.bounds, indexes, "right") - 1
        return tick_times(self.rate, self.firsts[runs] + (indexes - self.bounds[runs])) + self.origin

    def searchsorted(self, times: np.ndarray) -> np.ndarray:
        """How many of its times lie before each of these."""
        first, last = self[np.array([0, len(self) - 1])]
        numbers = tick_numbers(self.rate, np.clip(times, first, last + 1) - self.origin)
        runs = np.searchsorted(self.firsts, numbers, "right") - 1
        return np.minimum(self.bounds[runs] + numbers - self.firsts[runs], self.bounds[runs + 1])

    def count_before(self, time_ns: int) -> int:
        """As `searchsorted`, for one time of any size."""
        number = _tick_number(self.rate, time_ns - self.origin)
        if (run := bisect_right(self.firsts, number, key=int) - 1) < 0:
            return 0
        return min(int(self.bounds[run]) + number - int(self.firsts[run]), int(self.bounds[run + 1]))

    def spans(self) -> Spans:
        """From the first time of each run to just past its last."""
        (count, span), bounds = (self.rate.count, self.rate.span), self.bounds.tolist()
        return [
            (first * span // count + self.origin, (first + stop - start - 1) * span // count + self.origin + 1)
            for first, start, stop in zip(self.firsts.tolist(), bounds, bounds[1:], strict=False)
        ]
