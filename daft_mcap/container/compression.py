"""Decompression that never yields more than was promised."""

from __future__ import annotations

import lz4.frame
import zstandard

from daft_mcap.container.records import MalformedRecord
from daft_mcap.runtime import buffers
from daft_mcap.storage import Buffer

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
# A zstd block of 4 bytes can hold 128 KiB, and LZ4 does less: a greater claim is false.
_BEST_RATIO = 1 << 15
_STEP = 64 << 20
# The allocator soon gives larger blocks back to the system, and each of their pages would fault anew.
_POOLED_BYTES = 256 << 10


def inflate_zstd(data: Buffer, at_most: int) -> Buffer:
    """Up to `at_most` bytes. Memory grows with what really comes out."""
    parts = []
    try:
        # The usual chunk is one frame that states its size, and goes straight into its buffer.
        if zstandard.frame_content_size(data) == at_most - 1 <= _STEP:
            if at_most <= _POOLED_BYTES:
                return zstandard.ZstdDecompressor().decompress(data, allow_extra_data=True)
            content = buffers.empty((at_most - 1,), "uint8").data
            return content[: zstandard.ZstdDecompressor().stream_reader(data).readinto(content)].toreadonly()
        with zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True) as stream:
            while at_most and (part := stream.read(min(at_most, _STEP, len(data) * _BEST_RATIO))):
                parts.append(part)
                at_most -= len(part)
    except zstandard.ZstdError as error:
        raise MalformedRecord(f"it does not decompress ({error})") from None
    return b"".join(parts)


def _inflate_lz4(data: Buffer, at_most: int) -> bytes:
    parts, view = [], memoryview(data)
    context = lz4.frame.create_decompression_context()
    try:
        while at_most:
            part, used, _ = lz4.frame.decompress_chunk(context, view, max_length=min(at_most, _STEP))
            if not part and not used:
                break
            parts += [part] if part else []
            view, at_most = view[used:], at_most - len(part)
    except RuntimeError as error:
        raise MalformedRecord(f"it does not decompress ({error})") from None
    return b"".join(parts)


_INFLATE = {"": lambda data, at_most: data, "zstd": inflate_zstd, "lz4": _inflate_lz4}


def inflate(compression: str, data: Buffer, size: int) -> Buffer:
    if compression not in _INFLATE:
        raise MalformedRecord(f"its compression {compression[:40]!r} is not one of MCAP's (zstd, lz4, none)")
    if size > len(data) * _BEST_RATIO:
        raise MalformedRecord(f"its {len(data):,} bytes cannot hold the {size:,} that it states")
    records: Buffer = _INFLATE[compression](data, size + 1)
    if len(records) != size:
        found = "more" if len(records) > size else f"{len(records):,}"
        raise MalformedRecord(f"it states {size:,} bytes but holds {found}")
    return records
