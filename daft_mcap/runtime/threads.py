"""Every thread that the package starts."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import TypeVar

from daft_mcap.runtime.budgets import cores, is_worker
from daft_mcap.runtime.process import per_process

T = TypeVar("T")
R = TypeVar("R")

CONNECTIONS = 64
"""Requests for byte ranges that a process makes ahead of need at one time."""


def _executor(name: str, threads: int) -> Executor:
    return ThreadPoolExecutor(threads, f"daft-mcap-{name}")


@per_process
def shared_pool(name: str) -> Executor:
    """Threads that the whole process shares. Their jobs must never wait for one that is still queued there."""
    # Daft starts about ten scan tasks at once. With a thread each, all would be late, and each heap would stay full.
    return _executor(name, {"decode": cores(), "scan": cores() + 1, "fetch": CONNECTIONS}[name])


@contextmanager
def thread_pool(threads: int) -> Iterator[Executor]:
    """Threads of the block's own, so it may be nested in any job. Jobs not begun by its end are dropped.

    An error waits for the running ones, so nothing is written after it. An interrupt or a closed generator does not.
    """
    pool, waits = _executor("job", threads), True
    try:
        yield pool
    except BaseException as error:
        waits = isinstance(error, Exception)
        raise
    finally:
        pool.shutdown(waits, cancel_futures=True)


def start_thread(name: str, work: Callable[..., object], *arguments: object) -> threading.Thread:
    """A background thread, which does not keep the process alive."""
    thread = threading.Thread(target=work, name=f"daft-mcap-{name}", args=arguments, daemon=True)
    thread.start()
    return thread


def run_all(work: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """`map` on all cores, for jobs that compute. The first job's error wins.

    Daft runs a UDF's batches on as many threads as there are cores, but often has only one in hand, so each batch is
    shared out. The caller takes the jobs that no thread has begun: it never waits in a queue, and calls may be nested.
    """
    if len(jobs) < 2 or cores() == 1 or is_worker():
        return list(map(work, jobs))
    futures = [Future[R](), *(shared_pool("decode").submit(work, job) for job in jobs[1:])]
    for index, job in enumerate(jobs):
        if futures[index].cancel():
            futures[index] = own = Future[R]()
            try:
                own.set_result(work(job))
            except Exception as error:
                own.set_exception(error)
    wait(futures)
    return [future.result() for future in futures]
