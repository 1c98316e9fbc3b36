"""Builds the index of a file that has no usable summary, in one pass and bounded memory."""

from __future__ import annotations

import hashlib
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from daft_mcap.container import records
from daft_mcap.container.chunks import message_rows, open_chunk
from daft_mcap.container.index import ChunkEntry, FileIndex, Span
from daft_mcap.container.not_mcap import describe_not_mcap
from daft_mcap.container.records import (
    MAGIC,
    MESSAGE_HEAD,
    PREFIX,
    ChunkHead,
    Definitions,
    MalformedRecord,
    RecordFields,
)
from daft_mcap.container.settings import DamageError, Settings
from daft_mcap.errors import McapError
from daft_mcap.limits import LimitError, enforce
from daft_mcap.storage import File

_LOOSE_RUN_BYTES = 1 << 20
# Part of `row_id`: this never changes.
_HEAD_BYTES = 256


class _ReadBuffer:
    """Serves small reads from one larger read."""

    def __init__(self, file: File) -> None:
        self._file, self._start, self._data = file, 0, memoryview(b"")
        self._step = 4 << 20 if file.remote else 64 << 10

    def read(self, offset: int, length: int) -> memoryview:
        if not self._start <= offset <= offset + length <= self._start + len(self._data):
            self._start, self._data = offset, memoryview(self._file.read(offset, max(length, self._step)))
        return self._data[offset - self._start : offset - self._start + length]


class _FileScan:
    def __init__(self, file: File, settings: Settings) -> None:
        self.file, self.settings, self.buffer = file, settings, _ReadBuffer(file)
        self.definitions = Definitions()
        self.chunks: list[ChunkEntry] = []
        self.counts: Counter[int] = Counter()
        self.spans: dict[int, list[Span]] = {records.METADATA: [], records.ATTACHMENT: []}
        self._chunk: tuple[int, ChunkHead] | None = None
        self._chunk_end = 0
        self._indexed: Counter[int] = Counter()
        self.cut_at: int | None = None
        self.skipped = False
        self.heads = hashlib.sha256()
        """Of the first bytes of each chunk and loose message, which the pass reads anyway."""
        self._run_start, self._run_end = 0, 0
        self._run_times: list[int] = []
        self._run_channels: list[int] = []

    def add(self, opcode: int, offset: int, length: int) -> None:
        body = offset + PREFIX.size
        if opcode == records.MESSAGE_INDEX and self._chunk:
            fields = RecordFields(self.buffer.read(body, min(length, 6)))
            channel_id = fields.u16()
            self._indexed[channel_id] += fields.u32() // 16
            return
        self.close_chunk(offset, trust_indexes=opcode == records.CHUNK)
        if opcode == records.MESSAGE:
            channel_id, _, time, _ = RecordFields(self._head(body, length)).unpack(MESSAGE_HEAD)
            if not self._run_times or offset - self._run_start > _LOOSE_RUN_BYTES:
                self.close_run()
                self._run_start = offset
            self._run_end = body + length
            self._run_times.append(time)
            self._run_channels.append(channel_id)
        elif opcode in (records.SCHEMA, records.CHANNEL):
            where = f"{self.file.path}: the size in bytes of the record at offset {offset}"
            enforce(self.settings.limits, "max_record_bytes", length, where)
            self.definitions.add(opcode, self.buffer.read(body, length))
        elif opcode == records.CHUNK:
            self.close_run()
            self._chunk = offset, ChunkHead.parse(self._head(body, length))
            self._chunk_end = body + length
        elif opcode in self.spans:
            self.spans[opcode].append((offset, PREFIX.size + length))

    def _head(self, body: int, length: int) -> memoryview:
        head = self.buffer.read(body, min(length, _HEAD_BYTES))
        self.heads.update(head)
        return head

    def close_run(self) -> None:
        if self._run_times:
            size, times = self._run_end - self._run_start, self._run_times
            last = records.check_time(self.file.path, max(times))
            channel_ids = frozenset(self._run_channels)
            self.chunks.append(ChunkEntry(self._run_start, size, size, min(times), last, channel_ids, loose=True))
            self.counts.update(self._run_channels)
            self._run_times, self._run_channels = [], []

    def close_chunk(self, end: int, trust_indexes: bool, may_be_cut: bool = False) -> None:
        """Message indexes say what a chunk holds, so it is opened only where they are absent or may be cut short."""
        if not self._chunk:
            return
        (offset, head), counts = self._chunk, +self._indexed
        self._chunk, self._indexed = None, Counter()
        start, last, index_length = head.start, head.last, end - self._chunk_end
        where = f"{self.file.path}: the chunk at offset {offset}"
        plausible = start <= last and head.size <= self.settings.limits.max_chunk_bytes
        if not (trust_indexes and plausible and counts and all(channel in self.definitions for channel in counts)):
            try:
                rows = message_rows(self._open(offset, end - offset), memoryview(b""), (), self.file.path)
            except (MalformedRecord, LimitError) as error:
                if may_be_cut and isinstance(error, MalformedRecord):
                    self.cut_at = offset
                    return
                failure = error if isinstance(error, LimitError) else DamageError(f"{where} is damaged: {error}.")
                self.settings.skip_or_raise(self.file.path, f"chunk {offset}", failure, "Its messages are left out")
                self.skipped = True
                if start <= last < records.MAX_TIME:
                    # It stays listed, so that readers know of the hole.
                    self.chunks.append(ChunkEntry(offset, end - offset, end - offset, start, last, None))
                return
            if not len(rows):
                return
            index_length = 0
            channel_ids, numbers = np.unique(rows["channel_id"], return_counts=True)
            counts = Counter(dict(zip(channel_ids.tolist(), numbers.tolist(), strict=True)))
            start, last = int(rows["log_time"].min()), int(rows["log_time"].max())
        records.check_time(self.file.path, last)
        entry = ChunkEntry(offset, end - offset, head.size, start, last, frozenset(counts), index_length=index_length)
        self.chunks.append(entry)
        self.counts.update(counts)

    def find_definitions(self) -> None:
        """A channel may be defined in a chunk that holds none of its messages, and so was not opened."""
        for chunk in self.chunks:
            if all(channel in self.definitions for channel in self.counts) and not self.definitions.lacks_schemas():
                return
            if not chunk.loose:
                with suppress(MalformedRecord, LimitError):
                    self._open(chunk.offset, chunk.length)

    def _open(self, offset: int, length: int) -> memoryview:
        where = f"{self.file.path}: the chunk at offset {offset}"
        enforce(self.settings.limits, "max_chunk_bytes", length, f"{where}: its size in bytes")
        content, _ = open_chunk(self.buffer.read(offset, length), where, self.settings.limits)
        for opcode, start, end in records.walk(content):
            if opcode in (records.SCHEMA, records.CHANNEL):
                self.definitions.add(opcode, content[start:end])
        return content


