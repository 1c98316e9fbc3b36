"""How rosbag2 names its splits, and the one path that stands for several of them."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from daft_mcap.storage import File, StorageOptions, list_beside, open_file
from daft_mcap.storage.base import MissingFileError

MCAP = r"\.mcap(?:\.zstd?)?"
_STAMP = r"_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
_RANGE = r"\{(?P<counters>\d{1,5}\.\.\d{1,5}|\d+(?:,\d+)+)\}"
_COUNTER_LAST = re.compile(rf"(?P<prefix>.*)_(?P<counter>\d+)(?P<stamp>)(?P<suffix>{MCAP})", re.I)
_COUNTER_FIRST = re.compile(rf"(?P<counter>\d+)_(?P<prefix>.*)(?P<stamp>{_STAMP})(?P<suffix>{MCAP})", re.I)
STAMPED_LINE = re.compile(rf"^\d+_.*{_STAMP}\.mcap$", re.M)
"""In a text with a file's name on each line."""
_RANGE_LAST = re.compile(rf"(?P<stem>.*_){_RANGE}(?P<suffix>{MCAP})", re.I)
_RANGE_FIRST = re.compile(rf"{_RANGE}(?P<rest>_.*{_STAMP}{MCAP})", re.I)


class Split(NamedTuple):
    """`{prefix}_{counter}.mcap` or, from ROS 2 Lyrical on, `{counter}_{prefix}_{YYYY_MM_DD-HH_MM_SS}.mcap`."""

    file: File
    folder: str
    prefix: str
    counter: str
    stamp: str
    suffix: str

    @classmethod
    def of(cls, file: File) -> Split | None:
        folder, name = split_path(file.path)
        match = _COUNTER_FIRST.fullmatch(name) or _COUNTER_LAST.fullmatch(name)
        return match and cls(file, folder, **match.groupdict())

    @property
    def number(self) -> int:
        return int(self.counter)

    @property
    def named_after_folder(self) -> bool:
        name = split_path(self.folder)[1]
        return self.prefix in (name, re.sub(f"{_STAMP}$", "", name) if self.stamp else name)


def split_path(path: str) -> tuple[str, str]:
    """The folder and base name of a path or URL."""
    cut = max(path.rfind("/"), path.rfind(os.sep))
    return path[:cut], path[cut + 1 :]


def split_number(file: File) -> int:
    return split.number if (split := Split.of(file)) else -1


def trailing_number(file: File) -> int:
    """The number before the extension. Version 1 row ids take a bag's splits in this order."""
    return int(match["counter"]) if (match := _COUNTER_LAST.fullmatch(split_path(file.path)[1])) else -1


def series_of(files: Iterable[File], by_suffix: bool = True) -> list[list[Split]]:
    """The splits among `files` that are named alike, each series in the order of its counter."""
    alike: dict[object, list[Split]] = defaultdict(list)
    for split in filter(None, map(Split.of, files)):
        alike[split.folder, split.prefix, bool(split.stamp), by_suffix and split.suffix].append(split)
    series: list[list[Split]] = []
    for splits in alike.values():
        if not splits[0].stamp or len({split.number for split in splits}) == len(splits):
            series.append(sorted(splits, key=lambda split: split.number))
            continue
        # Lyrical's prefix leaves out the bag's time, so the splits of many bags can share it.
        splits.sort(key=lambda split: (split.stamp, split.number))
        for index, split in enumerate(splits):
            if not index or split.number <= splits[index - 1].number:
                series.append([])
            series[-1].append(split)
    return series


def runs_of(files: Iterable[File], by_suffix: bool = True) -> list[list[Split]]:
    """Each series, cut wherever a counter is missing."""
    runs: list[list[Split]] = []
    for series in series_of(files, by_suffix):
        for index, split in enumerate(series):
            if not index or split.number != series[index - 1].number + 1:
                runs.append([])
            runs[-1].append(split)
    return runs


def range_path(splits: Sequence[Split]) -> str:
    """`x_{0..9}.mcap`, or `{0..9}_x_{the first one's time}.mcap`. One split keeps its own path."""
    first, counters = splits[0], [split.counter for split in splits]
    if len(splits) == 1:
        return first.file.path
    unbroken = counters == [str(first.number + step) for step in range(len(splits))] and len(counters[-1]) <= 5
    listed = "{" + (f"{counters[0]}..{counters[-1]}" if unbroken else ",".join(counters)) + "}"
    name = f"{listed}_{first.prefix}{first.stamp}" if first.stamp else f"{first.prefix}_{listed}"
    return first.file.path[: len(first.folder) + 1] + name + first.suffix


def open_range(location: str, options: StorageOptions) -> list[Split] | None:
    """The splits that a `range_path` stands for. None where `location` is not one."""
    if match := _RANGE_LAST.fullmatch(location):
        names = [f"{match['stem']}{counter}{match['suffix']}" for counter in _counters(match)]
        return next(iter(series_of(open_file(name, options) for name in names)), None)
    if match := _RANGE_FIRST.fullmatch(split_path(location)[1]):
        counters = _counters(match)
        for series in series_of(list_beside(location, options)):
            splits = [split for split in series if split.counter in counters]
            if len(splits) == len(counters) and split_path(splits[0].file.path)[1] == counters[0] + match["rest"]:
                return splits
        raise MissingFileError("not all of these splits are there.", path=open_file(location, options).path)
    return None


def _counters(match: re.Match[str]) -> list[str]:
    first, dots, last = match["counters"].partition("..")
    return [*map(str, range(int(first), int(last) + 1))] or [first] if dots else first.split(",")
