"""Which message stands for a wanted time.

Every function takes the messages' ascending `times` and the `wanted` times, of any shape and order, and gives an index
into `times` for each wanted time, or -1. Of messages that share a time the last counts, but a slot takes its first.
"""

from __future__ import annotations

import numpy as np

from daft_mcap.timeline.spans import Spans, touched
from daft_mcap.timeline.units import FOREVER


def previous(times: np.ndarray, wanted: np.ndarray, staleness_ns: int = FOREVER) -> np.ndarray:
    """The latest at or before the wanted time."""
    return _fresh(times, wanted, np.searchsorted(times, wanted, "right") - 1, staleness_ns)


def following(times: np.ndarray, wanted: np.ndarray, staleness_ns: int = FOREVER) -> np.ndarray:
    """The earliest at or after the wanted time."""
    indexes = np.searchsorted(times, wanted, "left")
    if not len(times):
        return indexes - 1
    last_of_ties = np.searchsorted(times, times.take(indexes, mode="clip"), "right") - 1
    return _fresh(times, wanted, np.where(indexes < len(times), last_of_ties, -1), staleness_ns)


def nearest(times: np.ndarray, wanted: np.ndarray, staleness_ns: int = FOREVER) -> np.ndarray:
    """The closest on either side, and of two equally close the earlier."""
    before, after = previous(times, wanted, staleness_ns), following(times, wanted, staleness_ns)
    if not len(times):
        return before
    closer = times[after] - wanted < wanted - times[before]
    return np.where((after >= 0) & ((before < 0) | closer), after, before)


def slot(times: np.ndarray, wanted: np.ndarray, ends: np.ndarray, staleness_ns: int = FOREVER) -> np.ndarray:
    """The first in `[wanted, end)`."""
    indexes = np.searchsorted(times, wanted, "left")
    return _fresh(times, wanted, np.where(indexes < np.searchsorted(times, ends, "left"), indexes, -1), staleness_ns)


def linear(
    times: np.ndarray, wanted: np.ndarray, staleness_ns: int = FOREVER
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The indexes on either side, and the weight of the later. Both are -1 where a side has none: no extrapolation."""
    before, after = previous(times, wanted, staleness_ns), following(times, wanted, staleness_ns)
    both = (before >= 0) & (after >= 0)
    weights = np.zeros(np.shape(wanted))
    if len(times):
        gaps = times[after] - times[before]
        np.divide(wanted - times[before], gaps, out=weights, where=both & (gaps > 0))
    return np.where(both, before, -1), np.where(both, after, -1), weights


def pick(
    match: str, times: np.ndarray, wanted: np.ndarray, staleness_ns: int = FOREVER, ends: np.ndarray | None = None
) -> np.ndarray:
    """`previous`, `nearest` or `slot`, by name. A slot with no `ends` lasts as long as the staleness allows."""
    if match == "slot":
        return slot(times, wanted, np.full(np.shape(wanted), FOREVER) if ends is None else ends, staleness_ns)
    return {"previous": previous, "nearest": nearest, "dejitter": nearest}[match](times, wanted, staleness_ns)


def reach(match: str, staleness_ns: int) -> tuple[int, int]:
    """How far before and after a wanted time its match may lie, inclusive."""
    return (0 if match == "slot" else staleness_ns), (0 if match == "previous" else staleness_ns)


def unsure(match: str, wanted: np.ndarray, matched: np.ndarray, lost: Spans) -> np.ndarray:
    """Whether a lost message could have been closer than the one at the time `matched`. With `linear`, on its side."""
    distances = np.abs(matched - wanted)
    both_sides = match in ("nearest", "dejitter")
    firsts = np.where(both_sides | (matched <= wanted), wanted - distances + 1, wanted)
    return touched(lost, firsts, np.where(both_sides | (matched >= wanted), wanted + distances - 1, wanted))


def hold(real: np.ndarray) -> np.ndarray:
    """For each entry of each row, the entry that it shows: the last real one up to it, or else the row's first."""
    numbered = np.where(real, np.arange(real.shape[1]), real.argmax(axis=1)[:, None])
    return np.maximum.accumulate(numbered, axis=1)


def _fresh(times: np.ndarray, wanted: np.ndarray, indexes: np.ndarray, staleness_ns: int) -> np.ndarray:
    if staleness_ns >= FOREVER or not len(times):
        return indexes
    return np.where(np.abs(times[indexes] - wanted) <= staleness_ns, indexes, -1)
