"""The argument `spans`: which times of each recording may be samples."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from daft_mcap.container import Recording
from daft_mcap.errors import McapError
from daft_mcap.scan.arguments import ScanOptions
from daft_mcap.scan.episode_table import WINDOW_COLUMNS, episode_rows
from daft_mcap.scan.locating import split_spans, wanted_by_rows
from daft_mcap.scan.requested import RequestedSpan
from daft_mcap.timeline.spans import Spans, intersection, union
from daft_mcap.timeline.units import FOREVER

_LIKE_A_BOUND = re.compile(r"(.+[_ ])?(start|begin|end|stop)([_ ]?(time|ns|s))*", re.IGNORECASE)


class TickSpans:
    """A table's spans by file, so that they meet a recording by whichever path either names it."""

    def __init__(self, table: pa.Table, options: ScanOptions) -> None:
        names, starts, ends, _ = episode_rows(table)
        has_times = not {"start_time", "end_time", *WINDOW_COLUMNS}.isdisjoint(table.column_names)
        if not has_times and (alike := list(filter(_LIKE_A_BOUND.fullmatch, table.column_names))):
            raise ValueError(
                f"spans has the columns {alike}, and no `start_time` or `end_time`, so each row would stand for its "
                "whole recording. Rename them, as nanoseconds from the epoch, or drop them."
            )
        self._by_file: dict[str, list[RequestedSpan]] = defaultdict(list)
        for one in wanted_by_rows(names, starts, ends, None, options, keep_going=True)[0]:
            for file in one.location.files:
                self._by_file[file.real_path].append(one)
        self._known: dict[Recording, Spans] = {}

    def among(self, wanted: Sequence[RequestedSpan]) -> list[int]:
        """The indexes of those whose recordings have a span. The others need not be opened."""
        files = (one.location.files for one in wanted)
        kept = [index for index, own in enumerate(files) if any(file.real_path in self._by_file for file in own)]
        if wanted and self._by_file and not kept:
            raise McapError(
                f"spans names none of the recordings in paths, such as this one, but {next(iter(self._by_file))}. "
                "Make its `path` column name the same files.",
                path=wanted[0].location.path,
            )
        return kept

    def of(self, recording: Recording) -> Spans:
        if recording not in self._known:
            spans = self._known[recording] = tuple(union(self._spans(recording)))
            if spans and len(recording.chunks) and not intersection(spans, [recording.own_span]):
                recording.settings.warner.warn(
                    recording.path,
                    "spans outside",
                    f"it gives no sample: its spans, such as {spans[0]}, lie outside its messages, which span "
                    f"{recording.own_span}. Spans are in nanoseconds from the epoch.",
                )
        return self._known[recording]

    def _spans(self, recording: Recording) -> list[tuple[int, int]]:
        """A row without times that names only some of a bag's splits means their share of it."""
        shares, found = dict(split_spans(recording)), set()
        for part in recording.splits:
            for one in self._by_file.get(part.index.file.real_path, ()):
                times = one.start, one.end
                found.add(shares.get(part.index.file.path, times) if times == (None, None) else times)
        return [(-FOREVER if start is None else start, FOREVER if end is None else end) for start, end in found]
