"""What both datasets read: the samples of one call, by number."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from daft_mcap.container import Recording
from daft_mcap.samples.fields import shifts_ns
from daft_mcap.samples.fields.video import Video
from daft_mcap.samples.findings import Findings
from daft_mcap.samples.keyframes import Keyframes
from daft_mcap.samples.opening import Sampling
from daft_mcap.samples.packed import PackedList
from daft_mcap.samples.sampler import Sampler, check_sample_bytes
from daft_mcap.samples.ticks import RowTimes
from daft_mcap.scan.episodes import Catalog
from daft_mcap.storage import Buffer
from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.caching import DatasetCache
from daft_mcap.torch.index import SampleIndex, rows_digest, rows_from_bytes, rows_to_bytes
from daft_mcap.torch.reuse import ReusedReads
from daft_mcap.torch.sharding.layout import SampleProfile
from daft_mcap.video.cache import FrameCache

Sample = dict[str, Any]

_LONGEST_READ_NS = 30 * SECOND
# A decoder holds its reference pictures, the one at hand, and tables that grow with them.
_DECODER_BYTES, _DECODER_BYTES_PER_PIXEL = 1 << 20, 10
_UNKNOWN_PIXELS = 1280 * 720


@dataclass(frozen=True, eq=False)
class DatasetSource:
    arguments: Sampling
    sampler: Sampler
    catalog: Catalog
    index: SampleIndex
    include_times: bool
    max_row_bytes: int
    converters: Mapping[str, Callable[[Any], Any]]
    required: tuple[str, ...]
    """The fields without which a sample is not given: all, or those that a manifest vouches for."""
    profile: SampleProfile = field(default_factory=SampleProfile)
    keyframes: Keyframes | None = None
    block_starts: np.ndarray | None = None
    """On a manifest, the samples that begin at keyframes."""
    held: Sampler | None = None
    """On a manifest of version 1, the required fields that may have gone stale, with no limit on their age."""
    other_numberings: tuple[DatasetSource, ...] = ()
    """On a manifest of version 1, the other ways in which a state may number the samples."""
    frame_cache: FrameCache | None = None
    remote: bool = False
    """Whether reading any of the recordings crosses a network."""

    def __getstate__(self) -> dict[str, Any]:
        # Spawned workers map these two, as forked ones share them.
        own = {"catalog": replace(self.catalog, columns=None), "block_starts": None, "_mapped": self._mapped}
        return vars(self) | own

    def __setstate__(self, state: dict[str, Any]) -> None:
        columns, starts = (next(iter(packed), None) for packed in state["_mapped"])
        vars(self).update(state, catalog=replace(state["catalog"], columns=columns), block_starts=starts)

    @cached_property
    def _mapped(self) -> tuple[PackedList[pa.Table], PackedList[RowTimes]]:
        columns, starts = self.catalog.columns, self.block_starts
        return (
            PackedList([] if columns is None else [columns], _table_bytes, _table_in),
            PackedList([] if starts is None else [starts], rows_to_bytes, rows_from_bytes),
        )

    @cached_property
    def cache(self) -> DatasetCache | None:
        """A copy of the source may number other samples, so each has its own."""
        if self.frame_cache is None:
            return None
        return DatasetCache(self.sampler, self.catalog.episodes, self.index, self.profile, self.frame_cache)

    @cached_property
    def reuse(self) -> ReusedReads:
        return ReusedReads(self.sampler, self.catalog.episodes, self.index, self.profile, self.frame_cache is None)

    @property
    def on_manifest(self) -> bool:
        return self.block_starts is not None

    @property
    def gap_ns(self) -> int:
        """Samples further apart than this have no work in common."""
        return max(self.profile.gop_ns, SECOND) + self.sampler.timetable.length_ns

    def missing(self, sample: Sample) -> list[str]:
        return [name for name in self.required if sample[name] is None]

    def digest(self, version: int) -> str:
        """Equal where the same numbers mean the same samples, wherever the files lie."""
        episodes = [
            [content_key(episode.recording, version), rows_digest(rows)]
            for episode, rows in zip(self.catalog.episodes, self.index.rows, strict=True)
        ]
        digest = hashlib.sha256(json.dumps(episodes).encode())
        for numbers in self.index.selection():
            digest.update(numbers)
        if self.block_starts is not None:
            digest.update(self.block_starts.astype("<i8").tobytes())
        return digest.hexdigest()[:16]

    def clusters(self, times: np.ndarray) -> list[slice]:
        """The parts of an episode's ascending times that are worth reading, and decoding, in one pass each."""
        if len(times) < 2:
            return [slice(0, 1)] * len(times)
        apart = (np.diff(times) > self.gap_ns) | (np.diff((times - times[:1]) // _LONGEST_READ_NS) > 0)
        bounds = [0, *(np.flatnonzero(apart) + 1).tolist(), len(times)]
        return list(map(slice, bounds, bounds[1:]))

    def check_size(self, decoded_bytes: Mapping[str, int], path: str | None) -> None:
        """`decoded_bytes` are those of the cameras, where an episode shows them. Other sizes are the first's."""
        check_sample_bytes("a sample", {**self.sampler.known_bytes, **decoded_bytes}, self.max_row_bytes, path)

    def decoder_bytes(self, findings: Findings) -> int:
        """Of one open block, with the pictures that a window of history keeps."""
        recording, total = self.catalog.episodes[int(self.index.episodes(0))].recording, 0
        interval = self.profile.interval_ns
        for name, video in self.sampler.cameras.items():
            height, width = _own_size(video, recording, findings)
            offsets = shifts_ns(video.field, lambda ticks: ticks * interval)
            kept = max(math.prod(self.sampler.axes(name)), (max(offsets) - min(offsets)) // interval + 1)
            total += _DECODER_BYTES + _DECODER_BYTES_PER_PIXEL * (height * width or _UNKNOWN_PIXELS)
            total += (kept - 1) * video.frame_bytes(video.framing.resize or (height, width))
        return total


def _own_size(video: Video, recording: Recording, findings: Findings) -> tuple[int, int]:
    question = ["own size", video.camera(recording).topic]
    return findings.of([recording], question, tuple[int, int], lambda first: video.own_size(first[0]))


def content_key(recording: Recording, version: int) -> str:
    """What a manifest or a state of some version knows a recording by."""
    return (recording.digest if version == 1 else recording.fingerprint).hex()


def _table_bytes(table: pa.Table) -> Buffer:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return memoryview(sink.getvalue())


def _table_in(data: Buffer) -> pa.Table:
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()
