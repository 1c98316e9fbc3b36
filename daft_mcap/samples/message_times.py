"""When a recording's messages were logged, from its summary and as little of its message indexes as will do."""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import itemgetter

import numpy as np

from daft_mcap.container import Reader, Recording
from daft_mcap.container.chunks import INDEX_ENTRY, INDEX_HEAD
from daft_mcap.container.index_spans import index_lengths, index_spans
from daft_mcap.container.message_index import LARGE_SHARE, indexed_times
from daft_mcap.timeline.spans import Spans, possible_silences, without

_NO_TIMES = np.empty(0, np.int64)
_REQUEST_BYTES = 2048
"""Single entries are read where the whole indexes are large, and each request saves this much."""


class MessageTimes:
    """Of some channels, for one thread. Each index is read once, and a chunk only where it has no sound index.

    A fleet's recordings mostly have a few chunks each, for which lists are several times as fast as arrays.
    """

    def __init__(self, recording: Recording, channel_ids: frozenset[int]) -> None:
        self.recording, self._ids = recording, channel_ids
        self.starts: list[int] = recording.chunks["start"].tolist()
        self.lasts: list[int] = recording.chunks["last"].tolist()
        self._channels = [recording.channel_sets[one] for one in recording.chunks["channel_set"].tolist()]
        self._indexed: dict[int, dict[int, np.ndarray] | None] = {}
        self._others: dict[frozenset[int], MessageTimes] = {}
        self._holding: dict[frozenset[int], list[int]] = {}

    def chunks_with(self, ids: frozenset[int]) -> list[int]:
        """The chunks that may hold a message of these channels, by their start."""
        if ids not in self._holding:
            numbers = (n for n, held in enumerate(self._channels) if ids and (held is None or not held.isdisjoint(ids)))
            self._holding[ids] = sorted(numbers, key=self.starts.__getitem__)
        return self._holding[ids]

    def indexed(self, numbers: Collection[int]) -> dict[int, dict[int, np.ndarray] | None]:
        """By chunk and then by channel. None for a chunk without sound indexes."""
        if new := sorted(set(numbers) - self._indexed.keys()):
            self._indexed |= dict.fromkeys(new) | indexed_times(self.recording, new, self._ids)
        return {number: self._indexed[number] for number in numbers}

    def between(self, ids: frozenset[int], spans: Spans) -> np.ndarray:
        """Ascending, with repeats: those in the chunks that reach into some spans."""
        numbers = self.recording.chunks_with(ids, spans[0][0], spans[-1][1]).tolist() if spans else []
        return self._only(ids)._in_chunks(ids, self._reaching(numbers, spans))

    def first_from(self, time_ns: int) -> int:
        """Of any channel that is not a sidecar's, or else the recording's end."""
        ids = frozenset(own for part in self.recording.splits for own in part.channel_ids.values())
        first = self.recording.own_span[1]
        for number in sorted(self.recording.chunks_with(ids, time_ns, first).tolist(), key=self.starts.__getitem__):
            if self.starts[number] >= first:
                break
            times = self._only(ids)._in_chunks(ids, [number])
            first = int(times[times >= time_ns].min(initial=first))
        return first

    def _only(self, ids: frozenset[int]) -> MessageTimes:
        """One that reads the indexes of just these channels."""
        if ids != self._ids and ids not in self._others:
            self._others[ids] = MessageTimes(self.recording, ids)
        return self._others.get(ids, self)

    def active(self, ids: frozenset[int], start_ns: int, end_ns: int, gap_ns: int) -> Spans:
        """The times of a span that lie in no silence of over `gap_ns`. The recording's two ends count as messages."""
        if start_ns >= end_ns or not self.chunks_with(ids):
            return []
        unread = self.recording.chunks_with(ids, start_ns - gap_ns, end_ns + gap_ns).tolist()
        known = [(time, time) for time in (self.recording.own_span[0], self.recording.own_span[1] - 1)]
        sampled: list[tuple[int, int]] | None = None
        while True:
            stated = [span for number in unread for span in self._stated(number, ids)]
            silences = possible_silences([*known, *stated, *(sampled or ())], gap_ns)
            silences = [(after, before) for after, before in silences if after < end_ns and before > start_ns]
            if not (doubtful := self._reaching(unread, [(after, before + 1) for after, before in silences])):
                return without([(after + 1, before) for after, before in silences], start_ns, end_ns)
            if sampled is None:
                sampled = [(time, time) for time in self._sampled(ids, doubtful, gap_ns)]
            else:
                known += [(time, time) for time in _thinned(self._in_chunks(ids, doubtful), gap_ns)]
                unread = list(set(unread).difference(doubtful))

    def _sampled(self, ids: frozenset[int], numbers: list[int], gap_ns: int) -> Iterator[int]:
        """A few times from each of these chunks whose indexes are large, as where messages are small and many.

        The first and the last chunk are left out, since a dataset wants all of their times anyway.
        """
        chunks, lengths, holding = self.recording.chunks, index_lengths(self.recording), self.chunks_with(ids)
        wanted = defaultdict[int, list[tuple[int, int]]](list)
        for number in sorted(set(numbers) - {holding[0], holding[-1]} - self._indexed.keys()):
            count = (self.lasts[number] - self.starts[number]) * 5 // (4 * gap_ns) + 1
            least = max(LARGE_SHARE * int(chunks["length"][number]), _REQUEST_BYTES * count)
            spans = index_spans(self.recording, number) if lengths[number] > least else None
            own = [span for channel, span in (spans or {}).items() if channel in ids]
            if sum(length for _, length in own) > least:
                offset, length = max(own, key=itemgetter(1))
                entries = (length - INDEX_HEAD.size) // INDEX_ENTRY.size
                picked = ((2 * step + 1) * entries // (2 * count) for step in range(count))
                wanted[chunks["part"][number]] += [
                    (number, offset + INDEX_HEAD.size + at * INDEX_ENTRY.size) for at in picked
                ]
        for part, places in wanted.items():
            fetched = self.recording.parts[part].index.file.read_ranges(
                [(offset, INDEX_ENTRY.size) for _, offset in places]
            )
            for (number, _), entry in zip(places, fetched, strict=True):
                time, position = INDEX_ENTRY.unpack(entry)
                if self.starts[number] <= time <= self.lasts[number] and position < chunks["size"][number]:
                    yield time

    def _stated(self, number: int, ids: frozenset[int]) -> list[tuple[int, int]]:
        """The spans of a chunk in which the summary says that there is a message."""
        start, last, held = self.starts[number], self.lasts[number], self._channels[number]
        if held is None:
            return []
        return [(start, start), (last, last)] if held <= ids else [(start, last)]

    def _reaching(self, numbers: Iterable[int], spans: Spans) -> list[int]:
        """The starts of the spans ascend, and so do their ends."""
        starts, ends = [start for start, _ in spans], [end for _, end in spans]
        return [n for n in numbers if bisect_right(starts, self.lasts[n]) > bisect_right(ends, self.starts[n])]

    def _in_chunks(self, ids: frozenset[int], numbers: Sequence[int]) -> np.ndarray:
        found = [_NO_TIMES]
        for number, times in self.indexed(numbers).items():
            if times is None:
                found += [np.array(one.on(ids).log_time) for one in Reader(self.recording).load(np.array([number]))]
            else:
                found += [times[channel] for channel in ids & times.keys()]
        return np.sort(np.concatenate(found))


def _thinned(times: np.ndarray, gap_ns: int) -> list[int]:
    """The first and the last of ascending times in each half of a gap. They leave the same silences over a gap."""
    edges = np.flatnonzero(np.diff(times // max(gap_ns // 2, 1)))
    return [*times[:1].tolist(), *times[edges].tolist(), *times[edges + 1].tolist(), *times[-1:].tolist()]
