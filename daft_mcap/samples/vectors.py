"""Fields whose entries are vectors, which can be joined end to end."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from daft_mcap.samples.bound import Bound
from daft_mcap.samples.entries import Entries, Found
from daft_mcap.samples.fields import Field
from daft_mcap.samples.streams import as_objects
from daft_mcap.samples.wanted import RowRequest


class Vector(Bound):
    @abstractmethod
    def find(self, request: RowRequest) -> Found:
        """The values are a matrix of `dtype`, or objects where they differ in width."""

    def resolve(self, request: RowRequest, axes: tuple[int, ...]) -> Entries:
        entries = Entries.held(self.find(request), axes)
        if entries.values.dtype != object or len(axes) == 1:
            return entries
        rows = entries.values.reshape(len(entries), -1)
        even = np.array([len({len(vector) for vector in row}) == 1 for row in rows])
        if (entries.present & ~even).any():
            recording, topics = request.episode.recording, ", ".join(sorted(self.topics))
            recording.settings.warner.warn(
                recording.path,
                f"widths on {topics}",
                f"values on {topics} differ in width, so a row that would stack them is null. "
                'Select a slice, such as "position[0:6]", or use no offsets and no window.',
            )
        present = entries.present & even
        stacked = [
            np.stack(list(row)).reshape(*axes[1:], len(row[0])) if ok else None
            for row, ok in zip(rows, present, strict=True)
        ]
        mask = entries.mask & present.reshape(-1, *[1] * (len(axes) - 1))
        return Entries(as_objects(stacked), mask, entries.times, present)


class Joined(Vector):
    """An entry's time is that of its newest message."""

    def __init__(self, field: Field, parts: Sequence[Vector], prefixes: Sequence[str]) -> None:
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
    def parts(self) -> tuple[Bound, ...]:
        return tuple(leaf for part in self._parts for leaf in part.parts)

    def find(self, request: RowRequest) -> Found:
        found = [part.find(request) for part in self._parts]
        columns = [one.values for one in found]
        if any(column.dtype == object for column in columns):
            values = as_objects([np.concatenate(row, dtype=self.dtype) for row in zip(*columns, strict=True)])
        else:
            values = np.concatenate(columns, axis=1, dtype=self.dtype)
        return Found(values, np.all([one.real for one in found], 0), np.max([one.times for one in found], 0))
