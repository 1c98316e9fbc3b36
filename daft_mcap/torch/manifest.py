"""`SampleManifest`."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from torch.utils.data import Dataset
from tqdm import tqdm

from daft_mcap.container import Reader
from daft_mcap.errors import McapError
from daft_mcap.io_config import storage_options
from daft_mcap.runtime import cores, read_ahead
from daft_mcap.storage import open_file, open_folder
from daft_mcap.torch.index import KeptRows, SampleIndex, rows_digest
from daft_mcap.torch.manifest_matching import episode_key, rows_of, stored_keys
from daft_mcap.torch.migrations import numberings, with_held_values
from daft_mcap.torch.source import DatasetSource, content_key

if TYPE_CHECKING:
    from daft.io import IOConfig

VERSION = 2
_KEY = b"daft_mcap.sample_manifest"
_NUMBERS = pa.large_list(pa.int64())
_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "fingerprint": pa.string(),
        "start_time": pa.int64(),
        "end_time": pa.int64(),
        "rows_digest": pa.string(),
        "run_firsts": _NUMBERS,
        "run_lengths": _NUMBERS,
        "block_starts": _NUMBERS,
    }
)
_REMOTE_THREADS = 16
_STEP_BYTES = 32 << 20
_AGAIN = "Build the sample manifest again."


class SampleManifest:
    """The samples of a dataset that have their required fields, found once, before training.

    With it as `sample_manifest`, nothing is skipped while training, so no rank repeats a sample. It
    knows recordings by their content, so they may move. Make one with `build` or `load`.
    """

    def __init__(self, episodes: pa.Table, fields: dict[str, Any], version: int = VERSION) -> None:
        self._episodes, self._fields, self._version = episodes, fields, version

    @property
    def required_fields(self) -> tuple[str, ...]:
        """The fields that every sample has."""
        return tuple(self._fields)

    def __len__(self) -> int:
        return sum(int(part.flatten().to_numpy().sum()) for part in self._episodes["run_lengths"].chunks)

    def __repr__(self) -> str:
        return f"SampleManifest({len(self):,} samples of {len(self._episodes):,} episodes, with {list(self._fields)})"

    @staticmethod
    def build(
        dataset: Dataset[Any],
        required_fields: Iterable[str] | None = None,
        *,
        decode_video: bool = True,
    ) -> SampleManifest:
        """Reads every episode of a dataset once, on all cores.

        Args:
            dataset: A `McapIterableDataset` or a `McapMapDataset`. Its shuffle, rank and transform play no part.
            required_fields: A sample in which one of these has no real entry is left out. By default, all fields.
            decode_video: False is much faster, and still finds lost and malformed packets. A picture that only the
                decoder refuses then stops the training.
        """
        if not isinstance(source := getattr(dataset, "_opened", None), DatasetSource):
            raise TypeError(f"dataset must be a McapIterableDataset or a McapMapDataset, not {dataset!r}.")
        if isinstance(required_fields, str):
            raise TypeError(f"required_fields must be a list of names, such as [{required_fields!r}].")
        names = list(source.sampler.fields if required_fields is None else required_fields)
        if unknown := [name for name in names if name not in source.sampler.fields]:
            raise ValueError(f"required_fields has {unknown[0]!r}, but the fields are {list(source.sampler.fields)}.")

        def row(number: int) -> list[Any]:
            episode = source.catalog.episodes[number]
            known = episode.recording.path, *episode_key(episode, VERSION), rows_digest(source.index.rows[number])
            return [*known, *_scan_episode(source, number, names, decode_video)]

        count = len(source.catalog.episodes)
        scanned = read_ahead(row, range(count), max(cores(), _REMOTE_THREADS if source.remote else 1), math.inf)
        rows = list(tqdm(scanned, "Checking samples", count, unit="episode", delay=3, disable=None))
        episodes = pa.table([[row[column] for row in rows] for column in range(len(_SCHEMA))], schema=_SCHEMA)
        return SampleManifest(episodes, {name: _identity(source, name) for name in names})

    def save(self, path: str | os.PathLike[str], *, io_config: IOConfig | None = None) -> None:
        """Writes one Parquet file, to a local path or a URL. It appears whole or not at all."""
        header, sink = json.dumps({"version": self._version, "fields": self._fields}), pa.BufferOutputStream()
        episodes = self._episodes.replace_schema_metadata({_KEY: header})
        pq.write_table(episodes, sink, compression="zstd", write_page_checksum=True)
        folder, name = os.path.split(path)
        open_folder(folder or ".", storage_options(io_config)).put(name, sink.getvalue().to_pybytes())

    @staticmethod
    def load(path: str | os.PathLike[str], *, io_config: IOConfig | None = None) -> SampleManifest:
        """Reads what `save` wrote, in this release or an earlier one."""
        file = open_file(os.fspath(path), storage_options(io_config))
        data = pa.BufferReader(file.read(0, file.size))
        try:
            episodes = pq.ParquetFile(data, page_checksum_verification=True).read(use_threads=False)
            header = json.loads((episodes.schema.metadata or {})[_KEY])
        except (pa.ArrowException, OSError, KeyError, ValueError):
            raise McapError(
                "it is not a whole sample manifest, as SampleManifest.save writes. A manifest of "
                "episodes goes through read_manifest, to the dataset's paths.",
                path=file.path,
            ) from None
        if header["version"] > VERSION:
            raise McapError(
                f"the sample manifest has format {header['version']}, and this release reads up to "
                f"{VERSION}. Upgrade daft-mcap.",
                path=file.path,
            )
        return SampleManifest(episodes, header["fields"], header["version"])

    def _applied_to(self, source: DatasetSource) -> DatasetSource:
        for name, identity in self._fields.items():
            if name not in source.sampler.fields or _identity(source, name) != identity:
                state = "has other options now" if name in source.sampler.fields else "the dataset does not have"
                raise McapError(f"The sample manifest requires the field {name!r}, which {state}. {_AGAIN}")
        source = replace(source, required=self.required_fields)
        if self._version > 1:
            return self._selecting(source, rows_of(self._episodes, source.catalog.episodes, self._version))
        stored = set(self._episodes["digest"].to_pylist())
        fitting = (one for one in numberings(source) if stored <= {content_key(r, 1) for r in one.catalog.recordings})
        source = with_held_values(next(fitting, source))
        rows = rows_of(self._episodes, source.catalog.episodes, 1)
        # Version 1 gave all recordings of one digest the last one's row, and its states count those samples.
        keys = stored_keys(self._episodes, 1)
        last = {key: row for row, key in enumerate(keys)}
        shared = [row if row is None else last[keys[row]] for row in rows]
        other_numberings = () if shared == rows else (self._selecting(source, shared),)
        return replace(self._selecting(source, rows), other_numberings=other_numberings)

    def _selecting(self, source: DatasetSource, manifest_rows: list[int | None]) -> DatasetSource:
        kept, starts, ticks, digests = [], [], [], self._episodes["rows_digest"].to_pylist()
        firsts, lengths, block_starts = (_lists(self._episodes[name]) for name in _SCHEMA.names[-3:])
        listed = {number: row for number, row in enumerate(manifest_rows) if row is not None}
        episodes = [source.catalog.episodes[number] for number in listed]
        for (number, row), episode in zip(listed.items(), episodes, strict=True):
            rows = source.index.rows[number]
            if digests[row] != rows_digest(rows):
                raise McapError(
                    f"its samples are at other times than when the sample manifest was "
                    f"built, as with another rate_hz, index, window or time_range. {_AGAIN}",
                    path=episode.recording.path,
                )
            ticks.append(rows)
            kept.append(KeptRows.of(firsts[row].tolist(), lengths[row].tolist()))
            starts.append(block_starts[row])
        index = SampleIndex(ticks, kept)
        numbers = np.concatenate([np.empty(0, np.int64), *map(np.add, starts, index.bounds)])
        return replace(source, catalog=replace(source.catalog, episodes=episodes), index=index, block_starts=numbers)


def _lists(column: pa.ChunkedArray) -> list[np.ndarray]:
    lists = column.combine_chunks()
    values = lists.values.to_numpy()
    return [values[start:stop] for start, stop in pairwise(lists.offsets.to_pylist())]


def _scan_episode(source: DatasetSource, number: int, required: list[str], decode_video: bool) -> list[np.ndarray]:
    """The first row and the length of each run that is kept, and which of the kept rows can begin a block."""
    episode, times = source.catalog.episodes[number], source.index.rows[number][:]
    reader, kept, keyframes = Reader(episode.recording), np.ones(len(times), bool), [np.empty(0, np.int64)]
    step = max(int(_STEP_BYTES / (source.profile.chunk_bytes + source.sampler.row_bytes(required))), 1)
    for cluster in source.clusters(times):
        for first in range(cluster.start, cluster.stop, step):
            part = slice(first, min(first + step, cluster.stop))
            start, last = int(times[first]), int(times[part.stop - 1])
            reader.keep_only(start, episode.end_ns)
            for entries in source.sampler.resolve(episode, times[part], reader, required).values():
                kept[part] &= entries.decodable() if decode_video else entries.present
            if source.keyframes is not None:
                since = int(times[first - 1]) + 1 if first else start
                keyframes.append(source.keyframes.between(reader, max(since, start - source.gap_ns), last + 1))
    edges = np.flatnonzero(np.diff(kept, prepend=False, append=False))
    starts = np.unique(np.searchsorted(times[kept], np.concatenate(keyframes)))
    return [edges[::2], edges[1::2] - edges[::2], starts[starts < kept.sum()]]


def _identity(source: DatasetSource, name: str) -> Any:
    """All that decides whether a field has a value at a time, as it comes back from JSON."""
    options = {key: value for key, value in source.sampler.fields[name].identity.items() if key != "resize"}
    return json.loads(json.dumps(options | {"ticks": source.sampler.timetable.axes}))
