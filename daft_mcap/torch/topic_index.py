"""Finds where a recording's topics are silent, from its summary and the few message indexes that are in doubt."""

from __future__ import annotations

from collections.abc import Collection
from itertools import pairwise
from statistics import median

import numpy as np

from daft_mcap.samples.message_times import MessageTimes
from daft_mcap.timeline.cadence import stale_after
from daft_mcap.timeline.units import FOREVER

_FEWEST_INTERVALS = 10
_MISSING_SHARE = 0.05


class TopicIndex:
    """A chunk whose indexes it has not asked for counts as full of messages. So its asking decides the samples."""

    def __init__(self, times: MessageTimes) -> None:
        self._times, self._recording = times, times.recording
        self._read: dict[int, dict[int, np.ndarray] | None] = {}
        self._counted: dict[frozenset[str], tuple[frozenset[int], int | None]] = {}
        self._known: dict[frozenset[int], tuple[np.ndarray, np.ndarray]] = {}
        self._silences: dict[tuple[str, int, bool], tuple[int, int, list[tuple[int, int]]]] = {}

    def holds(self, topics: frozenset[str], start_ns: int = 0, end_ns: int = FOREVER) -> bool:
        """Whether a message of one of the topics may lie in a span."""
        (ids, count), times = self._channels(topics), self._times
        if start_ns >= end_ns or count == 0:
            return False
        if count and start_ns <= self._recording.start_ns and end_ns >= self._recording.end_ns:
            return bool(times.chunks_with(ids))
        numbers = (n for n in times.chunks_with(ids) if times.starts[n] < end_ns and times.lasts[n] >= start_ns)
        return any(
            not (read := self._read.get(number))
            or any(((read[one] >= start_ns) & (read[one] < end_ns)).any() for one in ids & read.keys())
            for number in numbers
        )

    def rate(self, topic: str) -> tuple[int | None, int]:
        """The number of messages, where the summary gives it, and roughly their mean interval."""
        ids, count = self._channels(frozenset([topic]))
        if len(numbers := self._times.chunks_with(ids)) == 1:
            self._load(numbers)
        starts, lasts = self._all_spans(ids)
        return count, int(lasts[-1] - starts[0]) // count if count else 0

    def silences(self, topic: str, longer_than_ns: int, exact_end: bool) -> tuple[int, int, list[tuple[int, int]]]:
        """Bounds on the times of the topic's first and last message, and on those around each long silence."""
        if (key := (topic, longer_than_ns, exact_end)) not in self._silences:
            ids, count = self._channels(frozenset([topic]))
            numbers, limit = self._times.chunks_with(ids), max(longer_than_ns, stale_after(0))
            self._load(self._in_doubt(numbers, limit, exact_end))
            if any(number not in self._read for number in numbers) and self._misses_messages(ids, count, limit):
                self._load(numbers)
            starts, lasts = self._all_spans(ids)
            long = (starts[1:] - lasts[:-1] > longer_than_ns).nonzero()[0].tolist()
            self._silences[key] = int(starts[0]), int(lasts[-1]), [(int(lasts[n]), int(starts[n + 1])) for n in long]
        return self._silences[key]

    def _in_doubt(self, numbers: list[int], limit_ns: int, exact_end: bool) -> set[int]:
        """The first chunk, those beside a silence, and those that took unusually long to fill."""
        starts, lasts = self._times.starts, self._times.lasts
        usual = median(lasts[number] - starts[number] for number in numbers)
        doubtful = {numbers[0], *(number for number in numbers if lasts[number] - starts[number] - usual > limit_ns)}
        reached = lasts[numbers[0]]
        for previous, number in pairwise(numbers):
            if starts[number] - reached > limit_ns:
                doubtful |= {previous, number}
            reached = max(reached, lasts[number])
        if exact_end or self._recording.end_ns - starts[numbers[-1]] > limit_ns:
            doubtful.add(numbers[-1])
        return doubtful

    def _misses_messages(self, ids: frozenset[int], count: int | None, limit_ns: int) -> bool:
        """Whether the topic has too few messages for its first chunk's rate, even with the silences that are known."""
        early = self._spans(ids, self._times.chunks_with(ids)[:1])[0]
        if count is None or len(early) <= _FEWEST_INTERVALS:
            return False
        starts, lasts = self._all_spans(ids)
        gaps = starts[1:] - lasts[:-1]
        active = int(lasts[-1] - starts[0] - gaps[gaps > limit_ns].sum())
        interval = int(early[-1] - early[0]) / (len(early) - 1)
        return active - count * interval > max(limit_ns, _MISSING_SHARE * active)

    def _channels(self, topics: frozenset[str]) -> tuple[frozenset[int], int | None]:
        """Their ids, and their number of messages where the summary gives it."""
        if topics not in self._counted:
            ids = self._recording.channel_ids(topics)
            self._counted[topics] = ids, self._recording.stated_count(ids)
        return self._counted[topics]

    def _load(self, numbers: Collection[int]) -> None:
        if new := [number for number in numbers if number not in self._read]:
            self._read |= self._times.indexed(new)
            self._known.clear()

    def _all_spans(self, ids: frozenset[int]) -> tuple[np.ndarray, np.ndarray]:
        if ids not in self._known:
            self._known[ids] = self._spans(ids, self._times.chunks_with(ids))
        return self._known[ids]

    def _spans(self, ids: frozenset[int], numbers: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Where these chunks may have messages, as ascending first and last times."""
        known, unread = list[np.ndarray](), list[int]()
        for number in numbers:
            if times := self._read.get(number):
                known += (times[channel] for channel in ids & times.keys())
            else:
                unread.append(number)
        if not unread:
            (starts := np.concatenate(known)).sort(kind="stable")
            return starts, starts
        starts, lasts = (
            np.concatenate([np.array([ends[number] for number in unread], np.int64), *known])
            for ends in (self._times.starts, self._times.lasts)
        )
        order = starts.argsort(kind="stable")
        return starts[order], np.maximum.accumulate(lasts[order])
