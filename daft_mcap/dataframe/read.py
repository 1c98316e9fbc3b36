"""`read`: the scan, with a decode UDF for each camera."""

from __future__ import annotations

from collections.abc import Sequence

import daft
from daft import DataFrame, Expression, Series, col
from daft.io import IOConfig

from daft_mcap.dataframe.recording_scan import scan
from daft_mcap.dataframe.tensors import (
    IMAGE,
    clip_series,
    clip_type,
    no_clips,
    picture_series,
    tensor_series,
    tensor_type,
)
from daft_mcap.io_config import storage_options
from daft_mcap.limits import Limits
from daft_mcap.scan.arguments import TimeRange, scan_options
from daft_mcap.scan.cameras import selection_column
from daft_mcap.scan.episodes import Paths
from daft_mcap.scan.frame_rows import FRAME_SELECTION
from daft_mcap.scan.reading import MAX_ROW_BYTES, plan_reading
from daft_mcap.timeline.windows import WindowSpec
from daft_mcap.video.batches import read_clips, read_images
from daft_mcap.video.options import Framing, VideoOptions


def read(
    paths: Paths,
    topics: str | Sequence[str] | None = None,
    window: WindowSpec | None = None,
    video: VideoOptions | None = None,
    video_topics: str | Sequence[str] | None = None,
    *,
    max_row_bytes: int = MAX_ROW_BYTES,
    sidecars: Sequence[str] | None = None,
    merge_splits: bool = False,
    time_range: TimeRange | None = None,
    on_error: str = "raise",
    task_bytes: int | None = None,
    limits: Limits | None = None,
    io_config: IOConfig | None = None,
) -> DataFrame:
    """Reads recordings as a row per window or, without `window`, a row per message.

    A window's row has `path`, `window_start`, `window_end` and `row_id`; `frames:<topic>` and `frame_times:<topic>` for
    each decoded camera; the other messages, still encoded, in the parallel lists `topic`, `log_time`, `publish_time`,
    `sequence`, `channel_id` and `data`; and their `channels`. A message's row has `path`, `topic`, `log_time`,
    `publish_time`, `sequence`, `data`, `row_id` and, with `video`, the image `frame`. A camera that is not 8-bit
    colour, such as depth, has its values in the tensor `frame:<topic>`.

    Args:
        paths: A file, folder, glob or URL, or a list of them; or a table of episodes with `path` and optionally
            `start_time` and `end_time`, whose other columns are copied to the rows.
        topics: Names or glob patterns. None is all.
        window: How to cut the recordings.
        video: How to decode cameras. Without it they stay encoded, like any other topic.
        video_topics: Cameras whose message type is not a known one.
        max_row_bytes: A larger row is refused before it is allocated.
        sidecars: Files beside each recording that are read as part of it, such as `["annotation.mcap"]` or
            `["{stem}.labels.mcap"]`. They are never recordings, and a missing one is a missing topic.
        merge_splits: Reads `x_0.mcap`, `x_1.mcap`, … as one recording. A rosbag2 folder always is.
        time_range: `(start, end)` in nanoseconds or aware datetimes; either may be None. It narrows every episode.
        on_error: `"raise"`, or `"skip"` to leave out unreadable files and chunks with a warning.
        task_bytes: Uncompressed bytes per task, at most 32 MiB by default. Results never depend on it.
        limits: The largest input that is accepted.
        io_config: Credentials and endpoints. Daft's default otherwise.
    """
    options = scan_options(storage_options(io_config), merge_splits, time_range, on_error, task_bytes, limits, sidecars)
    reading = plan_reading(paths, topics, window, video, video_topics, max_row_bytes, options)
    rows = scan(reading.source, reading.catalog)
    if reading.cameras is None:
        return rows

    cameras = reading.cameras
    decoded: dict[str, list[Expression]] = {}
    if window is None:
        decoded[FRAME_SELECTION] = [_images(cameras.plan.framing).alias("frame")]
        for topic in cameras.of_values:
            tensors = _tensors(selection_column(topic), cameras.framing(topic), cameras.kinds[topic].dtype)
            decoded[selection_column(topic)] = [tensors.alias(f"frame:{topic}")]
    for topic, kind in cameras.kinds.items() if window else ():
        # One UDF makes both columns, since only the decoder knows which frames it refuses.
        name = selection_column(topic)
        rows = rows.with_column(name, _clips(name, cameras.framing(topic), kind.dtype))
        decoded[name] = [col(name)[part].alias(f"{part}:{topic}") for part in ("frames", "frame_times")]
    return rows.select(*(column for name in rows.column_names for column in decoded.get(name, [col(name)])))


def _clips(column: str, framing: Framing, dtype: str) -> Expression:
    @daft.func.batch(return_dtype=clip_type(dtype))
    def decode_clips(selections: Series) -> Series:
        if not len(selections):
            return no_clips(dtype)
        return clip_series(*read_clips(selections.to_pylist(), framing, dtype))

    return decode_clips(col(column))


def _tensors(column: str, framing: Framing, dtype: str) -> Expression:
    @daft.func.batch(return_dtype=tensor_type(dtype))
    def decode_values(selections: Series) -> Series:
        flat, frames = read_images(selections.to_pylist(), framing, dtype)
        return tensor_series(flat, [None if frame is None else frame.shape for frame in frames])

    return decode_values(col(column))


def _images(framing: Framing) -> Expression:
    @daft.func.batch(return_dtype=IMAGE)
    def decode_frames(selections: Series) -> Series:
        return picture_series(*read_images(selections.to_pylist(), framing))

    return decode_frames(col(FRAME_SELECTION))
