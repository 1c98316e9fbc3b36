"""The times that are not inside a long silence: strictly between two messages that are over `gap_ns` apart."""

from __future__ import annotations

import numpy as np

from daft_mcap.timeline.episode_bounds import join_runs
from daft_mcap.timeline.spans import Spans, union


def active(times: np.ndarray, gap_ns: int) -> Spans:
    """From the ascending times of messages."""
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


def without(spans: Spans, start_ns: int, end_ns: int) -> Spans:
    """The parts of `[start_ns, end_ns)` that are in none of the spans."""
    edges = [start_ns, *(min(max(edge, start_ns), end_ns) for span in spans for edge in span), end_ns]
    return union(zip(edges[::2], edges[1::2], strict=True))
