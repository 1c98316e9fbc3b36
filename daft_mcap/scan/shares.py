"""Divides a listing among machines by its files' sizes, without opening them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from daft_mcap.errors import McapError
from daft_mcap.runtime import overlapped, split_by_weight
from daft_mcap.scan.episodes import Catalog
from daft_mcap.scan.lazy import LazyCatalog
from daft_mcap.scan.plan import Plan
from daft_mcap.scan.requested import RequestedSpan, RequestedSpans
from daft_mcap.scan.rows import MAX_TASK_BYTES, RowSource

_EPISODES_PER_TASK = 128


def shares(catalog: LazyCatalog, source: RowSource) -> Iterator[tuple[LazyCatalog, tuple[int, int]]]:
    """Runs of short episodes, and the parts of each long one. Each is small when pickled."""
    listing, sample = catalog.listing, catalog.sample.episodes
    budget = listing.options.task_bytes or MAX_TASK_BYTES
    whole = [replace(one, start_ns=one.recording.start_ns, end_ns=one.recording.end_ns) for one in sample]
    # The sample tells what a byte of a file, or a nanosecond of an episode, comes to in a task.
    usual = max(Plan(whole, source).size * source.growth / len(whole), 1)
    per_byte = usual * len(whole) / max(sum(int(one.recording.chunks["length"].sum()) for one in whole), 1)
    per_ns = usual * len(whole) / max(sum(one.end_ns - one.start_ns for one in whole), 1)
    # The size of a file that was named by its URL costs a request, which only large files repay.
    asks = usual > budget / 4

    def weigh(at: int) -> float:
        location, start, end, *_ = wanted[at]
        most = math.inf if start is None or end is None else per_ns * (end - start)
        if most <= budget or (not asks and listing.wanted.items[at] is None and location.files[0].remote):
            return max(usual if most > budget else most, 1)
        try:
            # This also pins their versions, so that all parts are of the same.
            return max(min(per_byte * sum(file.size for file in location.files), most), 1)
        except McapError:
            return 1

    wanted = list(listing.wanted)
    weights = overlapped(weigh, range(len(wanted)))
    for run in split_by_weight(weights, budget, _EPISODES_PER_TASK):
        own = _only(catalog, wanted[run])
        count = math.ceil(weights[run.start] / budget) if len(own.listing) == 1 else 1
        yield from ((own, (number, count)) for number in range(count))


def _only(catalog: LazyCatalog, wanted: list[RequestedSpan]) -> LazyCatalog:
    listing, table = catalog.listing, catalog.listing.columns
    if table is not None:
        table = table.take([one.row for one in wanted])
        wanted = [one._replace(row=row) for row, one in enumerate(wanted)]
    spans = RequestedSpans([one.location.path for one in wanted], wanted, None, listing.options.settings)
    return replace(
        catalog, listing=replace(listing, wanted=spans, columns=table), sample=Catalog([], None, listing.options)
    )
