"""A row per window."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import cast

import numpy as np
import pyarrow as pa

from daft_mcap.container import Messages, Reader, Recording, offsets_of
from daft_mcap.errors import McapError
from daft_mcap.limits import check_row_bytes
from daft_mcap.scan.cameras import Cameras, selection_column
from daft_mcap.scan.episodes import Episode
from daft_mcap.scan.ids import content_hash, mark_incomplete, span_id, suffixed
from daft_mcap.scan.message_rows import MESSAGE_COLUMNS, message_column
from daft_mcap.scan.rows import Batch, Piece, RowSource, batch_rows
from daft_mcap.timeline.units import FOREVER, SECOND
from daft_mcap.timeline.windows import Grid, WindowSpec
from daft_mcap.video.batches import share_decoding
from daft_mcap.video.convert import frame_bytes
from daft_mcap.video.track import FrameSelection, Track

_CHANNEL = pa.struct(
    [
        ("id", pa.uint16()),
        ("topic", pa.large_string()),
        ("message_encoding", pa.large_string()),
        ("schema_name", pa.large_string()),
        ("schema_encoding", pa.large_string()),
        ("schema_data", pa.large_binary()),
    ]
)
_LISTED_MESSAGE_BYTES = 64


def owned_windows(spec: WindowSpec, piece: Piece, reader: Reader) -> tuple[Grid, range]:
    """The starts of the windows that a piece owns and that reach into its episode."""
    episode, recording = piece.episode, reader.recording
    grid = Grid.of(spec, episode.first_message_ns(reader) if spec.anchor == "start" else 0)
    if episode.end_ns + grid.length > FOREVER:
        raise McapError(f"a window at log time {episode.end_ns - 1} would end past the year 2262.", path=recording.path)
    if spec.drop_partial:
        earliest, stop = episode.start_ns, episode.end_ns - grid.length + 1
    else:
        earliest, stop = episode.start_ns - grid.length + 1, episode.end_ns
    return grid, grid.starts_in(max(earliest, piece.start_ns), min(stop, piece.end_ns))


class WindowRows(RowSource):
    def __init__(self, topics: Sequence[str], spec: WindowSpec, cameras: Cameras | None, max_row_bytes: int) -> None:
        self._topics, self._spec, self._cameras, self._max_row_bytes = frozenset(topics), spec, cameras, max_row_bytes
        self._decoded = list(cameras.kinds) if cameras else []
        self.columns = {
            "window_start": pa.int64(),
            "window_end": pa.int64(),
            "row_id": pa.large_string(),
            **{selection_column(topic): None for topic in self._decoded},
            **{name: pa.large_list(kind) for name, kind in MESSAGE_COLUMNS.items()},
            "channels": pa.large_list(_CHANNEL),
        }
        grid = Grid.of(spec, 0)
        self.time_columns = {"window_start": 0, "window_end": grid.length}
        # Overlapping windows repeat their listed messages, but share their cameras' packets.
        overlap = max(grid.length / grid.stride, 1)
        self.growth = max(overlap / 8, 1) if self._decoded else overlap
        self.min_span_ns = max(cameras.min_span_ns if cameras else 0, 8 * (grid.length - grid.stride), grid.stride)

    def describe(self) -> str:
        grid = Grid.of(self._spec, 0)
        return (
            f"windows of {grid.length / SECOND:g} s every {grid.stride / SECOND:g} s, "
            f"{len(self._topics)} topics, {len(self._decoded)} decoded"
        )

    def channel_ids(self, recording: Recording) -> Collection[int]:
        return recording.channel_ids(self._topics)

    def camera_ids(self, recording: Recording) -> Collection[int]:
        return self._cameras.channel_ids(recording) if self._cameras else ()

    def estimate_rows(self, episode: Episode) -> float:
        # The spans of chunks, with those of latched messages cut down, stand for the time that holds messages.
        chunks, stride = episode.recording.chunks, Grid.of(self._spec, 0).stride
        busy = float(
            np.median(chunks["last"] - chunks["start"]) + np.median(np.abs(np.diff(chunks["last"], prepend=0)))
        )
        return 1 + min(episode.end_ns - episode.start_ns, busy * len(chunks)) / stride

    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        episode, recording, cameras = piece.episode, reader.recording, self._cameras
        grid, owned = owned_windows(self._spec, piece, reader)
        if not owned:
            return
        span = max(owned[0], episode.start_ns), min(owned[-1] + grid.length, episode.end_ns)
        selected = frozenset(self.channel_ids(recording))
        listed = selected.difference(self.camera_ids(recording))
        decoded = [topic for topic in self._decoded if selection_column(topic) in columns]
        wants_lists = any(name in columns for name in [*MESSAGE_COLUMNS, "channels"])
        needed = recording.channel_ids(decoded) | (listed if wants_lists else frozenset())

        messages = reader.between(needed, *span)
        starts = _occupied(grid, owned, span, reader, messages, selected - needed)
        if not len(starts):
            return
        begins, ends = np.maximum(starts, span[0]), np.minimum(starts + grid.length, span[1])
        selections = {topic: cameras.clips(topic, reader, begins, ends) for topic in decoded if cameras}
        messages = messages.on(listed if wants_lists else ())
        firsts, stops = np.searchsorted(messages.log_time, begins), np.searchsorted(messages.log_time, ends)
        before = offsets_of(messages.length * ("data" in columns) + _LISTED_MESSAGE_BYTES)
        sizes = before[stops] - before[firsts]
        for topic, own in selections.items():
            assert cameras is not None
            one_frame = frame_bytes(own[0].size, cameras.kinds[topic].dtype, cameras.kinds[topic].channels)
            sizes += [len(one.frames) * one_frame for one in own]
        self._guard(recording, starts, sizes)

        incomplete = _touched(reader.lost(needed, recording.start_ns, span[1]), begins, ends, selections)
        batches = batch_rows(sizes.tolist())
        shared = {topic: share_decoding(own, batches) for topic, own in selections.items()}
        for rows in batches:
            arrays = _lists(messages, firsts[rows], stops[rows], recording, columns)
            arrays["window_start"], arrays["window_end"] = pa.array(starts[rows]), pa.array(starts[rows] + grid.length)
            if "row_id" in columns:
                ids = mark_incomplete(self._ids(episode, starts[rows].tolist(), grid.length), incomplete[rows])
                arrays["row_id"] = pa.array(ids, pa.large_string())
            yield Batch(len(starts[rows]), arrays | {selection_column(topic): shared[topic][rows] for topic in decoded})

    def _guard(self, recording: Recording, starts: np.ndarray, sizes: np.ndarray) -> None:
        for row in np.flatnonzero(sizes > self._max_row_bytes)[:1]:
            at_s = max(starts[row] - recording.own_span[0], 0) / SECOND
            what = f"the window at {at_s:.6g} s (window_start {starts[row]})"
            way_out = f"Pass {'resize=, a lower fps, ' * bool(self._decoded)}fewer topics or a shorter window"
            check_row_bytes(sizes[row], self._max_row_bytes, what, way_out, recording.path)

    def _ids(self, episode: Episode, starts: list[int], length: int) -> list[str]:
        recording = episode.recording
        topics = sorted({channel.topic for channel in recording.channels.values()} & self._topics)
        options: dict[str, object] = {"rows": "windows", "topics": topics}
        if self._cameras and (decoded := sorted({*topics} & {*self._decoded})):
            options["video"] = [decoded, self._cameras.plan.identity]
        # `time_range` changes the content of only those windows that it shortens.
        own_start = max(recording.own_span[0], episode.start_time or 0)
        own_end = min(recording.own_span[1], FOREVER if episode.end_time is None else episode.end_time)
        whole, ids = content_hash(episode, options), []
        for start in starts:
            read = [max(start, episode.start_ns), min(start + length, episode.end_ns)]
            uncut = read == [max(start, own_start), min(start + length, own_end)]
            digest = whole if uncut else content_hash(episode, options | {"time_range": read})
            ids.append(span_id(episode, start, start + length, digest))
        return suffixed(ids, episode, options, starts, length)


def _occupied(
    grid: Grid, owned: range, span: tuple[int, int], reader: Reader, messages: Messages, others: Collection[int]
) -> np.ndarray:
    """The windows that hold a selected message. `others` are selected but not needed, so are read only in doubt."""
    starts = grid.holding(messages.log_time, owned)
    if others and len(starts) < len(owned):
        starts = np.union1d(starts, grid.holding(reader.between(others, *span).log_time, owned))
    return starts


def _touched(
    lost: Sequence[tuple[int, int]], begins: np.ndarray, ends: np.ndarray, selections: dict[str, list[FrameSelection]]
) -> np.ndarray:
    """The windows that overlap a skipped chunk, or that lack a frame whose keyframe may have been in one."""
    touched = np.zeros(len(begins), bool)
    for first, last in lost:
        overlapping = (begins <= last) & (ends > first)
        # Where whole windows are lost, only a neighbour can tell a writer of them.
        touched[overlapping if overlapping.any() else min(int(np.searchsorted(begins, first)), len(begins) - 1)] = True
    for own in selections.values() if lost else ():
        track = cast(Track, own[0].track)
        undecodable = track.times[~track.exact & (track.times >= min(lost)[0])]
        touched |= np.searchsorted(undecodable, begins) < np.searchsorted(undecodable, ends)
    return touched


def _lists(
    messages: Messages, firsts: np.ndarray, stops: np.ndarray, recording: Recording, columns: Collection[str]
) -> dict[str, pa.Array]:
    offsets = offsets_of(stops - firsts)
    listed = messages[np.repeat(firsts - offsets[:-1], stops - firsts) + np.arange(offsets[-1])]
    arrays = {
        name: pa.LargeListArray.from_arrays(offsets, message_column(name, listed, recording))
        for name in MESSAGE_COLUMNS
        if name in columns
    }
    if "channels" in columns:
        rows = np.repeat(np.arange(len(firsts)), stops - firsts)
        rows, ids = np.divmod(np.unique(rows << 16 | listed.channel_id), 1 << 16)
        distinct, indexes = np.unique(ids, return_inverse=True)
        channels = [recording.channels[number] for number in distinct.tolist()]
        described = pa.array([tuple(getattr(one, name) for name in _CHANNEL.names) for one in channels], _CHANNEL)
        arrays["channels"] = pa.LargeListArray.from_arrays(
            np.searchsorted(rows, np.arange(len(offsets))), described.take(indexes)
        )
    return arrays
