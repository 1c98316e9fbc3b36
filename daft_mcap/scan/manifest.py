"""Reads a manifest as a table of episodes."""

from __future__ import annotations

import math
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.errors import McapError, Warner
from daft_mcap.runtime import overlapped
from daft_mcap.scan.episode_table import WINDOW_COLUMNS, episode_rows
from daft_mcap.scan.manifest_formats import Sheet, parse_parquet, parse_sheet
from daft_mcap.storage import File, MissingFileError, StorageOptions, is_url, open_file, open_folder

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet", ".xlsx", ".xls")
# Parts are numbered. `episodes.parquet` beside `rejected.parquet` is two tables.
_PART = re.compile(r"[^/]*-\d[^/]*\.parquet")
_TIMES = ("start_time", "end_time")
_STANDS_FOR_SEVERAL = re.compile(r"[*?[{]")
_TOTALS = re.compile(
    r"[^\w./]*((grand|sub)[ -]?)?"
    r"(totals?|totale|totaal|sum|summe|somme|suma|gesamt\w*|average|mean|count|合計|合计|总计|Σ)"
    r"([ :(][^/\\]*)?",
    re.IGNORECASE,
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_WHOLE = re.compile(r"\d{1,19}|\d{1,3}(?:[,. \xa0\u202f']\d{3}){2,6}")
_BELOW_MICROSECONDS = re.compile(r":\d\d[.,]\d{6}(\d{1,3})")


class Manifest(NamedTuple):
    """One file, or the Parquet files of a folder, as Daft writes a table."""

    path: str
    files: Sequence[File]


def find_manifest(paths: Sequence[str], storage: StorageOptions) -> Manifest | None:
    """The manifest that is given in place of recordings, if one is. Only names tell."""
    if len(paths) == 1 and (folder := _parquet_folder(paths[0], storage)):
        return folder
    others = (path for path in paths if path[-5:] != ".mcap" or "?" in path)
    files = (open_file(path, storage) for path in others if any(map(path.lower().__contains__, _SUFFIXES)))
    manifests = [file for file in files if file.name.lower().endswith(_SUFFIXES) and not os.path.isdir(file.path)]
    if manifests and len(paths) > 1:
        raise McapError("a manifest must be the only input. List the other recordings in it.", path=manifests[0].path)
    return Manifest(manifests[0].path, manifests) if manifests else None


def open_manifest(location: str, storage: StorageOptions) -> Manifest:
    """Whatever its name is."""
    file = open_file(location, storage)
    return _parquet_folder(location, storage) or Manifest(file.path, [file])


def _parquet_folder(location: str, storage: StorageOptions) -> Manifest | None:
    """A remote one must be named like a Parquet file, so that a folder of recordings is not listed twice."""
    names: Iterable[str] = ()
    if is_url(location) and not location.lower().startswith("file:"):
        if location.lower().rstrip("/").endswith(".parquet") and not location.lower().startswith("http"):
            with suppress(MissingFileError):
                if not location.endswith("/") and open_file(location, storage).size >= 0:
                    return None
            names = [name for name, _ in open_folder(location, storage).list()]
    else:
        with suppress(OSError), os.scandir(open_file(location, storage).path) as entries:
            names = _parts(entry.name for entry in entries)
    if not (names := _parts(names)):
        return None
    folder = open_folder(location, storage)
    return Manifest(folder.path, [folder.file(name) for name in names])


def _parts(names: Iterable[str]) -> list[str]:
    """Empty as soon as any other file is met."""
    parts = []
    for name in names:
        if name[0] != "." and name != "_SUCCESS":
            if not _PART.fullmatch(name):
                return []
            parts.append(name)
    return sorted(parts)


def load_manifest(file: Manifest, *, every_row: bool = False) -> pa.Table:
    """With `every_row`, repeated episodes stay, and nothing is said of missing recordings."""
    parts = overlapped(lambda part: bytes(part.read(0, part.size)), file.files, file.files[0].remote)
    sheet = parse_parquet(file.path, parts) if len(parts) > 1 else parse_sheet(file.path, parts[0])
    if not sheet.line_numbers:
        raise McapError("the manifest has no episodes. Add a row with a path for each.", path=file.path)
    paths = [_resolved(sheet, row, value, file) for row, value in enumerate(sheet.values("path"))]
    columns = {"path": pa.array(paths, pa.large_string())}
    for name in [name for name in (*_TIMES, *WINDOW_COLUMNS, "task") if name in sheet.columns]:
        parse, kind = (_text, pa.large_string()) if name == "task" else (_nanoseconds, pa.int64())
        columns[name] = pa.array([parse(sheet, row, name, value) for row, value in enumerate(sheet.values(name))], kind)
    table = pa.table({name: columns[name] if name in columns else sheet.array(name) for name in sheet.columns})

    _refuse_totals(sheet, table, paths)
    for start_name, end_name in (_TIMES, WINDOW_COLUMNS):
        if start_name in columns and end_name in columns:
            row = pc.index(pc.less_equal(columns[end_name], columns[start_name]), True).as_py()
            if row >= 0:
                start, end = columns[start_name][row], columns[end_name][row]
                raise sheet.error(row, f"{end_name} ({end}) is not after {start_name} ({start}). Correct one of them.")
    _, starts, ends, _ = episode_rows(table)
    if any(name in columns for name in WINDOW_COLUMNS):
        spans = {name: pa.array(times, pa.int64()) for name, times in zip(_TIMES, (starts, ends), strict=True)}
        table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | spans)

    if every_row:
        return table
    warner = Warner()
    firsts: dict[tuple[str, int | None, int | None], int] = {}
    for row, (path, start, end) in enumerate(zip(paths, starts, ends, strict=True)):
        first = firsts.setdefault((path, start, end), row)
        differing = (name for name in table.column_names if table[name][first] != table[name][row])
        if first != row and (column := next(differing, None)):
            message = f"{sheet.where(row)} repeats the episode of {sheet.where(first)} with another {column}."
            warner.warn(file.path, "repeat", f"{message} The first is used.")
        if _is_missing(path):
            warner.warn(file.path, "missing", f"{sheet.where(row)}: there is no file at {path}.")
    return table.take(list(firsts.values()))


