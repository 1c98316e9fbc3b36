"""Where each channel's message index lies. Plans leave that out, so it is read from the summary on first use."""

from __future__ import annotations

import struct
from itertools import pairwise

import numpy as np

from daft_mcap.container import records
from daft_mcap.container.index import Span
from daft_mcap.container.opener import ChunkRow
from daft_mcap.container.recording import Recording
from daft_mcap.container.records import MalformedRecord, RecordFields
from daft_mcap.runtime import cache
from daft_mcap.storage import File

_FOOTER_FIELDS = struct.Struct("<QQI8s")
_CHUNK_TIMES_AND_SPAN = struct.Struct("<QQQQ")
_OFFSET = np.dtype([("channel_id", "<u2"), ("offset", "<u8")])


def index_spans(recording: Recording, number: int) -> dict[int, Span] | None:
    """Of a chunk's message index records, by the recording's channel ids. None where the summary does not say.

    The first call for a file costs two reads: its footer and its summary.
    """
    chunk = ChunkRow.of(recording, number)
    part = recording.parts[chunk.part]
    if not part.index.from_summary:
        return None
    key = recording.key, "index offsets", chunk.part
    by_chunk = cache("chunk_spans").load(key, lambda: _read_offsets(part.index.file), lambda found: len(found) + 1)
    listed = sorted((offset, own) for own, offset in np.frombuffer(by_chunk.get(chunk.offset, b""), _OFFSET).tolist())
    end = chunk.offset + chunk.length
    if not listed or listed[0][0] != end - index_lengths(recording)[number] or listed[-1][0] >= end:
        return None
    pairs = pairwise([*listed, (end, 0)])
    return {part.channel_ids.get(own, -1): (start, stop - start) for (start, own), (stop, _) in pairs}


def index_lengths(recording: Recording) -> np.ndarray:
    """For each chunk, the bytes of the message indexes that end it. 0 where they are not known to be whole."""
    parts = recording.parts
    return parts[0].index_lengths if len(parts) == 1 else np.concatenate([part.index_lengths for part in parts])


def _read_offsets(file: File) -> dict[int, bytes]:
    """By each chunk's offset. The file is the version that was planned, so its summary has been checked."""
    end, found = file.size - _FOOTER_FIELDS.size, {}
    try:
        start, groups_start, *_ = _FOOTER_FIELDS.unpack(file.read(end, _FOOTER_FIELDS.size))
        summary = memoryview(file.read(start, (groups_start or end - records.PREFIX.size) - start))
        for opcode, begin, stop in records.walk(summary):
            if opcode == records.CHUNK_INDEX:
                fields = RecordFields(summary[begin:stop])
                offset = fields.unpack(_CHUNK_TIMES_AND_SPAN)[2]
                found[offset] = bytes(fields.sized())
    except MalformedRecord:
        return {}
    return found
