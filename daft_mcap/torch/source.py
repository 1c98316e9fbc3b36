"""What both datasets read: the samples of one call, by number."""

from __future__ import annotations

import hashlib
import json
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.errors import McapError
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields import CustomField
from daft_mcap.samples.opening import Sampling, open_sampler
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.timetable import IndexTimetable
from daft_mcap.samples.video import Shots, Video
from daft_mcap.scan.episodes import Catalog, Episode
from daft_mcap.scan.opening import overlapped
from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.index import SampleIndex, rows_digest
from daft_mcap.torch.keyframes import Keyframes
from daft_mcap.torch.painters import Painter, painter_of
from daft_mcap.torch.reel import Reel
from daft_mcap.torch.values import CustomValues, tensor

Sample = dict[str, Any]

_LONGEST_READ_NS = 30 * SECOND
_TYPICAL_OF = 256


@dataclass(frozen=True)
class Pace:
    """Of the first recording: the time between samples, a sample's bytes in chunks, and a GOP where that is even."""

    sample_ns: int = SECOND
    sample_bytes: float = 0
    gop_ns: int | None = None


@dataclass(frozen=True, eq=False)
class Source:
    """`required` are the fields that a manifest vouches for, and `starts` its samples that begin at keyframes."""

    sampler: Sampler
    catalog: Catalog
    index: SampleIndex
    include_times: bool
    customs: Mapping[str, CustomValues]
    pace: Pace = field(default_factory=Pace)
    keyframes: Keyframes | None = None
    required: tuple[str, ...] = ()
    starts: np.ndarray | None = None

    @property
    def cameras(self) -> dict[str, Video]:
        return {name: bound for name, bound in self.sampler.fields.items() if isinstance(bound, Video)}

    @property
    def remote(self) -> bool:
        return any(episode.recording.parts[0].index.file.remote for episode in self.catalog.episodes)

    @property
    def gap_ns(self) -> int:
        """Samples further apart than this have no work in common."""
        return max(self.pace.gop_ns or 0, SECOND) + self.sampler.timetable.length_ns

    def painters(self) -> dict[str, Painter]:
        return {name: painter_of(video) for name, video in self.cameras.items()}

    def digest(self) -> str:
        """Equal where the same numbers mean the same samples, wherever the files lie."""
        episodes = [
            [episode.recording.digest.hex(), rows_digest(rows)]
            for episode, rows in zip(self.catalog.episodes, self.index.rows, strict=True)
        ]
        digest = hashlib.sha256(json.dumps(episodes).encode())
        for numbers in self.index.selection() + ([] if self.starts is None else [self.starts]):
            digest.update(numbers.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def clusters(self, times: np.ndarray) -> list[slice]:
        """The parts of an episode's ascending times that are worth reading, and decoding, in one pass each."""
        apart = (np.diff(times) > self.gap_ns) | (np.diff((times - times[0]) // _LONGEST_READ_NS) > 0)
        cuts = [0, *(np.flatnonzero(apart) + 1).tolist(), len(times)]
        return list(map(slice, cuts, cuts[1:]))

    def block(self, first: int, stop: int, at_keyframes: bool, skip: int = 0) -> Block:
        """Consecutive samples of one episode, less the first `skip`.

        With `at_keyframes` both ends move back to one. Each end alone decides where it goes, so neighbouring blocks
        still meet, and nobody has to find every keyframe first.
        """
        number = int(self.index.episodes(first))
        reader = Reader(self.catalog.episodes[number].recording)
        if at_keyframes:
            first, stop = (self._at_keyframe(number, bound, reader) for bound in (first, stop))
        return self.read(number, np.arange(first + skip, stop), reader)

    def read(self, number: int, samples: np.ndarray, reader: Reader | None = None) -> Block:
        """Ascending samples of one episode. No picture is decoded yet."""
        episode, parts = self.catalog.episodes[number], []
        if len(samples):
            times, reader = self.index.times(number, samples), reader or Reader(episode.recording)
            for part in self.clusters(times):
                if part.start:
                    reader.keep_only(int(times[part.start]), episode.end_ns)
                parts.append(_Part(self, episode, times[part], reader))
        return Block(parts)

    def _at_keyframe(self, number: int, bound: int, reader: Reader) -> int:
        if self.keyframes is None or bound in self.index.bounds[number : number + 2]:
            return bound
        time = self.keyframes.latest(reader, int(self.index.times(number, np.array([bound]))[0]))
        return bound if time is None else self.index.first_from(number, time)


class Block:
    """Samples that are read, and come out decoded one at a time."""

    def __init__(self, parts: list[_Part]) -> None:
        self._parts = deque(parts)
        self.size = self.left = sum(len(part.times) for part in parts)

    def take(self, painters: Mapping[str, Painter]) -> Sample:
        sample = self._parts[0].take(painters)
        self.left -= 1
        if self._parts[0].row == len(self._parts[0].times):
            self._parts.popleft()
        return sample

    def drain(self, painters: Mapping[str, Painter]) -> Iterator[Sample]:
        return (self.take(painters) for _ in range(self.left))


class _Part:
    def __init__(self, source: Source, episode: Episode, times: np.ndarray, reader: Reader) -> None:
        self._source, self._path, self.times, self.row = source, episode.recording.path, times.tolist(), 0
        cameras, table = source.cameras, source.catalog.columns
        self._columns = {} if table is None else table.slice(episode.row, 1).to_pylist()[0]
        self._fields: dict[str, Entries | Reel] = {
            name: Reel(cameras[name], entries) if isinstance(entries, Shots) else entries
            for name, entries in source.sampler.resolve(episode, times, reader).items()
        }

    def take(self, painters: Mapping[str, Painter]) -> Sample:
        source, row, time = self._source, self.row, self.times[self.row]
        self.row += 1
        sample: Sample = {"path": self._path, "time": time}
        if source.sampler.timetable.window is not None:
            sample |= {"window_start": time, "window_end": time + source.sampler.timetable.length_ns}
        for name, held in self._fields.items():
            if isinstance(held, Reel):
                value, mask, times = held.take(row, painters[name])
            else:
                value, mask, times = held.value(row), held.mask[row], held.times[row]
                if value is not None:
                    value = source.customs[name](value, mask.ndim) if name in source.customs else tensor(value)
            if value is None and name in source.required:
                raise McapError(
                    f"the field {name!r} no longer decodes at time {time}, though the sample manifest "
                    "requires it there. Restore the recording, or build the manifest again.",
                    path=self._path,
                )
            sample[name], sample[f"mask:{name}"] = value, tensor(mask)
            if source.include_times:
                sample[f"time:{name}"] = None if value is None else tensor(times)
        return sample | self._columns


def open_source(arguments: Sampling, catalog: Catalog, include_times: bool) -> Source:
    fields = arguments.fields
    prefixes = ("", "mask:", "time:") if include_times else ("", "mask:")
    own = ["time", *(("window_start", "window_end") if arguments.window else ())]
    catalog.row_columns(dict.fromkeys([*own, *(prefix + name for name in fields for prefix in prefixes)]))
    customs = {name: CustomValues.of(name, one.dtype) for name, one in fields.items() if isinstance(one, CustomField)}
    sampler = open_sampler(arguments, catalog)
    index = SampleIndex(overlapped(sampler.rows, catalog.episodes, remote=False))
    source = Source(sampler, catalog, index, include_times, customs)
    for name, video in source.cameras.items():
        if video.field.output_format == "yuv420p" and video.dtype != "uint8":
            raise ValueError(f'The field {name!r} is {video.dtype} depth, which has no "yuv420p". Leave it out there.')
    return _with_pace(source) if len(index) else source


def _with_pace(source: Source) -> Source:
    number, timetable = int(source.index.episodes(0)), source.sampler.timetable
    episode, rows = source.catalog.episodes[number], source.index.rows[number]
    recording, steps = episode.recording, np.diff(rows[:_TYPICAL_OF])
    sample_ns = max(int(np.median(steps)), 1) if len(steps) else SECOND
    chunks = recording.chunks_with(recording.channel_ids(source.sampler.topics), episode.start_ns, episode.end_ns)
    pace = Pace(sample_ns, int(recording.chunks["size"][chunks].sum()) / len(rows))
    if (video := next((video for video in source.cameras.values() if not video.stills), None)) is None:
        return replace(source, pace=pace)
    keyframes = Keyframes.of(video, sample_ns if isinstance(timetable, IndexTimetable) else timetable.longest_ns(1))
    return replace(source, pace=replace(pace, gop_ns=keyframes.usual_gop_ns(Reader(recording))), keyframes=keyframes)
