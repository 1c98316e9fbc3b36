"""Arrays whose memory is used again once nothing refers to it. A fresh page costs more than filling it."""

from __future__ import annotations

import math
import operator
import weakref
from collections.abc import Callable

import numpy as np

from daft_mcap.runtime.budgets import budget

_SMALL_BYTES = 64 << 10
_spare: dict[int, list[np.ndarray]] = {}


def borrowed(memory: np.ndarray, give_back: Callable[[], object]) -> np.ndarray:
    """The same bytes. `give_back` is called, on any thread, when they have no more views or tensors."""
    # Views of an array that stands on a memoryview all refer to that array, and never past it.
    array = np.frombuffer(memory.data, np.uint8)
    weakref.finalize(array, give_back).atexit = False
    return array


def empty(shape: tuple[int, ...], dtype: np.dtype | str) -> np.ndarray:
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) < _SMALL_BYTES:
        return np.empty(shape, dtype)
    # Sizes are rounded up, by at most an eighth, so that batches of nearly the same size can take turns.
    room = size + -size % (1 << size.bit_length() - 4)
    try:
        memory = _spare[room].pop()
    except LookupError:
        memory = np.empty(room, np.uint8)
    return borrowed(memory[:size], lambda: _keep(memory)).view(dtype).reshape(shape)


def _keep(memory: np.ndarray) -> None:
    def spare_bytes() -> int:
        spare = _spare.copy()
        return int(sum(map(operator.mul, spare, map(len, spare.values()))))

    if spare_bytes() > (room := budget("buffers") - memory.size):
        for size in _spare.copy().keys() - {memory.size}:
            _spare.pop(size, None)
        if spare_bytes() > room:
            return
    _spare.setdefault(memory.size, []).append(memory)
