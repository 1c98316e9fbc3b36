"""Keeps bytes by key between runs, in one SQLite file. It is only a cache, so every failure is a miss."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng

FORMAT = 1
MOST_BYTES = 2 << 30
FILE_NAME = "plans.sqlite"

_KEYS_PER_QUERY = 500
_BUSY_S = 3.0
_REST_S = 60.0
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)

# SQLite's locks must not cross a fork. So a connection lasts for one call, and a fork waits for that to end.
_in_use = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_in_use.acquire, after_in_parent=_in_use.release, after_in_child=_in_use.release)
_locked_at: dict[Path, float] = {}


def plan_folder() -> Path | None:
    """The user's own folder, below `DAFT_MCAP_PLANS`. None where that is "off", or no private folder can be had."""
    setting = os.environ.get("DAFT_MCAP_PLANS", "").strip()
    if setting.lower() in ("off", "0", "false", "no", "none"):
        return None
    if "://" in setting:
        raise ValueError('DAFT_MCAP_PLANS must be a folder on a disk, or "off", and not a URL.')
    user = os.getuid() if hasattr(os, "getuid") else 0
    with suppress(OSError, RuntimeError):
        parent = Path(setting or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "daft-mcap", "plans"))
        folder = parent.expanduser().absolute() / f"v{FORMAT}-{user}"
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.lstat()
        # Whoever may write there could make a reader see other topics and times.
        if os.name == "nt" or (status.st_uid == user and not status.st_mode & 0o077):
            return folder
    return None


def get_many(keys: Collection[bytes]) -> dict[bytes, bytes]:
    """Those that are there and whole."""
    rows = _select("key, crc, value", list(keys))
    return {key: value for key, crc, value in rows if isinstance(value, bytes) and crc == _crc(key, value)}


def keys_among(keys: Collection[bytes]) -> set[bytes]:
    return {key for (key,) in _select("key", list(keys))}


def _select(columns: str, keys: list[bytes]) -> list[Any]:
    rows: list[Any] = []
    with suppress(_Unusable), _database(bool(keys)) as database:
        for first in range(0, len(keys), _KEYS_PER_QUERY):
            some = keys[first : first + _KEYS_PER_QUERY]
            rows += database.execute(f"SELECT {columns} FROM entries WHERE key IN ({','.join('?' * len(some))})", some)
    return [row for row in rows if isinstance(row[0], bytes)]


def put_many(entries: Mapping[bytes, bytes]) -> None:
    """Other processes see them once it returns. Past `MOST_BYTES`, those that were put longest ago go."""
    rows = [(key, _crc(key, value), value) for key, value in entries.items() if len(value) <= MOST_BYTES // 8]
    with suppress(_Unusable), _database(bool(rows)) as database:
        database.execute("BEGIN IMMEDIATE")
        database.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
        while _used_bytes(database) > MOST_BYTES:
            oldest = "SELECT min(rowid) + (max(rowid) - min(rowid)) / 8 FROM entries"
            if not database.execute(f"DELETE FROM entries WHERE rowid <= ({oldest})").rowcount:
                break
        database.execute("COMMIT")


class _Unusable(Exception):
    """The store is off, locked, full, read-only or damaged."""


def _crc(key: bytes, value: bytes) -> int:
    return zlib_ng.crc32(value, zlib_ng.crc32(key))


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        int(database.execute(f"PRAGMA {name}").fetchone()[0]) for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


@contextmanager
def _database(needed: bool) -> Iterator[sqlite3.Connection]:
    if not needed or (folder := plan_folder()) is None:
        raise _Unusable
    path = folder / FILE_NAME
    with _in_use:
        if time.monotonic() < _locked_at.get(path, -_REST_S) + _REST_S:
            raise _Unusable
        try:
            # The default journal, since a write-ahead log does not work on NFS. The CRCs stand in for fsync.
            with closing(sqlite3.connect(path, _BUSY_S, isolation_level=None)) as database:
                database.execute("PRAGMA synchronous = OFF")
                database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, crc INTEGER, value BLOB)")
                yield database
        except (sqlite3.Error, UnicodeDecodeError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                _locked_at[path] = time.monotonic()
            elif code in _DAMAGED:
                with suppress(OSError):
                    path.unlink()
            raise _Unusable from None
