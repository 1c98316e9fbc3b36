"""The payload of `zstd_image_transport`: the fields of a raw picture, then its bytes, compressed."""

from __future__ import annotations

import struct

import av
import numpy as np
import zstandard
from zlib_ng import zlib_ng

from daft_mcap.video.bitstream import Broken, Header
from daft_mcap.video.raw import Geometry, known_layout, raw_picture

_FIELDS = struct.Struct("<II?II")
_ROW_PADDING = 4096


def _fields(data: memoryview) -> tuple[memoryview, str, Geometry]:
    if len(data) <= _FIELDS.size:
        raise Broken("the picture is cut short")
    height, width, big_endian, step, length = _FIELDS.unpack_from(data)
    if not height or not width:
        raise Broken("the picture has no size")
    rest = data[_FIELDS.size :]
    return rest[length:], str(rest[:length][:64], "ascii", "replace").lower(), (height, width, step, big_endian)


def zstd_encoding(data: memoryview) -> str:
    return _fields(data)[1]


def zstd_header(data: memoryview) -> Header:
    _, encoding, geometry = _fields(data)
    return known_layout(encoding).header(geometry[:2])


def zstd_picture(data: memoryview) -> av.VideoFrame | np.ndarray:
    packed, encoding, geometry = _fields(data)
    rows, used = known_layout(encoding).extent(*geometry[:2])
    most = min(rows * (2 * used + _ROW_PADDING), 1 << 31)
    try:
        # Despite its name, the plug-in wrote gzip in its first releases.
        if packed[:4] == zstandard.FRAME_HEADER:
            if zstandard.frame_content_size(packed) > most:
                raise Broken("it unpacks to far more bytes than its picture has")
            pixels = zstandard.ZstdDecompressor().decompress(packed, most)
        else:
            pixels = (stream := zlib_ng.decompressobj(32 + zlib_ng.MAX_WBITS)).decompress(packed, most)
            if not stream.eof:
                raise Broken("its compressed bytes do not end with the picture")
    except (zstandard.ZstdError, zlib_ng.error) as error:  # type: ignore[misc]
        raise Broken(f"its bytes do not decompress ({error})") from None
    return raw_picture(memoryview(pixels), encoding, geometry)
