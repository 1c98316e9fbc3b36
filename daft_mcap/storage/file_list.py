"""Many files, held as their paths."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from daft_mcap.storage.base import File


@dataclass(frozen=True, eq=False)
class FileList(Sequence[File]):
    """Makes each file when it is asked for. An object for each of a fleet's would cost more than listing them."""

    paths: list[str]
    make: Callable[[str], File]
    """From a path."""
    links: Mapping[str, str] = field(default_factory=dict)
    """The real path, wherever it is another."""

    @classmethod
    def of(cls, files: Iterable[File]) -> FileList:
        if isinstance(files, FileList):
            return files
        made = {file.path: file for file in files}
        return cls(list(made), made.__getitem__, {path: file.real_path for path, file in made.items()})

    @property
    def real_paths(self) -> list[str]:
        return list(map(self.links.get, self.paths, self.paths)) if self.links else self.paths

    def only(self, paths: list[str]) -> FileList:
        return replace(self, paths=paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> File:  # type: ignore[override]
        return self.make(self.paths[index])

    def __iter__(self) -> Iterator[File]:
        return map(self.make, self.paths)


class GlobMatches(NamedTuple):
    """The files below a folder or matching a glob, and the other files in their folders."""

    files: FileList
    beside: FileList
    unreadable: frozenset[str] = frozenset()
    """The paths among `files` of folders that could not be listed."""
