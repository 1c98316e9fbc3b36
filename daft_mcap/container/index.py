"""What is known of one file before its messages are read."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from daft_mcap.container.records import Channel
from daft_mcap.storage import File

Span = tuple[int, int]
"""The offset and length of a record."""


class ChunkEntry(NamedTuple):
    """A chunk with its message indexes or, where `loose`, a run of records that the writer left outside any chunk."""

    offset: int
    length: int
    size: int
    start: int
    last: int
    channel_ids: frozenset[int] | None
    """None where the file does not say."""
    loose: bool = False
    index_length: int = 0
    """Of the message indexes that end its `length`, where they are known to be whole."""


@dataclass(frozen=True)
class FileIndex:
    """`counts`, `metadata` and `attachments` are None where the summary does not give them."""

    file: File
    digest: bytes
    channels: Mapping[int, Channel]
    chunks: Sequence[ChunkEntry]
    counts: Mapping[int, int] | None
    metadata: Sequence[Span] | None
    attachments: Sequence[Span] | None
    from_summary: bool
    cut_at: int | None = None
    """The offset at which the readable part ends, in a file with no footer."""
    fingerprint: bytes = b""
    """`digest` covers the summary alone. This also covers a sample of the data."""
    damaged: bool = False
    """Whether the summary, a record or another split was passed over, as `on_error` allows."""
    ends_early: bool = False
    """Whether what follows its last chunk is lost: the rest of the file, or the next split."""
    skipped: bool = False
    """Whether a chunk, or messages without a channel, were passed over, as `on_error` allows."""
