"""A task of any length, which makes its batches only as fast as Daft takes them."""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import AsyncIterator, Iterator
from functools import partial

from daft.recordbatch import RecordBatch

from daft_mcap.dataframe.daft_source import ScanTask
from daft_mcap.dataframe.task_errors import serialized
from daft_mcap.errors import McapError

# Daft holds the batch that it took last. The others wait in its queue.
_BATCHES_ALIVE = 4


class PacedTask(ScanTask):
    """Daft's queue has no bound, so this waits for the batches that it gave to be let go."""

    def read(self) -> AsyncIterator[RecordBatch]:  # type: ignore[override]
        return _PacedBatches(self._between_empty_batches())

    def _between_empty_batches(self) -> Iterator[RecordBatch]:
        """For the reasons that `ScanTask` has. Each is a new object, since it is counted until it is let go."""
        yield RecordBatch.empty(self.schema)
        yield from (batch.slice(0, len(batch)) for batch in self._up_to_limit())
        yield from (RecordBatch.empty(self.schema) for _ in range(2))


class _PacedBatches(AsyncIterator[RecordBatch]):
    """Daft does not cancel a task that it has no more use for, but drops its queue.

    The batches there are all that refers to a task that waits, so it is collected as garbage. A generator could not be
    closed at that point.
    """

    def __init__(self, batches: Iterator[RecordBatch]) -> None:
        self._batches, self._room = batches, asyncio.Semaphore(_BATCHES_ALIVE)
        self._given: dict[int, object] = {}

    async def __anext__(self) -> RecordBatch:
        asyncio.current_task()._log_destroy_pending = False  # type: ignore[union-attr]
        await self._room.acquire()
        try:
            batch = await asyncio.to_thread(next, self._batches, None)
        except McapError as error:
            raise serialized(error) from error
        if batch is None:
            raise StopAsyncIteration
        vars(batch)["room"] = self._room
        reference = weakref.ref(batch, partial(self._let_go, asyncio.get_running_loop()))
        self._given[id(reference)] = reference
        return batch

    def _let_go(self, loop: asyncio.AbstractEventLoop, reference: object) -> None:
        del self._given[id(reference)]
        loop.call_soon_threadsafe(self._room.release)
