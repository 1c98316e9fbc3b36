"""The rules of time in docs/samples.md, by brute force over every message, in plain Python."""

import math
from dataclasses import dataclass
from fractions import Fraction

SECOND = 10**9


@dataclass(frozen=True)
class Sent:
    """One value. A list of these is in log order."""

    log: int
    time: int
    value: object


def tick(rate, number):
    return math.floor(number * SECOND / Fraction(rate))


def ticks(rate, start, end):
    """`(number, time)` of the ticks in `[start, end)`."""
    first = math.floor(start * Fraction(rate) / SECOND) - 1
    numbered = ((number, tick(rate, number)) for number in range(first, math.ceil(end * Fraction(rate) / SECOND) + 2))
    return [(number, time) for number, time in numbered if start <= time < end]


def in_silence(time, logged, gap):
    """`logged` includes the recording's first and last log time."""
    return min(one for one in logged if one >= time) - max(one for one in logged if one <= time) > gap


def matched(sent, match, wanted, slot_end, staleness, tick_time, episode, bounds):
    """`(value, time)` or None. `episode` bounds the log times, and `bounds` the wanted ones."""
    if wanted >= bounds[1]:
        return None
    if wanted < bounds[0] and (match == "nearest" or (match != "slot" and tick_time < bounds[0])):
        return None
    since = -math.inf if match in ("previous", "linear") else episode[0]
    usable = [one for one in sent if since <= one.log < episode[1] and abs(one.time - wanted) <= staleness]
    if match == "slot":
        first = min((one for one in usable if wanted <= one.time < slot_end), key=lambda one: one.time, default=None)
        return first and (first.value, first.time)
    before = max((one for one in reversed(usable) if one.time <= wanted), key=lambda one: one.time, default=None)
    after = min((one for one in reversed(usable) if one.time >= wanted), key=lambda one: one.time, default=None)
    if match == "linear":
        if before is None or after is None:
            return None
        share = (wanted - before.time) / (after.time - before.time) if after.time > before.time else 0
        return before.value + (after.value - before.value) * share, before.time
    if match == "nearest" and after and (before is None or after.time - wanted < wanted - before.time):
        before = after
    return before and (before.value, before.time)


def held(entries):
    """A row's entries with each None replaced, or None where all are."""
    shown = next((entry for entry in entries if entry is not None), None)
    return shown and [shown := entry or shown for entry in entries]
