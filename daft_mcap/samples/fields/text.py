"""`TextField`."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from daft_mcap.container import Reader, Recording
from daft_mcap.messages import Decoder, FieldPath
from daft_mcap.runtime import cache
from daft_mcap.samples.arguments import check_text
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import BindContext, BoundField, Field, ValueType, timing_identity, unlimited_identity
from daft_mcap.samples.matching import RowRequest
from daft_mcap.samples.parsing.selects import Select
from daft_mcap.samples.search import Gathered, Reach, gather
from daft_mcap.samples.staleness import topic_cadence
from daft_mcap.samples.streams import DecodedMessages, Key, Readings
from daft_mcap.scan.episodes import Episode
from daft_mcap.timeline.spans import Spans
from daft_mcap.timeline.units import FOREVER

_RARE_BYTES = 16 << 20
"""A topic whose chunks are no more than this is read whole, once, as each sample would have to look far back."""


@dataclass(frozen=True)
class TextField(Field):
    """Text, such as an instruction, held until the next message.

    A text that a recording has just once holds for the whole episode, however early or late it is logged, unless you
    give `max_staleness_s`. It also takes the arguments of every `Field`. Offsets and windows give lists.

    Args:
        topic: A topic with a schema, or JSON.
        select: Where a message has its text, such as `"data"` or `"steps[0].name"`.
    """

    topic: str | Sequence[str]
    select: str = "data"

    value_type = ValueType.OBJECTS
    _default_staleness_ns = FOREVER

    def __post_init__(self) -> None:
        super().__post_init__()
        Select.parse(check_text("select", self.select))
        if not isinstance(self.default, str | None):
            raise TypeError(f'default of a TextField must be text, such as "", not {self.default!r}.')

    def bind(self, context: BindContext) -> BoundField:
        return _BoundText(self, context)


@dataclass(frozen=True)
class _Texts:
    select: Select

    def paths(self, decoder: Decoder) -> list[FieldPath]:
        self.select.check_text(decoder.schema)
        return [self.select.path]

    def parse(self, decoded: DecodedMessages) -> Mapping[Key, Readings]:
        texts = self.select.take(decoded.batch.to_struct_array())
        values = texts.flat.to_numpy(zero_copy_only=False)[np.repeat(texts.valid, texts.counts)]
        return {None: Readings(np.flatnonzero(texts.valid), values)}


class _BoundText(BoundField):
    dtype, shape, object_type = "object", (), pa.large_string()
    tick_topics = frozenset[str]()

    def __init__(self, field: TextField, context: BindContext) -> None:
        probe, clock = context.probe, context.clock.of(field.clock)
        topic, select = probe.topic(field.one_topic), Select.parse(field.select)
        self.field, self.topics = field, frozenset([topic])
        self._stream = probe.stream(topic, clock, _Texts(select), latched=True)
        self.identity = {
            "field": "text",
            "topic": topic,
            "select": select.identity,
            **timing_identity(field, clock),
            **unlimited_identity(field),
        }

    def find(self, request: RowRequest) -> Found:
        wanted, recording = self.wanted(request), request.episode.recording
        reach, once = wanted.reach(), self._holds_throughout(recording)
        if reach is None or not (once or self._is_rare(recording)) or (whole := self._whole(request.reader)).lost:
            return wanted.find(self._stream, (), object)
        if (series := whole.by_key.get(None)) is not None and not once:
            series = series[(series.log_times >= reach.since) & (series.log_times < reach.until)]
        if not series:
            return Found.nothing(len(wanted), (), object)
        indexes = np.where(wanted.possible, 0, -1) if once else wanted.among(series.times).indexes
        return Found(series.values[indexes], indexes >= 0, series.times[indexes])

    def known_gaps(self, episode: Episode) -> Spans | None:
        return [] if self._holds_throughout(episode.recording) else None

    def _holds_throughout(self, recording: Recording) -> bool:
        if self.field.max_staleness_s is not None:
            return False
        count = recording.stated_count(recording.channel_ids(self.topics))
        return (len(topic_cadence(recording, self._stream.topic).times) if count is None else count) == 1

    def _is_rare(self, recording: Recording) -> bool:
        numbers = recording.chunks_with(recording.channel_ids(self.topics), 0, FOREVER)
        return int(recording.chunks["size"][numbers].sum()) <= _RARE_BYTES

    def _whole(self, reader: Reader) -> Gathered:
        recording = reader.recording
        everything = Reach(recording.start_ns, recording.end_ns, 0, 0, 0, FOREVER)
        return cache("rare_messages").load(
            (recording.key, self._stream.token),
            lambda: gather(self._stream, reader.fresh(only=recording.channel_ids(self.topics)), everything),
            lambda whole: 1024 + sum(32 + sys.getsizeof(text) for one in whole.by_key.values() for text in one.values),
        )
