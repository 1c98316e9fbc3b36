"""Every thread that the package starts."""

from __future__ import annotations

import threading
from collections import deque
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
    # A scan that feeds decoders is a small part of the work, and more of them would only keep the GIL from those.
    threads = {"decode": cores(), "scan": cores() + 1, "packets": (cores() + 1) // 2, "fetch": CONNECTIONS}
    return _executor(name, threads[name])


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


@per_process
def _computing() -> set[object]:
    """A token for each thread that is at work in `run_all`, or is on its way there."""
    return set()


def run_all(work: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """`map` on the cores that other calls leave free, for jobs that compute. The first job's error wins.

    Daft runs a UDF's batches on as many threads as there are cores, but often has only one in hand, so each batch is
    shared out. The caller takes the jobs that no thread has begun: it never waits in a queue, and calls may be nested.
    More threads than cores would evict each other's reference pictures, and be preempted while they hold the GIL.
    """
    if cores() == 1 or is_worker():
        return list(map(work, jobs))
    futures = [Future[R]() for _ in jobs]
    waiting, computing = deque(zip(jobs, futures, strict=True)), _computing()

    def run_next() -> None:
        try:
            job, future = waiting.popleft()
        except IndexError:
            return
        try:
            future.set_result(work(job))
        except BaseException as error:
            future.set_exception(error)
            if not isinstance(error, Exception):
                raise

    def assist(token: object) -> None:
        computing.add(own := threading.get_ident())
        computing.discard(token)
        try:
            while waiting and len(computing) <= cores():
                run_next()
        finally:
            computing.discard(own)

    nested = (caller := threading.get_ident()) in computing
    computing.add(caller)
    try:
        while waiting:
            for _ in range(min(cores() - len(computing), len(waiting) - 1)):
                computing.add(token := object())
                shared_pool("decode").submit(assist, token)
            run_next()
    finally:
        computing.discard(caller)
    wait(futures)
    if nested:
        computing.add(caller)
    return [future.result() for future in futures]
