"""FlatBuffers, typed by a binary schema: a `.bfbs` file, which is itself a FlatBuffer."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from daft_mcap.container import Channel
from daft_mcap.limits import Limits
from daft_mcap.messages.arrays import struct_type
from daft_mcap.messages.errors import MalformedPayload, check_depth, check_field_count
from daft_mcap.messages.selection import Selection
from daft_mcap.messages.wire.flatbuffer import (
    FlatField,
    FlatString,
    FlatTable,
    FlatUnion,
    FlatVector,
    Kind,
    read_tables,
)

# reflection.fbs: the members of BaseType, and the ids of the fields that are needed.
_NUMBERS = dict(enumerate(map(np.dtype, ("u1", "?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8")), 1))
_STRING, _VECTOR, _OBJECT, _UNION, _ARRAY = range(13, 18)


def _table(**fields: tuple[int, Kind | str]) -> FlatTable:
    return FlatTable(
        [
            FlatField(name, np.dtype(kind) if isinstance(kind, str) else kind, 4 + 2 * field_id, -(name == "index"))
            for name, (field_id, kind) in fields.items()
        ]
    )


_NAME = (0, FlatString())
_TYPE = _table(base=(0, "i1"), element=(1, "i1"), index=(2, "i4"), count=(3, "u2"))
_FIELD = _table(
    name=_NAME,
    type=(1, _TYPE),
    id=(2, "u2"),
    offset=(3, "u2"),
    integer=(4, "i8"),
    real=(5, "f8"),
    deprecated=(6, "?"),
    optional=(11, "?"),
)
_TABLE = _table(name=_NAME, fields=(1, FlatVector(_FIELD)), is_struct=(2, "?"), size=(4, "i4"))
_ENUM = _table(values=(1, FlatVector(_table(name=_NAME, value=(1, "i8"), type=(3, _TYPE)))))
_SCHEMA = _table(objects=(0, FlatVector(_TABLE)), enums=(1, FlatVector(_ENUM)), root=(4, _table(name=_NAME)))


class FlatbufferCodec:
    def __init__(self, channel: Channel, limits: Limits) -> None:
        try:
            (schema,) = read_tables(
                pa.array([channel.schema_data], pa.large_binary()), _SCHEMA, None, Limits()
            ).to_pylist()
            tables = dict(zip((one["name"] for one in schema["objects"]), _Reflection(schema).tables, strict=True))
        except (MalformedPayload, TypeError, IndexError, ValueError) as cause:
            raise MalformedPayload(f"its schema is not a usable .bfbs file ({cause})") from None
        root = tables.get(channel.schema_name) or tables.get((schema["root"] or {}).get("name"))
        if root is None or root.struct_bytes:
            raise MalformedPayload("its schema has no table of that name, and no root table")
        self.root, self._limits, self._field_count = root, limits, 0
        self.type = self._type(root)

    def _type(self, kind: Kind, parents: tuple[FlatTable | FlatUnion, ...] = ()) -> pa.DataType:
        """Arrow has no recursive type, so a table inside one of its own type is JSON text."""
        if isinstance(kind, np.dtype):
            return pa.from_numpy_dtype(kind)
        if isinstance(kind, FlatVector):
            return pa.large_binary() if kind.is_bytes else pa.large_list(self._type(kind.element, parents))
        if isinstance(kind, FlatString) or (isinstance(kind, FlatTable) and kind in parents):
            return pa.large_string()
        members = (
            [(one.name, one.kind) for one in kind.fields] if isinstance(kind, FlatTable) else kind.members.values()
        )
        self._field_count += len(members)
        check_field_count(self._field_count)
        check_depth(len(parents) + 1, self._limits)
        return struct_type({name: self._type(member, (*parents, kind)) for name, member in members})

    def read(self, payloads: pa.LargeBinaryArray, selection: Selection) -> pa.Array:
        return read_tables(payloads, self.root, selection, self._limits)


class _Reflection:
    def __init__(self, schema: dict[str, Any]) -> None:
        self._enums = schema["enums"]
        self.tables = [
            FlatTable(struct_bytes=max(one["size"], 1) if one["is_struct"] else None) for one in schema["objects"]
        ]
        self._unions: dict[int, FlatUnion] = {}
        for table, described in zip(self.tables, schema["objects"], strict=True):
            fields = sorted(described["fields"], key=lambda one: one["id"])
            table.fields += [self._field(one) for one in fields if not one["deprecated"]]
            if len({one.name for one in table.fields}) < len(table.fields):
                raise ValueError("two fields share a name")

    def _field(self, described: dict[str, Any]) -> FlatField:
        kind = self._kind(described["type"]["base"], described["type"])
        default = described["real" if isinstance(kind, np.dtype) and kind.kind == "f" else "integer"]
        return FlatField(_name(described), kind, described["offset"], None if described["optional"] else default)

    def _kind(self, base: int, described: dict[str, Any]) -> Kind:
        index = described["index"]
        if base in (_VECTOR, _ARRAY) and described["element"] not in (_VECTOR, _ARRAY):
            return FlatVector(
                self._kind(described["element"], described), described["count"] if base == _ARRAY else None
            )
        if base == _UNION:
            if index not in self._unions:
                members = [one for one in self._enums[index]["values"] if one["value"]]
                kinds = [
                    self._kind(one["type"]["base"], one["type"]) for one in members if one["type"]["base"] != _UNION
                ]
                self._unions[index] = FlatUnion(
                    {one["value"]: (_name(one), kind) for one, kind in zip(members, kinds, strict=True)}
                )
            return self._unions[index]
        if base == _OBJECT:
            return self.tables[index]
        if base != _STRING and base not in _NUMBERS:
            raise ValueError(f"base type {base} is not supported")
        return FlatString() if base == _STRING else _NUMBERS[base]


def _name(described: dict[str, Any]) -> str:
    if not described["name"] or not described["name"].isprintable():
        raise ValueError(f"a field is named {described['name']!r:.40}")
    return str(described["name"])
