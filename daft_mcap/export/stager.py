"""Turns a batch of finished rows into a staged segment."""

from __future__ import annotations

from dataclasses import dataclass

import daft
import numpy as np
import pyarrow as pa

from daft_mcap.errors import McapError
from daft_mcap.export.keys import KeySet, row_key
from daft_mcap.export.layout import FileFormat
from daft_mcap.export.staging import ENTRY, new_segment, write_segment
from daft_mcap.jobs.record import RECORD
from daft_mcap.storage import Folder

ENTRY_TYPE = pa.struct(ENTRY)


@dataclass(frozen=True)
class Stager:
    """Runs on the workers. Writes a batch as a segment, and gives its entries. A row to try again has no segment."""

    folder: Folder
    layout: FileFormat
    last_try: KeySet

    def __call__(self, facts: daft.Series, *series: daft.Series) -> pa.Array:
        if not len(facts):
            return pa.array([], ENTRY_TYPE)
        if not self.folder.remote and self.folder.get(RECORD) is None:
            raise McapError("a worker cannot see this folder. Use a bucket or a shared disk.", path=self.folder.path)
        columns = dict(zip(self.layout.columns, series, strict=True))
        row_ids = columns["row_id"].to_pylist()
        keep, retry, path, note = facts.to_arrow().flatten()
        settles = ~retry.to_numpy(zero_copy_only=False) | self.last_try.has(row_ids)
        kept = settles & keep.to_numpy(zero_copy_only=False)
        if not kept.all():
            mask = daft.Series.from_arrow(pa.array(kept))
            columns = {name: column.filter(mask) for name, column in columns.items()}

        blocks = list(self.layout.encode(columns)) if kept.any() else []
        lengths = np.array([len(block) for block, _ in blocks], np.int64)
        counts = np.array([rows for _, rows in blocks], np.int64)
        offset, length, item = np.zeros((3, len(row_ids)), np.int64)
        offset[kept] = np.repeat(lengths.cumsum() - lengths, counts)
        length[kept] = np.repeat(lengths, counts)
        item[kept] = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)

        segment = new_segment()
        segments = pa.array([segment] * len(row_ids), pa.large_string(), mask=~settles)
        keys = [row_key(row_id) for row_id in row_ids]
        entries = pa.table([row_ids, keys, path, note, kept, segments, offset, length, item], schema=ENTRY)
        if settles.any():
            write_segment(self.folder, segment, [block for block, _ in blocks], entries.filter(settles))
        return entries.to_struct_array().combine_chunks()
