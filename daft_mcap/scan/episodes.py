"""Turns the `paths` argument into episodes of opened recordings."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import pyarrow as pa

from daft_mcap.container import Location, Reader, Recording, Settings, locate, merge_splits
from daft_mcap.errors import McapError
from daft_mcap.scan.arguments import ScanOptions
from daft_mcap.scan.opening import open_all, overlapped
from daft_mcap.timeline.units import FOREVER, time_ns

if TYPE_CHECKING:
    from typing import Protocol

    class _Table(Protocol):
        def to_arrow(self) -> Any: ...

    Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pa.Table | _Table

_OWN_COLUMNS = ("path", "start_time", "end_time")


@dataclass(frozen=True, slots=True)
class Episode:
    """A recording, or the part of one that a table's row names.

    `start_time` and `end_time` are the row's own. `start_ns` and `end_ns` are what is read: those, narrowed to
    `time_range` and to the recording's messages. `row` is the place in `Catalog.columns`.
    """

    recording: Recording
    start_time: int | None
    end_time: int | None
    start_ns: int
    end_ns: int
    row: int

    def first_message_ns(self, reader: Reader | None = None) -> int:
        """On any topic, whatever `time_range` is."""
        recording = self.recording
        if self.start_time is None or self.start_time <= recording.start_ns:
            return recording.start_ns
        following = (reader or Reader(recording)).after(recording.channels, self.start_time)
        return int(following.log_time.min(initial=recording.end_ns))


@dataclass(frozen=True)
class Catalog:
    """`columns` are the episode table's other columns, where there are any."""

    episodes: list[Episode]
    columns: pa.Table | None
    options: ScanOptions

    @property
    def recordings(self) -> list[Recording]:
        return list(dict.fromkeys(episode.recording for episode in self.episodes))

    def row_columns(self, own: Mapping[str, pa.DataType | None]) -> dict[str, pa.DataType | None]:
        """`path`, a reader's own columns, and the episode table's."""
        columns: dict[str, pa.DataType | None] = {"path": pa.large_string(), **own}
        for field in [] if self.columns is None else self.columns.schema:
            if field.name in columns:
                raise ValueError(
                    f"The table of episodes has a column {field.name!r}, and so have the rows read from it. "
                    "Rename or drop that column of the table."
                )
            columns[field.name] = field.type
        return columns


def open_catalog(paths: Paths, options: ScanOptions) -> Catalog:
    """Reads every summary. A path or row that is repeated exactly counts once."""
    table = paths.to_arrow() if hasattr(paths, "to_arrow") else paths
    if isinstance(table, pa.RecordBatch):
        table = pa.Table.from_batches([table])
    if isinstance(table, pa.Table):
        names, starts, ends = _episode_rows(table)
        columns = table.drop_columns([name for name in _OWN_COLUMNS if name in table.column_names]).combine_chunks()
        found = _locate_all(names, options.settings)
        rows = [
            (location, starts[row], ends[row], row)
            for row, name in enumerate(names)
            for location in (merge_splits(found[name]) if options.merge_splits else found[name])
        ]
    else:
        columns = None
        found = _locate_all(_path_list(paths), options.settings)
        locations = list({location.path: location for group in found.values() for location in group}.values())
        rows = [(one, None, None, 0) for one in (merge_splits(locations) if options.merge_splits else locations)]

    distinct = list({location.path: location for location, *_ in rows}.values())
    opened = dict(zip((one.path for one in distinct), open_all(distinct, options.settings), strict=True))
    episodes: list[Episode] = []
    seen: dict[object, list[int]] = defaultdict(list)
    for location, start, end, row in rows:
        same_span = seen[location.path, start, end]
        repeats = any(
            not columns or not columns.num_columns or columns[other : other + 1] == columns[row : row + 1]
            for other in same_span
        )
        if (recording := opened[location.path]) and not repeats:
            same_span.append(row)
            start_ns = max(recording.start_ns, options.start_ns, -FOREVER if start is None else start)
            end_ns = min(recording.end_ns, options.end_ns, FOREVER if end is None else end)
            episodes.append(Episode(recording, start, end, start_ns, end_ns, row))
    return Catalog(episodes, columns if columns is not None and columns.num_columns else None, options)


def _path_list(paths: Any) -> list[str]:
    expected = "paths must be a path, a list of paths, or a Daft or Arrow table with a `path` column"
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    elif isinstance(paths, bytes | dict) or hasattr(paths, "columns") or not hasattr(paths, "__iter__"):
        raise TypeError(f"{expected}, not a {type(paths).__name__}.")
    paths = list(paths)
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"{expected}, but it holds a {type(path).__name__}.")
    if not paths or "" in paths:
        raise ValueError(f"{expected}, but it is empty.")
    return [os.fspath(path) for path in paths]


def _locate_all(names: Sequence[str], settings: Settings) -> dict[str, list[Location]]:
    def attempt(name: str) -> list[Location]:
        try:
            return locate(name, settings)
        except McapError as error:
            if len(distinct) == 1:
                raise
            settings.skip_or_raise(str(error).partition(": ")[0], "file", error, "It is left out")
            return []

    distinct = list(dict.fromkeys(names))
    return dict(zip(distinct, overlapped(attempt, distinct, remote=False), strict=True))


def _episode_rows(table: pa.Table) -> tuple[list[str], list[int | None], list[int | None]]:
    if "path" not in table.column_names:
        raise ValueError(f"A table of episodes needs a `path` column; this one has {table.column_names}.")
    names, starts, ends = table["path"].to_pylist(), _times(table, "start_time"), _times(table, "end_time")
    for row, (name, start, end) in enumerate(zip(names, starts, ends, strict=True)):
        if not name or not isinstance(name, str):
            raise ValueError(f"Row {row} of the table of episodes has no text for its path.")
        if start is not None and end is not None and start > end:
            raise ValueError(f"Row {row} of the table of episodes has its end_time ({end}) before its start ({start}).")
    return names, starts, ends


def _times(table: pa.Table, name: str) -> list[int | None]:
    if name not in table.column_names:
        return [None] * len(table)
    column = table[name]
    if pa.types.is_timestamp(column.type) and column.type.tz:
        column = column.cast(pa.timestamp("ns", column.type.tz)).cast(pa.int64())
    return [None if value is None else time_ns(f"The column {name}", value) for value in column.to_pylist()]
