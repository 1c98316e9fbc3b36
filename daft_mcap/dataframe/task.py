"""A source task that works around how Daft runs them."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator

from daft.io import DataSourceTask
from daft.recordbatch import RecordBatch


class BlockingTask(DataSourceTask):
    @abstractmethod
    def batches(self) -> Iterator[RecordBatch]:
        """May block."""

    async def read(self) -> AsyncIterator[RecordBatch]:
        # Daft can lose an error that comes before a task's first batch, and end the query as if all were well.
        yield RecordBatch.empty(self.schema)
        # Every task's coroutine runs on one thread, so the work is done on another.
        batches = self.batches()
        while (batch := await asyncio.to_thread(next, batches, None)) is not None:
            yield batch
        # A task's queue has no bound. These fill Daft's own, so the next task waits until this one's rows are taken.
        for _ in range(2):
            yield RecordBatch.empty(self.schema)
