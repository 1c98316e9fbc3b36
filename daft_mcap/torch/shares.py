"""Which samples one worker reads in an epoch, and in what order.

Checkpoints count draws, so within a version of their format nothing here may change.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from daft_mcap.torch.checkpoint import Progress
from daft_mcap.torch.sharding.order import BlockOrder, Order, block_bounds
from daft_mcap.torch.sharding.partition import Rounds, Share, WorkerRank
from daft_mcap.torch.source import SampleReader

OWN, SPARE, REPEATS = range(3)
"""The stages of a worker's epoch. It goes through the last as often as its quota takes."""

_SEGMENTS_PER_WORKER = 32
_SEGMENT_BLOCKS = 4, 32


@dataclass(frozen=True)
class EpochPlan:
    """`cuts` are the ascending samples at which the worker's stretches begin and end. No block moves across one."""

    order: Order
    rounds: Rounds
    cuts: np.ndarray | None = None


def plan_of(source: SampleReader, progress: Progress) -> EpochPlan:
    layout, seat, quota = progress.layout, progress.seat, progress.quota
    if progress.stage >= REPEATS:
        # From all of the data, since a worker's own share may hold no whole sample.
        seed = progress.seed + progress.stage * seat.ranks * seat.workers + seat.rank * seat.workers + seat.worker
        deal = layout.deal(source, seed, progress.epoch)
        return EpochPlan(deal.order, deal.rounds(WorkerRank(0, 1, 0, 1)))
    deal = layout.deal(source, progress.seed, progress.epoch, quota)
    if quota is None or source.starts is not None:
        return EpochPlan(deal.order, deal.rounds(seat, progress.earlier))
    share = deal.share(seat) if progress.stage == OWN else deal.spare(seat)
    if not layout.finds_keyframes(source):
        return EpochPlan(deal.order, deal.rounds_of(share, seat))

    # A block's ends move to keyframes only once it is opened, which changes its size. So workers get exact numbers of
    # samples as segments of several blocks, whose ends stay.
    key = (progress.seed, progress.epoch) if layout.kind == "BlockShuffle" else None
    blocks = deal.count // (layout.block_size * seat.ranks * seat.workers * _SEGMENTS_PER_WORKER)
    size = layout.block_size * int(np.clip(blocks, *_SEGMENT_BLOCKS))
    cuts = _sample_ends(BlockOrder.of(block_bounds(source.index.bounds, size), key), share)
    bounds = np.union1d(block_bounds(source.index.bounds, layout.block_size), cuts)
    own = np.searchsorted(cuts, bounds[:-1], "right") % 2 == 1
    order = BlockOrder(bounds[:-1][own], np.diff(bounds)[own], key and (*key, seat.rank, seat.worker))
    return EpochPlan(order, replace(deal, order=order).rounds_of(Share.first(len(share)), seat), cuts)


def _sample_ends(segments: Order, share: Share) -> np.ndarray:
    """Where the runs of consecutive samples at these positions begin and end, in turn."""
    ends: set[int] = set()
    for position, stop in share.spans.tolist():
        while position < stop:
            first, size = segments.block(position)
            size = min(size, stop - position)
            ends ^= {first, first + size}
            position += size
    return np.array(sorted(ends), np.int64)
