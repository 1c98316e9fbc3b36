"""Where a camera message's fields lie, by the schema that its recording carries."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from daft_mcap.messages import Decoder, FieldPath
from daft_mcap.messages.cameras.wire import WireField
from daft_mcap.messages.schemas.definitions import Definition, Repeated, Scalar, Struct, Text
from daft_mcap.messages.wire.flatbuffer import FlatString, FlatTable, FlatVector

if TYPE_CHECKING:
    from google.protobuf.descriptor import Descriptor

_TEXTS = ("data", "format", "encoding")
_NUMBERS = ("width", "height", "step", "is_bigendian", "packetno", "pts")
_STRUCT_CODES = {"b1": "?", "f4": "f", "f8": "d"} | dict(zip(("i1", "i2", "i4", "i8"), "bhiq", strict=True))
_STRUCT_CODES |= dict(zip(("u1", "u2", "u4", "u8"), "BHIQ", strict=True))


class _NotFlat(Exception):
    """Only the general decoder can reach the fields."""


def fields_of(decoder: Decoder) -> list[WireField] | None:
    """For the reader of the channel's encoding in `wire`. None where that reader cannot follow the schema."""
    codec: Any = decoder.codec
    stamp, channel = decoder.stamp_field or (), decoder.channel
    try:
        if channel.message_encoding == "protobuf":
            fields = list(_protobuf(codec.descriptor, (), stamp))
        elif channel.message_encoding == "flatbuffer":
            fields = list(_flatbuffer(codec.root, (), stamp))
        else:
            fields = _packed_up_to_the_last(codec.root, stamp)
    except _NotFlat:
        return None
    return fields if any(field.name == "data" for field in fields) else None


def _name(path: FieldPath, stamp: FieldPath, is_number: bool) -> str:
    """Empty where the field is of no use."""
    if is_number and stamp and path[:-1] == stamp:
        return "sec" if path[-1].startswith("sec") else "nsec" if path[-1].startswith(("nano", "nsec")) else ""
    return path[0] if len(path) == 1 and path[0] in (_NUMBERS if is_number else _TEXTS) else ""


def _code(dtype: np.dtype | str) -> str:
    if (code := _STRUCT_CODES.get(np.dtype(dtype).str[1:])) is None:
        raise _NotFlat
    return code


def _packed_up_to_the_last(root: Struct, stamp: FieldPath) -> list[WireField]:
    wanted = *_TEXTS, *_NUMBERS, *stamp[:1]
    count = max((index + 1 for index, (name, _) in enumerate(root.fields) if name in wanted), default=0)
    return list(_packed(Struct(root.fields[:count], root.extensibility, root.cases), (), stamp))


def _packed(kind: Definition, path: FieldPath, stamp: FieldPath) -> Iterator[WireField]:
    match kind:
        case Scalar(dtype):
            yield WireField(_name(path, stamp, True), _code(dtype))
        case Text(False) | Repeated(Scalar("uint8" | "int8"), None):
            yield WireField(_name(path, stamp, False), "bytes")
        case Struct([_, *_] as fields, None | "final", None):
            for name, inner in fields:
                yield from _packed(inner, (*path, name), stamp)
        case _:
            raise _NotFlat


def _protobuf(message: Descriptor, parents: FieldPath, stamp: FieldPath) -> Iterator[WireField]:
    for field in message.fields:
        path, is_number = (*parents, field.name), field.type not in (field.TYPE_STRING, field.TYPE_BYTES)
        if field.message_type and path == stamp[: len(path)]:
            yield WireField(field.name, "table", field.number, tuple(_protobuf(field.message_type, path, stamp)))
        elif name := not field.message_type and _name(path, stamp, is_number):
            unusual = field.TYPE_SINT32, field.TYPE_SINT64, field.TYPE_FLOAT, field.TYPE_DOUBLE
            if field.is_repeated or field.has_default_value or field.type in unusual:
                raise _NotFlat
            yield WireField(name, "Q" if is_number else "bytes", field.number)


def _flatbuffer(table: FlatTable, parents: FieldPath, stamp: FieldPath) -> Iterator[WireField]:
    for field in table.fields:
        path, kind = (*parents, field.name), field.kind
        if isinstance(kind, FlatTable) and path == stamp[: len(path)]:
            inner = tuple(_flatbuffer(kind, path, stamp))
            yield WireField(field.name, "struct" if kind.struct_bytes else "table", field.offset, inner)
        elif isinstance(kind, np.dtype) and (name := _name(path, stamp, True)):
            if field.default:
                raise _NotFlat
            yield WireField(name, _code(kind), field.offset)
        elif isinstance(kind, FlatString | FlatVector) and (name := _name(path, stamp, False)):
            if isinstance(kind, FlatVector) and kind.element not in (np.dtype("u1"), np.dtype("i1")):
                raise _NotFlat
            yield WireField(name, "bytes", field.offset)
