"""Globs, with one meaning on disk and on every remote store."""

from __future__ import annotations

import fnmatch
import glob
import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from daft_mcap.runtime import map_on_threads
from daft_mcap.storage.remote import FileVersion, Store

_FOLDERS_LISTED_APART = 64
_LISTING_THREADS = 16


class FolderEntries(NamedTuple):
    """The names in a folder. `links` are those of either kind that are symbolic links."""

    files: Collection[str]
    folders: Collection[str]
    links: Collection[str] = ()


def fitting(part: str, names: Collection[str]) -> list[str]:
    """The names that one part of a pattern picks. Brackets stand for themselves where a name has them."""
    if "*" not in part and part in names:
        return [part]
    for fits in _readings(part):
        if picked := list(filter(fits, names)):
            return picked
    return []


@lru_cache(maxsize=256)
def _readings(part: str) -> list[Callable[[str], object]]:
    visible = "" if part.startswith(".") else r"(?!\.)"
    readings = dict.fromkeys([part.replace("[", "[[]"), part])
    return [re.compile(visible + fnmatch.translate(reading)).match for reading in readings]


def walk(
    pattern: Sequence[str],
    entries_of: Callable[[str, str], FolderEntries],
    root: str,
    resolve: Callable[[str], str] = str,
    separator: str = "/",
) -> Iterator[tuple[str, str, FolderEntries, Collection[str]]]:
    """Each folder's files that fit, or lie below a folder that fits. A folder may come more than once.

    They come after the folder's path, its real path and its entries. Such paths end with the separator, and `resolve`
    gives the real one of a link. Links are followed last, so a folder that several routes reach is named by the most
    direct.
    """
    waiting: deque[tuple[str, str, int, FolderEntries | None]] = deque([(root, resolve(root), 0, None)])
    seen: list[set[str]] = [set() for _ in range(len(pattern) + 1)]
    while waiting:
        folder, real, done, entries = waiting.popleft()
        if real in seen[done]:
            continue
        seen[done].add(real)
        files, folders, links = entries = entries or entries_of(folder, real)
        if done == len(pattern):
            yield folder, real, entries, files
        elif pattern[done] == "**":
            waiting.appendleft((folder, real, done + 1, entries))
            folders = folders and [name for name in folders if not name.startswith(".")]
        else:
            picked = fitting(pattern[done], [*files, *folders] if folders else files)
            if (done := done + 1) == len(pattern):
                yield folder, real, entries, set(picked).intersection(files) if folders else picked
            folders = folders and set(picked).intersection(folders)
        for name in sorted(folders):
            if name in links:
                waiting.append((below := folder + name + separator, resolve(below), done, None))
            else:
                below = folder + name + separator
                waiting.appendleft((below, below if real == folder else real + name + separator, done, None))


def expand(store: Store, pattern: str) -> tuple[dict[str, FileVersion], set[str]]:
    """The files that were listed, and the keys of those that fit.

    Folders that the first wildcard rules out are not listed, unless many others remain.
    """
    parts = pattern.rstrip("/").split("/")
    fixed = next(index for index, part in enumerate(parts) if glob.has_magic(part))
    base = "/".join(parts[:fixed])
    files: dict[str, FileVersion] = {}
    folders = [base]
    if parts[fixed] != "**":
        files, found = store.list(base, deep=False)
        by_name = {folder.rpartition("/")[2]: folder for folder in found}
        found = [by_name[name] for name in fitting(parts[fixed], by_name)]
        folders = found if len(found) <= _FOLDERS_LISTED_APART else folders
    for listing in map_on_threads(lambda folder: store.list(folder, deep=True), folders, _LISTING_THREADS):
        files |= listing.files

    root = base and f"{base}/"
    names: dict[str, list[str]] = defaultdict(list)
    for key in files:
        cut = key.rfind("/") + 1
        names[key[:cut]].append(key[cut:])
    below: dict[str, set[str]] = defaultdict(set)
    for folder in names:
        while len(folder) > len(root):
            cut = folder.rfind("/", 0, -1) + 1
            folder, name = folder[:cut], folder[cut:-1]
            known = folder in below
            below[folder].add(name)
            if known:
                break

    def entries(folder: str, _: str) -> FolderEntries:
        return FolderEntries(names.get(folder, ()), below.get(folder, ()))

    fit = walk(parts[fixed:] + ["**", "*"] * pattern.endswith("/"), entries, root)
    return files, {folder + name for folder, _, _, picked in fit for name in picked}
