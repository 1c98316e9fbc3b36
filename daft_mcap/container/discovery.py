"""Finds the recordings that paths name, and the files of each."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from daft_mcap.container.foreign import SQLITE
from daft_mcap.container.settings import DamageError, Settings
from daft_mcap.errors import McapError
from daft_mcap.storage import File, list_files, open_file

_MCAP = r"\.mcap(?:\.zstd?)?"
_IS_MCAP = re.compile(rf"{_MCAP}$", re.IGNORECASE)
_SPLIT = re.compile(rf"(.*_)(\d+)({_MCAP})", re.IGNORECASE)
_MERGED = re.compile(rf"(.*_)\{{(\d{{1,5}}\.\.\d{{1,5}}|\d+(?:,\d+)+)\}}({_MCAP})", re.IGNORECASE)
_BAG_METADATA = "metadata.yaml"
_BAG_KEY = "rosbag2_bagfile_information"


class NoRecordingsError(McapError, FileNotFoundError):
    """A folder or glob holds no MCAP file."""


@dataclass(frozen=True)
class Location:
    """A recording that has not been opened. `path` names it in rows, and finds it again."""

    path: str
    files: tuple[File, ...]


def split_path(path: str) -> tuple[str, str]:
    """The folder and base name of a path or URL."""
    cut = max(path.rfind("/"), path.rfind(os.sep))
    return path[:cut], path[cut + 1 :]


def locate(location: str, settings: Settings) -> list[Location]:
    """The recordings of one file, folder or glob, in order of path."""
    if merged := _MERGED.fullmatch(location):
        stem, numbers, suffix = merged.groups()
        first, dots, last = numbers.partition("..")
        names = map(str, range(int(first), int(last) + 1)) if dots else numbers.split(",")
        return [_merged([open_file(f"{stem}{number}{suffix}", settings.storage) for number in names or [first]])]
    files = list_files(location, settings.storage)
    if files is None:
        file = open_file(location, settings.storage)
        return [Location(file.path, (file,))]

    folders: dict[str, dict[str, File]] = defaultdict(dict)
    for file in files:
        folder, name = split_path(file.path)
        folders[folder][name] = file
    found = []
    for folder, members in folders.items():
        if _BAG_METADATA in members and (splits := _take_splits(folder, members, settings)):
            found.append(Location(folder, splits))
        # macOS leaves a "._name" beside each file that it copies to a foreign disk.
        found += [
            Location(file.path, (file,))
            for name, file in members.items()
            if _IS_MCAP.search(name) and not name.startswith("._")
        ]
    if not found:
        shown = open_file(location, settings.storage).path
        others = f", only others such as {split_path(files[0].path)[1]}" if files else ""
        raise NoRecordingsError(f"no .mcap file is there{others}. Check the path, or convert them to MCAP.", path=shown)
    return sorted(found, key=lambda found: found.path)


def _take_splits(folder: str, members: dict[str, File], settings: Settings) -> tuple[File, ...]:
    """Moves the files that a rosbag2 `metadata.yaml` lists out of `members`."""
    import yaml

    metadata = members[_BAG_METADATA]
    text = bytes(metadata.read(0, metadata.size))
    if _BAG_KEY.encode() not in text:
        return ()
    try:
        listed = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))[_BAG_KEY]["relative_file_paths"]
        names = [name.replace("\\", "/").rpartition("/")[2] for name in listed]
    except (yaml.YAMLError, LookupError, TypeError, AttributeError):
        damage = DamageError("it does not list the bag's files; `ros2 bag reindex` writes it anew.", path=metadata.path)
        settings.skip_or_raise(metadata.path, "metadata", damage, "Every MCAP file beside it counts as a split")
        names = [name for name in members if _IS_MCAP.search(name)]
    if any(name.endswith((".db3", ".db3.zstd")) for name in names):
        settings.skip_or_raise(folder, "file", McapError(f"{SQLITE}", path=folder), "It is left out")
        return ()
    splits = []
    for name in dict.fromkeys(names):
        plain = name.removesuffix(".zstd")
        # Playing a compressed bag leaves its unpacked files beside it.
        if present := [members.pop(form) for form in (plain, plain + ".zstd") if form in members]:
            splits.append(present[0])
        else:
            damage = DamageError(f"{_BAG_METADATA} lists {name}, which is missing.", path=folder)
            settings.skip_or_raise(folder, f"split {name}", damage, "The other splits are read")
    return tuple(sorted(splits, key=_split_number))


def _split_number(file: File) -> int:
    return int(match[2]) if (match := _SPLIT.fullmatch(file.path)) else -1


def _merged(files: Sequence[File]) -> Location:
    files = sorted(files, key=_split_number)
    matches = [match for file in files if (match := _SPLIT.fullmatch(file.path))]
    if len(matches) < 2:
        return Location(files[0].path, tuple(files))
    numbers = [match[2] for match in matches]
    unbroken = numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))] and len(numbers[-1]) <= 5
    listed = f"{numbers[0]}..{numbers[-1]}" if unbroken else ",".join(numbers)
    return Location(f"{matches[0][1]}{{{listed}}}{matches[0][3]}", tuple(files))


def merge_splits(locations: Iterable[Location]) -> list[Location]:
    """Joins `x_0.mcap`, `x_1.mcap`, … into one recording, whose path is `x_{0..1}.mcap`."""
    groups: dict[object, list[Location]] = defaultdict(list)
    for location in locations:
        match = _SPLIT.fullmatch(location.path)
        groups[match.group(1, 3) if match else location.path].append(location)
    return [group[0] if len(group) == 1 else _merged([one.files[0] for one in group]) for group in groups.values()]
