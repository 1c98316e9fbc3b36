"""Turns one channel's packets into pictures, noting where something is lost between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Protocol

from daft_mcap.messages.cameras.packet import Packet
from daft_mcap.storage import Buffer
from daft_mcap.video.bitstream import Broken, Header, NeedsSetup, Parser, recognise
from daft_mcap.video.bitstream.nal import is_length_prefixed
from daft_mcap.video.bitstream.parser import Unit
from daft_mcap.video.stills.pictures import is_still, still_decoder, still_picture
from daft_mcap.video.track import Fault, Picture
from daft_mcap.video.transports import LOST, carried_format

# Parts of one picture, and copies of one packet, are logged at nearly the same time.
_SAME_TIME_NS = 1_000_000
_SAME_PICTURE_NS = 5_000_000


class StreamContext(Protocol):
    """What the rest of the recording knows. It is asked only when the packets at hand leave a doubt."""

    def lost_between(self, previous: Packet, packet: Packet) -> bool: ...

    def is_numbered(self) -> bool:
        """Whether `sequence` counts this channel's packets."""

    def is_out_of_step(self, packet: Packet) -> bool:
        """Whether file order and time order disagree on what comes before a packet, with no numbers to settle it."""

    def skips_a_pts(self, previous: Packet, packet: Packet) -> bool:
        """Where the channel's messages count their frames in `pts`."""

    def earlier_setup(self, codec: type[Parser], packet: Packet) -> bytes:
        """The parameter sets in force before a packet."""

    def usual_gop_ns(self) -> int | None:
        """None where keyframes come irregularly."""


class _Assembly:
    def __init__(self, stream: StreamContext) -> None:
        self.pictures: list[Picture] = []
        self._stream = stream
        self._parser: Parser | None = None
        self._asked_for_setup = self._lost = False

    def add(self, previous: Packet | None, packet: Packet) -> None:
        if (carried := carried_format(packet.format)) == LOST:
            self.pictures.append(_cut_rows(packet))
            self._lost = True
            return
        if decoder := still_decoder(packet):
            self.pictures.append(still_picture(packet, decoder))
            self._lost = True
            return
        if packet.data is None:
            self._broken(packet, "its message is malformed")
            return
        data = bytes(packet.data)
        if previous is not None and self._parser is not None:
            if _repeats(previous, packet):
                self._lost |= recognise(data) is None
                return
            self._lost |= self._stream.lost_between(previous, packet)
            if not self._parser.has_counter:
                self._lost |= self._stream.is_out_of_step(packet) or self._stream.skips_a_pts(previous, packet)
        try:
            units = self._parse(packet, data)
        except Broken as error:
            self._broken(packet, str(error))
            return
        for header, unit in units:
            assert self._parser is not None
            # The copy is let go at once, and its memory serves the next packet.
            part = packet.data if unit is data else unit
            if header:
                if carried == "mono16":
                    header.dtype = "uint16"
                self._begin_picture(self._parser, packet, header, part)
            elif self._lost or not self.pictures:
                self._damage_last()
            else:
                self.pictures[-1].parts.append(part)

    def _begin_picture(self, parser: Parser, packet: Packet, header: Header, part: Buffer) -> None:
        picture = Picture(packet, parser.decoder, header, [part], after_loss=self._lost)
        if parser.setup_is_extradata:
            picture.extradata = parser.setup
        elif header.key:
            picture.setup = parser.setup
        self.pictures.append(picture)
        self._lost = False

    def _parse(self, packet: Packet, data: bytes) -> list[Unit]:
        try:
            if self._parser is None:
                raise Broken("its bytes are of no supported codec")
            return self._parse_with_setup(self._parser, packet, data)
        except Broken:
            codec, _ = recognise(data) or (None, None)
            if codec is None or isinstance(self._parser, codec):
                raise
        self._parser, self._asked_for_setup, self._lost = codec(), False, True
        return self._parse_with_setup(self._parser, packet, data)

    def _parse_with_setup(self, parser: Parser, packet: Packet, data: bytes) -> list[Unit]:
        try:
            return parser.parse(data)
        except NeedsSetup:
            if self._asked_for_setup or not (setup := self._stream.earlier_setup(type(parser), packet)):
                self._asked_for_setup = True
                raise Broken("its parameter sets were not recorded") from None
        self._asked_for_setup = True
        parser.learn(setup)
        return self._parse_with_setup(parser, packet, data)

    def _broken(self, packet: Packet, detail: str) -> None:
        begun = self._parser is not None or packet.data is None or bool(self.pictures and self.pictures[-1].header)
        self.pictures.append(Picture(packet, fault=Fault.DAMAGE if begun else Fault.NO_KEYFRAME, detail=detail))
        self._lost = True

    def _damage_last(self) -> None:
        if self.pictures and self.pictures[-1].header:
            self.pictures[-1].fault, self.pictures[-1].detail = Fault.DAMAGE, "a part of it is lost"


