"""Puts the next whole sample in the place of one that turns out to lack a field."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.timeline.silences import without
from daft_mcap.timeline.spans import Spans, union
from daft_mcap.torch.painters import Painter
from daft_mcap.torch.passes import Passes
from daft_mcap.torch.skips import warn_of
from daft_mcap.torch.source import Sample, SampleReader

_FIRST_STEP, _LONGEST_STEP = 8, 512


class StandIns:
    """Remembers the samples that it has passed over, so that a long hole is searched only once in each process."""

    def __init__(self, passes: Passes) -> None:
        self._passes = passes
        self._lacking: Spans = []

    def whole(self, source: SampleReader, number: int, sample: Sample, painters: Mapping[str, Painter]) -> Sample:
        """`sample` is the one with this number. After the last sample, the search goes on from the first."""
        if not (missing := source.missing(sample)):
            return sample
        warn_of(sample, source, "The next whole sample stands in for each without it, and counts in repeated_samples.")
        for episode, first, stop in self._following(source, number):
            block = source.read(episode, source.matched(episode, np.arange(first, stop)))
            while block.left:
                found, other = block.next_number, block.take(painters)
                if not source.missing(other):
                    self._lacking = union([*self._lacking, (first, found)])
                    self._passes.count(skipped=1, repeated=1)
                    return other
            self._lacking = union([*self._lacking, (first, stop)])
        raise McapError(
            f"the field {missing[0]!r} has no value at time {sample['time']}, and no sample of the dataset has every "
            "field. Check the fields' topics and max_staleness_s.",
            path=sample["path"],
        )

    def _following(self, source: SampleReader, number: int) -> Iterator[tuple[int, int, int]]:
        """The other samples that may be whole, as growing runs that each lie in one episode."""
        step, lacking = _FIRST_STEP, self._lacking
        for first, end in [*without(lacking, number + 1, len(source.index)), *without(lacking, 0, number)]:
            while first < end:
                episode = int(source.index.episodes(first))
                stop = min(first + step, int(source.index.bounds[episode + 1]), end)
                yield episode, first, stop
                first, step = stop, min(2 * step, _LONGEST_STEP)
