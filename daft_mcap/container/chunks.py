"""From a chunk's bytes to its messages."""

from __future__ import annotations

import struct
from collections.abc import Collection

import numpy as np
from zlib_ng import zlib_ng

from daft_mcap.container import records
from daft_mcap.container.compression import ZSTD_MAGIC, inflate, inflate_zstd
from daft_mcap.container.messages import ROW, offsets_of
from daft_mcap.container.records import PREFIX, ChunkHead, MalformedRecord, RecordFields
from daft_mcap.limits import Limits, enforce
from daft_mcap.storage import Buffer

HEAD = np.dtype(
    [
        ("opcode", "u1"),
        ("length", "<u8"),
        ("channel_id", "<u2"),
        ("sequence", "<u4"),
        ("log_time", "<u8"),
        ("publish_time", "<u8"),
    ]
)
"""A message record up to its payload."""

_OPAQUE_HEAD = np.dtype((np.void, HEAD.itemsize))
INDEX_HEAD = struct.Struct("<BQHI")
INDEX_ENTRY = struct.Struct("<QQ")


def open_chunk(data: Buffer, where: str, limits: Limits) -> tuple[memoryview, memoryview]:
    """The checked records of the chunk that `data` begins with, and the bytes that follow the chunk."""
    view = memoryview(data)
    outer = RecordFields(view)
    opcode, length = outer.unpack(PREFIX)
    if opcode != records.CHUNK:
        raise MalformedRecord("no chunk begins there")
    body = outer.take(length)
    head = ChunkHead.parse(body)
    enforce(limits, "max_chunk_bytes", head.size, f"{where}: its stated size in bytes")
    content = inflate(head.compression, RecordFields(body[head.data_start :]).take(head.data_length), head.size)
    if head.crc and zlib_ng.crc32(content) != head.crc:
        raise MalformedRecord("its CRC does not match its content")
    return memoryview(content), view[outer.consumed :]


def heads_at(content: Buffer, starts: np.ndarray) -> np.ndarray:
    count = max(0, len(content) - HEAD.itemsize + 1)
    return np.frombuffer(np.ndarray((count,), _OPAQUE_HEAD, content, strides=(1,))[starts], HEAD)


def index_records(indexes: Buffer) -> list[tuple[int, memoryview]]:
    """Each message index's channel, and the bytes of its entries: pairs of a log time and an offset."""
    view, found, at = memoryview(indexes), [], 0
    while at < len(view):
        if (start := at + INDEX_HEAD.size) > len(view):
            raise MalformedRecord
        opcode, length, channel_id, size = INDEX_HEAD.unpack_from(view, at)
        at += PREFIX.size + length
        if opcode != records.MESSAGE_INDEX or at != start + size or at > len(view) or size % INDEX_ENTRY.size:
            raise MalformedRecord
        found.append((channel_id, view[start:at]))
    return found


def _indexed(content: memoryview, indexes: memoryview, channel_ids: Collection[int]) -> tuple[np.ndarray, np.ndarray]:
    """Message indexes have no CRC, so they are believed only where the chunk bears them out."""
    found = index_records(indexes)
    pairs = np.frombuffer(b"".join([entries for _, entries in found]), "<i8")
    if not len(pairs) or not {channel_id for channel_id, _ in found}.issuperset(channel_ids):
        raise MalformedRecord
    order = pairs[1::2].argsort(kind="stable")
    times, starts = pairs[::2][order], pairs[1::2][order]
    if starts[0] < 0 or starts[-1] > len(content) - HEAD.itemsize:
        raise MalformedRecord
    heads = heads_at(content, starts)
    room = np.concatenate((starts[1:], (len(content),))) - starts - PREFIX.size
    lengths = heads["length"].view(np.int64)
    sound = (heads["opcode"] == records.MESSAGE) & (heads["log_time"].view(np.int64) == times)
    if np.count_nonzero(sound & (lengths >= records.MESSAGE_HEAD.size) & (lengths <= room)) < len(starts):
        raise MalformedRecord
    return starts, heads


def _walked(content: memoryview) -> tuple[np.ndarray, np.ndarray]:
    found = [start for opcode, start, _ in records.walk(content) if opcode == records.MESSAGE]
    starts = np.array(found, np.int64) - PREFIX.size
    if found and starts[-1] + HEAD.itemsize > len(content):
        raise MalformedRecord("a message is shorter than its own header")
    heads = heads_at(content, starts) if found else np.empty(0, HEAD)
    if (heads["length"] < records.MESSAGE_HEAD.size).any():
        raise MalformedRecord("a message is shorter than its own header")
    return starts, heads


def message_rows(content: memoryview, indexes: memoryview, channel_ids: Collection[int], path: str) -> np.ndarray:
    """The chunk's messages in file order. `position` counts from the chunk's start, and `chunk` is 0."""
    try:
        starts, heads = _indexed(content, indexes, channel_ids)
    except MalformedRecord:
        starts, heads = _walked(content)
    return rows_of(heads, starts, path)


def rows_of(heads: np.ndarray, starts: np.ndarray, path: str) -> np.ndarray:
    """Of the messages that begin at `starts` in their chunk."""
    records.check_time(path, int(heads["log_time"].max(initial=0)))
    records.check_time(path, int(heads["publish_time"].max(initial=0)), "publish")
    rows = np.zeros(len(starts), ROW)
    for name in ("log_time", "publish_time", "sequence", "channel_id"):
        rows[name] = heads[name]
    rows["position"], rows["offset"] = starts, starts + HEAD.itemsize
    rows["length"] = heads["length"] - records.MESSAGE_HEAD.size
    return rows


def unpack_payloads(content: memoryview, rows: np.ndarray, cdr: np.ndarray, where: str, limits: Limits) -> memoryview:
    """Undoes rosbag2's `--compression-mode message`, and points `rows` into the result.

    No CDR payload begins like a zstd frame, so the bytes decide. `cdr` marks the rows of CDR channels.
    """
    first_bytes = np.frombuffer(content, np.uint8).take(rows["offset"], mode="clip")
    if not np.count_nonzero(cdr & (first_bytes == ZSTD_MAGIC[0])):
        return content
    payloads: list[Buffer] = []
    total = 0
    for offset, length, is_cdr in zip(rows["offset"].tolist(), rows["length"].tolist(), cdr.tolist(), strict=True):
        payload: Buffer = content[offset : offset + length]
        if is_cdr and payload[:4] == ZSTD_MAGIC:
            payload = inflate_zstd(payload, limits.max_record_bytes + 1)
        total += len(payload)
        enforce(limits, "max_chunk_bytes", total, f"{where}: the size in bytes of its unpacked messages")
        payloads.append(payload)
    rows["length"] = [len(payload) for payload in payloads]
    rows["offset"] = offsets_of(rows["length"])[:-1]
    return memoryview(b"".join(payloads))
