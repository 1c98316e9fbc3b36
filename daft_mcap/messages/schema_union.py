"""One schema for a topic whose channels or files disagree."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from daft_mcap.messages.errors import SchemaError
from daft_mcap.messages.selection import FieldPath


def unite(topic: str, schemas: Iterable[tuple[str, pa.Schema]]) -> pa.Schema:
    """Every field of the `(path, schema)` pairs, in the order first seen. Numbers widen where no value can change.

    Raises:
        SchemaError: No type holds a field's values in two files. It names them and the field.
    """
    united = pa.struct([])
    seen: dict[pa.DataType, str] = {}
    for path, schema in schemas:
        if (kind := pa.struct(schema)) in seen:
            continue
        try:
            united = _merge(united, kind, (topic, next(iter(seen.values()), path), path))
        except SchemaError:
            # Where the union has widened a type, the file to name is one that clashes by itself.
            for old, other in seen.items():
                _merge(old, kind, (topic, other, path))
            raise
        seen[kind] = path
    return pa.schema(list(united))


def _name(kind: pa.DataType) -> str:
    if pa.types.is_large_list(kind):
        return "a list"
    return "a struct" if pa.types.is_struct(kind) else str(kind).removeprefix("large_")


def _merge(old: pa.DataType, new: pa.DataType, origin: tuple[str, str, str], path: FieldPath = ()) -> pa.DataType:
    """`origin` is the topic and the files of `old` and `new`."""
    if old == new:
        return old
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        fields = {field.name: field.type for field in old}
        for field in new:
            fields[field.name] = _merge(fields.get(field.name, field.type), field.type, origin, (*path, field.name))
        return pa.struct(fields.items())
    if pa.types.is_large_list(old) and pa.types.is_large_list(new):
        return pa.large_list(_merge(old.value_type, new.value_type, origin, path))
    if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in (old, new)):
        wide = pa.from_numpy_dtype(np.promote_types(old.to_pandas_dtype(), new.to_pandas_dtype()))
        if pa.types.is_integer(wide) or not any(kind in (pa.int64(), pa.uint64()) for kind in (old, new)):
            return wide
    topic, old_file, new_file = origin
    where = "another of its channels" if old_file == new_file else new_file
    raise SchemaError(
        f"{topic}: the field {'.'.join(path)!r} is {_name(old)} in {old_file} and {_name(new)} in {where}, "
        "and no type holds both. Read them separately."
    ) from None


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`batch` with the fields and types of `schema`, a union or a part of one. Fields that it lacks are null."""
    if batch.schema == schema:
        return batch
    if not len(schema):
        return batch.select([])
    return pa.RecordBatch.from_struct_array(batch.to_struct_array().cast(pa.struct(schema)))
