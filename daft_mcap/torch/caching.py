"""Resolves a dataset's samples through its `FrameCache`: numbers from pages, and pictures from stored frames."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from uuid import uuid4

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.runtime import cache
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields import shifts_ns
from daft_mcap.samples.fields.video import DeferredEntries, FrameEntries, TrainingRow, Video
from daft_mcap.samples.sampler import Sampler
from daft_mcap.scan.episodes import Episode
from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.index import SampleIndex
from daft_mcap.torch.page_format import KeyedFrames
from daft_mcap.torch.pages import SamplePages, SampleSet, pageable
from daft_mcap.torch.sharding.layout import SampleProfile
from daft_mcap.video.cache import FrameCache
from daft_mcap.video.cache.frames import CachedFrames, CameraFrames
from daft_mcap.video.cache.store import EntryStore, Group, Key
from daft_mcap.video.reader import picture_rows
from daft_mcap.video.track import frame_keys

_JITTER_NS = SECOND // 4
_CAMERA_WEIGHT = 64
"""Among a stream's properties, since it holds its recording."""


def _keyed(entries: FrameEntries) -> KeyedFrames:
    keys = np.r_[frame_keys(entries.track), [[0, 0]]][entries.frames]
    return KeyedFrames(keys, entries.mask, entries.times, entries.present, entries.size, damaged=entries.damaged)


class _CachedPages(SamplePages):
    """With `KeyedFrames` for cameras."""

    def __init__(self, samples: SampleSet, store: EntryStore) -> None:
        sampler, episodes = samples.sampler, samples.episodes
        super().__init__(samples, pageable(sampler))
        # An identity is kept stable for row ids, so it leaves out some of what changes values: whether staleness has
        # no limit or follows the cadence, and the shapes and names that come from the call's first recording.
        described = [
            (one.field, one.dtype, one.shape, one.names) for one in map(sampler.fields.__getitem__, self._names)
        ]
        options = self._names, described, sampler.clock, sampler.timetable.axes, self._bits
        digest = hashlib.sha256(repr(options).encode()).hexdigest()
        self.store = store
        self.group_names = np.array([self._group_name(number, digest) for number in range(len(episodes))], "S")

    def _group_name(self, number: int, options: str) -> str:
        episode = self._episodes[number]
        span = [episode.start_time, episode.end_time, episode.start_ns, episode.end_ns, episode.recording.name]
        covered = [self._sampler.identity_in(episode), options, span, self._index.digest(number)]
        return Group.of(episode.recording, "numbers", covered).name

    def frame_times(self, episode: int, name: str, start_ns: int, end_ns: int) -> np.ndarray:
        """The log times of the frames that the samples in a span show."""
        samples = np.arange(*(self._index.first_from(episode, time) for time in (start_ns, end_ns)))
        if not len(samples):
            return samples
        entries = self._paged(episode, samples, self._index.times(episode, samples))[0].get(name)
        if entries is None:
            entries = self._resolve(episode, samples, Reader(self._episodes[episode].recording), [name])[0][name]
        times: np.ndarray = entries.values[entries.mask][:, 0]
        return times

    def _group(self, episode: int) -> Group:
        return Group(self.group_names[episode].decode(), self._episodes[episode].recording.path, "numbers")

    def _owner(self, episode: int) -> Hashable:
        return self.store.space.root, self.group_names[episode]

    def _get(self, episode: int, number: int) -> np.ndarray | None:
        return self.store.get(self._group(episode), (0, number))

    def _listed(self, episode: int, numbers: list[int]) -> Collection[int]:
        return {number for _, number in self.store.find(self._group(episode), [(0, number) for number in numbers])}

    def _put(self, episode: int, number: int, data: np.ndarray) -> None:
        self.store.put(self._group(episode), (0, number), data)

    def _is_full(self) -> bool:
        return self.store.space.is_full

    def _filling(self, episode: int, first: int) -> AbstractContextManager[object]:
        return self.store.filling("pages", self._group(episode), first)

    def _resolve(
        self, episode: int, samples: np.ndarray, reader: Reader, names: list[str]
    ) -> tuple[dict[str, Entries], list[str]]:
        found, ids = super()._resolve(episode, samples, reader, names)
        return found | {name: _keyed(entries) for name, entries in self._sampler.frames(found).items()}, ids


