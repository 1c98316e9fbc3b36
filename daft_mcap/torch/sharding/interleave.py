"""Mixes a worker's shard, as queues of blocks that each give one sample in every cycle, in a random order."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from daft_mcap.torch.sharding.order import Order, shuffled
from daft_mcap.torch.sharding.partition import Shard


@dataclass(frozen=True)
class Interleave:
    """The first `initial` queues take part from cycle 0, and one more joins in each cycle after it."""

    queues: Sequence[Shard]
    initial: int
    key: tuple[int, ...]

    def cycle(self, number: int) -> list[int]:
        """The queues that have joined by a cycle, in its order."""
        joined = min(self.initial + number, len(self.queues))
        return shuffled(joined, "turns", *self.key, number).tolist() if joined > 1 else [0] * joined

    def after(self, samples: int) -> tuple[int, int, list[int]]:
        """The cycle and the step in it that follow so many samples, and how many came from each queue."""
        lengths = np.array([len(queue) for queue in self.queues], np.int64)
        joins = np.maximum(np.arange(len(lengths)) + 1 - self.initial, 0)

        def before(number: int) -> np.ndarray:
            return np.clip(number - joins, 0, lengths)

        number = bisect_left(range(int((lengths + joins).max(initial=0))), samples, key=lambda n: before(n + 1).sum())
        taken, cycle, step = before(number), self.cycle(number), 0
        while taken.sum() < samples:
            taken[cycle[step]] += taken[cycle[step]] < lengths[cycle[step]]
            step += 1
        return number, step, taken.tolist()


def split_into_queues(shard: Shard, order: Order, count: int) -> list[Shard]:
    """Up to `count` queues of about one length, which end where blocks do."""
    length = len(shard)
    bounds = {0, length}
    for index in {number * length // count for number in range(count)} - {0}:
        position = shard.position(index)
        bounds.add(min(max(index + order.nearest_bound(position) - position, 0), length))
    return [shard[first:stop] for first, stop in pairwise(sorted(bounds))]
