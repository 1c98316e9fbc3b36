"""16-bit grey, for outputs that have 8 bits."""

from __future__ import annotations

import av
import numpy as np

from daft_mcap.video.raw import to_frame

_LEVELS = np.round(255 * np.log1p(np.arange(1 << 16) / 64) / np.log1p(0xFFFF / 64)).astype(np.uint8)


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """By one logarithmic curve, since no message says whether its sensor fills 10 bits or all 16.

    The curve depends on no data, so a value has the same level in every clip and job, and on the robot.
    """
    levels: np.ndarray = _LEVELS[values]
    return levels


def as_frame(picture: av.VideoFrame | np.ndarray) -> av.VideoFrame:
    """A decoded colour picture as it is, and a 16-bit grey one in 8 bits."""
    return to_frame(to_8_bits(picture), "gray", *picture.shape) if isinstance(picture, np.ndarray) else picture
