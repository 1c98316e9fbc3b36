"""Decoders and scalers between uses. Setting one up costs as much as several frames."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Hashable
from typing import Generic, TypeVar

from daft_mcap.storage.process import cores, per_process

T = TypeVar("T")


class Spares(Generic[T]):
    """The few that were last given back, for any thread: Daft's keep no thread-local state between calls."""

    def __init__(self) -> None:
        self._shelf = per_process(lambda: (threading.Lock(), deque[tuple[Hashable, T]](maxlen=2 * cores() + 2)))

    def take(self, kind: Hashable) -> T | None:
        lock, kept = self._shelf()
        with lock:
            place = next((place for place, (own, _) in enumerate(kept) if own == kind), None)
            if place is None:
                return None
            _, spare = kept[place]
            del kept[place]
            return spare

    def give_back(self, kind: Hashable, spare: T) -> None:
        lock, kept = self._shelf()
        with lock:
            kept.appendleft((kind, spare))
