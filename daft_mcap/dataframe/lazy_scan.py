"""The scan of an input that is planned as it is read. Daft lists every task before it runs one, so none is planned."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import daft
import pyarrow as pa
from daft import Expression
from daft.recordbatch import RecordBatch

from daft_mcap.dataframe.daft_source import Query, Scan, ScanTask
from daft_mcap.dataframe.paced_task import PacedTask
from daft_mcap.dataframe.pruning import matching_rows, matching_times
from daft_mcap.runtime import ReadAhead, cores, thread_pool
from daft_mcap.scan.execute import read_pieces
from daft_mcap.scan.lazy import LazyCatalog
from daft_mcap.scan.plan import Plan, Task, step_under
from daft_mcap.scan.requested import RequestedSpan
from daft_mcap.scan.rows import MAX_TASK_BYTES, Batch, RowSource
from daft_mcap.scan.shares import shares
from daft_mcap.timeline.spans import ALWAYS, Spans

_MOST_TASKS_AHEAD = 8


class LazyScan(Scan):
    """On one machine it is a single task, which plans and reads a little ahead on threads of its own."""

    def __init__(self, source: RowSource, catalog: LazyCatalog) -> None:
        super().__init__(catalog.sample.row_columns(source.columns), "path")
        self._source, self._catalog = source, catalog

    @property
    def name(self) -> str:
        return f"MCAP: {self._source.describe()}; {len(self._catalog.listing):,} episodes, planned as they are read"

    def split(self, query: Query) -> list[ScanTask]:
        catalog, times, step = self._catalog, ALWAYS, self._step_under(query.limit)
        if query.filters is not None:
            catalog = replace(catalog, listing=catalog.listing.take(self._matching(query.filters)))
            times = matching_times(query.filters, self._source.time_columns)
        if step or daft.get_or_infer_runner_type() == "native":
            batches = partial(_batches, catalog, times, step or MAX_TASK_BYTES, (0, 1))
            return [PacedTask(query, batches, first_alone=True)]
        parts = shares(catalog, self._source)
        return [PacedTask(query, partial(_batches, own, times, MAX_TASK_BYTES, share)) for own, share in parts]

    def _step_under(self, limit: int | None) -> int | None:
        """The bytes to read at a time, where the limit is small."""
        if limit is None:
            return None
        plan = Plan(self._catalog.sample.episodes, self._source)
        return step_under(limit, plan, self._source, sum(map(self._source.estimate_rows, plan.episodes)))

    def _matching(self, filters: Expression) -> list[int]:
        listing, wanted = self._catalog.listing, self._catalog.listing.wanted
        paths = pa.array([one.encode(errors="replace") for one in listing.paths], pa.large_string())
        # Only opening its bag tells which path the row of a split has.
        splits = {at for at, one in enumerate(wanted.items) if isinstance(one, RequestedSpan) and one.split}
        if listing.columns is None or wanted.rows is None:
            return sorted(splits.union(matching_rows(pa.table({"path": paths}), filters).tolist()))
        table = listing.columns.take(pa.array(wanted.rows, pa.int64()))
        splits = splits and splits.intersection(matching_rows(table, filters).tolist())
        return sorted(splits.union(matching_rows(table.append_column("path", paths), filters).tolist()))


def _batches(
    catalog: LazyCatalog, times: Spans, step: int, share: tuple[int, int], query: Query
) -> Iterator[RecordBatch]:
    def read(planned: tuple[RowSource, Task]) -> Iterator[Batch]:
        return read_pieces(*planned, query.columns, catalog.listing.columns)

    tasks = ((source, task) for source, some in catalog.tasks(times, step, share) for task in some if task)
    if (first := next(tasks, None)) is None:
        return
    yield from (query.batch(batch.columns) for batch in read(first))
    most = _MOST_TASKS_AHEAD if first[1][0].episode.recording.remote else min(cores(), _MOST_TASKS_AHEAD)
    with thread_pool(most) as pool:
        # The lead grows as tasks are used, so a query that stops early wastes little.
        ahead, lead = ReadAhead(lambda planned: list(read(planned)), tasks, pool), 1
        ahead.fill(lead)
        while ahead:
            current = ahead.pop()
            ahead.fill(lead)
            lead, batches = min(lead + 1, most), current.result()
            while batches:
                yield query.batch(batches.pop(0).columns)
