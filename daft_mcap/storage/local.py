"""The local file system."""

from __future__ import annotations

import functools
import glob
import os
import re
import stat
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import islice
from pathlib import Path
from uuid import uuid4

from daft_mcap.errors import McapError
from daft_mcap.runtime import overlapped
from daft_mcap.storage.base import Buffer, File, FileChangedError, Folder, MissingFileError, UnreadableFile
from daft_mcap.storage.file_list import FileList, GlobMatches
from daft_mcap.storage.globs import FolderEntries, walk
from daft_mcap.storage.ranges import read_range

_PARTIAL = ".partial"
_LISTED_FROM = 16
_FILE_NAME = re.compile(
    r"\.(mcap|zstd?|bag|db3|ya?ml|toml|jsonl?|xml|csv|parquet|txt|md|log|py|sh|so|jpe?g|png|mp4|zip|tar|gz)$", re.I
)
"""A dangling link with any other name may have led to a folder of recordings."""
_SYSTEM_FOLDER = re.compile(r"\..*|lost\+found|System Volume Information|\$RECYCLE\.BIN", re.I)
"""Disks come with these, closed to their users."""
_TICK_NS, _COARSE_TICK_NS = 50 * 10**6, 3 * 10**9
"""Two changes this close together may leave the same times. Some file systems count in steps of one or two seconds."""
_EARLIEST_NS = 10**18
"""Images that are built to be reproducible give all files a time near the epoch."""


@contextmanager
def _named(path: str, doing: str) -> Iterator[None]:
    try:
        yield
    except McapError:
        raise
    except FileNotFoundError as error:
        if os.path.islink(path):
            raise MissingFileError(
                f"it is a link to {os.readlink(path)}, which is not there. Fetch or mount that, or remove the link.",
                path=path,
            ) from error
        raise MissingFileError("no such file or folder. Check the path.", path=path) from error
    except OSError as error:
        raise McapError(f"cannot {doing}: {error.strerror}. Fix that and run again.", path=path) from error


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class LocalFile(File):
    remote = False
    _status: tuple[int, int, str | None] | None = None

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)

    @cached_property
    def real_path(self) -> str:
        return os.path.realpath(self.path)

    def beside(self, name: str) -> File:
        return LocalFile(os.path.join(os.path.dirname(self.path), name))

    @property
    def _pinned(self) -> tuple[int, int]:
        return (self._status or self._look())[:2]

    def _look(self) -> tuple[int, int, str | None]:
        now = time.time_ns()
        try:
            status = os.stat(self.path)
        except OSError:
            with _named(self.path, "read it"):
                raise
        size, written, changed = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        tick = _TICK_NS if changed % 10**9 else _COARSE_TICK_NS
        settled = _EARLIEST_NS < changed < now - tick and abs(now - written) > tick
        self._status = self._status or (
            size,
            written,
            f"{size} {written} {changed} {status.st_ino}" if settled else None,
        )
        return self._status

    @property
    def origin(self) -> str:
        return ""

    @property
    def validator(self) -> str | None:
        validator = (self._status or self._look())[2]
        # A user's groups, or a server's rules, can take the right to read away and leave the file as it was.
        return validator if os.access(self.path, os.R_OK) else None

    @property
    def size(self) -> int:
        return self._pinned[0]

    @property
    def version(self) -> str:
        return "{}-{}".format(*self._pinned)

    def read(self, offset: int, length: int) -> Buffer:
        length = min(length, self.size - offset)
        if length <= 0:
            return b""
        with _named(self.path, "read it"), open(self.path, "rb", buffering=0) as stream:
            data = read_range(stream, offset, length)
            if _identity(os.fstat(stream.fileno())) != self._pinned:
                raise FileChangedError.of(self.path)
        return data


