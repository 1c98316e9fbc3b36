"""Tells, in bulk, which files are plainly recordings by themselves. Only the others need `gather`, which is slower."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from daft_mcap.container import Selection, Settings
from daft_mcap.container.bags import METADATA, is_absent
from daft_mcap.container.splits import STAMPED_LINE, split_path
from daft_mcap.errors import McapError
from daft_mcap.runtime import overlapped
from daft_mcap.scan.arguments import ScanOptions
from daft_mcap.storage import FileList, open_file
from daft_mcap.storage.local import real_paths

IN_BULK_FROM = 64
"""Files."""

# Such a URL is its file's `path` as it stands, and is no pattern, range or signed link.
_PLAIN_URL = re.compile(
    r"(?:(?:s3a?|gc?s)://[\w.-]+|az://[\w$-]+|https?://[\w.-]+(?::[1-9]\d{0,3}|:[1-5]\d{4})?"
    r"|hf://datasets/[\w.-]+/[\w.-]+(?:@(?!refs/)[\w.-]+)?)(?:/[^\x00-\x1f/*?\[{#]+)+\.mcap"
)
_NUMBERED_LINE = re.compile(r"_\d+\.mcap$", re.M)


def named_outright(names: Sequence[str], settings: Settings) -> tuple[list[str], list[Any]]:
    """Each name's path and real path, where it is that of one MCAP file. The real path of any other name is None."""
    if len(names) < IN_BULK_FROM or os.sep != "/":
        return list(names), [None] * len(names)
    here = os.getcwd() if any(name[0] != "/" and "://" not in name for name in names) else ""
    paths = [name if name[0] in "/~" or "://" in name else f"{here}/{name}" for name in names]
    if "/." in (text := "\n".join(paths)) or "//" in text:
        paths = [os.path.normpath(path) if path[0] == "/" and "/../" not in path else path for path in paths]
    local = [
        path
        for path, name in zip(paths, names, strict=True)
        if path[0] == "/" and name[-5:] == ".mcap" and name[-6:-5] != "}" and "/../" not in path
    ]
    reals = real_paths(local)
    if len(local) < len(paths):
        found = dict(zip(local, reals, strict=True))
        reals = [path if _PLAIN_URL.fullmatch(path) else found.get(path) for path in paths]
    if settings.sidecars.names:
        is_sidecar = settings.sidecars.pattern.fullmatch
        reals = [
            None if "%" in path or is_sidecar(path.rpartition("/")[2]) else real
            for path, real in zip(paths, reals, strict=True)
        ]
    return paths, reals


class ChosenFiles(NamedTuple):
    """The files that some names choose, in order."""

    paths: list[str]
    reals: list[str]
    items: list[Any]
    """The listing that has each, or None for one that is named outright."""
    names: Sequence[int]
    """The index of the name that chose each."""

    @classmethod
    def of(
        cls, names: Sequence[str], paths: list[str], reals: list[Any], selections: Mapping[str, Selection]
    ) -> ChosenFiles:
        """`selections` has the names that have no real path."""
        if not selections:
            return cls(paths, reals, [None] * len(paths), range(len(names)))
        indexes: list[int] = []
        chosen = cls([], [], [], indexes)
        for index, (name, path, real) in enumerate(zip(names, paths, reals, strict=True)):
            files = None if real else FileList.of(selections[name].files)
            chosen.paths.extend([path] if files is None else files.paths)
            chosen.reals.extend([real] if files is None else files.real_paths)
            chosen.items.extend([files] * (count := len(chosen.paths) - len(indexes)))
            indexes += [index] * count
        return chosen

    def tangled(
        self, selections: Collection[Selection], keys: Sequence[object], options: ScanOptions, apart: bool = False
    ) -> Collection[int]:
        """The indexes of those that may be a bag's splits, or whose `keys` are repeated.

        With `apart`, the files of `selections` are not among the chosen ones.
        """
        if len(self.paths) < IN_BULK_FROM or os.sep != "/":
            return range(len(self.paths))
        others = [file for one in selections if one.settled for file in one.settled.files]
        others += [file for one in selections if apart or one.beside is None for file in one.files]
        beside = [path for one in selections for path in FileList.of(one.beside or ()).paths if path[-5:] != ".mcap"]
        folders = {path.rpartition("/")[0] for path in [*beside, *(file.path for file in others)]}
        # Every split's name ends in a digit.
        numbered: dict[str, list[str]] = defaultdict(list)
        for path in self.paths:
            if path[-5:] != ".mcap":
                folders.add(path.rpartition("/")[0])
            elif path[-6].isdigit():
                folder, _, name = path.rpartition("/")
                numbered[folder].append(name)
        listed = None not in self.items and all(one.beside is not None for one in selections)
        several = [(folder, own) for folder, own in numbered.items() if len(own) > 1 and folder not in folders]
        verdicts = overlapped(lambda one: _may_hold_a_bag(*one, listed, options), several)
        folders.update(folder for (folder, _), verdict in zip(several, verdicts, strict=True) if verdict)

        tangled: set[int] = set()
        if folders:
            reals = {file.real_path for file in others}
            files = enumerate(zip(self.paths, self.reals, strict=True))
            tangled.update(at for at, (path, real) in files if path.rpartition("/")[0] in folders or real in reals)
        if len(set(keys)) < len(keys):
            counts = Counter(keys)
            tangled.update(at for at, key in enumerate(keys) if counts[key] > 1)
        return tangled


def _may_hold_a_bag(folder: str, names: Sequence[str], listed: bool, options: ScanOptions) -> bool:
    """Where the folder was `listed`, it is known to have no metadata."""
    text = "\n" + "\n".join(names)
    if f"\n{split_path(folder)[1]}_" in text or ("-" in text and STAMPED_LINE.search(text)):
        return True
    if len(list(islice(_NUMBERED_LINE.finditer(text), 2))) < 2 or (listed and not options.merge_splits):
        return False
    if options.merge_splits:
        return True
    metadata = open_file(f"{folder}/{METADATA}", options.settings.storage)
    try:
        return metadata.size >= 0
    except McapError as error:
        return not is_absent(metadata, error)
