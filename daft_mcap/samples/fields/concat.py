"""`ConcatField`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from daft_mcap.samples.arguments import check_items, set_argument
from daft_mcap.samples.entries import Found
from daft_mcap.samples.fields import TIMING, BindContext, BoundField, Field, offsets_ns
from daft_mcap.samples.matching import RowRequest
from daft_mcap.samples.streams import as_objects


@dataclass(frozen=True, init=False)
class ConcatField(Field):
    """Vectors joined end to end, such as two arms and two grippers as one state. An entry is real where all are.

    Args:
        *fields: `NumericField`s, `TrajectoryField`s, `TransformField`s, `ConcatField`s or `DerivedField`s of vectors,
            with the same offsets.
        **shared: `offsets_s`, `offsets`, `match`, `max_staleness_s` or `clock`, set on each of the fields.
    """

    fields: tuple[Field, ...]

    is_vector = True

    def __init__(self, *fields: Field, **shared: Any) -> None:
        if unknown := set(shared) - set(TIMING):
            raise TypeError(f"ConcatField has no argument {min(unknown)!r}. It takes {', '.join(TIMING)}.")
        if not fields:
            raise ValueError("ConcatField needs at least one field.")
        for one in fields:
            if not (isinstance(one, Field) and one.is_vector):
                raise TypeError(
                    f"ConcatField joins NumericFields, TrajectoryFields and TransformFields, as in (a, b), not {one!r}."
                )
        shared = {name: value for name, value in shared.items() if value is not None}
        if offsets := {name: check_items(name, shared[name], "numbers") for name in TIMING[:2] if name in shared}:
            shared |= {"offsets_s": None, "offsets": None, **offsets}
        parts = tuple(part.with_timing(**shared) for one in fields for part in one.leaves)
        if len({(part.offsets, offsets_ns(part)) for part in parts}) > 1:
            raise ValueError("The fields of a ConcatField need the same offsets. Give them to the ConcatField itself.")
        set_argument(self, "fields", parts)
        for name in TIMING:
            set_argument(self, name, getattr(parts[0], name))

    def bind(self, context: BindContext) -> BoundField:
        prefixes = [part.name_prefix for part in self.fields]
        if len(set(prefixes)) < len(prefixes):
            prefixes = [str(index) for index in range(len(prefixes))]
        return Joined(self, [part.bind(context) for part in self.fields], prefixes)

    @property
    def needed_topics(self) -> tuple[str, ...]:
        return tuple(topic for part in self.fields for topic in part.needed_topics)

    @property
    def leaves(self) -> tuple[Field, ...]:
        return self.fields

    def with_timing(self, **timing: Any) -> Self:
        return type(self)(self, **timing)


class Joined(BoundField):
    def __init__(self, field: Field, parts: Sequence[BoundField], prefixes: Sequence[str]) -> None:
        """`prefixes` tell the parts' names apart, where some are the same."""
        self.field, self._parts = field, tuple(parts)
        self.topics = frozenset().union(*(part.topics for part in parts))
        self.identity = {"field": "concat", "parts": [part.identity for part in parts]}
        self.dtype = np.result_type(*(part.dtype for part in parts)).name
        if all(part.shape is not None for part in parts):
            self.shape = (sum(part.shape[0] for part in parts if part.shape),)
        if all(part.names is not None for part in parts):
            self.names = tuple(name for part in parts for name in part.names or ())
            if len(set(self.names)) < len(self.names):
                pairs = zip(prefixes, parts, strict=True)
                self.names = tuple(f"{prefix}.{name}" for prefix, part in pairs for name in part.names or ())

    @property
    def parts(self) -> tuple[BoundField, ...]:
        return tuple(leaf for part in self._parts for leaf in part.parts)

    def find(self, request: RowRequest) -> Found:
        found = [part.find(request) for part in self._parts]
        columns = [one.values for one in found]
        if any(column.dtype == object for column in columns):
            values = as_objects([np.concatenate(row, dtype=self.dtype) for row in zip(*columns, strict=True)])
        else:
            values = np.concatenate(columns, axis=1, dtype=self.dtype)
        return Found.joined(values, found)
