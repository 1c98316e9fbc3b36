"""Splits a sequence into consecutive parts of bounded weight: tasks, batches, requests."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


def split_by_weight(
    weights: Iterable[float], limit: float, max_groups: float = math.inf, groups: Sequence[Hashable] | None = None
) -> list[slice]:
    """Fills each part up to `limit`. An item over the limit shares its part only with weightless ones before it.

    A part has items of at most `max_groups` of the `groups`, such as files. By default each item is its own group.
    """
    parts, begin, total, index = [], 0, 0.0, -1
    seen: set[Hashable] = set()
    for index, weight in enumerate(weights):
        if groups is not None:
            seen.add(groups[index])
        if (total and total + weight > limit) or (len(seen) or index + 1 - begin) > max_groups:
            parts.append(slice(begin, index))
            begin, total, seen = index, 0, set() if groups is None else {groups[index]}
        total += weight
    return [*parts, slice(begin, index + 1)] if index >= 0 else []


def split_evenly(weights: np.ndarray, limit: int) -> np.ndarray:
    """The last index of each part, where all parts are to weigh about the same. One may pass `limit` by an item."""
    import numpy as np  # Not on import: it starts threads, and commands must block SIGINT before any is started.

    running = np.cumsum(weights)
    if (total := int(running[-1])) <= limit:
        return np.array([len(weights) - 1])
    share = total / -(-total // limit)
    return np.flatnonzero(np.diff(np.ceil(running / share - 1e-9), append=np.inf))
