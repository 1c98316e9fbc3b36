"""One worker's samples in one epoch: its own, and then as many others as its quota still takes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from itertools import islice

from daft_mcap.errors import McapError
from daft_mcap.torch.block_queues import interleaved
from daft_mcap.torch.missing import Replacements, skip_incomplete
from daft_mcap.torch.sharding.progress import OWN, REPEATS, Progress
from daft_mcap.torch.shared_state import SharedState
from daft_mcap.torch.source import DatasetSource, Sample


def read_epoch(
    source: DatasetSource, progress: Progress, most_skipped: int | None, shared: SharedState
) -> Iterator[Sample]:
    """Whenever a sample is given, `progress` already counts it."""
    if source.on_manifest:
        # A state counts the samples consumed, which must stay the same on all ranks.
        replacements = Replacements(shared)
        yield from (replacements.whole(source, *numbered) for numbered in interleaved(source, progress))
        return
    if progress.stage == OWN:
        for sample in skip_incomplete(interleaved(source, progress), source, most_skipped, shared):
            progress.yielded += 1
            yield sample
    if progress.quota is not None and (progress.worker.world_size > 1 or progress.quota.filled_alone):
        quota = len(progress.quota.shard(len(source.index), progress.worker, progress.epoch))
        while progress.yielded < quota:
            if progress.stage != OWN:
                yield from _fill(source, progress, quota, shared)
            if progress.yielded < quota:
                progress.stage, progress.consumed = progress.stage + 1, 0


def _fill(source: DatasetSource, progress: Progress, quota: int, shared: SharedState) -> Iterator[Sample]:
    """The rest of the stage, or as much of it as the quota takes."""
    repeats, fresh, before = progress.stage >= REPEATS, not progress.consumed, progress.yielded
    with closing(interleaved(source, progress)) as samples:
        for sample in islice((sample for _, sample in samples if not source.missing(sample)), quota - before):
            progress.yielded += 1
            shared.count(repeated=int(repeats))
            yield sample
    if repeats and fresh and progress.yielded == before:
        raise McapError("No sample of the dataset has every field. Check the fields' topics and max_staleness_s.")
