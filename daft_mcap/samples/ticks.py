"""Which rows an episode has, and which ticks are in each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np

from daft_mcap.container import Reader, Recording
from daft_mcap.errors import McapError
from daft_mcap.samples.message_times import MessageTimes
from daft_mcap.samples.search import Gathered, Reach, gather
from daft_mcap.samples.streams import TopicStream
from daft_mcap.scan.episodes import Episode
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.spans import ALWAYS, Spans, active, intersection, surely_active, touched, union, without
from daft_mcap.timeline.tasks import cut_points
from daft_mcap.timeline.ticks import Runs, tick_numbers, tick_times
from daft_mcap.timeline.units import FOREVER
from daft_mcap.timeline.windows import Grid, WindowSpec

RowTimes: TypeAlias = Runs | np.ndarray
"""The ascending times of rows: ticks, or the starts of windows. Use `len`, `searchsorted`, slices and index arrays."""

_STRETCH_BYTES = 16 << 20


@dataclass(frozen=True)
class RateTimetable:
    rate: Rate
    window: WindowSpec | None
    topics: frozenset[str]
    max_gap_ns: int

    @cached_property
    def length_ns(self) -> int:
        return 1 if self.window is None else Grid.of(self.window, 0).length

    @property
    def axes(self) -> tuple[int, ...]:
        return () if self.window is None else (self.length_ns * self.rate.count // self.rate.span,)

    def rows(self, episode: Episode, start_ns: int, end_ns: int, reader: Reader | None) -> RowTimes:
        active = partial(self._active, episode.recording, reader=reader)
        return self._rows(episode, start_ns, end_ns, active, partial(episode.first_message_ns, reader))

    def indexed_rows(self, episode: Episode, times: MessageTimes) -> RowTimes:
        """All of `rows`, by the message indexes. Only the chunks show a silence that `on_error` leaves by skipping."""
        if episode.recording.settings.skip_errors:
            return self.rows(episode, -FOREVER, FOREVER, None)
        first, start = episode.recording.own_span[0], episode.start_time
        first_message_ns = partial(times.first_from, start) if start is not None and start > first else lambda: first
        active = partial(times.active, episode.recording.channel_ids(self.topics), gap_ns=self.max_gap_ns)
        return self._rows(episode, -FOREVER, FOREVER, active, first_message_ns)

    def _rows(
        self,
        episode: Episode,
        start_ns: int,
        end_ns: int,
        active: Callable[[int, int], Spans],
        first_message_ns: Callable[[], int],
    ) -> Runs:
        length = self.length_ns
        first, stop = max(start_ns, episode.start_ns), min(end_ns + length - 1, episode.end_ns)
        wanted = intersection(episode.tick_spans, [(first, stop)])
        first, stop = (wanted[0][0], wanted[-1][1]) if wanted else (0, 0)
        ticks = Runs.within(self.rate, intersection(active(first, stop), wanted))
        if self.window is None:
            return ticks
        if self.window.drop_partial:
            start_ns, end_ns = max(start_ns, episode.start_ns), min(end_ns, episode.end_ns - length + 1)
        grid = Grid.of(self.window, first_message_ns() if self.window.anchor == "start" else 0)
        starts = union((start - length + 1, end) for start, end in ticks.spans())
        if episode.tick_spans != ALWAYS:
            starts = intersection(starts, union((start, end - length + 1) for start, end in episode.tick_spans))
        return Runs.within(Rate(1, grid.stride), intersection(starts, [(start_ns, end_ns)]), grid.origin)

    def ticks(self, times: np.ndarray, episode: Episode, reader: Reader) -> Ticks:
        numbers = tick_numbers(self.rate, times)[:, None] + np.arange(self.axes[0] if self.axes else 1)
        return _RateTicks(self.rate, numbers[..., None])

    def longest_ns(self, ticks: int) -> int:
        """The most time that so many ticks can take."""
        return -(-ticks * self.rate.span // self.rate.count)

    def _active(self, recording: Recording, start_ns: int, end_ns: int, reader: Reader | None) -> Spans:
        """The recording's two ends count as messages. Chunks are opened only where the summary leaves doubt."""
        ids, gap = recording.channel_ids(self.topics), self.max_gap_ns
        if start_ns >= end_ns or not len(recording.chunks_with(ids, recording.start_ns, recording.end_ns)):
            return []
        ends = np.array(recording.own_span) - [0, 1]
        chunks = recording.chunks[recording.chunks_with(ids, start_ns - gap, end_ns + gap)]
        chunks = chunks[np.array([held is not None for held in recording.channel_sets])[chunks["channel_set"]]]
        spans = list(surely_active(np.r_[chunks["start"], ends], np.r_[chunks["last"], ends], gap))
        for doubtful in without(spans, start_ns, end_ns):
            for first, stop, opened in stretches(recording, ids, *doubtful, reader):
                around = (
                    opened.before(ids, first, since_ns=first - gap),
                    opened.between(ids, first, stop),
                    opened.after(ids, stop, until_ns=stop + gap),
                )
                times = np.sort(np.concatenate([ends, *(messages.log_time for messages in around)]))
                spans += intersection(active(times, gap), [(first, stop)])
        return intersection(union(spans), [(start_ns, end_ns)])