class LocalFolder(Folder):
    remote = False

    def __init__(self, path: str) -> None:
        self.path = os.path.abspath(path)

    def file(self, name: str) -> File:
        return LocalFile(os.path.join(self.path, name))

    def get(self, name: str) -> bytes | None:
        path = os.path.join(self.path, name)
        with _named(path, "read it"), suppress(FileNotFoundError), open(path, "rb") as stream:
            return stream.read()
        return None

    def put(self, name: str, parts: Buffer | Iterable[Buffer]) -> None:
        with self._written(name, parts) as (partial, path):
            os.replace(partial, path)

    def put_new(self, name: str, data: Buffer) -> bool:
        with self._written(name, data) as (partial, path), suppress(FileExistsError):
            os.link(partial, path)
            return True
        return False

    def list(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        folders = os.walk(os.path.join(self.path, prefix))
        for path in (os.path.join(parent, name) for parent, _, names in folders for name in names):
            if not path.endswith(_PARTIAL):
                with suppress(FileNotFoundError):
                    yield os.path.relpath(path, self.path).replace(os.sep, "/"), os.path.getsize(path)

    def delete(self, names: Iterable[str]) -> None:
        for name in names:
            path = os.path.join(self.path, name)
            with _named(path, "delete it"), suppress(FileNotFoundError):
                os.unlink(path)

    def sweep(self, prefix: str = "", *, deep: bool) -> None:
        leftovers = Path(self.path, prefix).glob(f"{'**/' * deep}.*{_PARTIAL}")
        self.delete([str(path.relative_to(self.path)) for path in leftovers])

    @contextmanager
    def _written(self, name: str, parts: Buffer | Iterable[Buffer]) -> Iterator[tuple[str, str]]:
        path = os.path.join(self.path, name)
        partial = os.path.join(os.path.dirname(path), f".{uuid4().hex}{_PARTIAL}")
        try:
            with _named(path, "write it"):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(partial, "wb") as stream:
                    stream.writelines([parts] if isinstance(parts, bytes | memoryview) else parts)
                    stream.flush()
                    os.fsync(stream.fileno())
                yield partial, path
        finally:
            with suppress(OSError):
                os.unlink(partial)


def entries_in(folder: str) -> FolderEntries:
    """A fleet has a folder for each episode, so this does little beside the system's own work."""
    files: list[str] = []
    folders: list[str] = []
    links = set()
    try:
        with os.scandir(folder) as scan:
            for entry in scan:
                if entry.is_file(follow_symlinks=False):
                    files.append(entry.name)
                elif not entry.is_symlink():
                    (folders if entry.is_dir() else files).append(entry.name)
                else:
                    links.add(entry.name)
                    may_be_folder = os.path.isdir(entry) or not (os.path.exists(entry) or _FILE_NAME.search(entry.name))
                    (folders if may_be_folder else files).append(entry.name)
    except OSError:
        with _named(os.path.normpath(folder), "list it"):
            raise
    return FolderEntries(files, folders, links)


def list_local(location: str) -> GlobMatches | None:
    """None where `location` names one file. A folder that cannot be listed is matched as an `UnreadableFile`."""
    if not os.path.isdir(location) and (os.path.lexists(location) or not glob.has_magic(location)):
        return None
    root, *pattern = Path(os.path.abspath(location)).parts
    while pattern and (os.path.isdir(location) or "*" not in pattern[0]) and os.path.isdir(Path(root, pattern[0])):
        root = os.path.join(root, pattern.pop(0))
    if pattern and location.endswith(("/", os.sep)):
        pattern += ["**", "*"]
    root = os.path.join(root, "")
    above = {os.path.join(parent, "") for parent in Path(root).resolve().parents}
    unreadable: dict[str, File] = {}

    def resolve(folder: str) -> str:
        return os.path.join(os.path.realpath(folder), "")

    def entries(folder: str, real: str) -> FolderEntries:
        try:
            # A link to a folder above the root would take in everything beside the root.
            if real not in above:
                return entries_in(folder)
        except McapError as error:
            path = os.path.normpath(folder)
            if folder == root or not _SYSTEM_FOLDER.fullmatch(os.path.basename(path)):
                unreadable[path] = UnreadableFile(path, error)
        return FolderEntries((), ())

    files, beside, real_of = list[str](), list[str](), dict[str, str]()

    def add(paths: list[str], folder: str, real: str, names: Collection[str], links: Collection[str]) -> None:
        for name in names:
            paths.append(path := folder + name)
            if name in links:
                real_of[path] = os.path.realpath(path)
            elif real != folder:
                real_of[path] = real + name

    if pattern and not glob.has_magic(pattern[0]):
        with suppress(MissingFileError), _named(path := root + pattern[0], "list it"):
            os.lstat(path)
            entries(path + os.sep, resolve(path))
    else:
        for folder, real, (names, _, links), fit in walk(pattern, entries, root, resolve, os.sep):
            add(files, folder, real, fit, links)
            if 0 < len(fit) < len(names):
                add(beside, folder, real, set(names).difference(fit), links)
    if "**" in pattern:
        chosen = dict.fromkeys(files)
        files, beside = list(chosen), [path for path in beside if path not in chosen]
    listed = FileList(sorted([*files, *unreadable]), functools.partial(_listed_file, unreadable, real_of), real_of)
    return GlobMatches(listed, listed.only(beside), frozenset(unreadable))


def _listed_file(unreadable: Mapping[str, File], real_of: Mapping[str, str], path: str) -> File:
    if path in unreadable:
        return unreadable[path]
    file = LocalFile(path)
    file.real_path = real_of.get(path, path)
    return file


def real_paths(paths: Sequence[str]) -> list[str | None]:
    """Of absolute paths, for those that are regular files, and not links. It costs one or two `stat`s for each."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        by_folder[path[: path.rfind(os.sep) + 1]].append(path)

    @cache
    def real_folder(folder: str) -> str:
        cut = folder.rfind(os.sep, 0, -1) + 1
        if not cut or os.path.islink(folder[:-1]):
            return os.path.join(os.path.realpath(folder), "")
        return real_folder(folder[:cut]) + folder[cut:]

    def resolve(folders: list[str]) -> dict[str, str]:
        found = {}
        for folder in folders:
            own, real = by_folder[folder], real_folder(folder)
            regular = _regular_files(folder, len(own)) if len(own) >= _LISTED_FROM else ()
            for path in own:
                if path in regular or _is_regular(path):
                    found[path] = path if real == folder else real + path[len(folder) :]
        return found

    folders, reals = list(by_folder), dict[str, str]()
    for some in overlapped(resolve, [folders[first : first + 64] for first in range(0, len(folders), 64)]):
        reals |= some
    return list(map(reals.get, paths))


def _regular_files(folder: str, wanted: int) -> set[str]:
    """Some of them: listing a file costs a fifth of a `stat`, so it ends where those would have been quicker."""
    with suppress(OSError, ValueError), os.scandir(folder) as scan:
        return {entry.path for entry in islice(scan, 5 * wanted) if entry.is_file(follow_symlinks=False)}
    return set()


def _is_regular(path: str) -> bool:
    try:
        return stat.S_ISREG(os.lstat(path).st_mode)
    except (OSError, ValueError):
        return False
