"""Turns the `paths` argument into episodes of opened recordings."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import pyarrow as pa

from daft_mcap.container import Location, Reader, Recording, merge_splits
from daft_mcap.container.splits import Split
from daft_mcap.errors import McapError
from daft_mcap.scan.arguments import ScanOptions
from daft_mcap.scan.episode_table import WINDOW_COLUMNS, episode_rows, with_source_ids
from daft_mcap.scan.locating import split_spans, wanted_by_paths, wanted_by_rows
from daft_mcap.scan.manifest import find_manifest, load_manifest
from daft_mcap.scan.opening import open_all, open_each
from daft_mcap.scan.requested import RequestedSpan, RequestedSpans
from daft_mcap.scan.tick_spans import TickSpans
from daft_mcap.storage import StorageOptions
from daft_mcap.timeline.spans import ALWAYS, Spans
from daft_mcap.timeline.units import FOREVER


class _Table(Protocol):
    def to_arrow(self) -> Any: ...


Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pa.Table | _Table


@dataclass(frozen=True, slots=True)
class Episode:
    """A recording, or the part of one that a table's row names.

    `start_time` and `end_time` are the row's own. `start_ns` and `end_ns` are what is read: those, narrowed to
    `time_range` and to the recording's messages. `row` is the index in `Catalog.columns`. `joined` is that of the
    recording's `Location`. `split` is the path of a bag's file, where the row named one and the times are that file's.
    `tick_spans` are the times that may be samples, where the call has `spans`.
    """

    recording: Recording
    start_time: int | None
    end_time: int | None
    start_ns: int
    end_ns: int
    row: int
    joined: bool = field(default=False, kw_only=True)
    split: str | None = field(default=None, kw_only=True)
    tick_spans: Spans = field(default=ALWAYS, kw_only=True)

    def first_message_ns(self, reader: Reader | None = None) -> int:
        """On any topic, whatever `time_range` is."""
        recording, (first, end) = self.recording, self.recording.own_span
        if self.start_time is None or self.start_time <= first:
            return first
        own = {number for part in recording.splits for number in part.channel_ids.values()}
        return int((reader or Reader(recording)).after(own, self.start_time).log_time.min(initial=end))


@dataclass(frozen=True)
class LeftOut:
    """An episode that could not be located or opened."""

    path: str
    error: McapError
    row: int


@dataclass(frozen=True)
class Catalog:
    """`columns` are the episode table's other columns, where there are any.

    Whatever the paths named is one of `episodes`, one of `left_out`, or counted in `repeats`.
    """

    episodes: list[Episode]
    columns: pa.Table | None
    options: ScanOptions
    left_out: tuple[LeftOut, ...] = ()
    repeats: int = 0

    def with_column(self, name: str, values: pa.Array) -> Catalog:
        """`values` has one for each episode, so each gets a row of its own in the table."""
        columns: dict[str, pa.ChunkedArray] = {}
        if self.columns is not None:
            rows = self.columns.take(pa.array([episode.row for episode in self.episodes], pa.int64()))
            columns.update(zip(rows.column_names, rows.columns, strict=True))
        episodes = [replace(episode, row=row) for row, episode in enumerate(self.episodes)]
        return replace(self, episodes=episodes, columns=pa.table(columns | {name: values}).combine_chunks())

    def beside(self, own: Collection[str]) -> Catalog:
        """For a reader with these columns. Its own windows and row ids take the place of the table's."""
        columns = with_source_ids(self.columns) if self.columns is not None and "row_id" in own else self.columns
        return replace(self, columns=columns).without_columns([name for name in WINDOW_COLUMNS if name in own])

    def without_columns(self, names: Collection[str]) -> Catalog:
        if self.columns is None:
            return self
        kept = [name for name in self.columns.column_names if name not in names]
        return replace(self, columns=self.columns.select(kept) if kept else None)

    def with_all_messages(self) -> Catalog:
        """For a reader of single messages, which also gives those of sidecars from before or after the recording."""
        if not self.options.settings.sidecars.names:
            return self
        episodes = []
        for one in self.episodes:
            span = one.recording.start_ns, one.recording.end_ns
            start_ns, end_ns = _narrowed(span, one.start_time, one.end_time, self.options)
            episodes.append(replace(one, start_ns=start_ns, end_ns=end_ns))
        return replace(self, episodes=episodes)

    @property
    def recordings(self) -> list[Recording]:
        return list(dict.fromkeys(episode.recording for episode in self.episodes))

    def row_columns(self, own: Mapping[str, pa.DataType | None]) -> dict[str, pa.DataType | None]:
        """`path`, a reader's own columns, and the episode table's."""
        columns: dict[str, pa.DataType | None] = {"path": pa.large_string(), **own}
        for column in [] if self.columns is None else self.columns.schema:
            if column.name in columns:
                raise ValueError(
                    f"The table of episodes has a column {column.name!r}, and so have the rows read from it. "
                    "Rename the field, or drop that column of the table, which read_manifest gives for a file."
                )
            columns[column.name] = column.type
        return columns


