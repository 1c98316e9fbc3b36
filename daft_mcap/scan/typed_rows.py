"""A row per message of one topic, with a column per field."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa

from daft_mcap.container import Channel, Messages, Reader, Recording
from daft_mcap.errors import McapError
from daft_mcap.messages import Decoder, PayloadError, conform, schema_of
from daft_mcap.scan.message_rows import MESSAGE_COLUMNS, PerMessage, message_column
from daft_mcap.scan.rows import Batch, Piece
from daft_mcap.scan.topic_types import TopicTypes, in_file

_TIMES = ("log_time", "publish_time")
# Decoding passes over a batch once for each field, so a batch should stay in the processor's cache.
_BATCH_MESSAGES = 16_384


class TypedRows(PerMessage):
    """`taken` are the episode table's columns, which a field may not be named as."""

    def __init__(self, topic: str, types: TopicTypes, taken: Collection[str]) -> None:
        super().__init__([topic])
        self._topic, self._types = topic, types
        self._fields = _column_names(types.schema, {"path", *_TIMES, *taken})
        self.columns = {name: MESSAGE_COLUMNS[name] for name in _TIMES}
        self.columns |= {name: field.type for name, field in self._fields.items()}

    def describe(self) -> str:
        return f"a typed row per message of {self._topic}"

    def channel_ids(self, recording: Recording) -> Collection[int]:
        ids = super().channel_ids(recording)
        return [one for one in ids if schema_of(recording.channels[one]) not in self._types.unusable]

    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        recording, found = reader.recording, self.messages(piece, reader)
        fields = {name: field for name, field in self._fields.items() if name in columns}
        schema = pa.schema(list(fields.values()))
        for start in range(0, len(found), _BATCH_MESSAGES):
            messages = found[start : start + _BATCH_MESSAGES]
            values: list[pa.Array] = []
            if fields or recording.settings.skip_errors:
                messages, values = self._decode(messages, recording, schema)
            arrays = {name: message_column(name, messages, recording) for name in _TIMES if name in columns}
            yield Batch(len(messages), arrays | dict(zip(fields, values, strict=True)))

    def _decode(self, messages: Messages, recording: Recording, schema: pa.Schema) -> tuple[Messages, list[pa.Array]]:
        """The messages that are kept, and their columns."""
        groups: dict[Channel, list[int]] = {}
        for channel_id in self.channel_ids(recording):
            groups.setdefault(schema_of(recording.channels[channel_id]), []).append(channel_id)
        indexes, batches = [], []
        for ids in groups.values():
            chosen = messages.mask(ids)
            decoder = self._types.decoder(recording.channels[ids[0]], recording)
            try:
                kept, batch = _decode_channel(
                    decoder, messages.where(chosen), recording, self._selected(decoder, schema)
                )
            except McapError as error:
                raise in_file(recording, error) from None
            indexes.append(np.flatnonzero(chosen)[kept])
            batches.append(conform(batch, schema))
        rows = np.concatenate(indexes)
        if len(batches) > 1 and len(schema):
            batches = [pa.concat_batches(batches).take(np.argsort(rows))]
        return messages if len(rows) == len(messages) else messages[np.sort(rows)], batches[0].columns

    def _selected(self, decoder: Decoder, schema: pa.Schema) -> list[tuple[str]] | None:
        if len(schema) == len(self._fields):
            return None
        return [(name,) for name in decoder.schema.names if name in schema.names]


def _decode_channel(
    decoder: Decoder, messages: Messages, recording: Recording, fields: list[tuple[str]] | None
) -> tuple[np.ndarray | slice, pa.RecordBatch]:
    settings, payloads = recording.settings, messages.payloads()
    if settings.skip_errors:
        # Which rows are left out must not depend on the columns that a query selects.
        fields = None
    try:
        return slice(None), decoder.decode(payloads, fields)
    except PayloadError as error:
        row, fault = next(decoder.faults(payloads, fields), (0, error))
    cause = f"at log time {messages.log_time[row]}, {fault}"
    if not settings.skip_errors:
        raise PayloadError(f'{cause} on_error="skip" leaves such messages out.')
    settings.warner.warn(recording.path, "payload", f"{cause} Such messages are left out.")
    kept = decoder.sound(payloads)
    return kept, decoder.decode(payloads.filter(kept))


def _column_names(schema: pa.Schema, taken: set[str]) -> dict[str, pa.Field]:
    fields = {}
    for field in schema:
        name = field.name
        while name in taken or name in fields or (name != field.name and name in schema.names):
            name = f"message_{name}"
        fields[name] = field
    return fields
