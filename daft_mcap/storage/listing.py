"""The files that a folder or a glob names, on disk or on a remote store."""

from __future__ import annotations

import glob
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from daft_mcap.errors import McapError
from daft_mcap.storage.base import File, MissingFileError
from daft_mcap.storage.bucket import Bucket
from daft_mcap.storage.file_list import FileList, GlobMatches
from daft_mcap.storage.globs import expand
from daft_mcap.storage.local import LocalFile, entries_in, list_local
from daft_mcap.storage.locations import FILE_NAME, local_path, parse_remote
from daft_mcap.storage.options import StorageOptions
from daft_mcap.storage.remote import FileVersion, RemoteFile, Store
from daft_mcap.storage.web_store import WebStore

_PINNED_FROM = 16
_LISTED_FOR_EACH = 8


def list_matches(location: str, options: StorageOptions) -> GlobMatches | None:
    """Every file below a folder or matching a glob, sorted by path, and those beside them. None for one file."""
    remote = parse_remote(location, options)
    if remote is None:
        return list_local(local_path(location))
    store, key = remote
    folder, pattern = not key or key.endswith("/"), glob.has_magic(key)
    if isinstance(store, WebStore) and not folder and "*" not in key:
        return None
    # What exists under exactly this name comes before any reading of it as a pattern.
    if "*" not in key and "?" not in key:
        if not FILE_NAME.search(key):
            found = store.list(key.rstrip("/"), deep=True).files
            if found or (folder and not pattern):
                return GlobMatches(files := _files(store, found, found), files.only([]))
        if not pattern or (not folder and _exists(store, key)):
            return None
    listed, fit = expand(store, key)
    folders = {name.rpartition("/")[0] for name in fit}
    near = [name for name in listed if name not in fit and name.rpartition("/")[0] in folders]
    return GlobMatches(_files(store, listed, fit), _files(store, listed, near))


def _files(store: Store, listed: dict[str, FileVersion], keys: Iterable[str]) -> FileList:
    root = store.path("") + "/"
    return FileList([root + key for key in sorted(keys)], partial(_listed_object, store, listed, len(root)))


def _listed_object(store: Store, listed: dict[str, FileVersion], root_length: int, path: str) -> File:
    return RemoteFile(store, key := path[root_length:], listed[key])


def _exists(store: Store, key: str) -> bool:
    with suppress(MissingFileError):
        return RemoteFile(store, key).size >= 0
    return False


def list_beside(location: str, options: StorageOptions) -> list[File]:
    """Every file in the folder of the file at `location`, which need not exist."""
    remote = parse_remote(location, options)
    if remote is None:
        folder = os.path.dirname(os.path.abspath(local_path(location)))
        return [LocalFile(os.path.join(folder, name)) for name in entries_in(folder).files]
    store, key = remote
    found = store.list(posixpath.dirname(key), deep=False).files
    return list(_files(store, found, found))


def pin_versions(files: Iterable[File]) -> None:
    """Learns the versions of many objects that were named by their URLs from a listing, and not by a request each.

    Any that it misses, as with a key that may not list, are asked for when they are needed.
    """
    by_bucket: dict[Bucket, dict[str, RemoteFile]] = defaultdict(dict)
    for file in files:
        if isinstance(file, RemoteFile) and (place := file.unpinned) and isinstance(place[0], Bucket):
            by_bucket[place[0]][place[1]] = file
    for bucket, own in by_bucket.items():
        if len(own) >= _PINNED_FROM:
            with suppress(McapError):
                for key, version in bucket.versions(sorted(own), _LISTED_FOR_EACH * len(own)).items():
                    own[key].pin(version)
