"""How far a worker is in its epoch."""

from __future__ import annotations

from dataclasses import dataclass, field

from daft_mcap.torch.sharding.layout import BlockLayout
from daft_mcap.torch.sharding.partition import Quota, WorkerRank

OWN, LEFTOVERS, REPEATS = range(3)
"""The stages of a worker's epoch. It goes through the last as often as its quota takes."""


@dataclass
class Progress:
    """On a manifest, the cycle, the step and the offsets follow from `consumed`, which is the same on all ranks."""

    digest: str
    """Of what the samples' numbers mean."""
    layout: BlockLayout
    worker: WorkerRank
    seed: int
    epoch: int
    quota: Quota | None = None
    earlier: list[list[int]] = field(default_factory=list)
    """For each part of the epoch that ran on another number of ranks: that number, and what a worker consumed."""
    consumed: int = 0
    """The samples read in this stage, skipped ones included."""
    cycle: int = 0
    step: int = 0
    queue_offsets: list[int] = field(default_factory=list)
    """Where the open block of each queue begins in it."""
    block_offsets: list[int] = field(default_factory=list)
    """How many samples have come from each of those blocks."""
    stage: int = OWN
    yielded: int = 0
    """The samples of all stages that were not skipped."""
