"""Splits an epoch's positions among ranks and their workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class WorkerRank:
    """One `DataLoader` worker of one rank."""

    rank: int = 0
    world_size: int = 1
    id: int = 0
    num_workers: int = 1


@dataclass(frozen=True)
class Shard:
    """Positions in an epoch's order, as rows of start and stop. It is indexed along them from 0."""

    spans: np.ndarray

    @staticmethod
    def first(count: int) -> Shard:
        return Shard(np.array([[0, count]]))

    @staticmethod
    def join(parts: Sequence[Shard]) -> Shard:
        return Shard(np.concatenate([np.empty((0, 2), np.int64), *(part.spans for part in parts)]))

    def __len__(self) -> int:
        return int(np.diff(self.spans).sum())

    def __getitem__(self, indexes: slice) -> Shard:
        first, stop, _ = indexes.indices(len(self))
        lengths = np.diff(self.spans)
        spans = self.spans[:, :1] + np.clip([first, stop] - (np.cumsum(lengths)[:, None] - lengths), 0, lengths)
        return Shard(spans[spans[:, 1] > spans[:, 0]])

    def position(self, index: int) -> int:
        return int(self[index:].spans[0, 0])

    def part(self, number: int, parts: int) -> Shard:
        return self[number * len(self) // parts : (number + 1) * len(self) // parts]

    def divisible(self, parts: int, epoch: int) -> tuple[Shard, Shard]:
        """As many as divide by `parts`, and the few that are left over, which are others in each epoch."""
        over = len(self) % parts
        at = epoch * over % max(len(self), 1)
        wrapped = max(at + over - len(self), 0)
        return Shard.join([self[wrapped:at], self[at + over :]]), Shard.join([self[at : at + over], self[:wrapped]])

    def of_rank(self, worker: WorkerRank, epoch: int, processes: int = 1) -> Shard:
        """Every rank gets as many, and a number that divides by `processes`."""
        return self.divisible(worker.world_size * processes, epoch)[0].part(worker.rank, worker.world_size)


@dataclass(frozen=True)
class Quota:
    """As many samples for each rank, and whole batches for each of its workers: only the rank's last batch is short.

    `processes` divide a rank's samples among themselves. With `filled_alone`, even a lone rank makes up for its skips.
    """

    batch_size: int
    processes: int = 1
    filled_alone: bool = False

    def shard(self, count: int, worker: WorkerRank, epoch: int) -> Shard:
        own = Shard.first(count).of_rank(worker, epoch, self.processes)
        # A loader takes a batch from each worker in turn.
        batches, rest = divmod(len(own), self.batch_size * worker.num_workers)
        first, stop = (
            batches * self.batch_size * n + min(rest, self.batch_size * n) for n in (worker.id, worker.id + 1)
        )
        return own[first:stop]


def leftover_shard(count: int, worker: WorkerRank, epoch: int) -> Shard:
    """What no rank gets, for the first worker of each to take in place of what it skips."""
    _, leftovers = Shard.first(count).divisible(worker.world_size, epoch)
    return leftovers[worker.rank : worker.rank + (worker.id == 0)]
