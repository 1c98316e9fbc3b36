"""Globs over a remote store, with the meaning that they have on disk."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase

from daft_mcap.storage.remote import Stamp, Store

_FOLDERS_LISTED_APART = 64


def matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether a path, or a folder above it, fits. Both are split at `/`."""
    if not pattern or not parts:
        return not pattern
    hidden = parts[0].startswith(".") and not pattern[0].startswith(".")
    if pattern[0] == "**":
        return matches(pattern[1:], parts) or (not hidden and matches(pattern, parts[1:]))
    fits = parts[0] == pattern[0] or (not hidden and fnmatchcase(parts[0], pattern[0]))
    return fits and matches(pattern[1:], parts[1:])


def expand(store: Store, pattern: str) -> dict[str, Stamp]:
    """The files that fit. Folders that the first wildcard rules out are not listed, unless many others remain."""
    parts = pattern.rstrip("/").split("/")
    fixed = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    base = "/".join(parts[:fixed])
    files: dict[str, Stamp] = {}
    folders = [base]
    if parts[fixed] != "**":
        files, found = store.list(base, deep=False)
        found = [folder for folder in found if matches(parts[: fixed + 1], folder.split("/"))]
        folders = found if len(found) <= _FOLDERS_LISTED_APART else folders
    with ThreadPoolExecutor(16) as threads:
        for listing in threads.map(lambda folder: store.list(folder, deep=True), folders):
            files |= listing.files
    if pattern.endswith("/"):
        parts.append("*")
    return {key: stamp for key, stamp in files.items() if matches(parts, key.split("/"))}
