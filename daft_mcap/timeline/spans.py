"""Sets of times, as sorted lists of `[start, end)` that do not touch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from daft_mcap.timeline.units import FOREVER

Spans = Sequence[tuple[int, int]]
ALWAYS: Spans = ((-FOREVER, FOREVER),)


def union(spans: Iterable[tuple[int, int]], bridge_ns: int = 0) -> Spans:
    """Gaps of up to `bridge_ns` are filled."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1] + bridge_ns:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        elif start < end:
            merged.append((start, end))
    return merged


def intersection(left: Spans, right: Spans) -> Spans:
    return union((max(a, c), min(b, d)) for a, b in left for c, d in right if a < d and c < b)


def touched(spans: Spans, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
    """Whether each `[first, last]` has a time in one of the spans."""
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    return (firsts <= lasts) & (np.searchsorted(starts, lasts, "right") > np.searchsorted(ends, firsts, "right"))
