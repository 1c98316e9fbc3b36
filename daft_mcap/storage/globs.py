"""Globs, with one meaning on disk and on every remote store."""

from __future__ import annotations

import fnmatch
import glob
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from typing import NamedTuple

from daft_mcap.runtime import map_on_threads
from daft_mcap.storage.remote import FileVersion, Store

_FOLDERS_LISTED_APART = 64
_LISTING_THREADS = 16

Parts = tuple[str, ...]


class FolderEntries(NamedTuple):
    """The names in a folder. `links` are those of either kind that are symbolic links."""

    files: Collection[str]
    folders: Collection[str]
    links: Collection[str] = ()


def fitting(part: str, names: Collection[str]) -> list[str]:
    """The names that one part of a pattern picks. Brackets stand for themselves where a name has them."""
    if "*" not in part and part in names:
        return [part]
    visible = [name for name in names if part.startswith(".") or not name.startswith(".")]
    readings = dict.fromkeys([part.replace("[", "[[]"), part])
    picks = ([name for name in visible if fnmatch.fnmatchcase(name, reading)] for reading in readings)
    return next(filter(None, picks), [])


def walk(
    pattern: Sequence[str], entries_of: Callable[[Parts], FolderEntries], identity: Callable[[Parts], Hashable] = tuple
) -> Iterator[tuple[Parts, str]]:
    """The folder and name of each file that fits, or lies below a folder that fits. A file may come more than once.

    Links are followed last, so a folder that several routes reach is named by the most direct.
    """
    waiting: deque[tuple[Parts, int]] = deque([((), 0)])
    seen = set()
    while waiting:
        folder, done = waiting.popleft()
        if (visit := (identity(folder), done)) in seen:
            continue
        seen.add(visit)
        files, folders, links = entries_of(folder)
        if done == len(pattern):
            yield from ((folder, name) for name in files)
            below = [(name, done) for name in folders]
        elif pattern[done] == "**":
            waiting.appendleft((folder, done + 1))
            below = [(name, done) for name in folders if not name.startswith(".")]
        else:
            picked = fitting(pattern[done], {*files, *folders})
            if done + 1 == len(pattern):
                yield from ((folder, name) for name in picked if name in files)
            below = [(name, done + 1) for name in picked if name in folders]
        for name, step in sorted(below):
            (waiting.append if name in links else waiting.appendleft)(((*folder, name), step))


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

    tree: dict[Parts, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for key in files:
        names = tuple(key.split("/")[fixed:])
        for depth, name in enumerate(names):
            tree[names[:depth]][depth + 1 < len(names)].add(name)
    fit = walk(parts[fixed:] + ["**", "*"] * pattern.endswith("/"), lambda folder: FolderEntries(*tree[folder]))
    return files, {"/".join([*parts[:fixed], *folder, name]) for folder, name in fit}
