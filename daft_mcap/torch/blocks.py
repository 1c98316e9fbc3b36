"""Reads runs of samples, which are decoded one at a time as they are taken."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

import numpy as np

from daft_mcap.container import Reader
from daft_mcap.errors import McapError
from daft_mcap.samples.entries import Entries
from daft_mcap.scan.episodes import Episode
from daft_mcap.torch.look_ahead import LookAhead
from daft_mcap.torch.source import DatasetSource, Sample
from daft_mcap.torch.values import tensor

Block = Iterator[tuple[int, Sample]]
"""Samples with their numbers."""


def read_block(
    source: DatasetSource,
    episode: int,
    numbers: np.ndarray,
    reader: Reader | None = None,
    whole_gops: bool = False,
    look_ahead: LookAhead | None = None,
) -> Block:
    """Ascending samples of one episode. No picture is decoded yet, but to fill a cache.

    `whole_gops` says that the dataset wants nothing else of their GOPs. A `look_ahead` is for a single sample.
    """
    owner, clusters = source.catalog.episodes[episode], []
    times, reader = source.index.times(episode, numbers), reader or source.reuse.reader(owner.recording)
    for part in source.clusters(times):
        if part.start:
            reader.keep_only(int(times[part.start]), owner.end_ns)
        if look_ahead is not None:
            found, ids = look_ahead.resolve(episode, numbers[part], times[part], reader)
        elif source.cache is None:
            found, ids = source.reuse.resolve(episode, numbers[part], times[part], reader, source.sampler.fields)
        else:
            found, ids = source.cache.resolve(episode, numbers[part], times[part], reader, whole_gops)
        clusters.append(_samples(source, owner, times[part], found, ids, reader))
    return zip(numbers.tolist(), chain.from_iterable(clusters), strict=True)


def _samples(
    source: DatasetSource,
    episode: Episode,
    times: np.ndarray,
    found: dict[str, Entries],
    ids: list[str],
    reader: Reader,
) -> Iterator[Sample]:
    """The messages are read at the call, which may be on a thread that reads ahead."""
    path, table, ticks = episode.recording.path, source.catalog.columns, source.sampler.timetable
    columns = {} if table is None else table.slice(episode.row, 1).to_pylist()[0]
    extras = {name: entries.extras for name, entries in found.items()}
    source.check_size({name: one.decoded_bytes for name, one in found.items() if one.decoded_bytes}, path)
    rows, held = {name: entries.training_rows() for name, entries in found.items()}, {}
    if source.held is not None and (stale := [name for name in source.held.fields if not found[name].present.all()]):
        held = source.held.resolve(episode, times, reader, stale)
        episode.recording.settings.warner.warn(
            "The sample manifest",
            "stale",
            f"it has samples of {path} at which the field {stale[0]!r} has no value now, as where its topic "
            "has died. They hold its last value, with a false mask. Build the manifest again to leave them out.",
        )

    def sample_at(row: int, time: int) -> Sample:
        sample: Sample = {"path": path, "time": time}
        if ticks.window is not None:
            sample |= {"window_start": time, "window_end": time + ticks.length_ns}
        sample["row_id"] = ids[row]
        for name, values in rows.items():
            value, mask, entry_times = next(values)
            if value is None and name in held:
                value, entry_times = held[name].value(row), held[name].times[row]
            if value is not None:
                value = source.converters[name](value)
            elif source.on_manifest and name in source.required and source.held is None:
                raise McapError(
                    f"the field {name!r} no longer decodes at time {time}, though the sample manifest "
                    "requires it there. Restore the recording, or build the manifest again.",
                    path=path,
                )
            sample[name], sample[f"mask:{name}"] = value, tensor(mask)
            if source.include_times:
                sample[f"time:{name}"] = None if value is None else tensor(entry_times)
            for prefix, own in extras[name].items():
                sample[f"{prefix}:{name}"] = None if value is None else tensor(own[row])
        return sample | columns

    return (sample_at(row, time) for row, time in enumerate(times.tolist()))
