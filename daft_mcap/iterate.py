"""`iter_windows`: the rows of `read`, without Daft."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from daft_mcap.io_config import storage_options
from daft_mcap.limits import Limits
from daft_mcap.runtime import cores, read_ahead
from daft_mcap.scan.arguments import TimeRange, scan_options
from daft_mcap.scan.cameras import Cameras, selection_column
from daft_mcap.scan.episodes import Catalog, Paths
from daft_mcap.scan.execute import read_pieces
from daft_mcap.scan.frame_rows import FRAME_SELECTION
from daft_mcap.scan.lazy import LazyCatalog
from daft_mcap.scan.plan import Plan, Task
from daft_mcap.scan.reading import MAX_ROW_BYTES, ReadCall, plan_reading
from daft_mcap.scan.rows import Batch, RowSource
from daft_mcap.timeline.windows import WindowSpec
from daft_mcap.video.batches import read_clips, read_images
from daft_mcap.video.options import VideoOptions

if TYPE_CHECKING:
    from daft.io import IOConfig

_MOST_BATCHES_AHEAD = 8


def iter_windows(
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
) -> Iterator[dict[str, Any]]:
    """Takes the arguments of `read`, and yields its rows in order, as dicts whose lists and frames are NumPy arrays.

    It decodes a few batches ahead on all cores, and no further however slow the caller is.
    """
    options = scan_options(storage_options(io_config), merge_splits, time_range, on_error, task_bytes, limits, sidecars)
    reading = plan_reading(paths, topics, window, video, video_topics, max_row_bytes, options)
    opened = reading.catalog.sample if isinstance(reading.catalog, LazyCatalog) else reading.catalog
    return _rows(reading, opened, list(opened.row_columns(reading.source.columns)))


def _rows(reading: ReadCall, opened: Catalog, columns: list[str]) -> Iterator[dict[str, Any]]:
    planned: Iterable[tuple[RowSource, list[Task]]]
    if isinstance(reading.catalog, LazyCatalog):
        planned = reading.catalog.tasks()
    else:
        planned = [(reading.source, Plan(opened.episodes, reading.source).tasks(opened.options.task_bytes))]
    batches = chain.from_iterable(
        read_pieces(source, chain.from_iterable(tasks), columns, opened.columns) for source, tasks in planned
    )
    # Only decoding lets go of the GIL. Other batches would gain nothing ahead, and be held twice over.
    threads = min(cores(), _MOST_BATCHES_AHEAD) if reading.cameras else 0
    decoded = read_ahead(lambda batch: _as_dicts(batch, columns, reading.cameras), batches, threads)
    yield from chain.from_iterable(decoded)


def _as_dicts(batch: Batch, names: list[str], cameras: Cameras | None) -> list[dict[str, Any]]:
    topics = {selection_column(topic): topic for topic in cameras.kinds} if cameras else {}
    columns: dict[str, Sequence[Any]] = {}
    for name in names:
        values: Any = batch.columns[name]
        if cameras and name == FRAME_SELECTION:
            columns["frame"] = read_images(values, cameras.plan.framing)[1]
        elif cameras and (topic := topics.get(name)) and FRAME_SELECTION in names:
            columns[f"frame:{topic}"] = read_images(values, cameras.framing(topic), cameras.kinds[topic].dtype)[1]
        elif cameras and (topic := topics.get(name)):
            clips = read_clips(values, cameras.framing(topic), cameras.kinds[topic].dtype)[1]
            columns[f"frames:{topic}"] = [clip.frames for clip in clips]
            columns[f"frame_times:{topic}"] = [clip.times for clip in clips]
        elif pa.types.is_large_list(values.type) and not pa.types.is_nested(values.type.value_type):
            columns[name] = [row.values.to_numpy(zero_copy_only=False) if row.is_valid else None for row in values]
        else:
            columns[name] = values.to_pylist()
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
