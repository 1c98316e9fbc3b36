"""Any kind of row as a Daft data source."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from dataclasses import dataclass

import daft
import pyarrow as pa
from daft import DataType, Expression, Schema, Series
from daft.io import DataSource, DataSourceTask
from daft.io.pushdowns import Pushdowns
from daft.recordbatch import RecordBatch

from daft_mcap.dataframe.pruning import columns_of, keep_rows, matching_episodes, matching_times
from daft_mcap.dataframe.task import BlockingTask
from daft_mcap.errors import format_bytes
from daft_mcap.scan.episodes import Catalog
from daft_mcap.scan.execute import read_pieces
from daft_mcap.scan.plan import Plan, Task
from daft_mcap.scan.rows import MAX_TASK_BYTES, Batch, RowSource
from daft_mcap.timeline.spans import ALWAYS, Spans

_SMALL_LIMIT_BYTES = 512 << 20
_SMALL_STEP_BYTES = 2 << 20


def scan(source: RowSource, catalog: Catalog) -> daft.DataFrame:
    """`path`, the source's columns and the episode table's, with columns, filters and limits pushed down."""
    return _Scan(source, catalog.beside(source.columns)).read()


def _schema(columns: Mapping[str, pa.DataType | None]) -> Schema:
    return Schema.from_pydict(
        {name: DataType.python() if kind is None else DataType.from_arrow_type(kind) for name, kind in columns.items()}
    )


class _Scan(DataSource):
    def __init__(self, source: RowSource, catalog: Catalog) -> None:
        self._source, self._catalog = source, catalog
        self._columns = catalog.row_columns(source.columns)
        self._plan = Plan(catalog.episodes, source)

    @property
    def name(self) -> str:
        plan = self._plan
        return (
            f"MCAP: {self._source.describe()}; {len(plan.episodes):,} of {len(self._catalog.episodes):,} episodes, "
            f"{plan.chunk_count:,} chunks, {format_bytes(plan.size)}"
        )

    @property
    def schema(self) -> Schema:
        return _schema(self._columns)

    async def get_tasks(self, pushdowns: Pushdowns) -> AsyncIterator[DataSourceTask]:
        for task in await asyncio.to_thread(self._tasks, pushdowns):
            yield task

    def _tasks(self, pushdowns: Pushdowns) -> list[_ScanTask]:
        plan, times, table = self._plan, ALWAYS, self._catalog.columns
        if pushdowns.filters is not None:
            plan = Plan(matching_episodes(plan.episodes, table, pushdowns.filters), self._source)
            times = matching_times(pushdowns.filters, self._source.time_columns)
        tasks = self._under_limit(plan, pushdowns.limit, times) or plan.tasks(self._catalog.options.task_bytes, times)

        # Daft leaves the filter's own columns out of the projection, but still needs them.
        wanted = {*(self._columns if pushdowns.columns is None else pushdowns.columns)}
        if pushdowns.filters is not None:
            wanted.update(columns_of(pushdowns.filters) or self._columns)
        columns = {name: kind for name, kind in self._columns.items() if name in wanted} or {"path": pa.large_string()}
        return [
            _ScanTask(self._source, pieces, columns, *_rows_of(table, pieces), pushdowns.filters, pushdowns.limit)
            for pieces in tasks or [[]]
        ]

    def _under_limit(self, plan: Plan, limit: int | None, times: Spans) -> list[Task]:
        """Daft starts ten tasks at once and never stops one. For a few rows, one task reads on until it has them."""
        if limit is None:
            return []
        rows = sum(self._source.estimate_rows(episode) for episode in plan.episodes)
        expected = limit * plan.size / max(rows, 1)
        if expected * self._source.growth > _SMALL_LIMIT_BYTES or limit >= rows > 64:
            return []
        step = int(min(max(expected / 4, _SMALL_STEP_BYTES), MAX_TASK_BYTES))
        return [[piece for task in plan.tasks(self._catalog.options.task_bytes, times, step) for piece in task]]


def _rows_of(table: pa.Table | None, pieces: Task) -> tuple[pa.Table | None, int]:
    if table is None or not pieces:
        return None, 0
    # A slice would be pickled with the whole table behind it.
    first, last = pieces[0].episode.row, pieces[-1].episode.row
    return table.take(list(range(first, last + 1))), first


@dataclass(frozen=True, eq=False)
class _ScanTask(BlockingTask):
    source: RowSource
    pieces: Task
    columns: Mapping[str, pa.DataType | None]
    table: pa.Table | None
    first_row: int
    filters: Expression | None
    limit: int | None

    @property
    def schema(self) -> Schema:
        return _schema(self.columns)

    @property
    def waits(self) -> bool:
        return any("://" in piece.episode.recording.path for piece in self.pieces)

    def batches(self) -> Iterator[RecordBatch]:
        remaining = self.limit
        if remaining == 0:
            return
        for batch in read_pieces(self.source, self.pieces, self.columns, self.table, self.first_row):
            rows = self._convert(batch)
            if remaining is not None:
                rows = (rows if self.filters is None else keep_rows(rows, self.filters)).head(remaining)
                remaining -= len(rows)
            if len(rows):
                yield rows
            if remaining == 0:
                return

    def _convert(self, batch: Batch) -> RecordBatch:
        return RecordBatch.from_pydict(
            {
                name: Series.from_pylist(list(batch.columns[name]), name, pyobj="force")
                if kind is None
                else Series.from_arrow(batch.columns[name], name)
                for name, kind in self.columns.items()
            }
        )
