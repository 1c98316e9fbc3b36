"""The fields of one call on one clock: what the dataframe, the datasets and the converters all read through."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.limits import check_row_bytes
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields import BoundField, ValueType, shifts_ns, staleness_ns
from daft_mcap.samples.fields.video import FrameEntries, Video
from daft_mcap.samples.matching import RowRequest
from daft_mcap.samples.ticks import IndexTimetable, RowTimes, Timetable, stretches
from daft_mcap.scan.episodes import Episode
from daft_mcap.scan.ids import content_hash, span_id, suffixed
from daft_mcap.timeline.cadence import StaleAfter, stale_after
from daft_mcap.timeline.matching import reach
from daft_mcap.timeline.units import FOREVER, SECOND

_BATCH_BYTES = 8 << 20
_ROW_BYTES = 192


@dataclass(frozen=True, eq=False)
class Sampler:
    """Picklable, small, and shared by threads. `open_sampler` makes one.

    A row is known by its episode and its time: its tick, or its window's start. What it holds depends on nothing else.
    """

    fields: Mapping[str, BoundField]
    timetable: Timetable
    clock: Clock
    identity: Mapping[str, object]
    stale_after: StaleAfter = stale_after

    def rows(
        self, episode: Episode, start_ns: int = -FOREVER, end_ns: int = FOREVER, reader: Reader | None = None
    ) -> RowTimes:
        """The times of the episode's rows in a span. At a fixed rate they mostly follow from the summary alone."""
        return self.timetable.rows(episode, start_ns, end_ns, reader)

    def resolve(
        self, episode: Episode, times: np.ndarray, reader: Reader, names: Collection[str] | None = None
    ) -> dict[str, Entries]:
        """Some or all of the fields, for one or more of the times that `rows` gives, in any order.

        It reads all that lies between the times, so pass those that are close together. No picture is decoded.
        """
        chosen = (field for name, field in self.fields.items() if names is None or name in names)
        reader.expect(episode.recording.channel_ids({topic for field in chosen for topic in field.topics}))
        ticks = self.timetable.ticks(times, episode, reader)
        shared = RowRequest(episode, reader, ticks, isinstance(self.timetable, IndexTimetable), self.stale_after, set())
        resolved = {}
        for name, field in self.fields.items():
            if names is None or name in names:
                request = replace(shared, damaged=set())
                resolved[name] = field.resolve(request, (len(times), *self.axes(name)))
                if request.damaged:
                    damaged = np.isin(np.arange(len(times)), list(request.damaged))
                    resolved[name] = replace(resolved[name], damaged=damaged)
        return resolved

    @cached_property
    def cameras(self) -> dict[str, Video]:
        """The fields whose values are pictures."""
        fields = self.fields.items()
        return {name: cast(Video, bound) for name, bound in fields if bound.field.value_type is ValueType.PICTURES}

    @property
    def object_types(self) -> dict[str, Any]:
        """The fields whose values are Python objects, with their types as the user gave them."""
        return {name: one.object_type for name, one in self.fields.items() if one.field.value_type is ValueType.OBJECTS}

    def frames(self, resolved: Mapping[str, Entries]) -> dict[str, FrameEntries]:
        """Those of some resolved fields that are decoded later."""
        return {name: cast(FrameEntries, entries) for name, entries in resolved.items() if name in self.cameras}

    def stream(self, episode: Episode) -> Iterator[tuple[np.ndarray, dict[str, Entries]]]:
        """A whole episode in order, as the times and the fields of some rows at a time, in bounded memory."""
        recording = episode.recording
        ids = recording.channel_ids(self.topics)
        for start, end, reader in stretches(recording, ids, episode.start_ns, episode.end_ns):
            start, end = -FOREVER if start == episode.start_ns else start, FOREVER if end == episode.end_ns else end
            for times in self.batches(self.rows(episode, start, end, reader)):
                yield times, self.resolve(episode, times, reader)

    def batches(self, rows: RowTimes, names: Collection[str] | None = None) -> Iterator[np.ndarray]:
        """Rows in parts that are small enough to resolve at once."""
        most = max(_BATCH_BYTES // self.row_bytes(names), 1)
        size = -(-len(rows) // max(-(-len(rows) // most), 1))
        return (rows[at : at + size] for at in range(0, len(rows), max(size, 1)))

    def row_bytes(self, names: Collection[str] | None = None) -> int:
        """Roughly, before any picture is decoded."""
        chosen = (name for name in self.fields if names is None or name in names)
        return _ROW_BYTES + sum(math.prod(self.axes(name)) * self.fields[name].entry_bytes for name in chosen)

    @cached_property
    def known_bytes(self) -> dict[str, int]:
        """Of each field's value in a row, where the first recording shows its shape."""
        return {
            name: math.prod((*self.axes(name), *bound.shape)) * np.dtype(bound.dtype).itemsize
            for name, bound in self.fields.items()
            if bound.shape is not None
        }

    def axes(self, name: str) -> tuple[int, ...]:
        """The shape of one row's mask: ticks, where there is a window, and offsets, where there are any."""
        return (*self.timetable.axes, *self.fields[name].axes)

    @property
    def topics(self) -> frozenset[str]:
        return self.timetable.topics.union(*(field.topics for field in self.fields.values()))

    def for_paths(self, paths: Collection[str]) -> Sampler:
        """One for a task that reads these recordings alone, without the labels and delays of the others."""
        if not any(part.delay.column or not part.topics for part in self._all_parts):
            return self
        return replace(self, fields={name: field.for_paths(paths) for name, field in self.fields.items()})

    @cached_property
    def _all_parts(self) -> list[BoundField]:
        return [part for field in self.fields.values() for part in field.descendants]

    def identity_in(self, episode: Episode) -> Mapping[str, object]:
        """With what the episode has of its own, such as labels or a delay."""
        own = {name: one for name, field in self.fields.items() if (one := field.identity_in(episode)) is not None}
        return {**self.identity, "episode": own} if own else self.identity

    def row_ids(self, episode: Episode, rows: RowTimes, part: slice | np.ndarray = slice(None)) -> list[str]:
        """For a part of what `rows` gave. Of an index's messages that share a time, all but the first are numbered."""
        times, identity = rows[part], self.identity_in(episode)
        whole, length = content_hash(episode, identity), self.timetable.length_ns
        ids = [span_id(episode, time, time + length, whole) for time in times.tolist()]
        for ends, near in self._near_time_range(episode, times).items():
            digest = content_hash(episode, {**identity, "time_range": ends})
            for index in np.flatnonzero(near).tolist():
                ids[index] = span_id(episode, int(times[index]), int(times[index]) + length, digest)
        if isinstance(rows, np.ndarray):
            numbers = np.arange(*part.indices(len(rows))) if isinstance(part, slice) else part
            repeats = numbers - np.searchsorted(rows, times)
            for index in np.flatnonzero(repeats).tolist():
                ids[index] += f".{repeats[index]}"
        # The last rows of a delayed field depend on messages that much later.
        delay = max(0, *(part.delay_ns(episode) for part in self._all_parts))
        return suffixed(ids, episode, identity, times, self._usual_look_ahead + delay)

    def _near_time_range(self, episode: Episode, times: np.ndarray) -> dict[tuple[int | None, ...], np.ndarray]:
        """The rows whose content a `time_range` may change, by the ends of it that they come near."""
        recording, (before, after) = episode.recording, self._extent
        first, stop = recording.own_span
        own_start = max(first, episode.start_time or 0)
        own_end = stop if episode.end_time is None else min(stop, episode.end_time)
        early = (times < min(episode.start_ns + before, FOREVER)) & (episode.start_ns > own_start)
        late = (times > max(episode.end_ns - after, -FOREVER)) & (episode.end_ns < own_end)
        start, end = episode.start_ns, episode.end_ns
        near = {(start, None): early & ~late, (None, end): late & ~early, (start, end): early & late}
        return {ends: rows for ends, rows in near.items() if rows.any()}

    @cached_property
    def _extent(self) -> tuple[int, int]:
        """How far before and after a row's time the bounds of its episode can matter."""
        return self._extent_within(FOREVER)

    @cached_property
    def _usual_look_ahead(self) -> int:
        """With no limit on staleness, any later message could be a match, but the next one is nearly always close."""
        return self._extent_within(SECOND)[1]

    def _extent_within(self, unlimited_ns: int) -> tuple[int, int]:
        before = after = 0
        for bound in self.fields.values():
            for field in (*bound.field.leaves, *(part.field for part in bound.parts)):
                offsets = shifts_ns(field, self.timetable.longest_ns)
                staleness = staleness_ns(field)
                back, ahead = reach(field.match, unlimited_ns if staleness == FOREVER else staleness)
                skew = self.clock.of(field.clock).skew_ns
                if field.match == "slot":
                    ahead = min(ahead, self.timetable.longest_ns(1))
                if field.match in ("nearest", "dejitter", "slot"):
                    before = max(before, back + skew + bool(field.offsets) - min(offsets))
                after = max(after, ahead + skew + max(offsets))
        return before, after + self.timetable.length_ns


def check_sample_bytes(what: str, sizes: Mapping[str, int], max_row_bytes: int, path: str | None) -> None:
    way_out = "Pass resize=, a lower rate_hz, fewer offsets or a shorter window"
    check_row_bytes(sum(sizes.values()), max_row_bytes, f"{what} of {', '.join(sizes)}", way_out, path)
