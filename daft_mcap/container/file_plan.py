"""A file's index in the compact form that recordings are made of."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daft_mcap.container.index import FileIndex

CHUNK = np.dtype(
    [
        ("start", "i8"),
        ("last", "i8"),
        ("offset", "i8"),
        ("length", "i8"),
        ("size", "i8"),
        ("position", "i8"),
        ("channel_set", "i4"),
        ("part", "i4"),
        ("loose", "?"),
    ]
)
"""`start` and `last` are log times, both inclusive. `size` is uncompressed; `position` is the sum of those before."""

ChannelSets = tuple[frozenset[int] | None, ...]


class FilePlan(NamedTuple):
    """The chunks are in `chunks`, and not in `index`. Positions and channel ids are the file's own."""

    summary: FileIndex
    chunks: np.ndarray
    channel_sets: ChannelSets
    index_lengths: np.ndarray
    span: tuple[int, int]
    """The first message's time, and one past the last's."""
    stamp: bytes = b""
    """Stands for this version of this file in the plan cache. Empty where it may not be kept there."""

    @classmethod
    def of(cls, index: FileIndex) -> FilePlan:
        sets: dict[frozenset[int] | None, int] = {}
        defined = index.channels.keys()
        numbers = {
            own: sets.setdefault(own if not own or own <= defined else frozenset(own & defined), len(sets))
            for own in {entry.channel_ids: None for entry in index.chunks}
        }
        rows, position = [], 0
        for offset, length, size, start, last, own, loose, _ in index.chunks:
            rows.append((start, last, offset, length, size, position, numbers[own], 0, loose))
            position += size
        span = (min(row[0] for row in rows), max(row[1] for row in rows) + 1) if rows else (0, 0)
        index_lengths = np.array([entry.index_length for entry in index.chunks], np.int64)
        return cls(replace(index, chunks=()), np.array(rows, CHUNK), tuple(sets), index_lengths, span)
