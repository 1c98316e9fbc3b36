"""Lets one pass through a GOP serve the coming samples of all of a loader's workers, under `SampleShuffle`.

Each worker has a ring in the scratch file: the numbers of its next samples, and for each a slot per camera. Whoever
decodes past a listed sample's frames leaves them in its slot. A slot has a tag and a checksum, so none needs a lock.
"""

from __future__ import annotations

import math
import pickle
import struct
import threading
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, chain, islice, repeat
from typing import Any, NamedTuple, cast

import numpy as np
from cachetools import LRUCache
from zlib_ng.zlib_ng import crc32

from daft_mcap.container import Reader
from daft_mcap.errors import McapError
from daft_mcap.runtime import buffers
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields.video import DeferredEntries, FrameEntries, TrainingRow, Video
from daft_mcap.scan.ids import mark_incomplete
from daft_mcap.storage import Buffer
from daft_mcap.torch.scratch import tag_of
from daft_mcap.torch.scratch_reader import DatasetScratch
from daft_mcap.torch.sharding.layout import SampleProfile
from daft_mcap.torch.sharding.partition import WorkerRank
from daft_mcap.torch.source import DatasetSource
from daft_mcap.video.cache.packing import Packing
from daft_mcap.video.cache.store import PADDING
from daft_mcap.video.convert import chroma_size
from daft_mcap.video.reader import TrackFrames, frame_uses, picture_rows

_RING_BYTES = 256 << 20
_RINGS_SHARE = 1 / 2
"""Of the scratch file, for all datasets together. One dataset takes at most half of that."""
_LEAST_CHANCE = 1 / 50
"""That some listed sample shares a given one's GOP. Below it, a ring only takes room."""
_FEWEST_SLOTS, _MOST_SLOTS = 32, 4096
_LEAST_REACH = 128
_FIRST_BATCH = 32
_SLOT_HEAD = struct.Struct("<16sQI36x")
"""The tag, and the length and CRC of the rest. Its size keeps the pixels aligned."""
_ALIGNMENT = 64
_SPARE_BYTES, _SPARE_ENTRY_BYTES = 1024, 256


class _ComingSample(NamedTuple):
    number: int
    slots: int
    """The offset of the first of its slots."""
    distance: int
    """How many samples its worker takes before it."""


@dataclass
class _DecodedRow:
    """One sample's pictures of one camera, as a cache packs them, by their number in `frames`."""

    frames: np.ndarray
    times: np.ndarray
    size: tuple[int, int]
    packing: Packing
    packed: dict[int, np.ndarray]
    kept: dict[int, Any] = field(default_factory=dict)

    def read(self, frames: Collection[int]) -> dict[int, Any]:
        return {frame: self.packing.unpack(self.packed[frame]) for frame in frames if frame in self.packed}

    def rows(self) -> Iterator[TrainingRow]:
        return picture_rows(self, self.frames, self.times, self.size, self.packing.yuv420)

    def to_parts(self) -> list[Buffer]:
        lengths = {frame: len(entry) for frame, entry in self.packed.items()}
        head = pickle.dumps((self.frames, self.times, self.size, lengths))
        parts: list[Buffer] = [len(head).to_bytes(8, "little") + head, *(entry.data for entry in self.packed.values())]
        return [own for part in parts for own in (part, bytes(-len(part) % _ALIGNMENT)) if len(own)]

    @staticmethod
    def from_bytes(data: np.ndarray, packing: Packing) -> _DecodedRow:
        at, packed = 8 + int.from_bytes(data[:8].data, "little"), {}
        frames, times, size, lengths = pickle.loads(data[8:at].data)
        for frame, length in lengths.items():
            at += -at % _ALIGNMENT
            packed[frame], at = data[at : at + length], at + length
        return _DecodedRow(frames, times, size, packing, packed)


def _slot_bytes(video: Video, entries: int) -> int:
    """For pictures like those of the first recording. A sample that does not fit is decoded in its own turn."""
    size = cast(tuple[int, int], (video.shape or (0, 0))[:2])
    as_planes = video.field.output_format == "yuv420p" or (video.framing.resize is None and video.dtype == "uint8")
    picture = math.prod(size) + 2 * math.prod(chroma_size(size)) if as_planes else video.frame_bytes(size)
    return _SPARE_BYTES + entries * (picture + _SPARE_ENTRY_BYTES)


