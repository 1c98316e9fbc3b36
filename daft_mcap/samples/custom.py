"""`CustomField`."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from daft_mcap.messages import Decoder, FieldPath
from daft_mcap.samples.bound import Bound, timing_identity
from daft_mcap.samples.clock import Clock
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.fields import CustomField
from daft_mcap.samples.probe import TopicProbe
from daft_mcap.samples.streams import DecodedMessages, Key, Readings, as_objects
from daft_mcap.samples.wanted import RowRequest, Wanted


@dataclass(frozen=True)
class _Call:
    decode: Callable[[Any], Any]

    def paths(self, decoder: Decoder) -> list[FieldPath] | None:
        return [] if decoder.channel.message_encoding == "json" else None

    def parse(self, decoded: DecodedMessages) -> Mapping[Key, Readings]:
        # JSON goes to the user as it was written, with every key that it has and none that it lacks.
        if decoded.channel.message_encoding == "json":
            messages = [json.loads(bytes(payload)) for payload in decoded.messages.views()]
        else:
            messages = decoded.batch.to_pylist()
        values = as_objects([self.decode(message) for message in messages])
        rows = np.flatnonzero([value is not None for value in values])
        return {None: Readings(rows, values[rows])}


class Custom(Bound):
    """The values are objects, with the axes of the mask."""

    dtype = "object"
    shape = ()

    def __init__(self, field: CustomField, clock: Clock, probe: TopicProbe) -> None:
        topic = probe.topic(field.topic)
        self.field, self.topics = field, frozenset([topic])
        self._stream = probe.check_clock(probe.stream(topic, clock, _Call(field.decode)))
        self.identity = {"field": "custom", "topic": topic, "version": field.version, **timing_identity(field, clock)}

    def resolve(self, request: RowRequest, axes: tuple[int, ...]) -> Entries:
        return Entries.held(Wanted.of(self.field, request).find(self._stream, (), object), axes)
