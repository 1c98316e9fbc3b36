"""The rules of time in docs/samples.md, by brute force over every message, in plain Python."""

import math
import statistics
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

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


def cadence(logs, latched=False):
    """The median interval of distinct log times, and whether they are held."""
    intervals = [later - earlier for earlier, later in pairwise(logs)]
    period = int(statistics.median(intervals or [0]))
    silences = [interval for interval in intervals if interval > max(10 * period, SECOND // 2)]
    bursts = len(silences) >= 3 and sum(silences) > sum(intervals) / 5
    return period, len(logs) < 20 or bursts or latched


class DefaultStaleness:
    """Says whether a value of one joint or link counts at a time. For recordings of under a minute."""

    def __init__(self, own, topic):
        self.own, self.topic = sorted(set(own)), sorted(set(topic))
        self.cadences = cadence(self.own), cadence(self.topic)

    def __call__(self, sent, wanted):
        age, index, in_topic = abs(wanted - sent.time), self.own.index(sent.log), self.topic.index(sent.log)
        before = self.own[max(index - 2, 0) : index + 1]
        if len(before) == 3 and age <= 3 * min(later - earlier for earlier, later in pairwise(before)):
            return True
        (own_period, own_held), (period, held) = self.cadences
        if self.own[max(index - 2, 0) : index + 2] != self.topic[max(in_topic - 2, 0) : in_topic + 2]:
            period, held = max(period, own_period), own_held or (index < 2 and wanted > sent.time)
        return held or age <= max(10 * period, SECOND // 2)


def matched(sent, match, wanted, slot_end, staleness, tick_time, episode, bounds):
    """`(value, time)` or None. `episode` bounds the log times, and `bounds` the wanted ones.

    `staleness` is a number or a `DefaultStaleness`.
    """
    fresh, staleness = (staleness, math.inf) if callable(staleness) else (lambda *_: True, staleness)
    if wanted >= bounds[1]:
        return None
    if wanted < bounds[0] and (match == "nearest" or (match != "slot" and tick_time < bounds[0])):
        return None
    since = -math.inf if match in ("previous", "linear") else episode[0]
    usable = [one for one in sent if since <= one.log < episode[1] and abs(one.time - wanted) <= staleness]
    if match == "slot":
        first = min((one for one in usable if wanted <= one.time < slot_end), key=lambda one: one.time, default=None)
        return (first.value, first.time) if first and fresh(first, wanted) else None
    before = max((one for one in reversed(usable) if one.time <= wanted), key=lambda one: one.time, default=None)
    after = min((one for one in reversed(usable) if one.time >= wanted), key=lambda one: one.time, default=None)
    if match == "linear":
        if before is None or after is None or not (fresh(before, wanted) and fresh(after, wanted)):
            return None
        share = (wanted - before.time) / (after.time - before.time) if after.time > before.time else 0
        return before.value + (after.value - before.value) * share, before.time
    if match == "nearest" and after and (before is None or after.time - wanted < wanted - before.time):
        before = after
    return (before.value, before.time) if before and fresh(before, wanted) else None


def held(entries):
    """A row's entries with each None replaced, or None where all are."""
    shown = next((entry for entry in entries if entry is not None), None)
    return shown and [shown := entry or shown for entry in entries]
