"""The threads that decode.

Daft runs a UDF's batches on as many threads as there are cores, but often has only one in hand: at a query's start and
end, and whenever its ordered queues wait. Sharing each batch out keeps every core decoding. Even a single job
comes here, since Daft's threads lose their spare decoder and scaler after each call.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from multiprocessing import parent_process
from typing import TypeVar

from daft_mcap.storage.process import cores, per_process

T = TypeVar("T")
R = TypeVar("R")


_pool = per_process(lambda: ThreadPoolExecutor(cores() + (cores() > 1), "daft-mcap-decode"))


def run_all(work: Callable[[T], R], jobs: Sequence[T]) -> list[R]:
    """`work` must not call this in turn, or the threads may all wait for each other."""
    # A process such as a DataLoader's worker is one of several that already fill the cores.
    if parent_process() is not None:
        return list(map(work, jobs))
    futures = [_pool().submit(work, job) for job in jobs]
    wait(futures)
    return [future.result() for future in futures]