class _GopGuesses:
    """Where a sample's GOP lies, from a keyframe seen earlier. A guess only spares parsing the GOPs on either side."""

    def __init__(self, profile: SampleProfile) -> None:
        self._gop_ns, self._slack_ns = max(profile.gop_ns, 1), profile.interval_ns // 2
        self._keyframes: LRUCache[Hashable, int] = LRUCache(_MOST_SLOTS)
        self._lock, self._right, self._wrong = threading.Lock(), 0, 0

    def span(self, stream: Hashable, time_ns: int) -> tuple[int, int]:
        with self._lock:
            if (start := self._start(stream, time_ns)) is None or 8 * self._wrong > self._right:
                return time_ns - self._gop_ns, time_ns + self._gop_ns
            return start, start + self._gop_ns

    def learn(self, stream: Hashable, time_ns: int, entries: FrameEntries) -> None:
        """From the one row at that time."""
        if (frame := int(entries.frames.max())) < 0:
            return
        track = entries.track
        seen = time_ns - int(track.times[frame]) + track.pictures[track.picture(frame).entry].packet.log_time
        with self._lock:
            if (start := self._start(stream, time_ns)) is not None:
                is_right = abs(start - seen) <= 4 * self._slack_ns
                self._right, self._wrong = self._right + is_right, self._wrong + (not is_right)
            self._keyframes[stream] = seen - self._slack_ns

    def _start(self, stream: Hashable, time_ns: int) -> int | None:
        known = self._keyframes.get(stream)
        return None if known is None else time_ns - (time_ns - known) % self._gop_ns


