"""Every thread that the package starts."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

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
    threads = {"decode": cores(), "scan": cores() + 1, "fetch": CONNECTIONS}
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
    if (threads := cores()) == 1 or is_worker():
        return list(map(work, jobs))
    waiting, computing = deque(enumerate(jobs)), _computing()
    results: list[Any] = [None] * len(jobs)
    errors: dict[int, Exception] = {}
    assistants: list[tuple[object, Future[None]]] = []

    def run_next() -> None:
        try:
            index, job = waiting.popleft()
        except IndexError:
            return
        try:
            results[index] = work(job)
        except Exception as error:
            errors[index] = error

    def assist(token: object) -> None:
        computing.add(own := threading.get_ident())
        computing.discard(token)
        try:
            while waiting and len(computing) <= threads:
                run_next()
        finally:
            computing.discard(own)

    nested = (caller := threading.get_ident()) in computing
    computing.add(caller)
    try:
        while waiting:
            for _ in range(min(threads - len(computing), len(waiting) - 1)):
                computing.add(token := object())
                assistants.append((token, shared_pool("decode").submit(assist, token)))
            run_next()
    finally:
        # After an interrupt, the other threads begin no further job.
        waiting.clear()
        computing.discard(caller)
        computing.difference_update([token for token, assistant in assistants if assistant.cancel()])
    for _, assistant in assistants:
        if not assistant.cancelled():
            assistant.result()
    if nested:
        computing.add(caller)
    if errors:
        raise errors[min(errors)]
    return results


class _Feeders:
    def __init__(self) -> None:
        self._pool, self._lock = _executor("packets", cores()), threading.Lock()
        self._waiting: deque[tuple[Callable[[], None], Future[None]]] = deque()
        self._running = 0

    def submit(self, work: Callable[[], None]) -> Future[None]:
        self._waiting.append((work, done := Future[None]()))
        self._start(0)
        return done

    def _start(self, ended: int) -> None:
        with self._lock:
            self._running -= ended
            while self._waiting and self._running < max((cores() + 1) // 2, cores() - len(_computing())):
                self._pool.submit(self._run, *self._waiting.popleft())
                self._running += 1

    def _run(self, work: Callable[[], None], done: Future[None]) -> None:
        try:
            if done.set_running_or_notify_cancel():
                work()
                done.set_result(None)
        except BaseException as error:
            done.set_exception(error)
        finally:
            self._start(1)


_feeders = per_process(_Feeders)


def feed_decoders(work: Callable[[], None]) -> Future[None]:
    """Runs scans in turn on half of the cores, and on the others too while `run_all` leaves those free.

    A scan is most often a small part of the work, and more at once would only keep the GIL from the decoders. But where
    few frames are chosen, or they are raw, it is nearly all of it.
    """
    return _feeders().submit(work)
