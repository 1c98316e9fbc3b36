"""VP9 pictures (VP9 bitstream specification, section 6.2 and annex B). The format has no counter."""

from __future__ import annotations

from daft_mcap.video.bitstream.bits import Bits, Broken
from daft_mcap.video.bitstream.parser import Header, Key, Parser, Unit

_SYNC_CODE = 0x498342
_RGB = 7


def _is_superframe(data: bytes) -> bool:
    marker = data[-1]
    width, count = (marker >> 3 & 3) + 1, (marker & 7) + 1
    start = len(data) - 2 - width * count
    if marker >> 5 != 6 or start < 0 or data[start] != marker:
        return False
    if sum(int.from_bytes(data[at : at + width], "little") for at in range(start + 1, len(data) - 1, width)) != start:
        raise Broken("the sizes in its superframe index do not add up")
    return True


def _frame(data: bytes) -> tuple[tuple[int, int] | None, bool]:
    """The size, which only a keyframe states, and whether the frame is shown."""
    bits = Bits(data[:16])
    if bits.u(2) != 2:
        raise Broken("it is not VP9")
    profile = bits.u(1) | bits.u(1) << 1
    bits.u(profile == 3)
    if bits.u(1):
        return None, True
    inter, shown, _ = bits.u(1), bool(bits.u(1)), bits.u(1)
    if inter:
        return None, shown
    if bits.u(24) != _SYNC_CODE:
        raise Broken("it is not VP9")
    bits.u(profile >= 2)
    bits.u(profile & 1 if bits.u(3) == _RGB else 1 + 3 * (profile & 1))
    width, height = bits.u(16) + 1, bits.u(16) + 1
    return (height, width), shown


class Vp9(Parser):
    name = "VP9"
    decoder = "vp9"
    has_counter = False

    def __init__(self) -> None:
        self._size = (0, 0)

    @staticmethod
    def recognise(data: bytes) -> Key | None:
        try:
            return Key.CLOSED if _frame(data)[0] else None
        except Broken:
            return None

    def parse(self, data: bytes) -> list[Unit]:
        size, shown = _frame(data)
        self._size = size or self._size
        return [(Header(Key.CLOSED if size else Key.NO, self._size, shown=_is_superframe(data) or shown), data)]
