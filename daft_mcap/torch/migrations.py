"""The samples as manifests and states of version 1 number them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from daft_mcap.samples.opening import open_sampler
from daft_mcap.scan.episodes import split_episodes
from daft_mcap.torch.building import with_episodes
from daft_mcap.torch.index import SampleIndex
from daft_mcap.torch.source import DatasetSource


def numberings(source: DatasetSource) -> Iterator[DatasetSource]:
    """Every tick is a sample. A bag's splits were a recording each, unless its metadata was among the paths."""
    episodes, options = list(source.catalog.episodes), source.catalog.options
    yield replace(source, index=SampleIndex(source.index.rows))
    joined = [one.joined for one in episodes]
    bags = [one.recording.path != one.recording.parts[0].index.file.path for one in episodes]
    for splits in filter(any, dict.fromkeys([tuple(joined), tuple(bags)])):
        pairs = zip(episodes, splits, strict=True)
        apart = [part for one, split in pairs for part in (split_episodes(one, options) if split else [one])]
        yield with_episodes(source, apart)
        # A glob gave its files in order of path, and a bag's splits need not be neighbours in that.
        if (in_order := sorted(apart, key=lambda one: one.recording.path)) != apart:
            yield with_episodes(source, in_order)


def with_held_values(source: DatasetSource) -> DatasetSource:
    """Numbers never went stale by default, so a manifest may vouch for one that now has."""
    arguments, names = source.arguments, [name for name in source.required if name not in source.sampler.cameras]
    fields = {name: arguments.fields[name].with_timing(max_staleness_s=math.inf) for name in names}
    held = source.sampler
    if fields:
        held = open_sampler(replace(arguments, fields={**arguments.fields, **fields}), source.catalog)
    return replace(source, held=replace(held, fields={name: held.fields[name] for name in fields}))
