"""Theora pictures (Theora specification, sections 6 and 7). Each packet follows `THEORA_MARK` and its number."""

from __future__ import annotations

from daft_mcap.messages.cameras.packet import THEORA_MARK
from daft_mcap.video.bitstream.bits import Broken
from daft_mcap.video.bitstream.parser import Header, Key, NeedsSetup, Parser, Unit

_FRAMING_BYTES = len(THEORA_MARK) + 8
_IDENTIFICATION, _SETUP = b"\x80theora", b"\x82theora"
_NO_COMMENT = b"\x81theora" + bytes(8)
_IDENTIFICATION_BYTES = 42
# Table 7.7: the shortest run of each code, its prefix, and the bits that follow.
_RUN_CODES = ((34, "111111", 12), (18, "111110", 4), (10, "11110", 3), (6, "1110", 2), (4, "110", 1), (2, "10", 1))
_LONGEST_RUN = 4129


class Theora(Parser):
    name = "Theora"
    decoder = "theora"
    setup_is_extradata = True

    def __init__(self) -> None:
        self._headers: dict[bytes, bytes] = {}
        self._number = -1

    @staticmethod
    def recognise(data: bytes) -> Key | None:
        if not data.startswith(THEORA_MARK) or len(data) <= _FRAMING_BYTES:
            return None
        return {0: Key.CLOSED, 2: Key.NO}.get(data[_FRAMING_BYTES] >> 6)

    def parse(self, data: bytes) -> list[Unit]:
        if not data.startswith(THEORA_MARK):
            raise Broken("it is not Theora")
        number, packet = int.from_bytes(data[len(THEORA_MARK) : _FRAMING_BYTES]), data[_FRAMING_BYTES:]
        if packet and packet[0] & 128:
            self._headers |= _headers_in(packet)
            return []
        if not self.is_set_up:
            raise NeedsSetup
        identification = self._headers[_IDENTIFICATION]
        size = int.from_bytes(identification[17:20]), int.from_bytes(identification[14:17])
        follows, self._number = number == self._number + 1, number
        header = Header(self.recognise(data) or Key.NO, size, follows, wrap=1 << 63)
        return [(header, packet or _unchanged_picture(identification))]

    def learn(self, data: bytes) -> None:
        if data.startswith(THEORA_MARK):
            packets = [data[_FRAMING_BYTES:]]
        else:
            packets = [data[2 : 2 + _IDENTIFICATION_BYTES], data[6 + _IDENTIFICATION_BYTES + len(_NO_COMMENT) :]]
        for packet in packets:
            self._headers = _headers_in(packet) | self._headers

    @property
    def setup(self) -> bytes:
        """The three headers, each after its length."""
        if not self.is_set_up:
            return b""
        headers = self._headers[_IDENTIFICATION], _NO_COMMENT, self._headers[_SETUP]
        return b"".join(len(header).to_bytes(2) + header for header in headers)

    @property
    def is_set_up(self) -> bool:
        return len(self._headers) == 2


def _headers_in(packet: bytes) -> dict[bytes, bytes]:
    if packet.startswith(_IDENTIFICATION) and len(packet) >= _IDENTIFICATION_BYTES:
        return {_IDENTIFICATION: packet[:_IDENTIFICATION_BYTES]}
    return {_SETUP: packet} if packet.startswith(_SETUP) and len(packet) < 1 << 16 else {}


def _unchanged_picture(identification: bytes) -> bytes:
    """An empty packet repeats the last picture, but ends the stream for FFmpeg. This one codes no block instead."""
    columns, rows = int.from_bytes(identification[10:12]), int.from_bytes(identification[12:14])
    across, down = {0: (4, 4), 2: (4, 2)}.get(identification[41] >> 3 & 3, (2, 2))
    superblocks = -(-columns // 2) * -(-rows // 2) + 2 * -(-columns // across) * -(-rows // down)
    whole, rest = divmod(superblocks, _LONGEST_RUN)
    zeros = _run_of_zeros(_LONGEST_RUN) * whole + (_run_of_zeros(rest) if rest else "")
    # An inter frame with one quantiser; no superblock partly coded, and none fully; then unused modes and tables.
    bits = "01" + "0" * 7 + 2 * zeros + "111" + "0" * 17
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8)


def _run_of_zeros(length: int) -> str:
    codes = (f"{prefix}{length - least:0{bits}b}" for least, prefix, bits in _RUN_CODES if length >= least)
    return "0" + next(codes, "0")
