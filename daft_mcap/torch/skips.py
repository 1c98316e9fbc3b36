"""Drops the samples that lack a field, up to a limit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from daft_mcap.errors import McapError
from daft_mcap.torch.passes import Passes
from daft_mcap.torch.source import Sample, SampleReader


def complete(
    samples: Iterable[Sample], source: SampleReader, most_in_a_row: int | None, passes: Passes
) -> Iterator[Sample]:
    in_a_row, by_field = 0, Counter[str]()
    for sample in samples:
        if not (missing := source.missing(sample)):
            if in_a_row:
                passes.count(skipped=in_a_row)
                in_a_row, by_field = 0, Counter()
            yield sample
            continue
        in_a_row += 1
        by_field.update(missing)
        warn_of(sample, source, "All samples without it are skipped.")
        if most_in_a_row is not None and in_a_row > most_in_a_row:
            counts = ", ".join(f"{name!r} in {count}" for name, count in by_field.most_common())
            raise McapError(
                f"{in_a_row} samples in a row lack a field, the last at time {sample['time']}: "
                f"{counts}. That is over max_consecutive_skipped_samples ({most_in_a_row}). Check those fields' "
                "topics and max_staleness_s, leave the samples out with a SampleManifest, or pass None for no limit.",
                path=sample["path"],
            )
    passes.count(skipped=in_a_row)


def warn_of(sample: Sample, source: SampleReader, outcome: str) -> None:
    warner = source.catalog.options.settings.warner
    for name in source.missing(sample):
        if warner.first("", f"skipped {name}"):
            message = f"the field {name!r} has no value at time {sample['time']}. {outcome}"
            warner.emit(sample["path"], message, f"skipped {name}")
