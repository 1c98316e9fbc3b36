"""Turns a shuffle into the size and number of a worker's blocks."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.sharding.shuffles import BlockShuffle, NoShuffle, Shuffle

_BLOCK_NS = 4 * SECOND
_BLOCK_BYTES = 4 << 20
_IN_ORDER_BLOCKS = 4
"""With one block open, it can be as long as this many."""
_FEWEST_BLOCKS = 512
_BUDGET_BYTES = 400 << 20
"""A worker then stays within 1 GiB. It decides the order, so it must not follow the machine's memory."""
_FEWEST_OPEN, _MOST_OPEN = 8, 64
_INITIAL_BLOCKS = 32
_INITIAL_BYTES = 128 << 20
_SAMPLES_AHEAD = 16


@dataclass(frozen=True)
class SampleProfile:
    """Of the first recording: the time between samples, a sample's bytes in chunks, and a GOP, or 0 with no video."""

    interval_ns: int = SECOND
    chunk_bytes: float = 0
    gop_ns: int = 0


@dataclass(frozen=True)
class BlockLayout:
    """A checkpoint stores it, so that a resumed epoch does not depend on the defaults of a release."""

    kind: str
    block_size: int
    open_blocks: int
    initial_blocks: int


def choose_layout(
    shuffle: Shuffle, count: int, profile: SampleProfile, decoder_bytes: Callable[[], int]
) -> BlockLayout:
    """For `count` samples. `decoder_bytes` gives the memory of one open block's decoders, where that matters."""
    gop = max(round(profile.gop_ns / profile.interval_ns), 1)
    usual = max(min(round(_BLOCK_NS / profile.interval_ns), int(_BLOCK_BYTES / max(profile.chunk_bytes, 1))), 2 * gop)
    if isinstance(shuffle, NoShuffle) or not count:
        return BlockLayout("NoShuffle", _IN_ORDER_BLOCKS * usual, 1, 1)
    if not isinstance(shuffle, BlockShuffle):
        return BlockLayout("SampleShuffle", 1, _SAMPLES_AHEAD, _SAMPLES_AHEAD)

    most = min(usual, count // _FEWEST_BLOCKS, shuffle.buffer_size // _INITIAL_BLOCKS if shuffle.buffer_size else usual)
    size, decoders = shuffle.block_size or max(most // gop, 1) * gop, decoder_bytes() + 1
    min_blocks = -(-(shuffle.min_fill or 0) // size)
    if shuffle.buffer_size is None:
        # The next block of a queue is read while up to half of the open one is left.
        fitting = int(_BUDGET_BYTES / (1.5 * max(size, gop) * profile.chunk_bytes + decoders))
        open_blocks = max(min(fitting, _MOST_OPEN), _FEWEST_OPEN, min_blocks)
    else:
        open_blocks = max(shuffle.buffer_size // size, 1)
    # Starting decoders is what delays the first batch.
    initial = min_blocks or max(min(_INITIAL_BYTES // decoders, _INITIAL_BLOCKS), _FEWEST_OPEN)
    return BlockLayout("BlockShuffle", size, open_blocks, min(initial, open_blocks))
