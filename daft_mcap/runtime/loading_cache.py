"""A process-wide store of things that are costly to load, and that several threads ask for at the same moment."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from daft_mcap.runtime.lru import LruCache

T = TypeVar("T")


class LoadingCache(Generic[T]):
    """One thread loads a key while the others wait for it. Holds up to `capacity`, by `weigh`."""

    def __init__(self, capacity: int, weigh: Callable[[T], int]) -> None:
        self._loaded, self._weigh = LruCache[T](capacity), weigh
        self._forget_locks()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_locks)

    def _forget_locks(self) -> None:
        self._guard = threading.Lock()
        self._locks: WeakValueDictionary[Hashable, threading.Semaphore] = WeakValueDictionary()

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        with self._guard:
            lock = self._locks.setdefault(key, threading.Semaphore())
        with lock:
            if (value := self._loaded.get(key)) is None:
                value = load()
                self._loaded.put(key, value, self._weigh(value))
            return value
