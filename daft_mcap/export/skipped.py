"""Leaves settled rows out of a dataframe, and keeps a list of them.

Daft runs the filter below the UDFs, perhaps on other machines, so the list comes back through the folder.
"""

from __future__ import annotations

from contextlib import nullcontext, suppress
from uuid import uuid4

import daft
import numpy as np
import pyarrow as pa

from daft_mcap.errors import McapError
from daft_mcap.export.history import path_column
from daft_mcap.export.row_ids import episode_key
from daft_mcap.export.settled import Settled
from daft_mcap.export.tables import fetch_each, read_table, table_bytes
from daft_mcap.jobs.lock import STATE
from daft_mcap.jobs.source_digests import hide_paths
from daft_mcap.storage import Folder

_SKIPPED = f"{STATE}/skipped"
_SCHEMA = pa.schema({"row_id": pa.large_string(), "path": pa.large_string()})

EARLY = "early"
"""The list of `skip_written`, which has only a row or so of each episode."""


def without(df: daft.DataFrame, settled: Settled, folder: Folder, name: str) -> daft.DataFrame:
    """`name` is that of the list."""
    listed: set[str] = set()

    @daft.func.batch(return_dtype=daft.DataType.bool(), use_process=False)
    def unwritten(row_ids: daft.Series, paths: daft.Series) -> np.ndarray:
        skipped = settled.has(row_ids.to_pylist())
        rows = pa.table([row_ids.to_arrow(), paths.to_arrow()], schema=_SCHEMA).filter(skipped)
        if name == EARLY:
            episodes = {episode_key(row_id): number for number, row_id in enumerate(rows["row_id"].to_pylist())}
            new = [number for episode, number in episodes.items() if episode and episode not in listed]
            rows = rows.take(pa.array(new, pa.int64()))
            listed.update(episodes)
        if len(rows):
            # `skip_written` also serves those who may only read the folder.
            with suppress(McapError) if name == EARLY else nullcontext():
                folder.put(f"{_SKIPPED}/{name}/{uuid4().hex}", table_bytes(hide_paths(rows)))
        return ~skipped

    return df.where(unwritten(df["row_id"], path_column(df))) if len(settled) else df


def read_skipped(folder: Folder, name: str) -> pa.Table:
    """A task that Ray runs again lists its rows again, so repeats are left out."""
    files = [file for file, _ in folder.list(f"{_SKIPPED}/{name}")]
    tables = [table for table in fetch_each(folder, lambda file: read_table(folder, file), files) if table]
    return pa.concat_tables([_SCHEMA.empty_table(), *tables]).group_by(_SCHEMA.names).aggregate([])


def forget_skipped(folder: Folder) -> None:
    if files := [file for file, _ in folder.list(_SKIPPED)]:
        folder.delete(files)
