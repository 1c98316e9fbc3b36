"""What H.264 and H.265 share: NAL units, in either framing, gathered into pictures."""

from __future__ import annotations

from abc import abstractmethod

from daft_mcap.video.bitstream.bits import Bits, Broken
from daft_mcap.video.bitstream.parser import Header, NeedsSetup, Parser, Unit

START = b"\0\0\0\1"
_SHORT_START = b"\0\0\1"
_LONGEST_SET = 4096
_SLICE_HEAD = len(START) + 64
"""No parser looks further into a slice."""


def rbsp(nal: bytes, skip: int, at_most: int = _LONGEST_SET) -> Bits:
    return Bits(unescape(nal[skip:at_most]))


def unescape(data: bytes) -> bytes:
    return data.replace(b"\0\0\3", b"\0\0")


def _length_prefixed(data: bytes) -> list[bytes] | None:
    nals, at = [], 0
    while at + 4 < len(data):
        end = at + 4 + int.from_bytes(data[at : at + 4])
        if end > len(data) or end == at + 4:
            return None
        nals.append(data[at + 4 : end])
        at = end
    return nals if nals and at == len(data) else None


def is_length_prefixed(data: bytes) -> bool:
    return not data.startswith(START) and _length_prefixed(data) is not None


def _configuration(data: bytes) -> list[bytes] | None:
    """The parameter sets of an `avcC` or `hvcC` record (ISO/IEC 14496-15), which some writers send as a message."""
    if not 8 < len(data) < _LONGEST_SET or data[0] != 1:
        return None
    nals = []

    def take(at: int, count: int) -> int:
        for _ in range(count):
            end = at + 2 + int.from_bytes(data[at : at + 2])
            if end > len(data) or end == at + 2:
                raise Broken
            nals.append(data[at + 2 : end])
            at = end
        return at

    try:
        if data[4] == 0xFF and data[5] >> 5 == 7:
            at = take(6, data[5] & 31)
            take(at + 1, data[at])
        else:
            at = 23
            for _ in range(data[22]):
                at = take(at + 3, int.from_bytes(data[at + 1 : at + 3]))
    except (Broken, IndexError):
        return None
    return nals or None


def is_one_unit(data: bytes) -> bool:
    """As most packets are. Its head then says all that a parser needs, so the rest is not copied."""
    return data.startswith(START) and len(data) > len(START) and data.rfind(_SHORT_START, len(START)) < 0


def split(data: bytes) -> tuple[list[bytes], bool]:
    """The NAL units, and whether start codes parted them.

    Lengths are tried first, since a length of 256 to 511 looks like a start code.
    """
    if not data.startswith(START) and (nals := _length_prefixed(data) or _configuration(data)):
        return nals, False
    head, *nals = data.split(_SHORT_START)
    if head.strip(b"\0") or not nals or not all(nals):
        raise Broken("its NAL units have neither start codes nor sound lengths")
    return nals, True


class NalParser(Parser):
    def __init__(self) -> None:
        self.sets: dict[tuple[int, int], bytes] = {}
        """By NAL type and id."""
        self._setup: bytes | None = None
        self._held: list[bytes] = []
        self._held_sets = False
        self._start_codes = True

    @abstractmethod
    def set_id(self, nal: bytes) -> tuple[int, int] | None:
        """The type and id of a parameter set; None for any other unit."""

    @abstractmethod
    def is_slice(self, nal: bytes) -> bool:
        """Raises `Broken` for a unit that this codec does not have."""

    @abstractmethod
    def slice(self, nal: bytes, before: list[bytes]) -> Header | None:
        """None where it continues the last picture. `before` are the units since the last slice."""

    @property
    def setup(self) -> bytes:
        if self._setup is None:
            self._setup = b"".join(START + self.sets[key] for key in sorted(self.sets))
        return self._setup

    def need(self, kind: int, number: int) -> bytes:
        try:
            return self.sets[kind, number]
        except KeyError:
            raise NeedsSetup from None

    def learn(self, data: bytes) -> None:
        for nal in reversed(split(data)[0]):
            if key := self.set_id(nal):
                self.sets.setdefault(key, nal.rstrip(b"\0"))
                self._setup = None

    def parse(self, data: bytes) -> list[Unit]:
        if not (self._held or self._held_sets) and is_one_unit(data) and self.is_slice(head := data[4:_SLICE_HEAD]):
            header = self.slice(head, [])
            self._start_codes |= bool(header and header.key)
            return [(header, data)]
        nals, start_codes = split(data)
        if start_codes and not self._start_codes and not data.startswith(START):
            raise Broken("the lengths of its NAL units do not add up")
        slices = [self.is_slice(nal) for nal in nals]
        held, self._held = self._held, []
        whole = start_codes and not held
        pictures: list[tuple[Header | None, list[bytes]]] = []
        for nal, is_slice in zip(nals, slices, strict=True):
            if is_slice:
                header = self.slice(nal, held)
                if header or not pictures:
                    pictures.append((header, []))
                if header:
                    # A picture that brings a parameter set cannot be skipped.
                    header.reference |= self._held_sets
                    self._start_codes = start_codes if header.key else self._start_codes
                pictures[-1][1].extend([*held, nal])
                held, self._held_sets = [], False
            else:
                held.append(nal)
                if key := self.set_id(nal):
                    self.sets[key], self._setup, self._held_sets = nal.rstrip(b"\0"), None, True
        self._held = held[-64:] if self._held_sets or not pictures else []
        if whole and len(pictures) == 1 and not self._held:
            return [(pictures[0][0], data)]
        return [(header, START + START.join(units)) for header, units in pictures]


def add_slice(header: Header | None, address: int) -> None:
    if header is None or address <= header.slices[-1]:
        raise Broken("a slice is repeated, or the first slice of its picture is missing")
    header.slices.append(address)
