"""The threads that decode.

Daft runs a UDF's batches on as many threads as there are cores, but often has only one in hand: at a query's start and
end, and whenever its ordered queues wait. Sharing each batch out keeps every core decoding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from multiprocessing import parent_process
from typing import TypeVar

from daft_mcap.runtime.process import cores, per_process

T = TypeVar("T")
R = TypeVar("R")


_pool = per_process(lambda: ThreadPoolExecutor(cores(), "daft-mcap-decode"))


def run_all(work: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """The caller takes the jobs that no thread has begun, so it never waits in a queue. The first job's error wins."""
    # A process such as a DataLoader's worker is one of several that already fill the cores.
    if len(jobs) < 2 or cores() == 1 or parent_process() is not None:
        return list(map(work, jobs))
    futures = [Future[R](), *(_pool().submit(work, job) for job in jobs[1:])]
    for place, job in enumerate(jobs):
        if futures[place].cancel():
            futures[place] = own = Future[R]()
            try:
                own.set_result(work(job))
            except Exception as error:
                own.set_exception(error)
    wait(futures)
    return [future.result() for future in futures]
