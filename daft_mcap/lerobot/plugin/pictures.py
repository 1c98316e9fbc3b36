"""The pictures that rows link to, through the frame cache."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from daft_mcap.container import Reader, Settings
from daft_mcap.lerobot.link import NO_PICTURE, RECORDING_COLUMN, DatasetLink, rank_column, time_column
from daft_mcap.lerobot.plugin.columns import Columns, run_bounds
from daft_mcap.runtime import overlapped
from daft_mcap.timeline.units import SECOND
from daft_mcap.video.cache import FrameCache
from daft_mcap.video.cache.frames import CachedFrames, CameraFrames


class _LinkedFrame(NamedTuple):
    source: int
    """Counts the recordings of the chosen episodes."""
    time: int
    rank: int
    camera: str


class LinkedPictures:
    """Making it opens every recording, so that one that has changed or gone is an error before training begins."""

    def __init__(self, link: DatasetLink, columns: Columns, settings: Settings, cache: FrameCache | None) -> None:
        self._cameras, self._columns, self._remote = link.cameras, columns, link.remote
        self._bounds = run_bounds(columns[RECORDING_COLUMN])
        """A recording's rows lie together."""
        numbers = columns[RECORDING_COLUMN][self._bounds[:-1]].tolist()
        self._sources = [
            {
                key: CameraFrames(one, link.cameras[key].framing, link.cameras[key].dtype, cache)
                for key, one in own.items()
            }
            for own in overlapped(lambda number: link.open(number, settings), numbers, self._remote)
        ]
        self._groups = [frames.group.name for own in self._sources for frames in own.values()]
        self._store, self._touched = None if cache is None else cache._frames, 0.0
        if cache is not None:
            cache.open()

    def read(self, rows: Mapping[str, np.ndarray]) -> dict[str, list[list[np.ndarray | None]]]:
        """By camera, for each item's rows, pictures with their channels first. None where one does not decode."""
        if self._store is not None:
            # All entries count as used, also those that a long epoch has yet to reach.
            self._touched = self._store.touch(self._groups, self._touched)
        asked = {key: self._frames(key, own) for key, own in rows.items()}
        by_item = (frame for item in zip(*asked.values(), strict=True) for own in item for frame in own)
        real = [frame for frame in by_item if frame.rank != NO_PICTURE]
        found: dict[_LinkedFrame, np.ndarray] = {}
        # The whole batch is asked of the disk or the bucket before any of it is waited for.
        for cluster in overlapped(self._open, _clusters(real), self._remote):
            for frames, cached in cluster:
                found |= {frames[at]: pixels for at, pixels in cached.read(range(len(frames))).items()}
        given = set()

        def picture(frame: _LinkedFrame) -> np.ndarray | None:
            if frame.rank == NO_PICTURE:
                return self._cameras[frame.camera].blank().transpose(2, 0, 1).copy()
            if frame in given and frame in found:
                # A transform may change it in place.
                return found[frame].copy()
            given.add(frame)
            return found.get(frame)

        return {key: [list(map(picture, item)) for item in own] for key, own in asked.items()}

    def path(self, row: int) -> str:
        """Of the row's recording."""
        return next(iter(self._sources[int(self._source_of(row))].values())).camera.path

    def _source_of(self, rows: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self._bounds, rows, "right") - 1

    def _frames(self, key: str, rows: np.ndarray) -> list[list[_LinkedFrame]]:
        parts = self._source_of(rows), self._columns[time_column(key)][rows], self._columns[rank_column(key)][rows]
        items = np.stack(parts, -1).tolist()
        return [[_LinkedFrame(source, time, rank, key) for source, time, rank in item] for item in items]

    def _open(self, cluster: list[_LinkedFrame]) -> list[tuple[list[_LinkedFrame], CachedFrames]]:
        """Its cameras share a reader, so a miss fetches each chunk once."""
        source, opened = cluster[0].source, []
        cameras = self._sources[source]
        reader = Reader(cameras[cluster[0].camera].camera.recording)
        for key, camera in cameras.items():
            if frames := [frame for frame in cluster if frame.camera == key]:
                keys, wanted = [(frame.time, frame.rank) for frame in frames], partial(self._wanted, source, key)
                opened.append((frames, CachedFrames(camera, keys, [1] * len(keys), wanted, reader)))
        return opened

    def _wanted(self, source: int, key: str, start_ns: int, end_ns: int) -> np.ndarray:
        times = self._columns[time_column(key)][self._bounds[source] : self._bounds[source + 1]]
        return times[(times >= start_ns) & (times < end_ns)]


def _clusters(frames: Iterable[_LinkedFrame]) -> list[list[_LinkedFrame]]:
    """Those that may share a GOP or a chunk, as first asked for. In order of time, workers would wait on each other."""
    order = {frame: at for at, frame in enumerate(dict.fromkeys(frames))}
    clusters: list[list[_LinkedFrame]] = []
    for frame in sorted(order):
        if clusters and (last := clusters[-1][-1]).source == frame.source and frame.time - last.time <= SECOND:
            clusters[-1].append(frame)
        else:
            clusters.append([frame])
    return sorted(clusters, key=lambda cluster: min(map(order.__getitem__, cluster)))
