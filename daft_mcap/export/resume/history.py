"""What earlier runs left in an output folder, set against the input of this one."""

from __future__ import annotations

from collections.abc import Iterable

import daft
import numpy as np

from daft_mcap.export.resume.ledger import Ledger
from daft_mcap.export.resume.row_ids import EpisodeId, parse_row_id
from daft_mcap.export.resume.settled import Settled
from daft_mcap.export.resume.staging import Staging
from daft_mcap.export.resume.stored_rows import extents, finished
from daft_mcap.export.resume.successors import Candidate, Successors
from daft_mcap.storage import Folder, StorageOptions


class History:
    """Only reads the folder."""

    def __init__(self, folder: Folder) -> None:
        self.ledger = Ledger(folder)
        self.staging = Staging(folder, self.ledger.sizes)
        self.sealed = self.ledger.sealed()
        self.rows = finished(self.sealed, self.staging.entries())
        self.stored = extents(self.rows)
        self.successors = Successors(folder, self.stored)

    def settled(self, examples: Iterable[tuple[str, str | None]], storage: StorageOptions) -> Settled:
        """`examples` are a `row_id` and `path` from each episode of the input."""
        candidates = [Candidate(row.episode, path) for row_id, path in examples if (row := parse_row_id(row_id))]
        self.successors.find(candidates, self.ledger.plain_paths | self.staging.plain_paths, storage)
        return Settled(self.rows, self.successors.of)

    def examples_of(self, df: daft.DataFrame) -> list[tuple[str, str | None]]:
        """Runs `df` for its ids, but only where stored rows may have others now.

        The filter goes below the UDFs, so even one that decides which rows there are sees few. It passes some positions
        that are stored, since those rows are known to get through.
        """
        changing = [extent for origin, extent in self.stored.items() if self.successors.may_change(origin)]
        if not changing:
            return []
        positions = {position for extent in changing for position in (extent.first, extent.last)}
        seen: set[tuple[EpisodeId, str | None]] = set()

        @daft.func.batch(return_dtype=daft.DataType.bool(), use_process=False)
        def is_example(row_ids: daft.Series, paths: daft.Series) -> np.ndarray:
            passes = np.zeros(len(row_ids), bool)
            for number, (row_id, path) in enumerate(zip(row_ids.to_pylist(), paths.to_pylist(), strict=True)):
                if row_id and (row := parse_row_id(row_id)):
                    passes[number] = (row.episode, path) not in seen or row.position in positions
                    seen.add((row.episode, path))
            return passes

        examples = df.where(is_example(df["row_id"], path_column(df))).select("row_id", path_column(df).alias("path"))
        return list(zip(*examples.to_pydict().values(), strict=True))


def path_column(df: daft.DataFrame) -> daft.Expression:
    """The rows' `path`, or nulls."""
    if "path" in df.column_names and df.schema()["path"].dtype.is_string():
        return df["path"]
    # A literal would reach a UDF as one value, not as a column.
    return daft.functions.when(df["row_id"].is_null(), df["row_id"])
