"""Evenly spaced times, by number: tick `k` of a rate is `floor(k / rate)`, in whole nanoseconds from the epoch."""

from __future__ import annotations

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
        firsts, stops = tick_numbers(rate, np.array(spans, np.int64).reshape(-1, 2) - origin).T
        filled = stops > firsts
        return Runs(rate, origin, firsts[filled], np.r_[0, np.cumsum((stops - firsts)[filled])])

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

    def spans(self) -> Spans:
        """From the first time of each run to just past its last."""
        return list(zip(self[self.bounds[:-1]].tolist(), (self[self.bounds[1:] - 1] + 1).tolist(), strict=True))
