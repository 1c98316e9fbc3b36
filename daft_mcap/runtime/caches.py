"""The process's caches of recently used things and pools of idle ones, each bounded by its budget."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable
from operator import itemgetter
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from cachetools import LRUCache

from daft_mcap.runtime.budgets import budget
from daft_mcap.runtime.process import per_process

T = TypeVar("T")

_ABSENT: Any = object()


class Cache:
    """Safe across threads. The newest entry always stays, however heavy."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: LRUCache[Hashable, tuple[Any, int]] = LRUCache(capacity, itemgetter(1))
        self._lock = threading.Lock()
        self._loading: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def get(self, key: Hashable, default: Any = None) -> Any:
        with self._lock:
            try:
                return self._entries[key][0]
            except KeyError:
                return default

    def put(self, key: Hashable, value: T, weight: int = 1) -> T:
        with self._lock:
            self._entries.pop(key, None)  # Or the old value's weight would push others out.
            self._entries[key] = value, min(weight, self.capacity)
        return value

    def load(self, key: Hashable, make: Callable[[], T], weigh: Callable[[T], int] = lambda _: 1) -> T:
        """The kept value, or `make()`. One thread makes it while others that want the same key wait."""
        value: T = self.get(key, _ABSENT)
        if value is _ABSENT:
            with self._lock:
                turn = self._loading.setdefault(key, threading.Lock())
            with turn:
                if (value := self.get(key, _ABSENT)) is _ABSENT:
                    self.put(key, value := make(), weigh(value))
        return value

    def discard(self, key: Hashable, value: object) -> bool:
        """Drops the key only while it has this value: of many threads that find one stale, the first renews it."""
        with self._lock:
            return self._entries.get(key, (_ABSENT,))[0] is value and bool(self._entries.pop(key))

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()


@per_process
def cache(name: str) -> Cache:
    """The cache that `budgets` lists under that name. Ask for it at each use: a forked child has its own."""
    return Cache(budget(name))


class ObjectPool:
    """Decoders, scalers or models between uses: setting one up costs as much as several frames.

    It keeps the few that were last given back, for any thread, since Daft's keep no thread-local state between calls.
    """

    def __init__(self, capacity: int) -> None:
        self._lock = threading.Lock()
        self._idle: deque[tuple[object, Any]] = deque(maxlen=capacity)

    def take(self, kind: object, make: Callable[[], T]) -> T:
        """An idle one of that kind, or `make()`."""
        with self._lock:
            for index, (own, _) in enumerate(self._idle):
                if own == kind:
                    idle: T = self._idle[index][1]
                    del self._idle[index]
                    return idle
        return make()

    def give_back(self, kind: object, idle: object) -> None:
        with self._lock:
            self._idle.appendleft((kind, idle))


@per_process
def object_pool(name: str) -> ObjectPool:
    """The pool that `budgets` lists under that name. Ask for it at each use: a forked child has its own."""
    return ObjectPool(budget(name))
