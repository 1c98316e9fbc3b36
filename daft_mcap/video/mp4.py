"""An MP4 file as a source of pictures, read by byte range."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from daft_mcap.errors import Warner
from daft_mcap.limits import Limits
from daft_mcap.messages.cameras.packet import Packet
from daft_mcap.runtime import cache
from daft_mcap.storage import Buffer, File, read_joined
from daft_mcap.timeline.clusters import clusters
from daft_mcap.video.bitstream import Header, Key
from daft_mcap.video.mp4_index import Mp4Error, Mp4Index, read_index
from daft_mcap.video.track import Fault, FrameSelection, Picture, Track

_BRIDGED_BYTES = 32 << 10
"""A gap up to this, such as interleaved sound, is cheaper to read than to ask around."""


@dataclass(frozen=True)
class Mp4Video:
    """A `PictureSource` whose log times are media times. A process reads its index once for each `warner`'s call."""

    file: File
    topic: str
    warner: Warner
    limits: Limits

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def index(self) -> Mp4Index:
        key = self.warner.call, self.path
        return cache("mp4_indexes").load(key, lambda: read_index(self.file, self.limits), lambda index: index.weight)

    def track(self, start_ns: int, end_ns: int) -> Track:
        index = self.index
        return self._track(index, start_ns, end_ns, _within(index, start_ns, end_ns))

    def selections(self, samples: np.ndarray, resize: tuple[int, int] | None) -> list[FrameSelection]:
        """A one-frame selection for each sample. A cluster shares a track, which holds only the bytes that it needs."""
        index, selections = self.index, {}
        times = index.media_times[samples]
        sizes = [resize or description.size for description in index.descriptions]
        for rows in clusters(times, times):
            wanted = samples[rows]
            track = self._track(index, int(times[rows[0]]), int(times[rows[-1]]) + 1, wanted)
            order = np.argsort(track.positions)
            frames = order[np.searchsorted(track.positions, wanted, sorter=order)]
            for member, (row, kind) in enumerate(zip(rows.tolist(), index.described_by[wanted].tolist(), strict=True)):
                selections[row] = FrameSelection(track, frames[member, ...], sizes[kind])
        return [selections[row] for row in range(len(samples))]

    cuts = selections

    def _track(self, index: Mp4Index, start_ns: int, end_ns: int, wanted: np.ndarray) -> Track:
        inside = _within(index, start_ns, end_ns)
        if not len(inside):
            return Track(self, start_ns, end_ns, [])
        entries = index.entries[inside]
        first, end = int(entries[entries >= 0].min(initial=inside[0])), int(inside[-1]) + 1

        wanted = wanted[index.entries[wanted] >= 0]
        edges = np.zeros(end - first + 1, np.int64)
        np.add.at(edges, index.entries[wanted] - first, 1)
        np.add.at(edges, wanted + 1 - first, -1)
        needed = first + np.flatnonzero(np.cumsum(edges))
        payloads = dict(zip(needed.tolist(), read_samples(index, needed), strict=True))

        headers = [{key: Header(key, kind.size) for key in (Key.NO, Key.OPEN)} for kind in index.descriptions]
        columns = (column[first:end].tolist() for column in (index.media_times, index.entries, index.described_by))
        pictures = [
            Picture(
                Packet(time, position=sample),
                index.descriptions[kind].decoder,
                headers[kind][Key.OPEN if entry == sample else Key.NO],
                [payloads.get(sample, b"")],
                extradata=index.descriptions[kind].extradata,
                entry=max(entry - first, -1),
                fault=None if entry >= first else Fault.NO_KEYFRAME,
            )
            for sample, (time, entry, kind) in enumerate(zip(*columns, strict=True), first)
        ]
        return Track(self, start_ns, end_ns, pictures)


def _within(index: Mp4Index, start_ns: int, end_ns: int) -> np.ndarray:
    return np.flatnonzero((index.media_times >= start_ns) & (index.media_times < end_ns))


def read_samples(index: Mp4Index, samples: np.ndarray) -> list[Buffer]:
    """The bytes of each sample. Those that lie together are one read."""
    if not len(samples):
        return []
    starts = index.offsets[samples]
    ends = starts + index.sizes[samples]
    if starts.min() < 0 or ends.max() > index.file.size:
        raise Mp4Error("the MP4 is cut short. Fetch or encode it again.", path=index.file.path)
    return read_joined(index.file, zip(starts.tolist(), (ends - starts).tolist(), strict=True), _BRIDGED_BYTES)
