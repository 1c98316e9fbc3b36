"""Reads FlatBuffers tables, following one field at a time in all the messages of a batch."""

from __future__ import annotations

import base64
import json
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from daft_mcap.limits import Limits
from daft_mcap.messages import arrays
from daft_mcap.messages.arrays import Bytes, Ints, Mask
from daft_mcap.messages.errors import MalformedPayload, check_depth
from daft_mcap.messages.selection import Selection, wants, within

_U16, _I32, _U32, _U8 = np.dtype("<u2"), np.dtype("<i4"), np.dtype("<u4"), np.dtype("u1")
# Offsets may share a target, so a small message can describe a huge value.
_MAX_EXPANSION = 256


@dataclass(frozen=True)
class FlatString:
    """A vector of UTF-8 bytes."""


@dataclass(frozen=True, eq=False)
class FlatVector:
    """With `count`, an array inside a struct."""

    element: Kind
    count: int | None = None

    @property
    def is_bytes(self) -> bool:
        return isinstance(self.element, np.dtype) and self.element == _U8


@dataclass(frozen=True, eq=False)
class FlatUnion:
    """Its tag is the field in the slot before its own."""

    members: dict[int, tuple[str, Kind]]


@dataclass(frozen=True, eq=False)
class FlatField:
    """`offset` is the field's position in its table's vtable, or in its struct. An absent number is `default`."""

    name: str
    kind: Kind
    offset: int
    default: int | float | None = 0


@dataclass(eq=False)
class FlatTable:
    """With `struct_bytes`, a struct, which lies inline."""

    fields: list[FlatField] = field(default_factory=list)
    struct_bytes: int | None = None


Kind: TypeAlias = np.dtype | FlatString | FlatVector | FlatUnion | FlatTable


@dataclass(frozen=True)
class _Positions:
    """Positions, each with the bounds of the message that it is in."""

    at: Ints
    starts: Ints
    ends: Ints

    def to(self, at: Ints) -> _Positions:
        return _Positions(at, self.starts, self.ends)

    def where(self, rows: Mask) -> _Positions:
        return self if rows.all() else _Positions(self.at[rows], self.starts[rows], self.ends[rows])

    def elements(self, counts: Ints, stride: int) -> _Positions:
        at = np.repeat(self.at, counts) + arrays.ranks(counts) * stride
        return _Positions(at, np.repeat(self.starts, counts), np.repeat(self.ends, counts))

    def check(self, size: int | Ints) -> None:
        if ((self.at < self.starts) | (self.at + size > self.ends)).any():
            raise MalformedPayload("an offset or a length in it points outside it")


def read_tables(payloads: pa.LargeBinaryArray, root: FlatTable, selection: Selection, limits: Limits) -> pa.Array:
    data, starts, ends = arrays.unpack(payloads)
    reader = _TableReader(data, _MAX_EXPANSION * int(ends[-1] - starts[0]), limits)
    return reader.value(root, _Positions(starts, starts, ends), selection)


