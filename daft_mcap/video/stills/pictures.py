"""Pictures that stand alone: what each is, and its pixels where no FFmpeg decoder gives them as they are."""

from __future__ import annotations

import io
import struct
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING

import av
import numpy as np

from daft_mcap.messages.cameras.packet import Packet
from daft_mcap.video.bitstream import Broken, Header, Key, stills
from daft_mcap.video.raw import PixelLayout, known_layout, picture_of, raw_header, raw_picture, to_frame
from daft_mcap.video.raw_stride import UnknownStride
from daft_mcap.video.stills.rvl import rvl_size, rvl_values
from daft_mcap.video.stills.tiff import Tiff
from daft_mcap.video.stills.zstd import zstd_encoding, zstd_header, zstd_picture
from daft_mcap.video.track import Fault, Picture, Track
from daft_mcap.video.transports import Role, role_of, source_layout

if TYPE_CHECKING:
    from PIL.Image import Image

Decoded = av.VideoFrame | np.ndarray
"""Values that are not 8-bit colour, such as depth, come as an array."""

_HEAD_BYTES = 128


@dataclass(slots=True)
class CheckedStill(Packet):
    """A still whose bytes were checked and let go. `data` is only their head, which tells their kind."""

    checked: Picture = field(kw_only=True)

    @staticmethod
    def of(packet: Packet) -> CheckedStill:
        own = {one.name: getattr(packet, one.name) for one in fields(Packet)}
        own["data"] = head_of(packet)
        picture = still_picture(packet, still_decoder(packet) or "")
        return CheckedStill(**own, checked=replace(picture, packet=Packet(packet.log_time), parts=[]))


def head_of(packet: Packet) -> memoryview | None:
    """A copy of the bytes that `still_decoder` and `format_of` look at."""
    return None if packet.data is None else memoryview(bytes(packet.data[:_HEAD_BYTES]))


def is_still(packet: Packet) -> bool:
    return still_decoder(packet) is not None


def still_decoder(packet: Packet) -> str | None:
    """None for video."""
    if packet.data is None:
        return None
    return "raw" if packet.raw is not None else stills.still_decoder(packet.data) or packet.unsigned


def still_picture(packet: Packet, decoder: str) -> Picture:
    if isinstance(packet, CheckedStill):
        return replace(packet.checked, packet=packet)
    assert packet.data is not None
    data = packet.data
    is_depth = decoder == "rvl" or (decoder == "png" and stills.has_depth_prefix(data))
    data = data[stills.DEPTH_PREFIX :] if is_depth else data
    try:
        header = _header(packet, decoder, data)
    except Broken as error:
        fault = Fault.UNKNOWN_STRIDE if isinstance(error, UnknownStride) else Fault.DAMAGE
        return Picture(packet, fault=fault, detail=str(error))
    if is_depth and header.dtype == "uint16" and packet.format.startswith("32"):
        header.dtype = "float32"
    return Picture(packet, decoder, header, [data])


def format_of(picture: Picture) -> str:
    """The message's format or, where that is only `zstd`, the encoding inside it."""
    data = picture.packet.data
    return zstd_encoding(data) if picture.decoder == "zstd" and data is not None else picture.packet.format


def role_in(track: Track, frame: int) -> Role:
    picture = track.picture(frame)
    assert picture.header is not None
    return role_of(track.source.topic, format_of(picture), picture.header.dtype, picture.header.channels)


def _header(packet: Packet, decoder: str, data: memoryview) -> Header:
    if decoder in ("mjpeg", "webp"):
        return Header(Key.CLOSED, stills.still_size(decoder, data))
    if packet.raw is not None:
        return raw_header(data, packet.format, packet.raw)
    if decoder == "png":
        size, layout = stills.still_size(decoder, data), _png_layout(data, packet.format)
        return layout.header(size) if layout else Header(Key.CLOSED, size)
    if decoder == "rvl":
        return Header(Key.CLOSED, rvl_size(data), dtype="uint16")
    if decoder == "tiff":
        return _matrix_layout((tiff := Tiff(data)).encoding, packet.format).header(tiff.size)
    if decoder == "zstd":
        return zstd_header(data)
    image = _opened(data, decoder)
    return Header(Key.CLOSED, (image.height, image.width))


def _matrix_layout(stored: str, name: str) -> PixelLayout:
    """OpenCV writes any matrix as if it were grey or BGR, so only the format tells what its channels are."""
    layout, source = known_layout(stored), source_layout(name)
    if source and (source.dtype, source.channels) == (layout.dtype, layout.channels):
        return source
    return known_layout({"16uc3": "bgr16", "16uc4": "bgra16"}.get(stored, stored))


def _png_layout(png: memoryview, name: str) -> PixelLayout | None:
    """None where it is ordinary colour."""
    channels = stills.channels_of_16_bits(png)
    layout = _matrix_layout(f"16uc{channels}", name) if channels else None
    return layout if layout and (channels == 1 or not layout.pixel_format) else None


def _opened(data: memoryview, decoder: str, load: bool = False) -> Image:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(data), formats=[decoder.upper()])
        return image.convert("RGB") if load else image
    except (OSError, ValueError, RuntimeError, SyntaxError, Image.DecompressionBombError):
        raise Broken(f"it is not a whole {stills.NAMES[decoder]} picture") from None


def _raw(picture: Picture, data: memoryview) -> Decoded:
    assert picture.packet.raw is not None
    return raw_picture(data, picture.packet.format, picture.packet.raw)


def _tiff(picture: Picture, data: memoryview) -> Decoded:
    layout = _matrix_layout((tiff := Tiff(data)).encoding, picture.packet.format)
    return picture_of(tiff.values(layout.dtype), layout, *tiff.size)


def _by_pillow(picture: Picture, data: memoryview) -> Decoded:
    image = _opened(data, picture.decoder, load=True)
    return to_frame(np.asarray(image).reshape(image.height, -1), "rgb24", image.height, image.width)


DECODERS: dict[str, Callable[[Picture, memoryview], Decoded]] = {
    "raw": _raw,
    "zstd": lambda _, data: zstd_picture(data),
    "rvl": lambda picture, data: _depth(picture, rvl_values(data[stills.DEPTH_PREFIX :])),
    "tiff": _tiff,
    "avif": _by_pillow,
    "bmp": _by_pillow,
}
"""Each takes a picture and its message's bytes, and may raise `Broken`. FFmpeg decodes the other kinds."""


def restored(picture: Picture, frame: av.VideoFrame) -> Decoded:
    """What the camera gave, from what FFmpeg has decoded."""
    assert picture.header is not None
    if picture.header.channels:
        return frame.to_ndarray()[..., [2, 1, 0, 3][: picture.header.channels]]
    if picture.header.dtype != "uint8":
        return _depth(picture, frame.to_ndarray())
    layout = source_layout(picture.packet.format)
    if layout and layout.is_bayer and frame.format.name in ("gray", "gray16be"):
        return picture_of(frame.to_ndarray(), layout, frame.height, frame.width)
    return frame


def _depth(picture: Picture, values: np.ndarray) -> np.ndarray:
    assert picture.header is not None and picture.packet.data is not None
    if picture.header.dtype != "float32":
        return values
    # `compressedDepth` stores quantised inverse depth, and 0 where there is none.
    scale, shift = np.array(struct.unpack_from("<ff", picture.packet.data, 4), np.float32)
    inverse = values.astype(np.float32)
    with np.errstate(all="ignore"):
        return np.where(inverse == 0, np.float32("nan"), scale / (inverse - shift))
