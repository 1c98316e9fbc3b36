"""One worker's samples in one epoch: its own, and then as many others as its quota still takes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice

from daft_mcap.errors import McapError
from daft_mcap.torch.checkpoint import Progress
from daft_mcap.torch.draws import draws
from daft_mcap.torch.passes import Passes
from daft_mcap.torch.shares import OWN, REPEATS
from daft_mcap.torch.skips import complete
from daft_mcap.torch.source import Sample, SampleReader
from daft_mcap.torch.stand_ins import StandIns


def epoch_of(source: SampleReader, progress: Progress, most_skipped: int | None, passes: Passes) -> Iterator[Sample]:
    """Whenever a sample is given, `progress` already counts it."""
    if source.starts is not None:
        # A state counts draws, which must stay the same on all ranks.
        painters, stand_ins = source.painters(), StandIns(passes)
        for number, sample in draws(source, progress):
            yield stand_ins.whole(source, number, sample, painters)
        return
    if progress.stage == OWN:
        for sample in complete((sample for _, sample in draws(source, progress)), source, most_skipped, passes):
            progress.given += 1
            yield sample
    if progress.quota is not None and (progress.seat.ranks > 1 or progress.quota.filled_alone):
        quota = len(progress.quota.share(len(source.index), progress.seat, progress.epoch))
        yield from _filling(source, progress, quota, passes)


def _filling(source: SampleReader, progress: Progress, quota: int, passes: Passes) -> Iterator[Sample]:
    if progress.stage == OWN and progress.given < quota:
        progress.next_stage()
    while progress.given < quota:
        repeats, fresh, before = progress.stage >= REPEATS, not progress.draws, progress.given
        with closing(draws(source, progress)) as drawn:
            for sample in islice((sample for _, sample in drawn if not source.missing(sample)), quota - before):
                progress.given += 1
                passes.count(repeated=int(repeats))
                yield sample
        if repeats and fresh and progress.given == before:
            raise McapError("No sample of the dataset has every field. Check the fields' topics and max_staleness_s.")
        if progress.given < quota:
            progress.next_stage()


def whole_groups(samples: Iterable[Sample], size: int) -> Iterator[Sample]:
    """Without the last few, where the samples do not divide by `size`."""
    samples = iter(samples)
    while len(group := list(islice(samples, size))) == size:
        yield from group
