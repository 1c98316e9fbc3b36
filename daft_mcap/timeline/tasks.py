"""Where to split a recording so that each task has about the same bytes."""

from __future__ import annotations

import numpy as np

from daft_mcap.runtime import split_evenly

_MOST_OVERLAPPING = 16


def cut_points(starts: np.ndarray, lasts: np.ndarray, sizes: np.ndarray, budget: int) -> list[tuple[int, int]]:
    """From each chunk's first time, last time and size: the end time and bytes of each piece.

    Pieces end where chunks do. A chunk is counted at its last time, which a message stamped hours early does not move.
    """
    order = np.argsort(lasts, kind="stable")
    ends, before = lasts[order] + 1, np.cumsum(sizes[order])
    total = int(before[-1])
    if total <= budget:
        return [(int(ends[-1]), total)]
    indexes = split_evenly(sizes[order], budget)
    pieces = dict(zip(ends[indexes].tolist(), np.diff(before[indexes], prepend=0).tolist(), strict=True))

    # Where many chunks span the same time, their ends say nothing of where the bytes lie: spread them evenly.
    open_at_ends = np.searchsorted(np.sort(starts), ends) - np.arange(len(ends))
    if open_at_ends.max() > _MOST_OVERLAPPING and np.median(starts) > 0:
        quantiles = np.linspace(0, 1, min(-(-total // budget), len(sizes)) + 1)[1:-1]
        first, last = int(np.median(starts)), int(np.median(lasts))
        pieces = {first + int((last - first) * quantile): budget for quantile in quantiles} | pieces
    return sorted(pieces.items())
