"""From a chunk's bytes to its messages."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from zlib_ng import zlib_ng

from daft_mcap.container import records
from daft_mcap.container.compression import ZSTD_MAGIC, inflate, inflate_zstd
from daft_mcap.container.messages import ROW, offsets_of
from daft_mcap.container.records import PREFIX, ChunkHead, MalformedRecord, RecordFields
from daft_mcap.limits import Limits, enforce
from daft_mcap.storage import Buffer

_HEAD = np.dtype(
    [
        ("opcode", "u1"),
        ("length", "<u8"),
        ("channel_id", "<u2"),
        ("sequence", "<u4"),
        ("log_time", "<u8"),
        ("publish_time", "<u8"),
    ]
)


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
    fields = RecordFields(body)
    fields.take(head.data_start)
    content = inflate(head.compression, fields.take(head.data_length), head.size)
    if head.crc and zlib_ng.crc32(content) != head.crc:
        raise MalformedRecord("its CRC does not match its content")
    return memoryview(content), view[outer.consumed :]


def _heads_at(content: memoryview, starts: np.ndarray) -> np.ndarray:
    count = max(0, len(content) - _HEAD.itemsize + 1)
    return np.ndarray((count,), (np.void, _HEAD.itemsize), content, strides=(1,))[starts].view(_HEAD)


def index_entries(indexes: memoryview) -> list[tuple[int, np.ndarray]]:
    """Each message index's channel, and its rows of log time and offset."""
    entries = []
    for opcode, start, end in records.walk(indexes):
        fields = RecordFields(indexes[start:end])
        channel_id, pairs = fields.u16(), fields.sized()
        if opcode != records.MESSAGE_INDEX or len(pairs) != end - start - 6 or len(pairs) % 16:
            raise MalformedRecord
        entries.append((channel_id, np.frombuffer(pairs, "<u8").reshape(-1, 2)))
    return entries


def _indexed(content: memoryview, indexes: memoryview, channel_ids: Collection[int]) -> tuple[np.ndarray, np.ndarray]:
    """Message indexes have no CRC, so they are believed only where the chunk bears them out."""
    entries = index_entries(indexes)
    if not entries or not {channel_id for channel_id, _ in entries}.issuperset(channel_ids):
        raise MalformedRecord
    times, starts = np.concatenate([pairs for _, pairs in entries]).T
    if not len(starts) or int(starts.max()) + _HEAD.itemsize > len(content):
        raise MalformedRecord
    order = np.argsort(starts, kind="stable")
    starts = starts[order].astype(np.int64)
    heads = _heads_at(content, starts)
    room = np.diff(starts, append=len(content)) - PREFIX.size
    lengths = heads["length"].view(np.int64)
    sound = (heads["opcode"] == records.MESSAGE) & (heads["log_time"] == times[order])
    if not (sound & (lengths >= records.MESSAGE_HEAD.size) & (lengths <= room)).all():
        raise MalformedRecord
    return starts, heads


def _walked(content: memoryview) -> tuple[np.ndarray, np.ndarray]:
    found = [start for opcode, start, _ in records.walk(content) if opcode == records.MESSAGE]
    starts = np.array(found, np.int64) - PREFIX.size
    if found and starts[-1] + _HEAD.itemsize > len(content):
        raise MalformedRecord("a message is shorter than its own header")
    heads = _heads_at(content, starts) if found else np.empty(0, _HEAD)
    if (heads["length"] < records.MESSAGE_HEAD.size).any():
        raise MalformedRecord("a message is shorter than its own header")
    return starts, heads


def message_rows(content: memoryview, indexes: memoryview, channel_ids: Collection[int], path: str) -> np.ndarray:
    """The chunk's messages in file order. `position` counts from the chunk's start, and `chunk` is 0."""
    try:
        starts, heads = _indexed(content, indexes, channel_ids)
    except MalformedRecord:
        starts, heads = _walked(content)
    records.check_time(path, int(heads["log_time"].max(initial=0)))
    records.check_time(path, int(heads["publish_time"].max(initial=0)), "publish")
    rows = np.zeros(len(starts), ROW)
    for name in ("log_time", "publish_time", "sequence", "channel_id"):
        rows[name] = heads[name]
    rows["position"], rows["offset"] = starts, starts + _HEAD.itemsize
    rows["length"] = heads["length"] - records.MESSAGE_HEAD.size
    return rows


def unpack_payloads(content: memoryview, rows: np.ndarray, cdr: np.ndarray, where: str, limits: Limits) -> memoryview:
    """Undoes rosbag2's `--compression-mode message`, and points `rows` into the result.

    No CDR payload begins like a zstd frame, so the bytes decide. `cdr` marks the rows of CDR channels.
    """
    first_bytes = np.frombuffer(content, np.uint8)[np.minimum(rows["offset"], len(content) - 1)]
    if not (cdr & (first_bytes == ZSTD_MAGIC[0])).any():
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
