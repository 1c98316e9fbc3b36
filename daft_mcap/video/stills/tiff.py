"""TIFF in strips, with samples of any type, as OpenCV writes a matrix (TIFF 6.0, sections 2, 14 and 19).

Neither FFmpeg nor Pillow takes every type. So FFmpeg is given the strips as rows of plain bytes, only to unpack them.
"""

from __future__ import annotations

import struct

import av
import numpy as np

from daft_mcap.video.bitstream import Broken

_WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC, _OFFSETS, _SAMPLES = 256, 257, 258, 259, 262, 273, 277
_STRIP_ROWS, _STRIP_BYTES, _PLANAR, _PREDICTOR, _SAMPLE_FORMAT = 278, 279, 284, 317, 339
_CODES = {1: "B", 3: "H", 4: "I"}
_KINDS = {1: "u", 2: "s", 3: "f"}
_GREY, _RGB = 1, 2


class Tiff:
    """The first picture of a file."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._order = data, "<" if data[0] == ord("I") else ">"
        try:
            at = self._number("I", 4)
            offsets = range(at + 2, at + 2 + 12 * self._number("H", at), 12)
            self._entries = {self._number("H", offset): offset for offset in offsets}
            self.size = self._tag(_HEIGHT, 0), self._tag(_WIDTH, 0)
            self._channels, self._predictor = self._tag(_SAMPLES, 1), self._tag(_PREDICTOR, 1)
            self.encoding = f"{self._tag(_BITS, 1)}{_KINDS[self._tag(_SAMPLE_FORMAT, 1)]}c{self._channels}"
            plain = self._tag(_PHOTOMETRIC, _GREY) in (_GREY, _RGB) and self._tag(_PLANAR, 1) == 1
        except (struct.error, KeyError):
            raise Broken("its TIFF directory is damaged") from None
        if not (plain and all(self.size) and _OFFSETS in self._entries):
            raise Broken("it is not a TIFF of grey or RGB samples in strips")

    def _number(self, code: str, at: int) -> int:
        return int(struct.unpack_from(self._order + code, self._data, at)[0])

    def _tag(self, tag: int, default: int) -> int:
        """Its first value."""
        if (at := self._entries.get(tag)) is None:
            return default
        code = _CODES[self._number("H", at + 2)]
        inline = self._number("I", at + 4) * struct.calcsize(code) <= 4
        return self._number(code, at + 8 if inline else self._number("I", at + 8))

    def values(self, dtype: str) -> np.ndarray:
        """`(height, width, channels)`, in OpenCV's order: blue first."""
        value, (height, width) = np.dtype(dtype), self.size
        rows = self._unpacked(width * self._channels * value.itemsize)
        if self._predictor == 3:
            # The bytes of a row's numbers are sorted by significance, and then differenced.
            planes = rows.reshape(height, -1, self._channels).cumsum(1, np.uint8).reshape(height, value.itemsize, -1)
            values = np.ascontiguousarray(planes.swapaxes(1, 2)).view(value.newbyteorder(">"))
        else:
            values = rows.view(self._order + value.str[1:])
        values = values.astype(value).reshape(height, width, self._channels)
        if self._predictor == 2:
            values = values.view(f"u{value.itemsize}").cumsum(1, f"u{value.itemsize}").view(value)
        return values[..., [2, 1, 0, 3][: self._channels]] if self._channels in (3, 4) else values

    def _unpacked(self, row_bytes: int) -> np.ndarray:
        if row_bytes * self.size[0] >= 1 << 31:
            raise Broken("the picture is too large")
        stated = {_WIDTH: row_bytes, _BITS: 8, _PHOTOMETRIC: _GREY}
        entries = {tag: struct.pack(self._order + "HHII", tag, 4, 1, value) for tag, value in stated.items()}
        for tag in self._entries.keys() & {_HEIGHT, _COMPRESSION, _OFFSETS, _STRIP_ROWS, _STRIP_BYTES}:
            entries[tag] = bytes(self._data[self._entries[tag] :][:12])
        directory = [struct.pack(self._order + "H", len(entries)), *(entries[tag] for tag in sorted(entries)), bytes(4)]
        file = b"".join([self._data[:4], struct.pack(self._order + "I", len(self._data)), self._data[8:], *directory])
        # FFmpeg reads a little past a packet's end, so it gets a padded copy.
        packet, context = av.Packet(len(file)), av.CodecContext.create("tiff", "r")
        packet.update(file)
        context.thread_count, context.options = 1, {"err_detect": "explode"}
        frames = context.decode(packet)
        if [(frame.height, frame.width, frame.format.name) for frame in frames] != [(self.size[0], row_bytes, "gray")]:
            raise Broken("its strips do not fill the picture")
        return np.ascontiguousarray(frames[0].to_ndarray())
