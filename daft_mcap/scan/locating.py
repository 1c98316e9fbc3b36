"""From a list of paths, or a table's rows, to the spans of recordings that are to be opened."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from operator import itemgetter
from typing import Any

import pyarrow as pa

from daft_mcap.container import Location, Recording, Selection, gather, named_by_row, select
from daft_mcap.container.discovery import gather_indexed
from daft_mcap.container.splits import split_path
from daft_mcap.errors import McapError
from daft_mcap.runtime import overlapped
from daft_mcap.scan.arguments import ScanOptions
from daft_mcap.scan.episode_table import Times
from daft_mcap.scan.lone_files import ChosenFiles, named_outright
from daft_mcap.scan.requested import RequestedSpan, RequestedSpans
from daft_mcap.storage import File, FileList, UnreadableFile
from daft_mcap.timeline.units import SECOND


def wanted_by_paths(names: Sequence[str], options: ScanOptions, keep_going: bool) -> tuple[RequestedSpans, int]:
    """Also counts the repeats. A path that cannot be located gives a location that raises when it is opened."""
    settings = options.settings
    paths, reals = named_outright(names, settings)
    odd = [index for index, real in enumerate(reals) if not real]
    selections = _select_all(names, [names[index] for index in odd], options, keep_going)
    chosen = ChosenFiles.of(names, paths, reals, selections)
    sidecars = _listed_sidecars(selections.values()) if settings.sidecars.names and len(odd) == len(names) else None

    def gathered(tangled: Collection[int]) -> tuple[list[tuple[int, Location]], int]:
        files: dict[int, list[File]] = {index: [] for index in odd}
        for at in sorted(tangled):
            own = files.setdefault(chosen.names[at], [])
            if chosen.items[at] is not None:
                own.append(chosen.items[at].make(chosen.paths[at]))
        folders = {split_path(chosen.paths[at])[0] for at in tangled}
        indexes = sorted(files)
        some = [
            select(names[index], settings) if reals[index] else _only(selections[names[index]], files[index], folders)
            for index in indexes
        ]
        found, repeats = gather_indexed(some, settings, options.merge_splits, overlapped)
        return [(indexes[index], location) for index, location in found], repeats

    tangled = chosen.tangled(selections.values(), chosen.reals, options)
    found, repeats = gathered(tangled)
    if not found and not tangled:
        return RequestedSpans(chosen.paths, chosen.items, None, settings, sidecars=sidecars), repeats
    lone = [at for at in range(len(chosen.paths)) if at not in tangled]
    if not {file.real_path for _, one in found for file in one.files}.isdisjoint(chosen.reals[at] for at in lone):
        # A bag's metadata has named a file that another path reaches too.
        lone, (found, repeats) = [], gathered(range(len(chosen.paths)))
    merged: list[tuple[int, str, Any]] = [(chosen.names[at], chosen.paths[at], chosen.items[at]) for at in lone]
    merged += [(index, location.path, RequestedSpan(location)) for index, location in found]
    merged.sort(key=itemgetter(0, 1))
    paths, items = [path for _, path, _ in merged], [item for _, _, item in merged]
    return RequestedSpans(paths, items, None, settings, sidecars=sidecars), repeats


def _only(selection: Selection, files: list[File], folders: Collection[str]) -> Selection:
    if selection.beside is None:
        return replace(selection, files=files)
    beside = FileList.of(selection.beside)
    kept = [path for path in beside.paths if split_path(path)[0] in folders] if folders else []
    return replace(selection, files=files, beside=beside.only(kept))


def _listed_sidecars(selections: Collection[Selection]) -> dict[str, FileList] | None:
    """Where all are listings of remote folders. Looking for each sidecar would cost a request."""
    if not all(one.beside is not None and one.files and one.files[0].remote for one in selections):
        return None
    listings = [FileList.of(one.sidecars) for one in selections]
    return {path: listing for listing in listings for path in listing.paths}


def wanted_by_rows(
    names: Sequence[str], starts: Times, ends: Times, columns: pa.Table | None, options: ScanOptions, keep_going: bool
) -> tuple[RequestedSpans, int]:
    """Rows that list a bag's splits are the bag. Where their other columns differ, each is its share of the bag."""
    settings = options.settings
    paths, reals = named_outright(names, settings)
    odd = [row for row, real in enumerate(reals) if not real]
    selections = _select_all(names, [names[row] for row in odd], options, keep_going)
    rows: Sequence[int] = [row for row, real in enumerate(reals) if real] if odd else range(len(names))
    outright = [[values[row] for row in rows] for values in (paths, reals)] if odd else [paths, reals]
    chosen = ChosenFiles(outright[0], outright[1], [None] * len(rows), rows)
    keys: Sequence[object] = chosen.reals
    if starts.count(None) + ends.count(None) < 2 * len(names):
        keys = [(reals[row], starts[row], ends[row]) for row in rows]
    tangled = {rows[at] for at in chosen.tangled(selections.values(), keys, options, apart=True)}.union(odd)
    if not tangled:
        return RequestedSpans(paths, chosen.items, rows, settings, starts, ends), 0
    selections |= _select_all(names, [names[row] for row in sorted(tangled) if reals[row]], options, keep_going)
    named = {row: names[row] for row in sorted(tangled)}
    found, repeats = _gather_rows(named, selections, starts, ends, columns, options)
    merged: list[tuple[int, str, Any]] = [(row, paths[row], None) for row in rows if row not in tangled]
    merged = sorted(merged + [(one.row, one.location.path, one) for one in found], key=itemgetter(0))
    rows, paths, items = [one[0] for one in merged], [one[1] for one in merged], [one[2] for one in merged]
    return RequestedSpans(paths, items, rows, settings, starts, ends), repeats


def _gather_rows(
    names: Mapping[int, str],
    selections: Mapping[str, Selection],
    starts: Times,
    ends: Times,
    columns: pa.Table | None,
    options: ScanOptions,
) -> tuple[list[RequestedSpan], int]:
    settings = options.settings

    def locate(selection: Selection) -> list[Location]:
        return named_by_row(selection, gather([selection], settings, options.merge_splits)[0], settings)

    def alike(row: int, other: int) -> bool:
        return columns is None or columns[row : row + 1] == columns[other : other + 1]

    found = dict(zip(selections, overlapped(locate, list(selections.values())), strict=True))
    whole_files = {
        row: selections[name]
        for row, name in names.items()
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
    for row, name in names.items():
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
    return wanted, repeats


def _select_all(
    names: Sequence[str], some: Sequence[str], options: ScanOptions, keep_going: bool
) -> dict[str, Selection]:
    """For `some` of the names."""

    def attempt(name: str) -> Selection:
        try:
            return select(name, options.settings)
        except McapError as error:
            if not keep_going and (len(numbers()) == 1 or not options.settings.skip_errors):
                raise
            # An error without a path is about a URL that may hold a secret.
            return Selection(name, settled=Location.failed(error.path or f"path {numbers()[name]}", error))

    @cache
    def numbers() -> dict[str, int]:
        return {name: number for number, name in enumerate(dict.fromkeys(names), 1)}

    distinct = list(dict.fromkeys(some))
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
