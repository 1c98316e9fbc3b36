"""AV1 temporal units, checked by the order hints of their shown frames (AV1 specification, sections 5.3 to 5.9)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from daft_mcap.video.bitstream.bits import Bits, Broken
from daft_mcap.video.bitstream.parser import Header, Key, NeedsSetup, Parser, Unit

_SEQUENCE, _FRAME_HEADER, _TILES, _FRAME = 1, 3, 4, 6
_KNOWN = {*range(1, 9), 15}
_KEY, _INTRA_ONLY, _SWITCH = 0, 2, 3
_PER_FRAME = 2
_ALL_SLOTS = 0xFF


def _obus(data: bytes) -> list[tuple[int, bytes, bytes]]:
    """Each unit's type, the start of its payload, and, for a sequence header, all of it."""
    units, at = [], 0
    while at < len(data):
        begin, first = at, data[at]
        kind, at = first >> 3, at + 1 + (first >> 2 & 1)
        size = 0
        for shift, byte in enumerate(data[at : at + 8]):
            size, at = size | (byte & 127) << 7 * shift, at + 1
            if byte < 128:
                break
        # In the low-overhead format (section 5.2), every unit states its size.
        if kind not in _KNOWN or first & 3 != 2 or at + size > len(data):
            raise Broken("the sizes of its OBUs do not add up")
        whole = data[begin : at + size] if kind == _SEQUENCE else b""
        units.append((kind, data[at : at + min(size, 512 if whole else 16)], whole))
        at += size
    return units


@dataclass(frozen=True, slots=True)
class _Sequence:
    size: tuple[int, int]
    stills: bool
    id_bits: int = 0
    hint_bits: int = 0
    """0 where there are no hints, or a decoder model hides them behind fields of its own."""
    screen_tools: int = _PER_FRAME
    integer_motion: int = _PER_FRAME


@lru_cache(maxsize=256)
def _parse_sequence(payload: bytes) -> _Sequence:
    bits = Bits(payload)
    stills, model, delay_bits = bits.u(5) & 1, 0, 0
    if stills:
        bits.u(5)
    else:
        if bits.u(1):
            if bits.u(65) & 1:
                bits.ue()
            if model := bits.u(1):
                delay_bits = bits.u(5) + 1
                bits.u(42)
        display_delay = bits.u(1)
        for _ in range(bits.u(5) + 1):
            bits.u(bits.u(17) & 31 > 7)
            if model and bits.u(1):
                bits.u(2 * delay_bits + 1)
            if display_delay and bits.u(1):
                bits.u(4)
    width_bits, height_bits = bits.u(4) + 1, bits.u(4) + 1
    width, height = bits.u(width_bits) + 1, bits.u(height_bits) + 1
    if stills:
        return _Sequence((height, width), True)
    id_bits = bits.u(4) + bits.u(3) + 3 if bits.u(1) else 0
    has_hints = bits.u(8) & 1
    bits.u(2 * has_hints)
    screen_tools = _PER_FRAME if bits.u(1) else bits.u(1)
    integer_motion = bits.u(1) if screen_tools and not bits.u(1) else _PER_FRAME
    hint_bits = bits.u(3) + 1 if has_hints and not model else 0
    return _Sequence((height, width), False, id_bits, hint_bits, screen_tools, integer_motion)


def _is_shown_key(payload: bytes) -> bool:
    return payload[:1] != b"" and payload[0] >> 4 == 1


class Av1(Parser):
    name = "AV1"
    decoder = "libdav1d"

    def __init__(self) -> None:
        self._sequence: _Sequence | None = None
        self._setup = self._held = b""
        self._slots = [(0, False)] * 8
        self._last_hint = 0
        self._hints_move = False

    @staticmethod
    def recognise(data: bytes) -> Key | None:
        try:
            units = _obus(data)
            sequences = [_parse_sequence(payload) for kind, payload, _ in units if kind == _SEQUENCE]
        except Broken:
            return None
        frames = [payload for kind, payload, _ in units if kind in (_FRAME_HEADER, _FRAME)]
        # Without a sequence header, only a temporal delimiter tells AV1 from chance.
        if (
            frames
            and (sequences or data[:2] == b"\x12\0")
            and (_is_shown_key(frames[0]) or any(s.stills for s in sequences))
        ):
            return Key.CLOSED
        return Key.NO if sequences else None

    @property
    def setup(self) -> bytes:
        return self._setup

    @property
    def is_set_up(self) -> bool:
        return self._sequence is not None

    def learn(self, data: bytes) -> None:
        for kind, payload, whole in _obus(data):
            if kind == _SEQUENCE and self._sequence is None:
                self._sequence, self._setup = _parse_sequence(payload), whole

    def parse(self, data: bytes) -> list[Unit]:
        header, has_tiles = None, False
        for kind, payload, whole in _obus(data):
            has_tiles |= kind == _TILES
            if kind == _SEQUENCE:
                self._sequence, self._setup = _parse_sequence(payload), whole
            elif kind in (_FRAME_HEADER, _FRAME):
                if (sequence := self._sequence) is None:
                    raise NeedsSetup
                key = sequence.stills or _is_shown_key(payload)
                header = header or Header(Key.CLOSED if key else Key.NO, sequence.size, shown=False)
                if (hint := self._shown_hint(sequence, Bits(payload))) is not None:
                    step = (hint - self._last_hint) % (1 << sequence.hint_bits)
                    # Some encoders leave every hint at zero, and layers of one time share theirs. But a frame
                    # that is shown again from its slot stands where a lost one should have been.
                    may_repeat = header.shown or not (self._hints_move or (payload[0] >> 7 and sequence.hint_bits))
                    header.follows &= step == 1 or (step == 0 and may_repeat)
                    self._last_hint, self._hints_move = hint, not key and (self._hints_move or step != 0)
                    header.shown, header.counter = True, hint
                    header.wrap = 1 << sequence.hint_bits if self._hints_move else 0
        if header is None and not has_tiles:
            self._held = data
            return []
        held, self._held = self._held, b""
        return [(header, held + data)]

    def _shown_hint(self, sequence: _Sequence, bits: Bits) -> int | None:
        """Also notes which frame each reference slot now holds."""
        if sequence.stills:
            return 0
        if bits.u(1):
            hint, is_key = self._slots[bits.u(3)]
            self._slots = [(hint, False)] * 8 if is_key else self._slots
            return hint
        kind, shown = bits.u(2), bits.u(1)
        if not sequence.hint_bits:
            return 0 if shown else None
        bits.u(not shown)
        resets = kind == _SWITCH or (kind == _KEY and shown)
        resilient, _ = resets or bits.u(1), bits.u(1)
        screen_tools = bits.u(1) if sequence.screen_tools == _PER_FRAME else sequence.screen_tools
        bits.u((screen_tools and sequence.integer_motion == _PER_FRAME) + sequence.id_bits + (kind != _SWITCH))
        hint = bits.u(sequence.hint_bits)
        bits.u(0 if resilient or kind in (_KEY, _INTRA_ONLY) else 3)
        refreshed = _ALL_SLOTS if resets else bits.u(8)
        self._slots = [(hint, kind == _KEY) if refreshed >> n & 1 else old for n, old in enumerate(self._slots)]
        return hint if shown else None
