"""VP8 pictures (RFC 6386, section 9.1). The format has no counter."""

from __future__ import annotations

from daft_mcap.video.bitstream.bits import Broken
from daft_mcap.video.bitstream.parser import Header, Key, Parser, Unit

_START_CODE = b"\x9d\x01\x2a"


class Vp8(Parser):
    name = "VP8"
    decoder = "vp8"
    has_counter = False

    def __init__(self) -> None:
        self._size = (0, 0)

    @staticmethod
    def recognise(data: bytes) -> Key | None:
        return Key.CLOSED if len(data) > 10 and not data[0] & 1 and data[3:6] == _START_CODE else None

    def parse(self, data: bytes) -> list[Unit]:
        tag, key = int.from_bytes(data[:3], "little"), self.recognise(data) or Key.NO
        if not (key or tag & 1) or tag >> 1 & 7 > 3 or 3 + (tag >> 5) > len(data):
            raise Broken("it is not VP8")
        if key:
            width, height = (int.from_bytes(data[at : at + 2], "little") & 0x3FFF for at in (6, 8))
            self._size = height, width
        return [(Header(key, self._size, shown=bool(tag & 16)), data)]
