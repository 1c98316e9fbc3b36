"""Accounts for the input of one run of a writer."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
import pyarrow as pa

from daft_mcap.export.resume.row_ids import parse_row_id
from daft_mcap.export.resume.settled import Settled
from daft_mcap.export.resume.stored_rows import first_of_each, unsealed
from daft_mcap.jobs.source_digests import hide_paths
from daft_mcap.jobs.totals import Totals


def count_input(made: pa.Table, settled: pa.Table, dropped: Settled) -> Totals:
    """From the entries that a run made, the settled rows that it met, and all that `keep` has left out.

    A recording is failed if any of its rows is, and otherwise out if any is.
    """
    made = made.append_column("number", pa.array(np.arange(len(made))))
    done = first_of_each(made.filter(made["segment"].is_valid()))
    failed = first_of_each(unsealed(done, made.filter(made["segment"].is_null())))
    kept = done.filter(done["kept"])
    counted = np.isin(made["number"], np.concatenate([kept["number"], failed["number"]]))
    settled = settled.sort_by([("row_id", "ascending"), ("path", "ascending")])
    ids = settled["row_id"].to_pylist()
    is_out = ~dropped.has(ids)
    is_out[1:] &= np.array([one != other for one, other in pairwise(ids)], bool)
    outcomes = [
        ("failed", failed),
        ("out", kept),
        ("out", settled.filter(is_out)),
        ("skipped", settled.filter(~is_out)),
        ("skipped", made.filter(~counted)),
    ]
    totals, seen = Totals(), set[object]()
    for outcome, rows in outcomes:
        before = len(seen)
        for batch in hide_paths(rows.select(["row_id", "path"])).to_batches(65_536):
            for row_id, path in zip(*batch.to_pydict().values(), strict=True):
                row = None if path else parse_row_id(row_id)
                if recording := path or (row and (row.episode.name, row.episode.fingerprint or row.episode.hash)):
                    seen.add(recording)
        totals.add(outcome, len(rows), len(seen) - before)
    return totals