def _refuse_totals(sheet: Sheet, table: pa.Table, paths: list[str]) -> None:
    """A row of totals has a label where its path would be: a word for a total, or any beside a column's sum."""
    labels = [label.strip() for label in sheet.values("path")]
    numbers = [one for one in table.columns if pa.types.is_integer(one.type) or pa.types.is_floating(one.type)]
    last = len(labels) - 1
    sums_up = last > 1 and not re.search(r"[/\\]|\.\w", labels[last]) and any(map(_ends_with_its_sum, numbers))
    for row, (label, path) in enumerate(zip(labels, paths, strict=True)):
        named = ".mcap" not in label.lower() and _TOTALS.fullmatch(label)
        if (named and not os.path.exists(path)) or (row == last and sums_up and _is_missing(path)):
            raise sheet.error(
                row, f"the path is {label!r}: this is a row of totals, not an episode. Remove it, or write ./{label}."
            )


def _is_missing(path: str) -> bool:
    return not is_url(path) and not os.path.exists(path) and not _STANDS_FOR_SEVERAL.search(path)


def _ends_with_its_sum(column: pa.ChunkedArray) -> bool:
    *above, last = column.to_pylist()
    terms = [value for value in above if value]
    return len(terms) > 1 and last is not None and math.isclose(sum(terms), last)


def _resolved(sheet: Sheet, row: int, value: Any, manifest: Manifest) -> str:
    if not isinstance(value, str) or not (path := value.strip()):
        found = "no path" if isinstance(value, str | None) else f"the path {value!r}, which is not text"
        raise sheet.error(row, f"the row has {found}. Name the episode's recording, or remove the row.")
    if path[0] == "/" and "\\" not in path:
        return os.path.normpath(path)
    if is_url(path):
        return path
    if manifest.files[0].remote and not path.startswith(("/", "~")):
        scheme, _, location = manifest.path.partition("://")
        return f"{scheme}://" + posixpath.normpath(posixpath.join(posixpath.dirname(location), path.replace("\\", "/")))
    folder = os.path.dirname(manifest.path)
    if "\\" in path and not os.path.exists(os.path.join(folder, path)):
        path = path.replace("\\", "/")
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))


def _text(sheet: Sheet, row: int, name: str, value: Any) -> str | None:
    if isinstance(value, dict | list | bytes):
        raise sheet.error(row, f"{name} must be text, not {value!r}.")
    return None if _is_absent(value) else str(value).replace("\xa0", " ").strip() or None


def _is_absent(value: Any) -> bool:
    """pandas writes an empty cell as NaN."""
    return value is None or value == "" or (isinstance(value, float) and math.isnan(value))


def _nanoseconds(sheet: Sheet, row: int, name: str, value: Any) -> int | None:
    if _is_absent(value):
        return None
    text = value.strip().removesuffix(".0") if isinstance(value, str) else str(value)
    if _WHOLE.fullmatch(text):
        time_ns = int(re.sub(r"\D", "", text))
    else:
        try:
            parsed = datetime.fromisoformat(text)
        except ValueError:
            rounded = "A spreadsheet or a float may have rounded it. " if re.search(r"\d[eE]\+?\d", text) else ""
            raise sheet.error(
                row,
                f"{name} is {value!r}. {rounded}Give whole nanoseconds, or a time such as 2025-03-01T12:00:00.5Z.",
            ) from None
        if parsed.tzinfo is None:
            raise sheet.error(row, f"{name} is {value!r}, which has no time zone. Add Z or an offset such as +01:00.")
        rest = _BELOW_MICROSECONDS.search(text)
        time_ns = (parsed - _EPOCH) // timedelta(microseconds=1) * 1000 + (int(rest[1].ljust(3, "0")) if rest else 0)
    if not 0 <= time_ns < 2**63:
        raise sheet.error(row, f"{name} is {value!r}, which is outside the years 1970 to 2262. Correct it.")
    return time_ns
