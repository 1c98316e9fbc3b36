"""Opens many recordings at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter, thread_time
from typing import TypeVar

from daft_mcap.container import Location, Recording, Settings, open_recording
from daft_mcap.errors import McapError
from daft_mcap.scan.cluster import open_on_cluster

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 128
_BLOCK = 16


def overlapped(work: Callable[[T], R], items: Sequence[T], remote: bool) -> list[R]:
    """Runs on many threads once the work is seen to wait on I/O. Until then, threads would only contend for the GIL."""
    results: list[R] = []
    while not remote and len(results) < len(items):
        began, cpu_began = perf_counter(), thread_time()
        results += map(work, items[len(results) : len(results) + _BLOCK])
        remote = perf_counter() - began > max(3 * (thread_time() - cpu_began), _BLOCK / 1000)
    if len(items) - len(results) < 2:
        return results + [work(item) for item in items[len(results) :]]
    pool = ThreadPoolExecutor(_THREADS)
    try:
        return results + list(pool.map(work, items[len(results) :]))
    finally:
        pool.shutdown(cancel_futures=True)


def open_all(locations: Sequence[Location], settings: Settings) -> list[Recording | None]:
    """None stands for a recording that `on_error` skips."""
    return open_on_cluster(_open_here, locations, settings)


def _open_here(locations: Sequence[Location], settings: Settings) -> list[Recording | None]:
    def attempt(location: Location) -> Recording | None:
        try:
            return open_recording(location, settings)
        except McapError as error:
            settings.skip_or_raise(location.path, "file", error, "The file is left out")
            return None

    return overlapped(attempt, locations, any(file.remote for location in locations for file in location.files))
