"""Turns decoded pictures into pixels: RGB with its channels last or first, YUV 4:2:0 planes, or an encoder's frames."""

from __future__ import annotations

import math
from functools import lru_cache

import av
import numpy as np
from av.video.plane import VideoPlane
from av.video.reformatter import ColorRange

from daft_mcap.runtime import buffers
from daft_mcap.video.options import Framing, Placement
from daft_mcap.video.raw import to_frame
from daft_mcap.video.scaler import BT601, EXACT, PLAIN, RESIZING, Scaler
from daft_mcap.video.stills.pictures import Decoded

_PLANAR_420 = ("yuv420p", "yuvj420p")
_DIRECT = (*_PLANAR_420, "yuva420p")
"""At an even height, FFmpeg converts these without interpolating chroma between rows."""
_AS_BT601 = (0, 2, 5, 6)
"""FFmpeg's numbers for RGB, for no stated matrix, and for the two names of BT.601."""
_LIMITED_BT601 = BT601, ColorRange.MPEG
"""What readers that ignore a video's tags assume."""
_UNPASTED_BYTES = 1 << 20
_LEVELS = np.round(255 * np.log1p(np.arange(1 << 16) / 64) / np.log1p(0xFFFF / 64)).astype(np.uint8)


def frame_shape(size: tuple[int, int], dtype: str, channels: int | None = None) -> tuple[int, int, int]:
    return *size, channels or (3 if dtype == "uint8" else 1)


def frame_bytes(size: tuple[int, int], dtype: str, channels: int | None = None) -> int:
    return math.prod(frame_shape(size, dtype, channels)) * np.dtype(dtype).itemsize


def chroma_size(size: tuple[int, int]) -> tuple[int, int]:
    return (size[0] + 1) // 2, (size[1] + 1) // 2


class PixelConverter:
    """Scales a picture and converts its colours, in one pass. For one thread at a time.

    Setting one up costs as much as several frames, so readers pool them by the kind of pictures.
    """

    def __init__(self) -> None:
        self._scaler, self._to_yuv = Scaler(), Scaler()
        self._rgb_kind: tuple[object, ...] = (None,)
        self._offset = 0, 0
        self.request: object = None
        """The caller's name for what it asked of the last `to_array`, if it means to ask for that `again`."""
        self._unpasted: list[tuple[av.VideoFrame, np.ndarray]] = []

    def to_array(self, picture: Decoded, placement: Placement, out: np.ndarray) -> np.ndarray:
        """Fills `out`, of shape `(height, width, channels)`. It may be a view of an array with its channels first."""
        self.flush()
        self.request = None
        if isinstance(picture, np.ndarray):
            # Depth is never blended: a pixel takes the value under its centre.
            rows, columns = (
                (2 * np.arange(new) + 1) * old // (2 * new)
                for old, new in zip(picture.shape[:2], placement.scaled, strict=True)
            )
            pixels = picture if picture.shape[:2] == placement.scaled else picture[rows][:, columns]
            _paste(np.atleast_3d(pixels), placement.offset, out)
            return out
        channels_first = out.strides[2] > 1
        own = picture.format.name, picture.height, picture.width, picture.colorspace, picture.color_range
        if (kind := (own, placement.scaled, channels_first)) == self._rgb_kind:
            rgb = self._scaler.again(picture)
        else:
            self._rgb_kind = (None,)
            rgb, self._rgb_kind = self._to_rgb(picture, placement.scaled, channels_first), kind
        self._offset = placement.offset
        _paste_rgb(rgb, placement.offset, out)
        return out

    def again(self, request: object, picture: Decoded, out: np.ndarray) -> bool:
        """As the last `to_array`, if the request and the kind of picture are the same. `out` is filled by `flush`.

        A decoder leaves the interpreter's caches cold, so small pictures are copied several at a time.
        """
        if request != self.request or isinstance(picture, np.ndarray):
            return False
        own = picture.format.name, picture.height, picture.width, picture.colorspace, picture.color_range
        if own != self._rgb_kind[0]:
            return False
        try:
            self._unpasted.append((self._scaler.again(picture), out))
        except av.FFmpegError:
            return False
        if len(self._unpasted) * out.size > _UNPASTED_BYTES:
            self.flush()
        return True

    def flush(self) -> None:
        for rgb, out in self._unpasted:
            _paste_rgb(rgb, self._offset, out)
        self._unpasted.clear()

    def _to_rgb(self, picture: av.VideoFrame, size: tuple[int, int], channels_first: bool) -> av.VideoFrame:
        name = picture.format.name
        # FFmpeg scales to planar RGB with SIMD, and to packed RGB without. And where it blends rows of chroma, only
        # planar RGB is the same in all of its releases.
        if (picture.height, picture.width) != size:
            flags, planar = RESIZING, True
        elif _has_fewer_chroma_rows(name) and (picture.height % 2 or name not in _DIRECT):
            flags, planar = EXACT, True
        else:
            flags = PLAIN
            planar = channels_first and _planes_agree(name, size, picture.colorspace, picture.color_range)
        if planar and channels_first:
            return self._scaler.scale(picture, "gbrp", size, flags)
        return self._scaler.scale(picture, "rgb24", size, flags, through="gbrp" if planar else None)

    def to_channels_first(
        self, picture: Decoded, placement: Placement, shape: tuple[int, ...], dtype: str
    ) -> np.ndarray:
        out = buffers.empty(shape, dtype)
        self.to_array(picture, placement, out.transpose(1, 2, 0))
        return out

    def resized(self, pixels: np.ndarray, framing: Framing) -> np.ndarray:
        """Of an RGB array."""
        if framing.resize is None:
            return pixels
        out = np.empty((*framing.resize, 3), np.uint8)
        return self.to_array(av.VideoFrame.from_ndarray(pixels, "rgb24"), framing.place(pixels.shape[:2]), out)

    def to_yuv420(self, picture: Decoded, placement: Placement) -> tuple[np.ndarray, tuple[int, bool]]:
        """Y, U and V end to end; their matrix, as ITU-T H.273 numbers it; and whether their range is full."""
        assert isinstance(picture, av.VideoFrame)
        name, matrix = picture.format.name, picture.colorspace
        full = picture.color_range == ColorRange.JPEG or name.startswith("yuvj")
        new_matrix = None
        if picture.format.is_rgb or picture.format.has_palette or name.startswith(("gray", "ya", "mono")):
            matrix, new_matrix, full = BT601, BT601, True
        target, color_range = name if name in _PLANAR_420 else "yuv420p", ColorRange.JPEG if full else ColorRange.MPEG
        planes = self._to_yuv.scale(picture, target, placement.scaled, RESIZING, new_matrix, color_range).planes

        size, half, (top, left) = placement.frame, chroma_size(placement.frame), placement.offset
        flat = buffers.empty((size[0] * size[1] + 2 * half[0] * half[1],), "uint8")
        _paste(plane_view(planes[0]), (top, left), flat[: size[0] * size[1]].reshape(size), 0 if full else 16)
        for plane, out in zip(planes[1:], flat[size[0] * size[1] :].reshape(2, *half), strict=True):
            _paste(plane_view(plane), (int(top / 2), int(left / 2)), out, 128)
        return flat, (int(matrix), full)

    def for_encoder(self, picture: av.VideoFrame, placement: Placement, pixel_format: str) -> av.VideoFrame:
        """In limited-range BT.601, through RGB only where that cannot be avoided."""
        height, width = placement.frame
        if placement.scaled != placement.frame or picture.colorspace not in _AS_BT601:
            pixels = self.to_array(picture, placement, np.empty((height, width, 3), np.uint8))
            picture = av.VideoFrame.from_numpy_buffer(pixels, "rgb24")
        same = (picture.height, picture.width, picture.format.name) == (height, width, pixel_format)
        if same and picture.color_range != ColorRange.JPEG:
            return picture
        return self._to_yuv.scale(picture, pixel_format, placement.frame, RESIZING, *_LIMITED_BT601)


