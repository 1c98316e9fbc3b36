"""Threads, memory budgets and caches, made in one place from the CPU quota, and safe across `fork`."""

# ruff: noqa: F401
from daft_mcap.runtime.ahead import ReadAhead, map_on_threads, overlapped, read_ahead
from daft_mcap.runtime.budgets import budget, cores, memory
from daft_mcap.runtime.caches import cache, object_pool
from daft_mcap.runtime.process import after_fork, lock, per_process
from daft_mcap.runtime.splitting import split_by_weight, split_evenly
from daft_mcap.runtime.threads import feed_decoders, run_all, shared_pool, start_thread, thread_pool
