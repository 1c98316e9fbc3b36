"""The times that a field wants for some rows, and the messages that match them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import Field, offsets_ns, staleness_ns
from daft_mcap.samples.search import Needed, Reach, gather
from daft_mcap.samples.streams import Key, Strand, Stream
from daft_mcap.samples.timetable import Ticks
from daft_mcap.scan.episodes import Episode
from daft_mcap.timeline import matching

_NO_OFFSET = np.zeros(1, np.int64)


@dataclass(frozen=True)
class Request:
    """Some rows of an episode. `indexed` says that the ticks are messages of the episode, whatever their stamps."""

    episode: Episode
    reader: Reader
    ticks: Ticks
    indexed: bool


@dataclass(frozen=True)
class Matches:
    """A place in a strand for each entry, or -1. Only interpolation has `after` and `weights`."""

    places: np.ndarray
    after: np.ndarray | None = None
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class Wanted:
    """One field's entries, flat: by row, then tick, then offset. An entry outside the episode is not `possible`."""

    request: Request
    match: str
    staleness_ns: int
    times: np.ndarray
    ends: np.ndarray | None
    possible: np.ndarray

    @staticmethod
    def of(field: Field, request: Request) -> Wanted:
        ticks, episode = request.ticks, request.episode
        in_ticks = _NO_OFFSET if field.offsets is None else np.array(field.offsets)
        in_ns = np.array(offsets_ns(field) or _NO_OFFSET)
        times, exists = (ticks.times + in_ns, True) if field.offsets is None else ticks.shifted(in_ticks)
        ends = (ticks.slot_ends(in_ticks) + in_ns).reshape(-1) if field.match == "slot" else None

        start, end = np.int64(episode.start_ns), np.int64(episode.end_ns)
        if request.indexed:
            start, end = np.minimum(start, ticks.times), np.maximum(end, ticks.times + 1)
        possible = (times < end) & exists
        if field.match in ("nearest", "dejitter"):
            possible &= times >= start
        elif field.match != "slot":
            possible &= np.maximum(times, ticks.times) >= start
        return Wanted(request, field.match, staleness_ns(field), times.reshape(-1), ends, possible.reshape(-1))

    def __len__(self) -> int:
        return len(self.times)

    def reach(self) -> Reach | None:
        if not self.possible.any():
            return None
        times, episode = self.times[self.possible], self.request.episode
        first, last = int(times.min()), int(times.max())
        back, ahead = matching.reach(self.match, self.staleness_ns)
        if self.ends is not None:
            ahead = min(ahead, max(int(self.ends[self.possible].max()) - 1 - last, 0))
        since = 0 if self.match in ("previous", "linear") else episode.start_ns
        return Reach(first, last, back, ahead, since, episode.end_ns)

    def gather(self, stream: Stream, needed: Needed) -> Mapping[Key, Strand]:
        reach = self.reach()
        return {} if reach is None else gather(stream, self.request.reader, reach, needed)

    def among(self, times: np.ndarray) -> Matches:
        if self.match != "linear":
            places = matching.pick(self.match, times, self.times, self.staleness_ns, self.ends)
            return Matches(np.where(self.possible, places, -1))
        before, after, weights = matching.linear(times, self.times, self.staleness_ns)
        return Matches(np.where(self.possible, before, -1), after, weights)

    def find(self, stream: Stream, shape: tuple[int, ...], dtype: object) -> Found:
        """For a stream of one key, whose values are not interpolated."""
        if (strand := self.gather(stream, lambda _: [None]).get(None)) is None:
            return Found.nothing(len(self), shape, dtype)
        places = self.among(strand.times).places
        return Found(strand.values[places], places >= 0, strand.times[places])
