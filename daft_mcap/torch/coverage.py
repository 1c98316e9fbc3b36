"""Leaves out the rows at which the indexes show that a field has no entry."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from daft_mcap.container import Reader, Recording
from daft_mcap.samples.fields import BoundField, shifts_ns, stale_by_cadence
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.ticks import RowTimes
from daft_mcap.scan.episodes import Episode
from daft_mcap.timeline.cadence import FEWEST_MESSAGES, stale_after
from daft_mcap.timeline.matching import reach
from daft_mcap.timeline.spans import union, without
from daft_mcap.timeline.ticks import Runs
from daft_mcap.timeline.units import FOREVER, SECOND
from daft_mcap.torch.index import KeptRows
from daft_mcap.torch.topic_index import TopicIndex

_NO_ROWS = KeptRows.of([], [])


@dataclass(frozen=True, slots=True)
class CoveredRows:
    """The rows of an episode that remain. Some may still turn out to lack a field, once they are read."""

    kept: KeptRows = _NO_ROWS
    lost: Sequence[int] = ()
    """How many rows each field costs, where any does."""
    lack: str = ""
    """Why the episode cannot be used at all."""
    ran_user_code: bool = False


class RowCoverage:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler, self._extent = sampler, cache(self._find_extent)
        self._skew = cache(lambda clock: sampler.clock.of(clock).skew_ns)

    def of(self, episode: Episode, rows: RowTimes, indexes: TopicIndex) -> CoveredRows:
        sampler = self._sampler
        parts = {name: bound.required_parts(episode.recording) for name, bound in sampler.fields.items()}
        if episode.start_ns < episode.end_ns:
            needs = [(f"the field {name!r}", _topics(sampler, name, part)) for name in parts for part in parts[name]]
            for user, topics in [*needs, ("the clock of the samples", sampler.timetable.topics)]:
                if topics and not indexes.holds(topics):
                    return _refused(episode, user, topics)
        holes, lost, ran_user_code = list[tuple[int, int]](), list[int](), False
        for name in parts if len(rows) else ():
            own = []
            for hole, in_doubt in (one for part in parts[name] for one in self._holes(part, episode, rows, indexes)):
                if in_doubt and name not in sampler.cameras:
                    hole = _confirmed(sampler, name, episode, rows, *hole)
                    ran_user_code |= sampler.fields[name].field.runs_user_code
                own.append(hole)
            lost.append(sum(stop - first for first, stop in union(own)))
            holes += own
            if lost[-1] == len(rows) and (episode.start_time, episode.end_time) != (None, None):
                span = episode.start_time or 0, episode.end_time or FOREVER
                for part in parts[name]:
                    if part.topics and not indexes.holds(part.topics, *span):
                        return replace(
                            _refused(episode, f"the field {name!r}", part.topics), ran_user_code=ran_user_code
                        )
        runs = without(union(holes), 0, len(rows))
        kept = KeptRows.of([first for first, _ in runs], [stop - first for first, stop in runs])
        return CoveredRows(kept, lost if any(lost) else (), "", ran_user_code)

    def _find_extent(self, part: BoundField, at_fixed_rate: bool) -> tuple[int, int]:
        """The earliest and the latest time that a row wants of a part, from the row's own."""
        field, timetable = part.field, self._sampler.timetable
        shifts = shifts_ns(field, timetable.longest_ns)
        earliest, latest = min(shifts), max(shifts) + timetable.length_ns - 1
        if field.offsets and at_fixed_rate:
            # A whole number of ticks is not a whole number of nanoseconds.
            return earliest - (min(field.offsets) != 0), latest
        return (min(earliest, 0), max(latest, 0)) if field.offsets else (earliest, latest)

    def _holes(
        self, part: BoundField, episode: Episode, rows: RowTimes, indexes: TopicIndex
    ) -> list[tuple[tuple[int, int], bool]]:
        """Spans of rows in which the indexes show no entry for a part, and whether messages could prove them wrong."""
        field, timetable, at_fixed_rate = part.field, self._sampler.timetable, isinstance(rows, Runs)
        earliest, latest = self._extent(part, at_fixed_rate)
        spans = [(episode.end_ns - earliest, FOREVER, False)] if at_fixed_rate else []
        earliest, latest = earliest + (delay := part.delay_ns(episode)), latest + delay
        gaps = part.known_gaps(episode)
        spans += [(start - earliest, end - latest, False) for start, end in gaps or ()]
        skew, is_pose = self._skew(field.clock), part.may_be_static
        for after, before, staleness in _silences(part, episode.recording, indexes) if gaps is None else ():
            back, ahead = reach(field.match, staleness)
            if field.match == "slot":
                ahead = min(ahead, timetable.longest_ns(1))
            elif field.match == "linear" and (after is None or before is None):
                back = ahead = 0
            first = -FOREVER if after is None else after + back + skew - earliest + 1
            stop = FOREVER if before is None else before - ahead - skew - latest
            # Whether a pose has a moving link shows only in the messages, which a few ticks are not worth fetching.
            if not is_pose or min(stop, episode.end_ns) - max(first, episode.start_ns) > SECOND:
                spans.append((first, stop, is_pose or (after is not None and back > 0)))
        # No row lies past the episode's end, at a fixed rate.
        end_ns = episode.end_ns if at_fixed_rate else FOREVER
        spans = [span for span in spans if span[0] < min(span[1], end_ns)]
        holes = (((_rows_before(rows, start), _rows_before(rows, end)), in_doubt) for start, end, in_doubt in spans)
        return [(hole, in_doubt) for hole, in_doubt in holes if hole[0] < hole[1]]


