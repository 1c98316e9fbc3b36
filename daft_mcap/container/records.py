"""The byte layout of MCAP records (https://mcap.dev/spec)."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from daft_mcap.errors import McapError
from daft_mcap.storage import Buffer

MAGIC = b"\x89MCAP0\r\n"
HEADER, FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK, MESSAGE_INDEX, CHUNK_INDEX = range(1, 9)
ATTACHMENT, ATTACHMENT_INDEX, STATISTICS, METADATA, METADATA_INDEX, SUMMARY_OFFSET, DATA_END = range(9, 16)

PREFIX = struct.Struct("<BQ")
"""The opcode and body length that begin every record."""
MESSAGE_HEAD = struct.Struct("<HIQQ")
MAX_TIME = (1 << 63) - 1

_U16, _U32, _U64 = struct.Struct("<H"), struct.Struct("<I"), struct.Struct("<Q")


class MalformedRecord(Exception):
    """Bytes that break the format. Callers add the file and the offset."""


def check_time(path: str, time: int, kind: str = "log") -> int:
    if time >= MAX_TIME:
        raise McapError(
            f"a {kind} time of {time} ns is past the year 2262, where int64 nanoseconds end. "
            "The writer probably stored a negative or unset time; rewrite the file with true times.",
            path=path,
        )
    return time


class RecordFields:
    """Reads a record's fields in order. Fields that a later version of the format appends are passed over."""

    __slots__ = ("_body", "consumed")

    def __init__(self, body: Buffer) -> None:
        self._body = body
        self.consumed = 0

    def take(self, length: int) -> Buffer:
        start, self.consumed = self.consumed, self.consumed + length
        if self.consumed > len(self._body):
            raise MalformedRecord(f"a field of {length:,} bytes runs past the end of its record")
        return self._body[start : self.consumed]

    def unpack(self, layout: struct.Struct) -> tuple[int, ...]:
        return layout.unpack(self.take(layout.size))

    def u16(self) -> int:
        return self.unpack(_U16)[0]

    def u32(self) -> int:
        return self.unpack(_U32)[0]

    def u64(self) -> int:
        return self.unpack(_U64)[0]

    def sized(self) -> Buffer:
        return self.take(self.u32())

    def text(self) -> str:
        return str(self.sized(), "utf-8", "replace")

    def text_map(self) -> tuple[tuple[str, str], ...]:
        body = self.sized()
        entries, pairs = RecordFields(body), []
        while entries.consumed < len(body):
            pairs.append((entries.text(), entries.text()))
        return tuple(pairs)

    def by_channel(self) -> dict[int, int]:
        body = self.sized()
        if len(body) % 10:
            raise MalformedRecord("a map of channels has a broken length")
        return dict(struct.iter_unpack("<HQ", body))


def walk(data: Buffer) -> Iterator[tuple[int, int, int]]:
    """The opcode, body start and body end of each record in `data`."""
    at, size, unpack = 0, len(data), PREFIX.unpack_from
    while at < size:
        if at + PREFIX.size > size:
            raise MalformedRecord("the last record is cut short")
        opcode, length = unpack(data, at)
        at += PREFIX.size + length
        if at > size or not opcode:
            raise MalformedRecord(f"a record of type {opcode} claims {length:,} bytes, which are not there")
        yield opcode, at - length, at


@dataclass(frozen=True, slots=True)
class Channel:
    """One publisher's stream on a topic. The schema fields are empty where the file gives no schema."""

    id: int
    topic: str
    message_encoding: str
    schema_name: str
    schema_encoding: str
    schema_data: bytes
    metadata: tuple[tuple[str, str], ...] = ()


class Definitions:
    """Collects schema and channel records, in any order and with repeats."""

    def __init__(self) -> None:
        self._schemas: dict[int, bytes] = {}
        self._channels: dict[int, bytes] = {}

    def add(self, opcode: int, body: Buffer) -> None:
        (self._schemas if opcode == SCHEMA else self._channels).setdefault(RecordFields(body).u16(), bytes(body))

    def __contains__(self, channel_id: int) -> bool:
        return channel_id in self._channels

    def lacks_schemas(self) -> bool:
        return any(_schema_id(body) and _schema_id(body) not in self._schemas for body in self._channels.values())

    def channels(self) -> dict[int, Channel]:
        """Files with the same definitions share the result."""
        bodies = [body for _, body in sorted(self._channels.items())]
        return _channels(tuple((body, self._schemas.get(_schema_id(body))) for body in bodies))


def _schema_id(channel: bytes) -> int:
    return int.from_bytes(channel[2:4], "little")


# A fleet's files repeat the same definitions, so they are parsed and held once.
@lru_cache(maxsize=64)
def _channels(bodies: tuple[tuple[bytes, bytes | None], ...]) -> dict[int, Channel]:
    return {(channel := _channel(*pair)).id: channel for pair in bodies}


@lru_cache(maxsize=4096)
def _channel(channel: bytes, schema: bytes | None) -> Channel:
    fields = RecordFields(channel)
    channel_id, _ = fields.u16(), fields.u16()
    topic, encoding, metadata = fields.text(), fields.text(), fields.text_map()
    if schema is None:
        return Channel(channel_id, topic, encoding, "", "", b"", metadata)
    fields = RecordFields(schema)
    fields.u16()
    return Channel(channel_id, topic, encoding, fields.text(), fields.text(), bytes(fields.sized()), metadata)


@dataclass(frozen=True, slots=True)
class ChunkHead:
    """A chunk record up to its data, which lies at `data_start` in the record's body."""

    start: int
    last: int
    size: int
    crc: int
    compression: str
    data_start: int
    data_length: int

    @staticmethod
    def parse(body: Buffer) -> ChunkHead:
        fields = RecordFields(body)
        start, last, size, crc = fields.u64(), fields.u64(), fields.u64(), fields.u32()
        compression, length = fields.text(), fields.u64()
        return ChunkHead(start, last, size, crc, compression, fields.consumed, length)
