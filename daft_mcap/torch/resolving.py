"""Reads the fields and the row ids of numbered samples from their recording."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.sampler import Sampler
from daft_mcap.samples.ticks import IndexTimetable
from daft_mcap.scan.episodes import Episode
from daft_mcap.scan.ids import mark_incomplete
from daft_mcap.torch.index import SampleIndex


def resolve_samples(
    sampler: Sampler,
    index: SampleIndex,
    episode: Episode,
    number: int,
    samples: np.ndarray,
    reader: Reader,
    names: Collection[str] | None = None,
) -> tuple[dict[str, Entries], list[str]]:
    """Some or all fields of samples that lie close together. `number` is the episode's in the index."""
    rows, own = index.rows[number], index.row_numbers(number, samples)
    found, ids = sampler.resolve(episode, rows[own], reader, names), sampler.row_ids(episode, rows, own)
    if isinstance(sampler.timetable, IndexTimetable):
        sampler.timetable.check_indexed(rows[own], reader)
    for entries in found.values():
        if entries.damaged is not None:
            mark_incomplete(ids, entries.damaged)
    return found, ids
