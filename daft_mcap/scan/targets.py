"""Frames and clips at given times of given files, in any order."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from daft_mcap.container import Reader, Recording, Settings, locate_row
from daft_mcap.errors import McapError
from daft_mcap.limits import check_row_bytes
from daft_mcap.runtime import buffers, cache, cores, map_on_threads
from daft_mcap.scan.cameras import INTER_CODED_SPAN_NS, Cameras
from daft_mcap.scan.opening import open_all
from daft_mcap.scan.rows import MAX_TASK_BYTES
from daft_mcap.scan.topics import UnknownTopicError, match_topics
from daft_mcap.storage import STORAGE_ERRORS, is_url
from daft_mcap.timeline import matching
from daft_mcap.timeline.spans import CLUSTER_GAP_NS, clusters, union
from daft_mcap.timeline.ticks import tick_times
from daft_mcap.timeline.units import SECOND
from daft_mcap.video.batches import Clip, image_selection, read_batch, read_clips
from daft_mcap.video.camera import CameraKind, camera_channels, camera_kind
from daft_mcap.video.convert import frame_bytes, frame_shape
from daft_mcap.video.select import select_frames
from daft_mcap.video.track import Track

T = TypeVar("T")

# Stills need no lead-in, so nothing is gained by reading the chunks between distant ones.
_STILLS_GAP_NS = SECOND // 2
_REMOTE_THREADS = 32
# What a search for the keyframe takes with a GOP of a second, and the check for lost packets at 30 fps.
_USUAL_LEAD_IN_NS, _USUAL_LOOK_AHEAD_NS = 3 * SECOND // 2, 3 * SECOND // 10


@dataclass(frozen=True)
class Targets:
    """One camera topic, in whichever files the rows name. `cameras` gives the options."""

    topic: str
    cameras: Cameras
    settings: Settings

    def frames(
        self, paths: Sequence[str | None], times: np.ndarray, match: str, staleness_ns: int
    ) -> list[np.ndarray | None]:
        plan, pictures = self.cameras.plan, _RowPictures(paths)

        def decode_cluster(reader: Reader, kind: CameraKind, rows: np.ndarray) -> Sequence[np.ndarray | None]:
            wanted = times[rows]
            before_ns, after_ns = matching.reach(match, staleness_ns)
            ends = None
            if match == "slot" and plan.rate:
                # Slots differ in length by a nanosecond, so that at a tick this is exactly its slot.
                slots = plan.rate.slots(wanted)
                ends = wanted + (tick_times(plan.rate, slots + 1) - tick_times(plan.rate, slots))
                after_ns = min(after_ns, int(ends.max() - wanted.max()) - 1)
            self._fetch_ahead(reader, kind, int(wanted.min()), int(wanted.max()) + 1)
            track = self._track_around(reader, wanted, before_ns, after_ns, match == "slot")
            holes = reader.lost(reader.recording.channel_ids([self.topic]), track.start_ns, track.end_ns)
            lost = union((first, last + 1) for first, last in holes)
            frames = select_frames(track.times, track.exact, match, wanted, staleness_ns, ends, lost).tolist()
            chosen = {
                row: selection
                for row, frame in zip(rows.tolist(), frames, strict=True)
                if frame >= 0 and (selection := image_selection(track, frame, plan.framing))
            }
            # The track has what it needs of the chunks, so other clusters can use their memory.
            reader.keep_only(0, 0)
            outs = [pictures.array(row, frame_shape(one.size, "uint8")) for row, one in chosen.items()]
            decoded = read_batch(list(chosen.values()), plan.framing, outs=outs).decoded
            found = {row: out for row, out, sound in zip(chosen, outs, decoded, strict=True) if sound}
            return [found.get(row) for row in rows.tolist()]

        return self._by_cluster(paths, times, times, decode_cluster)

    def clips(
        self, paths: Sequence[str | None], starts: np.ndarray, ends: np.ndarray, dtype: str, max_row_bytes: int
    ) -> list[Clip | None]:
        plan = self.cameras.plan

        def decode_cluster(reader: Reader, kind: CameraKind, rows: np.ndarray) -> Sequence[Clip]:
            framing = replace(plan.framing, channels=kind.channels) if kind.dtype == dtype else plan.framing
            self._fetch_ahead(reader, kind, int(starts[rows].min()), int(ends[rows].max()))
            selections = self.cameras.clips(self.topic, reader, starts[rows], ends[rows])
            longest = int(np.argmax([len(one.frames) for one in selections]))
            needed = len(selections[longest].frames) * frame_bytes(selections[longest].size, dtype, framing.channels)
            what, path = f"the clip at log time {starts[rows[longest]]}", reader.recording.path
            check_row_bytes(needed, max_row_bytes, what, "Pass resize=, a lower fps or a shorter span", path)
            return read_clips(selections, framing, dtype)[1]

        return self._by_cluster(paths, starts, ends, decode_cluster)

    def _fetch_ahead(self, reader: Reader, kind: CameraKind, start_ns: int, end_ns: int) -> None:
        """Together, these chunks take one round trip, and they usually answer the searches on both sides too."""
        if reader.recording.remote and not kind.stills:
            start_ns, end_ns = start_ns - _USUAL_LEAD_IN_NS, end_ns + _USUAL_LOOK_AHEAD_NS
        try:
            reader.between([channel.id for channel in camera_channels(reader.recording, self.topic)], start_ns, end_ns)
        except STORAGE_ERRORS:
            raise
        except McapError:
            pass  # A damaged chunk is an error only once it turns out to be needed.

    def _track_around(self, reader: Reader, wanted: np.ndarray, before_ns: int, after_ns: int, exact: bool) -> Track:
        """Reaches past the targets only as far as the next frame on each side. With `exact`, the later must be so."""
        first, last = int(wanted.min()), int(wanted.max())
        ids = [channel.id for channel in camera_channels(reader.recording, self.topic)]
        # The nearest message is a frame's, unless it holds parameter sets or a later part of a picture.
        camera, count = self.cameras.camera(reader.recording, self.topic), 1
        while True:
            earlier = reader.before(ids, first + 1, count, first - before_ns).log_time
            later = reader.after(ids, last, count, last + after_ns + 1).log_time
            track = camera.track(int(earlier.min(initial=first)), int(later.max(initial=last)) + 1, reader)
            follows = (track.times >= last) & (track.exact | (not exact))
            if (len(earlier) < count or (track.times <= first).any()) and (len(later) < count or follows.any()):
                return track
            count *= 16

    def _by_cluster(
        self,
        paths: Sequence[str | None],
        starts: np.ndarray,
        ends: np.ndarray,
        decode_cluster: Callable[[Reader, CameraKind, np.ndarray], Sequence[T]],
    ) -> list[T | None]:
        by_path: dict[str, list[int]] = defaultdict(list)
        for row, path in enumerate(paths):
            if path is not None:
                by_path[path].append(row)
        results: list[T | None] = [None] * len(paths)

        def run(job: tuple[Recording, CameraKind, np.ndarray]) -> None:
            recording, kind, rows = job
            for row, result in zip(rows.tolist(), decode_cluster(Reader(recording), kind, rows), strict=True):
                results[row] = result

        threads = _REMOTE_THREADS if any(map(is_url, by_path)) else cores()
        opened = map_on_threads(self._opened, list(by_path), threads)
        jobs = [
            (recording, kind, rows)
            for own, (recording, kind) in zip(by_path.values(), opened, strict=True)
            if recording is not None
            for rows in _spans(recording, kind.stills, np.array(own), starts, ends)
        ]
        map_on_threads(run, jobs, threads)
        return results

    def _opened(self, path: str) -> tuple[Recording | None, CameraKind]:
        key, weigh = (path, self.topic, self.settings), lambda opened: 100 + len(opened[0].chunks if opened[0] else ())
        return cache("camera_recordings").load(key, lambda: self._open(path), weigh)

    def _open(self, path: str) -> tuple[Recording | None, CameraKind]:
        """The recording, where it has the topic, and the kind of its camera."""
        locations = locate_row(path, self.settings)
        if len(locations) > 1:
            raise McapError("a row's path names this and other recordings. It must name one.", path=locations[0].path)
        [recording] = open_all(locations, self.settings) or [None]
        if recording is not None and not recording.channel_ids([self.topic]):
            with_hint = f"there is no topic {self.topic!r}."
            try:
                match_topics([self.topic], [recording])
            except UnknownTopicError as error:
                with_hint = str(error).removeprefix(f"{recording.path}: ")
            self.settings.warner.warn(recording.path, f"no {self.topic}", f"{with_hint} Its rows are null.")
            recording = None
        return recording, CameraKind() if recording is None else camera_kind([recording], self.topic)


class _RowPictures:
    """Room for each row's picture. Where all have one size, they lie end to end, as a column does."""

    def __init__(self, paths: Sequence[str | None]) -> None:
        self._indexes = np.cumsum([path is not None for path in paths]) - 1
        self._lock = threading.Lock()
        self._pictures: np.ndarray | None = None

    def array(self, row: int, shape: tuple[int, ...]) -> np.ndarray:
        with self._lock:
            if self._pictures is None:
                self._pictures = buffers.empty((int(self._indexes[-1]) + 1, *shape), "uint8")
        return self._pictures[self._indexes[row]] if self._pictures.shape[1:] == shape else np.empty(shape, np.uint8)


def _spans(
    recording: Recording, stills: bool, rows: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> Iterator[np.ndarray]:
    """The rows of each cluster. A very long one is divided, so that its chunks fit in memory and all cores help."""
    chunks = recording.chunks
    tasks = max(int(chunks["size"].sum()) / MAX_TASK_BYTES, 1)
    duration = int(np.ptp(chunks["last"])) if len(chunks) else 0
    longest = max(int(duration / tasks), SECOND if stills else 4 * INTER_CODED_SPAN_NS)
    for cluster in clusters(starts[rows], ends[rows], _STILLS_GAP_NS if stills else CLUSTER_GAP_NS):
        members = rows[cluster]
        yield from np.split(members, np.flatnonzero(np.diff((starts[members] - starts[members[0]]) // longest)) + 1)
