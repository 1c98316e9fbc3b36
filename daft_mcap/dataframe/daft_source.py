"""The one Daft source: it hands a scan what Daft pushes down, and works around how Daft runs tasks."""

from __future__ import annotations

import asyncio
import threading
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from daft import DataType, Expression, Schema, Series
from daft.io import DataSource, DataSourceTask
from daft.io.pushdowns import Pushdowns
from daft.recordbatch import RecordBatch

from daft_mcap.dataframe.pruning import columns_of, keep_rows
from daft_mcap.dataframe.task_errors import serialized
from daft_mcap.errors import McapError
from daft_mcap.runtime import feed_decoders, shared_pool

Columns = Mapping[str, pa.DataType | None]
"""A type of None is a column of Python objects."""


@dataclass(frozen=True, eq=False)
class Query:
    """What is asked of a scan. It may give rows that fail `filters`, and more than `limit`."""

    columns: Columns
    filters: Expression | None
    limit: int | None

    @cached_property
    def schema(self) -> Schema:
        return _schema(self.columns)

    def batch(self, values: Mapping[str, Any]) -> RecordBatch:
        """From Arrow arrays and sequences of Python objects. Columns that are not asked for are left out."""
        return RecordBatch.from_pydict(
            {
                name: Series.from_pylist(list(values[name]), name, pyobj="force")
                if kind is None
                else Series.from_arrow(values[name], name)
                for name, kind in self.columns.items()
            }
        )


class Scan(DataSource):
    """A subclass says how a query splits into tasks. `key` is the column that is read where only rows are counted.

    `hidden` columns feed a UDF, so no filter can name them.
    """

    def __init__(self, columns: Columns, key: str, hidden: Collection[str] = ()) -> None:
        self._columns, self._key, self._hidden = columns, key, hidden

    @abstractmethod
    def split(self, query: Query) -> list[ScanTask]:
        """May block. Daft starts ten tasks at once and never stops one, so a few rows should come from one task."""

    @property
    def schema(self) -> Schema:
        return _schema(self._columns)

    async def get_tasks(self, pushdowns: Pushdowns) -> AsyncIterator[DataSourceTask]:
        for task in await asyncio.to_thread(self.tasks, pushdowns):
            yield task

    def tasks(self, pushdowns: Pushdowns) -> list[ScanTask]:
        wanted = {*(self._columns if pushdowns.columns is None else pushdowns.columns)}
        # Daft leaves the filter's own columns out of the projection, but still needs them.
        if pushdowns.filters is not None:
            wanted.update(columns_of(pushdowns.filters) or self._columns.keys() - self._hidden)
        columns = {name: kind for name, kind in self._columns.items() if name in (wanted or {self._key})}
        query = Query(columns, pushdowns.filters, pushdowns.limit)
        return self.split(query) or [ScanTask(query, _no_rows)]


@dataclass(frozen=True, eq=False)
class ScanTask(DataSourceTask):
    """`batches` is picklable, and may block. One that `waits` spends its time on requests, and not on a core."""

    query: Query
    batches: Callable[[Query], Iterator[RecordBatch]]
    waits: bool = True

    @property
    def schema(self) -> Schema:
        return self.query.schema

    async def read(self) -> AsyncIterator[RecordBatch]:
        loop, ready, closed = asyncio.get_running_loop(), asyncio.Queue[RecordBatch | None](), threading.Event()

        def produce() -> None:
            batches = self._up_to_limit()
            while not closed.is_set() and (batch := next(batches, None)) is not None:
                loop.call_soon_threadsafe(ready.put_nowait, batch)

        # Every task's coroutine runs on one thread, so the work is done on another. Daft starts about ten tasks at
        # once, and wants their rows in order: so one runs to its end before a later one gets a core.
        if not self.waits and any(kind is None for kind in self.query.columns.values()):
            produced = asyncio.wrap_future(feed_decoders(produce))
        else:
            produced = loop.run_in_executor(None if self.waits else shared_pool("scan"), produce)
        produced.add_done_callback(lambda _: ready.put_nowait(None))
        empty = RecordBatch.empty(self.schema)
        try:
            while (batch := await ready.get()) is not None:
                yield batch
        finally:
            closed.set()
        # A task's queue has no bound. These fill Daft's own, so the next task waits until this one's rows are taken.
        # And Daft can lose an error that comes before a task's first batch, and end the query as if all were well.
        for _ in range(2):
            yield empty
        try:
            await produced
        except McapError as error:
            raise serialized(error) from error

    def _up_to_limit(self) -> Iterator[RecordBatch]:
        filters, remaining = self.query.filters, self.query.limit
        if remaining == 0:
            return
        for rows in self.batches(self.query):
            if remaining is not None:
                rows = (rows if filters is None else keep_rows(rows, [filters])).head(remaining)
                remaining -= len(rows)
            if len(rows):
                yield rows
            if remaining == 0:
                return


def _no_rows(query: Query) -> Iterator[RecordBatch]:
    yield from ()


def _schema(columns: Columns) -> Schema:
    return Schema.from_pydict(
        {name: DataType.python() if kind is None else DataType.from_arrow_type(kind) for name, kind in columns.items()}
    )
