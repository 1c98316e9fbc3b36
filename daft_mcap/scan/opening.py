"""Opens many recordings at once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import perf_counter, thread_time
from typing import TypeVar

from daft_mcap.container import Location, Recording, Settings, open_recording
from daft_mcap.container.settings import with_way_out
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
    return [None if isinstance(one, McapError) else one for one in open_each(locations, settings)]


def open_each(
    locations: Sequence[Location], settings: Settings, keep_going: bool = False
) -> list[Recording | McapError]:
    """Each recording, or the error for which it is left out. `keep_going` neither raises that nor warns of it."""
    return open_on_cluster(partial(_open_here, keep_going=keep_going), locations, settings)


def _open_here(locations: Sequence[Location], settings: Settings, keep_going: bool) -> list[Recording | McapError]:
    def attempt(location: Location) -> Recording | McapError:
        try:
            return open_recording(location, settings)
        except McapError as error:
            if not keep_going:
                settings.skip_or_raise(location.path, "file", error, "The file is left out")
            return error if settings.skip_errors else with_way_out(error, location.path)

    return overlapped(attempt, locations, any(file.remote for location in locations for file in location.files))
