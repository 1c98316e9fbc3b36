"""H.264 pictures, checked by `frame_num` and ordered by picture order count (ITU-T H.264, 7.3.3 and 8.2.1)."""

from __future__ import annotations

from daft_mcap.video.bitstream.bits import Bits, Broken, unwrap
from daft_mcap.video.bitstream.h264_sets import H264Sps, parse_pps, parse_sps
from daft_mcap.video.bitstream.nal import NalParser, add_slice, rbsp, split, unescape
from daft_mcap.video.bitstream.parser import Header, Key

_SLICE, _IDR, _SEI, _SPS, _PPS = 1, 5, 6, 7, 8
_RECOVERY_POINT = 6
_I_SLICE = 2
_UNREFERENCED = {_SEI, 9, 10, 11, 12}
_OTHER = {_SPS, _PPS, 13, 14, 15, 19, 20, 21, *range(24, 32)}


def _recovery_frames(nals: list[bytes]) -> int | None:
    """From a recovery point message (section D.1.8) that promises an exact match."""
    for nal in nals:
        if nal[0] == _SEI:
            data, at = unescape(nal[1:]), 0
            while at + 2 < len(data):
                numbers = [0, 0]
                for index in range(2):
                    while at < len(data) - 1 and data[at] == 255:
                        numbers[index], at = numbers[index] + 255, at + 1
                    numbers[index], at = numbers[index] + sum(data[at : at + 1]), at + 1
                if numbers[0] == _RECOVERY_POINT:
                    bits = Bits(data[at : at + 6])
                    frames, is_exact = bits.ue(), bits.u(1)
                    return frames if is_exact else None
                at += numbers[1]
    return None


def _is_slice(nal: bytes) -> bool:
    kind, referenced = nal[0] & 31, nal[0] >> 5
    if referenced > 3 or not (kind in (_SLICE, _IDR) or kind in _OTHER or (kind in _UNREFERENCED and not referenced)):
        raise Broken("it holds a NAL unit that is not H.264")
    return kind in (_SLICE, _IDR)


class H264(NalParser):
    name = "H.264"
    decoder = "h264"
    order_step = 2

    def __init__(self) -> None:
        super().__init__()
        self._last: Header | None = None
        self._identity: tuple[int, ...] = ()
        self._open_field: int | None = None
        self._reference_number = -1
        self._reference_order = self._frames = 0

    @staticmethod
    def recognise(data: bytes) -> Key | None:
        try:
            nals = split(data)[0]
            has_slices = any([_is_slice(nal) for nal in nals])  # noqa: C419
            # Only a picture's first slice begins with a set bit.
            if any(nal[0] & 31 == _IDR and nal[1:2] >= b"\x80" for nal in nals):
                return Key.CLOSED
            if has_slices and (frames := _recovery_frames(nals)) is not None:
                return Key.GRADUAL if frames else Key.OPEN
        except Broken:
            return None
        # An H.265 IDR slice also begins with 0x28, but then comes 0x01, which no picture parameter set has.
        return Key.NO if any(nal[0] & 31 in (_SPS, _PPS) and nal[1:2] != b"\1" for nal in nals) else None

    @property
    def is_set_up(self) -> bool:
        return {kind for kind, _ in self.sets} == {_SPS, _PPS}

    def set_id(self, nal: bytes) -> tuple[int, int] | None:
        kind = nal[0] & 31
        if kind == _SPS:
            return kind, parse_sps(nal.rstrip(b"\0")).id
        return (kind, parse_pps(nal.rstrip(b"\0"))[0]) if kind == _PPS else None

    def is_slice(self, nal: bytes) -> bool:
        return _is_slice(nal)

    def slice(self, nal: bytes, before: list[bytes]) -> Header | None:
        bits, idr, reference = rbsp(nal, 1, 24), nal[0] & 31 == _IDR, nal[0] >= 32
        address, slice_type = bits.ue(), bits.ue(9)
        sps = parse_sps(self.need(_SPS, parse_pps(self.need(_PPS, bits.ue(255)))[1]))
        if sps.separate_planes and bits.u(2):
            return None
        number = bits.u(sps.frame_num_bits)
        is_field = not sps.frames_only and bits.u(1)
        if is_field:
            bits.u(1)
        idr_id = bits.ue() if idr else -1
        coded_order = bits.u(sps.order_bits) if sps.order_type != 1 else 0 if sps.always_zero_delta else bits.se()

        identity = number, coded_order, idr_id, reference
        if address:
            add_slice(self._last if identity == self._identity else None, address)
            return None
        repeated, self._identity = identity == self._identity, identity
        if is_field and self._open_field == number and self._last:
            self._open_field, self._last.slices = None, [0]
            return None
        unpaired, self._open_field = self._open_field is not None, number if is_field else None

        wrap = 1 << sps.frame_num_bits
        follows = self._reference_number >= 0 and number == (self._reference_number + 1) % wrap
        order = self._order(sps, idr, reference, number, coded_order)
        self._reference_number = number if reference else (number - 1) % wrap
        key, recovery = Key.CLOSED if idr else Key.NO, 0
        if before and not idr:
            if (frames := _recovery_frames(before)) is not None:
                key, recovery = Key.GRADUAL if frames else Key.OPEN, frames
            elif slice_type == 5 + _I_SLICE and reference and sps.references == 1 and not sps.reorders:
                # With one reference picture, nothing can look past an all-intra one.
                key = Key.OPEN if any(unit[0] & 31 == _SPS for unit in before) else Key.NO
        follows = follows and not repeated and not unpaired
        shown_at = order if sps.reorders else None
        self._last = Header(key, sps.size, follows, reference, True, shown_at, number, wrap, recovery, [0])
        return self._last

    def _order(self, sps: H264Sps, idr: bool, reference: bool, number: int, coded: int) -> int:
        if sps.order_type == 0:
            order = unwrap(coded, 0 if idr else self._reference_order, 1 << sps.order_bits)
            self._reference_order = order if reference else self._reference_order
            return order
        if not sps.order_cycle:
            return coded
        self._frames = 0 if idr else self._frames + (number - self._frames) % (1 << sps.frame_num_bits)
        cycles, rest = divmod(max(self._frames - (not reference), 0), len(sps.order_cycle))
        expected = cycles * sum(sps.order_cycle) + sum(sps.order_cycle[:rest])
        return expected + coded + (0 if reference else sps.non_reference_offset)
