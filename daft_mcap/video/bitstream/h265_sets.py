"""H.265 parameter sets (ITU-T H.265, sections 7.3.2 and 7.3.7)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from daft_mcap.video.bitstream.bits import Bits, Broken
from daft_mcap.video.bitstream.nal import rbsp

References = Sequence[tuple[int, int]]
"""Each kept picture's distance in order count, and whether this picture uses it. Earlier ones first, nearest first."""


@dataclass(frozen=True, slots=True)
class H265Sps:
    id: int
    size: tuple[int, int]
    top_layer: int
    separate_planes: bool
    order_bits: int
    address_bits: int
    reorders: bool
    reference_sets: tuple[References, ...]
    long_term: References | None
    """The order counts that slices can name by index; None where there are no long-term references."""


@dataclass(frozen=True, slots=True)
class Pps:
    id: int
    sps_id: int
    dependent_slices: int
    output_flag: int
    extra_bits: int


@lru_cache(maxsize=256)
def parse_sps(nal: bytes) -> H265Sps:
    bits = rbsp(nal, 2)
    top_layer = bits.u(8) >> 1 & 7
    bits.u(96)
    present = [bits.u(2) for _ in range(8 if top_layer else 0)][:top_layer]
    bits.u(sum(88 * (flags >> 1) + 8 * (flags & 1) for flags in present))
    number, chroma = bits.ue(15), bits.ue(3)
    separate_planes = chroma == 3 and bool(bits.u(1))
    width, height = coded_width, coded_height = bits.ue(), bits.ue()
    if bits.u(1):
        width -= (bits.ue() + bits.ue()) * (2 if chroma in (1, 2) else 1)
        height -= (bits.ue() + bits.ue()) * (2 if chroma == 1 else 1)
    if width <= 0 or height <= 0:
        raise Broken("its picture has no size")
    bits.ue(8), bits.ue(8)
    order_bits, depth = bits.ue(12) + 4, 0
    for _ in range(top_layer + 1 if bits.u(1) else 1):
        _, depth, _ = bits.ue(), bits.ue(), bits.ue()
    block = 8 << bits.ue(3) + bits.ue(3)
    blocks = -(-coded_width // block) * -(-coded_height // block)
    bits.ue(), bits.ue(), bits.ue(), bits.ue()
    if bits.u(1) and bits.u(1):
        _skip_scaling_lists(bits)
    if bits.u(3) & 1:
        bits.u(8), bits.ue(), bits.ue(), bits.u(1)
    sets: list[References] = []
    for _ in range(bits.ue(64)):
        sets.append(parse_references(bits, sets, in_slice=False))
    long_term = [(bits.u(order_bits), bits.u(1)) for _ in range(bits.ue(32))] if bits.u(1) else None
    address_bits = (blocks - 1).bit_length()
    return H265Sps(
        number, (height, width), top_layer, separate_planes, order_bits, address_bits, depth > 0, tuple(sets), long_term
    )


def _skip_scaling_lists(bits: Bits) -> None:
    for size in range(4):
        for _ in range(2 if size == 3 else 6):
            for _ in range(min(64, 16 << 2 * size) + (size > 1) if bits.u(1) else 1):
                bits.ue()


def parse_references(bits: Bits, earlier: Sequence[References], in_slice: bool) -> References:
    kept = []
    if earlier and bits.u(1):
        base = earlier[-1 - (bits.ue(len(earlier) - 1) if in_slice else 0)]
        shift = (1 - 2 * bits.u(1)) * (bits.ue() + 1)
        for distance, _ in [*base, (0, 0)]:
            used = bits.u(1)
            if (used or bits.u(1)) and distance + shift:
                kept.append((distance + shift, used))
        return sorted(kept, key=lambda entry: (entry[0] > 0, abs(entry[0])))
    for sign, count in ((-1, bits.ue(16)), (1, bits.ue(16))):
        distance = 0
        for _ in range(count):
            distance += sign * (bits.ue() + 1)
            kept.append((distance, bits.u(1)))
    return kept


@lru_cache(maxsize=256)
def parse_pps(nal: bytes) -> Pps:
    bits = rbsp(nal, 2, 16)
    return Pps(bits.ue(63), bits.ue(15), bits.u(1), bits.u(1), bits.u(3))
