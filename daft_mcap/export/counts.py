"""Accounts for the input of one run of a writer."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from daft_mcap.export.row_ids import parse_row_id
from daft_mcap.export.sources import hide_paths
from daft_mcap.export.stored import first_of_each, unsealed


@dataclass(frozen=True)
class Counts:
    """`input` is the sum of the others. A recording has the first of these that any of its rows has."""

    input: int
    failed: int
    written: int
    dropped: int
    skipped: int


def count_input(made: pa.Table, settled: pa.Table) -> tuple[Counts, Counts]:
    """The counts of recordings and of rows, from the entries that a run made and the settled rows that it met."""
    made = made.append_column("number", pa.array(np.arange(len(made))))
    done = first_of_each(made.filter(made["segment"].is_valid()))
    failed = first_of_each(unsealed(done, made.filter(made["segment"].is_null())))
    counted = np.isin(made["number"], np.concatenate([done["number"], failed["number"]]))
    skipped = pa.concat_tables([rows.select(["row_id", "path"]) for rows in (settled, made.filter(~counted))])
    outcomes = [failed, done.filter(done["kept"]), done.filter(pc.invert(done["kept"])), skipped]
    recordings: dict[object, int] = {}
    for outcome, rows in enumerate(outcomes):
        for batch in hide_paths(rows.select(["row_id", "path"])).to_batches(65_536):
            for row_id, path in zip(*batch.to_pydict().values(), strict=True):
                row = None if path else parse_row_id(row_id)
                if recording := path or (row and (row.episode.name, row.episode.fingerprint or row.episode.hash)):
                    recordings.setdefault(recording, outcome)
    by_outcome = Counter(recordings.values())
    return (
        Counts(len(recordings), *(by_outcome[outcome] for outcome in range(len(outcomes)))),
        Counts(sum(map(len, outcomes)), *map(len, outcomes)),
    )
