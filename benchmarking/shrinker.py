"""The fastest way that we know to shrink a picture with PyAV. Floors and peers get it as the product does."""

from __future__ import annotations

import av
import numpy as np

from daft_mcap.video.convert import plane_view
from daft_mcap.video.scaler import RESIZING, Scaler


class Shrinker:
    """For one thread. FFmpeg has SIMD code for scaling to planar RGB, and none for packed."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size, self._scaler = size, Scaler()

    def planar(self, frame: av.VideoFrame) -> av.VideoFrame:
        return self._scaler.scale(frame, "gbrp", self._size, RESIZING)

    def packed(self, frame: av.VideoFrame) -> np.ndarray:
        (plane,) = self._scaler.scale(frame, "rgb24", self._size, RESIZING, through="gbrp").planes
        return np.ndarray((*self._size, 3), np.uint8, plane, strides=(plane.line_size, 3, 1))


def rgb_planes(planar: av.VideoFrame) -> list[np.ndarray]:
    """Views of red, green and blue."""
    green, blue, red = map(plane_view, planar.planes)
    return [red, green, blue]
