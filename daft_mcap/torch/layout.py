"""Turns a shuffle into the size and number of a worker's blocks."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from daft_mcap.samples.fields import offsets_ns
from daft_mcap.timeline.units import SECOND
from daft_mcap.torch.sharding.order import BlockOrder, Order, SampleOrder, block_bounds, moved_to_keyframes
from daft_mcap.torch.sharding.partition import Quota, Sharding
from daft_mcap.torch.shuffles import BlockShuffle, NoShuffle, Shuffle
from daft_mcap.torch.source import SampleReader

_BLOCK_NS = 4 * SECOND
_BLOCK_BYTES = 4 << 20
_IN_ORDER_BLOCKS = 4
"""With one block open, it can be as long as this many."""
_FEWEST_BLOCKS = 512
_BUDGET_BYTES = 400 << 20
"""With PyTorch and the batches on their way, a worker then stays within 1 GiB."""
_STRANDS = 8, 64
_HEAD_START = 32
_HEAD_START_BYTES = 128 << 20
_SAMPLES_AHEAD = 16
_LONGEST_GOP = 1024
# A decoder holds its reference pictures, the one at hand, and tables that grow with them.
_DECODER_BYTES, _DECODER_BYTES_PER_PIXEL = 1 << 20, 10
_UNKNOWN_PIXELS = 1280 * 720


@dataclass(frozen=True)
class BlockLayout:
    """A checkpoint stores it, so that a resumed epoch does not depend on the defaults of a release."""

    kind: str
    block_size: int
    strands: int
    head_start: int

    def deal(self, source: SampleReader, seed: int, epoch: int, quota: Quota | None = None) -> Sharding:
        order: Order
        if self.kind == "SampleShuffle":
            order = SampleOrder(len(source.index), (seed, epoch))
        else:
            order = BlockOrder.of(self._bounds(source), (seed, epoch) if self.kind == "BlockShuffle" else None)
        equal = source.starts is not None
        return Sharding(order, len(source.index), self.strands, self.head_start, equal, seed, epoch, quota)

    def finds_keyframes(self, source: SampleReader) -> bool:
        """Whether a block's ends are still to be moved when it is opened. A manifest knows the keyframes ahead."""
        return self.kind != "SampleShuffle" and source.starts is None

    def _bounds(self, source: SampleReader) -> np.ndarray:
        episodes = source.index.bounds
        bounds = block_bounds(episodes, self.block_size)
        return bounds if source.starts is None else moved_to_keyframes(bounds, episodes, source.starts, _LONGEST_GOP)


def layout_of(shuffle: Shuffle, source: SampleReader) -> BlockLayout:
    pace = source.pace
    gop = 1 if source.keyframes is None else max(round((pace.gop_ns or SECOND) / pace.sample_ns), 1)
    usual = max(min(round(_BLOCK_NS / pace.sample_ns), int(_BLOCK_BYTES / max(pace.sample_bytes, 1))), 2 * gop)
    if isinstance(shuffle, NoShuffle) or not len(source.index):
        return BlockLayout("NoShuffle", _IN_ORDER_BLOCKS * usual, 1, 1)
    if not isinstance(shuffle, BlockShuffle):
        return BlockLayout("SampleShuffle", 1, _SAMPLES_AHEAD, _SAMPLES_AHEAD)

    most = min(usual, len(source.index) // _FEWEST_BLOCKS, (shuffle.buffer_size or usual * _HEAD_START) // _HEAD_START)
    size = shuffle.block_size or max(most // gop, 1) * gop
    decoders = _decoder_bytes(source)
    if shuffle.buffer_size is None:
        # The next block of a strand is read while up to half of the open one is left.
        fitting = int(_BUDGET_BYTES / (1.5 * max(size, gop) * pace.sample_bytes + decoders))
        strands = max(min(fitting, _STRANDS[1]), _STRANDS[0], -(-(shuffle.min_fill or 0) // size))
    else:
        strands = max(shuffle.buffer_size // size, 1)
    # Starting decoders is what delays the first batch.
    quick = max(min(_HEAD_START_BYTES // decoders, _HEAD_START), _STRANDS[0])
    head_start = quick if shuffle.min_fill is None else -(-shuffle.min_fill // size)
    return BlockLayout("BlockShuffle", size, strands, min(head_start, strands))


def _decoder_bytes(source: SampleReader) -> int:
    """Of one open block, with the pictures that a window of history keeps."""
    recording, total = source.catalog.episodes[int(source.index.episodes(0))].recording, 1
    for name, video in source.cameras.items():
        height, width = video.camera(recording).frame_size(replace(video.framing, resize=None))
        size = video.framing.resize or (height, width)
        total += _DECODER_BYTES + _DECODER_BYTES_PER_PIXEL * (height * width or _UNKNOWN_PIXELS)
        total += (_pictures_kept(source, name) - 1) * video.frame_bytes(size)
    return total


def _pictures_kept(source: SampleReader, name: str) -> int:
    field, entries = source.cameras[name].field, math.prod(source.sampler.axes(name))
    offsets = offsets_ns(field) or [ticks * source.pace.sample_ns for ticks in field.offsets or [0]]
    return max(entries, (max(offsets) - min(offsets)) // source.pace.sample_ns + 1)
