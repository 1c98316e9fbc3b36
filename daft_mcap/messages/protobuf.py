"""Protocol Buffers, parsed by their own library with a descriptor pool for each schema."""

from __future__ import annotations

import json
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from importlib import import_module
from itertools import chain, compress
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pyarrow as pa
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from daft_mcap.container import Channel
from daft_mcap.limits import Limits
from daft_mcap.messages import arrays
from daft_mcap.messages.faults import Malformed, check_depth, check_field_count
from daft_mcap.messages.selection import Selection, wants, within

_NUMBERS = {
    FieldDescriptor.CPPTYPE_BOOL: pa.bool_(),
    FieldDescriptor.CPPTYPE_ENUM: pa.int32(),
    FieldDescriptor.CPPTYPE_INT32: pa.int32(),
    FieldDescriptor.CPPTYPE_INT64: pa.int64(),
    FieldDescriptor.CPPTYPE_UINT32: pa.uint32(),
    FieldDescriptor.CPPTYPE_UINT64: pa.uint64(),
    FieldDescriptor.CPPTYPE_FLOAT: pa.float32(),
    FieldDescriptor.CPPTYPE_DOUBLE: pa.float64(),
}
_WELL_KNOWN = {
    f"google/protobuf/{name}.proto": f"google.protobuf.{name}_pb2"
    for name in ("any", "descriptor", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers")
}
# Few enough that the parsed messages are still in the processor's cache when their fields are read.
_MESSAGES_AT_ONCE = 2048


class ProtobufCodec:
    def __init__(self, descriptor: Descriptor, limits: Limits) -> None:
        self._class = message_factory.GetMessageClass(descriptor)
        self._limits, self._field_count = limits, 0
        self.type = self._message_type(descriptor, ())

    def _message_type(self, descriptor: Descriptor, parents: tuple[str, ...]) -> pa.DataType:
        if descriptor.full_name in parents:
            return pa.large_string()
        parents = (*parents, descriptor.full_name)
        self._field_count += len(descriptor.fields)
        check_depth(len(parents), self._limits)
        check_field_count(self._field_count)
        fields = {}
        for field in descriptor.fields:
            if field.message_type:
                kind = self._message_type(field.message_type, parents)
            else:
                kind = _NUMBERS.get(
                    field.cpp_type, pa.large_binary() if field.type == field.TYPE_BYTES else pa.large_string()
                )
            fields[field.name] = pa.large_list(kind) if field.is_repeated else kind
        return arrays.struct_type(fields)

    def read(self, payloads: pa.LargeBinaryArray, selection: Selection) -> pa.Array:
        parts = []
        for start in range(0, len(payloads), _MESSAGES_AT_ONCE):
            encoded = payloads.slice(start, _MESSAGES_AT_ONCE).to_numpy(zero_copy_only=False)
            try:
                messages = list(map(self._class.FromString, encoded))
                for message in compress(messages, map(UnknownFieldSet, messages)):
                    _check_unknown_fields(message)
                parts.append(_column(messages, self._class.DESCRIPTOR, self.type, selection))
            except (DecodeError, UnicodeDecodeError) as error:
                raise Malformed(f"it is not that Protobuf message ({error})") from None
        return pa.concat_arrays(parts)


def _check_unknown_fields(message: Message) -> None:
    """The library takes a field of the wrong wire type as unknown, and would give its default as the value."""
    for unknown in UnknownFieldSet(message):
        field = message.DESCRIPTOR.fields_by_number.get(unknown.field_number)
        if field and not (field.enum_type and unknown.wire_type == 0):
            raise Malformed(f"its field {field.name!r} has another type than the schema's")


def _column(values: Sequence[Any], descriptor: Descriptor | None, kind: pa.DataType, selection: Selection) -> pa.Array:
    if descriptor is None:
        if kind == pa.large_string():
            # proto2 does not check that its strings are UTF-8.
            return arrays.text(pa.array(values, pa.large_binary()))
        if kind == pa.large_binary():
            return pa.array(values, kind)
        return pa.array(np.fromiter(values, kind.to_pandas_dtype(), len(values)))
    if kind == pa.large_string():
        return pa.array(map(_as_json, values), kind, size=len(values))
    columns = {
        field.name: _field(values, field, kind.field(field.name).type, within(selection, field.name))
        for field in descriptor.fields
        if wants(selection, field.name)
    }
    return arrays.structs(columns, len(values))


def _field(messages: Sequence[Any], field: FieldDescriptor, kind: pa.DataType, selection: Selection) -> pa.Array:
    get = attrgetter(field.name)
    if messages and hasattr(Message, field.name):
        # A name such as `Clear` is the library's own method.
        default = [] if field.is_repeated else None if field.message_type else field.default_value
        get = lambda message: dict(message.ListFields()).get(field, default)  # type: ignore[assignment]  # noqa: E731
    if field.is_repeated:
        groups = list(map(get, messages))
        counts = np.fromiter(map(len, groups), np.int64, len(groups))
        if field.message_type and field.message_type.GetOptions().map_entry:
            return arrays.lists(counts, _entries(groups, field.message_type, kind.value_type, selection))
        # A slice is copied in one call, where iteration makes a call for each element.
        values = list(chain.from_iterable([group[:] for group in groups]))
        return arrays.lists(counts, _column(values, field.message_type, kind.value_type, selection))
    if not field.has_presence or (field.has_default_value and not field.containing_oneof):
        return _column(list(map(get, messages)), field.message_type, kind, selection)
    present = list(map(methodcaller("HasField", field.name), messages))
    column = _column(list(map(get, compress(messages, present))), field.message_type, kind, selection)
    return arrays.spread(column, np.array(present, np.bool_))


def _entries(maps: Sequence[Any], entry: Descriptor, kind: pa.DataType, selection: Selection) -> pa.Array:
    """Sorted by key, since the library's own order differs from run to run."""
    pairs = [
        (key, group[key]) for group in maps for key in sorted(group, key=lambda key: (isinstance(key, bytes), key))
    ]
    columns = {
        field.name: _column(
            [pair[place] for pair in pairs],
            field.message_type,
            kind.field(field.name).type,
            within(selection, field.name),
        )
        for place, field in enumerate(entry.fields)
        if wants(selection, field.name)
    }
    return arrays.structs(columns, len(pairs))


def _as_json(message: Message) -> str:
    """Arrow has no recursive type, so a message inside one of its own type is JSON text."""
    try:
        tree = json_format.MessageToDict(
            message, preserving_proto_field_name=True, descriptor_pool=message.DESCRIPTOR.file.pool
        )
        return json.dumps(tree, sort_keys=True)
    except (json_format.Error, ValueError, TypeError, AttributeError) as error:
        raise Malformed(f"its recursive field has no JSON form ({error})") from None


def open_codec(channel: Channel, limits: Limits) -> ProtobufCodec:
    pool = descriptor_pool.DescriptorPool()
    try:
        files = {file.name: file for file in descriptor_pb2.FileDescriptorSet.FromString(channel.schema_data).file}
        for name in TopologicalSorter({name: file.dependency for name, file in files.items()}).static_order():
            if name in files:
                pool.Add(files[name])
            elif name in _WELL_KNOWN:
                pool.AddSerializedFile(import_module(_WELL_KNOWN[name]).DESCRIPTOR.serialized_pb)
            else:
                raise Malformed(f"its descriptors import {name!r} and do not include it")
        return ProtobufCodec(pool.FindMessageTypeByName(channel.schema_name.removeprefix(".")), limits)
    except KeyError:
        raise Malformed("its descriptors do not define that message") from None
    except (DecodeError, CycleError, TypeError, ValueError, AttributeError) as error:
        raise Malformed(f"its schema is not a usable FileDescriptorSet ({error})") from None
