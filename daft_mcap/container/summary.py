"""Reads a file's index from its summary section."""

from __future__ import annotations

import hashlib
import struct
from dataclasses import replace
from functools import lru_cache

from zlib_ng import zlib_ng

from daft_mcap.container import records
from daft_mcap.container.chunks import INDEX_ENTRY, INDEX_HEAD
from daft_mcap.container.fingerprint import END_BYTES, cut_fingerprint, fingerprint
from daft_mcap.container.index import ChunkEntry, FileIndex, Span
from daft_mcap.container.rebuild import rebuild_index
from daft_mcap.container.records import MAGIC, PREFIX, Definitions, MalformedRecord, RecordFields
from daft_mcap.container.settings import DamageError, Settings
from daft_mcap.limits import enforce
from daft_mcap.runtime import cache
from daft_mcap.storage import Buffer, File

TAIL_BYTES = (32 << 10) + END_BYTES
"""The first read of a file. It holds the end of the data and the whole summary of most short recordings."""

_LONGEST_TAIL_BYTES = (1 << 20) + END_BYTES
_FOOTER = struct.Struct("<BQQQI8s")
_CRC_AND_MAGIC = 12
_CHUNK_LOCATION = struct.Struct("<QQQQ")
_SPAN = struct.Struct("<QQ")
_TOTALS = struct.Struct("<QHIIIIQQ")
# Part of `row_id`: these never change.
_DIGEST_EDGE = 16 << 10


def read_index(file: File, settings: Settings) -> FileIndex:
    """From the summary where it describes every message, and otherwise from one pass over the file."""
    tail = file.tail(cache("tail_sizes").get(settings.warner.call) or TAIL_BYTES if file.remote else TAIL_BYTES)
    opcode, length, start, _, crc, magic = _FOOTER.unpack(bytes(tail[-_FOOTER.size :]).rjust(_FOOTER.size, b"\0"))
    closed = (opcode, length, magic) == (records.FOOTER, _FOOTER.size - PREFIX.size - len(MAGIC), MAGIC)
    if closed and start:
        try:
            tail = _whole_tail(file, tail, start, settings)
            summary = memoryview(tail)[start - file.size :]
            if crc and zlib_ng.crc32(summary[:-_CRC_AND_MAGIC]) != crc:
                raise MalformedRecord("its CRC does not match")
            if file.remote:
                cache("tail_sizes").put(settings.warner.call, _next_guess(len(summary)))
            digest = _digest(file, summary)
            index = _parse(file, digest, start, summary[: -_FOOTER.size]) or replace(
                rebuild_index(file, settings, closed), digest=digest
            )
            return replace(index, fingerprint=fingerprint(index, tail, start, has_crcs=bool(crc)))
        except MalformedRecord as error:
            damage = DamageError(f"the summary at offset {start} is damaged: {error}.", path=file.path)
            settings.skip_or_raise(file.path, "summary", damage, "The index is rebuilt from the data")
    index = rebuild_index(file, settings, closed)
    index = replace(index, digest=_digest(file, file.read(0, _DIGEST_EDGE), tail[-_DIGEST_EDGE:]))
    if index.cut_at is not None:
        return replace(index, fingerprint=cut_fingerprint(index, index.cut_at))
    damaged = index.damaged or bool(start)
    return replace(index, fingerprint=fingerprint(index, tail, file.size, has_crcs=False), damaged=damaged)


def _next_guess(summary_bytes: int) -> int:
    """A fleet's files are alike, so the next summary of a call is likely to fit in a little more than the last."""
    return min(max(TAIL_BYTES, summary_bytes * 5 // 4 + END_BYTES), _LONGEST_TAIL_BYTES)


def _digest(file: File, *parts: Buffer) -> bytes:
    digest = hashlib.sha256(file.size.to_bytes(8, "little"))
    for part in parts:
        digest.update(part)
    return digest.digest()


def _whole_tail(file: File, tail: Buffer, start: int, settings: Settings) -> Buffer:
    """Extends `tail` to hold the summary at `start`, and the end of the data before it."""
    length = file.size - start
    if length < _FOOTER.size:
        raise MalformedRecord(f"it would begin past the end of the file's {file.size:,} bytes")
    enforce(settings.limits, "max_summary_bytes", length, f"{file.path}: the size in bytes of the summary")
    first = max(start - END_BYTES, 0)
    lacking = file.size - len(tail) - first
    return b"".join([file.read(first, lacking), tail]) if lacking > 0 else tail


@lru_cache(maxsize=4096)
def _shared(channel_ids: tuple[int, ...]) -> frozenset[int] | None:
    return frozenset(channel_ids) or None


def _parse(file: File, digest: bytes, data_end: int, summary: memoryview) -> FileIndex | None:
    definitions = Definitions()
    chunks: dict[int, ChunkEntry] = {}
    spans: dict[int, list[Span]] = {records.METADATA_INDEX: [], records.ATTACHMENT_INDEX: []}
    totals, counts, indexed_messages = None, None, 0
    for opcode, begin, end in records.walk(summary):
        fields = RecordFields(summary[begin:end])
        if opcode == records.CHUNK_INDEX:
            start, last, offset, length = fields.unpack(_CHUNK_LOCATION)
            channel_ids, index_length = tuple(fields.by_channel()), fields.u64()
            fields.sized()
            size = fields.unpack(_SPAN)[1]
            if offset + length + index_length > data_end or start > last or size >> 48:
                raise MalformedRecord(f"its entry for the chunk at offset {offset} claims more than the file holds")
            records.check_time(file.path, last)
            indexed_messages += (index_length - INDEX_HEAD.size * len(channel_ids)) // INDEX_ENTRY.size
            chunks[offset] = ChunkEntry(
                offset, length + index_length, size, start, last, _shared(channel_ids), index_length=index_length
            )
        elif opcode in (records.SCHEMA, records.CHANNEL):
            definitions.add(opcode, summary[begin:end])
        elif opcode in spans:
            offset, length = fields.unpack(_SPAN)
            spans[opcode].append((offset, length))
        elif opcode == records.STATISTICS:
            totals, counts = fields.unpack(_TOTALS), fields.by_channel()

    channels, entries = definitions.channels(), sorted(chunks.values())
    listed = {entry.channel_ids for entry in entries}
    if not entries or not channels or definitions.lacks_schemas():
        return None
    if any(ids and not ids <= channels.keys() for ids in listed) or not channels.keys() >= (counts or {}).keys():
        return None
    # Writers give a chunk without messages the times 0 and 0, and no message indexes.
    blank = [entry for entry in entries if entry.channel_ids is None and entry.last == 0]
    if listed != {None}:
        entries = [entry for entry in entries if entry not in blank]
        if totals and indexed_messages != totals[0] and all(entry.channel_ids for entry in entries):
            return None
    elif blank:
        return None
    # Unlike lists, tuples of numbers are no work for the garbage collector.
    metadata, attachments = tuple(spans[records.METADATA_INDEX]), tuple(spans[records.ATTACHMENT_INDEX])
    return FileIndex(
        file,
        digest,
        channels,
        entries,
        counts if totals and counts and sum(counts.values()) == totals[0] else None,
        metadata if totals and len(metadata) == totals[4] else None,
        attachments if totals and len(attachments) == totals[3] else None,
        from_summary=True,
    )
