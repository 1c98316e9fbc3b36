"""Finds where a recording's topics are silent, from its summary and the few message indexes that are in doubt."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from daft_mcap.container import Recording
from daft_mcap.container.message_index import indexed_times
from daft_mcap.timeline.cadence import stale_after
from daft_mcap.timeline.units import FOREVER

_FEWEST_INTERVALS = 10
_MISSING_SHARE = 0.05


class TopicIndex:
    """Reads each chunk's message indexes at most once. A chunk that is not read counts as full of messages."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._read: dict[int, dict[int, np.ndarray] | None] = {}
        self._silences: dict[tuple[str, int, bool], tuple[int, int, list[tuple[int, int]]]] = {}

    def holds(self, topics: Collection[str], start_ns: int = 0, end_ns: int = FOREVER) -> bool:
        """Whether a message of one of the topics may lie in a span."""
        ids = self._recording.channel_ids(topics)
        numbers = self._recording.chunks_with(ids, start_ns, end_ns)
        if not len(numbers) or self._recording.stated_count(ids) == 0:
            return False
        starts, lasts = self._spans(ids, numbers)
        return bool(((starts < end_ns) & (lasts >= start_ns)).any())

    def rate(self, topic: str) -> tuple[int | None, int]:
        """The number of messages, where the summary gives it, and roughly their mean interval."""
        ids = self._recording.channel_ids([topic])
        chunks, count = self._recording.chunks[self._chunks(ids)], self._recording.stated_count(ids)
        if len(chunks) == 1:
            self._load(self._chunks(ids))
        starts, lasts = self._spans(ids, self._chunks(ids))
        return count, int(lasts[-1] - starts[0]) // count if count else 0

    def silences(self, topic: str, longer_than_ns: int, exact_end: bool) -> tuple[int, int, list[tuple[int, int]]]:
        """Bounds on the times of the topic's first and last message, and on those around each long silence."""
        if (key := (topic, longer_than_ns, exact_end)) not in self._silences:
            ids = self._recording.channel_ids([topic])
            numbers, limit = self._chunks(ids), max(longer_than_ns, stale_after(0))
            self._load(self._in_doubt(numbers, limit, exact_end))
            if self._misses_messages(ids, numbers, limit):
                self._load(numbers)
            starts, lasts = self._spans(ids, numbers)
            long = starts[1:] - lasts[:-1] > longer_than_ns
            gaps = list(zip(lasts[:-1][long].tolist(), starts[1:][long].tolist(), strict=True))
            self._silences[key] = int(starts[0]), int(lasts[-1]), gaps
        return self._silences[key]

    def _in_doubt(self, numbers: np.ndarray, limit_ns: int, exact_end: bool) -> np.ndarray:
        """The first chunk, those beside a silence, and those that took unusually long to fill."""
        starts, lasts = self._recording.chunks["start"][numbers], self._recording.chunks["last"][numbers]
        apart = starts[1:] - np.maximum.accumulate(lasts)[:-1] > limit_ns
        doubt = np.r_[True, apart] | np.r_[apart, exact_end or self._recording.end_ns - starts[-1] > limit_ns]
        return numbers[doubt | (lasts - starts - np.median(lasts - starts) > limit_ns)]

    def _misses_messages(self, ids: frozenset[int], numbers: np.ndarray, limit_ns: int) -> bool:
        """Whether the topic has too few messages for its first chunk's rate, even with the silences that are known."""
        early, count = self._spans(ids, numbers[:1])[0], self._recording.stated_count(ids)
        if count is None or len(early) <= _FEWEST_INTERVALS:
            return False
        starts, lasts = self._spans(ids, numbers)
        gaps = starts[1:] - lasts[:-1]
        active = int(lasts[-1] - starts[0] - gaps[gaps > limit_ns].sum())
        return bool(active - count * np.diff(early).mean() > max(limit_ns, _MISSING_SHARE * active))

    def _chunks(self, ids: frozenset[int]) -> np.ndarray:
        numbers = self._recording.chunks_with(ids, 0, FOREVER)
        return numbers[np.argsort(self._recording.chunks["start"][numbers], kind="stable")]

    def _load(self, numbers: np.ndarray) -> None:
        new = sorted(set(numbers.tolist()) - self._read.keys())
        self._read |= dict.fromkeys(new) | indexed_times(self._recording, new)

    def _spans(self, ids: frozenset[int], numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where these chunks may have messages, as ascending first and last times."""
        read = {number: times for number in self._read.keys() & numbers.tolist() if (times := self._read[number])}
        known = [times[channel] for times in read.values() for channel in ids & times.keys()]
        chunks = self._recording.chunks[np.setdiff1d(numbers, list(read)) if known else numbers]
        starts, lasts = (np.concatenate([chunks[end], *known]) for end in ("start", "last"))
        order = np.argsort(starts, kind="stable")
        return starts[order], np.maximum.accumulate(lasts[order])
