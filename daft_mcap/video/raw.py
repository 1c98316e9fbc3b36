"""Uncompressed pictures, as ROS, Foxglove and OpenCV name their layouts."""

from __future__ import annotations

import av
import numpy as np

from daft_mcap.video.bitstream import Broken, Header, Key
from daft_mcap.video.track import Packet

# Encoding: FFmpeg's pixel format (None for depth), the type of a value, and values per pixel in the first plane.
_LAYOUTS: dict[str, tuple[str | None, str, int]] = {
    "rgb8": ("rgb24", "u1", 3),
    "bgr8": ("bgr24", "u1", 3),
    "rgba8": ("rgba", "u1", 4),
    "bgra8": ("bgra", "u1", 4),
    "rgb16": ("rgb24", "u2", 3),
    "bgr16": ("bgr24", "u2", 3),
    "rgba16": ("rgba", "u2", 4),
    "bgra16": ("bgra", "u2", 4),
    "mono8": ("gray", "u1", 1),
    "mono16": ("gray", "u2", 1),
    "8uc1": ("gray", "u1", 1),
    "8uc3": ("bgr24", "u1", 3),
    "8uc4": ("bgra", "u1", 4),
    "16uc3": ("bgr24", "u2", 3),
    "yuyv": ("yuyv422", "u1", 2),
    "yuy2": ("yuyv422", "u1", 2),
    "yuv422_yuy2": ("yuyv422", "u1", 2),
    "uyvy": ("uyvy422", "u1", 2),
    "yuv422": ("uyvy422", "u1", 2),
    "nv12": ("nv12", "u1", 1),
    "nv21": ("nv21", "u1", 1),
    "16uc1": (None, "u2", 1),
    "32fc1": (None, "f4", 1),
} | {
    f"bayer_{pattern}{bits}": (f"bayer_{pattern}8", f"u{bits // 8}", 1)
    for pattern in ("rggb", "bggr", "gbrg", "grbg")
    for bits in (8, 16)
}
_TWO_PLANES = ("nv12", "nv21")


def _geometry(packet: Packet) -> tuple[int, int, int]:
    """The number of rows in all planes, the bytes used of each, and the distance between them."""
    assert packet.raw is not None
    height, width, step, _ = packet.raw
    pixel_format, kind, values = _LAYOUTS[packet.format]
    if pixel_format in _TWO_PLANES:
        height, width = height + (height + 1) // 2, width + width % 2
    used = width * values * int(kind[1])
    # Some drivers leave the step at 0, or give it in pixels.
    return height, used, max(step, used)


def raw_header(packet: Packet) -> Header:
    assert packet.raw is not None and packet.data is not None
    if packet.format not in _LAYOUTS:
        raise Broken(f"its raw encoding {packet.format!r} is not a supported one; read the topic without video=")
    height, width = packet.raw[:2]
    rows, used, step = _geometry(packet)
    if height <= 0 or width <= 0 or len(packet.data) < (rows - 1) * step + used:
        raise Broken(f"its {len(packet.data):,} bytes are too few for {height}×{width} {packet.format}")
    pixel_format, kind, _ = _LAYOUTS[packet.format]
    return Header(Key.CLOSED, (height, width), dtype="uint8" if pixel_format else np.dtype(kind).name)


def raw_frame(packet: Packet) -> av.VideoFrame | np.ndarray:
    """Depth comes as an array."""
    assert packet.raw is not None and packet.data is not None
    height, width, _, big_endian = packet.raw
    pixel_format, kind, _ = _LAYOUTS[packet.format]
    rows, used, step = _geometry(packet)
    value = np.dtype((">" if big_endian else "<") + kind)
    values: np.ndarray = np.ndarray((rows, used // value.itemsize), value, packet.data, 0, (step, value.itemsize))
    return values if pixel_format is None else to_frame(values, pixel_format, height, width)


def bayer_format(name: str) -> str | None:
    """Of a compressed picture whose format reads like `bayer_rggb8; jpeg compressed bayer_rggb8`."""
    pixel_format = _LAYOUTS.get(name.partition(";")[0].strip(), (None,))[0]
    return pixel_format if pixel_format and pixel_format.startswith("bayer") else None


def to_frame(values: np.ndarray, pixel_format: str, height: int, width: int) -> av.VideoFrame:
    """`values` has the rows of all planes. Of 16 bits, the upper 8 are kept."""
    if values.itemsize == 2:
        values = values >> 8
    if pixel_format.startswith("bayer"):
        # The pattern is undone in whole cells, and with a border of them.
        padded = np.pad(values, ((2, 2 + height % 2), (2, 2 + width % 2)), mode="reflect")
        colours = _filled(padded, pixel_format, *padded.shape).reformat(format="rgb24", threads=1).to_ndarray()
        values, pixel_format = colours[2 : 2 + height, 2 : 2 + width].reshape(height, -1), "rgb24"
    return _filled(values, pixel_format, height, width)


def _filled(values: np.ndarray, pixel_format: str, height: int, width: int) -> av.VideoFrame:
    frame = av.VideoFrame(width, height, pixel_format)
    for plane, rows in zip(frame.planes, (values[:height], values[height:]), strict=False):
        target = np.frombuffer(plane, np.uint8).reshape(-1, plane.line_size)  # type: ignore[call-overload]
        target[: len(rows), : rows.shape[1]] = rows
    return frame
