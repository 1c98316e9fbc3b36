"""Which samples one worker reads in an epoch, and in what order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from daft_mcap.torch.sharding.blocks import ClippedBlocks, EvenBlocks, KeyframeBlocks
from daft_mcap.torch.sharding.interleave import Interleave, split_into_queues
from daft_mcap.torch.sharding.order import BlockOrder, Order, SampleOrder
from daft_mcap.torch.sharding.partition import Shard, WorkerRank, leftover_shard
from daft_mcap.torch.sharding.progress import OWN, REPEATS, Progress

_LONGEST_GOP = 1024
_SEGMENTS_PER_WORKER = 32
_SEGMENT_BLOCKS = 4, 32


class PlannedBlock(NamedTuple):
    first: int
    stop: int
    skip: int
    """The samples that it gave before the epoch was resumed."""
    queue_offset: int
    """Of the block after it."""


@dataclass(frozen=True)
class EpochPlan:
    order: Order
    interleave: Interleave
    to_keyframes: bool = False
    """Whether a block's ends are still to be moved back to keyframes, once it is opened."""
    fixed_bounds: np.ndarray | None = None
    """Ascending samples that no end may move off or across."""

    def blocks(self, queue: int, offset: int, skip: int) -> Iterator[PlannedBlock]:
        """Those of a queue, from an offset in it."""
        for first, stop in _blocks(self.order, self.interleave.queues[queue][offset:]):
            offset += stop - first
            yield PlannedBlock(first, stop, skip, offset)
            skip = 0


def plan_epoch(episodes: np.ndarray, keyframes: np.ndarray | None, progress: Progress) -> EpochPlan:
    """`episodes` has each one's first sample, and then the total. Only a manifest knows the `keyframes` ahead."""
    worker, epoch, quota, count = progress.worker, progress.epoch, progress.quota, int(episodes[-1])
    if progress.stage >= REPEATS:
        # From all of the data, since a worker's own shard may hold no whole sample.
        seed = progress.seed + (progress.stage * worker.world_size + worker.rank) * worker.num_workers + worker.id
        return plan_epoch(episodes, keyframes, replace(progress, seed=seed, worker=WorkerRank(), quota=None, stage=OWN))

    by_block = progress.layout.kind != "SampleShuffle"
    if keyframes is not None:
        order = _order(episodes, keyframes, progress)
        return EpochPlan(order, _on_manifest(order, count, progress))
    if quota is None:
        shard = Shard.first(count).part(worker.rank, worker.world_size).part(worker.id, worker.num_workers)
    else:
        shard = quota.shard(count, worker, epoch) if progress.stage == OWN else leftover_shard(count, worker, epoch)
        if by_block:
            return _in_segments(episodes, shard, progress)
    order = _order(episodes, None, progress)
    return EpochPlan(order, _interleave(order, shard, progress, worker), by_block)


def _order(episodes: np.ndarray, keyframes: np.ndarray | None, progress: Progress) -> Order:
    size, key = progress.layout.block_size, _block_key(progress)
    if progress.layout.kind == "SampleShuffle":
        return SampleOrder(int(episodes[-1]), (progress.seed, progress.epoch))
    if keyframes is None:
        return BlockOrder(EvenBlocks(episodes, size), key)
    return BlockOrder(KeyframeBlocks(episodes, size, keyframes, _LONGEST_GOP), key)


def _block_key(progress: Progress) -> tuple[int, int] | None:
    return (progress.seed, progress.epoch) if progress.layout.kind == "BlockShuffle" else None


def _interleave(order: Order, shard: Shard, progress: Progress, worker: WorkerRank) -> Interleave:
    layout, key = progress.layout, (progress.seed, progress.epoch, worker.rank, worker.id)
    return Interleave(split_into_queues(shard, order, layout.open_blocks), layout.initial_blocks, key)


def _on_manifest(order: Order, count: int, progress: Progress) -> Interleave:
    """Ranks step together, so what one worker has consumed tells what the same worker of every rank has left."""

    def interleave(worker: WorkerRank, left: Shard | None) -> Interleave:
        if left is not None:
            shard = left.of_rank(worker, progress.epoch)
        elif progress.quota is not None:
            shard = progress.quota.shard(count, worker, progress.epoch)
        else:
            shard = Shard.first(count).of_rank(worker, progress.epoch).part(worker.id, worker.num_workers)
        return _interleave(order, shard, progress, worker)

    left = None
    for size, consumed in progress.earlier:
        ranks = [interleave(replace(progress.worker, rank=rank, world_size=size), left) for rank in range(size)]
        left = Shard.join(
            [queue[taken:] for one in ranks for queue, taken in zip(one.queues, one.after(consumed)[2], strict=True)]
        )
    return interleave(progress.worker, left)


def _in_segments(episodes: np.ndarray, shard: Shard, progress: Progress) -> EpochPlan:
    """Moving its ends to keyframes changes a block's size. So a quota is met by segments of blocks, whose ends stay."""
    size, worker, key = progress.layout.block_size, progress.worker, _block_key(progress)
    blocks = int(episodes[-1]) // (size * worker.world_size * worker.num_workers * _SEGMENTS_PER_WORKER)
    fixed = _run_bounds(BlockOrder(EvenBlocks(episodes, size * int(np.clip(blocks, *_SEGMENT_BLOCKS))), key), shard)
    order = BlockOrder(ClippedBlocks(EvenBlocks(episodes, size), fixed), key and (*key, worker.rank, worker.id))
    return EpochPlan(order, _interleave(order, Shard.first(len(shard)), progress, worker), True, fixed)


def _blocks(order: Order, shard: Shard) -> Iterator[tuple[int, int]]:
    """The first sample and the end of each block at these positions, or of the part of it that is."""
    for position, stop in shard.spans.tolist():
        while position < stop:
            first, size = order.block(position)
            size = min(size, stop - position)
            yield first, first + size
            position += size


def _run_bounds(order: BlockOrder, shard: Shard) -> np.ndarray:
    """Where the runs of consecutive samples at these positions begin and end, in turn."""
    runs = [order.runs(start, stop).ravel() for start, stop in shard.spans.tolist() if start < stop]
    ends, counts = np.unique(np.concatenate([np.empty(0, np.int64), *runs]), return_counts=True)
    return ends[counts == 1]
