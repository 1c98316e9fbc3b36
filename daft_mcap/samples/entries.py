"""What a field gives for some rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from daft_mcap.samples.streams import as_objects
from daft_mcap.timeline.matching import hold


def any_in_row(mask: np.ndarray) -> np.ndarray:
    return np.asarray(mask.any(axis=1))


@dataclass(frozen=True)
class Found:
    """A value and its message's time for each entry, flat. Both mean nothing where the entry is not `real`."""

    values: np.ndarray
    real: np.ndarray
    times: np.ndarray

    @staticmethod
    def nothing(count: int, shape: tuple[int, ...], dtype: Any) -> Found:
        return Found(np.zeros((count, *shape), dtype), np.zeros(count, bool), np.zeros(count, np.int64))

    @staticmethod
    def joined(values: np.ndarray, parts: Sequence[Found]) -> Found:
        """An entry is real where those of all parts are, and has the time of the newest."""
        return Found(values, np.all([one.real for one in parts], 0), np.max([one.times for one in parts], 0))


@dataclass(frozen=True)
class Entries:
    """A field's values in some rows, with the entries that are not real filled in.

    `mask` and `times` have an axis for rows, then one for ticks where there is a window, then one for offsets where
    there are any. `values[row]` is the row's whole value. Where rows differ in width, `values` is an array of objects.
    A row that is not `present` is null: its values and times mean nothing. A row is `damaged` where a lost chunk, split
    or message masks one of its entries; None says that no row is.
    """

    values: np.ndarray
    mask: np.ndarray
    times: np.ndarray
    present: np.ndarray
    damaged: np.ndarray | None = field(default=None, kw_only=True)

    @staticmethod
    def held(found: Found, axes: tuple[int, ...]) -> Entries:
        """`axes` begins with the number of rows."""
        real = found.real.reshape(axes[0], -1)
        values, times = found.values, found.times
        if len(axes) > 1 and not real.all():
            shown = (hold(real) + np.arange(axes[0])[:, None] * real.shape[1]).reshape(-1)
            values, times = values[shown], times[shown]
        return Entries(
            values.reshape(*axes, *values.shape[1:]), real.reshape(axes), times.reshape(axes), any_in_row(real)
        )

    def stacked(self) -> Entries:
        """From a vector for each entry to an array for each row. A row whose vectors differ in width is null."""
        axes, rows = self.mask.shape[1:], self.values.reshape(len(self), -1)
        present = self.present & np.array([len({len(vector) for vector in row}) == 1 for row in rows])
        values = [
            np.stack(list(row)).reshape(*axes, len(row[0])) if ok else None
            for row, ok in zip(rows, present, strict=True)
        ]
        return Entries(as_objects(values), self.mask & present.reshape(-1, *[1] * len(axes)), self.times, present)

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, rows: slice) -> Self:
        parts = {name: getattr(self, name)[rows] for name in ("values", "mask", "times", "present")}
        return replace(self, **parts, damaged=None if self.damaged is None else self.damaged[rows])

    def value(self, row: int) -> Any:
        return self.values[row] if self.present[row] else None

    @property
    def decoded_bytes(self) -> int:
        """What one row takes once it is decoded, where that is yet to come."""
        return 0

    def decodable(self) -> np.ndarray:
        """The rows that are still present once they are decoded."""
        return self.present

    def training_rows(self) -> Iterator[tuple[Any, np.ndarray, np.ndarray]]:
        """Each row's value or None, its mask and its times. What is decoded later is decoded as its row is taken."""
        return ((self.value(row), self.mask[row], self.times[row]) for row in range(len(self)))
