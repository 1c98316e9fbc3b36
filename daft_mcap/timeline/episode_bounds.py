"""Where episodes begin and end, from the times of a topic's messages."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import numpy as np


class EpisodeBounds(NamedTuple):
    """`complete` is false where the messages ran out before the episode's end was marked."""

    start_ns: int
    end_ns: int
    complete: bool = True


def join_runs(firsts: np.ndarray, lasts: np.ndarray, gap_ns: int) -> tuple[np.ndarray, np.ndarray]:
    """Joins runs of messages, in time order, that no silence over `gap_ns` parts. A message is a run of one."""
    parted = np.flatnonzero(firsts[1:] - lasts[:-1] > gap_ns)
    return np.append(firsts[:1], firsts[parted + 1]), np.append(lasts[parted], lasts[-1:])


def between_marks(
    times: np.ndarray, starts: np.ndarray | None, ends: np.ndarray | None, whole: EpisodeBounds
) -> list[EpisodeBounds]:
    """`starts` and `ends` say which of `times` are marks. `whole` is the span that is being split.

    An episode holds its start mark, and its end mark unless the next episode starts at that time.
    """
    if ends is None:
        edges = [*times[starts].tolist(), whole.end_ns]
        episodes = [EpisodeBounds(*pair) for pair in pairwise(edges)]
    elif starts is None:
        edges = [whole.start_ns, *(times[ends] + 1).tolist()]
        episodes = [
            *(EpisodeBounds(*pair) for pair in pairwise(edges)),
            EpisodeBounds(edges[-1], whole.end_ns, complete=False),
        ]
    else:
        episodes = _paired(times, np.flatnonzero(starts), np.flatnonzero(ends), whole.end_ns)
    return [one for one in episodes if one.start_ns < one.end_ns]


def _paired(times: np.ndarray, starts: np.ndarray, ends: np.ndarray, last_ns: int) -> list[EpisodeBounds]:
    episodes: list[EpisodeBounds] = []
    index = 0
    while (opening := starts.searchsorted(index)) < len(starts):
        start_ns = int(times[starts[opening]])
        if episodes and episodes[-1].end_ns > start_ns:
            episodes[-1] = EpisodeBounds(episodes[-1].start_ns, start_ns)
        closing = ends.searchsorted(starts[opening], "right")
        if closing == len(ends):
            return [*episodes, EpisodeBounds(start_ns, last_ns, complete=False)]
        index = int(ends[closing])
        episodes.append(EpisodeBounds(start_ns, int(times[index]) + 1))
    return episodes
