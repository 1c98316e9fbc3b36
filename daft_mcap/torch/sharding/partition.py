"""Deals an epoch's positions to ranks, to their workers, and to the strands that a worker draws from. Pure arithmetic.

A strand is a queue of blocks, of which one is open. In each round, every strand gives one sample, in a random turn.
Checkpoints count draws, so within a version of their format nothing here may change.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from daft_mcap.torch.sharding.order import Order, shuffled


@dataclass(frozen=True)
class WorkerRank:
    """One worker of one rank."""

    rank: int
    ranks: int
    worker: int
    workers: int


@dataclass(frozen=True)
class Share:
    """Positions, as rows of start and stop. A place counts along them from 0."""

    spans: np.ndarray

    @staticmethod
    def first(count: int) -> Share:
        return Share(np.array([[0, count]]))

    @staticmethod
    def join(parts: Sequence[Share]) -> Share:
        return Share(np.concatenate([np.empty((0, 2), np.int64), *(part.spans for part in parts)]))

    def __len__(self) -> int:
        return int(np.diff(self.spans).sum())

    def __getitem__(self, places: slice) -> Share:
        first, stop, _ = places.indices(len(self))
        lengths = np.diff(self.spans)
        spans = self.spans[:, :1] + np.clip([first, stop] - (np.cumsum(lengths)[:, None] - lengths), 0, lengths)
        return Share(spans[spans[:, 1] > spans[:, 0]])

    def at(self, place: int) -> tuple[int, int]:
        """The position at a place, and how many consecutive ones begin with it."""
        for start, stop in self.spans.tolist():
            if place < stop - start:
                return start + place, stop - start - place
            place -= stop - start
        raise IndexError(place)

    def part(self, number: int, parts: int) -> Share:
        return self[number * len(self) // parts : (number + 1) * len(self) // parts]

    def evened(self, ranks: int, epoch: int) -> Share:
        """Without the few that do not divide by `ranks`, which are others in each epoch."""
        over = len(self) % ranks
        at = epoch * over % max(len(self), 1)
        return Share.join([self[max(at + over - len(self), 0) : at], self[at + over :]])

    def left_over(self, ranks: int, epoch: int) -> Share:
        """What `evened` leaves out."""
        over = len(self) % ranks
        at = epoch * over % max(len(self), 1)
        return Share.join([self[at : at + over], self[: max(at + over - len(self), 0)]])


@dataclass(frozen=True)
class Quota:
    """As many samples for each rank, and whole batches for each of its workers: only the rank's last batch is short.

    `processes` divide a rank's samples among themselves. With `filled_alone`, even a lone rank makes up for its skips.
    """

    batch_size: int
    processes: int = 1
    filled_alone: bool = False

    def share(self, count: int, seat: WorkerRank, epoch: int) -> Share:
        own = Share.first(count).evened(seat.ranks * self.processes, epoch).part(seat.rank, seat.ranks)
        # A loader takes a batch from each worker in turn.
        turns, rest = divmod(len(own), self.batch_size * seat.workers)
        first, stop = (
            turns * self.batch_size * n + min(rest, self.batch_size * n) for n in (seat.worker, seat.worker + 1)
        )
        return own[first:stop]


@dataclass(frozen=True)
class Rounds:
    """A worker's draws. The first `head_start` strands take part from round 0, and one more joins in each after it."""

    strands: Sequence[Share]
    head_start: int
    key: tuple[int, ...]

    @property
    def joins(self) -> np.ndarray:
        return np.maximum(np.arange(len(self.strands)) + 1 - self.head_start, 0)

    def turns(self, number: int) -> list[int]:
        """The strands that have joined by a round, in its order."""
        joined = min(self.head_start + number, len(self.strands))
        return shuffled(joined, "turns", *self.key, number).tolist() if joined > 1 else [0] * joined

    def after(self, draws: int) -> tuple[int, int, list[int]]:
        """The round and the turn that follow so many draws, and how many came from each strand."""
        lengths, joins = np.array([len(strand) for strand in self.strands], np.int64), self.joins

        def before(number: int) -> np.ndarray:
            return np.clip(number - joins, 0, lengths)

        number = bisect_left(range(int((lengths + joins).max(initial=0))), draws, key=lambda n: before(n + 1).sum())
        taken, turns, turn = before(number), self.turns(number), 0
        while taken.sum() < draws:
            taken[turns[turn]] += taken[turns[turn]] < lengths[turns[turn]]
            turn += 1
        return number, turn, taken.tolist()


@dataclass(frozen=True)
class Sharding:
    """One epoch of `count` samples. With `equal`, the same worker of every rank gets as many."""

    order: Order
    count: int
    strands: int
    head_start: int
    equal: bool
    seed: int
    epoch: int
    quota: Quota | None = None

    def rounds(self, seat: WorkerRank, earlier: Sequence[Sequence[int]] = ()) -> Rounds:
        """`earlier` are the stages of the epoch that ran on other numbers of ranks: that number, and a worker's draws.

        Ranks step together, so one worker's draws tell what the same worker of every rank has left.
        """
        left = None
        for ranks, draws in earlier:
            parts: list[Share] = []
            for rank in range(ranks):
                rounds = self._rounds(replace(seat, rank=rank, ranks=ranks), left)
                parts += (strand[taken:] for strand, taken in zip(rounds.strands, rounds.after(draws)[2], strict=True))
            left = Share.join(parts)
        return self._rounds(seat, left)

    def _rounds(self, seat: WorkerRank, left: Share | None) -> Rounds:
        return self.rounds_of(self.share(seat) if left is None else self._of_rank(left, seat), seat)

    def share(self, seat: WorkerRank) -> Share:
        if self.quota is not None:
            return self.quota.share(self.count, seat, self.epoch)
        return self._of_rank(Share.first(self.count), seat).part(seat.worker, seat.workers)

    def spare(self, seat: WorkerRank) -> Share:
        """What is in no share, for the first worker of each rank to take in place of what it skips."""
        over = Share.first(self.count).left_over(seat.ranks, self.epoch)
        return over[seat.rank : seat.rank + (seat.worker == 0)]

    def _of_rank(self, share: Share, seat: WorkerRank) -> Share:
        return (share.evened(seat.ranks, self.epoch) if self.equal else share).part(seat.rank, seat.ranks)

    def rounds_of(self, share: Share, seat: WorkerRank) -> Rounds:
        length = len(share)
        cuts = {0, length}
        for place in {number * length // self.strands for number in range(self.strands)} - {0}:
            position, _ = share.at(place)
            cuts.add(min(max(place + self.order.nearest_bound(position) - position, 0), length))
        strands = [share[first:stop] for first, stop in pairwise(sorted(cuts))]
        return Rounds(strands, self.head_start, (self.seed, self.epoch, seat.rank, seat.worker))
