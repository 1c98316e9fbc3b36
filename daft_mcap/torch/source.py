"""What both datasets read: the samples of one call, by number."""

from __future__ import annotations

import hashlib
import json
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from daft_mcap.container import Reader, Recording
from daft_mcap.errors import McapError, format_bytes
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields.custom import CustomField
from daft_mcap.samples.fields.video import FrameEntries, Video
from daft_mcap.samples.opening import Sampling, open_sampler
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.ticks import IndexTimetable
from daft_mcap.scan.episodes import Catalog, Episode
from daft_mcap.scan.opening import overlapped
from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.index import SampleIndex, rows_digest
from daft_mcap.torch.keyframes import Keyframes
from daft_mcap.torch.painters import Painter, painter_of
from daft_mcap.torch.reel import CameraBlock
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
class SampleReader:
    """`required` are the fields that a manifest vouches for, and `starts` its samples that begin at keyframes.

    A manifest of version 1 vouches for less. `held` then has the required fields that may have gone stale, with no
    limit on their age, and `formerly` the other ways in which a state may number its samples.
    """

    arguments: Sampling
    sampler: Sampler
    catalog: Catalog
    index: SampleIndex
    include_times: bool
    max_row_bytes: int
    customs: Mapping[str, CustomValues]
    pace: Pace = field(default_factory=Pace)
    keyframes: Keyframes | None = None
    required: tuple[str, ...] = ()
    starts: np.ndarray | None = None
    held: Sampler | None = None
    formerly: tuple[SampleReader, ...] = ()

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

    @property
    def _needed(self) -> Iterable[str]:
        return self.sampler.fields if self.starts is None else self.required

    def missing(self, sample: Sample) -> list[str]:
        """The fields for want of which the sample is not given."""
        return [name for name in self._needed if sample[name] is None]

    def digest(self, version: int) -> str:
        """Equal where the same numbers mean the same samples, wherever the files lie."""
        episodes = [
            [content_key(episode.recording, version), rows_digest(rows)]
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

    def block(self, first: int, stop: int, at_keyframes: bool, skip: int = 0, cuts: np.ndarray | None = None) -> Block:
        """Consecutive samples of one episode, less the first `skip`.

        With `at_keyframes` both ends move back to one. Each end alone decides where it goes, so neighbouring blocks
        still meet, and nobody has to find every keyframe first. No end moves off or across one of the ascending `cuts`.
        """
        number = int(self.index.episodes(first))
        reader = Reader(self.catalog.episodes[number].recording)
        if at_keyframes:
            first, stop = (self._at_keyframe(number, bound, reader, cuts) for bound in (first, stop))
        return self.read(number, np.arange(first + skip, stop), reader)

    def read(self, number: int, samples: np.ndarray, reader: Reader | None = None) -> Block:
        """Ascending samples of one episode. No picture is decoded yet."""
        episode, parts = self.catalog.episodes[number], []
        if len(samples):
            times, reader = self.index.times(number, samples), reader or Reader(episode.recording)
            for part in self.clusters(times):
                if part.start:
                    reader.keep_only(int(times[part.start]), episode.end_ns)
                parts.append(_Cluster(self, episode, times[part], reader))
        return Block(parts, samples)

    def matched(self, number: int, samples: np.ndarray) -> np.ndarray:
        """Those of an episode's ascending samples that have a message for each needed field. Nothing is decoded."""
        episode, times = self.catalog.episodes[number], self.index.times(number, samples)
        names = [name for name in self._needed if self.held is None or name not in self.held.fields]
        reader, kept = Reader(episode.recording), np.ones(len(samples), bool)
        for part in self.clusters(times):
            for entries in self.sampler.resolve(episode, times[part], reader, names).values():
                kept[part] &= entries.present
        return samples[kept]

    def check_size(self, sizes: Mapping[str, int], path: str | None) -> None:
        if (size := sum(sizes.values())) > self.max_row_bytes:
            raise McapError(
                f"a sample of {', '.join(sizes)} would take {format_bytes(size)}, over max_row_bytes "
                f"({format_bytes(self.max_row_bytes)}). Pass resize=, a lower rate_hz, fewer offsets or a shorter "
                "window, or raise the limit.",
                path=path,
            )

    def _at_keyframe(self, number: int, bound: int, reader: Reader, cuts: np.ndarray | None) -> int:
        floor = -1 if cuts is None else int(cuts[np.searchsorted(cuts, bound, "right") - 1])
        if self.keyframes is None or bound == floor or bound in self.index.bounds[number : number + 2]:
            return bound
        time = self.keyframes.latest(reader, int(self.index.times(number, np.array([bound]))[0]))
        return bound if time is None else max(self.index.first_from(number, time), floor)


class Block:
    """Samples that are read, and come out decoded one at a time."""

    def __init__(self, parts: list[_Cluster], numbers: np.ndarray) -> None:
        self._parts, self._numbers = deque(parts), numbers
        self.size = self.left = len(numbers)

    @property
    def next_number(self) -> int:
        return int(self._numbers[-self.left])

    def take(self, painters: Mapping[str, Painter]) -> Sample:
        sample = self._parts[0].take(painters)
        self.left -= 1
        if self._parts[0].row == len(self._parts[0].times):
            self._parts.popleft()
        return sample

    def drain(self, painters: Mapping[str, Painter]) -> Iterator[Sample]:
        return (self.take(painters) for _ in range(self.left))


class _Cluster:
    def __init__(self, source: SampleReader, episode: Episode, times: np.ndarray, reader: Reader) -> None:
        self._source, self._path, self.times, self.row = source, episode.recording.path, times.tolist(), 0
        cameras, table = source.cameras, source.catalog.columns
        self._columns = {} if table is None else table.slice(episode.row, 1).to_pylist()[0]
        found = source.sampler.resolve(episode, times, reader)
        shots = {name: entries for name, entries in found.items() if isinstance(entries, FrameEntries)}
        sizes = {name: one.mask[0].size * cameras[name].frame_bytes(one.size) for name, one in shots.items()}
        source.check_size(_known_sizes(source.sampler) | sizes, self._path)
        self._fields: dict[str, Entries | CameraBlock] = {
            **found,
            **{n: CameraBlock(cameras[n], one) for n, one in shots.items()},
        }
        self._held: dict[str, Entries] = {}
        if source.held is not None and (stale := [n for n in source.held.fields if not found[n].present.all()]):
            self._held = source.held.resolve(episode, times, reader, stale)
            episode.recording.settings.warner.warn(
                "The sample manifest",
                "stale",
                f"it has samples of {self._path} at which the field {stale[0]!r} has no value now, as where its topic "
                "has died. They hold its last value, with a false mask. Build the manifest again to leave them out.",
            )

    def take(self, painters: Mapping[str, Painter]) -> Sample:
        source, row, time = self._source, self.row, self.times[self.row]
        self.row += 1
        sample: Sample = {"path": self._path, "time": time}
        if source.sampler.timetable.window is not None:
            sample |= {"window_start": time, "window_end": time + source.sampler.timetable.length_ns}
        for name, held in self._fields.items():
            if isinstance(held, CameraBlock):
                value, mask, times = held.take(row, painters[name])
            else:
                value, mask, times = held.value(row), held.mask[row], held.times[row]
                if value is None and name in self._held:
                    value, times = self._held[name].value(row), self._held[name].times[row]
                if value is not None:
                    value = source.customs[name](value, mask.ndim) if name in source.customs else tensor(value)
            if value is None and name in source.required and source.held is None:
                raise McapError(
                    f"the field {name!r} no longer decodes at time {time}, though the sample manifest "
                    "requires it there. Restore the recording, or build the manifest again.",
                    path=self._path,
                )
            sample[name], sample[f"mask:{name}"] = value, tensor(mask)
            if source.include_times:
                sample[f"time:{name}"] = None if value is None else tensor(times)
        return sample | self._columns


def open_source(arguments: Sampling, catalog: Catalog, include_times: bool, max_row_bytes: int) -> SampleReader:
    fields = arguments.fields
    prefixes = ("", "mask:", "time:") if include_times else ("", "mask:")
    own = ["time", *(("window_start", "window_end") if arguments.window else ())]
    catalog = catalog.beside(own)
    catalog.row_columns(dict.fromkeys([*own, *(prefix + name for name in fields for prefix in prefixes)]))
    customs = {name: CustomValues.of(name, one.dtype) for name, one in fields.items() if isinstance(one, CustomField)}
    sampler = open_sampler(arguments, catalog)
    source = SampleReader(arguments, sampler, catalog, SampleIndex([]), include_times, max_row_bytes, customs)
    source.check_size(_known_sizes(sampler), None)
    for name, video in source.cameras.items():
        if video.field.output_format == "yuv420p" and (video.dtype != "uint8" or video.framing.channels):
            kind = (
                f"{video.framing.channels}-channel {video.dtype}" if video.framing.channels else f"{video.dtype} depth"
            )
            raise ValueError(f'The field {name!r} is {kind}, which has no "yuv420p". Leave it out there.')
    return with_episodes(source, catalog.episodes)


def with_episodes(source: SampleReader, episodes: list[Episode]) -> SampleReader:
    """With every tick of these episodes as a sample."""
    index = SampleIndex(overlapped(source.sampler.rows, episodes, remote=False))
    source = replace(source, catalog=replace(source.catalog, episodes=episodes), index=index)
    return _with_pace(source) if len(index) else source


def content_key(recording: Recording, version: int) -> str:
    """What a manifest or a state of some version knows a recording by."""
    return (recording.digest if version == 1 else recording.fingerprint).hex()


def _known_sizes(sampler: Sampler) -> dict[str, int]:
    """The bytes of each field in a sample, where the first recording shows them."""
    return {
        name: math.prod((*sampler.axes(name), *bound.shape)) * np.dtype(bound.dtype).itemsize
        for name, bound in sampler.fields.items()
        if bound.shape is not None
    }


def _with_pace(source: SampleReader) -> SampleReader:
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