class LookAhead:
    """Of one worker in one epoch. `order` has the numbers of the samples that it is yet to take."""

    def __init__(self, source: DatasetSource, kept: DatasetScratch, worker: WorkerRank, order: Iterator[int]) -> None:
        self._source, self._scratch, self._token, self._worker = source, kept.file, kept.token, worker
        cameras = {name: video for name, video in source.sampler.cameras.items() if not video.stills and video.shape}
        sizes = {name: _slot_bytes(video, math.prod(source.sampler.axes(name))) for name, video in cameras.items()}
        self._sizes, self._offsets = sizes, dict(zip(sizes, accumulate(sizes.values(), initial=0), strict=False))
        self._stride = sum(sizes.values())
        room = min(_RING_BYTES, int(_RINGS_SHARE / 2 * kept.file.most_bytes) // worker.num_workers)
        self._length = min(room // max(self._stride, 1), _MOST_SLOTS, len(source.index))
        self._list_bytes = 8 * (1 + self._length)
        self._order, self._rings, self._taken = chain(order, repeat(-1)), dict[int, int](), 0
        self._numbers: list[int] = []
        self._gops = _GopGuesses(source.profile)
        self._gop_samples = source.profile.gop_ns // source.profile.interval_ns + 2

    def open(self) -> bool:
        """False where it would gain nothing, or finds no room."""
        listed = self._length * self._worker.num_workers
        chance = listed * self._gop_samples / len(self._source.index)
        if not self._stride or self._length < _FEWEST_SLOTS or chance < _LEAST_CHANCE:
            return False
        tag, size = self._ring_tag(self._worker.id), self._list_bytes + self._length * self._stride
        if (ring := self._scratch.find(tag) or self._scratch.put(tag, [], _RINGS_SHARE, size)) is None:
            return False
        self._rings[self._worker.id] = ring.offset
        self._numbers = list(islice(self._order, self._length))
        return self._scratch.write(ring.offset, [(np.array([-1, *self._numbers], np.int64) + 1).tobytes()])

    def advance(self) -> None:
        """The next sample has been taken, so its slots go to one that is a whole ring later."""
        ring, place = self._rings[self._worker.id], self._taken % self._length
        self._numbers[place], self._taken = next(self._order), self._taken + 1
        # A ring that nobody has written is zeros, so the numbers count from 1.
        self._scratch.write(ring + 8 * (1 + place), [struct.pack("q", self._numbers[place] + 1)])
        self._scratch.write(ring, [struct.pack("q", self._taken)])

    def resolve(
        self, episode: int, samples: np.ndarray, times: np.ndarray, reader: Reader
    ) -> tuple[dict[str, Entries], list[str]]:
        """As `resolve_samples`, for one of the coming samples."""
        fields = self._source.sampler.fields
        others = [name for name in fields if name not in self._sizes]
        found, ids = self._source.reuse.resolve(episode, samples, times, reader, others)
        for name in self._sizes:
            found[name] = self._pictures(episode, int(samples[0]), int(times[0]), name, reader)
            if (damaged := found[name].damaged) is not None:
                mark_incomplete(ids, damaged)
        return {name: found[name] for name in fields}, ids

    def _pictures(self, episode: int, number: int, time_ns: int, name: str, reader: Reader) -> Entries:
        """It may run on a thread that reads ahead, so nothing is decoded yet."""
        source, video = self._source, self._source.sampler.cameras[name]
        if (row := self._own_row(number, name)) is not None:
            size = row.frames.size * video.frame_bytes(row.size)
            return DeferredEntries(row.frames, row.frames >= 0, row.times, np.ones(1, bool), size, row.rows)

        def resolved(numbers: list[int]) -> FrameEntries:
            times = source.index.times(episode, np.array(numbers))
            return cast(FrameEntries, source.sampler.resolve(owner, times, reader, [name])[name])

        owner, entries = source.catalog.episodes[episode], None
        numbers = self._near(episode, number, name, *self._gops.span((episode, name), time_ns))
        # What is wrong with another sample is no error of this one.
        with suppress(McapError):
            entries = resolved(numbers) if len(numbers) > 1 else None
        if entries is None or entries.damaged is not None:
            numbers, entries = [number], resolved([number])
        own = entries[(at := numbers.index(number)) : at + 1]
        self._gops.learn((episode, name), time_ns, own)
        rows = partial(self._rows, name, entries, numbers, at)
        return DeferredEntries(
            own.values, own.mask, own.times, own.present, own.decoded_bytes, rows, damaged=own.damaged
        )

    def _near(self, episode: int, number: int, name: str, start_ns: int, end_ns: int) -> list[int]:
        """It and the coming samples of its episode in a span around it that its pass may serve, ascending."""
        index, gop = self._source.index, self._gop_samples
        first, stop = index.bounds[episode : episode + 2].tolist()
        coming = self._coming(max(number - gop, first), min(number + gop, stop))
        if not (others := [one for one in coming if one.number != number and not self._is_left(one, name)]):
            return [number]
        times = index.times(episode, np.array([one.number for one in others])).tolist()
        others = [one for one, time in zip(others, times, strict=True) if start_ns <= time < end_ns]
        last = max([number, *(one.number for one in others if self._is_within_reach(one))])
        return sorted({number, *(one.number for one in others if one.number < last), last})

    def _rows(self, name: str, entries: FrameEntries, numbers: list[int], at: int) -> Iterator[TrainingRow]:
        """The one row `at`, as it is taken. Another worker may have decoded it since it was read."""
        if (row := self._own_row(numbers[at], name)) is not None:
            yield from row.rows()
        elif not (served := self._served(name, entries, numbers, at)):
            yield from entries[at : at + 1].training_rows()
        else:
            frames, video, packing = entries.frames, entries.video, self._packing(name)
            uses = frame_uses(frames[[at, *served]])
            decoding = TrackFrames(entries.track, uses, entries.size, video.framing, video.dtype, packing.pack)
            for place in sorted([at, *served]):
                packed = decoding.read(set(frames[place].ravel().tolist()))
                one = _DecodedRow(frames[[place]], entries.times[[place]], entries.size, packing, packed)
                if place == at:
                    row = one
                elif packed:
                    self._leave(served[place], name, one)
            assert row is not None
            yield from entries.with_default(row.rows())

    def _served(self, name: str, entries: FrameEntries, numbers: list[int], at: int) -> dict[int, _ComingSample]:
        """By row, the other samples that a pass for this one is to decode."""
        track, frames = entries.track, entries.frames.reshape(len(entries), -1)
        # A picture of another size or type may be an error, which must come with its own sample.
        if len(numbers) == 1 or len({(one.header.size, one.header.dtype) for one in track.pictures if one.header}) > 1:
            return {}
        pictures = [track.indexes[own[own >= 0]].tolist() for own in frames]
        keyframes = [{track.pictures[index].entry for index in own} for own in pictures]
        rows = {number: row for row, number in enumerate(numbers) if row != at and pictures[row]}
        sharing = {
            rows[one.number]: one
            for one in self._coming(numbers[0], numbers[-1] + 1)
            if one.number in rows and keyframes[rows[one.number]] <= keyframes[at] and not self._is_left(one, name)
        }
        near = [row for row, one in sharing.items() if self._is_within_reach(one)]
        last = max((index for row in [at, *near] for index in pictures[row]), default=-1)
        return {row: one for row, one in sharing.items() if max(pictures[row]) <= last}

    def _is_within_reach(self, sample: _ComingSample) -> bool:
        """Whether a pass goes further for its sake. The first batch waits for no frame but its own."""
        return sample.distance < (self._reach if self._taken >= _FIRST_BATCH else _FIRST_BATCH - self._taken)

    @property
    def _reach(self) -> int:
        """A long run gains from work for far samples, and a short one would never come to them."""
        return max(_LEAST_REACH, self._taken // 2)

    def _coming(self, first: int, stop: int) -> Iterator[_ComingSample]:
        """Of all workers, those in a range of numbers that are near enough to be kept where a pass goes by them."""
        for worker in range(self._worker.num_workers):
            if worker not in self._rings:
                if (found := self._scratch.find(self._ring_tag(worker))) is None:
                    continue
                self._rings[worker] = found.offset
            listed = self._scratch.read(ring := self._rings[worker], self._list_bytes).view(np.int64)
            for place in np.flatnonzero((listed[1:] > first) & (listed[1:] <= stop)).tolist():
                if (distance := (place - int(listed[0])) % self._length) < 2 * self._reach:
                    slots = ring + self._list_bytes + place * self._stride
                    yield _ComingSample(int(listed[1 + place]) - 1, slots, distance)

    def _own_row(self, number: int, name: str) -> _DecodedRow | None:
        if number not in self._numbers:
            return None
        slots = self._rings[self._worker.id] + self._list_bytes + self._numbers.index(number) * self._stride
        slot = slots + self._offsets[name]
        tag, length, crc = _SLOT_HEAD.unpack(self._scratch.read(slot, _SLOT_HEAD.size).data)
        if tag != self._slot_tag(number, name) or length > self._sizes[name] - _SLOT_HEAD.size:
            return None
        data = self._scratch.read_into(slot + _SLOT_HEAD.size, buffers.empty((length + PADDING,), "uint8")[:length])
        return _DecodedRow.from_bytes(data, self._packing(name)) if crc32(data.data, crc32(tag)) == crc else None

    def _is_left(self, sample: _ComingSample, name: str) -> bool:
        tag = self._slot_tag(sample.number, name)
        return self._scratch.read(sample.slots + self._offsets[name], len(tag)).tobytes() == tag

    def _leave(self, sample: _ComingSample, name: str, row: _DecodedRow) -> None:
        parts, slot, tag = row.to_parts(), sample.slots + self._offsets[name], self._slot_tag(sample.number, name)
        length, crc = sum(map(len, parts)), crc32(tag)
        for part in parts:
            crc = crc32(part, crc)
        room = min(self._sizes[name], self._scratch.disk_left())
        if _SLOT_HEAD.size + length <= room and self._scratch.write(slot + _SLOT_HEAD.size, parts):
            self._scratch.write(slot, [_SLOT_HEAD.pack(tag, length, crc)])

    def _packing(self, name: str) -> Packing:
        video = self._source.sampler.cameras[name]
        return Packing(video.dtype, video.framing.channels, video.field.output_format == "yuv420p", None)

    def _ring_tag(self, worker: int) -> bytes:
        return tag_of(self._token, "ring", replace(self._worker, id=worker))

    def _slot_tag(self, number: int, name: str) -> bytes:
        return tag_of(self._token, "slot", number, name)