def _cut_rows(packet: Packet) -> Picture:
    detail = f"its format {packet.format!r} says that the encoder kept only a part of each row"
    return Picture(packet, fault=Fault.DAMAGE, detail=detail)


def _same_time(previous: Packet, packet: Packet) -> bool:
    same_stamps = bool(packet.stamp) and (packet.stamp, packet.publish_time) == (previous.stamp, previous.publish_time)
    return same_stamps or abs(packet.log_time - previous.log_time) < _SAME_TIME_NS


def _same_picture(previous: Packet, packet: Packet, stamps_move: bool) -> bool:
    if stamps_move and packet.stamp is not None and packet.stamp == previous.stamp:
        return True
    return _same_time(previous, packet) or (not stamps_move and packet.log_time - previous.log_time < _SAME_PICTURE_NS)


def _repeats(previous: Packet, packet: Packet) -> bool:
    if previous.data is None or packet.data is None or len(previous.data) != len(packet.data):
        return False
    same_number = bool(packet.sequence) and packet.sequence == previous.sequence
    return (same_number or _same_time(previous, packet)) and bytes(previous.data) == bytes(packet.data)


def _has_start_code(packet: Packet) -> bool:
    return packet.data is not None and bytes(packet.data[:4]).startswith((b"\0\0\1", b"\0\0\0\1"))


def _rejoined(packets: Sequence[Packet], stream: StreamContext) -> Iterator[tuple[Packet | None, Packet]]:
    """Each packet with the message before it. A byte stream that was cut into messages anywhere is joined again."""
    begin, stamps_move = 0, len({packet.stamp for packet in packets} - {None}) > 1
    while begin < len(packets):
        first, stop = packets[begin], begin + 1
        while (
            stop < len(packets)
            and _same_picture(packets[stop - 1], packets[stop], stamps_move)
            and _is_start_of_stream(first)
        ):
            if _has_start_code(packets[stop]) or packets[stop].data is None or is_still(packets[stop]):
                break
            stop += 1
        if stop > begin + 1:
            parts = packets[begin:stop]
            # A gap just after the last part may have taken the end of the picture.
            lost = any(stream.lost_between(*pair) for pair in pairwise(packets[begin : stop + 1]))
            repeated = any(_repeats(*pair) for pair in pairwise(parts))
            data = b"".join(part.data or b"" for part in parts)
            first = replace(first, data=None if lost or repeated else memoryview(data))
        yield packets[begin - 1] if begin else None, first
        begin = stop


def _is_start_of_stream(packet: Packet) -> bool:
    # A length of 256 to 511 also looks like a start code.
    return _has_start_code(packet) and not is_still(packet) and not is_length_prefixed(bytes(packet.data or b""))


def assemble_stills(packets: Sequence[Packet], decoders: Sequence[str | None]) -> list[Picture]:
    """With their entries. No still depends on another, so there is nothing to check between them."""
    pictures = [
        _cut_rows(packet) if carried_format(packet.format) == LOST else still_picture(packet, decoder or "")
        for packet, decoder in zip(packets, decoders, strict=True)
    ]
    for index, picture in enumerate(pictures):
        picture.entry = -1 if picture.fault else index
    return pictures


def assemble(packets: Sequence[Packet], stream: StreamContext) -> list[Picture]:
    """`packets` are in decode order."""
    assembly = _Assembly(stream)
    for previous, packet in _rejoined(packets, stream):
        assembly.add(previous, packet)
    return assembly.pictures
