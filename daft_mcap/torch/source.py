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

from daft_mcap.container import Reader, Recording
from daft_mcap.runtime import overlapped
from daft_mcap.samples.fields import shifts_ns
from daft_mcap.samples.keyframes import Keyframes
from daft_mcap.samples.opening import Sampling, open_sampler
from daft_mcap.samples.sampler import Sampler, check_sample_bytes
from daft_mcap.scan.episodes import Catalog, Episode
from daft_mcap.timeline.spans import touched
from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.caching import DatasetCache
from daft_mcap.torch.index import SampleIndex, rows_digest
from daft_mcap.torch.reuse import ReusedReads
from daft_mcap.torch.sharding.layout import SampleProfile
from daft_mcap.torch.values import converter
from daft_mcap.video.cache import FrameCache

Sample = dict[str, Any]

_LONGEST_READ_NS = 30 * SECOND
_TYPICAL_OF = 256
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
    def remote(self) -> bool:
        return any(episode.recording.remote for episode in self.catalog.episodes)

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
        for numbers in self.index.selection() + ([] if self.block_starts is None else [self.block_starts]):
            digest.update(numbers.astype("<i8").tobytes())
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

    def decoder_bytes(self) -> int:
        """Of one open block, with the pictures that a window of history keeps."""
        recording, total = self.catalog.episodes[int(self.index.episodes(0))].recording, 0
        interval = self.profile.interval_ns
        for name, video in self.sampler.cameras.items():
            height, width = video.own_size(recording)
            offsets = shifts_ns(video.field, lambda ticks: ticks * interval)
            kept = max(math.prod(self.sampler.axes(name)), (max(offsets) - min(offsets)) // interval + 1)
            total += _DECODER_BYTES + _DECODER_BYTES_PER_PIXEL * (height * width or _UNKNOWN_PIXELS)
            total += (kept - 1) * video.frame_bytes(video.framing.resize or (height, width))
        return total


def open_source(arguments: Sampling, catalog: Catalog, include_times: bool, max_row_bytes: int) -> DatasetSource:
    fields = arguments.fields
    prefixes = ("", "mask:", "time:") if include_times else ("", "mask:")
    own = ["time", "row_id", *(("window_start", "window_end") if arguments.window else ())]
    catalog = catalog.beside(own)
    sampler = open_sampler(arguments, catalog)
    extras = [f"{prefix}:{name}" for name, bound in sampler.fields.items() for prefix in bound.extras]
    catalog.row_columns(dict.fromkeys([*own, *(prefix + name for name in fields for prefix in prefixes), *extras]))
    converters = {name: converter(name, bound, len(sampler.axes(name))) for name, bound in sampler.fields.items()}
    source = DatasetSource(
        arguments, sampler, catalog, SampleIndex([]), include_times, max_row_bytes, converters, tuple(fields)
    )
    source.check_size({}, None)
    for name, video in sampler.cameras.items():
        video.check_output_format(name)
    return with_episodes(source, catalog.episodes)


def with_episodes(source: DatasetSource, episodes: list[Episode]) -> DatasetSource:
    """With every tick of these episodes as a sample."""
    index = SampleIndex(overlapped(source.sampler.rows, episodes, remote=False))
    source = replace(source, catalog=replace(source.catalog, episodes=episodes), index=index)
    return _with_profile(source) if len(index) else source


def content_key(recording: Recording, version: int) -> str:
    """What a manifest or a state of some version knows a recording by."""
    return (recording.digest if version == 1 else recording.fingerprint).hex()


def _with_profile(source: DatasetSource) -> DatasetSource:
    number, timetable = int(source.index.episodes(0)), source.sampler.timetable
    episode, rows = source.catalog.episodes[number], source.index.rows[number]
    recording, steps = episode.recording, np.diff(rows[:_TYPICAL_OF])
    interval = max(int(np.median(steps)), 1) if len(steps) else SECOND
    ids = recording.channel_ids(source.sampler.topics)
    chunks = recording.chunks[recording.chunks_with(ids, episode.start_ns, episode.end_ns)]
    chunks = chunks[touched(episode.tick_spans, chunks["start"], chunks["last"])]
    keyframes, gop_ns = None, 0
    if video := next((video for video in source.sampler.cameras.values() if not video.stills), None):
        keyframes = Keyframes.of(video, timetable.longest_ns(1) if source.arguments.index is None else interval)
        gop_ns = keyframes.usual_gop_ns(Reader(recording)) or SECOND
    profile = SampleProfile(interval, int(chunks["size"].sum()) / len(rows), gop_ns)
    return replace(source, profile=profile, keyframes=keyframes)
