"""What a resumable writer needs to know about its kind of file."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import daft

from daft_mcap.storage import Buffer


@dataclass(frozen=True)
class StagedRows:
    """Some rows of a staged block: `items` counts within the block, and `indexes` within the file being packed."""

    block: Buffer
    items: Sequence[int]
    indexes: Sequence[int]


class FileFormat(Protocol):
    end_to_end: ClassVar[bool]
    """Whether each row is a block of its own, which goes into its file unchanged."""

    @property
    def columns(self) -> Sequence[str]:
        """Those that `encode` is given. `row_id` is one."""

    @property
    def rows_per_file(self) -> int: ...

    def file_name(self, number: int) -> str: ...

    def encode(self, columns: Mapping[str, daft.Series]) -> Iterable[tuple[Buffer, int]]:
        """The rows, in order, as blocks of bytes, each with its count of rows."""

    def pack(self, pieces: Iterable[StagedRows]) -> Iterable[Buffer]:
        """The bytes of one file. The pieces come in the order of their first indexes."""
