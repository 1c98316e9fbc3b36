"""Which rows of an output folder are packed, left out, or waiting for another try."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from daft_mcap.export.resume.arrow_files import fetch_each, read_table, read_tables, table_bytes
from daft_mcap.export.resume.row_keys import KEY_TYPE, KeySet, key_array
from daft_mcap.jobs.source_digests import hide_paths, plain_paths
from daft_mcap.jobs.state import STATE
from daft_mcap.storage import Folder

_PACKED = f"{STATE}/packed/"
_DROPPED = f"{STATE}/dropped/"
_FAILED = f"{STATE}/failed/"
_SUPERSEDED = f"{STATE}/superseded.rows"

_TEXT = pa.large_string()
ROW = pa.schema({"row_id": _TEXT, "key": KEY_TYPE, "path": _TEXT, "note": _TEXT, "length": pa.int64()})
"""`path` is a digest. `length` is the row's bytes in its file, where the rows lie end to end, and otherwise 0."""

IDENTITY = ["row_id", "key", "path"]

TRIES = 3


def record_packed(folder: Folder, file: str, entries: pa.Table, end_to_end: bool) -> None:
    """Lists the rows of `file` before it is written. They count from the moment that it appears."""
    _write_rows(folder, _PACKED + file + ".rows", entries, end_to_end)


def _write_rows(folder: Folder, name: str, entries: pa.Table, end_to_end: bool = False) -> None:
    # Built anew, so that the bytes owe nothing to how the rows were staged.
    columns = hide_paths(entries.select(ROW.names)).to_pydict()
    columns |= {} if end_to_end else {"length": [0] * len(entries)}
    folder.put(name, table_bytes(pa.table(columns, schema=ROW), "zstd"))


class Ledger:
    """A folder's lists of rows, as they are now."""

    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.sizes = dict(folder.list())
        listed = [name.removeprefix(_PACKED).removesuffix(".rows") for name in self._below(_PACKED)]
        self.files = [name for name in listed if name in self.sizes]
        self._dropped = self._below(_DROPPED)
        self._failed = self._below(_FAILED)
        self.plain_paths: set[str] = set()
        """The source paths that format 1 left in the lists that have been read."""

    def packed(self, files: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """The rows of each file, in the order of `files`."""
        return self._read([f"{_PACKED}{file}.rows" for file in (self.files if files is None else files)])

    def dropped(self) -> Iterator[pa.Table]:
        return self._read(self._dropped)

    def sealed(self) -> pa.Table:
        """The packed and the dropped rows, without their notes."""
        tables = chain([ROW.empty_table()], self.packed(), self.dropped())
        return pa.concat_tables(table.select(IDENTITY) for table in tables)

    def superseded(self) -> pa.Table:
        """The packed and dropped rows that others have replaced. `note` says why."""
        return next(self._read([_SUPERSEDED])) if _SUPERSEDED in self.sizes else ROW.empty_table()

    def is_superseded(self) -> Callable[[pa.Table], np.ndarray]:
        """A test for the rows that `packed` and `dropped` give."""
        keys = KeySet(key_array(self.superseded()["key"]))
        return lambda rows: keys.has_keys(key_array(rows["key"]))

    def record_superseded(self, rows: pa.Table) -> None:
        if len(rows):
            _write_rows(self.folder, _SUPERSEDED, rows)
            self.sizes[_SUPERSEDED] = 0
        elif _SUPERSEDED in self.sizes:
            self.folder.delete([_SUPERSEDED])
            del self.sizes[_SUPERSEDED]

    def migrate(self) -> None:
        """Rewrites each list of format 1 with digests for its paths, also where its file has been deleted."""

        def rewrite(name: str) -> None:
            if plain_paths(rows := read_table(self.folder, name, ROW)):
                _write_rows(self.folder, name, rows, end_to_end=True)

        list(fetch_each(self.folder, rewrite, self._below(STATE)))

    def on_last_try(self, tries: int) -> KeySet:
        failed = pa.concat_tables(rows.select(["key"]) for rows in (ROW.empty_table(), *self._read(self._failed)))
        keys, failures = np.unique(key_array(failed["key"]), return_counts=True)
        return KeySet(keys[failures >= tries - 1])

    def record_dropped(self, entries: pa.Table) -> None:
        self._append(self._dropped, _DROPPED, entries)

    def record_failed(self, entries: pa.Table) -> None:
        """One list for each run that reached its end."""
        self._append(self._failed, _FAILED, entries)

    def forget_failures(self) -> None:
        self.folder.delete(self._failed)
        self._failed = []

    def _append(self, names: list[str], prefix: str, entries: pa.Table) -> None:
        if len(entries):
            number = int(names[-1].removeprefix(prefix).removesuffix(".rows")) + 1 if names else 0
            names.append(f"{prefix}{number:06d}.rows")
            _write_rows(self.folder, names[-1], entries)

    def _below(self, prefix: str) -> list[str]:
        return sorted(name for name in self.sizes if name.startswith(prefix) and name.endswith(".rows"))

    def _read(self, names: Sequence[str]) -> Iterator[pa.Table]:
        for rows in read_tables(self.folder, names, ROW):
            self.plain_paths |= plain_paths(rows)
            yield hide_paths(rows)
