"""Episodes before their recordings are opened."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from daft_mcap.container import Location, Settings
from daft_mcap.scan.episode_table import Times
from daft_mcap.storage import File, FileList, open_file


class RequestedSpan(NamedTuple):
    """An episode before its recording is opened. With `split`, it is that file's share of the recording."""

    location: Location
    start: int | None = None
    end: int | None = None
    row: int = 0
    split: File | None = None

    def alone(self) -> RequestedSpan:
        """The split as a recording of its own."""
        return self if self.split is None else RequestedSpan(Location(self.split.path, (self.split,)), row=self.row)


@dataclass(frozen=True, eq=False)
class RequestedSpans(Sequence[RequestedSpan]):
    """Makes each one when it is asked for: making a fleet's would take longer than listing its files."""

    paths: list[str]
    items: Sequence[RequestedSpan | FileList | None]
    """For a file that is a recording by itself: the listing that has its path, or None where it was named outright."""
    rows: Sequence[int] | None
    """Each one's row in a table of episodes, by which `starts` and `ends` are looked up."""
    settings: Settings
    starts: Times | None = None
    ends: Times | None = None
    sidecars: Mapping[str, FileList] | None = None
    """The listing of each one that there is, by its path, where every recording's folder was listed."""

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> RequestedSpan:  # type: ignore[override]
        one = self.items[index]
        if not isinstance(one, RequestedSpan):
            file = open_file(self.paths[index], self.settings.storage) if one is None else one.make(self.paths[index])
            row = 0 if self.rows is None else self.rows[index]
            start, end = (self.starts[row], self.ends[row]) if self.starts and self.ends else (None, None)
            one = RequestedSpan(Location(file.path, (file,)), start, end, row)
        if self.sidecars is None:
            return one
        named = self.settings.sidecars.beside(one.location.path, one.location.files)
        listed = tuple(self.sidecars[file.path].make(file.path) for file in named if file.path in self.sidecars)
        return one._replace(location=replace(one.location, sidecars=listed))

    def take(self, indexes: Sequence[int]) -> RequestedSpans:
        rows = None if self.rows is None else [self.rows[index] for index in indexes]
        paths, items = [self.paths[index] for index in indexes], [self.items[index] for index in indexes]
        return replace(self, paths=paths, items=items, rows=rows)
