"""From a list of paths, or a table's rows, to the spans of recordings that are to be opened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa

from daft_mcap.container import Location, Recording, Selection, gather, named_by_row, select
from daft_mcap.container.splits import split_path
from daft_mcap.errors import McapError
from daft_mcap.runtime import overlapped
from daft_mcap.scan.arguments import ScanOptions
from daft_mcap.scan.episode_table import Times
from daft_mcap.scan.requested import RequestedSpan, RequestedSpans
from daft_mcap.storage import UnreadableFile
from daft_mcap.timeline.units import SECOND


def wanted_by_paths(names: Sequence[str], options: ScanOptions, keep_going: bool) -> tuple[RequestedSpans, int]:
    """Also counts the repeats. A path that cannot be located gives a location that raises when it is opened."""
    by_name = _select_all(names, options, keep_going)
    locations, repeats = gather([by_name[name] for name in names], options.settings, options.merge_splits, overlapped)
    return RequestedSpans.of([RequestedSpan(location) for location in locations], options.settings), repeats


def wanted_by_rows(
    names: Sequence[str], starts: Times, ends: Times, columns: pa.Table | None, options: ScanOptions, keep_going: bool
) -> tuple[RequestedSpans, int]:
    """Rows that list a bag's splits are the bag. Where their other columns differ, each is its share of the bag."""
    settings, selections = options.settings, _select_all(names, options, keep_going)

    def locate(selection: Selection) -> list[Location]:
        return named_by_row(selection, gather([selection], settings, options.merge_splits)[0], settings)

    def alike(row: int, other: int) -> bool:
        return columns is None or columns[row : row + 1] == columns[other : other + 1]

    found = dict(zip(selections, overlapped(locate, list(selections.values())), strict=True))
    whole_files = {
        row: selections[name]
        for row, name in enumerate(names)
        if starts[row] is ends[row] is None and selections[name].files and selections[name].beside is None
    }
    gathered = gather(list(whole_files.values()), settings, each=overlapped)[0]
    bags = {file.path: location for location in gathered for file in location.files if location.joined}
    failed = {one.path: one for one in gathered if isinstance(one.files[0], UnreadableFile)}
    rows_of_bag: dict[str, list[int]] = defaultdict(list)
    for row, selection in whole_files.items():
        if bag := bags.get(selection.files[0].path):
            rows_of_bag[bag.path].append(row)
    uniform = {path for path, rows in rows_of_bag.items() if all(alike(row, rows[0]) for row in rows)}

    wanted: list[RequestedSpan] = []
    repeats = 0
    seen: dict[object, list[int]] = defaultdict(list)
    for row, name in enumerate(names):
        for location in found[name]:
            one = RequestedSpan(location, starts[row], ends[row], row)
            if row in whole_files and (bag := bags.get(location.path)):
                if bag.path in uniform and row != rows_of_bag[bag.path][0]:
                    continue
                one = RequestedSpan(bag, row=row, split=None if bag.path in uniform else location.files[0])
            elif row in whole_files and (folder := failed.get(split_path(location.path)[0])):
                one = RequestedSpan(folder, row=row)
            files = (one.split,) if one.split else one.location.files
            same_span = seen[tuple(file.real_path for file in files), one.start, one.end]
            if any(alike(row, other) for other in same_span):
                repeats += 1
            else:
                same_span.append(row)
                wanted.append(one)
    return RequestedSpans.of(wanted, settings), repeats


def _select_all(names: Sequence[str], options: ScanOptions, keep_going: bool) -> dict[str, Selection]:
    def attempt(name: str) -> Selection:
        try:
            return select(name, options.settings)
        except McapError as error:
            if not keep_going and (len(distinct) == 1 or not options.settings.skip_errors):
                raise
            # An error without a path is about a URL that may hold a secret.
            return Selection(name, settled=Location.failed(error.path or f"path {distinct.index(name) + 1}", error))

    distinct = list(dict.fromkeys(names))
    return dict(zip(distinct, overlapped(attempt, distinct), strict=True))


def split_spans(recording: Recording) -> list[tuple[str, tuple[int | None, int | None]]]:
    """Each split's path, and its time up to the next one's start. Empty where the clock restarts among them."""
    chunks = recording.chunks
    held = [chunks[chunks["part"] == number] for number in range(len(recording.splits))]
    times = [(int(some["start"].min()), int(some["last"].max())) for some in held if len(some)]
    if any(start <= before or start < last - SECOND for (before, last), (start, _) in pairwise(times)):
        return []
    edges = pairwise([None, *(start for start, _ in times[1:]), None])
    nothing = recording.own_span[1], recording.own_span[1]
    return [
        (part.index.file.path, next(edges) if len(some) else nothing)
        for part, some in zip(recording.splits, held, strict=True)
    ]
