"""A dataset's rows as a Daft data source, each with the packets of its frames for a decode UDF."""

from __future__ import annotations

import asyncio
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from daft import DataType, Expression, Schema, Series
from daft.io import DataSource, DataSourceTask
from daft.io.pushdowns import Pushdowns
from daft.recordbatch import RecordBatch

from daft_mcap.dataframe.pruning import columns_of, conjuncts, keep_rows
from daft_mcap.dataframe.task import BlockingTask
from daft_mcap.lerobot.dataset import Dataset
from daft_mcap.lerobot.frames import stored_pictures, video_cuts
from daft_mcap.lerobot.parts import RowGroup, find_parts
from daft_mcap.lerobot.rows import Rows
from daft_mcap.scan.batches import batch_rows
from daft_mcap.scan.opening import overlapped
from daft_mcap.video.reels import share_decoding
from daft_mcap.video.track import FrameSelection

_TASK_BYTES = 8 << 20
_ROW_BYTES = 512
_PIXELS_PER_BYTE = 16
"""A guess at how well a shard is compressed, since planning opens none."""
_FEWEST_ROWS = 512
"""In a piece of a part. Each piece decodes its lead-in again."""
_MOST_PIECES = 8
_STORED_BATCH_ROWS = 32
_UNLISTED_EPISODES = 1024
_PLACE = "daft_mcap:place"


def encoded_column(camera: str) -> str:
    return f"daft_mcap:encoded:{camera}"


@dataclass(frozen=True)
class _RowRange:
    part: RowGroup
    start: int = 0
    stop: int | None = None


