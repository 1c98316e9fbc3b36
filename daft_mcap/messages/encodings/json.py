"""JSON messages, parsed by Arrow's reader where it can and by Python's otherwise."""

from __future__ import annotations

import base64
import json
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from daft_mcap.container import Channel
from daft_mcap.limits import Limits
from daft_mcap.messages import arrays
from daft_mcap.messages.errors import MalformedPayload, check_field_count
from daft_mcap.messages.schemas.json_schema import ELEMENT, SchemaReader, Shape, observe
from daft_mcap.messages.selection import Selection, wants

_VALUE = "value"
_STAMPS = ("header", "stamp", "timestamp")
_OPEN, _CLOSE, _NOTHING = (pa.scalar(part, pa.large_binary()) for part in (b'{"value":', b"}\n", b""))
_RESAMPLE = "Types come from the schema and a sample of messages; read_topic(sample_messages=None) samples them all"
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "boolean": (bool,),
    "integer": (int, float),
    "unsigned": (int, float),
    "number": (int, float),
    "string": (str,),
    "base64": (str,),
    "array": (list,),
    "object": (dict,),
}
_FROM_BASE64 = partial(base64.b64decode, validate=True)
_CONVERTERS: dict[str, Any] = {"integer": int, "unsigned": int, "number": float, "base64": _FROM_BASE64}


@dataclass(frozen=True)
class JsonCodec:
    """A message that is not an object with named keys has the one field `value`.

    Once `sampled`, the shape claims to be complete, and a key outside it is an error when every field is read.
    """

    shape: Shape
    limits: Limits
    sampled: bool = False

    @staticmethod
    def of(channel: Channel, limits: Limits) -> JsonCodec:
        try:
            schema = _parse(channel.schema_data) if channel.schema_data.strip() else None
        except MalformedPayload as cause:
            raise MalformedPayload(f"its schema is broken: {cause}") from None
        return JsonCodec(SchemaReader(schema, limits).shape(schema), limits)

    @property
    def _bare(self) -> bool:
        return self.shape.kind not in ("object", "unknown")

    @cached_property
    def type(self) -> pa.DataType:
        if self._bare:
            return pa.struct([(_VALUE, self.shape.type)])
        return self.shape.type if self.shape.children else arrays.struct_type({})

    def refined(self, sample: pa.LargeBinaryArray) -> JsonCodec:
        values = []
        for payload in sample.to_pylist():
            with suppress(MalformedPayload):  # Decoding reports it, under the caller's `on_error`.
                values.append(_parse(payload))
        shape = observe(values, self.shape, self.limits)
        check_field_count(shape.field_count)
        return self.with_shape(shape)

    def with_shape(self, shape: Shape) -> JsonCodec:
        return replace(self, shape=shape, sampled=True)

    def with_float_numbers(self, stamp: tuple[str, ...]) -> JsonCodec:
        return replace(self, shape=_widened(self.shape, stamp))

    def read(self, payloads: pa.LargeBinaryArray, selection: Selection) -> pa.Array:
        strict = self.sampled and selection is None
        if self._bare:
            values = _read(payloads, _pruned(self.shape, selection and selection[_VALUE]), strict)
            return arrays.structs({_VALUE: values} if wants(selection, _VALUE) else {}, len(payloads))
        shape = _pruned(self.shape, selection)
        if shape.children:
            values = _read(payloads, shape, strict)
            return arrays.structs(dict(zip(shape.children, values.flatten(), strict=True)), len(payloads))
        messages = [_parse(payload) for payload in payloads.to_pylist()]
        if strict and any(messages):
            raise MalformedPayload(f"it has content where the sampled messages had none. {_RESAMPLE}")
        return arrays.structs({}, len(payloads))


def _pruned(shape: Shape, selection: Selection) -> Shape:
    if selection is None:
        return shape
    wanted = {ELEMENT: selection} if shape.kind == "array" else selection
    return Shape(
        shape.kind, {name: _pruned(one, wanted[name]) for name, one in shape.children.items() if name in wanted}
    )


