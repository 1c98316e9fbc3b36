"""Checks a call's fields and clock, and binds them to its recordings."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from daft_mcap.samples.binding import bind_fields, index_clock, tick_topics
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.fields import Field
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.spec import ONE_CLOCK, Fields, as_spec
from daft_mcap.samples.ticks import IndexTimetable, RateTimetable, Timetable
from daft_mcap.scan.episodes import Catalog
from daft_mcap.timeline.cadence import StaleAfter, stale_after
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.units import FOREVER, duration_ns
from daft_mcap.timeline.windows import WindowSpec

MAX_GAP_S = 10
MAX_SKEW_S = 2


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
    sidecars: Sequence[str] | None = None


def sampling(
    fields: Fields,
    rate_hz: float | None = None,
    index: str | None = None,
    window: WindowSpec | None = None,
    clock: str | None = None,
    max_gap_s: float | None = MAX_GAP_S,
    max_skew_s: float = MAX_SKEW_S,
    sidecars: Sequence[str] | None = None,
) -> Sampling:
    spec = as_spec(fields, rate_hz, index=index, window=window, clock=clock, sidecars=sidecars)
    if spec.rate_hz is None and spec.index is None:
        raise ValueError(ONE_CLOCK)
    rate = None if spec.rate_hz is None else Rate.of("rate_hz", spec.rate_hz)
    gap = FOREVER // 4 if max_gap_s in (None, math.inf) else duration_ns("max_gap_s", max_gap_s)
    skew = duration_ns("max_skew_s", max_skew_s, True)
    return Sampling(spec.fields, rate, spec.index, spec.window, Clock(spec.clock, skew), gap, sidecars=spec.sidecars)


def open_sampler(arguments: Sampling, catalog: Catalog, probe: TopicProbe | None = None) -> Sampler:
    """Reads a few messages of the first recordings. An unknown topic, field, joint or frame is a ValueError."""
    probe = probe or TopicProbe(catalog)
    fields = bind_fields(arguments.fields, probe, arguments.clock)
    identity: dict[str, object] = {
        "rows": "samples",
        "fields": {name: field.identity for name, field in fields.items()},
    }
    timetable: Timetable
    if arguments.rate is not None:
        timetable = RateTimetable(arguments.rate, arguments.window, tick_topics(fields, probe), arguments.max_gap_ns)
        identity["rate"] = [arguments.rate.count, arguments.rate.span]
    else:
        topic = probe.topic(arguments.index or "")
        stream = probe.check_clock(probe.stream(topic, index_clock(topic, fields, arguments.clock), None))
        depth = 1 + max(abs(offset) for field in arguments.fields.values() for offset in field.offsets or [0])
        timetable = IndexTimetable(stream, arguments.max_gap_ns, depth)
        identity["index"] = [stream.topic, *stream.clock.identity, arguments.max_gap_ns]
    return Sampler(fields, timetable, arguments.clock, identity, arguments.stale_after)
