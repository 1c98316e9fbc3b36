"""One schema for a topic whose channels or files disagree."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from daft_mcap.messages.errors import SchemaError
from daft_mcap.messages.selection import FieldPath


class _TypeClash(Exception):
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
        except _TypeClash as clash:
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


def _clash(old: pa.DataType, new: pa.DataType) -> _TypeClash | None:
    try:
        _merge(old, new, ())
    except _TypeClash as clash:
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
    raise _TypeClash(path, old, new)


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """`batch` with the fields and types of `schema`, a union or a part of one. Fields that it lacks are null."""
    if batch.schema == schema:
        return batch
    if not len(schema):
        return batch.select([])
    return pa.RecordBatch.from_struct_array(batch.to_struct_array().cast(pa.struct(schema)))
