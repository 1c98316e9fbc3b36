"""Scales a decoded picture and converts its colours, in one pass."""

from __future__ import annotations

import threading

import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from daft_mcap.video.decoder import Decoded
from daft_mcap.video.options import Placement

RESIZING = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT
"""The same pixels on every CPU. Without full chroma, FFmpeg converts by tables that are up to four levels too dark.

At full size its default is used, so that frames equal a plain decode.
"""


class Scaler:
    """For one thread."""

    def __init__(self) -> None:
        self._reformatter = VideoReformatter()

    def draw(self, picture: Decoded, placement: Placement, out: np.ndarray) -> None:
        """Fills `out`, of shape `(height, width, channels)`."""
        height, width = placement.scaled
        if isinstance(picture, np.ndarray):
            # Depth is never blended: a pixel takes the value under its centre.
            rows, columns = (
                (2 * np.arange(new) + 1) * old // (2 * new)
                for old, new in zip(picture.shape, placement.scaled, strict=True)
            )
            pixels = (picture if picture.shape == placement.scaled else picture[rows][:, columns])[..., None]
        else:
            how = None if (picture.height, picture.width) == placement.scaled else RESIZING
            pixels = self._reformatter.reformat(
                picture, width, height, "rgb24", interpolation=how, threads=1
            ).to_ndarray()
        paste(pixels, placement.offset, out)


_own = threading.local()


def own_scaler() -> Scaler:
    """This thread's. Setting one up for a size costs as much as several frames."""
    if not hasattr(_own, "scaler"):
        _own.scaler = Scaler()
    scaler: Scaler = _own.scaler
    return scaler


def paste(pixels: np.ndarray, offset: tuple[int, int], out: np.ndarray, black: int = 0) -> None:
    """A negative offset crops."""
    top, left = offset
    pixels = pixels[max(-top, 0) :, max(-left, 0) :][: out.shape[0], : out.shape[1]]
    if pixels.shape != out.shape:
        out[...] = black
    out[max(top, 0) :, max(left, 0) :][: pixels.shape[0], : pixels.shape[1]] = pixels
