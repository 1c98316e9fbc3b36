"""H.265 pictures, checked against the references that each one names (ITU-T H.265, 7.3.6 and 8.3)."""

from __future__ import annotations

from daft_mcap.video.bitstream.bits import Bits, Broken, unwrap
from daft_mcap.video.bitstream.h265_sets import H265Sps, parse_pps, parse_references, parse_sps
from daft_mcap.video.bitstream.nal import NalParser, add_slice, rbsp, split
from daft_mcap.video.bitstream.parser import Header, Key

_LEADING = range(6, 10)
_RANDOM_ACCESS = range(16, 22)
_IDR, _CRA = (19, 20), 21
_VPS, _SPS, _PPS = 32, 33, 34


def _kind(nal: bytes) -> int:
    if len(nal) < 2 or nal[0] & 0x81 or not nal[1] & 7:
        raise Broken("it holds a NAL unit that is not H.265")
    # Units of the layers above the base one are passed over, as the decoder does.
    return 63 if nal[1] >> 3 else nal[0] >> 1


class H265(NalParser):
    name = "H.265"
    decoder = "hevc"

    def __init__(self) -> None:
        super().__init__()
        self._last: Header | None = None
        self._coded_order = self._base_order = 0
        self._kept: set[int] = set()

    @staticmethod
    def recognise(data: bytes) -> Key | None:
        try:
            # Only a picture's first slice begins with a set bit.
            nals = [nal for nal in split(data)[0] if (_kind(nal) >= _VPS or nal[2:3] >= b"\x80") and nal[1] == 1]
            kinds = set(map(_kind, nals))
        except Broken:
            return None
        if not kinds.isdisjoint(_RANDOM_ACCESS):
            return Key.OPEN if kinds.isdisjoint(_IDR) else Key.CLOSED
        return None if kinds.isdisjoint((_VPS, _SPS, _PPS)) else Key.NO

    @property
    def is_set_up(self) -> bool:
        return {kind for kind, _ in self.sets} == {_VPS, _SPS, _PPS}

    def set_id(self, nal: bytes) -> tuple[int, int] | None:
        kind = _kind(nal)
        if kind == _VPS:
            return kind, rbsp(nal, 2, 3).u(4)
        if kind == _SPS:
            return kind, parse_sps(nal.rstrip(b"\0")).id
        return (kind, parse_pps(nal.rstrip(b"\0")).id) if kind == _PPS else None

    def is_slice(self, nal: bytes) -> bool:
        return (kind := _kind(nal)) < 10 or kind in _RANDOM_ACCESS

    def slice(self, nal: bytes, before: list[bytes]) -> Header | None:
        bits, kind, layer = rbsp(nal, 2, 64), nal[0] >> 1, (nal[1] & 7) - 1
        first = bits.u(1)
        bits.u(kind in _RANDOM_ACCESS)
        pps = parse_pps(self.need(_PPS, bits.ue(63)))
        sps = parse_sps(self.need(_SPS, pps.sps_id))
        dependent, address = (0, 0) if first else (bits.u(pps.dependent_slices), bits.u(sps.address_bits))
        if dependent:
            add_slice(self._last, address)
            return None
        bits.u(pps.extra_bits), bits.ue(2)
        shown = not pps.output_flag or bool(bits.u(1))
        bits.u(2 * sps.separate_planes)
        coded = 0 if kind in _IDR else bits.u(sps.order_bits)
        if not first:
            add_slice(self._last if coded == self._coded_order else None, address)
            return None

        wrap = 1 << sps.order_bits
        order = 0 if kind in _IDR else unwrap(coded, self._base_order, wrap)
        named, used = (set(), set()) if kind in _IDR else self._references(bits, sps, order)
        if kind in _RANDOM_ACCESS:
            key, follows = Key.CLOSED if kind in _IDR else Key.OPEN, kind == _CRA and named <= self._kept
            self._kept = named | {order}
        else:
            key, follows = Key.NO, used <= self._kept and order not in self._kept
            self._kept = named & self._kept | {order}
        unreferenced = kind < 16 and kind % 2 == 0
        if not layer and not unreferenced and kind not in _LEADING:
            self._base_order = order
        reference = not unreferenced or layer < sps.top_layer
        self._coded_order = coded
        self._last = Header(
            key, sps.size, follows, reference, shown, order if sps.reorders else None, coded, wrap, 0, [0]
        )
        return self._last

    def _references(self, bits: Bits, sps: H265Sps, order: int) -> tuple[set[int], set[int]]:
        """The order counts of the pictures to keep, and of those among them that this picture uses."""
        sets = sps.reference_sets
        try:
            near = sets[bits.u((len(sets) - 1).bit_length())] if bits.u(1) else parse_references(bits, sets, True)
            entries = [(order + distance, used) for distance, used in near]
            if sps.long_term is not None:
                listed = bits.ue(32) if sps.long_term else 0
                for index in range(listed + bits.ue(32)):
                    if index < listed:
                        coded, used = sps.long_term[bits.u((len(sps.long_term) - 1).bit_length())]
                    else:
                        coded, used = bits.u(sps.order_bits), bits.u(1)
                    if bits.u(1):
                        bits.ue()
                    matches = [kept for kept in self._kept if (kept - coded) % (1 << sps.order_bits) == 0]
                    entries += [(kept, used) for kept in matches or [coded]]
        except IndexError:
            raise Broken("a slice names a set of references that does not exist") from None
        return {kept for kept, _ in entries}, {kept for kept, used in entries if used}