def rebuild_index(file: File, settings: Settings, closed: bool) -> FileIndex:
    """`closed` says that the file has its footer, so a broken record is damage and not the place where it was cut."""
    state = _FileScan(file, settings)
    if state.buffer.read(0, len(MAGIC)) != MAGIC:
        raise McapError(describe_not_mcap(bytes(state.buffer.read(0, 256))), path=file.path)
    offset, broken = len(MAGIC), None
    try:
        while True:
            opcode, length = RecordFields(state.buffer.read(offset, PREFIX.size)).unpack(PREFIX)
            if opcode == records.FOOTER and closed and offset + PREFIX.size + length + len(MAGIC) == file.size:
                break
            if not opcode or offset + PREFIX.size + length > file.size:
                raise MalformedRecord(f"it claims {length:,} bytes, of a file of {file.size:,}")
            if opcode == records.DATA_END and state.chunks and not state.definitions.lacks_schemas():
                break
            state.add(opcode, offset, length)
            offset += PREFIX.size + length
    except MalformedRecord as error:
        broken = error
    # After a power loss, the last chunk may have its full length but end in zeros.
    state.close_chunk(offset, trust_indexes=False, may_be_cut=not closed)
    state.close_run()
    state.find_definitions()
    offset = state.cut_at or offset
    try:
        channels = state.definitions.channels()
    except MalformedRecord as error:
        raise McapError(
            f"a schema or channel record is damaged: {error}. Copy the file again.", path=file.path
        ) from None

    if broken and offset == len(MAGIC):
        raise McapError("it ends inside its header, so it holds no message. Copy or record it again.", path=file.path)
    if broken and closed:
        damage = DamageError(f"the record at offset {offset} is damaged: {broken}.", path=file.path)
        settings.skip_or_raise(file.path, "record", damage, "The rest of the file is left out")
    if orphans := sorted(state.counts.keys() - channels.keys()):
        damage = DamageError(f"messages use channel {orphans[0]}, which no readable record defines.", path=file.path)
        settings.skip_or_raise(file.path, "channel", damage, "They are left out")
    if not closed:
        warn_of_cut(file, offset, max((chunk.last for chunk in state.chunks), default=None), settings)
    return FileIndex(
        file,
        b"",
        channels,
        state.chunks,
        state.counts,
        state.spans[records.METADATA],
        state.spans[records.ATTACHMENT],
        from_summary=False,
        cut_at=None if closed else offset,
        fingerprint=state.heads.digest(),
        damaged=bool(broken and closed),
        ends_early=bool(broken and closed),
        skipped=state.skipped or bool(orphans),
    )


def warn_of_cut(file: File, cut_at: int, last: int | None, settings: Settings) -> None:
    """`last` is the last log time that can be read."""
    settings.warner.warn(file.path, "cut short", _describe_cut(last, file.size - cut_at))


def _describe_cut(last: int | None, unread: int) -> str:
    ending = "It holds no whole message"
    if last is not None:
        ending = f"It ends at log time {last} ({datetime.fromtimestamp(last // 10**9, UTC):%Y-%m-%d %H:%M:%S} UTC)"
    return (
        f"the file is cut short (truncated, with no footer), as when a recorder dies. {ending}, and its last "
        f"{unread:,} bytes are not read. `mcap recover` writes a copy with an index."
    )
