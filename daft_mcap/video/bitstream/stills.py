"""The kind and size of a still picture, from its first bytes."""

from __future__ import annotations

import re

from daft_mcap.video.bitstream.bits import Broken

NAMES = {"mjpeg": "JPEG", "webp": "WebP", "raw": "raw", "zstd": "zstd"} | {
    decoder: decoder.upper() for decoder in ("png", "tiff", "avif", "bmp", "rvl")
}
"""By decoder."""

_PNG = b"\x89PNG\r\n\x1a\n"
_JPEG_END = b"\xff\xd9"
_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
DEPTH_PREFIX = 12
"""`compressedDepth` puts a format number and two floats before its PNG or RVL."""
_SIGNATURE = re.compile(
    rb"(?P<mjpeg>\xff\xd8\xff)|(?P<png>(?:.{%d})??%b)|(?P<webp>RIFF....WEBP)"
    rb"|(?P<tiff>II\*\0|MM\0\*)|(?P<avif>....ftypavif)|(?P<bmp>BM....\0{4})" % (DEPTH_PREFIX, re.escape(_PNG)),
    re.DOTALL,
)


def still_decoder(data: memoryview) -> str | None:
    found = _SIGNATURE.match(data)
    return found and found.lastgroup


def has_depth_prefix(png: memoryview) -> bool:
    return png[:8] != _PNG


def still_size(decoder: str, data: memoryview) -> tuple[int, int]:
    try:
        height, width = {"mjpeg": _jpeg_size, "png": _png_size, "webp": _webp_size}[decoder](data)
    except IndexError:
        raise Broken("the picture is cut short") from None
    if not height or not width:
        raise Broken("the picture has no size")
    return height, width


def channels_of_16_bits(png: memoryview) -> int | None:
    return {b"\x10\x00": 1, b"\x10\x02": 3, b"\x10\x06": 4}.get(bytes(png[24:26]))


def _jpeg_size(data: memoryview) -> tuple[int, int]:
    at = 2
    while True:
        # Decoders pass over stray bytes between segments, and some cameras write them.
        while data[at] != 0xFF or data[at + 1] in (0, 0xFF):
            at += 1
        if data[at + 1] in _FRAME_MARKERS:
            # The decoder does not notice when only the last blocks are missing. Some cameras pad after the end.
            if data[-2:] != _JPEG_END and _JPEG_END not in bytes(data[at:]):
                raise Broken("the picture is cut short")
            return data[at + 5] << 8 | data[at + 6], data[at + 7] << 8 | data[at + 8]
        at += 2 + (data[at + 2] << 8 | data[at + 3])


def _png_size(data: memoryview) -> tuple[int, int]:
    return int.from_bytes(data[20:24]), int.from_bytes(data[16:20])


def _webp_size(data: memoryview) -> tuple[int, int]:
    if data[15] == ord("L"):
        packed = int.from_bytes(data[21:25], "little")
        return (packed >> 14 & 0x3FFF) + 1, (packed & 0x3FFF) + 1
    if data[15] == ord("X"):
        return int.from_bytes(data[27:30], "little") + 1, int.from_bytes(data[24:27], "little") + 1
    return int.from_bytes(data[28:30], "little") & 0x3FFF, int.from_bytes(data[26:28], "little") & 0x3FFF