@dataclass(frozen=True)
class EpisodeListing:
    """What `paths` names, in order, before any of it is opened. It keeps no recording, and threads may share it."""

    wanted: RequestedSpans
    columns: pa.Table | None
    options: ScanOptions
    keep_going: bool = False
    repeats: int = 0
    tick_spans: TickSpans | None = None

    def __len__(self) -> int:
        return len(self.wanted)

    @property
    def paths(self) -> list[str]:
        """Of each one's recording. A row that names a bag's split may yet turn out to be a recording of its own."""
        return self.wanted.paths

    def take(self, indexes: Sequence[int]) -> EpisodeListing:
        return replace(self, wanted=self.wanted.take(indexes))

    def open(self, indexes: Sequence[int] | None = None) -> Catalog:
        """Those at these indexes, or all. Whichever they are, an episode's `row` is its index in the whole table."""
        opened = self.open_each(range(len(self)) if indexes is None else indexes)
        left_out = tuple(one for one in opened if isinstance(one, LeftOut))
        return Catalog(
            [one for one in opened if isinstance(one, Episode)], self.columns, self.options, left_out, self.repeats
        )

    def quietly(self) -> EpisodeListing:
        """One that neither raises nor warns of a recording that it leaves out."""
        return replace(self, keep_going=True)

    def open_each(self, indexes: Sequence[int]) -> list[Episode | LeftOut]:
        options, keep_going, wanted = self.options, self.keep_going, [self.wanted[index] for index in indexes]
        opened = _open(wanted, options, keep_going)
        shared = {one.location.path: opened[one.location.path] for one in wanted if one.split}
        shares = {
            path: span for one in shared.values() if isinstance(one, Recording) for path, span in split_spans(one)
        }
        wanted = [one.alone() if one.split and one.split.path not in shares else one for one in wanted]
        opened |= _open([one for one in wanted if one.location.path not in opened], options, keep_going)

        found: list[Episode | LeftOut] = []
        for location, start, end, row, split in wanted:
            if isinstance(recording := opened[location.path], McapError):
                found.append(LeftOut(location.path, recording, row))
                continue
            if split is not None:
                start, end = shares[split.path]
            episode = _episode(recording, start, end, row, options)
            if location.joined:
                episode = replace(episode, joined=True, split=split.path if split else None)
            if self.tick_spans is not None:
                episode = replace(episode, tick_spans=self.tick_spans.of(recording))
            found.append(episode)
        return found


def open_catalog(
    paths: Paths, options: ScanOptions, *, keep_going: bool = False, spans: Paths | None = None
) -> Catalog:
    """Reads every summary that the plan cache lacks. The arguments are those of `list_paths`."""
    return list_paths(paths, options, keep_going=keep_going, spans=spans).open()


