"""Finds the recordings that paths name, and the files of each."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from daft_mcap.container.bags import (
    METADATA,
    BagMetadata,
    KnownBags,
    forms_of,
    is_absent,
    is_mcap,
    listed_splits,
    read_metadata,
    recorded_as_one,
)
from daft_mcap.container.not_mcap import SQLITE
from daft_mcap.container.settings import Settings
from daft_mcap.container.splits import Split, open_range, range_path, runs_of, series_of, split_path
from daft_mcap.errors import McapError
from daft_mcap.storage import File, UnreadableFile, list_beside, list_matches, open_file
from daft_mcap.storage.base import OutageError

Each = Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]]
"""A `map`, which may run on many threads."""


class NoRecordingsError(McapError, FileNotFoundError):
    """A folder or glob holds no MCAP file."""


@dataclass(frozen=True)
class Location:
    """A recording that has not been opened. `path` names it in rows, and finds it again.

    `joined` marks splits that were gathered though their bag's metadata was not among the paths. Version 1 of the
    stored formats names each such split as a recording of its own. `sidecars` are those that a listing showed; where
    it is None, they are looked for.
    """

    path: str
    files: tuple[File, ...]
    joined: bool = False
    sidecars: tuple[File, ...] | None = None

    @classmethod
    def of(cls, splits: Sequence[Split], joined: bool = False) -> Location:
        return cls(range_path(splits), tuple(split.file for split in splits), joined and len(splits) > 1)

    @classmethod
    def failed(cls, path: str, error: McapError) -> Location:
        """Opening it raises the error."""
        return cls(path, (UnreadableFile(path, error),))


@dataclass(frozen=True)
class Selection:
    """What one path names: `files`, or else one `settled` recording. `beside` is None for a file named outright."""

    typed: str
    files: Sequence[File] = ()
    beside: Sequence[File] | None = None
    settled: Location | None = None
    sidecars: Sequence[File] = ()
    """All that lie beside `files`, where their folders were listed."""


@dataclass
class _FolderFiles:
    """`members` are the chosen files and, once `listed`, all the others."""

    path: str
    typed: str
    chosen: dict[str, File] = field(default_factory=dict)
    members: dict[str, File] = field(default_factory=dict)
    listed: bool = False


def locate(location: str, settings: Settings) -> list[Location]:
    """The recordings of one file, folder or glob, in order of path."""
    return gather([select(location, settings)], settings)[0]


def locate_row(location: str, settings: Settings) -> list[Location]:
    """As `locate`, for a path that comes from a row."""
    return named_by_row(selection := select(location, settings), gather([selection], settings)[0], settings)


def named_by_row(selection: Selection, found: list[Location], settings: Settings) -> list[Location]:
    """A bag's path in a row means that bag, and not the other recordings that lie in its folder."""
    if len(found) < 2:
        return found
    path = open_file(selection.typed, settings.storage).path.rstrip("/")
    return [location for location in found if location.path == path] or found


def select(location: str, settings: Settings) -> Selection:
    if splits := open_range(location, settings.storage):
        return Selection(location, settled=Location.of(splits))
    matches = list_matches(location, settings.storage)
    if matches is None:
        file = open_file(location, settings.storage)
        return Selection(location, [] if settings.sidecars.match(file) else [file])
    files, beside = (some.only(_of_interest(some.paths, matches.unreadable)) for some in matches[:2])
    sidecars: list[str] = []
    if settings.sidecars.names:
        is_sidecar = settings.sidecars.pattern.fullmatch
        sidecars = [path for path in (*files.paths, *beside.paths) if is_sidecar(path.rpartition(os.sep)[2])]
        left_out = set(sidecars)
        files, beside = (some.only([path for path in some.paths if path not in left_out]) for some in (files, beside))
    if all(split_path(path)[1] == METADATA for path in files.paths) and not any(map(read_metadata, files)):
        shown = open_file(location, settings.storage).path
        others = f", only others such as {split_path(matches.files[0].path)[1]}" if matches.files else ""
        raise NoRecordingsError(f"no .mcap file is there{others}. Check the path, or convert them to MCAP.", path=shown)
    return Selection(location, files, beside, sidecars=files.only(sidecars))


