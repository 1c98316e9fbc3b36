"""Fetches byte ranges ahead of their reader, within a budget that the whole process shares."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from daft_mcap.runtime.process import per_process
from daft_mcap.storage.base import Buffer
from daft_mcap.storage.faults import abandoned

BUDGET_BYTES = 256 << 20
"""Fetched or on its way, and not yet asked for, over all readers of a process."""
CONNECTIONS = 64
"""Requests that a process makes ahead of need at one time."""

_FIRST_REQUEST_BYTES = 1 << 20
_REQUEST_BYTES = 4 << 20
_FIRST_LEAD_BYTES = 8 << 20
_LEAD_BYTES = 32 << 20
_LEAD_REQUESTS = 32
_GAP_BYTES = 4096

Read = Callable[[int, int], Buffer]


@dataclass
class RangeRequest:
    """One stretch of a file, and the wanted `(offset, length)`s inside it."""

    start: int
    end: int
    ranges: list[tuple[int, int]]

    @property
    def length(self) -> int:
        return self.end - self.start


def join_neighbours(ranges: Sequence[tuple[int, int]]) -> Iterator[RangeRequest]:
    """Requests in the order of `ranges`. The first are small, so that the reader starts soon.

    A gap is bridged only where it is tiny, and under a tenth of the range after it.
    """
    request, limit = None, _FIRST_REQUEST_BYTES
    for offset, length in ranges:
        offset, length = int(offset), int(length)
        if request is not None:
            near = request.start <= offset <= request.end + min(_GAP_BYTES, length // 10)
            if near and offset + length - request.start <= limit:
                request.end = max(request.end, offset + length)
                request.ranges.append((offset, length))
                continue
            yield request
            limit = min(2 * limit, _REQUEST_BYTES)
        request = RangeRequest(offset, offset + length, [(offset, length)])
    if request is not None:
        yield request


class _Fetcher:
    def __init__(self) -> None:
        self.held_bytes = 0
        self._lock = threading.RLock()  # The garbage collector may close a reader while this is held.
        self._threads = ThreadPoolExecutor(CONNECTIONS, thread_name_prefix="daft-mcap-fetch")

    def start(self, read: Read, request: RangeRequest, stop: threading.Event) -> Future[Buffer] | None:
        """None where the budget is spent. Nobody waits for it, so readers cannot block one another."""
        with self._lock:
            if self.held_bytes + request.length > BUDGET_BYTES:
                return None
            self.held_bytes += request.length
        return self._threads.submit(_fetch, read, request, stop)

    def release(self, request: RangeRequest, future: Future[Buffer]) -> None:
        def give_back(_: object) -> None:
            with self._lock:
                self.held_bytes -= request.length

        future.add_done_callback(give_back)


def _fetch(read: Read, request: RangeRequest, stop: threading.Event) -> Buffer:
    abandoned.set(stop)
    return read(request.start, request.length)


_fetcher = per_process(_Fetcher)


def fetch_ahead(read: Read, ranges: Sequence[tuple[int, int]]) -> Generator[Buffer, None, None]:
    """`read(offset, length)` of each range in turn. The lead grows as the reader shows that it reads on."""
    fetcher, stop = _fetcher(), threading.Event()
    waiting = deque(join_neighbours(ranges))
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
                data = read(request.start, request.length) if future is None or future.cancel() else future.result()
            finally:
                if future is not None:
                    fetcher.release(request, future)
            lead_bytes = min(lead_bytes + request.length, _LEAD_BYTES)
            for offset, length in request.ranges:
                yield data[offset - request.start : offset - request.start + length]
    finally:
        if fetcher is _fetcher():
            stop.set()
            for request, future in started:
                future.cancel()
                fetcher.release(request, future)
