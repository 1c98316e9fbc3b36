"""A read position in every message of a batch at once."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from daft_mcap.messages.arrays import Bytes, Ints, Mask, gather
from daft_mcap.messages.errors import OVERRUN, MalformedPayload


@dataclass(slots=True)
class Cursor:
    """`offset` and `sizes` count from `origins`, where each message's alignment starts.

    `offset` is one number while the messages share a layout, which makes aligning, checking and skipping free.
    It becomes an array at the first length in which they differ. It never passes `sizes`.
    """

    data: Bytes
    origins: Ints
    sizes: Ints
    offset: int | Ints = 0
    _shortest: int = field(init=False)

    def __post_init__(self) -> None:
        self._shortest = int(self.sizes.min(initial=2**62))

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def positions(self) -> Ints:
        return self.origins + self.offset

    @property
    def offsets(self) -> Ints:
        """A new array, also where the layout is shared."""
        return np.zeros(len(self), np.int64) + self.offset

    def part(self, rows: Ints | Mask) -> Cursor:
        offset = self.offset if isinstance(self.offset, int) else self.offset[rows]
        return Cursor(self.data, self.origins[rows], self.sizes[rows], offset)

    def rejoin(self, rows: Ints | Mask, part: Cursor) -> None:
        offsets = self.offsets
        offsets[rows] = part.offset
        self.offset = offsets

    def advance(self, count: int | Ints) -> None:
        self.offset = self.offset + count
        if self.offset > self._shortest if isinstance(self.offset, int) else (self.offset > self.sizes).any():
            raise MalformedPayload(OVERRUN)

    def padding(self, alignment: int) -> int | Ints:
        return -self.offset & (alignment - 1) if alignment > 1 else 0

    def read(self, dtype: np.dtype, alignment: int) -> np.ndarray:
        self.advance(self.padding(alignment) + dtype.itemsize)
        return gather(self.data, self.origins + (self.offset - dtype.itemsize), dtype)

    def read_length(self, dtype: np.dtype, alignment: int) -> int | Ints:
        """One number where all the messages agree."""
        lengths = self.read(dtype, alignment)
        if not len(lengths):
            return 0
        return int(lengths[0]) if (lengths == lengths[0]).all() else lengths.astype(np.int64)

    def each(self, value: int | Ints) -> Ints:
        return np.full(len(self), value, np.int64) if isinstance(value, int) else value
