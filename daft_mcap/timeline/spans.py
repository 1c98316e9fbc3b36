"""Sets of times, as sorted lists of `[start, end)` that do not touch."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import itemgetter

import numpy as np

from daft_mcap.timeline.episode_bounds import join_runs
from daft_mcap.timeline.units import FOREVER, SECOND

Spans = Sequence[tuple[int, int]]
ALWAYS: Spans = ((-FOREVER, FOREVER),)
CLUSTER_GAP_NS = 10 * SECOND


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


def runs(marked: np.ndarray) -> list[list[int]]:
    """The first index, and the one past the last, of each run of true entries."""
    edges: list[list[int]] = np.flatnonzero(np.diff(marked, prepend=False, append=False)).reshape(-1, 2).tolist()
    return edges


def clusters(starts: np.ndarray, ends: np.ndarray, gap_ns: int = CLUSTER_GAP_NS) -> list[np.ndarray]:
    """The indexes of the spans in each cluster, by time. A new cluster begins after a gap of over `gap_ns`."""
    order = np.argsort(starts, kind="stable")
    reached = np.maximum.accumulate(ends[order])
    return np.split(order, np.flatnonzero(starts[order][1:] - reached[:-1] > gap_ns) + 1) if len(order) else []


def active(times: np.ndarray, gap_ns: int) -> Spans:
    """The times that do not lie between two of the ascending `times` that are over `gap_ns` apart."""
    firsts, lasts = join_runs(times, times, gap_ns)
    return list(zip(firsts.tolist(), (lasts + 1).tolist(), strict=True))


def surely_active(starts: np.ndarray, lasts: np.ndarray, gap_ns: int) -> Spans:
    """What follows from knowing only that each `[start, last]` holds a message, as a summary says of a chunk."""
    order = np.argsort(lasts, kind="stable")
    starts, lasts = starts[order], lasts[order]
    # A time is active where one span ends at or before it, another starts at or after it, and both fit in one gap.
    fitting = np.searchsorted(lasts - gap_ns, starts, "right")
    ends = np.maximum.accumulate(starts)[fitting - 1] + 1
    sure = (fitting > 0) & (ends > lasts)
    return union(zip(lasts[sure].tolist(), ends[sure].tolist(), strict=True))


def possible_silences(known: Iterable[tuple[int, int]], gap_ns: int) -> list[tuple[int, int]]:
    """Bounds on the times around each silence of over `gap_ns`, if each known `[start, last]` holds a message."""
    silences, latest = [], None
    for start, last in sorted(known, key=itemgetter(1)):
        if latest is None or start > latest:
            if latest is not None and last - latest > gap_ns:
                silences.append((latest, last))
            latest = start
    return silences


def without(spans: Spans, start_ns: int, end_ns: int) -> Spans:
    """The parts of `[start_ns, end_ns)` that are in none of the spans."""
    edges = [start_ns, *(min(max(edge, start_ns), end_ns) for span in spans for edge in span), end_ns]
    return union(zip(edges[::2], edges[1::2], strict=True))
