"""One schema for a topic whose channels or files disagree."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from daft_mcap.messages.faults import SchemaError
from daft_mcap.messages.selection import FieldPath


class _Clash(Exception):
    def __init__(self, path: FieldPath, old: pa.DataType, new: pa.DataType) -> None:
        self.path, self.old, self.new = path, old, new


def unite(topic: str, schemas: Iterable[tuple[str, pa.Schema]]) -> pa.Schema:
    """Every field of the `(path, schema)` pairs, in the order first seen. Numbers widen where no value can change.

    Raises:
        SchemaError: No type holds a field's values in two files. It names them and the field.
    """
    united = pa.struct([])
    seen: dict[pa.DataType, str] = {}
    for path, schema in schemas:
        kind = pa.struct(schema)
        if kind in seen:
            continue
        try:
            united = _merge(united, kind, ())
        except _Clash as clash:
            # Where the union has widened a type, the file to name is one that clashes by itself.
            other, found = next(
                ((other, found) for old, other in seen.items() if (found := _clash(old, kind))),
                (next(iter(seen.values())), clash),
            )
            where = "another of its channels" if other == path else path
            raise SchemaError(
                f"{topic}: the field {'.'.join(found.path)!r} is {_name(found.old)} in {other} and "
                f"{_name(found.new)} in {where}, and no type holds both. Read them separately."
            ) from None
        seen[kind] = path
    return pa.schema(list(united))


def _clash(old: pa.DataType, new: pa.DataType) -> _Clash | None:
    try:
        _merge(old, new, ())
    except _Clash as clash:
        return clash
    return None


def _name(kind: pa.DataType) -> str:
    if pa.types.is_large_list(kind):
        return "a list"
    return "a struct" if pa.types.is_struct(kind) else str(kind).removeprefix("large_")


def _merge(old: pa.DataType, new: pa.DataType, path: FieldPath) -> pa.DataType:
    if old == new:
        return old
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        fields = {field.name: field.type for field in old}
        for field in new:
            fields[field.name] = _merge(fields.get(field.name, field.type), field.type, (*path, field.name))
        return pa.struct(fields.items())
    if pa.types.is_large_list(old) and pa.types.is_large_list(new):
        return pa.large_list(_merge(old.value_type, new.value_type, path))
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (old, new)):
        wide = pa.from_numpy_dtype(np.promote_types(old.to_pandas_dtype(), new.to_pandas_dtype()))
        if pa.types.is_integer(wide) or not any(kind in (pa.int64(), pa.uint64()) for kind in (old, new)):
            return wide
    raise _Clash(path, old, new)


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`batch` with the fields and types of `schema`, a union or a part of one. Fields that it lacks are null."""
    if batch.schema == schema:
        return batch
    if not len(schema):
        return batch.select([])
    return pa.RecordBatch.from_struct_array(_conform(batch.to_struct_array(), pa.struct(schema)))


def _conform(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if values.type == kind:
        return values
    nulls = values.is_null() if values.null_count else None
    if pa.types.is_struct(kind):
        own = dict(zip(values.type.names, values.flatten(), strict=True))
        columns = [
            _conform(own[field.name], field.type) if field.name in own else pa.nulls(len(values), field.type)
            for field in kind
        ]
        return pa.StructArray.from_arrays(columns, fields=list(kind), mask=nulls)
    if pa.types.is_large_list(kind):
        offsets = pa.array(values.offsets.to_numpy())
        return pa.LargeListArray.from_arrays(offsets, _conform(values.values, kind.value_type), mask=nulls)
    return values.cast(kind)
