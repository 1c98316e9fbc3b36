"""Decoders and scalers between uses. Setting one up costs as much as several frames."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Hashable
from multiprocessing import parent_process
from typing import Generic, TypeVar

from daft_mcap.runtime.process import cores, per_process

T = TypeVar("T")

_FEWEST, _MOST = 6, 32


def _most() -> int:
    """About one for each thread that decodes. A process such as a DataLoader's worker has one, for a few cameras."""
    return _FEWEST if parent_process() is not None else min(max(2 * cores(), _FEWEST), _MOST)


class ObjectPool(Generic[T]):
    """The few that were last given back, for any thread: Daft's keep no thread-local state between calls."""

    def __init__(self) -> None:
        self._shelf = per_process(lambda: (threading.Lock(), deque[tuple[Hashable, T]](maxlen=_most())))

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
