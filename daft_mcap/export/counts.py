"""Accounts for the input of one run of a writer."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import pyarrow as pa

from daft_mcap.export.row_ids import parse_row_id


@dataclass(frozen=True)
class Counts:
    """`input` is the sum of the others. A recording has the first of these that any of its rows has."""

    input: int
    failed: int
    written: int
    dropped: int
    skipped: int


def count_input(*, failed: pa.Table, written: pa.Table, dropped: pa.Table, skipped: pa.Table) -> tuple[Counts, Counts]:
    """The counts of recordings and of rows. Each table has `row_id`, and a digest in `path`."""
    outcomes = [failed, written, dropped, skipped]
    recordings: dict[object, int] = {}
    for outcome, rows in enumerate(outcomes):
        for batch in rows.select(["row_id", "path"]).to_batches(65_536):
            for row_id, path in zip(*batch.to_pydict().values(), strict=True):
                row = None if path else parse_row_id(row_id)
                if recording := path or (row and (row.episode.name, row.episode.fingerprint or row.episode.hash)):
                    recordings.setdefault(recording, outcome)
    by_outcome = Counter(recordings.values())
    return (
        Counts(len(recordings), *(by_outcome[outcome] for outcome in range(len(outcomes)))),
        Counts(sum(map(len, outcomes)), *map(len, outcomes)),
    )
