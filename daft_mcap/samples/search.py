"""Reads as far around a span of wanted times as matching needs, and no further."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.runtime import cache
from daft_mcap.samples.streams import Key, TimeSeries, TopicStream
from daft_mcap.timeline.spans import Spans, union
from daft_mcap.timeline.units import FOREVER, SECOND

Needed = Callable[[Mapping[Key, TimeSeries]], Collection[Key]]
"""The keys that matter, given what has been read so far."""

_MARGIN_NS = SECOND // 10
_NEAR_NS = 2 * SECOND
_CHUNKS_PER_STEP = 8


@dataclass(frozen=True)
class Reach:
    """Every value from `first` to `last` on the clock, and the closest on each side, within `back` and `ahead`.

    Only messages logged in `[since, until)` count. `depth` is how many distinct times are wanted on each side.
    """

    first: int
    last: int
    back: int
    ahead: int
    since: int
    until: int
    depth: int = 1


@dataclass(frozen=True)
class Gathered:
    """`lost` has the times on the clock at which messages may be missing, as far as the search went."""

    by_key: Mapping[Key, TimeSeries]
    lost: Spans = ()


def gather(stream: TopicStream, reader: Reader, reach: Reach, needed: Needed = lambda _: [None]) -> Gathered:
    """What is returned for a needed key matches any time in the span as the whole recording would."""
    return _MessageSearch(stream, reader, reach, needed).run()


def lasting(reader: Reader) -> Reader | None:
    """The reader, if it may be taken far afield. One that holds whole chunks would end up with all the recording."""
    return None if reader.only is None else reader


class _MessageSearch:
    """Looks both ways with one piece of code: looking back, `sign` is -1 and times are negated. Ends are inclusive."""

    def __init__(self, stream: TopicStream, reader: Reader, reach: Reach, needed: Needed) -> None:
        self._stream, self._reader, self._reach, self._needed = stream, reader, reach, needed
        self._recording = reader.recording
        self._ids = self._recording.channel_ids([stream.topic])
        # A margin mostly spares a second look, but where messages are large it would open a chunk in vain.
        self._margin_ns = _MARGIN_NS if stream.bulk_field is None else _MARGIN_NS // 4
        self._by_key: dict[Key, TimeSeries] = {}
        self._lost: list[tuple[int, int]] = []

    def run(self) -> Gathered:
        reach, skew = self._reach, self._stream.clock.skew_ns
        floor = max(reach.first - reach.back - skew, reach.since, self._recording.start_ns)
        ceiling = min(reach.last + reach.ahead + skew, reach.until - 1, self._recording.end_ns - 1)
        if floor > ceiling or not self._ids:
            return Gathered({})
        low = min(max(reach.first - skew - self._margin_ns, floor), ceiling + 1)
        high = max(min(reach.last + skew + self._margin_ns, ceiling), floor - 1)
        self._by_key, whole = self._read(self._reader, low, high + 1)
        for key in self._needed(self._by_key):
            if key not in self._by_key:
                self._note(key, None, 1, low - 1, high, whole)
        back: dict[Key, int] = {}
        ahead: dict[Key, int] = {}
        while self._extend(-1, -reach.first, -low, -floor, back) + self._extend(1, reach.last, high, ceiling, ahead):
            pass
        # A search leaps over a missing split, as it has no chunks.
        lost = self._lost + self._reader.lost((), floor, ceiling + 1)
        logged = ((max(first, reach.since), min(last, reach.until - 1)) for first, last in lost)
        return Gathered(self._by_key, self._stream.clock.widened(span for span in logged if span[0] <= span[1]))

    def _read(self, reader: Reader, start_ns: int, end_ns: int) -> tuple[dict[Key, TimeSeries], bool]:
        """With whether nothing was lost."""
        skipped: list[int] = []
        by_key = self._stream.read(reader.between(self._ids, start_ns, end_ns), self._recording, skipped)
        lost = reader.lost(self._ids, start_ns, end_ns) + [(time, time) for time in skipped]
        self._lost += lost
        return by_key, not lost

    def _extend(self, sign: int, edge: int, begun: int, limit: int, reached: dict[Key, int]) -> int:
        """Reads on until every needed key is settled on one side, and counts the steps. `reached` is by key."""
        steps, width, distant = 0, self._margin_ns, self._reader.fresh()
        while True:
            needed = {key: reached.get(key, begun) for key in self._needed(self._by_key)}
            open_ = {key: at for key, at in needed.items() if at < limit and not self._settled(key, sign, edge, at)}
            if not open_:
                return steps
            steps, width = steps + 1, min(4 * width, FOREVER)
            start = min(self._past_empty(key, sign, at + 1) for key, at in open_.items())
            start, end = self._next_span(sign, start, width, limit)
            # Chunks far from the task are of no use to its other fields, so they are not kept.
            reader = self._reader if end - begun <= _NEAR_NS else lasting(self._reader) or distant
            distant.keep_only(*_span(sign, start, end))
            found, whole = self._read(reader, *_span(sign, start, end))
            for key, at in open_.items():
                if at < end:
                    reached[key] = end
                    self._note(key, found.get(key), sign, at, end, whole)

    def _settled(self, key: Key, sign: int, edge: int, reached: int) -> bool:
        if key not in self._by_key:
            return False
        times, depth = self._by_key[key].times, self._reach.depth
        at = times.searchsorted(sign * edge, "left" if sign > 0 else "right")
        beyond = times[at:] if sign > 0 else times[:at][::-1]
        if depth > 1:
            beyond = beyond[np.diff(beyond, prepend=beyond[:1] - 1) != 0]
        return len(beyond) >= depth and sign * int(beyond[depth - 1]) + self._stream.clock.skew_ns <= reached

    def _next_span(self, sign: int, start: int, width: int, limit: int) -> tuple[int, int]:
        """Leaps over the chunks that the index says are without the topic."""
        chunks = self._recording.chunks
        numbers = self._recording.chunks_with(self._ids, *_span(sign, start, limit))
        if not len(numbers):
            return limit + 1, limit
        near_ends = sign * chunks["start" if sign > 0 else "last"][numbers]
        start = max(start, int(near_ends.min()))
        later = np.sort(near_ends[near_ends > start])[_CHUNKS_PER_STEP:][:1].tolist()
        return start, min(start + width, limit, *(time - 1 for time in later))

    def _note(self, key: Key, found: TimeSeries | None, sign: int, after: int, end: int, whole: bool) -> None:
        if found is not None and len(found := found[sign * found.log_times > after]):
            self._by_key[key] = TimeSeries.join([found, self._by_key[key]]) if key in self._by_key else found
            end = int((sign * found.log_times).min()) - 1
        # Every task must come upon a loss for itself.
        if whole and end - after > SECOND:
            spans = union([*self._empty_spans(key), _span(sign, after + 1, end)])
            cache("empty_spans").put((self._recording.key, self._stream.token, key), spans, len(spans) + 4)

    def _past_empty(self, key: Key, sign: int, time: int) -> int:
        spans = self._empty_spans(key)
        index = bisect_right(spans, (sign * time, FOREVER)) - 1
        if index < 0 or sign * time >= spans[index][1]:
            return time
        return spans[index][1] if sign > 0 else 1 - spans[index][0]

    def _empty_spans(self, key: Key) -> Spans:
        """The index cannot find a key that is rare on a busy topic. No task looks again where one has in vain."""
        return cache("empty_spans").get((self._recording.key, self._stream.token, key)) or ()


def _span(sign: int, first: int, last: int) -> tuple[int, int]:
    return (first, last + 1) if sign > 0 else (-last, 1 - first)
