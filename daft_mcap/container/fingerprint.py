"""Samples a file's data, to tell apart recordings whose summaries are equal. Row ids hold it, so it never changes."""

from __future__ import annotations

import hashlib
from bisect import bisect_right

from daft_mcap.container.index import FileIndex
from daft_mcap.storage import Buffer

END_BYTES = 16 << 10
"""Of the data section. They hold its CRC, where the writer set one."""

_MIDDLE_BYTES = 48 << 10


def fingerprint(index: FileIndex, tail: Buffer, data_end: int, has_crcs: bool) -> bytes:
    """Costs at most one read. `tail` reaches from the file's end back to `END_BYTES` before `data_end`, or further."""
    tail_start, end_start = index.file.size - len(tail), max(data_end - END_BYTES, 0)
    start = min(_middle(index, data_end, has_crcs), max(end_start - _MIDDLE_BYTES, 0))
    stop = min(start + _MIDDLE_BYTES, end_start)
    view = memoryview(tail)
    digest = hashlib.sha256(index.digest + index.fingerprint)
    if start >= tail_start:
        digest.update(view[start - tail_start : stop - tail_start])
    else:
        digest.update(index.file.read(start, stop - start))
    digest.update(view[end_start - tail_start : data_end - tail_start])
    return digest.digest()


def cut_fingerprint(index: FileIndex, cut_at: int) -> bytes:
    """Covers only whole records, which a recorder never goes back to. So the finished file's beginning has it too."""
    start = _middle(index, cut_at, has_crcs=False)
    digest = hashlib.sha256(cut_at.to_bytes(8, "little") + index.fingerprint)
    digest.update(index.file.read(start, min(_MIDDLE_BYTES + END_BYTES, cut_at - start)))
    return digest.digest()


def _middle(index: FileIndex, data_end: int, has_crcs: bool) -> int:
    """Where to sample. Simulated episodes often begin and end alike, and a chunk's head has the CRC of all of it."""
    offsets = [chunk.offset for chunk in index.chunks]
    before = bisect_right(offsets, data_end // 2)
    if before and (has_crcs or offsets[before - 1] >= data_end // 4):
        return offsets[before - 1]
    return max((data_end - _MIDDLE_BYTES) // 2, 0)