class FrameSource(DataSource):
    """Filters and limits are applied before any video is fetched. Those on `episode_index` also prune files."""

    def __init__(
        self, dataset: Dataset, chosen: list[int] | None, cameras: Sequence[str], resize: tuple[int, int] | None
    ) -> None:
        self._dataset, self._chosen, self._cameras, self._resize = dataset, chosen, cameras, resize
        self._rows = Rows.of(dataset, chosen)

    @property
    def name(self) -> str:
        return f"LeRobot: {self._dataset.files.folder.path}; {len(self._chosen or self._dataset.episodes):,} episodes"

    @property
    def schema(self) -> Schema:
        return _schema(self._rows, list(self._rows.types), self._cameras)

    async def get_tasks(self, pushdowns: Pushdowns) -> AsyncIterator[DataSourceTask]:
        for task in await asyncio.to_thread(self._tasks, pushdowns):
            yield task

    def _tasks(self, pushdowns: Pushdowns) -> list[_FrameTask]:
        # Daft leaves the filter's own columns out of the projection, but still needs them.
        wanted = {"episode_index", *(self.schema.column_names() if pushdowns.columns is None else pushdowns.columns)}
        if pushdowns.filters is not None:
            wanted.update(columns_of(pushdowns.filters) or self._rows.types)
        cameras = [camera for camera in self._cameras if encoded_column(camera) in wanted]
        columns = [name for name in self._rows.types if name in wanted or (cameras and name == "timestamp")]
        task = _FrameTask(
            self._rows, [], columns, cameras, self._resize, self._chosen is None, pushdowns.filters, pushdowns.limit
        )

        features = self._dataset.files.info.features
        pixels = sum(math.prod(features[camera].shape) // 3 for camera in cameras)
        row_bytes = _ROW_BYTES + pixels // _PIXELS_PER_BYTE
        most_rows = max(_TASK_BYTES // row_bytes, _FEWEST_ROWS)
        pieces = [
            _RowRange(part, start, start + most_rows if start + most_rows < part.rows else None)
            if cameras
            else _RowRange(part)
            for part in find_parts(self._dataset, *self._episodes(pushdowns.filters))
            for start in (range(0, max(part.rows, 1), most_rows) if cameras else [0])
        ]
        # Daft starts many tasks at once and never stops one. For a few rows, one task reads on until it has them.
        if not pieces or (pushdowns.limit is not None and pushdowns.limit <= 4 * most_rows):
            return [replace(task, pieces=pieces)]
        return [replace(task, pieces=own) for own in _pack(pieces, most_rows)]

    def _episodes(self, filters: Expression | None) -> tuple[list[int], bool]:
        """Those that can pass the filter, and whether any that the metadata lacks could."""
        known = self._dataset.episodes
        listed = list(known) if self._chosen is None else self._chosen
        nearby = {0, *(index + 1 for index in known), *range(len(known) + _UNLISTED_EPISODES)}
        beyond = nearby - known.keys() if self._chosen is None else ()
        candidates = RecordBatch.from_pydict({"episode_index": pa.array([*listed, *beyond], pa.int64())})
        for part in [] if filters is None else conjuncts(filters):
            if columns_of(part) == {"episode_index"}:
                candidates = keep_rows(candidates, part)
        passing = candidates.to_pydict()["episode_index"]
        chosen = [index for index in passing if index in known]
        return chosen, self._chosen is None and (len(chosen) < len(passing) or not chosen)


def _pack(pieces: list[_RowRange], most_rows: int) -> Iterator[list[_RowRange]]:
    task: list[_RowRange] = []
    rows = 0
    for piece in pieces:
        length = (piece.stop or piece.part.rows) - piece.start
        files = {one.part.name for one in (*task, piece)}
        if task and (rows + length > most_rows or len(files) > _MOST_PIECES):
            yield task
            task, rows = [], 0
        task.append(piece)
        rows += length
    yield task


def _is_video(rows: Rows, camera: str) -> bool:
    return rows.files.info.features[camera].dtype == "video"


def _schema(rows: Rows, columns: Sequence[str], cameras: Sequence[str]) -> Schema:
    own = {name: DataType.from_arrow_type(rows.types[name]) for name in columns}
    encoded = {encoded_column(one): DataType.python() if _is_video(rows, one) else DataType.binary() for one in cameras}
    return Schema.from_pydict(own | encoded)


@dataclass(frozen=True, eq=False)
class _FrameTask(BlockingTask):
    rows: Rows
    pieces: list[_RowRange]
    columns: list[str]
    cameras: list[str]
    resize: tuple[int, int] | None
    every_episode: bool
    filters: Expression | None
    limit: int | None

    @property
    def schema(self) -> Schema:
        return _schema(self.rows, self.columns, self.cameras)

    def batches(self) -> Iterator[RecordBatch]:
        if self.limit is None:
            for batches in overlapped(self._whole, self.pieces, self.rows.files.folder.remote):
                yield from batches
            return
        remaining = self.limit
        for piece in self.pieces:
            if not remaining:
                return
            table = self._table(piece).slice(0, remaining)
            remaining -= table.num_rows
            yield from self._with_frames(piece.part, table)

    def _whole(self, piece: _RowRange) -> list[RecordBatch]:
        return self._with_frames(piece.part, self._table(piece))

    def _table(self, piece: _RowRange) -> pa.Table:
        stored = [camera for camera in self.cameras if not _is_video(self.rows, camera)]
        table = self.rows.read(piece.part, [*self.columns, *stored])[piece.start : piece.stop]
        if not self.every_episode:
            table = table.filter(pc.is_in(table["episode_index"], pa.array(list(piece.part.episodes), pa.int64())))
        if self.filters is None:
            return table
        numbered = table.select(self.columns).append_column(_PLACE, pa.array(np.arange(table.num_rows)))
        kept = keep_rows(RecordBatch.from_arrow_table(numbered), self.filters)
        return table.take(kept.to_arrow_table()[_PLACE])

    def _with_frames(self, part: RowGroup, table: pa.Table) -> list[RecordBatch]:
        if not table.num_rows:
            return []
        files, videos = self.rows.files, [camera for camera in self.cameras if _is_video(self.rows, camera)]
        cuts = overlapped(
            lambda camera: video_cuts(files, part.episodes, camera, table, self.resize), videos, files.folder.remote
        )
        batches = list(_split(table.num_rows, cuts))
        columns = {name: Series.from_arrow(table[name], name) for name in self.columns}
        for camera in self.cameras:
            name = encoded_column(camera)
            columns[name] = (
                Series.from_pylist(share_decoding(cuts[videos.index(camera)], batches), name, pyobj="force")
                if camera in videos
                else Series.from_arrow(stored_pictures(files, table[camera]), name)
            )
        batch = RecordBatch.from_pydict(columns)
        if not self.cameras:
            return [batch]
        return [batch.slice(rows.start, rows.stop) for rows in batches]


def _split(count: int, cameras: list[list[FrameSelection]]) -> Iterable[slice]:
    if not cameras:
        return (slice(row, min(row + _STORED_BATCH_ROWS, count)) for row in range(0, count, _STORED_BATCH_ROWS))
    return batch_rows([sum(3 * math.prod(cut.size) for cut in row) for row in zip(*cameras, strict=True)])
