"""A row per tick or per window of ticks, as a source for the scan."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Collection, Iterator, Mapping

import pyarrow as pa
from daft import DataType

from daft_mcap.container import Reader, Recording
from daft_mcap.dataframe.sample_columns import custom_type, custom_values, listed_type, number_type, numbers
from daft_mcap.samples.entries import Entries
from daft_mcap.samples.planning import SampleSource
from daft_mcap.samples.sampler import Sampler, check_sample_bytes
from daft_mcap.scan.cameras import selection_column
from daft_mcap.scan.episodes import Catalog
from daft_mcap.scan.ids import mark_incomplete
from daft_mcap.scan.rows import Batch, Piece, batch_rows
from daft_mcap.video.camera import camera_channels


def matched_column(name: str) -> str:
    """The private column of a camera's matched times, from before the decoder has had its say."""
    return f"daft_mcap:matched:{name}"


class SampleRows(SampleSource):
    def __init__(
        self, sampler: Sampler, catalog: Catalog, include_times: bool, max_row_bytes: int, batch_scale: int = 1
    ) -> None:
        super().__init__(sampler, catalog)
        self.min_span_ns = max(self.min_span_ns, *(bound.min_span_ns for bound in sampler.fields.values()))
        self._max_row_bytes, self._batch_scale = max_row_bytes, batch_scale
        self._object_types = {name: custom_type(name, dtype) for name, dtype in sampler.object_types.items()}
        self._columns_of = {name: self._types(name, include_times) for name in sampler.fields}
        self.columns = {
            **dict.fromkeys(self.time_columns, pa.int64()),
            "row_id": pa.large_string(),
            **{column: kind for columns in self._columns_of.values() for column, kind in columns.items()},
        }
        check_sample_bytes("a row", sampler.known_bytes, max_row_bytes, None)

    def camera_ids(self, recording: Recording) -> Collection[int]:
        topics = {topic for bound in self.sampler.cameras.values() for topic in bound.topics}
        return {channel.id for topic in topics for channel in camera_channels(recording, topic)}

    def _types(self, name: str, include_times: bool) -> dict[str, pa.DataType | None]:
        bound, axes = self.sampler.fields[name], self.sampler.axes(name)
        if name in self.sampler.cameras:
            matched = {matched_column(name): pa.list_(pa.int64(), math.prod(axes))} if include_times else {}
            return {selection_column(name): None, **matched}
        objects = self._object_types.get(name)
        types: dict[str, DataType] = {
            name: number_type(bound.dtype) if objects is None else listed_type(objects, axes),
            f"mask:{name}": number_type("bool", not axes),
            **({f"time:{name}": number_type("int64", not axes)} if include_times else {}),
            **{f"{prefix}:{name}": number_type(dtype, not axes) for prefix, dtype in bound.extras.items()},
        }
        return {column: None if kind.is_python() else kind.to_arrow_dtype() for column, kind in types.items()}

    def read(self, piece: Piece, reader: Reader, columns: Collection[str]) -> Iterator[Batch]:
        sampler, episode = self.sampler, piece.episode
        names = [name for name, own in self._columns_of.items() if not own.keys().isdisjoint(columns)]
        cameras = [name for name in names if name in sampler.cameras]
        others = [name for name in names if name not in cameras]
        rows, done = sampler.rows(episode, piece.start_ns, piece.end_ns, reader), 0
        for times in sampler.batches(rows, cameras or others):
            frames = sampler.frames(sampler.resolve(episode, times, reader, cameras))
            sizes = {name: one.decoded_bytes for name, one in frames.items()}
            check_sample_bytes("a row", sizes, self._max_row_bytes, episode.recording.path)
            # Fields are resolved for many batches at once, unless that is too much to hold.
            at_once = not cameras or len(list(sampler.batches(times, others))) == 1
            entries = sampler.resolve(episode, times, reader, others) if at_once else None
            parts = batch_rows([sum(sizes.values()) + sampler.row_bytes(others)] * len(times), self._batch_scale)
            selections = {name: deque(one.batches(parts)) for name, one in frames.items()}
            for part in parts:
                arrays: dict[str, pa.Array | list[object]] = {
                    column: pa.array(times[part] + distance) for column, distance in self.time_columns.items()
                }
                for name, one in frames.items():
                    arrays[selection_column(name)] = list(selections[name].popleft())
                    arrays[matched_column(name)] = pa.FixedSizeListArray.from_arrays(
                        one.times[part].ravel(), one.mask[0].size
                    )
                if entries is None:
                    own = sampler.resolve(episode, times[part], reader, others)
                else:
                    own = {name: one[part] for name, one in entries.items()}
                arrays |= self._arrays(own, columns)
                if "row_id" in columns:
                    ids = sampler.row_ids(episode, rows, slice(done + part.start, done + part.stop))
                    for field in (*own.values(), *(one[part] for one in frames.values() if one.damaged is not None)):
                        if field.damaged is not None:
                            mark_incomplete(ids, field.damaged)
                    arrays["row_id"] = pa.array(ids, pa.large_string())
                yield Batch(part.stop - part.start, arrays)
            done += len(times)

    def _arrays(self, fields: Mapping[str, Entries], columns: Collection[str]) -> dict[str, pa.Array | list[object]]:
        arrays = {}
        for name, entries in fields.items():
            if name in columns and name in self._object_types:
                arrays[name] = custom_values(name, entries, self._object_types[name])
            elif name in columns:
                arrays[name] = numbers(entries.values, self.sampler.fields[name].dtype, entries.present)
            if f"mask:{name}" in columns:
                arrays[f"mask:{name}"] = numbers(entries.mask, "bool")
            if f"time:{name}" in columns:
                arrays[f"time:{name}"] = numbers(entries.times, "int64", entries.present)
            for prefix, dtype in self.sampler.fields[name].extras.items():
                if f"{prefix}:{name}" in columns:
                    arrays[f"{prefix}:{name}"] = numbers(entries.extras[prefix], dtype, entries.present)
        return arrays
