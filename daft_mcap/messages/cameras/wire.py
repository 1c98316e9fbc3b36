"""Reads the few flat fields of a camera message, in each encoding, leaving the picture's bytes where they lie."""

from __future__ import annotations

import base64
import json
import struct
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from daft_mcap.messages.wire.protobuf import read_varint


class WireField(NamedTuple):
    """`kind` is "bytes" (text too), a `struct` code, or "table" or "struct" for one that has `inner` fields.

    `location` is its number in Protobuf, and its offset in a FlatBuffer's vtable or struct. CDR and ROS 1 go by order
    alone, so their fields are flat, and those with no name are passed over.
    """

    name: str
    kind: str
    location: int = 0
    inner: tuple[WireField, ...] = ()


class NotPlainCdr(ValueError):
    pass


Values = dict[str, Any]
"""By name. The two parts of the stamp are `sec` and `nsec`."""
_SIZES = {code: struct.calcsize("<" + code) for code in "?bBhHiIqQfd"}
_PAST_THE_END = "a field runs past the end of the message"
WIRE_ERRORS = (struct.error, LookupError, ValueError, TypeError, AttributeError, RecursionError, OverflowError)


def _slice(data: memoryview, at: int, length: int) -> memoryview:
    if at + length > len(data):
        raise ValueError(_PAST_THE_END)
    return data[at : at + length]


def _packed(data: memoryview, fields: Sequence[WireField], order: str, alignment: int) -> Values:
    values: Values = {}
    at = 0
    for name, kind, _, _ in fields:
        code = "I" if kind == "bytes" else kind
        at += -at % min(_SIZES[code], alignment)
        (number,) = struct.unpack_from(order + code, data, at)
        at += _SIZES[code]
        if kind == "bytes":
            values[name], at = _slice(data, at, number), at + number
        else:
            values[name] = number
    return values


def _cdr(data: memoryview, fields: Sequence[WireField]) -> Values:
    if data[0] or data[1] not in (0, 1, 6, 7):
        raise NotPlainCdr
    return _packed(data[4:], fields, "<" if data[1] & 1 else ">", 8 if data[1] < 2 else 4)


def protobuf_fields(data: memoryview) -> dict[int, Any]:
    found: dict[int, Any] = {}
    at, size = 0, len(data)
    while at < size:
        # Tags and short lengths are one byte, and a call for each would be half of the work.
        if (tag := data[at]) < 128:
            at += 1
        else:
            tag, at = read_varint(data, at)
        if tag & 7 == 0:
            found[tag >> 3], at = read_varint(data, at)
        elif tag & 7 == 2:
            if (length := data[at]) < 128:
                at += 1
            else:
                length, at = read_varint(data, at)
            found[tag >> 3] = data[at : at + length]
            if (at := at + length) > size:
                raise ValueError(_PAST_THE_END)
        else:
            length = {1: 8, 5: 4}[tag & 7]
            found[tag >> 3], at = int.from_bytes(_slice(data, at, length), "little"), at + length
    return found


def _protobuf(data: memoryview, fields: Sequence[WireField]) -> Values:
    found = protobuf_fields(data)
    values: Values = {}
    for name, _, number, inner in fields:
        if number in found and inner:
            values |= _protobuf(found[number], inner)
        elif number in found:
            values[name] = found[number]
    return values


def _flatbuffer(data: memoryview, fields: Sequence[WireField], at: int = 0, is_struct: bool = False) -> Values:
    if not is_struct:
        at += struct.unpack_from("<I", data, at)[0]
        vtable = at - struct.unpack_from("<i", data, at)[0]
        vtable_bytes = struct.unpack_from("<H", data, vtable)[0]
    values: Values = {}
    for name, kind, offset, inner in fields:
        if not is_struct and (
            offset >= vtable_bytes or not (offset := struct.unpack_from("<H", data, vtable + offset)[0])
        ):
            continue
        if inner:
            values |= _flatbuffer(data, inner, at + offset, kind == "struct")
        elif kind == "bytes":
            start = at + offset + struct.unpack_from("<I", data, at + offset)[0]
            values[name] = _slice(data, start + 4, struct.unpack_from("<I", data, start)[0])
        else:
            values[name] = struct.unpack_from("<" + kind, data, at + offset)[0]
    return values


def _json(data: memoryview, fields: Sequence[WireField]) -> Values:
    """Its messages name their own fields."""
    values = {name: value for name, value in json.loads(bytes(data)).items() if value is not None}
    picture = values["data"]
    values["data"] = base64.b64decode(picture) if isinstance(picture, str) else bytes(list(picture))
    if isinstance(time := values.get("timestamp") or values.get("header", {}).get("stamp"), dict):
        values["sec"] = int(time.get("sec") or time.get("secs") or time.get("seconds") or 0)
        values["nsec"] = int(time.get("nsec") or time.get("nanosec") or time.get("nsecs") or time.get("nanos") or 0)
    return values


READERS: dict[str, Callable[[memoryview, Sequence[WireField]], Values]] = {
    "cdr": _cdr,
    "ros1": partial(_packed, order="<", alignment=1),
    "protobuf": _protobuf,
    "flatbuffer": _flatbuffer,
    "json": _json,
}
