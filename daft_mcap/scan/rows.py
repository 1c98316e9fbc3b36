"""What a kind of row tells the planner, and how it is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import pyarrow as pa

from daft_mcap.container import Reader, Recording
from daft_mcap.runtime import split_by_weight
from daft_mcap.scan.episodes import Episode

MAX_TASK_BYTES = 32 << 20
_BATCH_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class Piece:
    """Owns the episode's rows whose time is in `[start_ns, end_ns)`. It reads whatever else those rows need."""

    episode: Episode
    start_ns: int
    end_ns: int
    size: int


@dataclass(frozen=True)
class Batch:
    """Rows of one piece. A column of Python objects is a list."""

    length: int
    columns: Mapping[str, pa.Array | Sequence[object]]


def batch_rows(decoded_bytes: Sequence[int], scale: int = 1) -> list[slice]:
    """Small, to hold few pictures. They would repeat their lead-in, were it not for `video.batches.share_decoding`."""
    return split_by_weight(decoded_bytes, scale * _BATCH_BYTES)


class RowSource(ABC):
    """Picklable, small, and shared by threads. The scan adds `path` and the episode table's columns."""

    columns: Mapping[str, pa.DataType | None]
    """In order. None is the type of Python objects, which are for private columns."""
    time_columns: Mapping[str, int]
    """The columns that are a row's time plus a constant. Filters on them prune the plan."""
    growth: float = 1
    """The bytes of rows that a byte of chunks turns into, before any decoding, where that is over 1."""
    default_task_bytes: int = MAX_TASK_BYTES
    min_span_ns: int = 0
    """A task shorter than this wastes work at its edges, so it is not made merely to occupy cores."""

    @abstractmethod
    def describe(self) -> str:
        """A line for `explain()`."""

    @abstractmethod
    def channel_ids(self, recording: Recording) -> Collection[int]:
        """The channels whose chunks the plan divides. A recording with none is dropped."""

    @abstractmethod
    def estimate_rows(self, episode: Episode) -> float:
        """Roughly; it sizes the tasks of a query with a limit."""

    @abstractmethod
    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        """The piece's rows in time order, with at least `columns`. Which rows there are never depends on `columns`."""

    def camera_ids(self, recording: Recording) -> Collection[int]:
        """The channels that are decoded. Where a row's input is large, their pictures are not held until then."""
        return ()

    def for_pieces(self, pieces: Sequence[Piece]) -> Self:
        """What a task of these pieces needs of it. Each task is pickled with its source."""
        return self

    def narrow(self, piece: Piece) -> list[Piece]:
        """The parts of a piece that are worth reading, such as those whose rows are not written yet. No I/O."""
        return [piece]