def _widened(shape: Shape, stamp: tuple[str, ...]) -> Shape:
    """A stamp keeps its whole seconds and nanoseconds."""
    children = {
        name: one
        if (name in _STAMPS and one.children) or stamp == (name,)
        else _widened(one, stamp[1:] if stamp[:1] == (name,) else ())
        for name, one in shape.children.items()
    }
    return Shape("number" if shape.kind in ("integer", "unsigned") else shape.kind, children)


def _read(payloads: pa.LargeBinaryArray, shape: Shape, strict: bool) -> pa.Array:
    values = _read_with_arrow(payloads, shape, strict)
    return _column(list(map(_parse, payloads.to_pylist())), shape, (), strict) if values is None else values


def _read_with_arrow(payloads: pa.LargeBinaryArray, shape: Shape, strict: bool) -> pa.Array | None:
    """None where Arrow cannot give exactly what `_column` would, which also words the errors."""
    plain = _plain_type(shape)
    # Inside an object of ours, a message can be any JSON value, and an empty one cannot pass unseen.
    data, _, ends = arrays.unpack(pc.binary_join_element_wise(_OPEN, payloads, _CLOSE, _NOTHING))
    if plain is None or ends[-1] >= 2**31 - 1:
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(pa.py_buffer(data[: ends[-1]])),
            pyarrow.json.ReadOptions(use_threads=False, block_size=int(ends[-1]) + 1),
            pyarrow.json.ParseOptions(pa.schema([(_VALUE, plain)]), True, "error" if strict else "ignore"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    return table.column(0).combine_chunks().cast(shape.type) if len(table) == len(payloads) else None


def _plain_type(shape: Shape) -> pa.DataType | None:
    if shape.is_json_text or shape.kind == "base64":
        return None
    children = {name: _plain_type(child) for name, child in shape.children.items()}
    if any(child is None for child in children.values()):
        return None
    if shape.kind == "array":
        return pa.list_(children[ELEMENT])
    return pa.struct(children.items()) if children else shape.type


def _parse(payload: bytes) -> Any:
    try:
        return json.loads(payload)
    except (ValueError, RecursionError) as error:
        raise MalformedPayload(f"it is not JSON ({error})") from None


def _column(values: list[Any], shape: Shape, path: tuple[str, ...], strict: bool) -> pa.Array:
    if shape.is_json_text:
        return pa.array([None if value is None else json.dumps(value) for value in values], pa.large_string())
    present = np.array([value is not None for value in values], np.bool_)
    values = [value for value in values if value is not None]
    where = repr(".".join(path)) if path else "the message"
    for value in values:
        if type(value) not in _PYTHON_TYPES[shape.kind] or (shape.kind in ("integer", "unsigned") and value % 1):
            raise MalformedPayload(f"{where} is {json.dumps(value)[:40]}, and its type is {shape.kind}. {_RESAMPLE}")
    if shape.kind == "object":
        if strict and (new := set().union(*values) - set(shape.children)):
            raise MalformedPayload(f"{where} has the new key {min(new)!r}. {_RESAMPLE}")
        columns = {
            name: _column([value.get(name) for value in values], child, (*path, name), strict)
            for name, child in shape.children.items()
        }
        return arrays.spread(arrays.structs(columns, len(values)), present)
    if shape.kind == "array":
        elements = _column([element for value in values for element in value], shape.children[ELEMENT], path, strict)
        return arrays.spread(arrays.lists(np.array([len(value) for value in values], np.int64), elements), present)
    convert = _CONVERTERS.get(shape.kind)
    try:
        return arrays.spread(pa.array(list(map(convert, values)) if convert else values, shape.type), present)
    except (ValueError, OverflowError) as error:
        raise MalformedPayload(f"{where} does not fit its type, {shape.kind} ({error})") from None