def _rows_before(rows: RowTimes, time_ns: int) -> int:
    if abs(time_ns) >= FOREVER:
        return len(rows) if time_ns > 0 else 0
    return rows.count_before(time_ns) if isinstance(rows, Runs) else int(rows.searchsorted(time_ns))


def _topics(sampler: Sampler, name: str, part: BoundField) -> frozenset[str]:
    """Of a list of topics, a recording that lacks the part's own lacks them all."""
    return sampler.fields[name].topics if sampler.fields[name].choices else part.topics


def _refused(episode: Episode, user: str, topics: frozenset[str]) -> CoveredRows:
    span = episode.start_time, episode.end_time
    which = (
        "this episode"
        if span == (None, None)
        else f"the episode from {span[0] or 'its start'} to {span[1] or 'its end'}"
    )
    return CoveredRows(lack=f"{which} has no message on {' or '.join(sorted(topics))}, which {user} needs.")


def _confirmed(sampler: Sampler, name: str, episode: Episode, rows: RowTimes, first: int, stop: int) -> tuple[int, int]:
    """A value may outlast its topic's silence, as a trajectory or a static pose does. So the field is asked."""
    reader = Reader(episode.recording)

    def lacks(row: int) -> bool:
        return not sampler.resolve(episode, rows[row : row + 1], reader, [name])[name].present[0]

    if not lacks(stop - 1):
        return first, first
    return first if lacks(first) else bisect_left(range(stop), True, first, key=lacks), stop


def _silences(part: BoundField, recording: Recording, indexes: TopicIndex) -> list[tuple[int | None, int | None, int]]:
    """The times of the messages around each silence, or None at the recording's ends, and the field's staleness."""
    topic, field = part.timed_topic, part.field
    if not indexes.holds(frozenset([topic])):
        return []
    if stale_by_cadence(field):
        count, period = indexes.rate(topic)
        least = FOREVER if count is not None and count < FEWEST_MESSAGES else stale_after(period)
    else:
        least = part.staleness_ns(recording)
    first, last, gaps = indexes.silences(topic, least, exact_end=field.match in ("linear", "slot"))
    # The exact limit takes all of the topic's indexes, so it is asked only where a silence stands out.
    staleness = part.staleness_ns(recording) if gaps or recording.end_ns - last > least else FOREVER
    if not stale_by_cadence(field):
        staleness = least
    return [(None, first, staleness), *((*gap, staleness) for gap in gaps), (last, None, staleness)]