def list_paths(
    paths: Paths, options: ScanOptions, *, keep_going: bool = False, spans: Paths | None = None
) -> EpisodeListing:
    """A path or row that is repeated counts once.

    With `keep_going`, an input that cannot be located or opened goes to `left_out`, whatever `on_error` is. With
    `spans`, the paths count as naming only the recordings that it has.
    """
    tick_spans = None if spans is None else TickSpans(_span_table(spans, options), options)
    paths = list(paths) if isinstance(paths, Iterator) else paths
    if (table := given_table(paths, options.settings.storage)) is not None:
        names, starts, ends, columns = episode_rows(table)
        wanted, repeats = wanted_by_rows(names, starts, ends, columns, options, keep_going)
    else:
        columns = None
        names = path_list(paths)
        wanted, repeats = wanted_by_paths(names, options, keep_going)
    if names and not wanted and options.settings.sidecars.names:
        raise ValueError("paths names only sidecars. Name the recordings that they lie beside.")
    if tick_spans is not None:
        wanted = wanted.take(tick_spans.among(wanted))
    return EpisodeListing(wanted, columns, options, keep_going, repeats, tick_spans)


def given_table(paths: Paths, storage: StorageOptions) -> pa.Table | None:
    """A table of episodes from Daft, Arrow or the path of a manifest. None where `paths` names recordings."""
    table = paths.to_arrow() if hasattr(paths, "to_arrow") else paths
    if isinstance(table, pa.Table | pa.RecordBatch):
        return pa.table(table)
    manifest = find_manifest(path_list(paths), storage)
    return None if manifest is None else load_manifest(manifest)


def _span_table(spans: Paths, options: ScanOptions) -> pa.Table:
    could_be = isinstance(spans, str | os.PathLike | pa.Table | pa.RecordBatch) or hasattr(spans, "to_arrow")
    if not could_be or (table := given_table(spans, options.settings.storage)) is None:
        raise TypeError(
            "spans must be a Daft or Arrow table with `path`, `start_time` and `end_time`, or the path of one in "
            f"Parquet, CSV or JSONL. This {type(spans).__name__} is neither."
        )
    return table


def _open(wanted: Sequence[RequestedSpan], options: ScanOptions, keep_going: bool) -> dict[str, Recording | McapError]:
    distinct = {one.location.path: one.location for one in wanted}
    return dict(zip(distinct, open_each(list(distinct.values()), options.settings, keep_going), strict=True))


def _episode(recording: Recording, start: int | None, end: int | None, row: int, options: ScanOptions) -> Episode:
    return Episode(recording, start, end, *_narrowed(recording.own_span, start, end, options), row)


def _narrowed(span: tuple[int, int], start: int | None, end: int | None, options: ScanOptions) -> tuple[int, int]:
    return (
        max(span[0], options.start_ns, -FOREVER if start is None else start),
        min(span[1], options.end_ns, FOREVER if end is None else end),
    )


def split_episodes(episode: Episode, options: ScanOptions) -> list[Episode]:
    """The episodes that version 1 of the stored formats made of a `joined` one, in order of path. Reads summaries.

    It serves for any bag, since a job that began on a glob may be resumed on the folders.
    """
    files = [part.index.file for part in episode.recording.splits if episode.split in (None, part.index.file.path)]
    locations = [Location(file.path, (file,)) for file in sorted(files, key=lambda file: file.path)]
    if options.merge_splits and not any(split.stamp for split in filter(None, map(Split.of, files))):
        locations = merge_splits(locations)
    span = (episode.start_time, episode.end_time) if episode.split is None else (None, None)
    return [_episode(one, *span, episode.row, options) for one in open_all(locations, options.settings) if one]


def path_list(paths: Any) -> list[str]:
    expected = "paths must be a path, a list of paths, or a Daft or Arrow table with a `path` column"
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    elif isinstance(paths, bytes | dict) or hasattr(paths, "columns") or not hasattr(paths, "__iter__"):
        raise TypeError(f"{expected}, not a {type(paths).__name__}.")
    paths = list(paths)
    for kind in dict.fromkeys(map(type, paths)):
        if not issubclass(kind, str | os.PathLike):
            raise TypeError(f"{expected}, but it holds a {kind.__name__}.")
    if not paths or "" in paths:
        raise ValueError(f"{expected}, but it is empty.")
    return list(map(os.fspath, paths))
