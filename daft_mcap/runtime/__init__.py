"""Threads, memory budgets and caches, made in one place from the CPU quota, and safe across `fork`."""

from daft_mcap.runtime.ahead import ReadAhead, map_on_threads, overlapped, read_ahead
from daft_mcap.runtime.budgets import budget, cores, memory
from daft_mcap.runtime.caches import cache
from daft_mcap.runtime.pools import object_pool
from daft_mcap.runtime.process import after_fork, lock, per_process
from daft_mcap.runtime.splitting import split_by_weight, split_evenly
from daft_mcap.runtime.threads import run_all, shared_pool, start_thread, thread_pool

__all__ = [
    "ReadAhead",
    "after_fork",
    "budget",
    "cache",
    "cores",
    "lock",
    "map_on_threads",
    "memory",
    "object_pool",
    "overlapped",
    "per_process",
    "read_ahead",
    "run_all",
    "shared_pool",
    "split_by_weight",
    "split_evenly",
    "start_thread",
    "thread_pool",
]
