"""The scan of any kind of row of recordings."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import daft
import pyarrow as pa
from daft.recordbatch import RecordBatch

from daft_mcap.dataframe.daft_source import Query, Scan, ScanTask
from daft_mcap.dataframe.lazy_scan import LazyScan
from daft_mcap.dataframe.pruning import matching_rows, matching_times
from daft_mcap.errors import format_bytes
from daft_mcap.scan.episodes import Catalog
from daft_mcap.scan.execute import read_pieces
from daft_mcap.scan.lazy import LazyCatalog
from daft_mcap.scan.plan import Plan, Task, step_under
from daft_mcap.scan.rows import RowSource
from daft_mcap.timeline.spans import ALWAYS, Spans


def scan(source: RowSource, catalog: Catalog | LazyCatalog) -> daft.DataFrame:
    """`path`, the source's columns and the episode table's, with columns, filters and limits pushed down."""
    if isinstance(catalog, LazyCatalog):
        return LazyScan(source, catalog).read()
    return _RecordingScan(source, catalog.beside(source.columns)).read()


class _RecordingScan(Scan):
    def __init__(self, source: RowSource, catalog: Catalog) -> None:
        super().__init__(catalog.row_columns(source.columns), "path")
        self._source, self._catalog, self._plan = source, catalog, Plan(catalog.episodes, source)

    @property
    def name(self) -> str:
        plan = self._plan
        return (
            f"MCAP: {self._source.describe()}; {len(plan.episodes):,} of {len(self._catalog.episodes):,} episodes, "
            f"{plan.chunk_count:,} chunks, {format_bytes(plan.size)}"
        )

    def split(self, query: Query) -> list[ScanTask]:
        plan, times = self._plan, ALWAYS
        if query.filters is not None and plan.episodes:
            kept = matching_rows(self._episode_columns(), query.filters)
            plan = Plan([plan.episodes[index] for index in kept.tolist()], self._source)
            times = matching_times(query.filters, self._source.time_columns)
        tasks = self._under_limit(plan, query.limit, times) or plan.tasks(self._catalog.options.task_bytes, times)
        return [self._task(query, pieces) for pieces in tasks if pieces]

    def _episode_columns(self) -> pa.Table:
        """`path` and the episode table's columns, with a row for each planned episode."""
        episodes, table = self._plan.episodes, self._catalog.columns
        paths = pa.array([episode.recording.path for episode in episodes], pa.large_string())
        if table is None:
            return pa.table({"path": paths})
        return table.take([episode.row for episode in episodes]).append_column("path", paths)

    def _under_limit(self, plan: Plan, limit: int | None, times: Spans) -> list[Task]:
        """For a few rows, one task that reads on until it has them."""
        if limit is None:
            return []
        rows = sum(self._source.estimate_rows(episode) for episode in plan.episodes)
        if (step := step_under(limit, plan, self._source, rows)) is None or limit >= rows > 64:
            return []
        return [[piece for task in plan.tasks(self._catalog.options.task_bytes, times, step) for piece in task]]

    def _task(self, query: Query, pieces: Task) -> ScanTask:
        table, first, last = self._catalog.columns, pieces[0].episode.row, pieces[-1].episode.row
        # A slice would be pickled with the whole table behind it.
        own = None if table is None else table.take(list(range(first, last + 1)))
        remote = any(piece.episode.recording.remote for piece in pieces)
        return ScanTask(query, partial(_batches, self._source.for_pieces(pieces), pieces, own, first), waits=remote)


def _batches(
    source: RowSource, pieces: Task, table: pa.Table | None, first_row: int, query: Query
) -> Iterator[RecordBatch]:
    return (query.batch(batch.columns) for batch in read_pieces(source, pieces, query.columns, table, first_row))
