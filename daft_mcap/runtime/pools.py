"""Decoders, scalers and models between uses. Setting one up costs as much as several frames."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from daft_mcap.runtime.budgets import budget
from daft_mcap.runtime.process import per_process

T = TypeVar("T")


class ObjectPool:
    """The few that were last given back, for any thread: Daft's keep no thread-local state between calls."""

    def __init__(self, capacity: int) -> None:
        self._lock = threading.Lock()
        self._idle: deque[tuple[Hashable, Any]] = deque(maxlen=capacity)

    def take(self, kind: Hashable, make: Callable[[], T]) -> T:
        """An idle one of that kind, or `make()`."""
        with self._lock:
            for index, (own, _) in enumerate(self._idle):
                if own == kind:
                    idle: T = self._idle[index][1]
                    del self._idle[index]
                    return idle
        return make()

    def give_back(self, kind: Hashable, idle: object) -> None:
        with self._lock:
            self._idle.appendleft((kind, idle))


@per_process
def object_pool(name: str) -> ObjectPool:
    """The pool that `budgets` lists under that name. Ask for it at each use: a forked child has its own."""
    return ObjectPool(budget(name))