class DatasetCache:
    """It holds no object for each episode, but only the names of their groups."""

    def __init__(
        self,
        sampler: Sampler,
        episodes: Sequence[Episode],
        index: SampleIndex,
        profile: SampleProfile,
        frame_cache: FrameCache,
    ) -> None:
        frame_cache.open()
        self._sampler, self._videos, self._episodes, self._frame_cache = sampler, sampler.cameras, episodes, frame_cache
        self._pages = _CachedPages(SampleSet(sampler, episodes, index, profile), frame_cache._pages)
        self._token = uuid4().hex
        self._margins_ns = {name: _margin_ns(video, sampler, profile) for name, video in self._videos.items()}
        cameras = (_frames(video, one, frame_cache) for one in episodes for video in self._videos.values())
        self._groups = np.r_[self._pages.group_names, np.array([camera.group.name for camera in cameras], "S")]
        self._touched = self._pages.store.touch(map(bytes.decode, self._pages.group_names), 0)

    def resolve(
        self, episode: int, samples: np.ndarray, times: np.ndarray, reader: Reader, whole_gops: bool
    ) -> tuple[dict[str, Entries], list[str]]:
        """The fields and the row ids of some ascending samples that lie close together.

        With `whole_gops`, they are all that the dataset wants of their GOPs, so a miss is decoded only as it is taken.
        """
        # All entries count as used, also those that a long epoch has yet to reach.
        self._touched = self._pages.store.touch(map(bytes.decode, self._groups), self._touched)
        found, ids = self._pages.resolve(episode, samples, times, reader, self._sampler.fields)
        for name, video in self._videos.items():
            keyed = found[name]
            assert isinstance(keyed, KeyedFrames)
            rows = partial(self._picture_rows, episode, name, keyed, times, reader, whole_gops)
            size = keyed.mask[0].size * video.frame_bytes(keyed.size)
            parts = keyed.values, keyed.mask, keyed.times, keyed.present
            found[name] = DeferredEntries(*parts, size, rows, damaged=keyed.damaged)
        return found, ids

    def _picture_rows(
        self, episode: int, name: str, entries: KeyedFrames, ticks: np.ndarray, reader: Reader, whole_gops: bool
    ) -> Iterator[TrainingRow]:
        video, real = self._videos[name], entries.mask.reshape(len(entries), -1)
        camera = cache("stream_properties").load(
            (self._token, episode, name),
            lambda: _frames(video, self._episodes[episode], self._frame_cache),
            lambda _: _CAMERA_WEIGHT,
        )
        numbers: dict[Key, int] = {}
        frames = [
            [numbers.setdefault(tuple(key), len(numbers)) if is_real else -1 for key, is_real in zip(*row, strict=True)]
            for row in zip(entries.values.reshape(*real.shape, 2).tolist(), real.tolist(), strict=True)
        ]
        uses = [0] * len(numbers)
        for frame in (frame for row in frames for frame in set(row) if frame >= 0):
            uses[frame] += 1

        def wanted(start_ns: int, end_ns: int) -> np.ndarray:
            # Offsets, delays and clocks put a frame's log time at about the same distance from every tick that has it.
            lags, margin = (entries.values[..., 0].reshape(real.shape) - ticks[:, None])[real], self._margins_ns[name]
            span = start_ns - int(lags.max()) - margin, end_ns - int(lags.min()) + margin
            return self._pages.frame_times(episode, name, *span)

        source = CachedFrames(camera, list(numbers), uses, None if whole_gops else wanted, reader)
        shown = np.array(frames).reshape(entries.mask.shape)
        rows = picture_rows(source, shown, entries.times, entries.size, camera.packing.yuv420)
        if video.default is None:
            return rows
        blank = partial(video.blank_row, entries.size, shown.shape[1:])
        return (row if row[0] is not None else (blank(), row[1], 0 * row[2]) for row in rows)


def _frames(video: Video, episode: Episode, frame_cache: FrameCache) -> CameraFrames:
    own, yuv420 = video.in_recording(episode.recording), video.field.output_format == "yuv420p"
    return CameraFrames(own.camera(episode.recording), own.framing, own.dtype, frame_cache, yuv420)


def _margin_ns(video: Video, sampler: Sampler, profile: SampleProfile) -> int:
    """How much a frame's distance from its tick may differ from that of the frames in another sample."""
    shifts = shifts_ns(video.field, lambda ticks: ticks * profile.interval_ns)
    return max(shifts) - min(shifts) + sampler.timetable.length_ns + profile.interval_ns + _JITTER_NS
