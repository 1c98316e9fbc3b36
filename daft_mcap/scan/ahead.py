"""Reads the next pieces of a remote task while the current one is used."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from daft_mcap.scan.rows import Batch, Piece

_PIECES = 16
_FIRST_BYTES = 4 << 20
_MOST_BYTES = 32 << 20


def read_ahead(
    read: Callable[[Piece], Iterator[Batch]], pieces: Iterable[Piece], growth: float
) -> Generator[Batch, None, None]:
    """The batches of each piece in turn. A short file is a round trip or two, which would otherwise add up.

    The lead grows as pieces are used, so a reader that stops early wastes little.
    """
    upcoming = iter(pieces)
    waiting = deque(islice(upcoming, _PIECES + 1))
    started: deque[tuple[Piece, Future[list[Batch]]]] = deque()
    lead = _FIRST_BYTES
    threads = ThreadPoolExecutor(_PIECES, thread_name_prefix="daft-mcap-piece")
    try:
        while started or waiting:
            piece, future = started.popleft() if started else (waiting.popleft(), None)
            room = min(lead, _MOST_BYTES / growth) - sum(ahead.size for ahead, _ in started)
            while waiting and len(started) < _PIECES:
                if waiting[0].size > room and (started or lead == _FIRST_BYTES):
                    break
                ahead = waiting.popleft()
                room -= ahead.size
                started.append((ahead, threads.submit(list, read(ahead))))
            yield from read(piece) if future is None else future.result()
            lead += piece.size
            waiting.extend(islice(upcoming, 1))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
