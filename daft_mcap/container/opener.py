"""Makes a recording's messages of a file's chunks, checked against what the summary says of them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from daft_mcap.container.chunks import message_rows, open_chunk, unpack_payloads
from daft_mcap.container.messages import Messages
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import MalformedRecord
from daft_mcap.limits import enforce
from daft_mcap.storage import Buffer
from daft_mcap.work import count


class ChunkRow(NamedTuple):
    """A row of `Recording.chunks`, as Python's numbers."""

    number: int
    start: int
    last: int
    offset: int
    length: int
    size: int
    position: int
    channel_set: int
    part: int
    loose: bool

    @staticmethod
    def of(recording: Recording, number: int) -> ChunkRow:
        return ChunkRow(number, *recording.chunks.item(number)[: len(ChunkRow._fields) - 1])

    @property
    def where(self) -> str:
        return f"the chunk at offset {self.offset}"


class ChunkOpener:
    """For the chunks of one of a recording's files."""

    def __init__(self, recording: Recording, part_number: int) -> None:
        self._recording, self._part = recording, recording.parts[part_number]
        self.file, ids = self._part.index.file, self._part.channel_ids
        # By the file's own channel id. The last entry stands for every greater one.
        self._shared_ids = np.full(max(ids, default=0) + 2, -1, np.int32)
        self._shared_ids[list(ids)] = list(ids.values())
        self._is_cdr = np.zeros(len(self._shared_ids), bool)
        cdr = [own for own in ids if self._part.index.channels[own].message_encoding == "cdr"]
        self._is_cdr[cdr], self._has_cdr = True, bool(cdr)

    def listed_ids(self, chunk: ChunkRow) -> list[int]:
        """The file's own ids of the channels that the summary gives a chunk."""
        listed = self._recording.channel_sets[chunk.channel_set] or ()
        return [own for own, shared in self._part.channel_ids.items() if shared in listed]

    def unpack(self, chunk: ChunkRow, data: Buffer) -> tuple[memoryview, memoryview]:
        """The checked content and the message indexes of `data`, which is the whole chunk."""
        count("chunks")
        if chunk.loose:
            content, indexes = memoryview(data), memoryview(b"")
        else:
            content, indexes = open_chunk(data, chunk.where, self._recording.settings.limits)
        if len(content) != chunk.size:
            raise MalformedRecord(f"it holds {len(content):,} bytes, but the index says {chunk.size:,}")
        return content, indexes

    def open(self, chunk: ChunkRow, content: memoryview, indexes: memoryview) -> Messages:
        return self.messages(chunk, message_rows(content, indexes, self.listed_ids(chunk), self.file.path), content)

    def messages(self, chunk: ChunkRow, rows: np.ndarray, content: memoryview) -> Messages:
        """Takes over `rows`, which have the file's own ids and positions within the chunk."""
        limits, times = self._recording.settings.limits, rows["log_time"]
        if np.count_nonzero((times < chunk.start) | (times > chunk.last)):
            raise MalformedRecord(
                "it holds log times outside the range that the index gives it; `mcap recover` mends that"
            )
        shared_ids = self._shared_ids.take(rows["channel_id"], mode="clip")
        if np.count_nonzero(shared_ids < 0):
            if self._part.index.from_summary:
                raise MalformedRecord(
                    "a message uses a channel that the summary does not define; `mcap recover` mends that"
                )
            rows, shared_ids = rows[shared_ids >= 0], shared_ids[shared_ids >= 0]
        if self._has_cdr and len(rows):
            content = unpack_payloads(content, rows, self._is_cdr.take(rows["channel_id"]), chunk.where, limits)
        if len(content) > limits.max_record_bytes:
            longest = int(rows["length"].max(initial=0))
            enforce(limits, "max_record_bytes", longest, f"{chunk.where}: the size in bytes of a message")
        rows["channel_id"], rows["chunk"] = shared_ids, chunk.number
        rows["position"] += chunk.position
        return Messages(rows, {chunk.number: content})
