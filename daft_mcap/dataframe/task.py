"""A source task that works around how Daft runs them."""

from __future__ import annotations

import asyncio
from abc import abstractmethod
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor

from daft.io import DataSourceTask
from daft.recordbatch import RecordBatch

from daft_mcap.dataframe.task_errors import serialized
from daft_mcap.errors import McapError
from daft_mcap.runtime.process import cores, per_process

# Daft starts about ten tasks at once. With a thread each, all would be late, and each heap would stay full.
_local_threads = per_process(lambda: ThreadPoolExecutor(cores() + 1, "daft-mcap-scan"))


class BlockingTask(DataSourceTask):
    @property
    def waits(self) -> bool:
        """Whether it spends its time on requests, and not on a core."""
        return True

    @abstractmethod
    def batches(self) -> Iterator[RecordBatch]:
        """May block."""

    async def read(self) -> AsyncIterator[RecordBatch]:
        # Daft can lose an error that comes before a task's first batch, and end the query as if all were well.
        yield RecordBatch.empty(self.schema)
        # Every task's coroutine runs on one thread, so the work is done on another.
        batches, threads = self.batches(), None if self.waits else _local_threads()
        try:
            while (batch := await asyncio.get_running_loop().run_in_executor(threads, next, batches, None)) is not None:
                yield batch
        except McapError as error:
            raise serialized(error) from error
        # A task's queue has no bound. These fill Daft's own, so the next task waits until this one's rows are taken.
        for _ in range(2):
            yield RecordBatch.empty(self.schema)
