"""Which fields of a message are wanted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import pyarrow as pa

FieldPath: TypeAlias = tuple[str, ...]
"""Field names from the top down. A path passes through lists: `("transforms", "header", "stamp")`."""

Selection: TypeAlias = "dict[str, Selection] | None"
"""The wanted fields of a struct, each with what is wanted inside it. `None` is everything."""


def select(schema: pa.Schema, paths: Sequence[FieldPath] | None) -> Selection:
    """Raises ValueError, with the fields that exist, for a path that is not in `schema`."""
    return None if paths is None else _select(pa.struct(schema), paths, ())


def _select(kind: pa.DataType, paths: Sequence[FieldPath], parent: FieldPath) -> Selection:
    while pa.types.is_large_list(kind):
        kind = kind.value_type
    names = kind.names if pa.types.is_struct(kind) else []
    inside: dict[str, list[FieldPath]] = {}
    for path in filter(None, paths):
        if path[0] not in names:
            owner = repr(".".join(parent)) if parent else "The message"
            raise ValueError(
                f"There is no field {'.'.join((*parent, path[0]))!r}. {owner} has: {', '.join(names) or 'no fields'}."
            )
        inside.setdefault(path[0], []).append(path[1:])
    if not all(paths):
        return None
    return {name: _select(kind.field(name).type, rest, (*parent, name)) for name, rest in inside.items()}


def wants(selection: Selection, name: str) -> bool:
    return selection is None or name in selection


def within(selection: Selection, name: str) -> Selection:
    """Empty for a field that is not wanted."""
    return None if selection is None else selection.get(name, {})


def prune(kind: pa.DataType, selection: Selection) -> pa.DataType:
    """`kind` with only the selected fields, in their own order."""
    if selection is None:
        return kind
    if pa.types.is_large_list(kind):
        return pa.large_list(prune(kind.value_type, selection))
    return pa.struct(
        [(field.name, prune(field.type, selection[field.name])) for field in kind if field.name in selection]
    )
