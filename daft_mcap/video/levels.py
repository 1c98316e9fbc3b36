"""16-bit grey, for outputs that have 8 bits."""

from __future__ import annotations

import av
import numpy as np

from daft_mcap.video.raw import to_frame

_LEVELS = np.round(255 * np.log1p(np.arange(1 << 16) / 64) / np.log1p(0xFFFF / 64)).astype(np.uint8)


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Of one picture. By a logarithmic curve, since no message says whether its sensor fills 10 bits or all 16.

    Brightness plays no part, or levels would jump as the scene changes. But low bits that no pixel uses, or that repeat
    the high ones, show that the driver has already stretched its sensor's values over the full range.
    """
    high = (values >> 8).astype(np.uint8)
    is_stretched = not (values & 15).any() or np.array_equal(values.astype(np.uint8), high)
    return high if is_stretched else _LEVELS[values]


def as_frame(picture: av.VideoFrame | np.ndarray) -> av.VideoFrame:
    """A decoded colour picture as it is, and a 16-bit grey one in 8 bits."""
    return to_frame(to_8_bits(picture), "gray", *picture.shape) if isinstance(picture, np.ndarray) else picture
