"""What a recording holds beside its messages: metadata, attachments and counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from zlib_ng import zlib_ng

from daft_mcap.container import records
from daft_mcap.container.index import FileIndex, Span
from daft_mcap.container.rebuild import rebuild_index
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import PREFIX, MalformedRecord, RecordFields
from daft_mcap.container.settings import Settings, unreadable
from daft_mcap.limits import LimitError, enforce
from daft_mcap.storage import Buffer

T = TypeVar("T")


class Metadata(NamedTuple):
    name: str
    entries: tuple[tuple[str, str], ...]


class Attachment(NamedTuple):
    name: str
    media_type: str
    log_time: int
    data: bytes


def _walked(index: FileIndex, settings: Settings) -> FileIndex:
    return rebuild_index(index.file, settings, closed=True)


def message_counts(recording: Recording) -> Counter[int]:
    """By channel id. A file without statistics is walked."""
    total: Counter[int] = Counter()
    for part in recording.parts:
        counts = part.index.counts if part.index.counts is not None else _walked(part.index, recording.settings).counts
        total.update({part.channel_ids[own]: n for own, n in (counts or {}).items() if own in part.channel_ids})
    return total


def metadata_records(recording: Recording) -> Iterator[Metadata]:
    return _read(recording, records.METADATA, lambda index: index.metadata, _metadata)


def attachments(recording: Recording) -> Iterator[Attachment]:
    return _read(recording, records.ATTACHMENT, lambda index: index.attachments, _attachment)


def _metadata(body: Buffer, path: str) -> Metadata:
    fields = RecordFields(body)
    return Metadata(fields.text(), fields.text_map())


def _attachment(body: Buffer, path: str) -> Attachment:
    fields = RecordFields(body)
    log_time, _, name, media_type = fields.u64(), fields.u64(), fields.text(), fields.text()
    data = fields.take(fields.u64())
    covered = body[: fields.consumed]
    if (crc := fields.u32()) and zlib_ng.crc32(covered) != crc:
        raise MalformedRecord("its CRC does not match its content")
    return Attachment(name, media_type, records.check_time(path, log_time), bytes(data))


def _read(
    recording: Recording,
    opcode: int,
    spans_of: Callable[[FileIndex], Sequence[Span] | None],
    parse: Callable[[Buffer, str], T],
) -> Iterator[T]:
    settings = recording.settings
    for part in recording.parts:
        file, spans = part.index.file, spans_of(part.index)
        if spans is None:
            spans = spans_of(_walked(part.index, settings)) or []
        for offset, length in sorted(spans):
            where = f"the record at offset {offset}"
            try:
                if offset + length > file.size:
                    raise MalformedRecord("it runs past the end of the file")
                enforce(settings.limits, "max_record_bytes", length, f"{where}: its size in bytes")
                fields = RecordFields(memoryview(file.read(offset, length)))
                found, body_length = fields.unpack(PREFIX)
                if found != opcode:
                    raise MalformedRecord("it is not of the type that the index says")
                # Some writers overstate an attachment's length in the record, but not in the index.
                yield parse(fields.take(min(body_length, length - PREFIX.size)), file.path)
            except (MalformedRecord, LimitError) as error:
                failure = unreadable(error, where, file.path)
                settings.skip_or_raise(file.path, f"record {offset}", failure, "It is left out")
