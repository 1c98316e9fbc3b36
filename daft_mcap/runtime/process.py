"""What is a process's own: its cores, and the threads, locks and connections that a forked child must not inherit."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TypeVar

import loky

T = TypeVar("T")


def per_process(make: Callable[[], T]) -> Callable[[], T]:
    """`make()`, kept for the life of each process. A child leaves its parent's value untouched, not even freed."""
    made: dict[int, T] = {}

    def get() -> T:
        pid = os.getpid()
        return made[pid] if pid in made else made.setdefault(pid, make())

    return get


cores: Callable[[], int] = per_process(loky.cpu_count)
"""How many cores this process can keep busy: the smaller of its affinity and its container's CPU quota."""
