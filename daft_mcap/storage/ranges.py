"""Reads byte ranges. Those that lie together are one request."""

from __future__ import annotations

import io
import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from daft_mcap.runtime import buffers
from daft_mcap.storage.base import Buffer, File

Range = tuple[int, int]
"""An offset and a length."""

_POOLED_BYTES = range(256 << 10, 64 << 20)


@dataclass
class RangeRequest:
    """One stretch of a file, and the wanted ranges inside it."""

    offset: int
    length: int
    ranges: list[Range]

    def split(self, data: Buffer) -> list[Buffer]:
        """The bytes of each wanted range, from those of the whole request."""
        start = self.offset
        return [data[offset - start : offset - start + length] for offset, length in self.ranges]


def join_ranges(
    ranges: Iterable[Range], gap_bytes: int, gap_share: float | None = None, limits: Iterable[int] = ()
) -> Iterator[RangeRequest]:
    """Requests in the order of `ranges`.

    Args:
        gap_bytes: The widest gap that is read along.
        gap_share: The same, as a share of the range after the gap.
        limits: The most bytes of each request in turn. The last holds for the rest.
    """
    request, limit, later_limits = None, math.inf, iter(limits)
    for offset, length in ranges:
        if request is not None:
            within = offset - request.offset
            gap = gap_bytes if gap_share is None else min(gap_bytes, length * gap_share)
            if 0 <= within <= request.length + gap and within + length <= limit:
                request.length = max(request.length, within + length)
                request.ranges.append((offset, length))
                continue
            yield request
        request, limit = RangeRequest(offset, length, [(offset, length)]), next(later_limits, limit)
    if request is not None:
        yield request


def read_joined(file: File, ranges: Iterable[Range], gap_bytes: int) -> list[Buffer]:
    """The bytes of each of many small ranges. Those that lie together are one read, on a local file too."""
    return list(iter_joined(file, ranges, gap_bytes))


def iter_joined(file: File, ranges: Iterable[Range], gap_bytes: int) -> Generator[Buffer, None, None]:
    """As `read_joined`, each in turn."""
    requests = list(join_ranges(ranges, gap_bytes))
    with closing(file.read_ranges([(request.offset, request.length) for request in requests])) as fetched:
        for request, data in zip(requests, fetched, strict=True):
            yield from request.split(memoryview(data))


def read_range(stream: io.RawIOBase, offset: int, length: int) -> Buffer:
    """From an unbuffered file; fewer bytes only where it ends. A chunk goes into memory that has been used before."""
    stream.seek(offset)
    if length in _POOLED_BYTES:
        view, filled = buffers.empty((length,), "uint8").data, 0
        while filled < length and (more := stream.readinto(view[filled:])):
            filled += more
        return view[:filled].toreadonly()
    data = b""
    while len(data) < length and (part := stream.read(length - len(data))):
        data += part
    return data
