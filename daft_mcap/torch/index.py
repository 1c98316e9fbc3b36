"""Numbers the samples of all episodes, with no object for each."""

from __future__ import annotations

import copy
import hashlib
import struct
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from daft_mcap.samples.packed import PackedList
from daft_mcap.samples.ticks import RowTimes
from daft_mcap.storage import Buffer
from daft_mcap.timeline.slots import Rate
from daft_mcap.timeline.ticks import Runs

_GRID = struct.Struct("<3q")


@dataclass(frozen=True, slots=True, eq=False)
class KeptRows:
    """Some of an episode's rows, as runs of consecutive ones."""

    firsts: np.ndarray
    """Each run's first row."""
    bounds: np.ndarray
    """How many rows are kept before each run, and then in all."""

    @staticmethod
    def of(firsts: Sequence[int], lengths: Sequence[int]) -> KeptRows:
        return KeptRows(np.asarray(firsts, np.int64), np.array([0, *accumulate(lengths)], np.int64))

    @staticmethod
    def from_bytes(data: Buffer) -> KeptRows:
        numbers = np.frombuffer(data, "<i8")
        return KeptRows(numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :])

    def to_bytes(self) -> bytes:
        return _bytes(self.firsts) + _bytes(self.bounds)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def rows(self, indexes: np.ndarray) -> np.ndarray:
        runs = np.searchsorted(self.bounds, indexes, "right") - 1
        return self.firsts[runs] + indexes - self.bounds[runs]


class SampleIndex:
    """Samples are numbered episode by episode, in time. `bounds` has each episode's first, and then the total."""

    def __init__(self, rows: Sequence[RowTimes], kept: Sequence[KeptRows] | None = None) -> None:
        self.rows, self._kept = rows, kept
        self.bounds = np.cumsum([0, *map(len, rows if kept is None else kept)], dtype=np.int64)

    def __len__(self) -> int:
        return int(self.bounds[-1])

    def selection(self) -> Iterator[bytes]:
        """All that decides which rows are numbered."""
        yield _bytes(self.bounds)
        yield from map(KeptRows.to_bytes, self._kept or ())

    def packed(self, rows: Sequence[RowTimes] | None = None) -> SampleIndex:
        """The same, with no object for each episode. `rows` are its own, where those are packed already."""
        own = copy.copy(self)
        own.rows = PackedList(self.rows, rows_to_bytes, rows_from_bytes) if rows is None else rows
        own._kept = None if self._kept is None else PackedList(self._kept, KeptRows.to_bytes, KeptRows.from_bytes)
        return own

    def digest(self, episode: int) -> str:
        """Equal where the episode's samples are at the same times."""
        kept = () if self._kept is None else (self._kept[episode].firsts, self._kept[episode].bounds)
        return rows_digest(self.rows[episode]) + "".join(map(rows_digest, kept))

    def episodes(self, samples: np.ndarray | int) -> np.ndarray:
        return np.searchsorted(self.bounds, samples, "right") - 1

    def times(self, episode: int, samples: np.ndarray) -> np.ndarray:
        return self.rows[episode][self.row_numbers(episode, samples)]

    def row_numbers(self, episode: int, samples: np.ndarray) -> np.ndarray:
        """Where some samples are in the episode's `rows`."""
        indexes: np.ndarray = samples - self.bounds[episode]
        return indexes if self._kept is None else self._kept[episode].rows(indexes)

    def time(self, episode: int, sample: int) -> int:
        return int(self.times(episode, np.array([sample]))[0])

    def first_from(self, episode: int, time_ns: int) -> int:
        """The episode's first sample at or after a time, or its end."""
        samples = range(*self.bounds[episode : episode + 2].tolist())
        return samples.start + bisect_left(samples, time_ns, key=lambda one: self.time(episode, one))


def rows_digest(rows: RowTimes) -> str:
    """Equal where the times are. Manifests and checkpoints store it."""
    ends = np.array(rows.spans(), np.int64) if isinstance(rows, Runs) else rows
    return hashlib.sha256(len(rows).to_bytes(8, "little") + _bytes(ends)).hexdigest()[:16]


def rows_to_bytes(rows: RowTimes) -> bytes:
    """Times that lie on no grid have a rate of 0."""
    if not isinstance(rows, Runs):
        return _GRID.pack(0, 0, 0) + _bytes(rows)
    return _GRID.pack(rows.rate.count, rows.rate.span, rows.origin) + _bytes(rows.firsts) + _bytes(rows.bounds)


def rows_from_bytes(data: Buffer) -> RowTimes:
    (count, span, origin), numbers = _GRID.unpack_from(data), np.frombuffer(data, "<i8", offset=_GRID.size)
    runs = len(numbers) // 2
    return Runs(Rate(count, span), origin, numbers[:runs], numbers[runs:]) if count else numbers


def _bytes(numbers: np.ndarray) -> bytes:
    return numbers.astype("<i8", copy=False).tobytes()