def to_8_bits(values: np.ndarray) -> np.ndarray:
    """Of one 16-bit grey picture. By a logarithmic curve, since no message says how many bits its sensor fills.

    Brightness plays no part, or levels would jump as the scene changes. But low bits that no pixel uses, or that repeat
    the high ones, show that the driver has already stretched its sensor's values over the full range.
    """
    high = (values >> 8).astype(np.uint8)
    is_stretched = not (values & 15).any() or np.array_equal(values.astype(np.uint8), high)
    return high if is_stretched else _LEVELS[values]


def as_frame(picture: Decoded) -> av.VideoFrame:
    """A decoded colour picture as it is, and a 16-bit grey one in 8 bits."""
    return to_frame(to_8_bits(picture), "gray", *picture.shape) if isinstance(picture, np.ndarray) else picture


def plane_view(plane: av.video.plane.VideoPlane) -> np.ndarray:
    return np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))  # type: ignore[arg-type]


def _paste_rgb(rgb: av.VideoFrame, offset: tuple[int, int], out: np.ndarray) -> None:
    if rgb.format.name == "rgb24":
        _paste(_packed_view(VideoPlane(rgb, 0)), offset, out)
        return
    for plane, channel in zip(rgb.planes, (1, 2, 0), strict=True):
        _paste(plane_view(plane), offset, out[..., channel])


def _packed_view(plane: av.video.plane.VideoPlane) -> np.ndarray:
    """As `to_ndarray`, which holds the GIL several times as long."""
    return np.ndarray((plane.height, plane.width, 3), np.uint8, plane, strides=(plane.line_size, 3, 1))  # type: ignore[arg-type]


@lru_cache(maxsize=64)
def _has_fewer_chroma_rows(name: str) -> bool:
    return av.VideoFormat(name).chroma_height(4) < 4


@lru_cache(maxsize=64)
def _planes_agree(name: str, size: tuple[int, int], colorspace: int, color_range: int) -> bool:
    """At full size, FFmpeg converts to planar and to packed RGB alike only on some CPUs and sizes."""
    if name not in _PLANAR_420:
        return False
    noise, random = av.VideoFrame(size[1], size[0], name), np.random.default_rng(0)
    noise.colorspace, noise.color_range = colorspace, color_range
    for plane in noise.planes:
        plane.update(random.bytes(plane.buffer_size))
    packed, planar = (Scaler().scale(noise, name) for name in ("rgb24", "gbrp"))
    pairs = zip(planar.planes, (1, 2, 0), strict=True)
    pixels = _packed_view(packed.planes[0])
    return all(np.array_equal(plane_view(plane), pixels[..., channel]) for plane, channel in pairs)


def _paste(pixels: np.ndarray, offset: tuple[int, int], out: np.ndarray, black: int = 0) -> None:
    """A negative offset crops."""
    top, left = offset
    if pixels.shape == out.shape and not (top or left):
        out[...] = pixels
        return
    pixels = pixels[max(-top, 0) :, max(-left, 0) :][: out.shape[0], : out.shape[1]]
    if pixels.shape != out.shape:
        out[...] = black
    out[max(top, 0) :, max(left, 0) :][: pixels.shape[0], : pixels.shape[1]] = pixels
