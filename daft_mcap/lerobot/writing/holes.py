"""Where the features of a recording lack a value, and how that cuts it into episodes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from daft_mcap.timeline.cadence import stale_after
from daft_mcap.timeline.matching import hold
from daft_mcap.timeline.units import SECOND

MOST_HELD_TICKS = 2

_SLOWER = 1.1
"""A topic whose period is over so many ticks is slower than the dataset, and repeats by nature."""
_OVERDUE = 1.5
"""After so many of its periods, a message is not late but lost."""
LONGEST_REGULAR_NS = SECOND // 4


def overdue_after(tick_ns: int, period_ns: int, match: str) -> int:
    """A field's default staleness in a dataset, where a value that is held becomes rows that look measured.

    What comes rarely is seldom regular, so it is given longer. Interpolation bridges the holes that would be held.
    """
    periods = _OVERDUE if period_ns <= LONGEST_REGULAR_NS else _OVERDUE + MOST_HELD_TICKS
    limit = tick_ns - 1 if period_ns <= _SLOWER * tick_ns else round(periods * period_ns)
    return min(limit + MOST_HELD_TICKS * (tick_ns + 1) * (match == "linear"), stale_after(period_ns, match))


@dataclass(frozen=True, slots=True)
class Tick:
    """`row` counts the ticks that were read, and `number` those of the grid, which go on through a silence."""

    row: int
    number: int
    missing: list[str]
    pictures: list[Any]


def kept_ticks(ticks: Iterable[Tick]) -> Iterator[tuple[Tick, bool]]:
    """The ticks that become frames, and whether each begins an episode."""
    waiting: deque[Tick] = deque()
    holes: dict[str, int] = {}
    expected: int | None = None
    for tick in ticks:
        if tick.number != expected:
            yield from ((earlier, False) for earlier in waiting)
            waiting, holes, expected = deque(), {}, None if tick.missing else tick.number + 1
            if not tick.missing:
                yield tick, True
            continue
        holes = {key: holes.get(key, 0) + 1 for key in tick.missing}
        if max(holes.values(), default=0) > MOST_HELD_TICKS:
            waiting, expected = deque(), None
            continue
        waiting.append(tick)
        expected += 1
        if len(waiting) > MOST_HELD_TICKS:
            yield waiting.popleft(), False
    yield from ((earlier, False) for earlier in waiting)


class Freshness:
    """Tells a value that is repeated because its topic is slow from one that stands in for a lost message.

    `period_ns` gives the topic's own period. It is costly, and is asked only where a tick has no message of its own.
    """

    def __init__(self, tick_ns: float, period_ns: Callable[[], float]) -> None:
        self._tick_ns, self._period_ns = tick_ns, period_ns
        self._last: int | None = None

    def is_hole(self, wanted: int, matched: int | None, matched_next: int | None) -> bool:
        """For each tick in turn: its time, and that of its message and of the next tick's."""
        before, self._last = self._last, self._last if matched is None else matched
        if self._last is None:
            return True
        age, half = wanted - self._last, self._tick_ns / 2
        # Of the ticks that share a message, it belongs to the closest.
        shared = (matched == before and age >= half) or (matched == matched_next and age < -half)
        if matched is not None and not shared and abs(age) < _OVERDUE * self._tick_ns:
            return False
        period = self._period_ns()
        return period <= _SLOWER * self._tick_ns or abs(age) >= _OVERDUE * period


def filled_offsets(real: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows of several `offsets`, in ticks: the entry that each one shows, and the rows with no long hole."""
    shown = hold(real)
    return shown, real.any(1) & (np.abs(offsets - offsets[shown]) < MOST_HELD_TICKS + 0.5).all(1)
