"""H.264 parameter sets (ITU-T H.264, section 7.3.2)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from daft_mcap.video.bitstream.bits import Bits, Broken
from daft_mcap.video.bitstream.nal import rbsp

_BASELINE = 66
_WITH_CHROMA_FORMAT = {44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244}


@dataclass(frozen=True, slots=True)
class H264Sps:
    id: int
    size: tuple[int, int]
    separate_planes: bool
    frame_num_bits: int
    order_type: int
    order_bits: int
    always_zero_delta: bool
    non_reference_offset: int
    order_cycle: tuple[int, ...]
    references: int
    frames_only: bool
    reorders: bool


@lru_cache(maxsize=256)
def parse_sps(nal: bytes) -> H264Sps:
    bits = rbsp(nal, 1)
    profile = bits.u(24) >> 16
    number, chroma, separate_planes = bits.ue(31), 1, False
    if profile in _WITH_CHROMA_FORMAT:
        chroma = bits.ue(3)
        separate_planes = chroma == 3 and bool(bits.u(1))
        bits.ue(6), bits.ue(6), bits.u(1)
        if bits.u(1):
            for index in range(12 if chroma == 3 else 8):
                if bits.u(1):
                    _skip_scaling_list(bits, 16 if index < 6 else 64)
    frame_num_bits, order_type = bits.ue(12) + 4, bits.ue(2)
    order_bits = bits.ue(12) + 4 if order_type == 0 else 0
    always_zero, non_reference_offset, cycle = False, 0, []
    if order_type == 1:
        always_zero, non_reference_offset, _ = bool(bits.u(1)), bits.se(), bits.se()
        cycle = [bits.se() for _ in range(bits.ue(255))]
    references, _ = bits.ue(16), bits.u(1)
    width, height, frames_only = 16 * (bits.ue() + 1), 16 * (bits.ue() + 1), bits.u(1)
    height *= 2 - frames_only
    bits.u(2 - frames_only)
    if bits.u(1):
        width -= (bits.ue() + bits.ue()) * (2 if chroma in (1, 2) else 1)
        height -= (bits.ue() + bits.ue()) * (2 if chroma == 1 else 1) * (2 - frames_only)
    if width <= 0 or height <= 0:
        raise Broken("its picture has no size")
    reorders = order_type != 2 and profile != _BASELINE and _reorder_depth(bits) != 0
    return H264Sps(
        number,
        (height, width),
        separate_planes,
        frame_num_bits,
        order_type,
        order_bits,
        always_zero,
        non_reference_offset,
        tuple(cycle),
        references,
        bool(frames_only),
        reorders,
    )


def _skip_scaling_list(bits: Bits, length: int) -> None:
    scale = 8
    for _ in range(length):
        if not (scale := (scale + bits.se()) % 256):
            return


def _reorder_depth(bits: Bits) -> int | None:
    """`max_num_reorder_frames`, at the end of the VUI (section E.1.1), which encoders may omit or cut short."""
    try:
        if not bits.u(1):
            return None
        if bits.u(1) and bits.u(8) == 255:
            bits.u(32)
        if bits.u(1):
            bits.u(1)
        if bits.u(1) and bits.u(5) & 1:
            bits.u(24)
        if bits.u(1):
            bits.ue(), bits.ue()
        if bits.u(1):
            bits.u(65)
        has_hrd = False
        for _ in range(2):
            if bits.u(1):
                has_hrd, buffers, _ = True, bits.ue(31) + 1, bits.u(8)
                for _ in range(buffers):
                    bits.ue(), bits.ue(), bits.u(1)
                bits.u(20)
        bits.u(1 + has_hrd)
        if not bits.u(1):
            return None
        bits.u(1), bits.ue(), bits.ue(), bits.ue(), bits.ue()
        return bits.ue()
    except Broken:
        return None


@lru_cache(maxsize=256)
def parse_pps(nal: bytes) -> tuple[int, int]:
    """Its own id, and its sequence parameter set's."""
    bits = rbsp(nal, 1, 16)
    return bits.ue(255), bits.ue(31)
