"""Where to end a batch of rows, so that its decoded pictures take little memory."""

from __future__ import annotations

from collections.abc import Sequence

from daft_mcap.runtime import split_by_weight

_BATCH_BYTES = 16 << 20


def batch_rows(decoded_bytes: Sequence[int], scale: int = 1) -> list[slice]:
    """Batches this small would repeat their lead-in, were it not for `video.batches.share_decoding`."""
    return split_by_weight(decoded_bytes, scale * _BATCH_BYTES)
