"""Checks a call's fields and clock, and binds them to its recordings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from daft_mcap.argument_checks import check_choice
from daft_mcap.samples.clock import CLOCKS, Clock
from daft_mcap.samples.fields import BindContext, Field
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.ticks import IndexTimetable, RateTimetable, Timetable
from daft_mcap.scan.episodes import Catalog
from daft_mcap.timeline.cadence import StaleAfter, stale_after
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.units import FOREVER, SECOND, duration_ns
from daft_mcap.timeline.windows import Grid, WindowSpec

MAX_GAP_S = 10
MAX_SKEW_S = 2
_OWN_COLUMNS = ("path", "time", "window_start", "window_end", "row_id")


@dataclass(frozen=True)
class Sampling:
    """The arguments that say what a sample is, checked without reading anything."""

    fields: Mapping[str, Field]
    rate: Rate | None
    index: str | None
    window: WindowSpec | None
    clock: Clock
    max_gap_ns: int
    stale_after: StaleAfter = stale_after


def sampling(
    fields: Mapping[str, Field],
    rate_hz: float | None = None,
    index: str | None = None,
    window: WindowSpec | None = None,
    clock: str = "log",
    max_gap_s: float | None = MAX_GAP_S,
    max_skew_s: float = MAX_SKEW_S,
) -> Sampling:
    _check_fields(fields)
    if (rate_hz is None) == (index is None):
        raise ValueError("Give one of rate_hz, for a fixed rate, and index, for a tick per message of a topic.")
    if not isinstance(index, str | None):
        raise TypeError(f"index must be the name of a topic, not {index!r}.")
    if not isinstance(window, WindowSpec | None):
        raise TypeError(f"window must be a WindowSpec, such as WindowSpec(3.2), not {window!r}.")
    rate = None if rate_hz is None else Rate.of("rate_hz", rate_hz)
    if window is not None:
        if rate is None:
            raise ValueError("A window needs rate_hz, so that each holds as many ticks. With index, use offsets.")
        length = Grid.of(window, 0).length
        if length * rate.count % rate.span:
            ticks = length * rate.count / rate.span
            step = rate.span / SECOND
            raise ValueError(
                f"A window must hold a whole number of ticks, but {window.length_s} s at {rate_hz} Hz holds "
                f"{ticks:.9g}. At this rate its length must be a multiple of {step:.9g} s."
            )
    check_choice("clock", clock, CLOCKS)
    gap = FOREVER // 4 if max_gap_s in (None, math.inf) else duration_ns("max_gap_s", max_gap_s)
    return Sampling(dict(fields), rate, index, window, Clock(clock, duration_ns("max_skew_s", max_skew_s, True)), gap)


def _check_fields(fields: object) -> None:
    example = '{"state": NumericField("/joint_states", "position")}'
    rule = f"fields must be a dict of names and fields, such as {example}"
    if not isinstance(fields, Mapping):
        raise TypeError(f"{rule}, not {fields!r}.")
    if not fields:
        raise ValueError(f"fields is empty. Give at least one, such as {example}.")
    for name, field in fields.items():
        if not isinstance(name, str) or not isinstance(field, Field):
            raise TypeError(f"{rule}, but has {name!r}: {field!r}.")
        if not name or name in _OWN_COLUMNS or name.startswith(("mask:", "time:", "daft_mcap:")) or "*" in name:
            raise ValueError(
                f"A field cannot be named {name!r}. The names {', '.join(_OWN_COLUMNS)}, mask:… and time:… are taken, "
                "and Daft reads * as a pattern."
            )


def open_sampler(arguments: Sampling, catalog: Catalog) -> Sampler:
    """Reads a few messages of the first recordings. An unknown topic, field, joint or frame is a ValueError."""
    probe = TopicProbe(catalog)
    context = BindContext(probe, arguments.clock, arguments.fields)
    fields = {name: field.bind(context) for name, field in arguments.fields.items()}
    identity: dict[str, object] = {
        "rows": "samples",
        "fields": {name: field.identity for name, field in fields.items()},
    }
    timetable: Timetable
    if arguments.rate is not None:
        topics = frozenset().union(*(field.topics for field in fields.values()))
        timetable = RateTimetable(arguments.rate, arguments.window, topics, arguments.max_gap_ns)
        identity["rate"] = [arguments.rate.count, arguments.rate.span]
    else:
        stream = probe.check_clock(probe.stream(probe.topic(arguments.index or ""), arguments.clock, None))
        depth = 1 + max(abs(offset) for field in arguments.fields.values() for offset in field.offsets or [0])
        timetable = IndexTimetable(stream, arguments.max_gap_ns, depth)
        identity["index"] = [stream.topic, stream.clock.name, stream.clock.skew_ns, arguments.max_gap_ns]
    return Sampler(fields, timetable, arguments.clock, identity, arguments.stale_after)
