"""Keeps finished rows safe until they are packed.

A worker writes each batch as one segment: its bytes, then its entries, then their length. A segment appears whole or
not at all, and needs no other file. The journal only repeats the entries of many segments, so that a rerun need not
open each.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from uuid import uuid4

import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.export.keys import KEY_TYPE
from daft_mcap.export.tables import fetch_each, parse_table, read_table, table_bytes
from daft_mcap.jobs.lock import STATE
from daft_mcap.jobs.source_digests import hide_paths, plain_paths
from daft_mcap.storage import Buffer, Folder

STAGED = f"{STATE}/staged"
_JOURNAL = f"{STATE}/journal"
_SEGMENTS_PER_JOURNAL = 500
_LENGTH_BYTES = 8
_USUAL_TAIL_BYTES = 8192

ENTRY = pa.schema(
    {
        "row_id": pa.large_string(),
        "key": KEY_TYPE,
        "path": pa.large_string(),
        "note": pa.large_string(),
        "kept": pa.bool_(),
        "segment": pa.large_string(),
        "offset": pa.int64(),
        "length": pa.int64(),
        "item": pa.int32(),
    }
)
"""A staged row. Its content is row `item` of the `length` bytes at `offset` in its segment."""

_REPEATING = pa.dictionary(pa.int32(), pa.large_string())
_FOLDED = pa.schema(f.with_type(_REPEATING) if f.name in ("path", "note", "segment") else f for f in ENTRY)


def new_segment() -> str:
    return uuid4().hex


def write_segment(folder: Folder, segment: str, content: Sequence[Buffer], entries: pa.Table) -> None:
    footer = table_bytes(hide_paths(entries))
    folder.put(f"{STAGED}/{segment}", b"".join([*content, footer, len(footer).to_bytes(_LENGTH_BYTES, "little")]))


def delete_segments(folder: Folder, segments: Sequence[str]) -> None:
    folder.delete([f"{STAGED}/{segment}" for segment in segments])


def _read_entries(folder: Folder, segment: str) -> pa.Table:
    file = folder.file(f"{STAGED}/{segment}")
    try:
        tail = file.tail(_USUAL_TAIL_BYTES)
        length = int.from_bytes(tail[-_LENGTH_BYTES:], "little") + _LENGTH_BYTES
        if length > len(tail):
            tail = file.tail(length)
    except FileNotFoundError:  # A running job has just packed it.
        return ENTRY.empty_table()
    return parse_table(bytes(tail[-length:-_LENGTH_BYTES]), file.path)


def _fold(tables: Sequence[pa.Table]) -> pa.Table:
    table = pa.concat_tables([ENTRY.empty_table(), *tables]).combine_chunks()
    return pa.table(
        [table[f.name].dictionary_encode() if f.type == _REPEATING else table[f.name] for f in _FOLDED], schema=_FOLDED
    )


class Staging:
    """The entries of every segment in a folder. Only the job that holds the folder may change it."""

    def __init__(self, folder: Folder, listing: Collection[str]) -> None:
        self._folder = folder
        segments = pa.array([name.rpartition("/")[2] for name in listing if name.startswith(STAGED)], pa.large_string())
        self._journals = [name for name in listing if name.startswith(_JOURNAL)]
        tables = fetch_each(folder, lambda name: read_table(folder, name), self._journals)
        journaled = pa.concat_tables([_FOLDED.empty_table(), *(table for table in tables if table is not None)])
        named = journaled["segment"].cast(pa.large_string())
        listed = journaled.filter(pc.is_in(named, segments))
        unknown = segments.filter(pc.invert(pc.is_in(segments, named.combine_chunks()))).to_pylist()
        unlisted = list(fetch_each(folder, lambda segment: _read_entries(folder, segment), unknown))
        self.plain_paths: set[str] = set().union(*map(plain_paths, [listed, *unlisted]))
        """The source paths that format 1 left in the segments."""
        self._folded = [hide_paths(listed)]
        self._recent = [hide_paths(entries) for entries in unlisted]

    def add(self, entries: pa.Table) -> None:
        """Takes note of a segment that a worker has written."""
        self._recent.append(entries)
        if len(self._recent) >= _SEGMENTS_PER_JOURNAL:
            self._folded.append(_fold(self._recent))
            self._recent = []
            self._journals.append(f"{_JOURNAL}/{uuid4().hex}")
            self._folder.put(self._journals[-1], table_bytes(hide_paths(self._folded[-1]), "zstd"))

    def entries(self) -> pa.Table:
        return pa.concat_tables([*self._folded, _fold(self._recent)])

    def clear(self) -> None:
        self._folder.delete([name for name, _ in self._folder.list(STAGED)] + self._journals)
        self._folded, self._recent, self._journals = [], [], []
