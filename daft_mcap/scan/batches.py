"""Where to end a batch of rows, so that its decoded pictures take little memory."""

from __future__ import annotations

from collections.abc import Sequence

_BATCH_BYTES = 16 << 20


def batch_rows(decoded_bytes: Sequence[int], scale: int = 1) -> list[slice]:
    """Batches this small would repeat their lead-in, were it not for `video.reels.share_decoding`."""
    batches, begin, size = [], 0, 0
    for row, row_bytes in enumerate(decoded_bytes):
        if size and size + row_bytes > scale * _BATCH_BYTES:
            batches.append(slice(begin, row))
            begin, size = row, 0
        size += row_bytes
    return [*batches, slice(begin, len(decoded_bytes))] if len(decoded_bytes) else []
