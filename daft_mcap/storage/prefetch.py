"""Fetches byte ranges ahead of their reader, within a budget that the whole process shares."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future

from daft_mcap.runtime import budget, per_process, shared_pool
from daft_mcap.storage.base import Buffer
from daft_mcap.storage.ranges import Range, RangeRequest, join_ranges
from daft_mcap.storage.retries import abandoned

# The first requests are small, so that the reader starts soon.
_REQUEST_BYTES = (1 << 20, 2 << 20, 4 << 20)
_GAP_BYTES, _GAP_SHARE = 4096, 0.1
_FIRST_LEAD_BYTES = 8 << 20
_LEAD_BYTES = 32 << 20
_LEAD_REQUESTS = 32

Read = Callable[[int, int], Buffer]


class _Fetcher:
    def __init__(self) -> None:
        self.held_bytes = 0
        self._lock = threading.RLock()  # The garbage collector may close a reader while this is held.

    def start(self, read: Read, request: RangeRequest, stop: threading.Event) -> Future[Buffer] | None:
        """None where the budget is spent. Nobody waits for it, so readers cannot block one another."""

        def fetch() -> Buffer:
            abandoned.set(stop)
            return read(request.offset, request.length)

        with self._lock:
            if self.held_bytes + request.length > budget("prefetch"):
                return None
            self.held_bytes += request.length
        return shared_pool("fetch").submit(fetch)

    def release(self, request: RangeRequest, future: Future[Buffer]) -> None:
        def give_back(_: object) -> None:
            with self._lock:
                self.held_bytes -= request.length

        future.add_done_callback(give_back)


_fetcher = per_process(_Fetcher)


def fetch_ahead(read: Read, ranges: Sequence[Range]) -> Generator[Buffer, None, None]:
    """`read(offset, length)` of each range in turn. The lead grows as the reader shows that it reads on."""
    fetcher, stop = _fetcher(), threading.Event()
    waiting = deque(join_ranges(((int(at), int(size)) for at, size in ranges), _GAP_BYTES, _GAP_SHARE, _REQUEST_BYTES))
    started: deque[tuple[RangeRequest, Future[Buffer]]] = deque()
    lead_bytes = _FIRST_LEAD_BYTES
    try:
        while started or waiting:
            if fetcher is not _fetcher():  # A fork has left the fetching threads behind.
                waiting.extendleft(request for request, _ in reversed(started))
                started.clear()
                fetcher, stop = _fetcher(), threading.Event()
            request, future = started.popleft() if started else (waiting.popleft(), None)
            try:
                room = lead_bytes - sum(ahead.length for ahead, _ in started)
                while waiting and len(started) < _LEAD_REQUESTS and room > 0:
                    if (begun := fetcher.start(read, waiting[0], stop)) is None:
                        break
                    room -= waiting[0].length
                    started.append((waiting.popleft(), begun))
                # One that still queues behind other readers' requests is made here instead.
                data = read(request.offset, request.length) if future is None or future.cancel() else future.result()
            finally:
                if future is not None:
                    fetcher.release(request, future)
            lead_bytes = min(lead_bytes + request.length, _LEAD_BYTES)
            yield from request.split(data)
    finally:
        if fetcher is _fetcher():
            stop.set()
            for request, future in started:
                future.cancel()
                fetcher.release(request, future)