@dataclass(frozen=True)
class _RateTicks:
    rate: Rate
    numbers: np.ndarray

    @cached_property
    def times(self) -> np.ndarray:
        return tick_times(self.rate, self.numbers)

    def shifted(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ticks so many ticks away, and whether each exists."""
        times = tick_times(self.rate, self.numbers + offsets)
        return times, np.ones(times.shape, bool)

    def slot_ends(self, offsets: np.ndarray) -> np.ndarray:
        return tick_times(self.rate, self.numbers + offsets + 1)


@dataclass(frozen=True)
class IndexTimetable:
    """A tick per message of a topic. `depth` is the furthest, in ticks, that any field looks from its own."""

    stream: TopicStream
    max_gap_ns: int
    depth: int

    window = None
    length_ns = 1
    axes = ()

    @property
    def topics(self) -> frozenset[str]:
        return frozenset([self.stream.topic])

    def rows(self, episode: Episode, start_ns: int, end_ns: int, reader: Reader | None) -> RowTimes:
        recording, skew = episode.recording, self.stream.clock.skew_ns
        ids, parts = recording.channel_ids(self.topics), [np.empty(0, np.int64)]
        wanted = intersection(episode.tick_spans, [(start_ns, end_ns)])
        for logged in union((max(a - skew, episode.start_ns), min(b + skew, episode.end_ns)) for a, b in wanted):
            for first, stop, opened in stretches(recording, ids, *logged, reader):
                parts += [one.times for one in self.stream.read(opened.between(ids, first, stop), recording).values()]
        times = np.sort(np.concatenate(parts), kind="stable")
        return times[touched(wanted, times, times)]

    def indexed_rows(self, episode: Episode, times: MessageTimes) -> RowTimes:
        """All of `rows`, by the message indexes where those tell. A message that `on_error` skips is no tick."""
        if not self._is_indexed(episode.recording):
            return self.rows(episode, -FOREVER, FOREVER, None)
        wanted = intersection(episode.tick_spans, [(episode.start_ns, episode.end_ns)])
        logged = times.between(episode.recording.channel_ids(self.topics), wanted)
        return logged[touched(wanted, logged, logged)]

    def check_indexed(self, times: np.ndarray, reader: Reader) -> None:
        """Message indexes have no CRC, so ascending times of `indexed_rows` must be borne out by the chunks."""
        if not len(times) or not self._is_indexed(recording := reader.recording):
            return
        logged = reader.log_times(recording.channel_ids(self.topics), int(times[0]), int(times[-1]) + 1)
        if absent := set(times.tolist()).difference(logged.tolist()):
            raise McapError(
                f"its message index gives {self.stream.topic} a message at log time {min(absent)}, and its chunk has "
                'none. `mcap recover` mends that, and on_error="skip" takes the times from the chunks.',
                path=recording.path,
            )

    def _is_indexed(self, recording: Recording) -> bool:
        return self.stream.clock.name == "log" and not recording.settings.skip_errors

    def ticks(self, times: np.ndarray, episode: Episode, reader: Reader) -> Ticks:
        return _IndexTicks(self, times[:, None, None], episode, reader)

    def longest_ns(self, ticks: int) -> int:
        return ticks * self.max_gap_ns


@dataclass(frozen=True)
class _IndexTicks:
    """Offsets count distinct times, and reach at most `max_gap_ns` for each tick that they pass, and across no loss."""

    timetable: IndexTimetable
    times: np.ndarray
    episode: Episode
    reader: Reader

    rate = None

    @cached_property
    def _gathered(self) -> Gathered:
        depth, first, last = self.timetable.depth, int(self.times.min()), int(self.times.max())
        far = depth * self.timetable.max_gap_ns
        reach = Reach(first, last, far, far, 0, self.episode.end_ns, depth + 1)
        return gather(self.timetable.stream, self.reader, reach)

    @cached_property
    def _neighbours(self) -> np.ndarray:
        found = (series.times for series in self._gathered.by_key.values())
        return np.unique(np.concatenate([self.times.reshape(-1), *found]))

    def shifted(self, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        indexes = np.searchsorted(self._neighbours, self.times) + offsets
        times = self._neighbours.take(indexes, mode="clip")
        near = -(-np.abs(times - self.times) // np.maximum(np.abs(offsets), 1)) <= self.timetable.max_gap_ns
        if lost := self._gathered.lost:
            near &= ~touched(lost, np.minimum(times, self.times) + 1, np.maximum(times, self.times) - 1)
        return times, near & (indexes >= 0) & (indexes < len(self._neighbours))

    def slot_ends(self, offsets: np.ndarray) -> np.ndarray:
        starts = self.shifted(offsets)[0]
        indexes = np.searchsorted(self._neighbours, starts, "right")
        longest = starts + self.timetable.max_gap_ns
        following = np.where(indexes < len(self._neighbours), self._neighbours.take(indexes, mode="clip"), longest)
        return np.minimum(following, longest)


Timetable: TypeAlias = RateTimetable | IndexTimetable
Ticks: TypeAlias = _RateTicks | _IndexTicks
"""The ticks of some rows. Results have an axis for rows, one for the ticks in a row, and one for offsets."""


def stretches(
    recording: Recording, ids: frozenset[int], start_ns: int, end_ns: int, reader: Reader | None = None
) -> Iterator[tuple[int, int, Reader]]:
    """A span in parts, each with a reader. Without a `reader` to fill, only one part's chunks are held at a time."""
    if reader is not None:
        yield start_ns, end_ns, reader
        return
    chunks, own = recording.chunks[recording.chunks_with(ids, start_ns, end_ns)], Reader(recording)
    pieces = cut_points(chunks["start"], chunks["last"], chunks["size"], _STRETCH_BYTES) if len(chunks) else []
    for stop in [*(end for end, _ in pieces if start_ns < end < end_ns), end_ns]:
        own.keep_only(start_ns, end_ns)
        yield start_ns, stop, own
        start_ns = stop