def _of_interest(paths: list[str], unreadable: frozenset[str]) -> list[str]:
    return [
        path
        for path in paths
        if (path[-5:] == ".mcap" and "._" not in path)
        or is_mcap(name := split_path(path)[1])
        or name == METADATA
        or path in unreadable
    ]


def gather(
    selections: Sequence[Selection], settings: Settings, merge: bool = False, each: Each = map
) -> tuple[list[Location], int]:
    """The recordings, each once and in the order of the paths, and how many times one was named again.

    A bag is one recording by whichever paths its splits were chosen. `merge` also joins any files named as splits.
    """
    found, repeats = gather_indexed(selections, settings, merge, each)
    return [location for _, location in found], repeats


def gather_indexed(
    selections: Sequence[Selection], settings: Settings, merge: bool, each: Each
) -> tuple[list[tuple[int, Location]], int]:
    """As `gather`, with the index of the selection by which each recording has its place."""
    folders: dict[str, _FolderFiles] = {}
    indexes: dict[str, int] = {}
    mentions: Counter[str] = Counter()
    for index, selection in enumerate(selections):
        for file in selection.settled.files if selection.settled else selection.files:
            indexes.setdefault(file.path, index)
            mentions[file.real_path] += 1
        for chosen, files in ((True, selection.files), (False, selection.beside or ())):
            for file in files:
                path, name = split_path(file.path)
                folder = folders.setdefault(path, _FolderFiles(path, selection.typed))
                folder.members.setdefault(name, file)
                folder.listed |= selection.beside is not None
                if chosen:
                    folder.chosen.setdefault(name, file)

    known = KnownBags(
        [one.members[METADATA] for one in folders.values() if one.listed and METADATA in one.members], settings
    )

    def recordings_in(folder: _FolderFiles) -> list[Location]:
        try:
            return _recordings_in(folder, settings, merge, known)
        except McapError as error:
            return [Location.failed(folder.path, error)]

    found = [selection.settled for selection in selections if selection.settled]
    for folder, locations in zip(folders.values(), each(recordings_in, list(folders.values())), strict=True):
        found += locations
        if folder.chosen:
            indexes.setdefault(folder.path, min(indexes[file.path] for file in folder.chosen.values()))
    known.save()
    found = _once_each(found)

    def order(location: Location) -> tuple[int, str]:
        known = [indexes[file.path] for file in location.files if file.path in indexes]
        return min(known) if known else indexes[location.path], location.path

    repeats = sum(max(1, *(mentions[file.real_path] for file in location.files)) - 1 for location in found)
    return [(order(location)[0], location) for location in sorted(found, key=order)], repeats


def _recordings_in(folder: _FolderFiles, settings: Settings, merge: bool, known: KnownBags) -> list[Location]:
    left = dict(folder.chosen)
    found = []
    if (bag := _metadata_of(folder, settings, known)) is not None:
        splits = listed_splits(bag, folder.members[METADATA], folder.members, settings)
        found += _take_bag(folder, splits, left, merge)
    if bag is not None or folder.listed:
        left.pop(METADATA, None)
    if merge:
        runs = series_of(left.values())
    else:
        # Parsing every name would take much of a large listing's time.
        own = split_path(folder.path)[1] + "_"
        likely = _one_form({name: file for name, file in left.items() if name[0].isdigit() or name.startswith(own)})
        runs = [run for run in runs_of(likely, by_suffix=False) if _is_unfinished_bag(folder, run, settings)]
    for run in runs:
        for split in run:
            for form in (split_path(split.file.path)[1],) if merge else forms_of(split_path(split.file.path)[1]):
                left.pop(form, None)
        files = tuple(split.file for split in run)
        if merge:
            found.append(Location.of(run, joined=bool(run[0].stamp)))
        elif folder.listed and run[0].named_after_folder and _is_whole_series(run, folder):
            found.append(Location(folder.path, files, joined=True))
        else:
            found += [Location.of(some, joined=True) for some in runs_of(files)]
    return found + [Location(file.path, (file,)) for file in left.values()]


