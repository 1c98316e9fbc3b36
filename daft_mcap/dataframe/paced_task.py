"""A task of any length, which makes its batches only as fast as Daft takes them."""

from __future__ import annotations

import asyncio
import threading
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial

from daft import Series
from daft.recordbatch import RecordBatch

from daft_mcap.dataframe.daft_source import ScanTask
from daft_mcap.dataframe.task_errors import serialized
from daft_mcap.errors import McapError
from daft_mcap.video.track import FrameSelection

# Daft holds the batch that it took last. The others wait in its queue.
_BATCHES_ALIVE = 4
_LONGEST_ALONE_S = 1.0
"""A step such as `sort` keeps its rows until it has them all."""


@dataclass(frozen=True, eq=False)
class PacedTask(ScanTask):
    """Daft's queue has no bound, so this waits for the batches that it gave to be let go."""

    first_alone: bool = False
    """Whether its first batch is decoded before others are given. They would take most of the cores from it."""

    def read(self) -> AsyncIterator[RecordBatch]:
        return _PacedBatches(self._between_empty_batches())

    def _between_empty_batches(self) -> Iterator[RecordBatch]:
        """For the reasons that `ScanTask` has. Each is a new object, since it is counted until it is let go."""
        yield RecordBatch.empty(self.schema)
        for number, batch in enumerate(self._up_to_limit()):
            if number or not self.first_alone or None not in self.query.columns.values():
                yield batch.slice(0, len(batch))
                continue
            decoded: list[threading.Event] = []
            yield _watched(batch, decoded)
            yield RecordBatch.empty(self.schema)
            deadline = time.monotonic() + _LONGEST_ALONE_S
            for event in decoded:
                event.wait(deadline - time.monotonic())
        yield from (RecordBatch.empty(self.schema) for _ in range(2))


class _WatchedSelection(FrameSelection):
    __slots__ = ("__weakref__",)


def _watched(batch: RecordBatch, decoded: list[threading.Event]) -> RecordBatch:
    """The same rows. Adds an event for each camera, which is set when Daft drops that camera's packets."""
    columns = {column.name(): column for column in batch.columns()}
    for name, column in columns.items():
        values = column.to_pylist() if column.datatype().is_python() else []
        for row, one in enumerate(values):
            if isinstance(one, FrameSelection):
                values[row] = _WatchedSelection(one.track, one.frames, one.size, one.readers)
                decoded.append(threading.Event())
                weakref.finalize(values[row], decoded[-1].set)
                columns[name] = Series.from_pylist(values, name, pyobj="force")
                break
    return RecordBatch.from_pydict(columns)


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
