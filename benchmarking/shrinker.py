"""The fastest way that we know to shrink a picture with PyAV. Floors and peers get it as the product does."""

from __future__ import annotations

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

_HOW = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT


class Shrinker:
    """For one thread. FFmpeg has SIMD code for scaling to planar RGB, and none for packed."""

    def __init__(self, size: tuple[int, int]) -> None:
        self._size, self._scaler, self._packer = size, VideoReformatter(), VideoReformatter()

    def planar(self, frame: av.VideoFrame) -> av.VideoFrame:
        return self._scaler.reformat(frame, *self._size[::-1], "gbrp", interpolation=_HOW, threads=1)

    def packed(self, frame: av.VideoFrame) -> np.ndarray:
        return self._packer.reformat(self.planar(frame), format="rgb24", threads=1).to_ndarray()
