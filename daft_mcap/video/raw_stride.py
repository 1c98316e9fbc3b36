"""Finds how far apart the rows of a raw picture lie, which drivers often misstate."""

from __future__ import annotations

import numpy as np

from daft_mcap.video.bitstream import Broken

_SAMPLED_ROWS = 32
_CLEARLY_SMOOTHER = 0.6
_WIDEST_PADDING = 512


class UnknownStride(Broken):
    """A picture has more bytes than its step explains, and they do not show where its rows begin."""


def find_stride(data: memoryview, rows: int, row_bytes: int, step: int, width: int) -> int | None:
    """None where the data is too short. `row_bytes` are those that hold a row's `width` pixels."""
    # Some drivers leave the step at 0, or give it in pixels.
    size, stated = len(data), max(step, row_bytes)
    if size < (rows - 1) * stated + row_bytes:
        return row_bytes if size == rows * row_bytes else None
    if rows == 1 or size <= rows * stated or (widest := (size - row_bytes) // (rows - 1)) == stated:
        return stated

    # The surplus is padding after each row, or it follows the last.
    aligned = (-(-row_bytes // (1 << bits)) << bits for bits in range(1, 10))
    filling = [size // rows] if size % rows == 0 else [widest] if (size - row_bytes) % (rows - 1) == 0 else []
    strides = sorted({stride for stride in (stated, *filling, *aligned) if stated <= stride <= widest})
    stride = _smoothest(data, rows, row_bytes, strides) if len(strides) > 1 or size % stated == 0 else None
    if stride is None and (not filling or size >= (rows + 1) * stated) and _ends_at(data, rows, stated):
        return stated
    if stride is None and filling and size % stated:
        stride = filling[0]
    # Rows that are much longer, by whole bytes for each pixel, are of another encoding than they claim.
    if stride is None or (stride % width == 0 and stride - stated >= _WIDEST_PADDING):
        raise UnknownStride(
            f"its {size:,} bytes are more than {rows} rows with a step of {step}, and do not show the true step"
        )
    return stride


def _ends_at(data: memoryview, rows: int, stride: int) -> bool:
    """Whether only zeros follow the last of such rows, as in a buffer that is larger than its picture."""
    tail = np.frombuffer(data, np.uint8, offset=(rows - 1) * stride)
    return bool(tail[:stride].any() and not tail[stride:].any())


def _smoothest(data: memoryview, rows: int, row_bytes: int, strides: list[int]) -> int | None:
    """With a wrong stride the picture is sheared, so each row is unlike those near it."""
    pictures = {stride: np.ndarray((rows, row_bytes), np.uint8, data, 0, (stride, 1)) for stride in strides}
    # In a Bayer pattern, like colours are two rows apart.
    apart, every = min(2, rows - 1), max(rows // _SAMPLED_ROWS, 1)
    roughness = {
        stride: int(np.abs(picture[apart::every].astype(np.int16) - picture[:-apart:every]).sum())
        for stride, picture in pictures.items()
    }
    best = min(strides, key=roughness.__getitem__)
    rivals = (
        stride for stride in strides if stride != best and roughness[best] >= _CLEARLY_SMOOTHER * roughness[stride]
    )
    return best if all(np.array_equal(pictures[best], pictures[stride]) for stride in rivals) else None
