"""Scales a decoded picture and converts its colours, in one pass."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from daft_mcap.runtime.object_pool import ObjectPool
from daft_mcap.video.decoder import Decoded
from daft_mcap.video.options import Placement

RESIZING = Interpolation.AREA | Interpolation.ACCURATE_RND | Interpolation.BITEXACT | Interpolation.FULL_CHR_H_INT
"""The same pixels on every CPU. Without full chroma, FFmpeg converts by tables that are up to four levels too dark.

At full size its default is used, so that frames equal a plain decode.
"""
PLANAR_420 = ("yuv420p", "yuvj420p")
# FFmpeg scales to planar RGB with SIMD, and to packed RGB without. The pixels are the same, except where no row is made
# from more than two, which can happen up to a ratio of 1.5.
_PLANAR_FROM_RATIO = 1.6


class Scaler:
    """For one thread."""

    def __init__(self) -> None:
        self._reformatter, self._packer = VideoReformatter(), VideoReformatter()

    def draw(self, picture: Decoded, placement: Placement, out: np.ndarray) -> None:
        """Fills `out`, of shape `(height, width, channels)`. It may be a view of an array with its channels first."""
        height, width = placement.scaled
        if isinstance(picture, np.ndarray):
            # Depth is never blended: a pixel takes the value under its centre.
            rows, columns = (
                (2 * np.arange(new) + 1) * old // (2 * new)
                for old, new in zip(picture.shape[:2], placement.scaled, strict=True)
            )
            pixels = picture if picture.shape[:2] == placement.scaled else picture[rows][:, columns]
            paste(np.atleast_3d(pixels), placement.offset, out)
            return
        name, channels_first = picture.format.name, out.strides[2] > 1
        if (picture.height, picture.width) == placement.scaled:
            how = None
            planar = channels_first and _planes_agree(name, placement.scaled, picture.colorspace, picture.color_range)
        else:
            how, planar = RESIZING, picture.height >= _PLANAR_FROM_RATIO * height
        rgb = self._reformatter.reformat(
            picture, width, height, "gbrp" if planar else "rgb24", interpolation=how, threads=1
        )
        if planar and channels_first:
            for plane, channel in zip(rgb.planes, (1, 2, 0), strict=True):
                paste(plane_view(plane), placement.offset, out[..., channel])
        else:
            packed = self._packer.reformat(rgb, format="rgb24", threads=1) if planar else rgb
            paste(_packed_view(packed), placement.offset, out)


def plane_view(plane: av.video.plane.VideoPlane) -> np.ndarray:
    return np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))  # type: ignore[arg-type]


def _packed_view(frame: av.VideoFrame) -> np.ndarray:
    """As `to_ndarray`, which holds the GIL several times as long."""
    (plane,) = frame.planes
    return np.ndarray((plane.height, plane.width, 3), np.uint8, plane, strides=(plane.line_size, 3, 1))  # type: ignore[arg-type]


@lru_cache(maxsize=64)
def _planes_agree(name: str, size: tuple[int, int], colorspace: int, color_range: int) -> bool:
    """At full size, FFmpeg converts to planar and to packed RGB alike only on some CPUs and sizes."""
    if name not in PLANAR_420:
        return False
    noise, random = av.VideoFrame(size[1], size[0], name), np.random.default_rng(0)
    noise.colorspace, noise.color_range = colorspace, color_range
    for plane in noise.planes:
        plane.update(random.bytes(plane.buffer_size))
    packed, planar = (VideoReformatter().reformat(noise, format=name, threads=1) for name in ("rgb24", "gbrp"))
    pairs = zip(planar.planes, (1, 2, 0), strict=True)
    return all(np.array_equal(plane_view(plane), _packed_view(packed)[..., channel]) for plane, channel in pairs)


_spares = ObjectPool[Scaler]()


@contextmanager
def spare_scaler(kind: Hashable) -> Iterator[Scaler]:
    """One that was last used for the same `kind` of pictures, and so is set up for them."""
    scaler = _spares.take(kind) or Scaler()
    yield scaler
    _spares.give_back(kind, scaler)


def paste(pixels: np.ndarray, offset: tuple[int, int], out: np.ndarray, black: int = 0) -> None:
    """A negative offset crops."""
    top, left = offset
    if pixels.shape == out.shape and not (top or left):
        out[...] = pixels
        return
    pixels = pixels[max(-top, 0) :, max(-left, 0) :][: out.shape[0], : out.shape[1]]
    if pixels.shape != out.shape:
        out[...] = black
    out[max(top, 0) :, max(left, 0) :][: pixels.shape[0], : pixels.shape[1]] = pixels
