"""Reads the few flat fields of a camera message, in each encoding, leaving the picture's bytes where they lie."""

from __future__ import annotations

import base64
import json
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from daft_mcap.timeline.units import SECOND


class Field(NamedTuple):
    """`kind` is "header", "time", "text", "bytes" or a `struct` code. `number` is the field's in Protobuf."""

    name: str
    kind: str
    number: int = 0


Values = dict[str, Any]
WIRE_ERRORS = (struct.error, LookupError, ValueError, TypeError, AttributeError, RecursionError, OverflowError)


def _slice(data: memoryview, at: int, length: int) -> memoryview:
    if at + length > len(data):
        raise ValueError("a field runs past the end of the message")
    return data[at : at + length]


def _packed(data: memoryview, fields: Sequence[Field], order: str, alignment: int, is_ros1: bool) -> Values:
    values: Values = {}
    at = 0

    def number(code: str) -> int:
        nonlocal at
        size = struct.calcsize(order + code)
        at += -at % min(size, alignment) + size
        return int(struct.unpack_from(order + code, data, at - size)[0])

    for name, kind, _ in fields:
        if kind == "header" and is_ros1:
            number("I")
        if kind in ("header", "time"):
            values["stamp"] = number("I") * SECOND + number("I")
        if kind in ("header", "text", "bytes"):
            length = number("I")
            values[name], at = _slice(data, at, length), at + length
        elif kind != "time":
            values[name] = number(kind)
    return values


def _ros1(data: memoryview, fields: Sequence[Field]) -> Values:
    return _packed(data, fields, "<", 1, is_ros1=True)


def _cdr(data: memoryview, fields: Sequence[Field]) -> Values:
    if data[0] or data[1] not in (0, 1, 6, 7):
        raise ValueError("it is not plain CDR")
    return _packed(data[4:], fields, "<" if data[1] & 1 else ">", 8 if data[1] < 2 else 4, is_ros1=False)


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = shift = 0
    while (byte := data[at]) > 127:
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
        if shift > 63:
            raise ValueError("a number is too long")
    return value | byte << shift, at + 1


def protobuf_fields(data: memoryview) -> dict[int, Any]:
    found: dict[int, Any] = {}
    at, size = 0, len(data)
    while at < size:
        # Tags and short lengths are one byte, and a call for each would be half of the work.
        tag, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
        if tag & 7 == 0:
            found[tag >> 3], at = _varint(data, at)
        elif tag & 7 == 2:
            length, at = (data[at], at + 1) if data[at] < 128 else _varint(data, at)
            found[tag >> 3], at = _slice(data, at, length), at + length
        else:
            length = {1: 8, 5: 4}[tag & 7]
            found[tag >> 3], at = int.from_bytes(_slice(data, at, length), "little"), at + length
    return found


def _protobuf(data: memoryview, fields: Sequence[Field]) -> Values:
    found, values = protobuf_fields(data), {}
    for name, kind, number in fields:
        if number in found and kind == "time":
            time = protobuf_fields(found[number])
            values["stamp"] = int(time.get(1, 0)) * SECOND + int(time.get(2, 0))
        elif number in found:
            values[name] = found[number]
    return values


def _flatbuffer(data: memoryview, fields: Sequence[Field]) -> Values:
    table = struct.unpack_from("<I", data)[0]
    vtable = table - struct.unpack_from("<i", data, table)[0]
    count = min(struct.unpack_from("<H", data, vtable)[0] // 2 - 2, len(fields))
    values: Values = {}
    for (name, kind, _), offset in zip(fields, struct.unpack_from(f"<{count}H", data, vtable + 4), strict=False):
        at = table + offset
        if offset and kind == "time":
            seconds, nanoseconds = struct.unpack_from("<II", data, at)
            values["stamp"] = seconds * SECOND + nanoseconds
        elif offset and kind in ("text", "bytes"):
            at += struct.unpack_from("<I", data, at)[0]
            values[name] = _slice(data, at + 4, struct.unpack_from("<I", data, at)[0])
        elif offset:
            values[name] = struct.unpack_from("<" + kind, data, at)[0]
    return values


def _json(data: memoryview, fields: Sequence[Field]) -> Values:
    message = json.loads(bytes(data))
    values = {name: message[name] for name, _, _ in fields if message.get(name) is not None}
    picture = values["data"]
    values["data"] = base64.b64decode(picture) if isinstance(picture, str) else bytes(list(picture))
    if isinstance(time := values.get("timestamp") or values.get("header", {}).get("stamp"), dict):
        values["stamp"] = int(time.get("sec", 0)) * SECOND + int(time.get("nsec") or time.get("nanosec") or 0)
    return values


READERS: dict[str, Callable[[memoryview, Sequence[Field]], Values]] = {
    "cdr": _cdr,
    "ros1": _ros1,
    "protobuf": _protobuf,
    "flatbuffer": _flatbuffer,
    "json": _json,
}