class _TableReader:
    def __init__(self, data: Bytes, budget: int, limits: Limits) -> None:
        self._data, self._budget, self._limits = data, budget, limits
        self._parents: list[FlatTable] = []
        self._inside_json = False

    def value(
        self, kind: Kind, positions: _Positions, selection: Selection, tags: np.ndarray | None = None
    ) -> pa.Array:
        """The values stored at `positions`, or pointed to from there."""
        if isinstance(kind, np.dtype):
            return arrays.numbers(self._gather(positions, kind))
        if isinstance(kind, FlatTable):
            return self._object(kind, positions if kind.struct_bytes else self._follow(positions), selection)
        if isinstance(kind, FlatUnion):
            return self._union(kind, positions, selection, tags)
        element = _U8 if isinstance(kind, FlatString) else kind.element
        first, counts = self._vector(positions, _stride(element), None if isinstance(kind, FlatString) else kind.count)
        if isinstance(kind, FlatString) or kind.is_bytes:
            spans = arrays.gather_spans(self._data, first.at, counts)
            return arrays.text(spans) if isinstance(kind, FlatString) else spans
        if isinstance(element, np.dtype):
            return arrays.lists(counts, arrays.numbers(arrays.gather_runs(self._data, first.at, counts, element)))
        return arrays.lists(counts, self.value(element, first.elements(counts, _stride(element)), selection, tags))

    def _gather(self, positions: _Positions, dtype: np.dtype) -> np.ndarray:
        positions.check(dtype.itemsize)
        return arrays.gather(self._data, positions.at, dtype)

    def _follow(self, positions: _Positions) -> _Positions:
        return positions.to(positions.at + self._gather(positions, _U32))

    def _vector(self, positions: _Positions, stride: int, count: int | None = None) -> tuple[_Positions, Ints]:
        """The first element of each vector, and its length."""
        if count is None:
            positions = self._follow(positions)
            positions, counts = positions.to(positions.at + 4), self._gather(positions, _U32).astype(np.int64)
        else:
            counts = np.full(len(positions.at), count, np.int64)
        positions.check(counts * stride)
        self._spend(int(counts.sum()) * stride)
        return positions, counts

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise MalformedPayload(f"its shared parts expand to over {_MAX_EXPANSION} times its size")

    def _union(self, kind: FlatUnion, positions: _Positions, selection: Selection, tags: np.ndarray | None) -> pa.Array:
        if tags is None or len(tags) != len(positions.at):
            raise MalformedPayload("a union and its tags differ in number")
        columns = {}
        for tag, (name, member) in kind.members.items():
            if wants(selection, name):
                chosen = positions.where(tags == tag)
                # A struct in a union is the one struct that is pointed to.
                chosen = self._follow(chosen) if isinstance(member, FlatTable) and member.struct_bytes else chosen
                columns[name] = arrays.spread(self.value(member, chosen, within(selection, name)), tags == tag)
        return arrays.structs(columns, len(tags))

    def _object(self, table: FlatTable, positions: _Positions, selection: Selection) -> pa.Array:
        recursive = table in self._parents
        if recursive and not len(positions.at):
            return pa.array([], pa.large_string())
        as_json = recursive and not self._inside_json
        self._parents.append(table)
        check_depth(len(self._parents), self._limits)
        self._spend(len(positions.at) * 4 + recursive * 64)
        self._inside_json |= as_json
        wanted = [one for one in table.fields if wants(selection, one.name)]
        if table.struct_bytes:
            columns = {
                one.name: self.value(one.kind, positions.to(positions.at + one.offset), within(selection, one.name))
                for one in wanted
            }
        else:
            vtables = positions.to(positions.at - self._gather(positions, _I32))
            sizes = self._gather(vtables, _U16)
            vtables.check(sizes.astype(np.int64))
            if ((sizes < 4) | (sizes % 2 == 1)).any():
                raise MalformedPayload("a table in it has no valid vtable")
            columns = {
                one.name: self._field(one, positions, vtables, sizes, within(selection, one.name)) for one in wanted
            }
        self._parents.pop()
        self._inside_json &= not as_json
        values = arrays.structs(columns, len(positions.at))
        if as_json:
            rows = [json.dumps(row, default=lambda data: base64.b64encode(data).decode()) for row in values.to_pylist()]
            return pa.array(rows, pa.large_string())
        return values

    def _slot(self, offset: int, tables: _Positions, vtables: _Positions, sizes: np.ndarray) -> tuple[_Positions, Mask]:
        """Where each table keeps a field, and whether it has it."""
        listed = sizes >= offset + 2
        inside = arrays.gather(self._data, vtables.at + offset * listed, _U16) * listed
        return tables.to(tables.at + inside), inside > 0

    def _field(
        self, one: FlatField, tables: _Positions, vtables: _Positions, sizes: np.ndarray, selection: Selection
    ) -> pa.Array:
        positions, present = self._slot(one.offset, tables, vtables, sizes)
        if isinstance(one.kind, np.dtype) and one.default is not None:
            numbers = np.full(len(present), np.array(one.default).astype(one.kind))
            numbers[present] = self._gather(positions.where(present), one.kind)
            return arrays.numbers(numbers)
        tags = None
        if isinstance(one.kind.element if isinstance(one.kind, FlatVector) else one.kind, FlatUnion):
            tagged, has_tag = self._slot(max(one.offset - 2, 0), tables, vtables, sizes)
            present &= has_tag
            if isinstance(one.kind, FlatVector):
                first, counts = self._vector(tagged.where(present), 1)
                tags = arrays.gather_runs(self._data, first.at, counts, _U8)
            else:
                tags = self._gather(tagged.where(present), _U8)
        return arrays.spread(self.value(one.kind, positions.where(present), selection, tags), present)


def _stride(kind: Kind) -> int:
    if isinstance(kind, np.dtype):
        return kind.itemsize
    return kind.struct_bytes if isinstance(kind, FlatTable) and kind.struct_bytes else 4
