"""What becomes of a sample that turns out to lack a field: it is skipped, or the next whole one replaces it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from daft_mcap.errors import McapError
from daft_mcap.timeline.spans import Spans, union, without
from daft_mcap.torch.blocks import read_block
from daft_mcap.torch.shared_state import SharedState
from daft_mcap.torch.source import DatasetSource, Sample

_FIRST_STEP, _LONGEST_STEP = 8, 512


def skip_incomplete(
    samples: Iterable[tuple[int, Sample]], source: DatasetSource, most_in_a_row: int | None, shared: SharedState
) -> Iterator[Sample]:
    in_a_row, by_field = 0, Counter[str]()
    for _, sample in samples:
        if not (missing := source.missing(sample)):
            if in_a_row:
                shared.count(skipped=in_a_row)
                in_a_row, by_field = 0, Counter()
            yield sample
            continue
        in_a_row += 1
        by_field.update(missing)
        _warn(sample, source, "All samples without it are skipped.")
        if most_in_a_row is not None and in_a_row > most_in_a_row:
            counts = ", ".join(f"{name!r} in {count}" for name, count in by_field.most_common())
            raise McapError(
                f"{in_a_row} samples in a row lack a field, the last at time {sample['time']}: "
                f"{counts}. That is over max_consecutive_skipped_samples ({most_in_a_row}). Check those fields' "
                "topics and max_staleness_s, leave the samples out with a SampleManifest, or pass None for no limit.",
                path=sample["path"],
            )
    shared.count(skipped=in_a_row)


class Replacements:
    """Remembers the samples that it has passed over, so that a long hole is searched only once in each process."""

    def __init__(self, shared: SharedState) -> None:
        self._shared = shared
        self._incomplete: Spans = []

    def whole(self, source: DatasetSource, number: int, sample: Sample) -> Sample:
        """`sample` is the one with this number. After the last sample, the search goes on from the first."""
        if not (missing := source.missing(sample)):
            return sample
        _warn(sample, source, "The next whole sample replaces each without it, and counts in repeated_samples.")
        for episode, first, stop in self._following(source, number):
            for found, other in read_block(source, episode, _with_messages(source, episode, np.arange(first, stop))):
                if not source.missing(other):
                    self._incomplete = union([*self._incomplete, (first, found)])
                    self._shared.count(skipped=1, repeated=1)
                    return other
            self._incomplete = union([*self._incomplete, (first, stop)])
        raise McapError(
            f"the field {missing[0]!r} has no value at time {sample['time']}, and no sample of the dataset has every "
            "field. Check the fields' topics and max_staleness_s.",
            path=sample["path"],
        )

    def _following(self, source: DatasetSource, number: int) -> Iterator[tuple[int, int, int]]:
        """The other samples that may be whole, as growing runs that each lie in one episode."""
        step, known = _FIRST_STEP, self._incomplete
        for first, end in [*without(known, number + 1, len(source.index)), *without(known, 0, number)]:
            while first < end:
                episode = int(source.index.episodes(first))
                stop = min(first + step, int(source.index.bounds[episode + 1]), end)
                yield episode, first, stop
                first, step = stop, min(2 * step, _LONGEST_STEP)


def _with_messages(source: DatasetSource, episode: int, numbers: np.ndarray) -> np.ndarray:
    """Those of an episode's ascending samples that have a message for each required field. Nothing is decoded."""
    owner, times = source.catalog.episodes[episode], source.index.times(episode, numbers)
    names = [name for name in source.required if source.held is None or name not in source.held.fields]
    reader, kept = source.reuse.reader(owner.recording), np.ones(len(numbers), bool)
    for part in source.clusters(times):
        for entries in source.sampler.resolve(owner, times[part], reader, names).values():
            kept[part] &= entries.present
    return numbers[kept]


def _warn(sample: Sample, source: DatasetSource, outcome: str) -> None:
    warner = source.catalog.options.settings.warner
    for name in source.missing(sample):
        if warner.first("", f"skipped {name}"):
            message = f"the field {name!r} has no value at time {sample['time']}. {outcome}"
            warner.emit(sample["path"], message, f"skipped {name}")