def _metadata_of(folder: _FolderFiles, settings: Settings, known: KnownBags) -> BagMetadata | None:
    """Files named outright cost a look for it only where several may be splits."""
    if folder.listed:
        return known.read(folder.members[METADATA]) if METADATA in folder.members else None
    if METADATA not in folder.chosen and all(len(series) < 2 for series in series_of(folder.chosen.values())):
        return None
    metadata = open_file(folder.typed, settings.storage).beside(METADATA)
    try:
        bag = read_metadata(metadata)
    except McapError as error:
        if is_absent(metadata, error):
            return None
        raise
    if bag is not None:
        folder.members[METADATA] = metadata
        _list(folder, settings)
    return bag


def _list(folder: _FolderFiles, settings: Settings) -> None:
    """A web server cannot be listed, and a key may be allowed to read and not to list."""
    try:
        members = {split_path(file.path)[1]: file for file in list_beside(folder.typed, settings.storage)}
    except OutageError:
        raise
    except McapError:
        return
    folder.members, folder.listed = members | folder.members, True


def _take_bag(folder: _FolderFiles, splits: Sequence[File], left: dict[str, File], merge: bool) -> list[Location]:
    """Moves the splits out of `left`. Some of a bag's splits make a recording of each unbroken run."""
    named = METADATA in left
    if any(split.path.endswith((".db3", ".db3.zstd")) for split in splits):
        return [Location.failed(folder.path, McapError(SQLITE, path=folder.path))] * named
    forms = [[left[form] for form in forms_of(split_path(split.path)[1]) if form in left] for split in splits]
    taken = [some[0] for some in forms if some]
    for some in forms:
        for file in some:
            del left[split_path(file.path)[1]]
    present = sum(not isinstance(split, UnreadableFile) for split in splits)
    if folder.listed and splits and (len(taken) == present > 0 or (named and not taken)):
        return [Location(folder.path, tuple(splits), joined=not named)]
    runs = (series_of if merge else runs_of)(taken)
    others = [Location(file.path, (file,)) for file in taken if not Split.of(file)]
    return [Location.of(run, joined=not merge or bool(run[0].stamp)) for run in runs] + others


def _one_form(files: dict[str, File]) -> list[File]:
    return [file for name, file in files.items() if name == forms_of(name)[0] or forms_of(name)[0] not in files]


def _is_unfinished_bag(folder: _FolderFiles, run: Sequence[Split], settings: Settings) -> bool:
    """rosbag2 writes the metadata last, so a recorder that is killed or still running has left none."""
    if len(run) < 2 or not (run[0].stamp or run[0].named_after_folder) or not recorded_as_one(run, settings):
        return False
    if not folder.listed and run[0].named_after_folder:
        _list(folder, settings)
    return True


def _is_whole_series(run: Sequence[Split], folder: _FolderFiles) -> bool:
    splits = filter(None, map(Split.of, _one_form(folder.members)))
    return sum(split.named_after_folder for split in splits) == len(run)


def _once_each(locations: Sequence[Location]) -> list[Location]:
    """Drops a recording whose files are all in another. Of two routes to one, the more direct is kept."""

    def rank(location: Location) -> tuple[int, int]:
        file = location.files[0]
        if file.path == file.real_path:
            return -len(location.files), -sys.maxsize
        names = zip(file.path.split(os.sep)[::-1], file.real_path.split(os.sep)[::-1], strict=False)
        return -len(location.files), -len(list(takewhile(lambda pair: pair[0] == pair[1], names)))

    if len({file.real_path for one in locations for file in one.files}) == sum(len(one.files) for one in locations):
        return list(locations)
    kept: list[Location] = []
    holders: dict[str, list[set[str]]] = {}
    for location in sorted(locations, key=rank):
        files = {file.real_path for file in location.files}
        if not any(files <= other for other in holders.get(location.files[0].real_path, ())):
            kept.append(location)
            for path in files:
                holders.setdefault(path, []).append(files)
    return kept


def merge_splits(locations: Iterable[Location]) -> list[Location]:
    """Joins `x_0.mcap`, `x_1.mcap`, … into one recording, whose path is `x_{0..1}.mcap`."""
    locations = list(locations)
    single = [location.files[0] for location in locations if location.path == location.files[0].path]
    merged = {split.file.path: Location.of(series) for series in series_of(single) for split in series}
    return list({(one := merged.get(location.path, location)).path: one for location in locations}.values())
